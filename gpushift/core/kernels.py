"""The one table of kernels. Each is radial: K(x) = profile(|x|²) / mass."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array
from gpushift.core.values import as_choice
from gpushift.ops.kernel_sum import safe_log

KernelName = Literal[
    "gaussian", "epanechnikov", "biweight", "triweight", "triangular", "uniform", "cosine", "exponential"
]
ShiftKernelName = Literal["epanechnikov", "gaussian", "biweight"]

# Sizes of tables and of quadrature rules.
_CDF_CELLS = 1 << 14
_RADIUS_CELLS = 1 << 13
_MARGINAL_NODES, _MOMENT_NODES = 48, 100
_MAX_RADIUS_WARP = 4  # Cells of radius have equal volumes up to this dimension, and then keep their places.
_SLOPE_STEP = 1e-4  # Of the finite difference, in squared bandwidths.
_CUTOFF_PER_DROPPED_AXIS = 3  # The mass of the exponential kernel moves outward with the dimension.


@dataclass(frozen=True)
class RadialKernel:
    """A kernel at bandwidth 1. Functions take squared distances, as arrays of any library."""

    name: str
    # The profile within the support, given the array namespace. It is 1 at the center.
    shape: Callable[[Any, Array], Array]
    support: float  # The radius beyond which the profile is 0.
    cutoff: float  # The radius beyond which it is below 2e-8.
    # The kernel whose profile is mean shift's weight g = −k′, up to a factor (Cheng 1995).
    shadow_of: str | None = None

    def profile(self, squared: Array) -> Array:
        xp = namespace(squared)
        if math.isinf(self.support):
            return self.shape(xp, squared)
        return xp.where(squared <= 1, self.shape(xp, xp.clip(squared, None, 1.0)), xp.zeros_like(squared))

    def log_profile(self, squared: Array) -> Array:
        if self.is_gaussian:
            return -0.5 * squared
        if self.name == "exponential":
            return -_safe_sqrt(namespace(squared), squared)
        return safe_log(self.profile(squared))

    def shift_weight(self, squared: Array) -> Array:
        """The weight g = -k′ that mean shift gives to a point. A shadow's is 1 at the center."""
        if self.shadow_of:
            return KERNELS[self.shadow_of].profile(squared)
        if self.name == "uniform":  # Its slope is 0, so use the flat window.
            return self.profile(squared)
        return self.profile(squared) - self.profile(squared + _SLOPE_STEP)

    def __reduce__(self) -> tuple[Any, ...]:
        return make_kernel, self.origin

    @property
    def is_gaussian(self) -> bool:
        return self.name == "gaussian"

    @property
    def origin(self) -> tuple[str, int]:
        """The name of a kernel in `KERNELS`, and the number of its axes that were integrated out."""
        return self.name, 0

    def log_mass(self, dimensions: int) -> float:
        """The logarithm of the profile's integral over the whole space."""
        return _log_sphere_area(dimensions) + _log_moment(self, dimensions, 1)

    def variance(self, dimensions: int) -> float:
        """The variance along any one axis."""
        return math.exp(_log_moment(self, dimensions + 2, 1) - _log_moment(self, dimensions, 1)) / dimensions

    def gaussian_equivalent(self, dimensions: int) -> float:
        """The bandwidth that is asymptotically best where a Gaussian's best is 1 (Marron and Nolan 1988)."""

        def log_canonical(kernel: RadialKernel) -> float:
            roughness = _log_sphere_area(dimensions) + _log_moment(kernel, dimensions, 2)
            return roughness - 2 * kernel.log_mass(dimensions) - 2 * math.log(kernel.variance(dimensions))

        if self.is_gaussian:
            return 1.0
        return math.exp((log_canonical(self) - log_canonical(KERNELS["gaussian"])) / (dimensions + 4))

    def draw(self, rng: np.random.Generator, count: int, dimensions: int) -> np.ndarray:
        """Random offsets of shape (count, dimensions)."""
        normal = rng.standard_normal((count, dimensions))
        if self.is_gaussian:
            return normal
        if self.name == "exponential":
            radii = rng.gamma(dimensions, size=count)
        else:
            edges = np.linspace(0, 1, _RADIUS_CELLS + 1) ** (1 / min(dimensions, _MAX_RADIUS_WARP))
            shells = self.profile(((edges[1:] + edges[:-1]) / 2) ** 2) * np.diff(edges**dimensions)
            radii = np.interp(rng.random(count) * shells.sum(), np.r_[0, shells.cumsum()], edges)
        return normal * (radii / np.linalg.norm(normal, axis=1))[:, None]

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """In one dimension, the mass below each place."""
        masses, below = self._cdf_table
        places = np.clip(x + self.cutoff, 0, 2 * self.cutoff) * (_CDF_CELLS / (2 * self.cutoff))
        cells = places.astype(np.intp)
        return below[cells] + (places - cells) * masses[cells]

    @cached_property
    def _cdf_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The mass in each of the even cells within the cutoff, and in those before it. One more is empty."""
        masses = self.profile(((np.arange(0.5, _CDF_CELLS) / _CDF_CELLS * 2 - 1) * self.cutoff) ** 2)
        masses = np.r_[masses / masses.sum(), 0]
        return masses, masses.cumsum() - masses

    def marginal(self, dropped_axes: int) -> "RadialKernel":
        """The kernel with some axes integrated out. Only a Gaussian keeps its form."""
        if self.is_gaussian or not dropped_axes:
            return self
        nodes, weights = np.polynomial.legendre.leggauss(_MARGINAL_NODES)
        fractions = (nodes + 1) / 2
        rule = list(
            zip((fractions**2).tolist(), (weights * fractions ** (dropped_axes - 1)).tolist(), strict=True)
        )

        def integral(xp: Any, squared: Array) -> Array:
            # The square of the distance across the dropped axes at which the profile ends or fades.
            fade = self.cutoff + _CUTOFF_PER_DROPPED_AXIS * dropped_axes
            end = 1 - squared if self.support == 1 else fade * (fade + 2 * _safe_sqrt(xp, squared))
            return end ** (dropped_axes / 2) * sum(w * self.shape(xp, squared + end * f) for f, w in rule)

        center = float(integral(np, np.zeros(())))
        return _MarginalKernel(
            f"marginal {self.name}",
            lambda xp, u: integral(xp, u) / center,
            self.support,
            self.cutoff,
            None,
            self,
            dropped_axes,
        )


@dataclass(frozen=True)
class _MarginalKernel(RadialKernel):
    parent: Any = None
    dropped_axes: int = 0

    @property
    def origin(self) -> tuple[str, int]:
        return self.parent.name, self.dropped_axes

    def log_mass(self, dimensions: int) -> float:
        return self.parent.log_mass(dimensions + self.dropped_axes) - self.parent.log_mass(self.dropped_axes)

    def variance(self, dimensions: int) -> float:
        return self.parent.variance(dimensions + self.dropped_axes)

    def draw(self, rng: np.random.Generator, count: int, dimensions: int) -> np.ndarray:
        return self.parent.draw(rng, count, dimensions + self.dropped_axes)[:, :dimensions]

    def marginal(self, dropped_axes: int) -> RadialKernel:
        return self.parent.marginal(self.dropped_axes + dropped_axes)


def _safe_sqrt(xp: Any, squared: Array) -> Array:
    # The floor keeps the gradient finite where a query sits on a point.
    return xp.sqrt(xp.clip(squared, 1e-36, None))


KERNELS = {
    kernel.name: kernel
    for kernel in (
        RadialKernel("gaussian", lambda xp, u: xp.exp(-0.5 * u), math.inf, 6.0, shadow_of="gaussian"),
        RadialKernel("epanechnikov", lambda xp, u: 1 - u, 1.0, 1.0, shadow_of="uniform"),
        RadialKernel("biweight", lambda xp, u: (1 - u) ** 2, 1.0, 1.0, shadow_of="epanechnikov"),
        RadialKernel("triweight", lambda xp, u: (1 - u) ** 3, 1.0, 1.0),
        RadialKernel("triangular", lambda xp, u: 1 - _safe_sqrt(xp, u), 1.0, 1.0),
        RadialKernel("uniform", lambda xp, u: 1 + 0 * u, 1.0, 1.0),
        RadialKernel("cosine", lambda xp, u: xp.sin(math.pi / 2 * (1 - _safe_sqrt(xp, u))), 1.0, 1.0),
        RadialKernel("exponential", lambda xp, u: xp.exp(-_safe_sqrt(xp, u)), math.inf, 18.0),
    )
}
SHIFT_KERNELS = tuple(name for name, kernel in KERNELS.items() if kernel.shadow_of)


def as_kernel(name: Any, choices: tuple[str, ...] = tuple(KERNELS)) -> RadialKernel:
    return KERNELS[as_choice(name, "kernel", choices)]


def make_kernel(name: str, dropped_axes: int) -> RadialKernel:
    """The kernel with this `origin`."""
    return KERNELS[name].marginal(dropped_axes)


def _log_sphere_area(dimensions: int) -> float:
    return math.log(2) + dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2)


@cache
def _log_moment(kernel: RadialKernel, order: int, power: int) -> float:
    """log ∫ profile(r²)^power r^(order − 1) dr."""
    if kernel.is_gaussian:
        return math.lgamma(order / 2) + order / 2 * math.log(2 / power) - math.log(2)
    if kernel.name == "exponential":
        return math.lgamma(order) - order * math.log(power)
    # With r = exp(−s / order) the integrand is smooth in any dimension.
    nodes, weights = _laguerre_rule()
    return math.log(weights @ kernel.profile(np.exp(-2 * nodes / order)) ** power / order)


@cache
def _laguerre_rule() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.laguerre.laggauss(_MOMENT_NODES)
