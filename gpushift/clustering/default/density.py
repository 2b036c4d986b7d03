"""The nearest-neighbor density, in the data's intrinsic dimension, and its noise."""

import math
from typing import NamedTuple

from gpushift.backend.arrays import cast, namespace, take_rows, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.ops.inverted_file import MAX_NEIGHBORS, InvertedFile, k_nearest_neighbors
from gpushift.ops.knn_graph import DensityGraph

# k is 13 among a thousand points and grows as n^0.17: chosen on real data, where a larger k closes narrow gaps.
_K_AT_A_THOUSAND, _K_POWER, _MIN_K = 13, 0.17, 6
_CANDIDATES = 2048  # That the search for a point's neighbors sees, in many dimensions.
_MIN_NOISE = 0.2  # Of that of a Poisson count, 1 / √k. A lattice has none but at its edges.
_MIN_DISTANCE, _MAX_DISTANCE = 1e-30, 1e30  # Within float32.
# A sample is too small for its clusters if the dimension among the closest neighbors is below this fraction
# of that among the farther ones: points then come in clumps that are smaller than a neighborhood.
_MIN_DIMENSION_RATIO = 0.8


class NeighborDensity(NamedTuple):
    graph: DensityGraph
    noise: float  # The standard error of a log density.
    outweighs_neighbors: Array  # Whether a point has the weight of k / 2 of its neighbors, as many copies do.
    is_clumped: bool


def choose_k(count: int) -> int:
    k = max(round(_K_AT_A_THOUSAND * (count / 1000) ** _K_POWER), _MIN_K)
    return min(k, MAX_NEIGHBORS - 1, max(count // 2, 2), count - 1)


def estimate_density(index: InvertedFile, weights: Array | None) -> NeighborDensity:
    """log f = log(mean weight) − D log(mean distance), over the k nearest of at least two points.

    D is Levina and Bickel's (2004) estimate from neighbors k / 2 to k. The noise is measured, as the scatter
    between the estimates from k and from k / 2 neighbors, which have the same mean.
    """
    xp, (count, axes), wide = namespace(index.points), index.points.shape, widest_float(index.points)
    k = choose_k(count)
    half = max(k // 2, 1)
    neighbors, squared = k_nearest_neighbors(index.points, index, min(count, MAX_NEIGHBORS), _CANDIDATES)
    distances = cast(xp.clip(xp.sqrt(squared), _MIN_DISTANCE, _MAX_DISTANCE), xp.float32)
    del squared
    radii, half_radii = (xp.sum(distances[:, 1 : j + 1], axis=1, dtype=wide) / j for j in (k, half))
    if weights is None:
        weights = mean_weights = half_weights = xp.ones_like(radii)
    else:
        each = xp.reshape(take_rows(weights, xp.reshape(neighbors[:, : k + 1], (-1,))), (count, k + 1))
        each = xp.clip(each, float(xp.finfo(wide).smallest_normal) ** 0.5, None)
        mean_weights, half_weights = xp.mean(each, axis=1), xp.mean(each[:, : half + 1], axis=1)
    votes = xp.minimum(weights, xp.mean(weights))  # So that no heavy point decides an average.
    votes = votes / xp.sum(votes)
    logs = xp.log(cast(xp.stack([distances[:, rank] for rank in (1, half, k)]), wide))
    first, middle, last = to_host(xp.sum(logs * votes, axis=1)).tolist()  # synchronize
    most = max(axes - abs(index.curvature), 1)
    dimension = _estimate_dimension(last - middle, half, k, most)
    heights = xp.log(mean_weights) - dimension * xp.log(radii)
    changes = heights - (xp.log(half_weights) - dimension * xp.log(half_radii))
    scatter = float(xp.sum(votes * xp.abs(changes - xp.sum(votes * changes))))  # synchronize
    # A normal's deviation is √(π/2) mean absolute ones, and var(change) = var(height) × (k / half − 1).
    noise = scatter * math.sqrt(math.pi / 2 / (k / half - 1)) if k > half else 1.0
    return NeighborDensity(
        DensityGraph(neighbors, distances, cast(heights, xp.float32), cast(radii, xp.float32), k, dimension),
        max(noise, _MIN_NOISE / math.sqrt(k)),
        weights > mean_weights * ((k + 1) / 3),  # Half as much as the other k together.
        _estimate_dimension(middle - first, 1, half, most) < _MIN_DIMENSION_RATIO * dimension,
    )


def _estimate_dimension(mean_log_ratio: float, near: int, far: int, most: int) -> float:
    """In D dimensions, the mean of log(distance to neighbor j + 1 / distance to neighbor j) is 1 / (j D)."""
    expected = sum(1 / rank for rank in range(near, far))
    return max(expected / mean_log_ratio, 1.0) if expected < most * mean_log_ratio else float(most)
