"""A bandwidth for each point, wider where the points are sparse (Abramson 1982)."""

import math
from dataclasses import replace

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.kernels import RadialKernel
from gpushift.core.source import ArraySource
from gpushift.density.dataset import Dataset
from gpushift.density.domain import Domain
from gpushift.density.grid import choose_grid
from gpushift.density.grid_density import GridDensity
from gpushift.density.mixture import Mixture

DEFAULT_SENSITIVITY = 0.5  # Abramson's square-root law, which cancels the bias of order h².
_MAX_FACTOR = 16.0  # Bounds the range of widths that one grid must resolve.
_MIN_LOG_PILOT = -1e4  # A point with no weight may lie where there is no density.


def factors_from_pilot(
    log_pilot: Array, weights: Array | None, sensitivity: float, max_factor: float = _MAX_FACTOR
) -> Array:
    """(pilot / its geometric mean) ** −sensitivity at each point, kept within `max_factor` of 1."""
    xp, limit = namespace(log_pilot), math.log(max_factor)
    log_pilot = xp.clip(log_pilot, _MIN_LOG_PILOT, None)
    mean = xp.mean(log_pilot) if weights is None else xp.sum(log_pilot * weights) / xp.sum(weights)
    return xp.exp(xp.clip(sensitivity * (mean - log_pilot), -limit, limit))


def estimate_factors(mixture: Mixture, sensitivity: float) -> Array:
    """The factors of the mixture's points, with the mixture itself as the pilot."""
    points, weights = mixture.data.gather()
    everywhere = replace(mixture, domain=mixture.domain.support)
    pilot = GridDensity(everywhere, choose_grid(everywhere, None), "auto")
    return factors_from_pilot(pilot.logpdf(points, single=mixture.data.is_single), weights, sensitivity)


def estimate_point_factors(
    points: Array, weights: Array | None, bandwidth: Bandwidth, kernel: RadialKernel
) -> Array:
    """The factors that ``kde(adaptive=True)`` gives to these checked points."""
    data = Dataset(ArraySource(points, weights))
    mixture = Mixture(data, Domain.unbounded(data.dimensions), kernel, bandwidth)
    return cast(estimate_factors(mixture, DEFAULT_SENSITIVITY), points.dtype)
