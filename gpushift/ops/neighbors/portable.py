"""Neighbor queries by tiles of distances."""

import math
from collections.abc import Callable

import numpy as np

from gpushift.backend.arrays import (
    arange,
    cast,
    kth_smallest,
    move_like,
    namespace,
    running_sum,
    scatter,
    to_host,
)
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.spatial_index import SpatialIndex, build_index, iter_distance_tiles, tile_shape

_CANDIDATES_PER_ROUND = 512  # Their distances to each other go to the host, which suppresses among them.


def nearest_neighbor(queries: Array, index: SpatialIndex) -> tuple[Array, Array]:
    """Each query's nearest point, the first if several tie, and its plain squared distance."""
    xp, (rows, columns) = namespace(queries), tile_shape(queries, index)
    indices, distances = [], []
    for part in iter_slices(queries.shape[0], rows):
        for span, squared in iter_distance_tiles(queries[part, :], index, columns):
            closest = xp.argmin(squared, axis=1)
            distance = xp.take_along_axis(squared, closest[:, None], axis=1)[:, 0]
            if span.start == 0:
                best, least = closest, distance
            else:
                best = xp.where(distance < least, closest + span.start, best)
                least = xp.minimum(distance, least)
        indices.append(best)
        distances.append(least)
    return xp.concat(indices), xp.clip(cast(xp.concat(distances), queries.dtype), 0.0, None)


def kth_neighbor_sq_distance(queries: Array, index: SpatialIndex, weight: float) -> Array:
    """The least squared radius about each query that holds `weight`, which is k for points of weight 1.

    `weight` is at most the total, less its rounding. The index has no `inv_sq_factor`.
    """
    xp, (rows, count) = namespace(queries), tile_shape(queries, index, whole_rows=True)
    radii = []
    for part in iter_slices(queries.shape[0], rows):
        ((_, squared),) = iter_distance_tiles(queries[part, :], index, count)
        if index.weights is None:
            radii.append(kth_smallest(squared, max(math.ceil(weight) - 1, 0)))
            continue
        order = xp.argsort(squared, axis=1, stable=False)
        weights = xp.reshape(xp.take(index.weights, xp.reshape(order, (-1,))), order.shape)
        rank = xp.sum(cast(running_sum(weights) < weight, order.dtype), axis=1, keepdims=True)
        chosen = xp.take_along_axis(order, xp.clip(rank, None, count - 1), axis=1)
        radii.append(xp.take_along_axis(squared, chosen, axis=1)[:, 0])
    return xp.clip(cast(xp.concat(radii), queries.dtype), 0.0, None)


def radius_nms(
    points: Array,
    radius: float,
    curvature: int,
    find_nearest: Callable[..., tuple[Array, ...]] = nearest_neighbor,
) -> tuple[Array, Array]:
    """Greedy non-maximum suppression: each point that is kept removes the later ones within `radius`.

    Returns the indices of those kept, and which of them is nearest to each point. A twin may pass its own
    `find_nearest`.
    """

    def index_rows(rows: Array) -> SpatialIndex:
        return build_index(xp.take(points, rows, axis=0), scale=radius, curvature=curvature, n_queries=0)

    xp, kept = namespace(points), []
    all_rows = remaining = arange(points.shape[0], points)
    while count := remaining.shape[0]:
        size = min(count, _CANDIDATES_PER_ROUND)
        candidates = index_rows(remaining[:size])
        ((_, squared),) = iter_distance_tiles(candidates.points, candidates, size)
        apart, alive = to_host(squared > radius**2), np.ones(size, bool)  # synchronize
        for candidate in range(size):
            if alive[candidate]:
                alive[candidate + 1 :] &= apart[candidate, candidate + 1 :]
        kept.append(xp.take(remaining, move_like(np.flatnonzero(alive), points)))
        if size == count:
            break
        gaps = find_nearest(xp.take(points, remaining[size:], axis=0), index_rows(kept[-1]))[1]
        remaining = remaining[size:][gaps > radius**2]  # synchronize
    all_kept = xp.concat(kept)
    owners = scatter(xp.full_like(all_rows, -1), all_kept, all_rows[: all_kept.shape[0]], "maximum")
    removed = xp.nonzero(owners < 0)[0]  # synchronize
    found = find_nearest(xp.take(points, removed, axis=0), index_rows(all_kept))[0]
    return all_kept, scatter(owners, removed, found, "maximum")
