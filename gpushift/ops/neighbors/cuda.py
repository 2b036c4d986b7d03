"""Launching neighbour queries."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, moved_like, namespace, to_host
from gpushift.backend.launcher import Kernel, blocks_for
from gpushift.backend.libraries import Array
from gpushift.ops.cloud.cuda import BLOCK, launch_by_warps, tree_arguments
from gpushift.ops.cloud.portable import FAN, Cloud

_FEWEST_FOR_BISECTION = 2_000  # Points. For fewer, sorting the distances is quicker.


def nearest(queries: Array, cloud: Cloud) -> Any:
    if cloud.tree is None:
        return NotImplemented
    count, axes = queries.shape
    out = empty((count,), namespace(queries).int64, queries), empty((count,), queries.dtype, queries)
    arguments = contiguous(queries), np.int64(count), *tree_arguments(cloud), cloud.tree.order, *out
    Kernel("neighbors.cu", "nearest", axes)(blocks_for(count, BLOCK // FAN), BLOCK, *arguments)
    return out


def radius_holding(queries: Array, cloud: Cloud, weight: float) -> Any:
    if cloud.tree is None or cloud.points.shape[0] < _FEWEST_FOR_BISECTION:
        return NotImplemented
    radii = empty(queries.shape[:1], queries.dtype, queries)
    kernel = Kernel("neighbors.cu", "radius_holding", queries.shape[1])
    launch_by_warps(kernel, queries, *tree_arguments(cloud), np.float64(weight), radii)
    return radii


def thin(points: Array, radius: float, curvature: int) -> Any:
    """Each survivor depends on those before it, so in low dimensions one CPU thread is quickest."""
    from gpushift.ops.neighbors import cpu

    if points.shape[1] > cpu.MOST_AXES:
        return NotImplemented
    found = cpu.thin(to_host(points), radius, curvature)  # synchronize
    return tuple(moved_like(part, points) for part in found)
