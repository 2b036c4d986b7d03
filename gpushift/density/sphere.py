"""Densities of (latitude, longitude) in radians, per steradian.

Kernels are functions of the chord, as in `mean_shift`, so a Gaussian is a von Mises-Fisher kernel. A cap of
chord c has the area π c² of a flat disk, so kernels keep their masses too.
"""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from gpushift.backend.arrays import cast, detach, move_like, namespace, needs_gradient, widest_float, zeros
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array, library
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.longitudes import ANGLE_SLACK, MAX_REGION, fit_longitudes
from gpushift.density.convolution import FFT_NOISE, find_targets, interpolate_axes
from gpushift.density.dataset import Bins, Dataset
from gpushift.density.domain import Domain, finite_or
from gpushift.density.grid import MEDIUM_RESOLUTION, PREFERRED_NODES, Grid, choose_lengths
from gpushift.density.grid_density import GridDensity
from gpushift.density.lattice import make_aligned_lattice
from gpushift.density.lazy_mixture import LazyMixture
from gpushift.density.mixture import Mixture
from gpushift.density.padding import pad_bins
from gpushift.ops import kernel_sum
from gpushift.ops.binning import Lattice

_POLE = math.pi / 2
_KINKED_RESOLUTION = 6.0  # Of the lattice, for kernels other than the Gaussian.
_TAPS_PER_CHUNK = 1 << 18
_RADII = (np.arange(4096) + 0.5) / 4096  # Of a quadrature rule.


def to_unit_vectors(points: Array) -> Array:
    xp, points = namespace(points), cast(points, widest_float(points))
    latitude, longitude = points[:, 0], points[:, 1]
    ring = xp.cos(latitude)
    return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)


class SphereMixture(Mixture):
    """The bandwidth's value is an angle. Its root is that angle in latitude and longitude, for the grid."""

    metric: ClassVar[str] = "haversine"

    @property
    def chord(self) -> float:
        return 2 * math.sin(float(self.bandwidth.value) / 2)

    def log_volume(self, factor: float = 1.0) -> Array:
        radius = min(2 / self.chord, self.kernel.cutoff)  # A wide kernel ends at the antipode.
        mass = 2 * math.pi * radius**2 * np.mean(self.kernel.profile((radius * _RADII) ** 2) * _RADII)
        return 2 * math.log(self.chord) + (
            math.log(mass) if radius < self.kernel.cutoff else self.kernel.log_mass(2)
        )

    def logpdf(self, queries: Array, single: bool = False) -> Array:
        points, *terms = self.gather_terms(queries)
        vectors = [to_unit_vectors(each) / self.chord for each in (queries, points)]
        module = kernel_sum.portable if any(map(needs_gradient, (*vectors, *terms))) else kernel_sum
        return module.log_kernel_sum(*vectors, *terms, self.kernel, single) - self.log_volume()

    def _add_noise(self, points: Array, factors: Array | float, rng: np.random.Generator) -> Array:
        offsets, pending = np.empty((points.shape[0], 2)), np.arange(points.shape[0])
        while pending.size:
            offsets[pending] = self.kernel.draw(rng, pending.size, 2) * self.chord
            pending = pending[np.hypot(*offsets[pending].T) > 2]
        # The inverse of Lambert's equal-area projection about each point: up, north and east.
        squared = np.sum(offsets**2, axis=1, keepdims=True)
        up, north, east = (
            move_like(part.copy(), points)
            for part in np.c_[1 - squared / 2, offsets * np.sqrt(1 - squared / 4)].T
        )
        xp, latitude = namespace(points), points[:, 0]
        z, outward = (
            up * xp.sin(latitude) + north * xp.cos(latitude),
            up * xp.cos(latitude) - north * xp.sin(latitude),
        )
        return xp.stack(
            [xp.atan2(z, xp.hypot(outward, east)), points[:, 1] + xp.atan2(east, outward)], axis=1
        )

    def marginal(self, axes: list[int]) -> Mixture:
        raise ValueError("a density on the sphere has no marginals: estimate that column by itself")


class LazySphereMixture(LazyMixture, SphereMixture):
    chunk_type: ClassVar[type[Mixture]] = SphereMixture


