"""Window sums in array code, by tiles of distances.

Queries that lie together form a ball. By the triangle inequality, a point's distance from its centre tells
whether that point is outside all of their windows or inside all. Only the others go into tiles.
"""

import itertools

import numpy as np

from gpushift.backend.arrays import cast, namespace, to_host, zeros
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift.rule import Rule
from gpushift.ops.neighbors.portable import nearest
from gpushift.ops.spatial_index.portable import Cloud, distance_tiles, spread_rows, squared_norms, tile_shape

_QUERIES_PER_BALL = 100
_FEW_POINTS = 1_024
_SLACK = 0.01  # Of a squared distance: well above the error of products in float32.


def sums_by_tiles(queries: Array, cloud: Cloud, rule: Rule) -> Array:
    xp, axes, terms = namespace(queries), queries.shape[1], cloud.carried
    if cloud.products is not None:
        origin = xp.concat([cloud.products.centre, xp.zeros_like(terms[0, axes:])])
        terms = cast(terms - origin, cloud.products.keys.dtype)
    terms = xp.concat([terms, xp.ones_like(terms[:, :1])], axis=1)
    if cloud.weights is not None:
        terms *= cast(cloud.weights, terms.dtype)[:, None]
    sums = _payload_sums(queries, cloud._replace(weights=None, payload=terms), rule)
    if cloud.products is not None:
        sums = xp.concat([sums[:, :-1] + sums[:, -1:] * origin, sums[:, -1:]], axis=1)
    return sums


def _payload_sums(queries: Array, cloud: Cloud, rule: Rule) -> Array:
    """Σ g·payload over the points around each query."""
    xp, count = namespace(queries), cloud.points.shape[0]
    balls = queries.shape[0] // chunk_size(_QUERIES_PER_BALL, queries)
    if balls < 2 or count <= _FEW_POINTS or cloud.curvature < 0:  # Hyperbolic chords break the inequality.
        return _from_every_point(queries, cloud, rule)
    order, groups = _grouped(queries, cloud, balls)
    parts = []
    for span in iter_slices(len(groups), tile_shape(queries, cloud, whole_rows=True)[0]):
        centres = xp.stack([xp.mean(group, axis=0) for group in groups[span]])
        ((_, squared),) = distance_tiles(centres, cloud, count)
        for at, group in enumerate(groups[span]):
            radius = float(xp.max(squared_norms(group - centres[at, :]))) ** 0.5  # synchronize
            parts.append(_in_ball(group, radius, cast(squared[at, :], group.dtype), cloud, rule))
    return xp.take(xp.concat(parts), xp.argsort(order), axis=0)


def _grouped(queries: Array, cloud: Cloud, count: int) -> tuple[Array, list[Array]]:
    """The queries grouped by the nearest of `count` among them, and the order that this puts them in."""
    xp, pivots = namespace(queries), spread_rows(queries, count)
    owners = nearest(queries, cloud.alike(pivots))[0]
    order, sizes = xp.argsort(owners), np.bincount(to_host(owners))  # synchronize
    ends = np.unique(np.r_[0, sizes.cumsum()])
    queries = xp.take(queries, order, axis=0)
    return order, [queries[start:stop, :] for start, stop in itertools.pairwise(ends.tolist())]


def _in_ball(queries: Array, radius: float, squared: Array, cloud: Cloud, rule: Rule) -> Array:
    """The sums for queries within `radius` of a centre, given the points' squared distances from that."""
    xp = namespace(queries)
    limit = rule.limit if cloud.sharpness is None else rule.limit / cloud.sharpness
    outer, inner = limit**0.5 + radius, limit**0.5 - radius
    doubtful, shared = ~(squared > (1 + _SLACK) * outer * outer), 0
    if rule.is_flat:
        inside = squared < inner * abs(inner) - _SLACK * limit
        common = xp.take(cloud.payload, xp.nonzero(inside)[0], axis=0)  # synchronize
        doubtful, shared = doubtful & ~inside, cast(xp.sum(common, axis=0), queries.dtype)
    rows = xp.nonzero(doubtful)[0]  # synchronize
    if rows.shape[0] > 0.9 * squared.shape[0]:
        return _from_every_point(queries, cloud, rule)
    return _from_every_point(queries, cloud.rows(rows), rule) + shared


def _from_every_point(queries: Array, cloud: Cloud, rule: Rule) -> Array:
    assert cloud.payload is not None
    sums = zeros((queries.shape[0], cloud.payload.shape[1]), queries.dtype, queries)
    if not cloud.points.shape[0]:
        return sums
    rows, columns = tile_shape(queries, cloud)
    for part in iter_slices(queries.shape[0], rows):
        for span, squared in distance_tiles(queries[part, :], cloud, columns):
            if cloud.sharpness is not None:
                squared *= cast(cloud.sharpness[span], squared.dtype)
            sums[part, :] += cast(rule.weights(squared) @ cloud.payload[span, :], sums.dtype)
    return sums
