"""A bandwidth for each point (Comaniciu, Ramesh and Meer 2001)."""

import math

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.clustering.auto_bandwidth import choose_radius, measure_typical_gap
from gpushift.clustering.coreset import max_exact_points
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.modes import flat_equivalent
from gpushift.clustering.options import MeanShiftOptions
from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.points import weights_or_ones
from gpushift.core.source import PointSource
from gpushift.density.adaptive import estimate_point_factors, factors_from_pilot
from gpushift.ops.neighbors import kth_neighbor_sq_distance
from gpushift.ops.spatial_index import SpatialIndex, build_index

_MAX_FACTOR = 1e4  # Clusters' widths may differ by its square.
# The distance to √n neighbors is at most this many times what the distance to the first few predicts.
_MAX_EXTRAPOLATION, _FEW_NEIGHBORS = 2, 6
# A default window is at most this many neighbor distances of the sparsest points, taken at this percentile,
_MAX_WINDOW, _SPARSE_PERCENTILE = 3, 99
_MIN_FACTOR_CAP = 1.5  # but the factors may always be this large.
_MIN_LOG_WEIGHT = -60.0  # So that float32 can hold every weight.


def build_adaptive_index(
    source: PointSource, space: MetricSpace, radius: float | None, options: MeanShiftOptions
) -> tuple[SpatialIndex, float]:
    """A sample with a bandwidth for each point, and the radius that is their geometric mean."""
    max_rows = source.count if options.uses_every_point else max_exact_points(space.dimensions)
    plain = build_index(*space.embed_source(source).sample(max_rows), curvature=space.curvature)
    dimensions = plain.points.shape[1] - abs(space.curvature)
    if options.adaptive == "pilot":
        radius = radius or choose_radius(plain, plain.weights) / flat_equivalent(options.kernel)
        bandwidth = as_bandwidth(radius, dimensions)
        factors = estimate_point_factors(plain.points, plain.weights, bandwidth, options.kernel)
        return _apply_factors(plain, factors, dimensions), radius
    xp, distances = namespace(plain.points), _measure_neighbor_distances(plain, dimensions)
    factors = factors_from_pilot(-dimensions * xp.log(distances), plain.weights, 1 / dimensions, _MAX_FACTOR)
    if radius is None:
        window = choose_radius(_apply_factors(plain, factors, dimensions), plain.weights)
        # A radius that suits a large cluster would widen a sparse one's windows until they reach it.
        rank = (distances.shape[0] - 1) * _SPARSE_PERCENTILE // 100
        longest = float(xp.sort(distances)[rank])  # synchronize
        widest = longest * _MAX_WINDOW ** max(2 / dimensions, 1)  # On a line, neighbors lie far closer.
        factors = xp.clip(factors, None, max(widest / window, _MIN_FACTOR_CAP))
        radius = window / flat_equivalent(options.kernel)
    return _apply_factors(plain, factors, dimensions), radius


def _apply_factors(plain: SpatialIndex, factors: Array, dimensions: int) -> SpatialIndex:
    xp, factors = namespace(factors), cast(factors, plain.points.dtype)
    # The gradient of the sample-point estimator weighs each point by its bandwidth to the −(d + 2).
    logs = -(dimensions + 2) * xp.log(factors / xp.min(factors))
    weights = weights_or_ones(plain.weights, plain.points) * xp.exp(xp.clip(logs, _MIN_LOG_WEIGHT, None))
    return build_index(plain.points, weights, curvature=plain.curvature, inv_sq_factor=factors**-2)


def _measure_neighbor_distances(index: SpatialIndex, dimensions: int) -> Array:
    """The distance from each point that holds about √n neighbors."""
    xp, count = namespace(index.points), index.points.shape[0]
    total = count if index.weights is None else float(xp.sum(index.weights))  # synchronize
    many = min(count, max(2, math.isqrt(count)))
    few = min(many, _FEW_NEIGHBORS)
    squared, close = (
        kth_neighbor_sq_distance(index.points, index, total * (k - 0.5) / count) for k in (many, few)
    )
    # In a cluster of fewer points that distance jumps to the next cluster, so the closest few limit it.
    expected = close * (many / few) ** (2 / dimensions)
    squared = xp.where(close > 0, xp.minimum(squared, _MAX_EXTRAPOLATION**2 * expected), squared)
    floor = measure_typical_gap(index.points, index.curvature)[0] ** 2  # For points with that many copies.
    return xp.sqrt(xp.where(squared > 1e-9 * floor, squared, xp.full_like(squared, floor)))
