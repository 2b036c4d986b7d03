"""Building a tree with Numba, and sharing matrix products among threads."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, empty_aligned, inline, jit
from gpushift.backend.threads import one_blas_thread, parallel
from gpushift.ops.spatial_index.cpu_walk import load_row, max_lane, min_lane
from gpushift.ops.spatial_index.portable import BRANCHING, SpatialIndex, Tree, first_children

MAX_TREE_AXES = 12  # Above this, matrix products are faster.
_MIN_QUERIES_TO_SORT = 200  # For fewer, a tree over the points in their own order is quicker.
_SUBTREES, _MIN_POINTS_FOR_THREADS = 8, 4_000  # Threads order the subtrees of a large tree.
_SPLIT_SAMPLE = 24  # Points of a run that choose its widest axis.
_MIN_RANDOM_PIVOT_RUN = 64
_LEHMER_MULTIPLIER, _LEHMER_MODULUS = 48271, 2**31 - 1  # The "minimal standard" random numbers.
_NONE = as_read_only(np.empty(0))


def map_query_blocks(
    task: Callable[[np.ndarray], Any], queries: np.ndarray, index: SpatialIndex
) -> list[Any]:
    """`task` on a block of the queries in each thread. BLAS's own threads would share only the products."""
    nanoseconds = len(queries) * index.points.size / 50 + (len(queries) - 64) * len(index.points)
    with one_blas_thread():
        return parallel(lambda start, stop: task(queries[start:stop]), len(queries), nanoseconds)


