"""The estimate itself, a weighted sum of kernels, and what can be had from it without a grid."""

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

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
from gpushift.core.kernels import Kernel
from gpushift.density.domain import Domain
from gpushift.density.source import Source
from gpushift.ops import kernel_sum
from gpushift.ops.kernel_sum import log_sum_exp

_MAX_IMAGES = 20_000
_AT_ONCE = 1 << 20
_CDF_PAIRS = 1 << 15


@dataclass(frozen=True)
class Mixture:
    source: Source
    domain: Domain
    kernel: Kernel
    bandwidth: Bandwidth
    factors: Array | None = None  # What each point's bandwidth is multiplied by.

    @property
    def dimensions(self) -> int:
        return self.source.dimensions

    @property
    def is_product(self) -> bool:
        """Whether each kernel is the product of one along each axis."""
        return self.kernel.is_gaussian and self.bandwidth.is_diagonal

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
        """How far along each axis any kernel matters."""
        return self.bandwidth.scales * (self.kernel.cutoff * self.factor_range[1])

    @cached_property
    def margins(self) -> np.ndarray:
        """How far beyond the data a picture of it should go."""
        share = 1.0 if self.kernel.support == 1 else 2 / 3
        return self.reach * (share * min(1, 3 / self.factor_range[1]))

    @cached_property
    def image_count(self) -> float:
        """About how many copies of the data the walls make."""
        if not self.domain.has_walls:
            return 1.0
        walls = self.domain.walls_only
        copies = 1 + 2 * np.maximum(np.ceil(self.reach / (walls.high - walls.low)), 1)
        return float(np.prod(copies, where=[bool(name) for name in self.domain.boundaries]))

    def _images(self) -> list[tuple[tuple[float, float], ...]]:
        if self.image_count > _MAX_IMAGES:
            raise ValueError(
                f"the kernel reaches {self.image_count:,.0f} copies of the data beyond the boundaries, "
                "too many for an exact sum: use a narrower bandwidth or fewer boundaries"
            )
        return list(itertools.product(*self.domain.images(self.reach)))

    def _shares(self, points: Array, weights: Array | None) -> Array:
        xp = namespace(points)
        return xp.ones_like(points[:, 0]) / points.shape[0] if weights is None else weights / xp.sum(weights)

    def terms(self, like: Array) -> tuple[Array, Array]:
        """Each kernel's height, relative to the narrowest's, and its factor to the power −2."""
        shares = move_like(self._shares(*self.source.rows()), like)
        if self.factors is None:
            return shares, namespace(like).ones_like(shares)
        factors = move_like(self.factors, like)
        return shares * (factors / self.factor_range[0]) ** -self.dimensions, factors**-2

    def centre(self, like: Array) -> Array:
        """A place among the points that no stray can move, from which offsets lose no digits."""
        return move_like(self.source.survey.quantiles([0.5])[0], like)

    def images_of(self, points: Array) -> Iterator[Array]:
        """The points, and then each copy of them that the walls make."""
        yield points
        for image in self._images()[1:]:
            signs, shifts = (move_like(part, points) for part in np.array(image).T.copy())
            yield points * signs + shifts

    def log(self, queries: Array, single: bool = False) -> Array:
        """The exact log density at queries of the widest float, which lie within the walls.

        Mirroring the queries and not the data mirrors a tilted kernel too, which keeps its mass.
        `single` allows the errors of float32.
        """
        xp, centre, terms = namespace(queries), self.centre(queries), self.terms(queries)
        points = self.bandwidth.whiten(move_like(self.source.rows()[0], centre) - centre)
        total: Array = None
        for image in self.images_of(queries):
            white = self.bandwidth.whiten(image - centre)
            tracked = any(map(needs_gradient, (white, points, *terms)))
            logs = (kernel_sum.portable if tracked else kernel_sum).log_kernel_sum(
                white, points, *terms, self.kernel, single
            )
            total = logs if total is None else log_sum_exp(xp.stack([total, logs], axis=1))
        volume = self._log_volume(self.factor_range[0])
        return total - (move_like(volume, queries) if needs_gradient(volume) else float(volume))

    def on_grid(self, axes: list[np.ndarray]) -> Array:
        """The exact density at the nodes that these coordinates span."""
        like, shape, parts = self.source.like, tuple(map(len, axes)), []
        if self.is_product and self.factors is None and not self.domain.has_walls and len(axes) > 1:
            self.source.check()
            step = partial(_sum_of_products, axes=axes, widths=self.bandwidth.root)
            return self.source.fold(step, operator.add, small=True) / self.source.total
        xp = namespace(like)
        for part in iter_slices(math.prod(shape), _AT_ONCE):
            index = np.unravel_index(np.arange(part.start, part.stop), shape)
            queries = np.stack([axis[at] for axis, at in zip(axes, index, strict=True)], axis=1)
            parts.append(xp.exp(self.log(move_like(queries, like))))
        return xp.reshape(xp.concat(parts), shape)

    def _log_volume(self, factor: float) -> Array:
        """The logarithm of one over the height of a kernel that is `factor` times the bandwidth."""
        dimensions = self.dimensions
        return self.bandwidth.log_volume + self.kernel.log_mass(dimensions) + dimensions * math.log(factor)

    @property
    def log_point_height(self) -> float:
        """The log density that a typical point on its own makes."""
        return -float(detach(self._log_volume(self.factor_range[1]))) - math.log(self.source.size)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        points, weights = self.source.rows()
        xp = namespace(points)
        if weights is None:
            picks = move_like(rng.integers(points.shape[0], size=count), points)
        else:
            running = running_sum(detach(weights))
            picks = xp.searchsorted(running, move_like(1 - rng.random(count), points) * running[-1])
        offsets = self.bandwidth.unwhiten(move_like(self.kernel.draw(rng, count, self.dimensions), points))
        if self.factors is not None:
            offsets = offsets * xp.take(self.factors, picks)[:, None]
        return self.domain.folded(xp.take(points, picks, axis=0) + offsets)

    def cdf(self, queries: np.ndarray) -> np.ndarray:
        """In one dimension and on the host, the exact mass below each query."""
        points, weights = self.source.rows()
        x, shares = to_host(points[:, 0]), to_host(self._shares(points, weights))  # synchronize
        scales = self.bandwidth.scales * (np.ones_like(x) if self.factors is None else to_host(self.factors))
        low, high = self.domain.walls(0)
        ends = np.r_[np.clip(queries, low, high), low]
        below = sum(
            self._mass_below(ends, sign * x + shift, shares, scales) for ((sign, shift),) in self._images()
        )
        return np.clip(np.asarray(below)[:-1] - np.asarray(below)[-1], 0, 1)

    def _mass_below(
        self, ends: np.ndarray, x: np.ndarray, shares: np.ndarray, scales: np.ndarray
    ) -> np.ndarray:
        order = np.argsort(x)
        x, shares, scales = x[order], shares[order], scales[order]
        # Points before a query's window count in full, and only those within it need the kernel.
        first, stop = np.searchsorted(x, ends - self.reach[0]), np.searchsorted(x, ends + self.reach[0])
        result, counts = np.r_[0, shares.cumsum()][first], stop - first
        for part in iter_slices(len(ends), max(_CDF_PAIRS // max(counts.max(), 1), 1)):
            query = np.repeat(np.arange(part.stop - part.start), counts[part])
            point = np.arange(len(query)) + np.repeat(stop[part] - counts[part].cumsum(), counts[part])
            masses = self.kernel.cdf((ends[part][query] - x[point]) / scales[point]) * shares[point]
            result[part] += np.bincount(query, masses, part.stop - part.start)
        return result

    def marginal(self, axes: list[int]) -> "Mixture":
        kernel = self.kernel.marginal(self.dimensions - len(axes))
        source, domain, bandwidth = (
            self.source.along(axes),
            self.domain.along(axes),
            self.bandwidth.along(axes),
        )
        return replace(self, source=source, domain=domain, kernel=kernel, bandwidth=bandwidth)


def _sum_of_products(points: Array, weights: Array | None, axes: list[np.ndarray], widths: Array) -> Array:
    """Gaussians with no tilt on a grid, as a matrix product between the last axis and all the others."""
    xp, shape, total = namespace(points), tuple(map(len, axes)), 0
    nodes, widths = [move_like(axis, points) for axis in axes], move_like(widths, points)
    rows = max(chunk_size(_AT_ONCE, points) // (math.prod(shape[:-1]) + shape[-1]), 1)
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
