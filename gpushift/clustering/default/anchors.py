"""Anchors: distinct points that stand for the data, each with the weight of the points nearest to it.

They are chosen and ordered by a hash of their values, so the order of the rows does not matter.
"""

from functools import partial
from typing import Any, NamedTuple

from gpushift.backend.arrays import cast, namespace, take_rows, widest_float, working_float
from gpushift.backend.libraries import Array
from gpushift.clustering.default.density import measure_neighborhoods
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.metrics import MetricSpace
from gpushift.core.points import weights_or_ones
from gpushift.core.source import ArraySource, PointSource, add_all
from gpushift.ops.inverted_file import InvertedFile, build_inverted_file, k_nearest_neighbors
from gpushift.ops.row_hash import HASH_RANGE, hash_rows

_PILOT_POINTS, _PILOT_K = 256, 3  # The distance to the k-th of these tells where the data is sparse.
_SPARSE_FRACTION = 0.25  # Of a sample's size, added from where the data is sparse.
_CANDIDATES = 512  # That the search for a point's nearest anchor sees, in many dimensions.
_DIRECTION_STEPS = 2.0**18  # Unit vectors that agree to one part in so many differ only by rounding.
_MAX_COORDINATE_POWER = 0.44  # Of the largest float, so that squared distances stay finite.


class Rows(NamedTuple):
    """Distinct rows of the user's points, in the order of their keys."""

    keys: Array
    points: Array


class Anchors(NamedTuple):
    hashes: Array
    places: InvertedFile
    weights: Array
    of_rows: Array | None = None  # Each row's nearest, where weighing found that and the rows are in memory.


def sample_rows(source: PointSource, space: MetricSpace, size: int) -> Rows:
    """The distinct rows with the smallest hashes: a uniform sample of them, or all if there are no more."""
    return source.fold(partial(_sample_chunk, space, size), partial(_merge_rows, size), small=True)


def add_sparse_rows(source: PointSource, space: MetricSpace, sample: Rows) -> Rows:
    """The sample and more rows, drawn in inverse proportion to the density.

    A small cluster apart from the rest is sparse at the sample's resolution, so it is drawn whole.
    """
    xp, size = namespace(sample.keys), int(_SPARSE_FRACTION * sample.keys.shape[0])
    pilot = _index_rows(sample.points[:_PILOT_POINTS, :], space)
    step = partial(_sample_sparse_chunk, space, size, pilot, measure_neighborhoods(pilot).dimension)
    sparse = source.fold(step, partial(_merge_rows, size), small=True).points
    hashes = xp.concat([sample.keys, _hash_points(sparse, space)])
    return _keep_first(hashes, xp.concat([sample.points, sparse]), hashes.shape[0])


def weigh_anchors(source: PointSource, space: MetricSpace, rows: Rows) -> Anchors:
    xp, index = namespace(rows.keys), _index_rows(rows.points, space)
    ones = xp.ones_like(rows.keys, dtype=widest_float(rows.keys))
    if source.count == rows.keys.shape[0] and not source.is_weighted:
        return Anchors(rows.keys, index, ones)
    coordinates = space.embed_source(source)
    if not isinstance(coordinates, ArraySource):
        return Anchors(rows.keys, index, coordinates.fold(partial(_weigh_chunk, index), add_all, small=True))
    nearest = coordinates.map_rows(partial(find_nearest_anchor, index), (), xp.int64)
    weights = xp.broadcast_to(ones[:1], nearest.shape) if coordinates.weights is None else coordinates.weights
    return Anchors(rows.keys, index, sum_by_group(nearest, ones.shape[0], cast(weights, ones.dtype)), nearest)


def find_nearest_anchor(index: InvertedFile, coordinates: Array) -> Array:
    return find_anchors(coordinates, index, 1)[0][:, 0]


def find_anchors(coordinates: Array, index: InvertedFile, k: int) -> tuple[Array, Array]:
    """Each point's k nearest anchors, and their squared distances."""
    return k_nearest_neighbors(
        _narrow(coordinates, index.points.dtype, index.curvature), index, k, _CANDIDATES
    )


def _index_rows(points: Array, space: MetricSpace) -> InvertedFile:
    """In the precision of the points, except on the hyperboloid, where distances cancel digits."""
    dtype = widest_float(points) if space.curvature < 0 else working_float(points)
    return build_inverted_file(_narrow(space.embed(points), dtype, space.curvature), space.curvature)


def _narrow(coordinates: Array, dtype: Any, curvature: int) -> Array:
    if curvature:  # These coordinates are bounded.
        return cast(coordinates, dtype)
    xp = namespace(coordinates)
    farthest = float(xp.finfo(dtype).max) ** _MAX_COORDINATE_POWER
    return cast(xp.clip(coordinates, -farthest, farthest), dtype)


def _hash_points(points: Array, space: MetricSpace) -> Array:
    if space.metric == "cosine":
        return hash_rows(namespace(points).round(space.embed(points) * _DIRECTION_STEPS))
    return hash_rows(cast(points, widest_float(points)))


def _sample_chunk(space: MetricSpace, size: int, points: Array, _: Array | None) -> Rows:
    return _keep_first(_hash_points(points, space), points, size)


def _sample_sparse_chunk(
    space: MetricSpace,
    size: int,
    pilot: InvertedFile,
    dimension: float,
    points: Array,
    _: Array | None,
) -> Rows:
    """Priority sampling (Duffield, Lund and Thorup 2007): the least of log(uniform × density)."""
    xp, wide = namespace(points), widest_float(points)
    squared = cast(find_anchors(space.embed(points), pilot, _PILOT_K)[1][:, -1], wide)
    uniform = (cast(_hash_points(points, space), wide) + 1) / HASH_RANGE
    return _keep_first(
        xp.log(uniform) - dimension / 2 * xp.log(squared + float(xp.finfo(wide).smallest_normal)),
        points,
        size,
    )


def _keep_first(keys: Array, points: Array, size: int) -> Rows:
    """One row for each of the `size` smallest distinct keys."""
    xp = namespace(keys)
    order = xp.argsort(keys, stable=False)
    ordered = take_rows(keys, order)
    order = xp.concat([order[:1], order[1:][ordered[1:] != ordered[:-1]]])  # synchronize
    order = order[: min(size, order.shape[0])]
    return Rows(take_rows(keys, order), take_rows(points, order))


def _merge_rows(size: int, parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    keys, points = (namespace(parts[0].keys).concat(arrays) for arrays in zip(*parts, strict=True))
    return _keep_first(keys, points, size)


def _weigh_chunk(index: InvertedFile, coordinates: Array, weights: Array | None) -> Array:
    nearest = find_nearest_anchor(index, coordinates)
    return sum_by_group(nearest, index.points.shape[0], weights_or_ones(weights, coordinates))
