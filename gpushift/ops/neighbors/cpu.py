"""Neighbor queries with Numba."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, borrow, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.neighbors import portable
from gpushift.ops.spatial_index import BRANCHING, SpatialIndex, Tree, build_index
from gpushift.ops.spatial_index.cpu import (
    MAX_TREE_AXES,
    as_writable,
    empty_blocks,
    map_query_blocks,
    spatial_order,
)
from gpushift.ops.spatial_index.cpu_walk import (
    STACK_SIZE,
    first_lane,
    leaf_distances,
    load_row,
    mask_bits,
    max_box_distances,
    max_lane,
    min_box_distances,
    min_lane,
    push_children,
)

_ROUNDING = 1e-9  # Widens a shell by more than the relative error of its radii.
_BISECT_EVERY = 3  # Interpolation is quick on smooth counts, and bisection bounds the worst case.


def nearest_neighbor(queries: np.ndarray, index: SpatialIndex) -> tuple[np.ndarray, ...]:
    if index.tree is None:
        parts = map_query_blocks(lambda part: portable.nearest_neighbor(part, index), queries, index)
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    tree, queries = as_writable(index.tree), as_read_only(queries)
    indices, distances = np.zeros(len(queries), np.int64), np.empty(len(queries))

    def task(start: int, stop: int) -> None:
        stacks = np.empty(STACK_SIZE, np.int64), np.empty(STACK_SIZE)
        _nearest(
            tree, queries[start:stop], index.curvature, indices[start:stop], distances[start:stop], *stacks
        )

    parallel(task, len(queries), len(queries) * min(300, 20 * len(tree.leaves)))
    return indices, distances


@jit
def _nearest(
    tree: Tree,
    queries: np.ndarray,
    curvature: int,
    indices: np.ndarray,
    distances: np.ndarray,
    stack: np.ndarray,
    bounds: np.ndarray,
) -> None:
    tree, queries, indices, distances, stack, bounds = borrow(
        (tree, queries, indices, distances, stack, bounds)
    )
    for query in range(len(queries)):
        best, top = np.inf, 1
        stack[0], bounds[0] = len(tree.firsts) - 1 if len(tree.leaves) > 1 else ~0, 0.0
        while top:
            top -= 1
            node = stack[top]
            if bounds[top] > best:
                continue
            if node >= 0:
                near = min_box_distances(tree.lows, tree.highs, node, queries[query : query + 1], curvature)
                near = simd.where(near <= best, near, np.inf)
                lanes, closest = mask_bits(near < np.inf), mask_bits(near == min_lane(near))
                for group in (lanes & ~closest, lanes & closest):  # The closest go on top, to be seen first.
                    push_children(tree, node, group, stack, top)
                    while group:
                        bounds[top] = simd.lane(near, first_lane(group))
                        top, group = top + 1, group & (group - 1)
                continue
            squared = leaf_distances(tree.leaves, ~node, queries, query, curvature)
            distance = min_lane(squared)
            lanes = mask_bits(squared == distance) if distance <= best else 0
            while lanes:
                point = tree.order[~node * BRANCHING + first_lane(lanes)]
                if distance < best or point < indices[query]:
                    best, indices[query] = distance, point
                lanes &= lanes - 1
        distances[query] = max(best, 0.0)


def kth_neighbor_sq_distance(queries: np.ndarray, index: SpatialIndex, weight: float) -> Any:
    if index.tree is None:
        return np.concatenate(
            map_query_blocks(
                lambda part: portable.kth_neighbor_sq_distance(part, index, weight), queries, index
            )
        )
    tree, order = as_writable(index.tree), spatial_order(queries)
    ordered, radii = as_read_only(queries[order]), np.empty(len(queries))

    def task(start: int, stop: int) -> None:
        (shell,) = empty_blocks((len(tree.leaves), 2))
        found, stack = np.empty(stop - start), np.empty(STACK_SIZE, np.int64)
        _kth_distances(tree, ordered[start:stop], index.curvature, float(weight), found, shell, stack)
        radii[order[start:stop]] = found

    parallel(task, len(queries), len(queries) * (500 + len(tree.order) / 2), pieces_per_worker=4)
    return radii


@jit
def _kth_distances(
    tree: Tree,
    queries: np.ndarray,
    curvature: int,
    weight: float,
    radii: np.ndarray,
    shell: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Neighboring queries have radii that differ by at most their distance, so only a shell is searched."""
    tree, queries, radii, shell, stack = borrow((tree, queries, radii, shell, stack))
    for query in range(len(queries)):
        low, high = -np.inf, 1e308
        if query and curvature >= 0 and radii[query - 1] < 1e300:
            gap, radius = 0.0, math.sqrt(radii[query - 1])
            for axis in range(queries.shape[1]):
                gap += (queries[query, axis] - queries[query - 1, axis]) ** 2
            slack = math.sqrt(gap) * (1 + _ROUNDING) + _ROUNDING * radius
            low = (radius - slack) ** 2 if radius > slack else -np.inf
            high = min((radius + slack) ** 2, high)
        within, filled = _gather_shell(tree, queries, query, curvature, low, high, shell, stack)
        radii[query] = max(_select(shell, filled, weight - within, low, high), 0.0)


