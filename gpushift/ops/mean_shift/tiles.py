"""Window sums in array code, by tiles of distances.

Queries that lie together form a ball. By the triangle inequality, a point's distance from its center tells
whether that point is outside all of their windows or inside all. Only the others go into tiles.
"""

import itertools

import numpy as np

from gpushift.backend.arrays import cast, namespace, to_host, zeros
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops import neighbors
from gpushift.ops.mean_shift.params import ShiftParams
from gpushift.ops.spatial_index import (
    SpatialIndex,
    iter_distance_tiles,
    squared_norms,
    take_evenly,
    tile_shape,
)

_QUERIES_PER_BALL = 100  # Enough for an efficient matrix product.
_MAX_UNPRUNED_POINTS = 1_024  # So few are quicker to sum than to prune.
_MAX_BORDERLINE_FRACTION = 0.9  # Beyond this, pruning saves less than copying the rest costs.
_SLACK = 0.01  # Of a squared distance: well above the error of products in float32.


def sums_by_tiles(queries: Array, index: SpatialIndex, params: ShiftParams) -> Array:
    xp, axes, terms = namespace(queries), queries.shape[1], index.summands
    if index.lifted is not None:
        origin = xp.concat([index.lifted.center, xp.zeros_like(terms[0, axes:])])
        terms = cast(terms - origin, index.lifted.keys.dtype)
    terms = xp.concat([terms, xp.ones_like(terms[:, :1])], axis=1)
    if index.weights is not None:
        terms *= cast(index.weights, terms.dtype)[:, None]
    sums = _payload_sums(queries, index._replace(weights=None, payload=terms), params)
    if index.lifted is not None:
        sums = xp.concat([sums[:, :-1] + sums[:, -1:] * origin, sums[:, -1:]], axis=1)
    return sums


def _payload_sums(queries: Array, index: SpatialIndex, params: ShiftParams) -> Array:
    """Σ g·payload over the points around each query."""
    xp, count = namespace(queries), index.points.shape[0]
    balls = queries.shape[0] // chunk_size(_QUERIES_PER_BALL, queries)
    # Hyperbolic chords break the triangle inequality.
    if balls < 2 or count <= _MAX_UNPRUNED_POINTS or index.curvature < 0:
        return _sum_unpruned(queries, index, params)
    order, groups = _group_queries(queries, index, balls)
    parts = []
    for span in iter_slices(len(groups), tile_shape(queries, index, whole_rows=True)[0]):
        centers = xp.stack([xp.mean(group, axis=0) for group in groups[span]])
        ((_, squared),) = iter_distance_tiles(centers, index, count)
        for at, group in enumerate(groups[span]):
            radius = float(xp.max(squared_norms(group - centers[at, :]))) ** 0.5  # synchronize
            parts.append(_sum_for_ball(group, radius, cast(squared[at, :], group.dtype), index, params))
    return xp.take(xp.concat(parts), xp.argsort(order), axis=0)


def _group_queries(queries: Array, index: SpatialIndex, count: int) -> tuple[Array, list[Array]]:
    """The queries grouped by the nearest of `count` among them, and the order that this puts them in."""
    xp, pivots = namespace(queries), take_evenly(queries, count)
    owners = neighbors.portable.nearest_neighbor(queries, index.with_points(pivots))[0]
    order, sizes = xp.argsort(owners), np.bincount(to_host(owners))  # synchronize
    ends = np.unique(np.r_[0, sizes.cumsum()])
    queries = xp.take(queries, order, axis=0)
    return order, [queries[start:stop, :] for start, stop in itertools.pairwise(ends.tolist())]


def _sum_for_ball(
    queries: Array, radius: float, squared: Array, index: SpatialIndex, params: ShiftParams
) -> Array:
    """The sums for queries within `radius` of a center, given the points' squared distances from that."""
    xp = namespace(queries)
    sq_radius = params.sq_radius if index.inv_sq_factor is None else params.sq_radius / index.inv_sq_factor
    outer, inner = sq_radius**0.5 + radius, sq_radius**0.5 - radius
    borderline, shared = ~(squared > (1 + _SLACK) * outer * outer), 0
    if params.is_flat:
        inside = squared < inner * abs(inner) - _SLACK * sq_radius
        common = xp.take(index.payload, xp.nonzero(inside)[0], axis=0)  # synchronize
        borderline, shared = borderline & ~inside, cast(xp.sum(common, axis=0), queries.dtype)
    rows = xp.nonzero(borderline)[0]  # synchronize
    if rows.shape[0] > _MAX_BORDERLINE_FRACTION * squared.shape[0]:
        return _sum_unpruned(queries, index, params)
    return _sum_unpruned(queries, index.take(rows), params) + shared


def _sum_unpruned(queries: Array, index: SpatialIndex, params: ShiftParams) -> Array:
    assert index.payload is not None
    sums = zeros((queries.shape[0], index.payload.shape[1]), queries.dtype, queries)
    if not index.points.shape[0]:
        return sums
    rows, columns = tile_shape(queries, index)
    for part in iter_slices(queries.shape[0], rows):
        for span, squared in iter_distance_tiles(queries[part, :], index, columns):
            if index.inv_sq_factor is not None:
                squared *= cast(index.inv_sq_factor[span], squared.dtype)
            sums[part, :] += cast(params.weigh(squared) @ index.payload[span, :], sums.dtype)
    return sums
