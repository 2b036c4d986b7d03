"""Neighbour queries by tiles of distances."""

import numpy as np

from gpushift.backend.arrays import arange, cast, moved_like, namespace, to_host
from gpushift.backend.chunks import spans
from gpushift.backend.libraries import Array
from gpushift.ops.cloud.portable import Cloud, distance_tiles, prepare_products, tile_shape

_CANDIDATES_A_ROUND = 512


def nearest(queries: Array, cloud: Cloud) -> tuple[Array, Array]:
    """Each query's nearest point, the first if several tie, and its squared distance without sharpness."""
    xp, (rows, columns) = namespace(queries), tile_shape(queries, cloud)
    indices, distances = [], []
    for part in spans(queries.shape[0], rows):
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
    for part in spans(queries.shape[0], rows):
        ((_, squared),) = distance_tiles(queries[part, :], cloud, count)
        if cloud.weights is None:
            radii.append(xp.asarray(xp.sort(squared, axis=1, stable=False)[:, rank_of(weight)], copy=True))
            continue
        order = xp.argsort(squared, axis=1, stable=False)
        weights = xp.reshape(xp.take(cloud.weights, xp.reshape(order, (-1,))), order.shape)
        short = xp.sum(cast(xp.cumulative_sum(weights, axis=1) < weight, order.dtype), axis=1, keepdims=True)
        chosen = xp.take_along_axis(order, xp.clip(short, None, count - 1), axis=1)
        radii.append(xp.take_along_axis(squared, chosen, axis=1)[:, 0])
    return xp.clip(cast(xp.concat(radii), queries.dtype), 0.0, None)


def rank_of(weight: float) -> int:
    """The place of the neighbour that completes `weight`, where each weighs 1."""
    return max(int(np.ceil(weight)) - 1, 0)


def thin(points: Array, radius: float, curvature: int) -> tuple[Array, Array]:
    """Let each survivor in turn remove the later points within `radius`.

    Returns the survivors' indices, and which of them is nearest to each point.
    """
    from gpushift.ops.neighbors import nearest  # The device's twin.

    def cloud_of(some: Array) -> Cloud:
        return Cloud(
            some, None, None, None, curvature, prepare_products(some, curvature, radius, False), None
        )

    xp, everyone, remaining, kept = namespace(points), points, arange(points.shape[0], points), []
    while count := remaining.shape[0]:
        size = min(count, _CANDIDATES_A_ROUND)
        ((_, squared),) = distance_tiles(points[:size, :], cloud_of(points[:size, :]), size)
        apart, alive = to_host(squared > radius**2), np.ones(size, bool)  # synchronize
        for candidate in range(size):
            if alive[candidate]:
                alive[candidate + 1 :] &= apart[candidate, candidate + 1 :]
        survivors = moved_like(np.flatnonzero(alive), points)
        kept.append(xp.take(remaining, survivors))
        if size == count:
            break
        gaps = nearest(points[size:, :], cloud_of(xp.take(points, survivors, axis=0)))[1]
        beyond = xp.nonzero(gaps > radius**2)[0] + size  # synchronize
        points, remaining = xp.take(points, beyond, axis=0), xp.take(remaining, beyond)
    survivors = xp.concat(kept)
    return survivors, nearest(everyone, cloud_of(xp.take(everyone, survivors, axis=0)))[0]