@inline
def _gather_shell(
    tree: Tree,
    queries: np.ndarray,
    query: int,
    curvature: int,
    low: float,
    high: float,
    shell: np.ndarray,
    stack: np.ndarray,
) -> tuple[float, int]:
    """The weight nearer than `low`, and the number of leaves of distances and weights put in `shell`."""
    within, filled, masses = simd.splat(0.0, BRANCHING), 0, tree.sums.shape[1] - 1
    stack[0], top = len(tree.firsts) - 1, 1
    while top:
        top -= 1
        node = stack[top]
        if node >= 0:
            box = queries[query : query + 1]
            lanes = mask_bits(min_box_distances(tree.lows, tree.highs, node, box, curvature) <= high)
            far = max_box_distances(tree.lows, tree.highs, node, box, curvature)
            within += simd.where(far < low, load_row(tree.sums, node, masses), 0.0)
            top = push_children(tree, node, lanes & ~mask_bits(far < low), stack, top)
            continue
        squared = leaf_distances(tree.leaves, ~node, queries, query, curvature)
        weights = load_row(tree.leaves, ~node, masses)
        within += simd.where(squared < low, weights, 0.0)
        simd.store(shell, filled * 2 * BRANCHING, squared)
        simd.store(shell, (filled * 2 + 1) * BRANCHING, simd.where(squared < low, 0.0, weights))
        filled += mask_bits(squared >= low) & mask_bits(squared <= high) != 0
    return simd.total(within), filled


@inline
def _select(shell: np.ndarray, filled: int, weight: float, low: float, high: float) -> float:
    """Narrow [low, high] to the least distance that holds `weight`. Each end snaps to a real distance."""
    pivot, below, above, turn = high if low == -np.inf else (low + high) / 2, 0.0, np.inf, 0
    while low < high:
        inside = simd.splat(0.0, BRANCHING)
        under, over = inside - np.inf, inside + np.inf
        for block in range(filled):
            squared = load_row(shell, block, 0)
            inside += simd.where(squared <= pivot, load_row(shell, block, 1), 0.0)
            under = simd.where(squared <= pivot, simd.maximum(under, squared), under)
            over = simd.where(squared <= pivot, over, simd.minimum(over, squared))
        total, next_up = simd.total(inside), min_lane(over)
        if total >= weight or next_up > high:
            high, above = max_lane(under), total
        else:
            low, below = next_up, total
        if low == -np.inf:
            low = min(0.0, high)
        turn += 1
        fraction = (
            (weight - below) / (above - below)
            if turn % _BISECT_EVERY and below < weight <= above < np.inf
            else 0.5
        )
        pivot = low + (high - low) * fraction
        pivot = pivot if pivot < high else low
    return high


def radius_nms(points: np.ndarray, radius: float, curvature: int) -> Any:
    if points.shape[1] > MAX_TREE_AXES:
        return portable.radius_nms(points, radius, curvature, nearest_neighbor)
    count = len(points)
    tree = build_index(points, scale=radius, curvature=curvature, n_queries=count).tree
    kept, owners, stack = np.empty(count, np.int64), np.full(count, -1), np.empty(STACK_SIZE, np.int64)
    size = _suppress(
        tree, as_read_only(points), curvature, float(radius) ** 2, kept, owners, np.empty(count), stack
    )
    return kept[:size], owners


@jit
def _suppress(
    tree: Tree,
    points: np.ndarray,
    curvature: int,
    sq_radius: float,
    kept: np.ndarray,
    owners: np.ndarray,
    gaps: np.ndarray,
    stack: np.ndarray,
) -> int:
    """A point with no owner is kept, and owns those within the radius to which it is the nearest so far."""
    tree, points, kept, owners, gaps, stack = borrow((tree, points, kept, owners, gaps, stack))
    size = 0
    for point in range(len(points)):
        if owners[point] >= 0:
            continue
        kept[size], stack[0], top = point, len(tree.firsts) - 1, 1
        while top:
            top -= 1
            node = stack[top]
            if node >= 0:
                near = min_box_distances(tree.lows, tree.highs, node, points[point : point + 1], curvature)
                top = push_children(tree, node, mask_bits(near <= sq_radius), stack, top)
                continue
            squared = leaf_distances(tree.leaves, ~node, points, point, curvature)
            lanes = mask_bits(squared <= sq_radius)
            while lanes:
                other = tree.order[~node * BRANCHING + first_lane(lanes)]
                gap = simd.lane(squared, first_lane(lanes))
                if owners[other] < 0 or gap < gaps[other]:
                    owners[other], gaps[other] = size, gap
                lanes &= lanes - 1
        size += 1
    return size
