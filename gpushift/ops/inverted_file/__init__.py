"""The k nearest neighbors in any number of dimensions, by an inverted file (Jégou, Douze and Schmid 2011).

Points are kept in lists, one for each of a few centroids. A query scans the lists from the nearest centroid
outward, until no further list can hold a nearer point, which is soon in few dimensions and makes the answer
exact, or until it has seen a given number of candidates.
"""

import math

from gpushift.backend.arrays import arange, cast, namespace, scatter, take_rows, widest_float
from gpushift.backend.dispatch import op
from gpushift.backend.libraries import Array
from gpushift.ops.inverted_file import portable
from gpushift.ops.inverted_file.portable import MAX_NEIGHBORS, InvertedFile, to_blocks

__all__ = ["MAX_NEIGHBORS", "InvertedFile", "build_inverted_file", "k_nearest_neighbors"]

_MAX_UNDIVIDED_POINTS = 256
_LISTS_PER_ROOT, _MAX_LISTS = 1.5, 1024  # About √n lists balance the cost of centroids against that of lists.
# In more dimensions than this, points drawn at random make very uneven lists, so k-means takes a step.
_MAX_UNTRAINED_AXES, _TRAINING_POINTS_PER_LIST = 4, 64

k_nearest_neighbors = op(portable.k_nearest_neighbors)


def build_inverted_file(points: Array, curvature: int = 0, centroids: Array | None = None) -> InvertedFile:
    """Index float32 or float64 points that are in random order. `centroids` are those of an earlier index."""
    xp, count = namespace(points), points.shape[0]
    if centroids is None and count > _MAX_UNDIVIDED_POINTS:
        centroids = _choose_centroids(points, curvature)
    if centroids is None:
        return _index_as_one_list(points, curvature)
    coarse = _index_as_one_list(centroids, curvature)
    lists = _find_lists(points, coarse)
    order = xp.argsort(lists, stable=True)
    starts = xp.searchsorted(take_rows(lists, order), arange(centroids.shape[0] + 1, points))
    blocks = to_blocks(take_rows(points, order))
    return InvertedFile(points, curvature, blocks, order, starts, centroids, coarse.blocks)


def _index_as_one_list(points: Array, curvature: int) -> InvertedFile:
    return InvertedFile(points, curvature, to_blocks(points), None, None, None, None)


def _find_lists(points: Array, coarse: InvertedFile) -> Array:
    return k_nearest_neighbors(points, coarse, 1, _MAX_LISTS)[0][:, 0]


def _choose_centroids(points: Array, curvature: int) -> Array:
    count = min(round(_LISTS_PER_ROOT * math.sqrt(points.shape[0])), _MAX_LISTS)
    centroids = points[:count, :]
    if points.shape[1] <= _MAX_UNTRAINED_AXES or curvature < 0:  # A mean would leave the hyperboloid.
        return centroids
    xp, wide = namespace(points), widest_float(points)
    training = points[: min(count * _TRAINING_POINTS_PER_LIST, points.shape[0]), :]
    lists, rows = _find_lists(training, _index_as_one_list(centroids, curvature)), cast(training, wide)
    rows = xp.concat([rows, xp.ones_like(rows[:, :1])], axis=1)
    sums = scatter(xp.asarray(rows[:count, :], copy=True), lists, rows)  # No list starts empty.
    return cast(sums[:, :-1] / sums[:, -1:], points.dtype)
