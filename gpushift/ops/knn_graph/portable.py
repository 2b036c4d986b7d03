"""The climb and the saddles as array code."""

import math
from typing import NamedTuple

from gpushift.backend.arrays import arange, cast, namespace, take_rows
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array

# The density between two points is taken to be lower than at either if they are over this many radii of the
# denser one's neighborhood apart, and to fall as this power of the fraction of neighbors they share.
LONG_LINK, OVERLAP_POWER = 2.0, 0.7
_COMPARISONS_PER_CHUNK = 1 << 21


class DensityGraph(NamedTuple):
    neighbors: Array  # (n, links) int64, nearest first. The first is the point itself, or a copy of it.
    distances: Array  # (n, links) float32
    heights: Array  # (n,) float32: the log density.
    radii: Array  # (n,) float32: the mean distance to the k nearest.
    k: int
    dimension: float  # Intrinsic.
    usual_overlap: float  # The geometric mean of shared + 1, between a point and its nearest neighbor.


def climb_graph(heights: Array, neighbors: Array, reaches: Array) -> tuple[Array, Array]:
    """The peak that each point climbs to, and in how many steps, both int64.

    A step goes to the nearest higher point among the first `reaches[i]` neighbors. Of two equal heights the
    earlier point's counts as higher.
    """
    xp, own = namespace(heights), arange(heights.shape[0], heights)
    theirs, mine = _look_up(heights, neighbors), heights[:, None]
    is_higher = (theirs > mine) | ((theirs == mine) & (neighbors < own[:, None]))
    is_higher &= arange(neighbors.shape[1], heights) < reaches[:, None]
    nearest = xp.argmax(cast(is_higher, xp.int8), axis=1, keepdims=True)
    peaks = xp.where(xp.any(is_higher, axis=1), xp.take_along_axis(neighbors, nearest, axis=1)[:, 0], own)
    steps = cast(peaks != own, xp.int64)
    while bool(xp.any((further := take_rows(steps, peaks)) > 0)):  # synchronize
        steps, peaks = steps + further, take_rows(peaks, peaks)
    return peaks, steps


def measure_saddles(basins: Array, graph: DensityGraph) -> Array:
    """The log density along each link between two basins, and −inf for links within one: (n, links) float32.

    It is the lesser height of the two ends, less `dimension` × log(length / long link) for a long link, plus
    `OVERLAP_POWER` × log((shared + 1) / `usual_overlap`), counted among the first k + 1 neighbors of each.
    """
    xp, (count, links), parts = namespace(basins), graph.neighbors.shape, []
    close = graph.neighbors[:, : graph.k + 1]
    rows = max(chunk_size(_COMPARISONS_PER_CHUNK, basins) // (links * close.shape[1] ** 2), 1)
    for span in iter_slices(count, rows):
        others = graph.neighbors[span, :]
        is_shared = xp.any(_look_up(close, others)[..., None] == close[span, None, None, :], axis=3)
        shared = xp.sum(cast(is_shared, xp.float32), axis=2, dtype=xp.float32)
        long_links = LONG_LINK * xp.minimum(graph.radii[span, None], _look_up(graph.radii, others))
        saddles = xp.minimum(graph.heights[span, None], _look_up(graph.heights, others))
        saddles -= graph.dimension * (
            xp.log(xp.maximum(graph.distances[span, :], long_links)) - xp.log(long_links)
        )
        saddles += OVERLAP_POWER * xp.log((shared + 1) / graph.usual_overlap)
        is_inside = _look_up(basins, others) == basins[span, None]
        parts.append(xp.where(is_inside, xp.full_like(saddles, -math.inf), saddles))
    return xp.concat(parts)


def _look_up(values: Array, indices: Array) -> Array:
    xp = namespace(values)
    return xp.reshape(take_rows(values, xp.reshape(indices, (-1,))), (*indices.shape, *values.shape[1:]))
