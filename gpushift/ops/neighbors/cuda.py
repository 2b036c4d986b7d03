"""Launching neighbour queries."""

import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, move_like, namespace, to_host
from gpushift.backend.launcher import WARP, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift.cuda import WINDOW_DECLARATIONS
from gpushift.ops.spatial_index.cuda import BLOCK, WarpQueries, single_tree, tree_arguments, tree_module
from gpushift.ops.spatial_index.portable import Cloud

_MAX_SCANNED_POINTS = 256  # For more, a warp's walk of the tree costs less than a thread's scan.
_MIN_SELECTED_POINTS = 2_000  # For fewer, sorting the distances is quicker.
_BYTES_PER_QUERY = 512  # Of shared memory: 128 bins of a histogram, or 32 distances.
_MIN_WANTED_QUANTA = 2**36  # Of rounded weights, so that their errors stay below 1e-10 of the weight wanted.

_NEAREST = tree_module("neighbors.cu")
_RADII = tree_module("kth_distance.cu", *WINDOW_DECLARATIONS, BYTES_PER_QUERY=_BYTES_PER_QUERY)


def nearest(queries: Array, cloud: Cloud) -> Any:
    if cloud.tree is None:
        return NotImplemented
    (count, axes), points = queries.shape, cloud.points.shape[0]
    out = empty((count,), namespace(queries).int64, queries), empty((count,), queries.dtype, queries)
    arguments = contiguous(queries), np.int64(count), *tree_arguments(cloud), cloud.tree.order
    if points <= _MAX_SCANNED_POINTS:
        _NEAREST.kernel("nearest_of_few", axes)(
            ceil_div(count, BLOCK), BLOCK, *arguments, np.int32(points), *out
        )
    else:
        _NEAREST.kernel("nearest", axes)(ceil_div(count, BLOCK // WARP), BLOCK, *arguments, *out)
    return out


def radius_holding(queries: Array, cloud: Cloud, weight: float, walks: Array | None = None) -> Any:
    """`walks`, int32, gets the number of walks of the tree that the selection took for each query."""
    (count, axes), points = queries.shape, cloud.points.shape[0]
    if cloud.tree is None or points < _MIN_SELECTED_POINTS:
        return NotImplemented
    radii, warps = empty((count,), queries.dtype, queries), WarpQueries(queries, cloud)
    single = single_tree(cloud, 63 * count)  # Bisection would ask each query that often.
    if single and (cloud.weights is None or weight >= _MIN_WANTED_QUANTA * single.weight_quantum):
        weights = max(weight, single.weight_quantum), single.total_weight / points
        warps.launch(
            _RADII.kernel("select_radii", axes, "u32" if cloud.weights is None else "u64"),
            *tree_arguments(cloud),
            *single.arguments,
            *(np.int64(math.ceil(each / single.weight_quantum)) for each in weights),
            radii,
            walks,
            shared=BLOCK * _BYTES_PER_QUERY,
        )
    else:
        radii[...] = -1.0
    warps.launch(_RADII.kernel("bisect_radii", axes), *tree_arguments(cloud), np.float64(weight), radii)
    return radii


def thin(points: Array, radius: float, curvature: int) -> Any:
    """Each survivor depends on those before it, so in low dimensions one CPU thread is quickest."""
    from gpushift.ops.neighbors import cpu

    if points.shape[1] > cpu.MAX_AXES:
        return NotImplemented
    found = cpu.thin(to_host(points), radius, curvature)  # synchronize
    return tuple(move_like(part, points) for part in found)
