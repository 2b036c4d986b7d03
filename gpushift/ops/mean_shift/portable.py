"""Mean shift in array code: window sums, and the iteration over any source of sums."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, move_like, namespace, to_host
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array, library
from gpushift.ops.mean_shift.params import ShiftParams
from gpushift.ops.mean_shift.tiles import sums_by_tiles
from gpushift.ops.spatial_index import SpatialIndex, project_to_manifold, squared_norms

# cuSOLVER refuses some 32,000 matrices at once from torch, and takes 8 kB of workspace for each from CuPy.
MAX_EIGH_BATCH = 8192


class ShiftResult(NamedTuple):
    positions: Array
    mass: Array  # The weight in each seed's last window. A seed whose window is empty stays put.
    steps: Array  # How many windows each seed summed.
    converged: Array

    def take(self, rows: Array) -> "ShiftResult":
        return ShiftResult(*(namespace(rows).take(part, rows, axis=0) for part in self))

    @classmethod
    def concat(cls, parts: Sequence["ShiftResult"]) -> "ShiftResult":
        return cls._make(namespace(fields[0]).concat(list(fields)) for fields in zip(*parts, strict=True))


def window_sums(queries: Array, index: SpatialIndex, params: ShiftParams) -> Array:
    """Σ g·w·[coordinates, payload, 1] over the points around each query. Sums over subsets add up."""
    return sums_by_tiles(queries, index, params)


def shift_to_convergence(seeds: Array, index: SpatialIndex, params: ShiftParams) -> ShiftResult:
    """Move each seed to its window's mean until it stops."""
    return iterate_shifts(
        seeds, lambda positions: window_sums(positions, index, params), index.curvature, params
    )


def iterate_shifts(
    seeds: Array, sums_at: Callable[[Array], Array], curvature: int, params: ShiftParams
) -> ShiftResult:
    """`shift_to_convergence` with the `window_sums` that `sums_at(positions)` gives, as from many chunks."""
    xp, positions, moving = namespace(seeds), seeds, arange(seeds.shape[0], seeds)
    seed_rows, finished = [], []
    for step in range(1, params.max_steps + 1):
        sums = sums_at(positions)
        moved = _step(positions, sums, curvature, params)
        converged = squared_norms(moved - positions, curvature) <= params.sq_tolerance
        stops = converged if step < params.max_steps else xp.ones_like(converged)
        unfinished = xp.nonzero(~stops)[0]  # synchronize
        if unfinished.shape[0] == moving.shape[0] > 0:
            positions = moved
            continue
        done = xp.nonzero(stops)[0]  # synchronize
        seed_rows.append(xp.take(moving, done))
        finished.append(ShiftResult(moved, sums[:, -1], xp.full_like(moving, step), converged).take(done))
        if not unfinished.shape[0]:
            break
        positions, moving = xp.take(moved, unfinished, axis=0), xp.take(moving, unfinished)
    return ShiftResult.concat(finished).take(xp.argsort(xp.concat(seed_rows)))


def _step(positions: Array, sums: Array, curvature: int, params: ShiftParams) -> Array:
    xp, axes, mass = namespace(positions), positions.shape[1], sums[:, -1:]
    means = sums[:, :-1] / xp.where(mass > 0, mass, xp.ones_like(mass))
    target = means[:, :axes]
    if params.ridge_dimension:
        covariances = means[:, axes:] - outer_products(target)
        target = positions + _project_across_ridge(target - positions, covariances, params.ridge_dimension)
    if params.fixed_axes:
        target = xp.concat([positions[:, : params.fixed_axes], target[:, params.fixed_axes :]], axis=1)
    return project_to_manifold(xp.where(mass > 0, target, positions), curvature, positions)


@cache
def _upper_triangle(axes: int) -> tuple[np.ndarray, ...]:
    """The pairs of axes i ≤ j, and the place among those of each entry of a symmetric matrix."""
    (first, second), places = np.triu_indices(axes), np.zeros((axes, axes), np.int64)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places.ravel()


def outer_products(points: Array) -> Array:
    """The products xᵢxⱼ with i ≤ j of each point's coordinates."""
    xp = namespace(points)
    first, second = (move_like(axes, points) for axes in _upper_triangle(points.shape[1])[:2])
    return xp.take(points, first, axis=1) * xp.take(points, second, axis=1)


def _project_across_ridge(shifts: Array, covariances: Array, ridge: int) -> Array:
    """Each shift's projection on the eigenvectors of the window's d − `ridge` smallest variances."""
    xp, axes = namespace(shifts), shifts.shape[1]
    if axes == 2:  # An eigensolver would take as long as the window sums.
        angles = xp.atan2(2 * covariances[:, 1], covariances[:, 0] - covariances[:, 2]) / 2
        normals = xp.stack([-xp.sin(angles), xp.cos(angles)], axis=1)
        return normals * (normals[:, :1] * shifts[:, :1] + normals[:, 1:] * shifts[:, 1:])
    matrices = xp.reshape(
        xp.take(covariances, move_like(_upper_triangle(axes)[2], shifts), axis=1), (-1, axes, axes)
    )
    if library(shifts).hardware(shifts) == "other":  # Apple's GPUs have no eigensolver.
        vectors = move_like(np.linalg.eigh(to_host(matrices))[1], shifts)  # synchronize
    else:
        batches = iter_slices(matrices.shape[0], MAX_EIGH_BATCH)
        vectors = xp.concat([xp.linalg.eigh(matrices[batch, ...])[1] for batch in batches])
    narrowest = vectors[:, :, : axes - ridge]
    return xp.sum(narrowest * xp.sum(narrowest * shifts[:, :, None], axis=1, keepdims=True), axis=2)
