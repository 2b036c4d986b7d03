"""scikit-learn's rules for the bandwidth, the seeds and the centres, on arrays of any library."""

import warnings
from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, namespace, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.bandwidth import choose_radius
from gpushift.clustering.groups import totals, weights_or_ones
from gpushift.clustering.modes import FLAT, climb_together, distinct_ends, nearest_of, strongest
from gpushift.clustering.space import Space
from gpushift.ops.cells import cell_keys, divide_exactly, unique_keys
from gpushift.ops.mean_shift import ShiftParams, ShiftResult
from gpushift.ops.neighbors import kth_neighbor_sq_distance
from gpushift.ops.spatial_index import (
    SpatialIndex,
    approximate_median,
    build_index,
    squared_norms,
    take_evenly,
)

_STRAY = 20  # Times the radius about the median that holds nine points in ten.
_LEAP = 5  # Strays lie this many times farther out than any other point, where a long tail thins by degrees.
_RUINED_BY_FEW, _RUINED_BY_MANY = 1.5, 10  # How much they must raise the bandwidth to be left out.


def as_counts(points: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """The points that have weight. Whole weights are repeats, and others are scaled to a mean of 1."""
    if weights is None:
        return points, None
    xp = namespace(points)
    rows = xp.nonzero(weights > 0)[0]  # synchronize
    weights = take_rows(weights, rows)
    if not bool(xp.all((weights == xp.round(weights)) & (weights < 1e15))):  # synchronize
        weights = weights / xp.max(weights)
        weights = weights / xp.mean(weights)
    return take_rows(points, rows), weights


def mean_neighbor_distance(cloud: SpatialIndex, quantile: float) -> float:
    """The mean distance to neighbour number n × quantile, unless strays ruin it or it is 0."""
    xp, weights = namespace(cloud.points), weights_or_ones(cloud.weights, cloud.points)
    count = round(float(xp.sum(weights)))  # synchronize. `as_counts` made it whole, but for rounding.
    rank = max(1, int(count * quantile))
    firsts, groups = unique_keys(cell_keys(cloud.points, 1e-15))
    if rank == 1 or float(xp.min(totals(groups, firsts.shape[0], weights))) >= rank:  # synchronize
        return choose_radius(build_index(take_evenly(cloud.points, 2_000)), None)
    radii = xp.sqrt(kth_neighbor_sq_distance(cloud.points, cloud, rank * (1 - 1e-10)))
    offsets = xp.sort(squared_norms(cloud.points - approximate_median(cloud.points)))
    extent = float(offsets[(offsets.shape[0] - 1) * 9 // 10]) ** 0.5  # synchronize
    return _mean_without_strays(to_host(radii), to_host(weights), extent)


def _mean_without_strays(radii: np.ndarray, weights: np.ndarray, extent: float) -> float:
    everyone, ordered = float(np.average(radii, weights=weights)), np.sort(radii)
    leaps = np.flatnonzero(ordered[1:] > np.maximum(_LEAP * ordered[:-1], _STRAY * extent))
    if not len(leaps):
        return everyone
    near = radii <= ordered[leaps[0]]
    others = float(np.average(radii[near], weights=weights[near]))
    few = weights[~near].sum() <= max(3, 0.02 * weights.sum())  # More may be a cluster.
    return others if 0 < others * (_RUINED_BY_FEW if few else _RUINED_BY_MANY) < everyone else everyone


def bin_seeds(
    points: Array, cloud: SpatialIndex, space: Space, bandwidth: Any, min_bin_freq: int
) -> tuple[Array, Array | None]:
    """The multiples of the bandwidth that enough points round to, and one point of each one's bin."""
    xp, wide = namespace(points), cloud.points.dtype
    # Single precision, as scikit-learn has it, wherever that is still a thousandth of a bin.
    small = max(float(xp.max(points)), -float(xp.min(points))) < 1e4 * bandwidth and 1e-30 < bandwidth < 1e30
    single = small and type(bandwidth) is float  # NumPy would widen by any other kind of number.
    cells = divide_exactly(
        cast(points, xp.float32 if single and points.dtype == xp.float32 else wide), float(bandwidth)
    )
    firsts, groups = unique_keys(cell_keys(cast(cells, wide), 1.0))
    counts = totals(groups, firsts.shape[0], weights_or_ones(cloud.weights, cloud.points))
    firsts = firsts[counts >= (min_bin_freq if min_bin_freq > 1 else 0)]  # synchronize
    if firsts.shape[0] == points.shape[0] and (cloud.weights is None or float(xp.max(counts)) < 2):
        message = f"Binning data failed with provided bin_size={bandwidth:f}, using data points as seeds."
        warnings.warn(message, stacklevel=3)
        return cloud.points, None
    seeds = cast(xp.round(take_rows(cells, firsts)), xp.float32 if single else wide) * float(bandwidth)
    return space.embed(seeds), take_rows(cloud.points, firsts)


def find_centres(
    seeds: Array, spares: Array | None, cloud: SpatialIndex, radius: float, max_iter: int
) -> tuple[Array, int]:
    """The centres, fullest window first, and the most steps that a seed took. There may be no centre.

    In many dimensions a bin's seed can be out of reach of all its points. Its spare then climbs, and
    adds any cluster that the other seeds missed.
    """
    xp, rule = namespace(seeds), ShiftParams(FLAT, radius, max_steps=min(max_iter + 1, 2**31 - 1))
    if not seeds.shape[0]:
        return seeds, 0
    ends, reached = climb_together(seeds, cloud, rule, exact=True)
    found, steps = _survivors(ends, ends.mass > 0, radius), int(xp.max(ends.steps))
    stranded = xp.nonzero(take_rows(ends.mass, reached) == 0)[0]  # synchronize
    if spares is None or not stranded.shape[0]:
        return found.positions, steps
    ends = climb_together(take_rows(spares, stranded), cloud, rule, exact=True)[0]
    missed = ends.mass > 0
    if found.mass.shape[0]:  # A lone point is no cluster to have missed.
        missed = (ends.mass >= 2) & (nearest_of(ends.positions, found.positions, radius)[1] > radius**2)
    if not bool(xp.any(missed)):  # synchronize
        return found.positions, steps
    both = ShiftResult.concat([found, _survivors(ends, missed, radius)])
    return _survivors(both, both.mass > 0, radius).positions, int(xp.max(both.steps))


def _survivors(ends: ShiftResult, eligible: Array, radius: float) -> ShiftResult:
    ends = ends.take(namespace(eligible).nonzero(eligible)[0])  # synchronize
    if not ends.mass.shape[0]:
        return ends
    ends = ends.take(distinct_ends(ends, radius))
    return ends.take(strongest(ends.positions, ends.mass, radius)[0])
