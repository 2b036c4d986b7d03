"""Trees for the CUDA kernels, and their arguments."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import arange, contiguous
from gpushift.backend.launcher import Kernel, blocks_for, limits
from gpushift.backend.libraries import Array
from gpushift.ops.cloud.portable import FAN, Cloud, Tree, build_tree, spatial_order

BLOCK = 128
_WARPS_A_MULTIPROCESSOR = 16
_MOST_AXES = 8
_MOST_CARRIED = 14  # A thread keeps two sums of each in registers.
_FEWEST_QUERIES = 64


def plant(points: Array, cloud: Cloud, queries: float) -> Tree | None:
    carried = points.shape[1] + (0 if cloud.payload is None else cloud.payload.shape[1])
    if points.shape[1] > _MOST_AXES or carried > _MOST_CARRIED or queries < _FEWEST_QUERIES:
        return None
    return build_tree(cloud, spatial_order(points))


def tree_arguments(cloud: Cloud) -> tuple[Array, ...]:
    """What `TREE_PARAMETERS` in tree.cuh takes."""
    assert cloud.tree is not None
    tree = cloud.tree
    sizes = np.int32(tree.firsts.shape[0] - 1), np.int32(tree.leaves.shape[1]), np.int32(cloud.curvature)
    return tree.leaves, tree.sums, tree.lows, tree.highs, tree.firsts, *sizes


def launch_by_warps(kernel: Kernel, queries: Array, *arguments: Any) -> None:
    """Launch a kernel that begins with `load_query`. Few queries are spread thin, to fill the card."""
    count = queries.shape[0]
    per_warp = min(FAN, blocks_for(max(count, 1), _WARPS_A_MULTIPROCESSOR * limits(queries).multiprocessors))
    order = contiguous(spatial_order(queries) if per_warp > 1 else arange(count, queries))
    blocks = blocks_for(blocks_for(count, per_warp), BLOCK // FAN)
    kernel(blocks, BLOCK, contiguous(queries), order, np.int64(count), np.int32(per_warp), *arguments)
