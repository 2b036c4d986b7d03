"""Neighbour queries with Numba."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, inline_no_alloc, jit
from gpushift.backend.threads import parallel
from gpushift.ops.neighbors import portable
from gpushift.ops.spatial_index import make_cloud
from gpushift.ops.spatial_index.cpu import MAX_AXES, blocks, by_products, spatial_order, walkable
from gpushift.ops.spatial_index.portable import FAN, Cloud, Tree
from gpushift.ops.spatial_index.walk import (
    STACK,
    first_lane,
    lanes_of,
    leaf_distances,
    least,
    least_distances,
    most,
    most_distances,
    push_children,
    row,
)


def nearest(queries: np.ndarray, cloud: Cloud) -> tuple[np.ndarray, ...]:
    if cloud.tree is None:
        parts = by_products(lambda part: portable.nearest(part, cloud), queries, cloud)
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    tree, queries = walkable(cloud.tree), as_read_only(queries)
    indices, distances = np.zeros(len(queries), np.int64), np.empty(len(queries))

    def task(start: int, stop: int) -> None:
        stacks = np.empty(STACK, np.int64), np.empty(STACK)
        _nearest(
            tree, queries[start:stop], cloud.curvature, indices[start:stop], distances[start:stop], *stacks
        )

    parallel(task, len(queries), len(queries) * min(300, 20 * len(tree.leaves)))
    return indices, distances


@jit(_nrt=False)
def _nearest(
    tree: Tree,
    queries: np.ndarray,
    curvature: int,
    indices: np.ndarray,
    distances: np.ndarray,
    stack: np.ndarray,
    bounds: np.ndarray,
) -> None:
    for query in range(len(queries)):
        best, top = np.inf, 1
        stack[0], bounds[0] = len(tree.firsts) - 1 if len(tree.leaves) > 1 else ~0, 0.0
        while top:
            top -= 1
            node = stack[top]
            if bounds[top] > best:
                continue
            if node >= 0:
                near = least_distances(tree.lows, tree.highs, node, queries[query : query + 1], curvature)
                near = simd.where(near <= best, near, np.inf)
                lanes, closest = lanes_of(near < np.inf), lanes_of(near == least(near))
                for group in (lanes & ~closest, lanes & closest):  # The closest go on top, to be seen first.
                    push_children(tree, node, group, stack, top)
                    while group:
                        bounds[top] = simd.lane(near, first_lane(group))
                        top, group = top + 1, group & (group - 1)
                continue
            squared = leaf_distances(tree.leaves, ~node, queries, query, curvature)
            distance = least(squared)
            lanes = lanes_of(squared == distance) if distance <= best else 0
            while lanes:
                index = tree.order[~node * FAN + first_lane(lanes)]
                if distance < best or index < indices[query]:
                    best, indices[query] = distance, index
                lanes &= lanes - 1
        distances[query] = max(best, 0.0)


def radius_holding(queries: np.ndarray, cloud: Cloud, weight: float) -> Any:
    if cloud.tree is None:
        return np.concatenate(
            by_products(lambda part: portable.radius_holding(part, cloud, weight), queries, cloud)
        )
    tree, order = walkable(cloud.tree), spatial_order(queries)
    ordered, radii = as_read_only(queries[order]), np.empty(len(queries))

    def task(start: int, stop: int) -> None:
        (shell,) = blocks((len(tree.leaves), 2))
        found, stack = np.empty(stop - start), np.empty(STACK, np.int64)
        _radii(tree, ordered[start:stop], cloud.curvature, float(weight), found, shell, stack)
        radii[order[start:stop]] = found

    parallel(task, len(queries), len(queries) * (500 + len(tree.order) / 2), pieces_per_worker=4)
    return radii


@jit(_nrt=False)
def _radii(
    tree: Tree,
    queries: np.ndarray,
    curvature: int,
    weight: float,
    radii: np.ndarray,
    shell: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Neighbouring queries have radii that differ by at most their distance, so only a shell is searched."""
    for query in range(len(queries)):
        low, high = -np.inf, 1e308
        if query and curvature >= 0 and radii[query - 1] < 1e300:
            gap, radius = 0.0, math.sqrt(radii[query - 1])
            for axis in range(queries.shape[1]):
                gap += (queries[query, axis] - queries[query - 1, axis]) ** 2
            slack = math.sqrt(gap) * (1 + 1e-9) + 1e-9 * radius
            low = (radius - slack) ** 2 if radius > slack else -np.inf
            high = min((radius + slack) ** 2, high)
        within, filled = _gather_shell(tree, queries, query, curvature, low, high, shell, stack)
        radii[query] = max(_select(shell, filled, weight - within, low, high), 0.0)


