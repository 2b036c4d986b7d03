"""The scale of the inliers among residuals that may be mostly outliers."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import weights_or_ones
from gpushift.clustering.inputs import read
from gpushift.clustering.modes import GAUSSIAN
from gpushift.clustering.space import Space
from gpushift.clustering.summary import bin_points, merge_bins
from gpushift.clustering.table import Table, computing
from gpushift.ops.mean_shift import ShiftParams, shift_to_convergence
from gpushift.ops.spatial_index import SpatialIndex, build_index

_NEAREST_SHARE = 0.2  # Of the residuals, whose size is the first bandwidth.
_SURVEYED = 1_000
_BINS_PER_BANDWIDTH, _MIN_BINS = 16, 4
_PROBES, _PROBES_PER_BANDWIDTH = 160, 4
_TAPS = np.arange(-6 * _PROBES_PER_BANDWIDTH, 6 * _PROBES_PER_BANDWIDTH + 1) / _PROBES_PER_BANDWIDTH
_BELL = GAUSSIAN.shift_weight(_TAPS**2)
_MAX_ROUNDS = 40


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
        peak, bandwidth, scale = 0.0, min(max(0.6 * size * _widening(table.count), gap), 1e100), math.inf
        side = math.inf
        for _ in range(_MAX_ROUNDS):
            if side > bandwidth / _MIN_BINS:
                side = bandwidth / _BINS_PER_BANDWIDTH
                cloud = _histogram(table, space, side, absolute)
            peak = float(
                shift_to_convergence(
                    np.full((1, 1), peak), cloud, ShiftParams(GAUSSIAN, bandwidth, 0.01)
                ).positions[0, 0]
            )
            offsets, shares = cloud.points[:, 0] - peak, np.asarray(cloud.weights)
            below, above = _valleys(offsets / bandwidth, shares) * bandwidth
            inside, before = (offsets >= -below) & (offsets <= above), scale
            guess = scale if scale < math.inf else bandwidth
            scale, share = _fit_gaussian(offsets[inside], shares[inside], below, above, guess, side)
            bandwidth = max(scale * 0.4 * _widening(table.count * share), 0.6 * gap)
            if abs(scale - before) <= 0.02 * scale:
                break
    return scale * space.unit


def _histogram(table: Table, space: Space, side: float, mirrored: bool) -> SpatialIndex:
    """The bins' centroids and shares, on the host."""
    bins = table.fold(space, partial(bin_points, side=side), merge_bins)
    sums = to_host(bins.sums).astype(float)  # synchronize
    if mirrored:
        sums = np.concatenate([sums, sums * [-1, 1]])
    return build_index(sums[:, :1] / sums[:, 1:], sums[:, 1] / sums[:, 1].sum(), n_queries=1)


def _widening(count: float) -> float:
    """Few points need a wider kernel, or chance would dig valleys among them."""
    return min(max((2_000 / count) ** 0.25, 1), 3)


def _survey(values: Array, weights: Array | None) -> tuple[float, float, bool]:
    """The size of the smallest residuals, the usual gap between values, and whether they look absolute."""
    host, masses = to_host(values)[:, 0], to_host(weights_or_ones(weights, values))  # synchronize
    order = np.argsort(abs(host))
    running = np.cumsum(masses[order])
    size = float(abs(host[order[np.searchsorted(running, _NEAREST_SHARE * running[-1])]]))
    gaps = np.diff(np.unique(host))
    return (
        size,
        float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 0.0,
        bool(0 <= host.min() <= size / 2),
    )


def _valleys(offsets: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """How many bandwidths below and above the peak the valleys' floors extend."""
    reach = _PROBES + len(_BELL) // 2
    at = np.clip(offsets * _PROBES_PER_BANDWIDTH + reach + 1, 0, 2 * reach + 2)
    cells = at.astype(int)
    spilt = np.bincount(cells + 1, shares * (at - cells), 2 * reach + 4)
    counts = (np.bincount(cells, shares * (cells + 1 - at), 2 * reach + 4) + spilt)[1:-2]
    density, moments = (np.correlate(counts, taps) for taps in (_BELL, _BELL * _TAPS))
    shifts, heights = moments / np.maximum(density, 1e-30), density / density[_PROBES]
    ends = [_floor_end(-side * shifts[_PROBES::side], heights[_PROBES::side]) for side in (-1, 1)]
    return np.array(ends) / _PROBES_PER_BANDWIDTH


def _floor_end(pulls: np.ndarray, heights: np.ndarray) -> int:
    """The valley is where the pull back to the peak dies away. Its floor runs on while it stays level."""
    level = (pulls <= 0.25 * np.maximum.accumulate(pulls)) & (heights < 0.6)
    turns = (pulls < 0) & (heights < 0.85)  # Toward another peak close by.
    valley = int(np.argmax(np.append((level | turns | (heights < 1e-6) | (heights > 1.5))[:-1], True)))
    floor = heights[valley : int(2.5 * valley) + 1]
    ends = (floor > 1.5 * floor[0] + 0.15) | (floor < 0.5 * floor[0] - 0.05)
    # The kernel feels a change some way off, so the floor is cut short of it.
    return valley + (
        max(int(np.argmax(ends)) - 2 * _PROBES_PER_BANDWIDTH, 0) if ends.any() else len(floor) - 1
    )


def _fit_gaussian(
    offsets: np.ndarray, shares: np.ndarray, below: float, above: float, scale: float, least: float
) -> tuple[float, float]:
    """A Gaussian's deviation and share, over a level floor on each side, by expectation-maximisation."""
    right, powers = offsets > 0, np.stack([offsets <= 0, offsets > 0, offsets, offsets**2]) * shares
    left_total, right_total = powers[:2].sum(axis=1).tolist()
    total = left_total + right_total
    centre, share, floors = 0.0, 0.7 * total, (0.3 * total / (below + above),) * 2
    for _ in range(200):
        odds = np.exp(np.minimum(((offsets - centre) / scale) ** 2 / 2, 600))
        odds *= np.where(right, floors[1], floors[0]) * (scale * math.sqrt(2 * math.pi) / share)
        on_left, on_right, first, second = (powers @ (1 / (1 + odds))).tolist()
        floors = max(left_total - on_left, 0) / below, max(right_total - on_right, 0) / above
        share = on_left + on_right
        centre, before = first / share, scale
        scale = math.sqrt(max(second / share - centre**2, least**2))
        if abs(scale - before) < 1e-3 * scale:
            break
    return scale, share
