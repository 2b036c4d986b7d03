"""From seeds to modes: mean shift, and non-maximum suppression of the end points."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, namespace, scatter, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import order_descending
from gpushift.core.kernels import KERNELS, RadialKernel
from gpushift.ops.cells import cell_keys, unique_keys
from gpushift.ops.mean_shift import ShiftParams, ShiftResult, shift_to_convergence, window_sums
from gpushift.ops.neighbors import nearest_neighbor, radius_nms
from gpushift.ops.spatial_index import SpatialIndex, build_index

FLAT = KERNELS["epanechnikov"]  # Its shift weight is a flat window.
GAUSSIAN = KERNELS["gaussian"]
_ROUNDING = 1e-9  # In bandwidths: what rounding alone can put between seeds with the same window.
_MERGE_DISTANCE = 0.02  # In bandwidths. Seeds so close almost always reach the same mode.
_POLISH_TOLERANCE = 1e-6
_FEW_SEEDS = 64  # Merging so few would save less than it costs.
_FIRST_ROUND_STEPS = 2  # Later rounds add half the steps so far, since fewer seeds meet.
# Modes are ordered by weights to this many parts of the largest, and places to this many of a bandwidth.
_WEIGHT_RESOLUTION, _PLACE_RESOLUTION = 1e10, 8


class Modes(NamedTuple):
    positions: Array
    of_seed: Array  # The mode that each seed reached.
    steps: int  # The most that any seed took.
    unconverged: int  # How many seeds were still moving then.


@cache
def flat_equivalent(kernel: RadialKernel) -> float:
    """The radius of the flat window that smooths about as much as this kernel at bandwidth 1."""
    return FLAT.gaussian_equivalent(2) / kernel.gaussian_equivalent(2)


def merge_radius(params: ShiftParams) -> float:
    """End points closer than this are one mode. A flat window's scatter more widely about a peak."""
    return params.bandwidth * (1.0 if params.is_flat else 0.5)


