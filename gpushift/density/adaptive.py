"""A bandwidth for each point, wider where the points are sparse (Abramson 1982)."""

import math
from dataclasses import replace

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.kernels import Kernel
from gpushift.density.domain import Domain
from gpushift.density.grid import choose_grid
from gpushift.density.mixture import Mixture
from gpushift.density.source import Source
from gpushift.density.surface import Surface

_MAX_FACTOR = 16.0


def factors_from_pilot(
    log_pilot: Array, weights: Array | None, sensitivity: float = 0.5, most: float = _MAX_FACTOR
) -> Array:
    """(pilot / its geometric mean) ** −sensitivity at each point, kept within a factor `most` of 1."""
    xp = namespace(log_pilot)
    log_pilot = xp.clip(log_pilot, -1e4, None)  # A point with no weight may lie where there is no density.
    mean = xp.mean(log_pilot) if weights is None else xp.sum(log_pilot * weights) / xp.sum(weights)
    return xp.exp(xp.clip(sensitivity * (mean - log_pilot), -math.log(most), math.log(most)))


def pilot_factors(mixture: Mixture, sensitivity: float, most: float = _MAX_FACTOR) -> Array:
    """The factors that the mixture's own density gives to its points."""
    points, weights = mixture.source.rows()
    whole = replace(mixture, domain=mixture.domain.walls_only)
    pilot = Surface(whole, choose_grid(whole, None), "auto")
    return factors_from_pilot(pilot.log(points, single=mixture.source.is_single), weights, sensitivity, most)


def local_factors(
    points: Array,
    weights: Array | None,
    bandwidth: Bandwidth,
    kernel: Kernel,
    sensitivity: float = 0.5,
    most: float = _MAX_FACTOR,
) -> Array:
    """What to multiply the bandwidth by at each of these checked points, from a pilot that uses it."""
    mixture = Mixture(Source(points, weights), Domain.open(points.shape[1]), kernel, bandwidth)
    return cast(pilot_factors(mixture, sensitivity, most), points.dtype)
