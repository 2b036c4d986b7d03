"""Launching neighbor queries."""

import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, move_like, namespace, to_host
from gpushift.backend.launcher import WARP, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.spatial_index import SpatialIndex
from gpushift.ops.spatial_index.cuda import (
    BLOCK,
    WINDOW_DECLARATIONS,
    WarpQueries,
    single_tree,
    tree_arguments,
    tree_module,
)

_MAX_SCANNED_POINTS = 256  # For more, a warp's walk of the tree costs less than a thread's scan.
_MIN_SELECTED_POINTS = 2_000  # For fewer, sorting the distances is quicker.
_BYTES_PER_QUERY = 512  # Of shared memory: 128 bins of a histogram, or 32 distances.
_MIN_WANTED_QUANTA = 2**36  # Of rounded weights, so that their errors stay below 1e-10 of the weight wanted.
_BISECTION_WALKS = 63  # Of the tree for each query: one for each bit of a positive float64.

_NEAREST = tree_module("neighbors.cu")
_RADII = tree_module("kth_distance.cu", *WINDOW_DECLARATIONS, BYTES_PER_QUERY=_BYTES_PER_QUERY)


def nearest_neighbor(queries: Array, index: SpatialIndex) -> Any:
    if index.tree is None:
        return NotImplemented
    (count, axes), points = queries.shape, index.points.shape[0]
    out = empty((count,), namespace(queries).int64, queries), empty((count,), queries.dtype, queries)
    arguments = contiguous(queries), np.int64(count), *tree_arguments(index), index.tree.order
    if points <= _MAX_SCANNED_POINTS:
        _NEAREST.kernel("nearest_of_few", axes)(
            ceil_div(count, BLOCK), BLOCK, *arguments, np.int32(points), *out
        )
    else:
        _NEAREST.kernel("nearest", axes)(ceil_div(count, BLOCK // WARP), BLOCK, *arguments, *out)
    return out


def kth_neighbor_sq_distance(
    queries: Array, index: SpatialIndex, weight: float, walks: Array | None = None
) -> Any:
    """`walks`, int32, gets the number of walks of the tree that the selection took for each query."""
    (count, axes), points = queries.shape, index.points.shape[0]
    if index.tree is None or points < _MIN_SELECTED_POINTS:
        return NotImplemented
    radii, warps = empty((count,), queries.dtype, queries), WarpQueries(queries, index)
    single = single_tree(index, _BISECTION_WALKS * count)
    if single and (index.weights is None or weight >= _MIN_WANTED_QUANTA * single.weight_quantum):
        weights = max(weight, single.weight_quantum), single.total_weight / points
        warps.launch(
            _RADII.kernel("select_radii", axes, "u32" if index.weights is None else "u64"),
            *tree_arguments(index),
            *single.arguments,
            *(np.int64(math.ceil(each / single.weight_quantum)) for each in weights),
            radii,
            walks,
            shared=BLOCK * _BYTES_PER_QUERY,
        )
    else:
        radii[...] = -1.0
    warps.launch(_RADII.kernel("bisect_radii", axes), *tree_arguments(index), np.float64(weight), radii)
    return radii


def radius_nms(points: Array, radius: float, curvature: int) -> Any:
    """Each point kept depends on those before it, so in low dimensions one CPU thread is quickest."""
    from gpushift.ops.neighbors import cpu  # It loads Numba.

    if points.shape[1] > cpu.MAX_TREE_AXES:
        return NotImplemented
    found = cpu.radius_nms(to_host(points), radius, curvature)  # synchronize
    return tuple(move_like(part, points) for part in found)
