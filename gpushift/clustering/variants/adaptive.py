"""A bandwidth for each point (Comaniciu, Ramesh and Meer 2001)."""

import math

from gpushift.backend.arrays import cast, namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import max_exact_points
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.options import MeanShiftOptions
from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.points import weights_or_ones
from gpushift.core.source import PointSource
from gpushift.density.adaptive import estimate_point_factors, factors_from_pilot
from gpushift.ops.cells import cell_keys, unique_keys
from gpushift.ops.neighbors import kth_neighbor_sq_distance
from gpushift.ops.spatial_index import SpatialIndex, approximate_median, build_index, take_evenly

_MAX_FACTOR = 1e4  # Clusters' widths may differ by its square.
# The distance to √n neighbors is at most this many times what the distance to the first few predicts.
_MAX_EXTRAPOLATION, _FEW_NEIGHBORS = 2, 6
_GAP_PROBES, _MAX_FEW_PLACES = 200, 12
_MIN_LOG_WEIGHT = -60.0  # So that float32 can hold every weight.


def build_adaptive_index(
    source: PointSource, space: MetricSpace, radius: float, options: MeanShiftOptions
) -> SpatialIndex:
    """A sample with a bandwidth for each point, whose geometric mean is `radius`."""
    max_rows = source.count if options.uses_every_point else max_exact_points(space.dimensions)
    plain = build_index(*space.embed_source(source).sample(max_rows), curvature=space.curvature)
    dimensions = plain.points.shape[1] - abs(space.curvature)
    if options.adaptive == "pilot":
        bandwidth = as_bandwidth(radius, dimensions)
        factors = estimate_point_factors(plain.points, plain.weights, bandwidth, options.kernel)
        return _apply_factors(plain, factors, dimensions)
    xp, distances = namespace(plain.points), _measure_neighbor_distances(plain, dimensions)
    factors = factors_from_pilot(-dimensions * xp.log(distances), plain.weights, 1 / dimensions, _MAX_FACTOR)
    return _apply_factors(plain, factors, dimensions)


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
    floor = _measure_typical_sq_gap(index.points, index.curvature)  # For points with that many copies.
    return xp.sqrt(xp.where(squared > 1e-9 * floor, squared, xp.full_like(squared, floor)))


def _measure_typical_sq_gap(points: Array, curvature: int) -> float:
    """The median squared distance from a place to the next, or the least among few. One place has 1."""
    xp = namespace(points)
    offsets = xp.max(xp.abs(points - approximate_median(points)), axis=1)
    offsets = offsets[offsets > 0]  # synchronize
    if not offsets.shape[0]:
        return 1.0
    rounding = max(1e-9 * float(approximate_median(offsets[:, None])[0]), 1e-14 if curvature else 1e-100)
    places = take_rows(points, unique_keys(cell_keys(points, rounding))[0])
    if places.shape[0] == 1:
        return 1.0
    probes = take_evenly(places, _GAP_PROBES)
    index = build_index(places, curvature=curvature, n_queries=_GAP_PROBES)
    gaps = xp.sort(kth_neighbor_sq_distance(probes, index, 2))
    return max(float(gaps[0 if gaps.shape[0] <= _MAX_FEW_PLACES else gaps.shape[0] // 2]), rounding**2)
