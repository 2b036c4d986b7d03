"""Neighbour queries by tiles of distances."""

import math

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
from gpushift.ops.spatial_index import make_cloud
from gpushift.ops.spatial_index.portable import Cloud, distance_tiles, tile_shape

_CANDIDATES_PER_ROUND = 512


def nearest(queries: Array, cloud: Cloud) -> tuple[Array, Array]:
    """Each query's nearest point, the first if several tie, and its squared distance without sharpness."""
    xp, (rows, columns) = namespace(queries), tile_shape(queries, cloud)
    indices, distances = [], []
    for part in iter_slices(queries.shape[0], rows):
        for span, squared in distance_tiles(queries[part, :], cloud, columns):
            index = xp.argmin(squared, axis=1)
            distance = xp.take_along_axis(squared, index[:, None], axis=1)[:, 0]
            if span.start == 0:
                best, least = index, distance
            else:
                best, least = (
                    xp.where(distance < least, index + span.start, best),
                    xp.minimum(distance, least),
                )
        indices.append(best)
        distances.append(least)
    return xp.concat(indices), xp.clip(cast(xp.concat(distances), queries.dtype), 0.0, None)


def radius_holding(queries: Array, cloud: Cloud, weight: float) -> Array:
    """The least squared radius about each query that holds `weight`.

    That is at most the total, less its rounding. The cloud has no sharpness.
    """
    xp, (rows, count) = namespace(queries), tile_shape(queries, cloud, whole_rows=True)
    radii = []
    for part in iter_slices(queries.shape[0], rows):
        ((_, squared),) = distance_tiles(queries[part, :], cloud, count)
        if cloud.weights is None:
            radii.append(kth_smallest(squared, max(math.ceil(weight) - 1, 0)))
            continue
        order = xp.argsort(squared, axis=1, stable=False)
        weights = xp.reshape(xp.take(cloud.weights, xp.reshape(order, (-1,))), order.shape)
        short = xp.sum(cast(running_sum(weights) < weight, order.dtype), axis=1, keepdims=True)
        chosen = xp.take_along_axis(order, xp.clip(short, None, count - 1), axis=1)
        radii.append(xp.take_along_axis(squared, chosen, axis=1)[:, 0])
    return xp.clip(cast(xp.concat(radii), queries.dtype), 0.0, None)


def thin(points: Array, radius: float, curvature: int) -> tuple[Array, Array]:
    """Let each survivor in turn remove the later points within `radius`.

    Returns the survivors' indices, and which of them is nearest to each point.
    """
    from gpushift.ops.neighbors import nearest  # The device's twin.

    def cloud_of(rows: Array) -> Cloud:
        return make_cloud(xp.take(points, rows, axis=0), scale=radius, curvature=curvature, queries=0)

    xp, kept = namespace(points), []
    everyone = remaining = arange(points.shape[0], points)
    while count := remaining.shape[0]:
        size = min(count, _CANDIDATES_PER_ROUND)
        candidates = cloud_of(remaining[:size])
        ((_, squared),) = distance_tiles(candidates.points, candidates, size)
        apart, alive = to_host(squared > radius**2), np.ones(size, bool)  # synchronize
        for candidate in range(size):
            if alive[candidate]:
                alive[candidate + 1 :] &= apart[candidate, candidate + 1 :]
        kept.append(xp.take(remaining, move_like(np.flatnonzero(alive), points)))
        if size == count:
            break
        gaps = nearest(xp.take(points, remaining[size:], axis=0), cloud_of(kept[-1]))[1]
        remaining = remaining[size:][gaps > radius**2]  # synchronize
    survivors = xp.concat(kept)
    owners = scatter(xp.full_like(everyone, -1), survivors, everyone[: survivors.shape[0]], "maximum")
    removed = xp.nonzero(owners < 0)[0]  # synchronize
    found = nearest(xp.take(points, removed, axis=0), cloud_of(survivors))[0]
    return survivors, scatter(owners, removed, found, "maximum")
