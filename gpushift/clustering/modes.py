"""From seeds to modes: climb, and keep the strongest of the end points that lie together."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, namespace, scatter, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import descending
from gpushift.core.kernels import KERNELS
from gpushift.ops.cells import cell_keys, unique_keys
from gpushift.ops.mean_shift import ShiftParams, ShiftResult, shift_to_convergence, window_sums
from gpushift.ops.neighbors import nearest_neighbor, radius_nms
from gpushift.ops.spatial_index import SpatialIndex, build_index

FLAT = KERNELS["epanechnikov"]  # Its shift weight is a flat window.
GAUSSIAN = KERNELS["gaussian"]
_SAME = 1e-9  # In bandwidths: what rounding alone can put between seeds with the same window.
_NEARLY_SAME = 0.02
_POLISHED = 1e-6
_FEW_SEEDS = 64


class Modes(NamedTuple):
    positions: Array
    of_seed: Array  # The mode that each seed reached.
    steps: int  # The most that any seed took.
    unsettled: int  # How many seeds were still moving then.


@cache
def flat_equivalent(kernel: Any) -> float:
    """The radius of the flat window that smooths about as much as this kernel at bandwidth 1."""
    return FLAT.per_gaussian(2) / kernel.per_gaussian(2)


def merge_radius(rule: ShiftParams) -> float:
    """A flat window stops at many places about a peak, and a smooth one only short of it."""
    return rule.bandwidth * (1.0 if rule.is_flat else 0.5)


def climb_together(
    seeds: Array, cloud: SpatialIndex, rule: ShiftParams, exact: bool = False
) -> tuple[ShiftResult, Array]:
    """Climb in rounds, between which seeds that have met become one.

    Returns the end points that remain, and which of them each seed reached. With `exact`, seeds meet
    only if they would go on alike.
    """
    if seeds.shape[0] <= _FEW_SEEDS:
        return shift_to_convergence(seeds, cloud, rule), arange(seeds.shape[0], seeds)
    xp, met = namespace(seeds), rule.bandwidth * (_SAME if exact else _NEARLY_SAME)
    if cloud.inv_sq_factor is not None:
        met /= float(xp.max(cloud.inv_sq_factor)) ** 0.5  # synchronize
    finished, routes, taken = [], [], 0
    while seeds.shape[0]:
        firsts, groups = unique_keys(cell_keys(seeds, met if taken else _SAME * rule.bandwidth))
        left = rule.max_steps - taken
        steps = left if firsts.shape[0] <= _FEW_SEEDS else min(left, 2 + taken // 2)
        ends = shift_to_convergence(take_rows(seeds, firsts), cloud, rule._replace(max_steps=steps))
        ends, taken = ends._replace(steps=ends.steps + taken), taken + steps
        stops = ends.converged if steps < left else xp.ones_like(ends.converged)
        done, going = xp.nonzero(stops)[0], xp.nonzero(~stops)[0]  # synchronize
        finished.append(ends.take(done))
        routes.append(take_rows(xp.argsort(xp.concat([done, going])), groups))
        seeds = take_rows(ends.positions, going)
    # From the last round back: a round's finished seeds come first, then those of the later rounds.
    reached = routes.pop()
    for route, ends_of_round in zip(reversed(routes), reversed(finished[:-1]), strict=True):
        size = ends_of_round.mass.shape[0]
        reached = take_rows(xp.concat([arange(size, route), reached + size]), route)
    return ShiftResult.concat(finished), reached


def distinct_ends(ends: ShiftResult, bandwidth: float) -> Array:
    """The first of each set of end points that have the same mass, and the same place but for rounding."""
    xp = namespace(ends.mass)
    return unique_keys(cell_keys(xp.concat([ends.positions / bandwidth, ends.mass[:, None]], axis=1), _SAME))[
        0
    ]


def strongest(points: Array, strengths: Array, radius: float, curvature: int = 0) -> tuple[Array, Array]:
    """The points that no stronger survivor is within `radius` of.

    Returns their indices, strongest first, and which of them is nearest to each point.
    """
    order = descending(strengths, points)
    kept, owners = radius_nms(take_rows(points, order), radius, curvature)
    return take_rows(order, kept), scatter(namespace(order).zeros_like(order), order, owners)


def nearest_of(queries: Array, points: Array, scale: float, curvature: int = 0) -> tuple[Array, Array]:
    """Each query's nearest point and squared distance, where the points are asked about only once."""
    return nearest_neighbor(
        queries, build_index(points, scale=scale, curvature=curvature, n_queries=queries.shape[0])
    )


