"""Whether a mode stands above its saddle by more than sampling noise would put it.

The rise from saddle to peak is divided by its standard error (d'Errico, Facco, Laio and Rodriguez 2021).
Every local maximum of a noisy estimate is one more chance of a false mode, so the level is divided among the
candidates (Bonferroni), and the critical score grows as √(2 log candidates). All arrays are on the host.

>>> is_significant([9.0, 9.0], [8.0, 2.0], 1.0, 1.0, n_candidates=2).tolist()
[False, True]
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from gpushift.core.values import as_number

SIGNIFICANCE = 0.05  # The chance of any false mode.
_ROOT_COUNT_ERROR = 0.5  # The standard error of the root of a Poisson count, whatever its mean.


def as_significance(value: object) -> float:
    level = as_number(value, "significance", 0, 1)
    if level in (0, 1):
        raise ValueError(f"significance must be above 0 and below 1, such as {SIGNIFICANCE}, not {value!r}")
    return level


def score_modes(
    heights: ArrayLike, saddles: ArrayLike, height_errors: ArrayLike, saddle_errors: ArrayLike
) -> np.ndarray:
    """Each mode's rise above its saddle, in standard errors. A saddle of −inf gives inf.

    Heights may be on any scale on which their errors are about normal, such as log densities.
    """
    rises = np.subtract(heights, saddles, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = rises / np.hypot(height_errors, saddle_errors)
    return np.where(np.isinf(rises) | (rises == 0), rises, scores)


def critical_score(n_candidates: int, significance: float = SIGNIFICANCE) -> float:
    """The score that a mode must exceed, where the estimate has so many local maxima."""
    return -NormalDist().inv_cdf(max(significance / max(n_candidates, 1), np.finfo(float).tiny))


def is_significant(
    heights: ArrayLike,
    saddles: ArrayLike,
    height_errors: ArrayLike,
    saddle_errors: ArrayLike,
    n_candidates: int,
    significance: float = SIGNIFICANCE,
) -> np.ndarray:
    """Which modes pass. The arrays broadcast, and are as for `score_modes`."""
    scores = score_modes(heights, saddles, height_errors, saddle_errors)
    return scores > critical_score(n_candidates, significance)


def is_significant_count(
    peak_counts: ArrayLike, saddle_counts: ArrayLike, n_candidates: int, significance: float = SIGNIFICANCE
) -> np.ndarray:
    """The test on the effective numbers of points under one kernel: (estimate / its standard error)²."""
    roots = np.sqrt(peak_counts), np.sqrt(saddle_counts)
    return is_significant(*roots, _ROOT_COUNT_ERROR, _ROOT_COUNT_ERROR, n_candidates, significance)
