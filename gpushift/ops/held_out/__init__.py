"""The leave-one-out likelihood of a sample on a line, under several asinh transforms.

The sample is a few thousand values, so this runs on the host for every device, on NumPy arrays.
"""

import numpy as np

__all__ = ["find_spacings", "score_transforms"]


def find_spacings(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For sorted values, the distance to the nearest that is at least half as common, or infinity."""
    from gpushift.ops.held_out import cpu

    spacings = np.full(len(distinct), np.inf)
    cpu.find_spacings(distinct, counts, spacings)
    return spacings


def score_transforms(
    values: np.ndarray,
    weights: np.ndarray,
    own_weights: np.ndarray,
    ends: tuple[float, float],
    candidates: np.ndarray,
    min_width: float,
    floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate (center, scale), the log likelihood at its best bandwidth, and that bandwidth.

    `values` are sorted and lie within `ends`. Each is predicted from the estimate less its `own_weights`, on
    bins. The bandwidths fall by factors of √2 until the likelihood does, or to `min_width`. A weight of
    `floor` is spread over all the bins, so that one lone value does not decide the bandwidth. Both results
    have a column for each way to reflect: at neither end, the low one, the high one, and both.
    """
    from gpushift.ops.held_out import cpu  # Numba loads on first use.

    totals = np.zeros((2, len(values) + 1))
    np.cumsum([weights, weights * own_weights], axis=1, out=totals[:, 1:])
    scores, widths = np.full((2, len(candidates), 4), -np.inf)
    cpu.score_transforms(
        values, totals, *map(float, ends), candidates, float(min_width), float(floor), scores, widths
    )
    return scores, widths
