"""Mean shift with Numba. Neighboring seeds step together, in runs of `BRANCHING`."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.jit import borrow, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.mean_shift import portable
from gpushift.ops.mean_shift.cpu_window import ZERO, WindowParams, WindowScratch, sum_group
from gpushift.ops.mean_shift.params import ShiftParams
from gpushift.ops.mean_shift.portable import ShiftResult, iterate_shifts
from gpushift.ops.spatial_index import BRANCHING, SpatialIndex, Tree
from gpushift.ops.spatial_index.cpu import as_writable, empty_blocks, map_query_blocks, spatial_order
from gpushift.ops.spatial_index.cpu_walk import STACK_SIZE, first_lane, leaf_distances, mask_bits

_BORDERLINE_LEAVES = 16  # Few enough to stay in the first cache.
_MIN_GROUP_SIZE = 6  # Fewer seeds are quicker one by one.
_TYPICAL_STEPS = 5  # For the estimate of a job's time.
_NANOSECONDS_PER_PIECE, _MAX_PIECES_PER_WORKER = 2_000_000, 8


class _StepParams(NamedTuple):
    sq_group_radius: float  # The squared distance within which seeds walk the tree together.
    sq_tolerance: float
    max_steps: int
    fixed_axes: int
    curvature: int


def window_sums(queries: np.ndarray, index: SpatialIndex, params: ShiftParams) -> np.ndarray:
    if index.tree is None:
        return np.concatenate(
            map_query_blocks(lambda part: portable.window_sums(part, index, params), queries, index)
        )
    return _run(queries, index.tree, index.curvature, params._replace(max_steps=1))[1]


def shift_to_convergence(seeds: np.ndarray, index: SpatialIndex, params: ShiftParams) -> ShiftResult:
    if index.tree is None or params.ridge_dimension:
        return iterate_shifts(
            seeds, lambda positions: window_sums(positions, index, params), index.curvature, params
        )
    positions, sums, steps, converged = _run(seeds, index.tree, index.curvature, params)
    return ShiftResult(positions, sums[:, -1], steps, converged)


def _run(seeds: np.ndarray, tree: Tree, curvature: int, params: ShiftParams) -> tuple[np.ndarray, ...]:
    tree, (count, axes), columns = as_writable(tree), seeds.shape, tree.sums.shape[1]
    window = WindowParams(params.profile, params.sq_radius, params.inv_sq_bandwidth, curvature)
    stepping = _StepParams(
        params.sq_group_radius, params.sq_tolerance, params.max_steps, params.fixed_axes, curvature
    )
    order = spatial_order(seeds) if count > BRANCHING else np.arange(count)
    out = (
        seeds.take(order, axis=0),
        np.empty((count, columns)),
        np.zeros(count, np.int64),
        np.zeros(count, bool),
    )
    run = BRANCHING if count > 4 * BRANCHING else 1  # Few seeds go singly, to reach every thread.

    def task(start: int, stop: int) -> None:
        run_seeds, shared, own, borderline = empty_blocks(
            (1, axes), (1, columns), (1, columns), (_BORDERLINE_LEAVES, columns + 1)
        )
        run_seeds[:] = borderline[:] = 0
        scratch = WindowScratch(
            run_seeds, np.empty((2, axes)), shared, own, borderline, np.empty(STACK_SIZE, np.int64)
        )
        _shift(tree, window, stepping, *(part[start * run : stop * run] for part in out), scratch)

    nanoseconds = count * min(params.max_steps, _TYPICAL_STEPS) * (100 + len(tree.leaves) * columns)
    pieces = min(1 + nanoseconds // _NANOSECONDS_PER_PIECE, _MAX_PIECES_PER_WORKER)
    parallel(task, -(-count // run), nanoseconds, pieces_per_worker=pieces)
    places = np.empty_like(order)
    places[order] = np.arange(count)
    return tuple(part.take(places, axis=0) for part in out)


@jit
def _shift(
    tree: Tree,
    window: WindowParams,
    stepping: _StepParams,
    positions: np.ndarray,
    sums: np.ndarray,
    steps: np.ndarray,
    converged: np.ndarray,
    scratch: WindowScratch,
) -> None:
    tree, positions, sums, steps, converged, scratch = borrow(
        (tree, positions, sums, steps, converged, scratch)
    )
    for start in range(0, len(positions), BRANCHING):
        seeds, seed_sums = positions[start : start + BRANCHING], sums[start : start + BRANCHING]
        moving, step = (1 << len(seeds)) - 1, 0
        while moving and step < stepping.max_steps:
            waiting, step = moving, step + 1
            for seed in range(len(seeds)):
                for axis in range(seeds.shape[1]):
                    scratch.run[0, axis, seed] = seeds[seed, axis]
            while waiting:
                members = _next_group(stepping, scratch.run, seeds, waiting)
                sum_group(tree, window, seeds, members, seed_sums, scratch)
                waiting &= ~members
            for seed in range(len(seeds)):
                if moving >> seed & 1:
                    stops = _step_to_mean(stepping, seeds, seed_sums, seed) <= stepping.sq_tolerance
                    steps[start + seed], converged[start + seed] = step, stops
                    moving &= ~(int(stops) << seed)


@inline
def _next_group(stepping: _StepParams, run: np.ndarray, seeds: np.ndarray, waiting: int) -> int:
    """The first waiting seed and those near it, as bits."""
    apart = leaf_distances(run, ZERO, seeds, first_lane(waiting), ZERO)
    members = surplus = mask_bits(apart <= stepping.sq_group_radius) & waiting
    for _ in range(_MIN_GROUP_SIZE - 1):
        surplus &= surplus - 1
    return members if surplus else waiting & -waiting


@inline
def _step_to_mean(stepping: _StepParams, positions: np.ndarray, sums: np.ndarray, seed: int) -> float:
    """Step to the mean, and return the step's squared length."""
    axes, divisor = positions.shape[1], sums[seed, -1]
    if divisor > 0 and stepping.curvature:
        squared = 0.0
        for axis in range(axes):
            squared += _metric_sign(stepping, axis, axes) * (sums[seed, axis] / divisor) ** 2
        divisor *= math.sqrt(max(stepping.curvature * squared, 0.0))
    length = 0.0
    for axis in range(stepping.fixed_axes, axes if divisor > 0 else 0):
        mean = sums[seed, axis] / divisor
        length += _metric_sign(stepping, axis, axes) * (mean - positions[seed, axis]) ** 2
        positions[seed, axis] = mean
    return length


@inline
def _metric_sign(stepping: _StepParams, axis: int, axes: int) -> float:
    return -1.0 if stepping.curvature < 0 and axis == axes - 1 else 1.0
