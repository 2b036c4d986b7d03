"""Searching an inverted file with Numba. A query's best points so far are a sorted vector."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, borrow, empty_aligned, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.inverted_file.portable import BOUND_SLACK, FEW_NEIGHBORS, MAX_NEIGHBORS, InvertedFile
from gpushift.ops.spatial_index.cpu_walk import first_lane, load_row, mask_bits, min_lane

_LANES = np.arange(MAX_NEIGHBORS, dtype=np.int32)
_NONE = as_read_only(np.empty(0, np.int64))
# Each lane takes the one below it, and the first takes the second vector's first.
_shift_up = simd.shuffler([MAX_NEIGHBORS, *range(MAX_NEIGHBORS - 1)])


def k_nearest_neighbors(
    queries: np.ndarray, index: InvertedFile, k: int, max_candidates: int
) -> tuple[np.ndarray, np.ndarray]:
    count, blocks = len(queries), as_read_only(index.blocks)
    found, distances = np.empty((count, k), np.int64), np.empty((count, k), queries.dtype)
    order = _NONE if index.order is None else as_read_only(index.order)
    starts = as_read_only(np.array([0, len(index.points)]) if index.starts is None else index.starts)
    centroids = blocks[:1] if index.centroid_blocks is None else as_read_only(index.centroid_blocks)
    visits = order if queries is index.points else _NONE  # Queries of one list scan the same memory.
    arguments = as_read_only(queries), visits, (blocks, order, starts, centroids), index.curvature

    def task(start: int, stop: int) -> None:
        gaps = empty_aligned(len(centroids) * MAX_NEIGHBORS, queries.dtype)
        _search(start, stop, *arguments, max_candidates, gaps, found, distances)

    nanoseconds = count * (20 * k + min(len(index.points), max_candidates) * queries.shape[1] / 50)
    parallel(task, count, nanoseconds, pieces_per_worker=4)
    return found, distances


@inline
def _measure_block(blocks: np.ndarray, block: int, queries: np.ndarray, query: int, curvature: int) -> Any:
    """Squared distances, summed without fused operations so that ties fall alike on every device."""
    last = queries.shape[1] - 1
    gap = load_row(blocks, block, last) - queries[query, last]
    squared = gap * gap if curvature >= 0 else gap * (0.0 - gap)
    for axis in range(last):
        gap = load_row(blocks, block, axis) - queries[query, axis]
        squared += gap * gap
    return squared


@inline
def _pop_nearest_list(gaps: np.ndarray) -> tuple[int, float]:
    least, firsts = simd.load(gaps, 0, MAX_NEIGHBORS), simd.splat(np.int32(0), MAX_NEIGHBORS)
    for first in range(MAX_NEIGHBORS, len(gaps), MAX_NEIGHBORS):
        some = simd.load(gaps, first, MAX_NEIGHBORS)
        firsts, least = simd.where(some < least, first, firsts), simd.minimum(some, least)
    gap, lists = min_lane(least), firsts + simd.load(_LANES, 0, MAX_NEIGHBORS)
    nearest = min_lane(simd.where(least == gap, lists, len(gaps)))
    gaps[nearest] = np.inf
    return nearest, gap


@inline
def _find_nearest(
    blocks: np.ndarray, low: int, high: int, queries: np.ndarray, query: int, curvature: int
) -> tuple[float, int]:
    """The least distance in a list and its first place. Each lane keeps its own, which needs no branch."""
    places = simd.load(_LANES, 0, MAX_NEIGHBORS) + low // MAX_NEIGHBORS * MAX_NEIGHBORS
    least, nearest = simd.splat(queries.dtype.type(np.inf), MAX_NEIGHBORS), places * 0
    for block in range(low // MAX_NEIGHBORS, -(-high // MAX_NEIGHBORS)):
        squared = _measure_block(blocks, block, queries, query, curvature)
        is_nearer = (squared < least) & (places >= low) & (places < high)
        least, nearest = simd.where(is_nearer, squared, least), simd.where(is_nearer, places, nearest)
        places += MAX_NEIGHBORS
    distance = min_lane(least)
    return distance, min_lane(simd.where(least == distance, nearest, high))


@inline
def _kth_least(values: Any, k: int) -> float:
    """Ties count once."""
    for _ in range(k - 1):
        values = simd.where(values == min_lane(values), np.inf, values)
    return min_lane(values)


@inline
def _insert(best: Any, points: Any, distance: float, point: int) -> tuple[Any, Any]:
    stays = (best < distance) | ((best == distance) & (points < point))
    is_first_to_move = _shift_up(stays, points == points)
    best = simd.where(stays, best, simd.where(is_first_to_move, distance, _shift_up(best, best)))
    return best, simd.where(stays, points, simd.where(is_first_to_move, point, _shift_up(points, points)))


@jit
def _search(
    start: int,
    stop: int,
    queries: np.ndarray,
    visits: np.ndarray,
    index: tuple[np.ndarray, ...],
    curvature: int,
    max_candidates: int,
    gaps: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
) -> None:
    """`gaps` holds the squared distance to each centroid whose list is still to be scanned."""
    queries, visits, index, gaps, found, distances = borrow((queries, visits, index, gaps, found, distances))
    blocks, order, starts, centroids = index
    k, lanes, n_lists = found.shape[1], simd.load(_LANES, 0, MAX_NEIGHBORS), len(starts) - 1
    for visit in range(start, stop):
        query = visits[visit] if len(visits) else visit
        for block in range(len(centroids)):
            squared = _measure_block(centroids, block, queries, query, curvature)
            is_list = lanes < n_lists - block * MAX_NEIGHBORS
            simd.store(gaps, block * MAX_NEIGHBORS, simd.where(is_list, squared, np.inf))
        best, points = simd.splat(gaps.dtype.type(np.inf), MAX_NEIGHBORS), lanes * 0
        limit, seen, own_gap = gaps.dtype.type(np.inf), 0, 0.0
        for probe in range(n_lists):
            nearest, gap = _pop_nearest_list(gaps)
            own_gap = own_gap if probe else gap
            # A point is nearer to its own centroid than to the query's, so this bounds its distance.
            if curvature >= 0 and (BOUND_SLACK * math.sqrt(gap) - math.sqrt(own_gap)) / 2 > math.sqrt(limit):
                break
            low, high = starts[nearest], starts[nearest + 1]
            if k == 1:
                distance, place = _find_nearest(blocks, low, high, queries, query, curvature)
                if distance <= limit and low < high:
                    best, points = _insert(best, points, distance, order[place] if len(order) else place)
                    limit = distance
            for block in range(low // MAX_NEIGHBORS, -(-high // MAX_NEIGHBORS) if k > 1 else 0):
                first = block * MAX_NEIGHBORS
                squared = _measure_block(blocks, block, queries, query, curvature)
                is_near = (squared <= limit) & (lanes >= low - first) & (lanes < high - first)
                near = mask_bits(is_near)
                if k <= FEW_NEIGHBORS and limit == np.inf:
                    near &= mask_bits(squared <= _kth_least(simd.where(is_near, squared, np.inf), k))
                while near:
                    lane, near = first_lane(near), near & (near - 1)
                    point = order[first + lane] if len(order) else first + lane
                    best, points = _insert(best, points, simd.lane(squared, lane), point)
                limit = simd.lane(best, k - 1)
            seen += high - low
            if seen >= max(max_candidates, k):
                break
        for rank in range(k):
            found[query, rank], distances[query, rank] = (
                simd.lane(points, rank),
                max(simd.lane(best, rank), 0),
            )