@inline_no_alloc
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
    within, filled, masses = simd.splat(0.0, FAN), 0, tree.sums.shape[1] - 1
    stack[0], top = len(tree.firsts) - 1, 1
    while top:
        top -= 1
        node = stack[top]
        if node >= 0:
            box = queries[query : query + 1]
            lanes = lanes_of(least_distances(tree.lows, tree.highs, node, box, curvature) <= high)
            far = most_distances(tree.lows, tree.highs, node, box, curvature)
            within += simd.where(far < low, row(tree.sums, node, masses), 0.0)
            top = push_children(tree, node, lanes & ~lanes_of(far < low), stack, top)
            continue
        squared, weights = (
            leaf_distances(tree.leaves, ~node, queries, query, curvature),
            row(tree.leaves, ~node, masses),
        )
        within += simd.where(squared < low, weights, 0.0)
        simd.store(shell, filled * 2 * FAN, squared)
        simd.store(shell, (filled * 2 + 1) * FAN, simd.where(squared < low, 0.0, weights))
        filled += lanes_of(squared >= low) & lanes_of(squared <= high) != 0
    return simd.total(within), filled


@inline_no_alloc
def _select(shell: np.ndarray, filled: int, weight: float, low: float, high: float) -> float:
    """Narrow [low, high] to the least distance that holds `weight`. Each end snaps to a real distance."""
    pivot, below, above, turn = high if low == -np.inf else (low + high) / 2, 0.0, np.inf, 0
    while low < high:
        held = simd.splat(0.0, FAN)
        under, over = held - np.inf, held + np.inf
        for block in range(filled):
            squared = row(shell, block, 0)
            held += simd.where(squared <= pivot, row(shell, block, 1), 0.0)
            under = simd.where(squared <= pivot, simd.maximum(under, squared), under)
            over = simd.where(squared <= pivot, over, simd.minimum(over, squared))
        total, next_up = simd.total(held), least(over)
        if total >= weight or next_up > high:
            high, above = most(under), total
        else:
            low, below = next_up, total
        if low == -np.inf:
            low = min(0.0, high)
        turn += 1
        # Interpolation is quick on smooth counts, and halving bounds the worst case.
        share = (weight - below) / (above - below) if turn % 3 and below < weight <= above < np.inf else 0.5
        pivot = low + (high - low) * share
        pivot = pivot if pivot < high else low
    return high


def thin(points: np.ndarray, radius: float, curvature: int) -> Any:
    if points.shape[1] > MAX_AXES:
        return NotImplemented
    count = len(points)
    tree = make_cloud(points, scale=radius, curvature=curvature, queries=count).tree
    kept, owners, stack = np.empty(count, np.int64), np.full(count, -1), np.empty(STACK, np.int64)
    size = _thin(
        tree, as_read_only(points), curvature, float(radius) ** 2, kept, owners, np.empty(count), stack
    )
    return kept[:size], owners


@jit(_nrt=False)
def _thin(
    tree: Tree,
    points: np.ndarray,
    curvature: int,
    limit: float,
    kept: np.ndarray,
    owners: np.ndarray,
    gaps: np.ndarray,
    stack: np.ndarray,
) -> int:
    """A point that nobody owns yet survives, and claims those in reach to which it is the nearest so far."""
    size = 0
    for point in range(len(points)):
        if owners[point] >= 0:
            continue
        kept[size], stack[0], top = point, len(tree.firsts) - 1, 1
        while top:
            top -= 1
            node = stack[top]
            if node >= 0:
                near = least_distances(tree.lows, tree.highs, node, points[point : point + 1], curvature)
                top = push_children(tree, node, lanes_of(near <= limit), stack, top)
                continue
            squared = leaf_distances(tree.leaves, ~node, points, point, curvature)
            lanes = lanes_of(squared <= limit)
            while lanes:
                other, gap = (
                    tree.order[~node * FAN + first_lane(lanes)],
                    simd.lane(squared, first_lane(lanes)),
                )
                if owners[other] < 0 or gap < gaps[other]:
                    owners[other], gaps[other] = size, gap
                lanes &= lanes - 1
        size += 1
    return size
