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
from gpushift.density.adaptive import factors_from_pilot, local_factors
from gpushift.density.bandwidth import as_bandwidth
from gpushift.ops.cloud import make_cloud
from gpushift.ops.cloud.portable import Cloud
from gpushift.ops.neighbors import radius_holding

_MOST_FACTOR = 1e4
_LEAST_LOG_WEIGHT = -60.0  # So that float32 can hold every weight.


def adaptive_cloud(
    source: Source, space: Space, radius: float | None, settings: Settings
) -> tuple[Cloud, float]:
    """A sample with a bandwidth for each point, and the radius that is their geometric mean."""
    most = source.count if settings.uses_every_point else most_exact(space.dimensions)
    plain = make_cloud(*source.sample(space, most), curvature=space.curvature)
    dimensions = plain.points.shape[1] - abs(space.curvature)
    if settings.adaptive == "pilot":
        radius = radius or choose_radius(plain, plain.weights) / flat_equivalent(settings.kernel)
        factors = local_factors(
            plain.points, plain.weights, as_bandwidth(radius, dimensions), settings.kernel
        )
    else:
        factors = _neighbor_factors(plain, dimensions)
    xp, factors = namespace(factors), cast(factors, plain.points.dtype)
    # The gradient of the sample-point estimator weighs each point by its bandwidth to the −(d + 2).
    logs = -(dimensions + 2) * xp.log(factors / xp.min(factors))
    weights = weights_or_ones(plain.weights, plain.points) * xp.exp(xp.clip(logs, _LEAST_LOG_WEIGHT, None))
    cloud = make_cloud(plain.points, weights, curvature=space.curvature, sharpness=factors**-2)
    radius = radius or choose_radius(cloud, plain.weights) / flat_equivalent(settings.kernel)
    return cloud, radius


def _neighbor_factors(cloud: Cloud, dimensions: int) -> Array:
    """Bandwidths in proportion to the distance that holds about √n neighbours."""
    xp, count = namespace(cloud.points), cloud.points.shape[0]
    total = count if cloud.weights is None else float(xp.sum(cloud.weights))  # synchronize
    squared = radius_holding(
        cloud.points, cloud, total * (min(count, max(2, math.isqrt(count))) - 0.5) / count
    )
    floor = typical_gap(cloud.points, cloud.curvature)[0] ** 2  # For points with that many copies.
    floored = xp.where(squared > 1e-9 * floor, squared, xp.full_like(squared, floor))
    return factors_from_pilot(-dimensions / 2 * xp.log(floored), cloud.weights, 1 / dimensions, _MOST_FACTOR)
