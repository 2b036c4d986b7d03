"""Launching the climb and the saddles."""

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import WARP, Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.knn_graph.portable import LONG_LINK, OVERLAP_POWER, DensityGraph

_BLOCK = 128
_GRAPH = Module("knn_graph.cu", LONG_LINK=LONG_LINK, OVERLAP_POWER=OVERLAP_POWER)


def climb_graph(heights: Array, neighbors: Array, reaches: Array) -> tuple[Array, Array]:
    count, links = neighbors.shape
    peaks, steps = (empty((count,), namespace(heights).int64, heights) for _ in range(2))
    arguments = *map(contiguous, (heights, neighbors, reaches)), np.int32(count), np.int32(links)
    _GRAPH.kernel("climb")(ceil_div(count, _BLOCK), _BLOCK, *arguments, peaks, steps)
    return peaks, steps


def measure_saddles(basins: Array, graph: DensityGraph) -> Array:
    count, links = graph.neighbors.shape
    saddles = empty((count, links), graph.distances.dtype, basins)
    numbers = *map(np.int32, (count, links, graph.k)), *map(np.float32, graph[5:])
    arrays = map(contiguous, (basins, *graph[:4]))
    _GRAPH.kernel("measure_saddles")(ceil_div(count, _BLOCK // WARP), _BLOCK, *arrays, *numbers, saddles)
    return saddles