def find_modes(seeds: Array, cloud: SpatialIndex, rule: ShiftParams, exact: bool = False) -> Modes:
    ends, reached = climb_together(seeds, cloud, rule, exact)
    return merged(ends, reached, cloud, rule)


def refined(
    modes: Modes, climber: Callable[[Array], ShiftResult], cloud: SpatialIndex, rule: ShiftParams
) -> Modes:
    """Let the modes climb on, over more points or to a finer tolerance, and merge those that meet."""
    better = merged(climber(modes.positions), modes.of_seed, cloud, rule)
    return better._replace(steps=modes.steps, unsettled=max(modes.unsettled, better.unsettled))


def polished(modes: Modes, cloud: SpatialIndex, rule: ShiftParams) -> Modes:
    """A smooth kernel's modes, taken the rest of the way. A flat window's have arrived."""
    if rule.is_flat:
        return modes
    fine = rule._replace(tolerance=min(rule.tolerance, _POLISHED))
    better = refined(modes, lambda positions: shift_to_convergence(positions, cloud, fine), cloud, rule)
    return better._replace(unsettled=modes.unsettled)  # They had met the tolerance that was asked for.


def heaviest_first(modes: Array, weights: Array, bandwidth: float) -> Array:
    """The order of falling weight, then of rising place. Coarse keys make it the same on every device."""
    xp = namespace(modes)
    return descending(xp.round(weights / xp.max(weights) * 1e10), -xp.round(modes / bandwidth * 8))


def merged(ends: ShiftResult, reached: Array, cloud: SpatialIndex, rule: ShiftParams) -> Modes:
    """The highest of the end points that lie together, and the one that stands for each seed's."""
    xp, (firsts, places) = namespace(reached), unique_keys(cell_keys(ends.positions, _SAME * rule.bandwidth))
    tops = ends.take(firsts)
    positions, owners = survivors(tops.positions, _heights(tops, cloud, rule), cloud, merge_radius(rule))
    unsettled = int(xp.count_nonzero(~take_rows(ends.converged, reached)))  # synchronize
    return Modes(positions, take_rows(take_rows(owners, places), reached), int(xp.max(ends.steps)), unsettled)


def _heights(ends: ShiftResult, cloud: SpatialIndex, rule: ShiftParams) -> Array:
    """The density at each end point. Under a compact kernel, the fullest window need not be the highest."""
    if rule.kernel.shadow_of == GAUSSIAN.name:
        return ends.mass
    profile = replace(FLAT, shadow_of=rule.kernel.name)  # A window that weighs points as the density does.
    heights = window_sums(ends.positions, cloud, rule._replace(kernel=profile))[:, -1]
    return cast(heights, namespace(heights).float32)  # So that no device's rounding breaks a tie.


def survivors(points: Array, strengths: Array, cloud: SpatialIndex, radius: float) -> tuple[Array, Array]:
    """The strongest of the points that lie within the local bandwidth, and the nearest of those to each."""
    if cloud.inv_sq_factor is None:
        kept, owners = strongest(points, strengths, radius, cloud.curvature)
        return take_rows(points, kept), owners
    # Points of like width merge together, the narrowest first.
    xp, kept = namespace(points), points[:0, :]
    bands = xp.round(-xp.log2(take_rows(cloud.inv_sq_factor, nearest_neighbor(points, cloud)[0])))
    for band in np.unique(to_host(bands)):  # synchronize
        rows, width = xp.nonzero(bands == float(band))[0], radius * 2 ** float(band / 2)
        some = take_rows(points, rows)
        found = take_rows(some, strongest(some, take_rows(strengths, rows), width, cloud.curvature)[0])
        if kept.shape[0]:
            apart = nearest_of(found, kept, width, cloud.curvature)[1] > width**2
            found = take_rows(found, xp.nonzero(apart)[0])
        kept = xp.concat([kept, found])
    return kept, nearest_of(points, kept, radius, cloud.curvature)[0]


def warn_if_unsettled(unsettled: int, max_iter: int, stacklevel: int = 3) -> None:
    if unsettled:
        message = (
            f"mean shift did not converge: {unsettled:,} seeds still moved after max_iter={max_iter} steps"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)
