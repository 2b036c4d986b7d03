"""The nearest-neighbor density, in the data's intrinsic dimension, and its noise."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, namespace, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.ops.inverted_file import MAX_NEIGHBORS, InvertedFile, k_nearest_neighbors
from gpushift.ops.knn_graph import DensityGraph

# k = 13 (n / 1000)^0.17, chosen on real data: a smaller k is noisy, and a larger one closes narrow gaps.
_K_AT_A_THOUSAND, _K_POWER, _MIN_K = 13, 0.17, 6
_CANDIDATES = 2048  # That the search for a point's neighbors sees, in many dimensions.
_PROBE_ROWS = 4096  # Enough for the dimension. The points are in random order.
_OVERLAP_ROWS = 1024
_SMOOTHING = 1 / 3  # Of the way from a point's log density to its neighbors' mean, which blunts chance peaks.
_NOISE_OF_FEW = 0.55  # Up to five points have no scatter to measure.
_SPIKE_EXCESS = 4.0  # A point with more times its neighbors' weight is a spike, and that much denser.
_MIN_NOISE = 0.2  # Of that of a Poisson count, 1 / √k. A lattice has none but at its edges.
_MIN_DISTANCE, _MAX_DISTANCE = 1e-30, 1e30  # Within float32.
# Where the dimension changes with the neighbors' rank, points come in clumps smaller than a neighborhood.
_CLUMPED_RATIO = 0.8  # Of that among the first k / 2 to that among the rest, below which clumps are of a few.
_SPILLED_RATIO = 3  # Of that among the closest to that farther out, above which k reaches the next cluster.


class Neighborhoods(NamedTuple):
    neighbors: Array  # (n, links) int64, nearest first.
    distances: Array  # (n, links) float32
    k: int
    dimension: float  # Intrinsic.
    is_clumped: bool  # Whether more points might show clusters that these are too few for.


class NeighborDensity(NamedTuple):
    graph: DensityGraph
    noise: float  # The standard error of a log density.
    outweighs_neighbors: Array  # Whether a point has the weight of k / 2 of its neighbors, as many copies do.
    is_clumped: bool


def measure_neighborhoods(index: InvertedFile) -> Neighborhoods:
    """The neighbors of at least two points, how many of them to average, and their dimension.

    The dimension is Levina and Bickel's (2004): in D dimensions, the mean of log(distance to neighbor j + 1 /
    distance to neighbor j) is 1 / (j D). It is taken over neighbors k / 2 to k.
    """
    xp, (count, axes) = namespace(index.points), index.points.shape
    k = max(round(_K_AT_A_THOUSAND * (count / 1000) ** _K_POWER), _MIN_K)
    k, most = min(k, MAX_NEIGHBORS - 1, max(count // 3, 1)), max(axes - abs(index.curvature), 1)
    neighbors, squared = k_nearest_neighbors(index.points, index, min(count, MAX_NEIGHBORS), _CANDIDATES)
    distances = cast(xp.clip(xp.sqrt(squared), _MIN_DISTANCE, _MAX_DISTANCE), xp.float32)
    logs = to_host(distances[: min(count, _PROBE_ROWS), :])  # synchronize
    logs = np.log(logs).mean(axis=0, dtype=np.float64)

    def estimate(near: int, far: int) -> float:
        expected, found = _expect_log_ratio(near, far), float(logs[far] - logs[near])
        return expected / found if expected < most * found else float(most)

    if k <= _MIN_K:
        return Neighborhoods(neighbors, distances, k, max(estimate(max(k // 2, 1), k), 1.0), False)
    is_clumped = estimate(1, k // 2) < _CLUMPED_RATIO * estimate(k // 2, k)
    while k > _MIN_K and estimate(1, 3) > _SPILLED_RATIO * min(estimate(k // 4, k // 2), estimate(k // 2, k)):
        k, is_clumped = max(k // 2, _MIN_K), True
    return Neighborhoods(neighbors, distances, k, max(estimate(k // 2, k), 1.0), is_clumped)


def estimate_density(index: InvertedFile, weights: Array) -> NeighborDensity:
    """log f = log(mean weight) − D log(mean distance), over each point's k nearest.

    The noise is measured, as the scatter between the estimates from k and from k / 2 neighbors.
    """
    neighbors, distances, k, dimension, is_clumped = measure_neighborhoods(index)
    xp, half = namespace(weights), max(k // 2, 1)
    close = xp.reshape(neighbors[:, : k + 1], (-1,))
    floored = xp.clip(weights, float(xp.finfo(weights.dtype).smallest_normal) ** 0.5, None)
    each = xp.reshape(take_rows(floored, close), (-1, k + 1))

    def estimate(count: int) -> tuple[Array, Array]:
        radii = xp.sum(distances[:, 1 : count + 1], axis=1, dtype=weights.dtype) / count
        return xp.log(xp.mean(each[:, : count + 1], axis=1)) - dimension * xp.log(radii), radii

    heights, radii = estimate(k)
    probe, votes = to_host(xp.stack([heights - estimate(half)[0], floored]))  # synchronize
    votes = np.minimum(votes, votes.mean())  # So that no heavy point decides.
    scatter = np.average(abs(probe - np.average(probe, weights=votes)), weights=votes)
    # A normal's deviation is √(π/2) mean absolute ones, and var(difference) = var(height) × (k / half − 1).
    noise = float(scatter) * math.sqrt(math.pi / 2 / (k / half - 1)) if k > half else _NOISE_OF_FEW
    excess = floored / xp.sum(each[:, 1:], axis=1)  # Above 1, a point's copies would fill its neighborhood.
    around = xp.mean(xp.reshape(take_rows(heights, close), (-1, k + 1)), axis=1)
    heights += _SMOOTHING * (around - heights) + xp.log(xp.clip(excess, _SPIKE_EXCESS, None))
    heights, radii = cast(heights, xp.float32), cast(radii, xp.float32)
    return NeighborDensity(
        DensityGraph(neighbors, distances, heights, radii, k, dimension, _measure_overlap(neighbors, k)),
        max(noise, _MIN_NOISE / math.sqrt(k)),
        excess > 0.5,
        is_clumped,
    )


def measure_sampling_bias(
    graph: DensityGraph, weights: Array, points: np.ndarray, rows_per_point: float
) -> np.ndarray:
    """How much of the log density at these points of a sample may be owed to its being finer there.

    Sampling m times as finely shrinks distances by m^(1/d), in the local dimension d. The weights make up for
    that only if d is D. In the arms of heavy tails it is less, and log f gains (D/d − 1) log m.
    """
    xp, k, near = namespace(weights), graph.k, max(graph.k // 4, 1)
    ratios = cast(graph.distances[:, k], weights.dtype) / graph.distances[:, near]
    table = xp.stack([ratios, weights / xp.mean(weights)], axis=1)
    close = xp.reshape(take_rows(graph.neighbors, points)[:, : k + 1], (-1,))
    ratios, shares = to_host(take_rows(table, close)).T.reshape(2, -1, k + 1)  # synchronize
    excess = graph.dimension * np.log(ratios).mean(axis=1) / _expect_log_ratio(near, k) - 1
    return -np.maximum(excess, 0) * np.log(shares.mean(axis=1).clip(1 / rows_per_point, 1))


def _expect_log_ratio(near: int, far: int) -> float:
    """The mean log(distance to neighbor `far` / distance to neighbor `near`), on a line."""
    return sum(1 / rank for rank in range(near, far))


def _measure_overlap(neighbors: Array, k: int) -> float:
    """`DensityGraph.usual_overlap`. It falls as the dimension rises, without any saddle."""
    xp, own = namespace(neighbors), neighbors[: min(_OVERLAP_ROWS, neighbors.shape[0]), : k + 1]
    is_shared = own[:, :, None] == take_rows(neighbors, own[:, 1])[:, None, : k + 1]
    shared = to_host(xp.sum(cast(is_shared, xp.int8), axis=(1, 2)))  # synchronize
    return float(np.exp(np.log1p(shared).mean()))
