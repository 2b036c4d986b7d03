"""Mean shift with Numba. Neighbouring seeds step together, in runs of `FAN`."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.jit import inline_no_alloc, jit
from gpushift.backend.threads import parallel
from gpushift.ops.mean_shift import portable
from gpushift.ops.mean_shift.portable import Climbed
from gpushift.ops.mean_shift.rule import Rule
from gpushift.ops.mean_shift.window import NOTHING, Scratch, Window, sum_group
from gpushift.ops.spatial_index.cpu import blocks, by_products, spatial_order, walkable
from gpushift.ops.spatial_index.portable import FAN, Cloud, Tree
from gpushift.ops.spatial_index.walk import STACK, first_lane, lanes_of, leaf_distances

_DOUBTFUL_LEAVES = 16
_SMALLEST_GROUP = 6  # Fewer seeds are quicker one by one.


class _Plan(NamedTuple):
    group_limit: float  # The squared distance within which seeds walk the tree together.
    least_step: float
    max_steps: int
    fixed: int
    curvature: int


def window_sums(queries: np.ndarray, cloud: Cloud, rule: Rule) -> np.ndarray:
    if cloud.tree is None:
        return np.concatenate(
            by_products(lambda part: portable.window_sums(part, cloud, rule), queries, cloud)
        )
    return _run(queries, cloud.tree, cloud.curvature, rule._replace(max_steps=1))[1]


def climb(seeds: np.ndarray, cloud: Cloud, rule: Rule) -> Any:
    if cloud.tree is None or rule.ridge:
        return NotImplemented
    positions, sums, steps, settled = _run(seeds, cloud.tree, cloud.curvature, rule)
    return Climbed(positions, sums[:, -1], steps, settled)


def _run(seeds: np.ndarray, tree: Tree, curvature: int, rule: Rule) -> tuple[np.ndarray, ...]:
    tree, (count, axes), columns = walkable(tree), seeds.shape, tree.sums.shape[1]
    window = Window(rule.shape, rule.limit, rule.inverse_square, curvature)
    plan = _Plan(rule.group_limit, rule.least_step, rule.max_steps, rule.fixed, curvature)
    order = spatial_order(seeds) if count > FAN else np.arange(count)
    out = (
        seeds.take(order, axis=0),
        np.empty((count, columns)),
        np.zeros(count, np.int64),
        np.zeros(count, bool),
    )
    run = FAN if count > 4 * FAN else 1  # Few seeds are dealt out singly, so that every thread gets some.

    def task(start: int, stop: int) -> None:
        across, shared, own, doubtful = blocks(
            (1, axes), (1, columns), (1, columns), (_DOUBTFUL_LEAVES, columns + 1)
        )
        across[:] = doubtful[:] = 0
        scratch = Scratch(across, np.empty((2, axes)), shared, own, doubtful, np.empty(STACK, np.int64))
        _climb(tree, window, plan, *(part[start * run : stop * run] for part in out), scratch)

    nanoseconds = count * min(rule.max_steps, 5) * (100 + len(tree.leaves) * columns)
    parallel(task, -(-count // run), nanoseconds, pieces_per_worker=min(1 + nanoseconds // 2_000_000, 8))
    places = np.empty_like(order)
    places[order] = np.arange(count)
    return tuple(part.take(places, axis=0) for part in out)


@jit(_nrt=False)
def _climb(
    tree: Tree,
    window: Window,
    plan: _Plan,
    positions: np.ndarray,
    sums: np.ndarray,
    steps: np.ndarray,
    settled: np.ndarray,
    scratch: Scratch,
) -> None:
    for start in range(0, len(positions), FAN):
        seeds, seed_sums = positions[start : start + FAN], sums[start : start + FAN]
        moving, step = (1 << len(seeds)) - 1, 0
        while moving and step < plan.max_steps:
            waiting, step = moving, step + 1
            for seed in range(len(seeds)):
                for axis in range(seeds.shape[1]):
                    scratch.run[0, axis, seed] = seeds[seed, axis]
            while waiting:
                members = _group(plan, scratch.run, seeds, waiting)
                sum_group(tree, window, seeds, members, seed_sums, scratch)
                waiting &= ~members
            for seed in range(len(seeds)):
                if moving >> seed & 1:
                    stops = _move(plan, seeds, seed_sums, seed) <= plan.least_step
                    steps[start + seed], settled[start + seed] = step, stops
                    moving &= ~(int(stops) << seed)


@inline_no_alloc
def _group(plan: _Plan, run: np.ndarray, seeds: np.ndarray, waiting: int) -> int:
    """The first waiting seed and those near it, as bits."""
    apart = leaf_distances(run, NOTHING, seeds, first_lane(waiting), NOTHING)
    members = beyond = lanes_of(apart <= plan.group_limit) & waiting
    for _ in range(_SMALLEST_GROUP - 1):
        beyond &= beyond - 1
    return members if beyond else waiting & -waiting


@inline_no_alloc
def _move(plan: _Plan, positions: np.ndarray, sums: np.ndarray, seed: int) -> float:
    """Step to the mean, and return the step's squared length."""
    axes, divisor = positions.shape[1], sums[seed, -1]
    if divisor > 0 and plan.curvature:
        squared = 0.0
        for axis in range(axes):
            squared += _sign(plan, axis, axes) * (sums[seed, axis] / divisor) ** 2
        divisor *= math.sqrt(max(plan.curvature * squared, 0.0))
    length = 0.0
    for axis in range(plan.fixed, axes if divisor > 0 else 0):
        mean = sums[seed, axis] / divisor
        length += _sign(plan, axis, axes) * (mean - positions[seed, axis]) ** 2
        positions[seed, axis] = mean
    return length


@inline_no_alloc
def _sign(plan: _Plan, axis: int, axes: int) -> float:
    return -1.0 if plan.curvature < 0 and axis == axes - 1 else 1.0