def shift_in_rounds(
    seeds: Array, index: SpatialIndex, params: ShiftParams, exact: bool = False
) -> tuple[ShiftResult, Array]:
    """Mean shift in rounds of steps, between which seeds that have met become one.

    Returns the end points that remain, and which of them each seed reached. With `exact`, seeds meet
    only if they would go on alike.
    """
    if seeds.shape[0] <= _FEW_SEEDS:
        return shift_to_convergence(seeds, index, params), arange(seeds.shape[0], seeds)
    xp, merge_distance = namespace(seeds), params.bandwidth * (_ROUNDING if exact else _MERGE_DISTANCE)
    if index.inv_sq_factor is not None:
        merge_distance /= float(xp.max(index.inv_sq_factor)) ** 0.5  # synchronize
    finished, routes, taken = [], [], 0
    while seeds.shape[0]:
        firsts, groups = unique_keys(
            cell_keys(seeds, merge_distance if taken else _ROUNDING * params.bandwidth)
        )
        left = params.max_steps - taken
        steps = left if firsts.shape[0] <= _FEW_SEEDS else min(left, _FIRST_ROUND_STEPS + taken // 2)
        ends = shift_to_convergence(take_rows(seeds, firsts), index, params._replace(max_steps=steps))
        ends, taken = ends._replace(steps=ends.steps + taken), taken + steps
        stops = ends.converged if steps < left else xp.ones_like(ends.converged)
        done, unfinished = xp.nonzero(stops)[0], xp.nonzero(~stops)[0]  # synchronize
        finished.append(ends.take(done))
        routes.append(take_rows(xp.argsort(xp.concat([done, unfinished])), groups))
        seeds = take_rows(ends.positions, unfinished)
    # From the last round back: a round's finished seeds come first, then those of the later rounds.
    reached = routes.pop()
    for route, ends_of_round in zip(reversed(routes), reversed(finished[:-1]), strict=True):
        size = ends_of_round.mass.shape[0]
        reached = take_rows(xp.concat([arange(size, route), reached + size]), route)
    return ShiftResult.concat(finished), reached


def find_distinct_ends(ends: ShiftResult, bandwidth: float) -> Array:
    """The first of each set of end points that have the same mass, and the same place but for rounding."""
    xp = namespace(ends.mass)
    return unique_keys(
        cell_keys(xp.concat([ends.positions / bandwidth, ends.mass[:, None]], axis=1), _ROUNDING)
    )[0]


def suppress_modes(points: Array, scores: Array, radius: float, curvature: int = 0) -> tuple[Array, Array]:
    """Non-maximum suppression: keep each point that has no kept point of a higher score within `radius`.

    Returns the indices of those kept, highest first, and which of them is nearest to each point.
    """
    order = order_descending(scores, points)
    kept, owners = radius_nms(take_rows(points, order), radius, curvature)
    return take_rows(order, kept), scatter(namespace(order).zeros_like(order), order, owners)


def find_nearest(queries: Array, points: Array, scale: float, curvature: int = 0) -> tuple[Array, Array]:
    """Each query's nearest point and squared distance, where the points are asked about only once."""
    return nearest_neighbor(
        queries, build_index(points, scale=scale, curvature=curvature, n_queries=queries.shape[0])
    )


def find_modes(seeds: Array, index: SpatialIndex, params: ShiftParams, exact: bool = False) -> Modes:
    ends, reached = shift_in_rounds(seeds, index, params, exact)
    return merge_modes(ends, reached, index, params)


def refine_modes(
    modes: Modes, shift: Callable[[Array], ShiftResult], index: SpatialIndex, params: ShiftParams
) -> Modes:
    """Shift the modes further, over more points or to a finer tolerance, and merge those that meet."""
    refined = merge_modes(shift(modes.positions), modes.of_seed, index, params)
    return refined._replace(steps=modes.steps, unconverged=max(modes.unconverged, refined.unconverged))


def polish_modes(modes: Modes, index: SpatialIndex, params: ShiftParams) -> Modes:
    """Converge a smooth kernel's modes to a fine tolerance. A flat window's are exact already."""
    if params.is_flat:
        return modes
    fine = params._replace(tolerance=min(params.tolerance, _POLISH_TOLERANCE))
    refined = refine_modes(
        modes, lambda positions: shift_to_convergence(positions, index, fine), index, params
    )
    return refined._replace(unconverged=modes.unconverged)  # They had met the tolerance that was asked for.


def order_by_weight(modes: Array, weights: Array, bandwidth: float) -> Array:
    """The order of falling weight, then of rising place. Coarse keys make it the same on every device."""
    xp = namespace(modes)
    return order_descending(
        xp.round(weights / xp.max(weights) * _WEIGHT_RESOLUTION),
        -xp.round(modes / bandwidth * _PLACE_RESOLUTION),
    )


def merge_modes(ends: ShiftResult, reached: Array, index: SpatialIndex, params: ShiftParams) -> Modes:
    """Keep the highest of the end points that lie together. `reached` is each seed's end point."""
    firsts, places = unique_keys(cell_keys(ends.positions, _ROUNDING * params.bandwidth))
    xp, distinct = namespace(reached), ends.take(firsts)
    positions, owners = suppress_by_local_bandwidth(
        distinct.positions, _compute_densities(distinct, index, params), index, merge_radius(params)
    )
    unconverged = int(xp.count_nonzero(~take_rows(ends.converged, reached)))  # synchronize
    return Modes(
        positions, take_rows(take_rows(owners, places), reached), int(xp.max(ends.steps)), unconverged
    )


def _compute_densities(ends: ShiftResult, index: SpatialIndex, params: ShiftParams) -> Array:
    """The density at each end point. Under a compact kernel, the fullest window need not be the highest."""
    if params.kernel.shadow_of == GAUSSIAN.name:
        return ends.mass
    profile = replace(FLAT, shadow_of=params.kernel.name)  # Its shift weight is the density's own profile.
    heights = window_sums(ends.positions, index, params._replace(kernel=profile))[:, -1]
    return cast(heights, namespace(heights).float32)  # So that no device's rounding breaks a tie.


def suppress_by_local_bandwidth(
    points: Array, scores: Array, index: SpatialIndex, radius: float
) -> tuple[Array, Array]:
    """`suppress_modes` within `radius` times the index's local factor. Returns the kept points themselves."""
    if index.inv_sq_factor is None:
        kept, owners = suppress_modes(points, scores, radius, index.curvature)
        return take_rows(points, kept), owners
    # Points whose squared factors are in the same octave are suppressed together, the narrowest first.
    xp, kept = namespace(points), points[:0, :]
    octaves = xp.round(-xp.log2(take_rows(index.inv_sq_factor, nearest_neighbor(points, index)[0])))
    for octave in np.unique(to_host(octaves)):  # synchronize
        rows, width = xp.nonzero(octaves == float(octave))[0], radius * 2 ** float(octave / 2)
        some = take_rows(points, rows)
        found = take_rows(some, suppress_modes(some, take_rows(scores, rows), width, index.curvature)[0])
        if kept.shape[0]:
            apart = find_nearest(found, kept, width, index.curvature)[1] > width**2
            found = take_rows(found, xp.nonzero(apart)[0])
        kept = xp.concat([kept, found])
    return kept, find_nearest(points, kept, radius, index.curvature)[0]


def warn_if_unconverged(unconverged: int, max_iter: int, stacklevel: int = 4) -> None:
    if unconverged:
        message = (
            f"mean shift did not converge: {unconverged:,} seeds still moved after max_iter={max_iter} steps"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)
