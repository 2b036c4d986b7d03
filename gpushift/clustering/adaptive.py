"""A bandwidth for each point (Comaniciu, Ramesh and Meer 2001)."""

import math

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.clustering.bandwidth import choose_radius, typical_gap
from gpushift.clustering.groups import weights_or_ones
from gpushift.clustering.modes import flat_equivalent
from gpushift.clustering.settings import Settings
from gpushift.clustering.space import Space
from gpushift.clustering.summary import most_exact
from gpushift.clustering.table import Source
from gpushift.core.bandwidth import as_bandwidth
from gpushift.density.adaptive import factors_from_pilot, local_factors
from gpushift.ops.neighbors import kth_neighbor_sq_distance
from gpushift.ops.spatial_index import SpatialIndex, build_index

_MAX_FACTOR = 1e4
_FEW_NEIGHBORS, _MAX_LEAP = 6, 2
_MAX_REACH = 3  # Of a default window, in distances to the neighbours of the sparsest points.
_MIN_LOG_WEIGHT = -60.0  # So that float32 can hold every weight.


def adaptive_cloud(
    source: Source, space: Space, radius: float | None, settings: Settings
) -> tuple[SpatialIndex, float]:
    """A sample with a bandwidth for each point, and the radius that is their geometric mean."""
    most = source.count if settings.uses_every_point else most_exact(space.dimensions)
    plain = build_index(*source.sample(space, most), curvature=space.curvature)
    dimensions = plain.points.shape[1] - abs(space.curvature)
    if settings.adaptive == "pilot":
        radius = radius or choose_radius(plain, plain.weights) / flat_equivalent(settings.kernel)
        bandwidth = as_bandwidth(radius, dimensions)
        factors = local_factors(plain.points, plain.weights, bandwidth, settings.kernel)
        return _with_factors(plain, factors, dimensions), radius
    xp, reaches = namespace(plain.points), _neighbor_distances(plain, dimensions)
    factors = factors_from_pilot(-dimensions * xp.log(reaches), plain.weights, 1 / dimensions, _MAX_FACTOR)
    if radius is None:
        window = choose_radius(_with_factors(plain, factors, dimensions), plain.weights)
        # The windows that gather a large cluster would let a sparse one reach it, and be drained.
        longest = float(xp.sort(reaches)[(reaches.shape[0] - 1) * 99 // 100])  # synchronize
        widest = longest * _MAX_REACH ** max(2 / dimensions, 1)  # On a line, neighbours lie far closer.
        factors = xp.clip(factors, None, max(widest / window, 1.5))
        radius = window / flat_equivalent(settings.kernel)
    return _with_factors(plain, factors, dimensions), radius


def _with_factors(plain: SpatialIndex, factors: Array, dimensions: int) -> SpatialIndex:
    xp, factors = namespace(factors), cast(factors, plain.points.dtype)
    # The gradient of the sample-point estimator weighs each point by its bandwidth to the −(d + 2).
    logs = -(dimensions + 2) * xp.log(factors / xp.min(factors))
    weights = weights_or_ones(plain.weights, plain.points) * xp.exp(xp.clip(logs, _MIN_LOG_WEIGHT, None))
    return build_index(plain.points, weights, curvature=plain.curvature, inv_sq_factor=factors**-2)


def _neighbor_distances(cloud: SpatialIndex, dimensions: int) -> Array:
    """The distance from each point that holds about √n neighbours."""
    xp, count = namespace(cloud.points), cloud.points.shape[0]
    total = count if cloud.weights is None else float(xp.sum(cloud.weights))  # synchronize
    many = min(count, max(2, math.isqrt(count)))
    few = min(many, _FEW_NEIGHBORS)
    squared, close = (
        kth_neighbor_sq_distance(cloud.points, cloud, total * (k - 0.5) / count) for k in (many, few)
    )
    # In a cluster of fewer points that distance leaps to the next cluster, so the closest few limit it.
    expected = close * (many / few) ** (2 / dimensions)
    squared = xp.where(close > 0, xp.minimum(squared, _MAX_LEAP**2 * expected), squared)
    floor = typical_gap(cloud.points, cloud.curvature)[0] ** 2  # For points with that many copies.
    return xp.sqrt(xp.where(squared > 1e-9 * floor, squared, xp.full_like(squared, floor)))
