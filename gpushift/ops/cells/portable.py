"""Cells as 64-bit keys, in any number of dimensions and over any extent."""

import itertools
from functools import cache

import numpy as np

from gpushift.backend.arrays import arange, cast, move_like, namespace, scatter, zeros
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.spatial_index import squared_norms

# Past this cell floats skip integers, so cell c is numbered 2⁵⁰ (log₂ c − 48), which fits in 64 bits.
MAX_EXACT_CELL = 2.0**52
_LOOKUPS_PER_CHUNK = 1 << 18


@cache
def key_steps(axes: int) -> np.ndarray:
    """What one cell along each axis adds to a key. Two cells share a key with a chance of about 2⁻⁶⁴.

    Stored clusterings hold keys, so these must not change.
    """
    return np.random.PCG64(0).random_raw(axes).view(np.int64) | 1


@cache
def neighbor_steps(axes: int) -> np.ndarray:
    """What each of the 3ᵈ cells around one, itself included, adds to its key."""
    return np.array(list(itertools.product((-1, 0, 1), repeat=axes))) @ key_steps(axes)


def divide_exactly(array: Array, divisor: float) -> Array:
    """The exact quotient. On CUDA, torch's `/` multiplies by the reciprocal of a number, which moves ties."""
    return array / (zeros((1,), array.dtype, array) + divisor)


def cell_keys(points: Array, side: float) -> Array:
    """The key of the nearest multiple of `side`: Σ cell × step, wrapping around."""
    xp = namespace(points)
    cells = xp.round(divide_exactly(points, side))
    far = 2.0**50 * (xp.log2(xp.clip(xp.abs(cells), 1.0, float(xp.finfo(cells.dtype).max))) - 48)
    cells = cast(xp.where(xp.abs(cells) > MAX_EXACT_CELL, xp.sign(cells) * far, cells), xp.int64)
    return xp.sum(cells * move_like(key_steps(points.shape[1]), points), axis=1)


def unique_keys(keys: Array) -> tuple[Array, Array]:
    """Where each different key first occurs, in rising order, and each key's place among those."""
    xp, order = namespace(keys), namespace(keys).argsort(keys, stable=True)
    ordered = xp.take(keys, order)
    starts = xp.concat([arange(1, keys) == 0, ordered[1:] != ordered[:-1]])
    firsts = order[starts]  # synchronize
    by_place = xp.argsort(firsts)
    groups = xp.take(xp.argsort(by_place), xp.cumulative_sum(cast(starts, xp.int64)) - 1)
    return xp.take(firsts, by_place), scatter(xp.zeros_like(groups), order, groups)


def cell_sums(points: Array, weights: Array | None, side: float) -> tuple[Array, Array, Array]:
    """The occupied cells' keys as they first occur, their Σ w·[coordinates, 1], and each point's cell."""
    xp, keys = namespace(points), cell_keys(points, side)
    firsts, groups = unique_keys(keys)
    rows = xp.concat([points, xp.ones_like(points[:, :1])], axis=1)
    sums = zeros((firsts.shape[0], rows.shape[1]), rows.dtype, rows)
    sums = scatter(sums, groups, rows if weights is None else rows * weights[:, None])
    return xp.take(keys, firsts), sums, groups


def blur_cells(
    points: Array, weights: Array, side: float, sq_tolerance: float, max_steps: int
) -> tuple[Array, Array, int, int]:
    """Move each cell's weight to the mean of the 3ᵈ cells around it, until no step exceeds the tolerance.

    Returns the last cells' centroids, each point's cell, the steps taken, and how many cells still moved.
    """
    xp, labels, steps = namespace(points), arange(points.shape[0], points), 0
    offsets = move_like(neighbor_steps(points.shape[1]), points)
    while True:
        keys, sums, groups = cell_sums(points, weights, side)
        around, labels, steps = _neighborhood_sums(keys, sums, offsets), xp.take(groups, labels), steps + 1
        centroids, points, weights = sums[:, :-1] / sums[:, -1:], around[:, :-1] / around[:, -1:], sums[:, -1]
        moving = int(xp.count_nonzero(squared_norms(points - centroids) > sq_tolerance))  # synchronize
        if not moving or steps == max_steps:
            return centroids, labels, steps, moving


def _neighborhood_sums(keys: Array, sums: Array, offsets: Array) -> Array:
    """For each of these distinct cells, the total of the `sums` of those at its key plus each offset."""
    xp, order, parts = namespace(keys), namespace(keys).argsort(keys), []
    ordered, sums = xp.take(keys, order), xp.take(sums, order, axis=0)
    for span in iter_slices(keys.shape[0], chunk_size(_LOOKUPS_PER_CHUNK, keys) // offsets.shape[0]):
        wanted = xp.reshape(keys[span, None] + offsets, (-1,))
        at = xp.searchsorted(ordered, wanted) % keys.shape[0]
        found = xp.take(sums, at, axis=0) * cast(xp.take(ordered, at) == wanted, sums.dtype)[:, None]
        parts.append(xp.sum(xp.reshape(found, (-1, offsets.shape[0], sums.shape[1])), axis=1))
    return xp.concat(parts)
