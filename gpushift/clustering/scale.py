"""The scale of the inliers among residuals that may be mostly outliers."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpushift.backend.arrays import arange, cast, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import rows_of, weights_or_ones
from gpushift.clustering.inputs import read
from gpushift.clustering.modes import GAUSSIAN
from gpushift.clustering.space import Space
from gpushift.clustering.summary import bin_points, merge_bins
from gpushift.clustering.table import computing
from gpushift.ops.cloud import make_cloud
from gpushift.ops.cloud.portable import Cloud
from gpushift.ops.shift import climb, window_sums
from gpushift.ops.shift.portable import Rule

_NEAREST_SHARE = 0.2  # Of the residuals, whose size is the first bandwidth.
_SURVEYED = 2_000
_BINS_A_BANDWIDTH = 16
_PROBES, _PROBES_A_BANDWIDTH = 160, 4
_MOST_ROUNDS = 40


def robust_scale(residuals: Any, *, weights: Any = None) -> float:
    """The standard deviation of the inliers, even where most residuals are outliers.

    This is the two-step estimator of Wang and Suter (2004). Mean shift from zero finds the peak of the
    residuals' density, and the valley on each side bounds the inliers. A Gaussian is then fitted
    between the valleys, above the level floor that outliers leave there.

    Parameters
    ----------
    residuals
        Shape (n,), signed or absolute, on any device.
    weights
        One for each residual, 0 or more.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> rng = np.random.default_rng(0)
    >>> residuals = np.r_[rng.normal(0, 2, 3000), rng.uniform(-100, 100, 7000)]
    >>> round(gs.robust_scale(residuals), 1)
    2.0
    """
    given = read(residuals, weights, images=False, name="residuals").table
    if given.points.shape[1] != 1:
        raise ValueError(f"residuals must have shape (n,), not {tuple(given.points.shape)}")
    with computing():
        table, space = given.placed()
        space = Space("euclidean", 1, unit=space.unit)  # Zero is where the search starts, so it must stay.
        size, gap, absolute = _survey(*table.sample(space, _SURVEYED))
        if not gap:
            return 0.0
        peak, bandwidth, scale = 0.0, min(max(size * _widening(table.count), gap), 1e100), math.inf
        for _ in range(_MOST_ROUNDS):
            side = bandwidth / _BINS_A_BANDWIDTH
            bins = table.fold(space, partial(bin_points, side=side), merge_bins)
            xp, points, masses = namespace(bins.sums), bins.centroids, bins.weights
            if absolute:
                points, masses = xp.concat([points, -points]), xp.concat([masses, masses])
            peak, below, above = _peak_and_valleys(
                make_cloud(points, masses), Rule(GAUSSIAN, bandwidth), peak
            )
            offsets, shares = points[:, 0] - peak, masses / xp.sum(masses)
            inside = xp.nonzero((offsets >= -below) & (offsets <= above))[0]  # synchronize
            offsets, shares = (to_host(rows_of(part, inside)).astype(float) for part in (offsets, shares))
            before, (scale, share) = scale, _fit_gaussian(offsets, shares, below, above, bandwidth, side)
            bandwidth = max(scale * 0.4 * _widening(table.count * share), 0.6 * gap)
            if abs(scale - before) <= 0.02 * scale:
                break
    return scale * space.unit


def _widening(count: float) -> float:
    """Few points need a wider kernel, or chance would dig valleys among them."""
    return min(max((2_000 / count) ** 0.25, 1), 3)


def _survey(values: Array, weights: Array | None) -> tuple[float, float, bool]:
    """The size of the smallest residuals, the usual gap between values, and whether they look absolute."""
    host, masses = to_host(values)[:, 0], to_host(weights_or_ones(weights, values))  # synchronize
    size = float(np.quantile(abs(host), _NEAREST_SHARE, weights=masses, method="inverted_cdf"))
    gaps = np.diff(np.unique(host))
    return (
        size,
        float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 0.0,
        bool(0 <= host.min() <= size / 2),
    )


def _peak_and_valleys(cloud: Cloud, rule: Rule, start: float) -> tuple[float, float, float]:
    """The peak, and how far below and above it the valleys' floors extend."""
    xp, spacing = namespace(cloud.points), rule.bandwidth / _PROBES_A_BANDWIDTH
    peak = climb(xp.full_like(cloud.points[:1, :], start), cloud, rule).positions
    probes = peak + cast(arange(2 * _PROBES + 1, peak) - _PROBES, peak.dtype)[:, None] * spacing
    places, (sums, density) = (
        to_host(probes)[:, 0],
        to_host(window_sums(probes, cloud, rule)).T,
    )  # synchronize
    shifts, heights = sums / np.maximum(density, 1e-30) - places, density / density[_PROBES]
    below, above = (_floor_end(-side * shifts[_PROBES::side], heights[_PROBES::side]) for side in (-1, 1))
    return float(places[_PROBES]), below * spacing, above * spacing


def _floor_end(pulls: np.ndarray, heights: np.ndarray) -> int:
    """The valley is where the pull back to the peak dies away. Its floor runs on while it stays level."""
    level = (pulls <= 0.25 * np.maximum.accumulate(pulls)) & (heights < 0.6)
    valley = int(np.argmax(np.r_[(level | (heights < 1e-6) | (heights > 1.5))[:-1], True]))
    floor = heights[valley : int(2.5 * valley) + 1]
    ends = (floor > 1.5 * floor[0] + 0.15) | (floor < 0.5 * floor[0] - 0.05)
    # The kernel feels a change some way off, so the floor is cut short of it.
    return valley + (max(int(np.argmax(ends)) - 2 * _PROBES_A_BANDWIDTH, 0) if ends.any() else len(floor) - 1)


def _fit_gaussian(
    offsets: np.ndarray, shares: np.ndarray, below: float, above: float, scale: float, least: float
) -> tuple[float, float]:
    """A Gaussian's deviation and share, over a level floor on each side, by expectation-maximisation."""
    sides, widths = (offsets > 0).astype(int), np.array([below, above])
    centre, share, floors = 0.0, 0.7 * shares.sum(), 0.3 * shares.sum() / widths.sum() * np.ones(2)
    for _ in range(200):
        bell = share * np.exp(-0.5 * ((offsets - centre) / scale) ** 2) / (scale * math.sqrt(2 * math.pi))
        owned = shares * bell / (bell + floors[sides] + 1e-300)
        share, before, floors = float(owned.sum()), scale, np.bincount(sides, shares - owned, 2) / widths
        centre = owned @ offsets / share
        scale = max(math.sqrt(owned @ (offsets - centre) ** 2 / share), least)
        if abs(scale - before) < 2e-4 * scale:
            break
    return scale, share
