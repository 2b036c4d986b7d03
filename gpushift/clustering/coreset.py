"""Few weighted points that stand for many: the centroids of grid cells, or a sample that covers them all."""

from functools import partial
from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.metrics import MetricSpace
from gpushift.core.points import weights_or_ones
from gpushift.core.source import PointSource
from gpushift.ops.cells import cell_keys, cell_sums, unique_keys
from gpushift.ops.neighbors import nearest_neighbor, radius_nms
from gpushift.ops.spatial_index import SpatialIndex, build_index, project_to_manifold

# So many points are quick to use as they are: where a tree prunes well, and in more dimensions than that.
_MAX_EXACT_POINTS, _MAX_PRUNED_AXES, _MAX_EXACT_UNPRUNED_POINTS = 10_000, 8, 4_000
# Sides of cells, in radii of the flat window. The finest is used that puts a probe of points in few cells.
_CELL_SIDES = (1 / 16, 1 / 8, 1 / 4)
_PROBE_POINTS, _MAX_PROBE_CELLS = 20_000, 3_000
_MAX_ALWAYS_GRIDDED_AXES = 3  # In so few, the coarsest cells are used however many they are.
_MIN_POINTS_PER_CELL = 3  # On average, for cells to be worth their error.
_EXACT_SIDE = 1e-7  # A cell that holds one point and its copies.


class Coreset(NamedTuple):
    points: Array
    weights: Array | None
    keys: Array | None  # Each point's cell, or None for a sample.
    cell_side: float
    is_exact: bool  # Whether these are the points themselves.


class Cells(NamedTuple):
    """The occupied cells of a grid."""

    keys: Array
    sums: Array  # (cells, d + 1): Σ w·[coordinates, 1].

    @property
    def weights(self) -> Array:
        return self.sums[:, -1]

    @property
    def centroids(self) -> Array:
        return self.sums[:, :-1] / self.sums[:, -1:]


def max_exact_points(dimensions: int) -> int:
    return _MAX_EXACT_POINTS if dimensions <= _MAX_PRUNED_AXES else _MAX_EXACT_UNPRUNED_POINTS


def build_coreset(
    source: PointSource, space: MetricSpace, radius: float, *, exact: bool = False, may_sample: bool = True
) -> Coreset:
    """A coreset whose density is nearly that of the points, under a flat window of `radius`.

    It is the points themselves if they are few or `exact` is set, or if no grid serves and a sample, whose
    density is noisy, is not allowed.
    """
    coordinates = space.embed_source(source)
    if not exact and source.count > max_exact_points(space.dimensions):
        side = _choose_cell_side(coordinates.sample(_PROBE_POINTS)[0], space, radius)
        if side is not None:
            coreset = build_cell_coreset(source, space, side)
            if coreset.points.shape[0] < source.count / _MIN_POINTS_PER_CELL or not source.fits_in_memory:
                return coreset
        elif may_sample:
            return _build_cover(coordinates, space, radius)
    side = _EXACT_SIDE * radius
    return _to_coreset(_sum_chunk_cells(*coordinates.gather(), side), space, side, is_exact=True)


def build_cell_coreset(source: PointSource, space: MetricSpace, side: float) -> Coreset:
    return _to_coreset(sum_cells(space.embed_source(source), side), space, side, is_exact=False)


def _choose_cell_side(probe: Array, space: MetricSpace, radius: float) -> float | None:
    """None where there are too many dimensions for a grid."""
    for side in _CELL_SIDES:
        if unique_keys(cell_keys(probe, side * radius))[0].shape[0] <= _MAX_PROBE_CELLS:
            return side * radius
    return side * radius if space.dimensions <= _MAX_ALWAYS_GRIDDED_AXES and space.curvature >= 0 else None


def sum_cells(coordinates: PointSource, side: float) -> Cells:
    return coordinates.fold(partial(_sum_chunk_cells, side=side), _merge_cells, small=True)


def _sum_chunk_cells(coordinates: Array, weights: Array | None, side: float) -> Cells:
    return Cells(*cell_sums(coordinates, weights, side)[:2])


def _merge_cells(parts: list[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0].keys)
    keys, sums = (xp.concat(list(arrays)) for arrays in zip(*parts, strict=True))
    firsts, groups = unique_keys(keys)
    return Cells(take_rows(keys, firsts), sum_by_group(groups, firsts.shape[0], sums))


def find_cells(keys: Array, known: Array) -> Array:
    """Each key's place among the distinct keys `known`, or a number past their end."""
    return unique_keys(namespace(keys).concat([known, keys]))[1][known.shape[0] :]


def _to_coreset(cells: Cells, space: MetricSpace, side: float, is_exact: bool) -> Coreset:
    centroids = cells.centroids
    points = project_to_manifold(centroids, space.curvature, centroids)
    return Coreset(points, cells.weights, cells.keys, side, is_exact)


class _Coverage(NamedTuple):
    weights: Array  # For each sampled point, the weight of the points in reach to which it is the nearest.
    extra: Array  # Points that stand for those beyond the reach of the sample, and their weights.
    extra_weights: Array


def _build_cover(coordinates: PointSource, space: MetricSpace, radius: float) -> Coreset:
    """A random sample, and enough other points that every point has one within `radius`."""
    sample = coordinates.sample(max_exact_points(space.dimensions) // 2)[0]
    index = build_index(sample, scale=radius, curvature=space.curvature, approximate=True)
    coverage = coordinates.fold(partial(_cover_chunk, index, radius), _merge_coverage, small=True)
    # Two nets of half the radius, one in each chunk and one over all, leave every point within the radius.
    extra, extra_weights = _build_net(coverage.extra, coverage.extra_weights, radius / 2, space.curvature)
    xp = namespace(sample)
    points, weights = xp.concat([sample, extra]), xp.concat([coverage.weights, extra_weights])
    used = xp.nonzero(weights > 0)[0]  # synchronize
    return Coreset(take_rows(points, used), take_rows(weights, used), None, radius, is_exact=False)


def _cover_chunk(index: SpatialIndex, radius: float, coordinates: Array, weights: Array | None) -> _Coverage:
    xp, weights = namespace(coordinates), weights_or_ones(weights, coordinates)
    nearest, squared = nearest_neighbor(coordinates, index)
    is_near = squared <= radius**2
    far = xp.nonzero(~is_near)[0]  # synchronize
    covered = sum_by_group(nearest, index.points.shape[0], weights * cast(is_near, weights.dtype))
    net = _build_net(take_rows(coordinates, far), take_rows(weights, far), radius / 2, index.curvature)
    return _Coverage(covered, *net)


def _merge_coverage(parts: list[_Coverage]) -> _Coverage:
    xp, (weights, extra, extra_weights) = namespace(parts[0].weights), zip(*parts, strict=True)
    return _Coverage(sum(weights), xp.concat(list(extra)), xp.concat(list(extra_weights)))


def _build_net(points: Array, weights: Array, radius: float, curvature: int) -> tuple[Array, Array]:
    """An ε-net: points at least `radius` apart, each with the weight of those nearest to it."""
    if not points.shape[0]:
        return points, weights
    kept, owners = radius_nms(points, radius, curvature)
    return take_rows(points, kept), sum_by_group(owners, kept.shape[0], weights)
