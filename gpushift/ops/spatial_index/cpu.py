"""Building a tree with Numba, and sharing matrix products among threads."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, empty_aligned, inline_no_alloc, jit
from gpushift.backend.threads import one_blas_thread, parallel
from gpushift.ops.spatial_index.portable import FAN, Cloud, Tree, first_children
from gpushift.ops.spatial_index.walk import least, most, row

MAX_AXES = 12  # Above this, matrix products are faster.
_QUERIES_WORTH_SORTING = 200
_SUBTREES, _POINTS_WORTH_THREADS = 8, 4_000
_NONE = as_read_only(np.empty(0))


def by_products(task: Callable[[np.ndarray], Any], queries: np.ndarray, cloud: Cloud) -> list[Any]:
    """Deal the queries out to threads, so that the passes between the products are shared too."""
    nanoseconds = len(queries) * cloud.points.size / 50 + (len(queries) - 64) * len(cloud.points)
    with one_blas_thread():
        return parallel(lambda start, stop: task(queries[start:stop]), len(queries), nanoseconds)


def spatial_order(points: np.ndarray) -> np.ndarray:
    count = len(points)
    points, order, keys = as_read_only(points), np.arange(count), np.empty(count)
    whole = max(FAN, 1 << (count - 1).bit_length())
    part = whole // _SUBTREES if count > _POINTS_WORTH_THREADS else FAN
    _split(points, order, keys, 0, count, whole, part)
    if part > FAN:
        parallel(
            lambda start, stop: _split(points, order, keys, start * part, min(stop * part, count), part, FAN),
            -(-count // part),
            100 * count,
        )
    return order


@jit(_nrt=False)
def _split(
    points: np.ndarray, order: np.ndarray, keys: np.ndarray, begin: int, end: int, size: int, least: int
) -> None:
    """Halve each run of `size` along its widest axis, until the runs have `least` points."""
    while size > least:
        for start in range(begin, end - size // 2, size):
            stop = min(start + size, end)
            axis = _widest_axis(points, order, start, stop)
            for place in range(start, stop):
                keys[place] = points[order[place], axis]
            _partition(keys, order, start, stop, start + size // 2)
        size //= 2


@inline_no_alloc
def _widest_axis(points: np.ndarray, order: np.ndarray, start: int, stop: int) -> int:
    widest, width = 0, 0.0
    for axis in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for place in range(start, stop, 1 + (stop - start) // 24):
            low, high = min(low, points[order[place], axis]), max(high, points[order[place], axis])
        if high - low > width:
            widest, width = axis, high - low
    return widest


@inline_no_alloc
def _partition(keys: np.ndarray, order: np.ndarray, start: int, stop: int, cut: int) -> None:
    """Quickselect without branches, whose mispredictions would cost more than the swaps."""
    state = 1
    while start < cut < stop:
        state = (state * 48271) % 2147483647
        first, second, third = keys[start], keys[start + state % (stop - start)], keys[stop - 1]
        if stop - start > 64:  # Sorted runs leave their extremes at the ends.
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


@inline_no_alloc
def _move_below(keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float) -> int:
    border = np.uint64(start)
    for place in range(np.uint64(start), np.uint64(stop)):
        key, index = keys[place], order[place]
        keys[place], order[place] = keys[border], order[border]
        keys[border], order[border] = key, index
        border += np.uint64(key < pivot)
    return np.int64(border)  # type: ignore[return-value]


def plant(points: np.ndarray, cloud: Cloud, queries: float) -> Tree | None:
    count, axes = points.shape
    if axes > MAX_AXES and cloud.products is not None:
        return None
    carried, leaves = as_read_only(cloud.carried), -(-count // FAN)
    order = np.minimum(np.arange(leaves * FAN), count - 1)
    if queries >= _QUERIES_WORTH_SORTING and leaves > 1:
        order = spatial_order(points)[order]
    firsts, columns = first_children(leaves), carried.shape[1]
    boxes = len(firsts), axes + 1
    tree = Tree._make(
        [order, *blocks((leaves, columns + 2), (len(firsts), columns + 1), boxes, boxes), firsts]
    )
    weights, sharpness = (_NONE if part is None else as_read_only(part) for part in cloud[1:3])
    _fill(tree, carried, weights, sharpness)
    return tree


def blocks(*shapes: tuple[int, int]) -> list[np.ndarray]:
    """Arrays (count, rows, FAN) that start on cache lines. Vectors across lines would cost double."""
    room, parts = empty_aligned(FAN * sum(map(math.prod, shapes)), np.float64), []
    for count, rows in shapes:
        parts.append(room[: count * rows * FAN].reshape(count, rows, FAN))
        room = room[count * rows * FAN :]
    return parts


def walkable(tree: Tree) -> Tree:
    """The tree as one type to Numba, though it may have been sent or mapped read-only."""
    return tree if all(part.flags.writeable for part in tree) else Tree._make(map(np.copy, tree))


@jit(_nrt=False)
def _fill(tree: Tree, carried: np.ndarray, weights: np.ndarray, sharpness: np.ndarray) -> None:
    order, leaves, sums, lows, highs, _ = tree
    (count, columns), axes = carried.shape, lows.shape[1] - 1
    for place in range(0, sums.size, FAN):
        simd.store(sums, place, simd.splat(0.0, FAN))
    for place in range(0, lows.size, FAN):
        simd.store(lows, place, simd.splat(np.inf, FAN))
        simd.store(highs, place, simd.splat(-np.inf, FAN))
    for leaf in range(len(leaves)):
        for lane in range(FAN):
            point = order[leaf * FAN + lane]
            for column in range(columns):
                leaves[leaf, column, lane] = carried[point, column]
            weight = weights[point] if len(weights) else 1.0
            leaves[leaf, columns, lane] = weight if leaf * FAN + lane < count else 0.0
            leaves[leaf, columns + 1, lane] = sharpness[point] if len(sharpness) else 1.0
        node, child = leaf // FAN, leaf % FAN
        masses = row(leaves, leaf, columns)
        sums[node, columns, child] = simd.total(masses)
        for column in range(columns):
            sums[node, column, child] = simd.total(masses * row(leaves, leaf, column))
        for axis in range(axes + 1):
            values = row(leaves, leaf, axis if axis < axes else columns + 1)
            lows[node, axis, child], highs[node, axis, child] = least(values), most(values)
    start, size = 0, -(-len(leaves) // FAN)
    while size > 1:
        for place in range(size):
            below, node, child = start + place, start + size + place // FAN, place % FAN
            for column in range(columns + 1):
                sums[node, column, child] = simd.total(row(sums, below, column))
            for axis in range(axes + 1):
                lows[node, axis, child] = least(row(lows, below, axis))
                highs[node, axis, child] = most(row(highs, below, axis))
        start, size = start + size, -(-size // FAN)
