"""Launching the search of an inverted file."""

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import WARP, Module, c_type, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.inverted_file.portable import BOUND_SLACK, FEW_NEIGHBORS, InvertedFile

_WARPS = 4  # In a block. Each has shared memory for its distances to the centroids: at most 8 KB.
_SEARCH = Module("inverted_file.cu", BOUND_SLACK=BOUND_SLACK, FEW_NEIGHBORS=FEW_NEIGHBORS)


def k_nearest_neighbors(
    queries: Array, index: InvertedFile, k: int, max_candidates: int
) -> tuple[Array, Array]:
    (count, axes), xp = queries.shape, namespace(queries)
    out = empty((count, k), xp.int64, queries), empty((count, k), queries.dtype, queries)
    lists = 1 if index.centroids is None else index.centroids.shape[0]
    _SEARCH.kernel("search", c_type(queries))(
        ceil_div(count, _WARPS),
        _WARPS * WARP,
        contiguous(queries),
        index.order if queries is index.points else None,
        np.int64(count),
        index.blocks,
        index.order,
        index.starts,
        index.centroid_blocks,
        *map(np.int32, (index.points.shape[0], lists, axes, index.curvature, k, max(max_candidates, k))),
        *out,
        shared=_WARPS * ceil_div(lists, WARP) * WARP * xp.finfo(queries.dtype).bits // 8,
    )
    return out