class SphereDensity(GridDensity):
    """Each pair of latitudes has its own kernel along the longitude, which is applied by FFT."""

    mixture: SphereMixture

    @cached_property
    def values(self) -> Array:
        bins = self.bin_once()
        return self.mixture.evaluate_grid(self.grid.axes) if bins is None else self.convolve(bins)

    @cached_property
    def cell_areas(self) -> np.ndarray:
        return _band_areas(self.grid.axes[0], self.grid.step[0], self.grid.low[0], self.grid.high[0])

    @cached_property
    def mass_outside(self) -> float:
        rows = self.integrate(detach(self.values), 1)
        total = namespace(rows).sum(rows * move_like(self.cell_areas, rows))
        return min(max(1 - float(total), 0.0), 1.0)  # synchronize

    def weigh_nodes(self, index: tuple[np.ndarray, ...]) -> np.ndarray:
        is_end = (index[1] == 0) | (index[1] == self.grid.shape[1] - 1)
        return self.cell_areas[index[0]] * self.grid.step[1] / (1 + is_end)

    @cached_property
    def _reach(self) -> np.ndarray:
        """In latitude, and in longitude from any node of the grid."""
        angle = 2 * math.asin(min(self.mixture.chord * self.mixture.kernel.cutoff / 2, 1))
        return np.array([angle, _reach_in_longitude(angle, self.grid.low[0], self.grid.high[0])])

    @property
    def _wraps(self) -> bool:
        domain, grid = self.mixture.domain, self.grid
        return grid.low[1] - self._reach[1] < domain.low[1] or grid.high[1] + self._reach[1] > domain.high[1]

    def bin_once(self) -> Bins | None:
        return None if self.method == "exact" else self.mixture.data.bin(self._choose_lattice())

    def _choose_lattice(self) -> Lattice:
        mixture, grid, domain = self.mixture, self.grid, self.mixture.domain
        low = np.maximum(grid.low - self._reach, domain.low)
        high = np.minimum(grid.high + self._reach, domain.high)
        if self._wraps:
            low[1], high[1] = domain.low[1], domain.high[1]
        wanted = mixture.widths[0] / (MEDIUM_RESOLUTION if mixture.kernel.is_gaussian else _KINKED_RESOLUTION)
        steps = wanted / np.array([1, _widest_ring(low[0], high[0])])
        steps *= max(math.sqrt(np.prod((high - low) / steps) / PREFERRED_NODES), 1)
        # The grid's own nodes need no interpolation, and a coarse grid then holds means over its cells.
        steps = grid.step * np.maximum(steps // grid.step, 1) / np.maximum(np.round(grid.step / steps), 1)
        steps = grid.step if self.resolution < 1 else steps
        if self._wraps:
            steps = np.array([steps[0], math.tau / math.ceil(math.tau / steps[1] - 1e-6)])
        conditions = (None, "periodic" if self._wraps else None)
        return make_aligned_lattice((low, high), steps, replace(domain, conditions=conditions), grid.low)

    def convolve(self, bins: Bins) -> Array:
        from scipy.fft import next_fast_len

        counts, lattice, mixture = bins.counts, bins.lattice, self.mixture
        xp, (module, options), (height, width) = namespace(counts), library(counts).get_fft(), lattice.shape
        radius, across = (
            math.ceil(reach / step) for reach, step in zip(self._reach, lattice.step, strict=True)
        )
        length = (
            round(math.tau / lattice.step[1]) if self._wraps else next_fast_len(width + across, real=True)
        )
        if self._wraps:
            counts = pad_bins(counts, lattice, mixture.domain, 1, 0, length)
        options |= {"s": [length], "axes": [-1]}
        waves = module.rfftn(counts / mixture.data.total_weight, **options)
        total = zeros((height + 2 * radius, waves.shape[1]), waves.dtype, waves)
        rows = max(chunk_size(_TAPS_PER_CHUNK, counts) // (length * (2 * radius + 1)), 1)
        for span in iter_slices(height, rows):
            taps = self._make_taps(lattice, span, radius, length, bins.variance, counts)
            spread = xp.real(module.rfftn(taps, **options)) * waves[span, :]  # The taps are even.
            for offset in range(2 * radius + 1):
                total[span.start + offset : span.stop + offset, :] += spread[offset, ...]
        values = module.irfftn(total[radius : radius + height, :], **options)
        noise = FFT_NOISE * xp.finfo(values.dtype).eps * xp.max(detach(values))
        values = xp.where(values > noise, values, xp.zeros_like(values))
        targets = [find_targets(lattice, self.grid, axis) for axis in range(2)]
        for axis, (nodes, _) in enumerate(targets):
            index = np.array(nodes) % length if axis else np.clip(nodes, 0, height - 1)
            values = xp.take(values, move_like(index, values), axis=axis)
        return interpolate_axes(values, [positions for _, positions in targets])

    def _make_taps(
        self, lattice: Lattice, span: slice, radius: int, length: int, variance: np.ndarray, like: Array
    ) -> Array:
        """Kernels of mass 1, by (offset in latitude, row, offset in longitude)."""
        mixture, xp, (rise, run) = self.mixture, namespace(like), lattice.step
        sources = lattice.origin[0] + rise * np.arange(span.start, span.stop)
        offsets = rise * np.arange(-radius, radius + 1)[:, None]
        ring, squared = np.cos(sources), np.full((2, len(sources)), mixture.chord**2)
        if mixture.kernel.is_gaussian:  # Binning has done a little of the smoothing already.
            squared -= np.minimum([variance[0] + 0 * ring, variance[1] * ring**2], squared / 2)
        # chord² = 4 sin²(Δlatitude / 2) + cos(latitude₁) cos(latitude₂) · 4 sin²(Δlongitude / 2)
        along = 4 * np.sin(offsets / 2) ** 2 / squared[0]
        factors = ring * np.cos(sources + offsets) / squared[1]
        areas = _band_areas(sources + offsets, rise, -_POLE, _POLE) * run
        turns = np.minimum(np.arange(length), np.arange(length, 0, -1)) * run
        around = move_like(4 * np.sin(np.minimum(turns, math.pi) / 2) ** 2, like)
        along, factors, areas = (move_like(part[..., None].copy(), like) for part in (along, factors, areas))
        taps = mixture.kernel.profile(
            xp.clip(along + factors * around, 0.0, (2 * mixture.kernel.cutoff) ** 2)
        )
        masses = xp.sum(xp.sum(taps, axis=2, keepdims=True) * areas, axis=0)
        return taps / xp.where(masses > 0, masses, xp.ones_like(masses))


def _band_areas(latitudes: np.ndarray, step: float, low: float, high: float) -> np.ndarray:
    """For a radian of longitude, the areas of bands about these latitudes, cut at `low` and `high`."""
    return np.sin(np.clip(latitudes + step / 2, low, high)) - np.sin(np.clip(latitudes - step / 2, low, high))


def _widest_ring(low: float, high: float) -> float:
    """The radius of the longest parallel between these latitudes."""
    return max(math.cos(min(max(0.0, low), high)), 1e-9)


def _reach_in_longitude(angle: float, low: float, high: float) -> float:
    """Of caps of this angle about points between these latitudes."""
    farthest = max(-low, high)
    return math.pi if farthest + angle >= _POLE else math.asin(math.sin(angle) / math.cos(farthest))


def place_on_sphere(data: Dataset, bounds: Domain) -> tuple[Dataset, Domain]:
    """The checked data within one turn of longitude, which has the bounds or else the data in its middle."""
    if data.dimensions != 2:
        raise ValueError(f"haversine points are (latitude, longitude), not {data.dimensions} columns")
    data.source.check()
    limits = np.array([_POLE, math.tau]) + ANGLE_SLACK
    for name, ends in (
        ("points", np.array(data.span)),
        ("bounds", np.nan_to_num([bounds.low, bounds.high], posinf=0, neginf=0)),
    ):
        if (abs(ends) > limits).any():
            raise ValueError(
                f"the {name} reach {abs(ends).max(axis=0).round(3).tolist()}, so they are not (latitude, "
                "longitude) in radians: convert degrees with numpy.radians"
            )
    first, last = bounds.low[1], bounds.high[1]
    if last - first > math.tau + ANGLE_SLACK and math.isfinite(last - first):
        raise ValueError(f"the bounds of the longitude must be within one turn, not ({first}, {last})")
    if not math.isfinite(last - first):
        fitted = fit_longitudes(data.subsample.rows[:, 1], data.span[1][1])
        first, last = finite_or(np.array([first, last]), np.array(fitted))
    middle = (first + last) / 2
    domain = Domain(
        np.array([-_POLE, middle - math.pi]), np.array([_POLE, middle + math.pi]), ("reflect", "periodic")
    )
    return data.restrict_to(domain)


def flatten(data: Dataset) -> Dataset:
    """In the sinusoidal projection, which keeps areas, for choosing a bandwidth."""
    return data.transform(partial(_project, meridian=float(np.median(data.subsample.rows[:, 1]))), 2)


def _project(points: Array, meridian: float) -> Array:
    xp, points = namespace(points), cast(points, widest_float(points))
    return xp.stack([points[:, 0], (points[:, 1] - meridian) * xp.cos(points[:, 0])], axis=1)


def as_angle(bandwidth: Bandwidth, data: Dataset) -> Bandwidth:
    if np.ndim(bandwidth.value) or needs_gradient(bandwidth.root):
        raise ValueError(
            "under the haversine metric the bandwidth is one number, a distance, with no gradient"
        )
    if (angle := float(bandwidth.value)) > math.pi:
        raise ValueError(
            f"under the haversine metric the bandwidth is an angle in radians, at most π, not {angle:g}: "
            "divide kilometres by 6,371"
        )
    ring = _widest_ring(data.box[0][0] - angle, data.box[1][0] + angle)
    return Bandwidth(angle, np.array([angle, angle / ring]))


def choose_sphere_grid(mixture: Mixture, bounds: Domain, shape: tuple[int, ...] | None) -> Grid:
    domain, (first, last), margin = mixture.domain, mixture.data.box, float(mixture.margins[0])
    margins = np.array([margin, _reach_in_longitude(min(margin, math.pi), first[0], last[0])])
    low, high = bounds.fit_around(first, last, margins)
    if last[1] - first[1] > MAX_REGION or low[1] < domain.low[1] or high[1] > domain.high[1]:
        low[1], high[1] = finite_or(bounds.low, domain.low)[1], finite_or(bounds.high, domain.high)[1]
    low, high = np.maximum(low, domain.low), np.minimum(high, domain.high)
    return Grid(low, high, shape or choose_lengths((low, high), mixture.widths, MEDIUM_RESOLUTION))
