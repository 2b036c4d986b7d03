"""The sampling variance of an estimate, Σ wᵢ² Kᵢ(x)² for weights that sum to 1, as a narrower mixture."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import detach, namespace
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.source import ArraySource
from gpushift.density.dataset import Dataset
from gpushift.density.mixture import Mixture

_RADII = np.linspace(0, 1, 257)[1:]  # Of a quadrature rule, as fractions of the kernel's cutoff.
_EXACT_WIDTHS = {"gaussian": 0.5**0.5, "exponential": 0.5}  # At which these profiles are their own squares.


class Variance(NamedTuple):
    """The variance is exp(log_scale) times this mixture's density, and up to twice that at a mirror."""

    mixture: Mixture
    log_scale: float
    log_point_height: float  # The variance over the estimate, for equal weights and the widest kernel.

    @classmethod
    def of(cls, mixture: Mixture) -> "Variance":
        data, dimensions = mixture.data, mixture.dimensions
        width = _EXACT_WIDTHS.get(mixture.kernel.name) or _match_square(mixture)
        narrow = Bandwidth(mixture.bandwidth.value, detach(mixture.bandwidth.root)).scale(width)
        squared, log_total = replace(mixture, bandwidth=narrow), -math.log(data.effective_size)
        log_roughness = float(squared.log_volume()) - 2 * float(detach(mixture.log_volume()))
        log_height = log_roughness + log_total - dimensions * math.log(mixture.factor_range[1])
        # Rows that stand for several points each keep their weights.
        is_uneven = not (data.is_lazy or data.has_counts)
        if is_uneven or mixture.factors is not None:
            points, weights = data.gather()
            xp = namespace(points)
            weights = xp.ones_like(points[:, 0]) if weights is None else detach(weights)
            weights = weights / xp.sum(weights)
            weights = weights * weights if is_uneven else weights / data.effective_size
            if mixture.factors is not None:
                weights = weights * detach(mixture.factors) ** -dimensions
            total = float(xp.sum(weights))  # synchronize
            squared = replace(squared, data=Dataset(ArraySource(detach(points), weights / total)))
            log_total = math.log(total)
        return cls(squared, log_roughness + log_total, log_height)

    def mirror_gain(self, columns: list[Array]) -> Array:
        """A kernel and its mirror image move together, which the sum of their squares leaves out."""
        gain, domain = 1.0, self.mixture.domain
        for axis, x in enumerate(columns):
            for end in filter(math.isfinite, domain.boundaries(axis)):
                if domain.conditions[axis] == "reflect":
                    distance = (x - end) / float(self.mixture.widths[axis])
                    gain = gain * (1 + namespace(x).exp(-distance * distance / 2))
        return gain


def _match_square(mixture: Mixture) -> float:
    """The width at which the kernel's profile has the integral of its square."""
    radii = _RADII * mixture.kernel.cutoff
    profile = mixture.kernel.profile(radii**2)
    masses = profile * _RADII ** (mixture.dimensions - 1)
    return float(masses @ profile / masses.sum()) ** (1 / mixture.dimensions)
