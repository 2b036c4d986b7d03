"""scikit-learn's rules for the bandwidth, the seeds and the centers, on arrays of any library."""

import warnings
from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, namespace, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.modes import FLAT, find_distinct_ends, find_nearest, shift_in_rounds, suppress_modes
from gpushift.core.points import Chunk, weights_or_ones
from gpushift.core.source import take_weighted_rows
from gpushift.ops.cells import cell_keys, divide_exactly, unique_keys
from gpushift.ops.mean_shift import ShiftParams, ShiftResult
from gpushift.ops.neighbors import kth_neighbor_sq_distance
from gpushift.ops.spatial_index import (
    SpatialIndex,
    approximate_median,
    squared_norms,
)

# An outlier is farther from its neighbors than this many radii that hold nine points in ten, and than this
# many times any other point is, where a long tail would thin by degrees.
_OUTLIER_RADII, _OUTLIER_GAP = 20, 5
# Outliers are few up to this number or this fraction of the weight. More may be a cluster.
_FEW_OUTLIERS, _FEW_OUTLIERS_FRACTION = 3, 0.02
_MAX_RISE_BY_FEW, _MAX_RISE_BY_MANY = 1.5, 10  # Outliers that raise the bandwidth more are left out.
_MAX_COUNT = 1e15  # Larger floats are all integers.
# Bin seeds in float32, as scikit-learn has them, are within a thousandth of a bin up to so many bins from 0.
_MAX_FLOAT32_BINS, _MAX_FLOAT32_BANDWIDTH = 1e4, 1e30


def as_counts(points: Array, weights: Array | None) -> Chunk:
    """The points that have weight. Integer weights are repeats, and others are scaled to a mean of 1."""
    if weights is None:
        return points, None
    xp, (points, weights) = namespace(points), take_weighted_rows(points, weights)
    if not bool(xp.all((weights == xp.round(weights)) & (weights < _MAX_COUNT))):  # synchronize
        weights = weights / xp.max(weights)
        weights = weights / xp.mean(weights)
    return points, weights


def mean_neighbor_distance(index: SpatialIndex, quantile: float) -> float:
    """The mean distance to neighbor number n × quantile, without far outliers."""
    xp, weights = namespace(index.points), weights_or_ones(index.weights, index.points)
    count = round(float(xp.sum(weights)))  # synchronize. `as_counts` made it an integer, but for rounding.
    rank = max(1, int(count * quantile))
    firsts, groups = unique_keys(cell_keys(index.points, 1e-15))
    if rank == 1 or float(xp.min(sum_by_group(groups, firsts.shape[0], weights))) >= rank:  # synchronize
        return 0.0
    radii = xp.sqrt(kth_neighbor_sq_distance(index.points, index, rank * (1 - 1e-10)))
    offsets = xp.sort(squared_norms(index.points - approximate_median(index.points)))
    extent = float(offsets[(offsets.shape[0] - 1) * 9 // 10]) ** 0.5  # synchronize
    return _mean_without_outliers(to_host(radii), to_host(weights), extent)


def _mean_without_outliers(radii: np.ndarray, weights: np.ndarray, extent: float) -> float:
    mean, ordered = float(np.average(radii, weights=weights)), np.sort(radii)
    gaps = np.flatnonzero(ordered[1:] > np.maximum(_OUTLIER_GAP * ordered[:-1], _OUTLIER_RADII * extent))
    if not len(gaps):
        return mean
    near = radii <= ordered[gaps[0]]
    inlier_mean = float(np.average(radii[near], weights=weights[near]))
    few = weights[~near].sum() <= max(_FEW_OUTLIERS, _FEW_OUTLIERS_FRACTION * weights.sum())
    return inlier_mean if 0 < inlier_mean * (_MAX_RISE_BY_FEW if few else _MAX_RISE_BY_MANY) < mean else mean


def bin_seeds(
    points: Array, index: SpatialIndex, space: MetricSpace, bandwidth: Any, min_bin_freq: int
) -> tuple[Array, Array | None]:
    """The multiples of the bandwidth that enough points round to, and one point of each one's bin."""
    xp, wide = namespace(points), index.points.dtype
    extent = max(float(xp.max(points)), -float(xp.min(points)))  # synchronize
    small = (
        extent < _MAX_FLOAT32_BINS * bandwidth
        and 1 / _MAX_FLOAT32_BANDWIDTH < bandwidth < _MAX_FLOAT32_BANDWIDTH
    )
    single = small and type(bandwidth) is float  # NumPy would widen by any other kind of number.
    cells = divide_exactly(
        cast(points, xp.float32 if single and points.dtype == xp.float32 else wide), float(bandwidth)
    )
    firsts, groups = unique_keys(cell_keys(cast(cells, wide), 1.0))
    counts = sum_by_group(groups, firsts.shape[0], weights_or_ones(index.weights, index.points))
    firsts = firsts[counts >= (min_bin_freq if min_bin_freq > 1 else 0)]  # synchronize
    if firsts.shape[0] == points.shape[0] and (index.weights is None or float(xp.max(counts)) < 2):
        message = f"Binning data failed with provided bin_size={bandwidth:f}, using data points as seeds."
        warnings.warn(message, stacklevel=3)
        return index.points, None
    seeds = cast(xp.round(take_rows(cells, firsts)), xp.float32 if single else wide) * float(bandwidth)
    return space.embed(seeds), take_rows(index.points, firsts)


def find_centers(
    seeds: Array, fallbacks: Array | None, index: SpatialIndex, radius: float, max_iter: int
) -> tuple[Array, int]:
    """The centers, fullest window first, and the most steps that a seed took. There may be no center.

    In many dimensions a bin's seed can be out of reach of all its points. Its fallback then runs, and
    adds any cluster that the other seeds missed.
    """
    xp, params = namespace(seeds), ShiftParams(FLAT, radius, max_steps=min(max_iter + 1, 2**31 - 1))
    if not seeds.shape[0]:
        return seeds, 0
    ends, reached = shift_in_rounds(seeds, index, params, exact=True)
    found, steps = _suppress_ends(ends, ends.mass > 0, radius), int(xp.max(ends.steps))
    empty = xp.nonzero(take_rows(ends.mass, reached) == 0)[0]  # synchronize
    if fallbacks is None or not empty.shape[0]:
        return found.positions, steps
    ends = shift_in_rounds(take_rows(fallbacks, empty), index, params, exact=True)[0]
    missed = ends.mass > 0
    if found.mass.shape[0]:  # A lone point is no cluster to have missed.
        missed = (ends.mass >= 2) & (find_nearest(ends.positions, found.positions, radius)[1] > radius**2)
    if not bool(xp.any(missed)):  # synchronize
        return found.positions, steps
    both = ShiftResult.concat([found, _suppress_ends(ends, missed, radius)])
    return _suppress_ends(both, both.mass > 0, radius).positions, int(xp.max(both.steps))


def _suppress_ends(ends: ShiftResult, eligible: Array, radius: float) -> ShiftResult:
    ends = ends.take(namespace(eligible).nonzero(eligible)[0])  # synchronize
    if not ends.mass.shape[0]:
        return ends
    ends = ends.take(find_distinct_ends(ends, radius))
    return ends.take(suppress_modes(ends.positions, ends.mass, radius)[0])
