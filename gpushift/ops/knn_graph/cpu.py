"""The climb and the saddles with Numba."""

import math

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.knn_graph.portable import LONG_LINK, OVERLAP_POWER, DensityGraph

_NANOSECONDS_PER_LINK = 10


def climb_graph(heights: np.ndarray, neighbors: np.ndarray, reaches: np.ndarray) -> tuple[np.ndarray, ...]:
    peaks, steps = np.arange(len(heights)), np.zeros(len(heights), np.int64)
    _climb(*map(as_read_only, (heights, neighbors, reaches)), peaks, steps)
    return peaks, steps


@jit
def _climb(
    heights: np.ndarray, neighbors: np.ndarray, reaches: np.ndarray, peaks: np.ndarray, steps: np.ndarray
) -> None:
    for point in range(len(heights)):
        for link in range(reaches[point]):
            other = neighbors[point, link]
            if heights[other] > heights[point] or (heights[other] == heights[point] and other < point):
                peaks[point], steps[point] = other, 1
                break
    for point in range(len(heights)):
        while steps[peaks[point]]:
            steps[point] += steps[peaks[point]]
            peaks[point] = peaks[peaks[point]]


def measure_saddles(basins: np.ndarray, graph: DensityGraph) -> np.ndarray:
    saddles, arrays = np.empty_like(graph.distances), tuple(map(as_read_only, (basins, *graph[:4])))
    overlaps = OVERLAP_POWER * np.log(np.arange(1, graph.k + 3) / graph.usual_overlap)

    def task(start: int, stop: int) -> None:
        _measure(
            start, stop, *arrays, graph.k, graph.dimension, overlaps, np.zeros(len(basins), np.uint8), saddles
        )

    parallel(task, len(basins), _NANOSECONDS_PER_LINK * saddles.size)
    return saddles


@jit
def _measure(
    start: int,
    stop: int,
    basins: np.ndarray,
    neighbors: np.ndarray,
    distances: np.ndarray,
    heights: np.ndarray,
    radii: np.ndarray,
    k: int,
    dimension: float,
    overlaps: np.ndarray,
    is_close: np.ndarray,
    saddles: np.ndarray,
) -> None:
    for point in range(start, stop):
        for link in range(k + 1):
            is_close[neighbors[point, link]] = 1
        for link in range(neighbors.shape[1]):
            other, saddle, shared = np.uint64(neighbors[point, link]), -np.inf, 0
            if basins[other] != basins[point]:
                for rank in range(k + 1):
                    shared += is_close[np.uint64(neighbors[other, rank])]
                saddle = min(heights[point], heights[other]) + overlaps[shared]
                excess = distances[point, link] / (LONG_LINK * min(radii[point], radii[other]))
                if excess > 1:
                    saddle -= dimension * math.log(excess)
            saddles[point, link] = saddle
        for link in range(k + 1):
            is_close[neighbors[point, link]] = 0
