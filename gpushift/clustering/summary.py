"""Few weighted points that stand for many: the centroids of grid cells, or a sample that covers them all."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import totals, weights_or_ones
from gpushift.clustering.space import Space
from gpushift.clustering.table import Source
from gpushift.ops.cells import cell_keys, cell_sums, unique_keys
from gpushift.ops.neighbors import nearest_neighbor, radius_nms
from gpushift.ops.spatial_index import SpatialIndex, build_index, project_to_manifold

_CELL_SIDES = (1 / 16, 1 / 8, 1 / 4)  # In radii of the flat window.
_POINT_SIDE = 1e-7  # A cell that holds one point and its copies.
_PROBE, _MAX_PROBE_CELLS = 20_000, 3_000


@dataclass(frozen=True)
class Summary:
    points: Array
    weights: Array | None
    keys: Array | None  # Each point's cell, or None for a sample.
    side: float
    exact: bool  # Whether these are the points themselves.


class Bins(NamedTuple):
    keys: Array
    sums: Array  # (cells, d + 1): weighted coordinates, then weight.

    @property
    def weights(self) -> Array:
        return self.sums[:, -1]

    @property
    def centroids(self) -> Array:
        return self.sums[:, :-1] / self.sums[:, -1:]


def most_exact(dimensions: int) -> int:
    """How many points are quick to use as they are."""
    return 10_000 if dimensions <= 8 else 4_000


def summarise(
    source: Source, space: Space, radius: float, exact: bool = False, sample: bool = True
) -> Summary:
    """A summary whose density is nearly that of the points, under a flat window of `radius`.

    It is the points themselves if they are few or `exact` is set, or if neither a grid serves nor a
    `sample`, whose density is rough, is allowed.
    """
    if not exact and source.count > most_exact(space.dimensions):
        side = _cell_side(source.sample(space, _PROBE)[0], space, radius)
        if side is not None:
            cells = cell_summary(source, space, side)
            if cells.points.shape[0] < source.count / 3 or not source.fits_in_memory:
                return cells
        elif sample:
            return _cover(source, space, radius)
    side = _POINT_SIDE * radius
    return _of_bins(bin_points(*source.sample(space, source.count), side), space, side, exact=True)


def cell_summary(source: Source, space: Space, side: float) -> Summary:
    return _of_bins(source.fold(space, partial(bin_points, side=side), merge_bins), space, side, exact=False)


def _cell_side(probe: Array, space: Space, radius: float) -> float | None:
    """The finest side that gives few cells. None where there are too many dimensions for a grid."""
    for side in _CELL_SIDES:
        cells = unique_keys(cell_keys(probe, side * radius))[0].shape[0]
        if cells <= _MAX_PROBE_CELLS:
            return side * radius
    return side * radius if space.dimensions <= 3 and space.curvature >= 0 else None


def bin_points(coordinates: Array, weights: Array | None, side: float) -> Bins:
    return bins_and_groups(coordinates, weights, side)[0]


def bins_and_groups(coordinates: Array, weights: Array | None, side: float) -> tuple[Bins, Array]:
    """The occupied cells, and which of them each point is in."""
    keys, sums, groups = cell_sums(coordinates, weights, side)
    return Bins(keys, sums), groups


def merge_bins(parts: list[Bins]) -> Bins:
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0].keys)
    keys, sums = (xp.concat(list(arrays)) for arrays in zip(*parts, strict=True))
    firsts, groups = unique_keys(keys)
    return Bins(take_rows(keys, firsts), totals(groups, firsts.shape[0], sums))


def find_cells(keys: Array, known: Array) -> Array:
    """Each key's place among the distinct keys `known`, or a number past their end."""
    return unique_keys(namespace(keys).concat([known, keys]))[1][known.shape[0] :]


def _of_bins(bins: Bins, space: Space, side: float, exact: bool) -> Summary:
    centroids = bins.centroids
    return Summary(
        project_to_manifold(centroids, space.curvature, centroids), bins.weights, bins.keys, side, exact
    )


class _Covered(NamedTuple):
    weights: Array  # What each sampled point gathered.
    extra: Array  # Points beyond the reach of all of them, and their weights.
    extra_weights: Array


def _cover(source: Source, space: Space, radius: float) -> Summary:
    """A random sample, and enough other points that every point has one within `radius`."""
    sample = source.sample(space, most_exact(space.dimensions) // 2)[0]
    cloud = build_index(sample, scale=radius, curvature=space.curvature, approximate=True)
    covered = source.fold(space, partial(_cover_chunk, cloud, radius), _merge_covers)
    xp = namespace(sample)
    extra, extra_weights = _gather(covered.extra, covered.extra_weights, radius / 2, space.curvature)
    points, weights = xp.concat([sample, extra]), xp.concat([covered.weights, extra_weights])
    used = xp.nonzero(weights > 0)[0]  # synchronize
    return Summary(take_rows(points, used), take_rows(weights, used), None, radius, exact=False)


def _cover_chunk(cloud: SpatialIndex, radius: float, coordinates: Array, weights: Array | None) -> _Covered:
    xp, weights = namespace(coordinates), weights_or_ones(weights, coordinates)
    index, squared = nearest_neighbor(coordinates, cloud)
    near = squared <= radius**2
    far = xp.nonzero(~near)[0]  # synchronize
    gathered = totals(index, cloud.points.shape[0], weights * cast(near, weights.dtype))
    return _Covered(
        gathered, *_gather(take_rows(coordinates, far), take_rows(weights, far), radius / 2, cloud.curvature)
    )


def _merge_covers(parts: list[_Covered]) -> _Covered:
    xp, (weights, extra, extra_weights) = namespace(parts[0].weights), zip(*parts, strict=True)
    return _Covered(sum(weights), xp.concat(list(extra)), xp.concat(list(extra_weights)))


def _gather(points: Array, weights: Array, radius: float, curvature: int) -> tuple[Array, Array]:
    """Points at least `radius` apart, each with the weight of those nearest to it."""
    if not points.shape[0]:
        return points, weights
    kept, owners = radius_nms(points, radius, curvature)
    return take_rows(points, kept), totals(owners, kept.shape[0], weights)
