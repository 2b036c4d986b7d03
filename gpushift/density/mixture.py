"""The estimate itself, a weighted sum of kernels, and what can be had from it exactly, without a grid."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import ClassVar

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    move_like,
    namespace,
    needs_gradient,
    running_sum,
    to_host,
    widest_float,
)
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.kernels import RadialKernel
from gpushift.core.source import add_all
from gpushift.density.dataset import Dataset
from gpushift.density.domain import Domain
from gpushift.ops import kernel_sum

_MAX_IMAGES = 20_000  # Each costs a whole sum.
_NUMBERS_PER_CHUNK = 1 << 20
_CDF_PAIRS_PER_CHUNK = 1 << 15
# A grid's margins hold this fraction of an unbounded kernel's cutoff, four deviations of a Gaussian,
_MARGIN_FRACTION = 2 / 3
_MAX_MARGIN_FACTOR = 3  # and count an adaptive bandwidth as at most this many times the common one.


@dataclass(frozen=True)
class Mixture:
    """f(x) = Σ w K(H^(−1/2) (x − X) / λ) / (λᵈ |H|^(1/2) Σ w), summed over the images of the domain."""

    data: Dataset
    domain: Domain
    kernel: RadialKernel
    bandwidth: Bandwidth
    factors: Array | None = None  # Each point's λ, where those are not all 1.
    metric: ClassVar[str] = "euclidean"

    @property
    def dimensions(self) -> int:
        return self.data.dimensions

    @property
    def is_separable(self) -> bool:
        """Whether each kernel is the product of one along each axis."""
        return self.kernel.is_gaussian and self.bandwidth.is_diagonal and self.metric == "euclidean"

    @cached_property
    def factor_range(self) -> tuple[float, float]:
        if self.factors is None:
            return 1.0, 1.0
        xp, factors = namespace(self.factors), detach(self.factors)
        return float(xp.min(factors)), float(xp.max(factors))  # synchronize

    @cached_property
    def widths(self) -> np.ndarray:
        """The standard deviation of the narrowest kernel along each axis: the finest detail there is."""
        return self.bandwidth.widths * (
            math.sqrt(self.kernel.variance(self.dimensions)) * self.factor_range[0]
        )

    @cached_property
    def reach(self) -> np.ndarray:
        """How far along each axis the widest kernel's cutoff lies."""
        return self.bandwidth.scales * (self.kernel.cutoff * self.factor_range[1])

    @cached_property
    def margins(self) -> np.ndarray:
        """How far beyond the data an automatic grid goes."""
        fraction = 1.0 if self.kernel.support == 1 else _MARGIN_FRACTION
        return self.reach * (fraction * min(1, _MAX_MARGIN_FACTOR / self.factor_range[1]))

    @cached_property
    def image_count(self) -> float:
        """About how many copies of the data the boundaries make."""
        if not self.domain.has_boundary:
            return 1.0
        support = self.domain.support
        copies = 1 + 2 * np.maximum(np.ceil(self.reach / (support.high - support.low)), 1)
        return float(np.prod(copies, where=[bool(name) for name in self.domain.conditions]))

    def _list_images(self) -> list[tuple[tuple[float, float], ...]]:
        if self.image_count > _MAX_IMAGES:
            raise ValueError(
                f"the kernel reaches {self.image_count:,.0f} copies of the data beyond the boundaries, "
                "too many for an exact sum: use a narrower bandwidth or fewer boundaries"
            )
        return list(itertools.product(*self.domain.images(self.reach)))

    def iter_images(self, points: Array) -> Iterator[Array]:
        """The points, and then each copy of them that the boundaries make."""
        yield points
        for image in self._list_images()[1:]:
            signs, shifts = (move_like(part, points) for part in np.array(image).T.copy())
            yield points * signs + shifts

    def gather_terms(self, like: Array) -> tuple[Array, Array, Array]:
        """The points, each kernel's height relative to the narrowest's, and each λ⁻², where `like` is."""
        points, weights = self.data.gather()
        points, heights = move_like(points, like), move_like(_normalize(points, weights), like)
        if self.factors is None:
            return points, heights, namespace(like).ones_like(heights)
        factors = move_like(self.factors, like)
        return points, heights * (factors / self.factor_range[0]) ** -self.dimensions, factors**-2

    def center(self, like: Array) -> Array:
        """The median: an origin that no outlier can move, so that offsets from it lose no digits."""
        return move_like(self.data.subsample.median, like)

    def logpdf(self, queries: Array, single: bool = False) -> Array:
        """The exact log density at queries of the widest float, which lie within the boundaries.

        Mirroring the queries and not the data mirrors a correlated kernel too, which keeps its mass.
        `single` allows the errors of float32.
        """
        xp, center, (points, *terms) = namespace(queries), self.center(queries), self.gather_terms(queries)
        points = self.bandwidth.whiten(points - center)
        total: Array = None
        for image in self.iter_images(queries):
            whitened = self.bandwidth.whiten(image - center)
            tracked = any(map(needs_gradient, (whitened, points, *terms)))
            logs = (kernel_sum.portable if tracked else kernel_sum).log_kernel_sum(
                whitened, points, *terms, self.kernel, single
            )
            total = logs if total is None else kernel_sum.log_sum_exp(xp.stack([total, logs], axis=1))
        volume = self.log_volume(self.factor_range[0])
        return total - (move_like(volume, queries) if needs_gradient(volume) else float(volume))

    def evaluate_grid(self, axes: list[np.ndarray]) -> Array:
        """The exact density at the nodes that these coordinates span."""
        like, shape, parts = self.data.like, tuple(map(len, axes)), []
        if self.is_separable and self.factors is None and not self.domain.has_boundary and len(axes) > 1:
            self.data.source.check()
            step = partial(_sum_separable, axes=axes, widths=self.bandwidth.root)
            return self.data.source.fold(step, add_all) / self.data.total_weight
        xp = namespace(like)
        for part in iter_slices(math.prod(shape), _NUMBERS_PER_CHUNK):
            index = np.unravel_index(np.arange(part.start, part.stop), shape)
            queries = np.stack([axis[at] for axis, at in zip(axes, index, strict=True)], axis=1)
            parts.append(xp.exp(self.logpdf(move_like(queries, like))))
        return xp.reshape(xp.concat(parts), shape)

    def log_volume(self, factor: float = 1.0) -> Array:
        """The logarithm of one over the height of a kernel that is `factor` times the bandwidth."""
        dimensions = self.dimensions
        return self.bandwidth.log_volume + self.kernel.log_mass(dimensions) + dimensions * math.log(factor)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        points, weights = self.data.gather()
        xp = namespace(points)
        if weights is None:
            picks = move_like(rng.integers(points.shape[0], size=count), points)
        else:
            running = running_sum(detach(weights))
            picks = xp.searchsorted(running, move_like(1 - rng.random(count), points) * running[-1])
        factors = 1.0 if self.factors is None else xp.take(self.factors, picks)[:, None]
        return self.domain.map_inside(self._add_noise(xp.take(points, picks, axis=0), factors, rng))

    def _add_noise(self, points: Array, factors: Array | float, rng: np.random.Generator) -> Array:
        """A draw from the kernel at each point."""
        return (
            points
            + self.bandwidth.unwhiten(move_like(self.kernel.draw(rng, *points.shape), points)) * factors
        )

    def cdf(self, queries: np.ndarray) -> np.ndarray:
        """In one dimension and on the host, the exact mass below each query."""
        points, weights = self.data.gather()
        x, masses = to_host(points[:, 0]), to_host(_normalize(points, weights))  # synchronize
        scales = self.bandwidth.scales * (np.ones_like(x) if self.factors is None else to_host(self.factors))
        low, high = self.domain.boundaries(0)
        ends = np.r_[np.clip(queries, low, high), low]
        below = sum(
            self._mass_below(ends, sign * x + shift, masses, scales)
            for ((sign, shift),) in self._list_images()
        )
        return np.clip(np.asarray(below)[:-1] - np.asarray(below)[-1], 0, 1)

    def _mass_below(
        self, ends: np.ndarray, x: np.ndarray, masses: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        order = np.argsort(x)
        x, masses, scales = x[order], masses[order], scales[order]
        # Points before a query's window count in full, and only those within it need the kernel.
        first, stop = np.searchsorted(x, ends - self.reach[0]), np.searchsorted(x, ends + self.reach[0])
        result, counts = np.r_[0, masses.cumsum()][first], stop - first
        for part in iter_slices(len(ends), max(_CDF_PAIRS_PER_CHUNK // max(counts.max(), 1), 1)):
            query = np.repeat(np.arange(part.stop - part.start), counts[part])
            point = np.arange(len(query)) + np.repeat(stop[part] - counts[part].cumsum(), counts[part])
            terms = self.kernel.cdf((ends[part][query] - x[point]) / scales[point]) * masses[point]
            result[part] += np.bincount(query, terms, part.stop - part.start)
        return result

    def marginal(self, axes: list[int]) -> "Mixture":
        return replace(
            self,
            data=self.data.marginal(axes),
            domain=self.domain.marginal(axes),
            kernel=self.kernel.marginal(self.dimensions - len(axes)),
            bandwidth=self.bandwidth.marginal(axes),
        )


def _normalize(points: Array, weights: Array | None) -> Array:
    """Weights that sum to 1."""
    xp = namespace(points)
    return xp.ones_like(points[:, 0]) / points.shape[0] if weights is None else weights / xp.sum(weights)


def _sum_separable(points: Array, weights: Array | None, axes: list[np.ndarray], widths: Array) -> Array:
    """Separable Gaussians on a grid, as a matrix product between the last axis and all the others."""
    xp, shape, total = namespace(points), tuple(map(len, axes)), 0
    nodes, widths = [move_like(axis, points) for axis in axes], move_like(widths, points)
    rows = max(chunk_size(_NUMBERS_PER_CHUNK, points) // (math.prod(shape[:-1]) + shape[-1]), 1)
    for part in iter_slices(points.shape[0], rows):
        some = cast(points[part, :], widest_float(points))
        *others, last = (
            xp.exp(-0.5 * ((at[:, None] - some[:, axis]) / widths[axis]) ** 2)
            / (math.sqrt(2 * math.pi) * widths[axis])
            for axis, at in enumerate(nodes)
        )
        heights = reduce(lambda first, second: first[..., None, :] * second, others)
        last = last if weights is None else last * cast(weights[part], last.dtype)
        total = total + xp.reshape(heights, (-1, last.shape[1])) @ last.T
    return xp.reshape(total, shape)