def spatial_order(points: np.ndarray) -> np.ndarray:
    count = len(points)
    points, order, keys = as_read_only(points), np.arange(count), np.empty(count)
    padded = max(BRANCHING, 1 << (count - 1).bit_length())
    part = padded // _SUBTREES if count > _MIN_POINTS_FOR_THREADS else BRANCHING
    _split(points, order, keys, 0, count, padded, part)
    if part > BRANCHING:
        parallel(
            lambda start, stop: _split(
                points, order, keys, start * part, min(stop * part, count), part, BRANCHING
            ),
            -(-count // part),
            100 * count,
        )
    return order


@jit
def _split(
    points: np.ndarray, order: np.ndarray, keys: np.ndarray, begin: int, end: int, size: int, min_size: int
) -> None:
    """Halve each run of `size` along its widest axis, until the runs have `min_size` points."""
    while size > min_size:
        for start in range(begin, end - size // 2, size):
            stop = min(start + size, end)
            axis = _widest_axis(points, order, start, stop)
            for place in range(start, stop):
                keys[place] = points[order[place], axis]
            _partition(keys, order, start, stop, start + size // 2)
        size //= 2


@inline
def _widest_axis(points: np.ndarray, order: np.ndarray, start: int, stop: int) -> int:
    widest, width = 0, 0.0
    for axis in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for place in range(start, stop, 1 + (stop - start) // _SPLIT_SAMPLE):
            low, high = min(low, points[order[place], axis]), max(high, points[order[place], axis])
        if high - low > width:
            widest, width = axis, high - low
    return widest


@inline
def _partition(keys: np.ndarray, order: np.ndarray, start: int, stop: int, cut: int) -> None:
    """Quickselect without branches, whose mispredictions would cost more than the swaps."""
    state = 1
    while start < cut < stop:
        state = (state * _LEHMER_MULTIPLIER) % _LEHMER_MODULUS
        first, second, third = keys[start], keys[start + state % (stop - start)], keys[stop - 1]
        if stop - start > _MIN_RANDOM_PIVOT_RUN:  # Sorted runs leave their extremes at the ends.
            first, third = keys[cut], keys[start + (state >> 7) % (stop - start)]
        pivot = max(min(first, second), min(max(first, second), third))
        border = _move_below(keys, order, start, stop, pivot)
        if border == start:
            start = _move_below(keys, order, start, stop, np.nextafter(pivot, np.inf))
            if not np.isfinite(pivot):
                return
        elif border <= cut:
            start = border
        else:
            stop = border


@inline
def _move_below(keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float) -> int:
    border = np.uint64(start)
    for place in range(np.uint64(start), np.uint64(stop)):
        key, index = keys[place], order[place]
        keys[place], order[place] = keys[border], order[border]
        keys[border], order[border] = key, index
        border += np.uint64(key < pivot)
    return np.int64(border)  # type: ignore[return-value]


def maybe_build_tree(points: np.ndarray, index: SpatialIndex, n_queries: float) -> Tree | None:
    count, axes = points.shape
    if axes > MAX_TREE_AXES and index.lifted is not None:
        return None
    summands, leaves = as_read_only(index.summands), -(-count // BRANCHING)
    order = np.minimum(np.arange(leaves * BRANCHING), count - 1)
    if n_queries >= _MIN_QUERIES_TO_SORT and leaves > 1:
        order = spatial_order(points)[order]
    firsts, columns = first_children(leaves), summands.shape[1]
    boxes = len(firsts), axes + 1
    tree = Tree._make(
        [order, *empty_blocks((leaves, columns + 2), (len(firsts), columns + 1), boxes, boxes), firsts]
    )
    weights, inv_sq_factor = (_NONE if part is None else as_read_only(part) for part in index[1:3])
    _fill(tree, summands, weights, inv_sq_factor)
    return tree


def empty_blocks(*shapes: tuple[int, int]) -> list[np.ndarray]:
    """Arrays (count, rows, BRANCHING) that start on cache lines. Vectors across lines would cost double."""
    buffer, parts = empty_aligned(BRANCHING * sum(map(math.prod, shapes)), np.float64), []
    for count, rows in shapes:
        parts.append(buffer[: count * rows * BRANCHING].reshape(count, rows, BRANCHING))
        buffer = buffer[count * rows * BRANCHING :]
    return parts


def as_writable(tree: Tree) -> Tree:
    """A tree that came from another process may be read-only, for which Numba would compile again."""
    return tree if all(part.flags.writeable for part in tree) else Tree._make(map(np.copy, tree))


@jit
def _fill(tree: Tree, summands: np.ndarray, weights: np.ndarray, inv_sq_factor: np.ndarray) -> None:
    order, leaves, sums, lows, highs, _ = tree
    (count, columns), axes = summands.shape, lows.shape[1] - 1
    for place in range(0, sums.size, BRANCHING):
        simd.store(sums, place, simd.splat(0.0, BRANCHING))
    for place in range(0, lows.size, BRANCHING):
        simd.store(lows, place, simd.splat(np.inf, BRANCHING))
        simd.store(highs, place, simd.splat(-np.inf, BRANCHING))
    for leaf in range(len(leaves)):
        for lane in range(BRANCHING):
            point = order[leaf * BRANCHING + lane]
            for column in range(columns):
                leaves[leaf, column, lane] = summands[point, column]
            weight = weights[point] if len(weights) else 1.0
            leaves[leaf, columns, lane] = weight if leaf * BRANCHING + lane < count else 0.0
            leaves[leaf, columns + 1, lane] = inv_sq_factor[point] if len(inv_sq_factor) else 1.0
        node, child = leaf // BRANCHING, leaf % BRANCHING
        masses = load_row(leaves, leaf, columns)
        sums[node, columns, child] = simd.total(masses)
        for column in range(columns):
            sums[node, column, child] = simd.total(masses * load_row(leaves, leaf, column))
        for axis in range(axes + 1):
            values = load_row(leaves, leaf, axis if axis < axes else columns + 1)
            lows[node, axis, child], highs[node, axis, child] = min_lane(values), max_lane(values)
    start, size = 0, -(-len(leaves) // BRANCHING)
    while size > 1:
        for place in range(size):
            below, node, child = start + place, start + size + place // BRANCHING, place % BRANCHING
            for column in range(columns + 1):
                sums[node, column, child] = simd.total(load_row(sums, below, column))
            for axis in range(axes + 1):
                lows[node, axis, child] = min_lane(load_row(lows, below, axis))
                highs[node, axis, child] = max_lane(load_row(highs, below, axis))
        start, size = start + size, -(-size // BRANCHING)
