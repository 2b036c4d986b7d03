"""Mean shift in array code: window sums, and the iteration over any source of sums."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, move_like, namespace, to_host
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array, library
from gpushift.ops.mean_shift.leaves import leaves_pay, sums_by_leaves
from gpushift.ops.mean_shift.rule import Rule
from gpushift.ops.mean_shift.tiles import sums_by_tiles
from gpushift.ops.spatial_index.portable import Cloud, squared_norms

# cuSOLVER refuses some 32,000 matrices at once from torch, and takes 8 kB of workspace for each from CuPy.
MAX_EIGH_BATCH = 8192


class Climbed(NamedTuple):
    positions: Array
    mass: Array  # The weight in each seed's last window. A seed whose window is empty stays put.
    steps: Array  # How many windows each seed summed.
    settled: Array

    def rows(self, index: Array) -> "Climbed":
        return Climbed(*(namespace(index).take(part, index, axis=0) for part in self))

    @classmethod
    def joined(cls, parts: Sequence["Climbed"]) -> "Climbed":
        return cls._make(namespace(fields[0]).concat(list(fields)) for fields in zip(*parts, strict=True))


def window_sums(queries: Array, cloud: Cloud, rule: Rule) -> Array:
    """Σ g·w·[coordinates, payload, 1] over the points around each query. Sums of parts of a cloud add up."""
    if cloud.tree is None or not leaves_pay(queries, cloud, rule):
        return sums_by_tiles(queries, cloud, rule)
    return sums_by_leaves(queries, cloud.tree, cloud.curvature, rule)


def climb(seeds: Array, cloud: Cloud, rule: Rule) -> Climbed:
    """Move each seed to its window's mean until it stops."""
    from gpushift.ops.mean_shift import window_sums  # The device's twin, where only the step lacks one.

    return iterate(seeds, lambda positions: window_sums(positions, cloud, rule), cloud.curvature, rule)


def iterate(seeds: Array, sums_at: Callable[[Array], Array], curvature: int, rule: Rule) -> Climbed:
    """`climb` over points that `sums_at` knows, such as chunks that do not fit in memory together."""
    xp, positions, moving = namespace(seeds), seeds, arange(seeds.shape[0], seeds)
    places, finished = [], []
    for step in range(1, rule.max_steps + 1):
        sums = sums_at(positions)
        moved = _step(positions, sums, curvature, rule)
        settled = squared_norms(moved - positions, curvature) <= rule.least_step
        stops = settled if step < rule.max_steps else xp.ones_like(settled)
        going = xp.nonzero(~stops)[0]  # synchronize
        if going.shape[0] == moving.shape[0] > 0:
            positions = moved
            continue
        done = xp.nonzero(stops)[0]  # synchronize
        places.append(xp.take(moving, done))
        finished.append(Climbed(moved, sums[:, -1], xp.full_like(moving, step), settled).rows(done))
        if not going.shape[0]:
            break
        positions, moving = xp.take(moved, going, axis=0), xp.take(moving, going)
    return Climbed.joined(finished).rows(xp.argsort(xp.concat(places)))


def _step(positions: Array, sums: Array, curvature: int, rule: Rule) -> Array:
    xp, axes, mass = namespace(positions), positions.shape[1], sums[:, -1:]
    means = sums[:, :-1] / xp.where(mass > 0, mass, xp.ones_like(mass))
    target = means[:, :axes]
    if rule.ridge:
        covariances = means[:, axes:] - second_powers(target)
        target = positions + _across_ridge(target - positions, covariances, rule.ridge)
    if rule.fixed:
        target = xp.concat([positions[:, : rule.fixed], target[:, rule.fixed :]], axis=1)
    return onto_surface(xp.where(mass > 0, target, positions), curvature, positions)


def onto_surface(means: Array, curvature: int, otherwise: Array) -> Array:
    """The points of the sphere or hyperboloid with the least mean squared chord, given plain means."""
    if not curvature:
        return means
    xp, squared = namespace(means), curvature * squared_norms(means, curvature)[..., None]
    usable = squared > 0  # Directions can cancel.
    return xp.where(usable, means / xp.sqrt(xp.where(usable, squared, xp.ones_like(squared))), otherwise)


@cache
def _pairs(axes: int) -> tuple[np.ndarray, ...]:
    """The pairs of axes i ≤ j, and the place among those of each entry of a symmetric matrix."""
    (first, second), places = np.triu_indices(axes), np.zeros((axes, axes), np.int64)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places.ravel()


def second_powers(points: Array) -> Array:
    """The products xᵢxⱼ with i ≤ j of each point's coordinates."""
    xp = namespace(points)
    first, second = (move_like(axes, points) for axes in _pairs(points.shape[1])[:2])
    return xp.take(points, first, axis=1) * xp.take(points, second, axis=1)


def _across_ridge(shifts: Array, covariances: Array, ridge: int) -> Array:
    """The part of each shift along the window's narrowest axes, where the log density bends most."""
    xp, axes = namespace(shifts), shifts.shape[1]
    if axes == 2:  # An eigensolver would take as long as the window sums.
        angles = xp.atan2(2 * covariances[:, 1], covariances[:, 0] - covariances[:, 2]) / 2
        normals = xp.stack([-xp.sin(angles), xp.cos(angles)], axis=1)
        return normals * (normals[:, :1] * shifts[:, :1] + normals[:, 1:] * shifts[:, 1:])
    matrices = xp.reshape(xp.take(covariances, move_like(_pairs(axes)[2], shifts), axis=1), (-1, axes, axes))
    if library(shifts).hardware(shifts) == "other":  # Apple's GPUs have no eigensolver.
        vectors = move_like(np.linalg.eigh(to_host(matrices))[1], shifts)  # synchronize
    else:
        batches = iter_slices(matrices.shape[0], MAX_EIGH_BATCH)
        vectors = xp.concat([xp.linalg.eigh(matrices[batch, ...])[1] for batch in batches])
    narrowest = vectors[:, :, : axes - ridge]
    return xp.sum(narrowest * xp.sum(narrowest * shifts[:, :, None], axis=1, keepdims=True), axis=2)
