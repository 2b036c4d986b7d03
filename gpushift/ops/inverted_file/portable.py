"""The layout of an inverted file, and exact neighbors by tiles of distances."""

from typing import NamedTuple

from gpushift.backend.arrays import cast, contiguous, namespace, smallest_indices, widest_float, zeros
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.spatial_index import build_index, iter_distance_tiles, tile_shape

MAX_NEIGHBORS = 32  # One to a lane of a warp or a vector. A block has as many points.
FEW_NEIGHBORS = 4  # For so few, it pays to take a block's points nearest first, as most then drop out.
BOUND_SLACK = (
    0.999  # Lowers a list's least distance by more than the rounding of the distances it comes from.
)


class InvertedFile(NamedTuple):
    """Few points are one list in their own order, and the last four fields are then None."""

    points: Array  # (n, d)
    curvature: int  # See spatial_index/geometry.py.
    blocks: Array  # The points, list by list, as `to_blocks` lays them out.
    order: Array | None  # (n,) int64: the point at each place.
    starts: Array | None  # (lists + 1,) int64: the first place of each list.
    centroids: Array | None  # (lists, d)
    centroid_blocks: Array | None


def to_blocks(rows: Array) -> Array:
    """(n, d) as (⌈n / MAX_NEIGHBORS⌉, d, MAX_NEIGHBORS), padded with zeros."""
    xp, (count, axes) = namespace(rows), rows.shape
    if missing := -count % MAX_NEIGHBORS:
        rows = xp.concat([rows, zeros((missing, axes), rows.dtype, rows)])
    return contiguous(xp.permute_dims(xp.reshape(rows, (-1, MAX_NEIGHBORS, axes)), (0, 2, 1)))


def k_nearest_neighbors(
    queries: Array, index: InvertedFile, k: int, max_candidates: int
) -> tuple[Array, Array]:
    """For each query, the k nearest points (int64) and their squared distances, nearest first.

    Of points that tie, the first comes first. Queries have the type of the points, whose squared distances
    must be finite in it, and k is at most `MAX_NEIGHBORS` and their number. A twin may start no more lists
    once it has seen `max_candidates` points. This one sees them all.
    """
    xp, wide = namespace(queries), widest_float(queries)
    plain = build_index(cast(index.points, wide), curvature=index.curvature, n_queries=0)
    rows, count = tile_shape(queries, plain, whole_rows=True)
    found, distances = [], []
    for part in iter_slices(queries.shape[0], rows):
        ((_, squared),) = iter_distance_tiles(cast(queries[part, :], wide), plain, count)
        found.append(smallest_indices(squared, k))
        distances.append(xp.take_along_axis(squared, found[-1], axis=1))
    return xp.concat(found), cast(xp.clip(xp.concat(distances), 0.0, None), queries.dtype)
