"""A mixture with its values on a grid: read from the grid where that can be trusted, and else summed."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpushift.backend.arrays import detach, move_like, namespace, needs_gradient, scatter, to_host
from gpushift.backend.libraries import Array
from gpushift.density.convolution import compute_binned_density, convolve_or_rebin
from gpushift.density.dataset import Bins
from gpushift.density.grid import LOW_RESOLUTION, MAX_GRID_AXES, MIN_RESOLUTION, Grid, check_size, choose_grid
from gpushift.density.lattice import choose_lattice
from gpushift.density.mixture import Mixture
from gpushift.ops import binning
from gpushift.ops.binning import Lattice
from gpushift.ops.kernel_sum import safe_log

LogJacobian = Callable[[list[np.ndarray]], np.ndarray]  # Of one array an axis. They may broadcast.

# For so few points, and so few with their images, values at chosen places are always exact sums.
_MAX_EXACT_POINTS, _MAX_EXACT_IMAGES = 1024, 10_000
# So is a grid of so few pairs of a point and a node. Other kernels lose more by binning than a Gaussian.
_MAX_GAUSSIAN_PAIRS, _MAX_OTHER_PAIRS = 1 << 21, 1 << 24
_MAX_QUICK_PAIRS = 1 << 26  # Of a point and a query: about a tenth of a second.
_DRAWS = 1 << 14  # They give a probability to within 0.4%.
_STENCIL_LENGTH = 4  # Of cubic interpolation.
# The grid is trusted down to these fractions of its peak: in logarithms, and where the kernel has an end.
_TRUSTED_LOG_FRACTION, _TRUSTED_LINEAR_FRACTION = 1e-5, 1e-2
_MIN_TABLE_RATIO = 2e-4  # To the least trusted value. Below it the grid holds only the cut ends of kernels.
# Levels come from the grid if it misses at most the first fraction of the mass below the lowest level, and
# cells that hold less than the second fraction of that mass are not sorted.
_MAX_MISSED_FRACTION, _UNSORTED_FRACTION = 0.02, 1 / 4
_NEGLIGIBLE_MASS = 1e-6


class GridDensity:
    """Takes checked arguments. Arrays are of the widest float, beside the points or on the host."""

    def __init__(self, mixture: Mixture, grid: Grid, method: str) -> None:
        self.mixture, self.grid, self.resolution = mixture, grid, grid.resolution(mixture)
        self.method = self._choose_method() if method == "auto" else method

    def _choose_method(self) -> str:
        mixture = self.mixture
        pairs = mixture.data.count * mixture.image_count * math.prod(map(float, self.grid.shape))
        max_pairs = _MAX_GAUSSIAN_PAIRS if mixture.kernel.is_gaussian else _MAX_OTHER_PAIRS
        is_cheap = self._has_few_points and pairs <= max_pairs
        return (
            "exact"
            if mixture.dimensions > MAX_GRID_AXES or (is_cheap and self.resolution >= LOW_RESOLUTION)
            else "fft"
        )

    @property
    def _has_few_points(self) -> bool:
        data = self.mixture.data
        return not data.is_binned and data.count <= min(
            _MAX_EXACT_POINTS, _MAX_EXACT_IMAGES / self.mixture.image_count
        )

    @cached_property
    def values(self) -> Array:
        check_size(self.grid.shape)
        if self.method == "exact":
            return self.mixture.evaluate_grid(self.grid.axes)
        return compute_binned_density(self.mixture, self.grid, self.method)

    def bin_once(self) -> Bins | None:
        """The bins that give the values, or None if no one lattice does."""
        mixture = self.mixture
        if self.method == "exact" or mixture.factors is not None or mixture.dimensions > MAX_GRID_AXES:
            return None
        return mixture.data.bin(choose_lattice(self.grid, mixture, refine=self.method != "box"))

    def convolve(self, bins: Bins) -> Array:
        return convolve_or_rebin(bins, self.mixture, self.grid, self.method, self.mixture.data.total_weight)

    @cached_property
    def mass_outside(self) -> float:
        grid, mixture = self.grid, self.mixture
        if mixture.dimensions > MAX_GRID_AXES:
            drawn = to_host(self.draw())  # synchronize
            return float(((drawn < grid.low) | (drawn > grid.high)).any(axis=1).mean())
        # Values at single points add up to the mass only if they resolve a smooth kernel.
        adds_up = self.method == "box" or (mixture.kernel.is_gaussian and self.resolution >= 1)
        values = self.values if adds_up else compute_binned_density(mixture, grid, "fft", refine=False)
        for axis in reversed(range(mixture.dimensions)):
            values = self.integrate(detach(values), axis)
        return min(max(1 - float(values), 0.0), 1.0)  # synchronize

    def integrate(self, values: Array, axis: int) -> Array:
        xp = namespace(values)
        lines = xp.moveaxis(values, axis, 0)
        return (xp.sum(lines, axis=0) - (lines[0, ...] + lines[-1, ...]) / 2) * float(self.grid.step[axis])

    def draw(self) -> Array:
        return detach(self.mixture.sample(_DRAWS, np.random.default_rng(0)))

    @property
    def interpolates(self) -> bool:
        if (
            self.method == "exact"
            or min(self.grid.shape) < _STENCIL_LENGTH
            or self.resolution < 0.99 * LOW_RESOLUTION
        ):
            return False
        return self.method == "box" or not self._has_few_points

    def logpdf(self, queries: Array, relative: bool = True, single: bool = False) -> Array:
        """Interpolated where the grid can be trusted, and a sum of kernels elsewhere.

        The grid's lowest values are right only as a fraction of the peak. Unless the error must be small
        `relative` to the value, they stand in for sums that would be slow. `single` allows the errors
        of float32.
        """
        xp, domain = namespace(queries), self.mixture.domain
        if not queries.shape[0]:
            return queries[:, 0]
        queries = domain.map_inside(queries, ("periodic",))
        if self.interpolates:
            logs, trusted = self.interpolate(queries)
            rest = xp.nonzero(~trusted)[0]  # synchronize
            if not relative and rest.shape[0] * self.mixture.data.count > _MAX_QUICK_PAIRS:
                trusted = binning.covers(queries, self.lattice)
                rest = xp.nonzero(~trusted)[0]  # synchronize
            if rest.shape[0]:
                exact = self.mixture.logpdf(xp.take(queries, rest, axis=0), single)
                logs = scatter(xp.where(trusted, logs, xp.zeros_like(logs)), rest, exact)
        else:
            logs = self.mixture.logpdf(queries, single)
        if "reflect" not in domain.conditions:
            return logs
        support = domain.support
        inside = (queries >= move_like(support.low, queries)) & (queries <= move_like(support.high, queries))
        return xp.where(xp.all(inside, axis=1), logs, xp.full_like(logs, -math.inf))

    @cached_property
    def _table(self) -> tuple[Array, float, bool]:
        """log(values / floor) or values / floor − 1, so above 0 where trusted; floor; and whether in logs."""
        xp, values = namespace(self.values), self.values
        in_logs = math.isinf(self.mixture.kernel.support) and self.method != "box"
        peak = max(float(xp.max(detach(values))), 1e-300)  # synchronize
        floor = peak * (_TRUSTED_LOG_FRACTION if in_logs else _TRUSTED_LINEAR_FRACTION)
        table = xp.log(xp.clip(values / floor, _MIN_TABLE_RATIO / 2, None)) if in_logs else values / floor - 1
        return table, floor, in_logs

    @cached_property
    def lattice(self) -> Lattice:
        """The grid, with its step stretched by a rounding error so that the last node counts as inside."""
        grid = self.grid
        return Lattice(tuple(grid.low.tolist()), tuple((grid.step * (1 + 1e-13)).tolist()), grid.shape)

    def interpolate(self, queries: Array) -> tuple[Array, Array]:
        (table, floor, in_logs), lattice = self._table, self.lattice
        table = move_like(table, queries)
        if needs_gradient(queries) or needs_gradient(table):
            found = binning.portable.interpolate_cubic(queries, table, lattice)
        else:
            found = binning.interpolate_cubic(queries, table, lattice)
        xp = namespace(found)
        if in_logs:
            logs = xp.where(found > math.log(_MIN_TABLE_RATIO), found, xp.full_like(found, -math.inf))
        else:
            logs = safe_log(found + 1)
        return logs + math.log(floor), found > 0

    def log_on_grid(self, queries: Array) -> Array:
        """`logpdf` for a picture: right as a fraction of the peak, and −inf off a grid that can be read."""
        if (
            min(self.grid.shape) < _STENCIL_LENGTH
            or self.resolution < 1
            or len(self.grid.shape) > MAX_GRID_AXES
        ):
            return self.logpdf(queries)
        xp, queries = namespace(queries), self.mixture.domain.map_inside(queries, ("periodic",))
        logs = self.interpolate(queries)[0]
        return xp.where(binning.covers(queries, self.lattice), logs, xp.full_like(logs, -math.inf))

    def levels(self, probabilities: np.ndarray, log_jacobian: LogJacobian | None = None) -> np.ndarray:
        """Of the estimate times a Jacobian."""
        below = 1 - probabilities.max(initial=0)
        is_fine = self.mixture.dimensions <= MAX_GRID_AXES and self.resolution >= MIN_RESOLUTION
        if is_fine and self.mass_outside < _MAX_MISSED_FRACTION * below:
            # A Jacobian can lift the cells that are left out above the level.
            index, heights = self._list_cells(
                below * (_MAX_MISSED_FRACTION if log_jacobian else _UNSORTED_FRACTION)
            )
            masses = heights * self.weigh_nodes(index)
            places = (
                [axis[at] for axis, at in zip(self.grid.axes, index, strict=True)] if log_jacobian else []
            )
        else:  # The heights at random draws have the same distribution (Hyndman 1996).
            drawn = self.draw()
            heights, masses = np.exp(to_host(self.logpdf(drawn))), np.full(_DRAWS, 1 / _DRAWS)  # synchronize
            places = list(to_host(drawn).T) if log_jacobian else []  # synchronize
        heights = heights * np.exp(log_jacobian(places)) if log_jacobian else heights
        order = np.argsort(-heights)
        return np.asarray(
            np.interp(probabilities, np.cumsum(masses[order]) - masses[order] / 2, heights[order])
        )

    def _list_cells(self, negligible: float) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """The nodes and their heights, but for low ones that hold less than `negligible` together."""
        grid, values = self.grid, to_host(self.values)  # synchronize
        nodes = np.flatnonzero(values >= negligible / np.prod(grid.high - grid.low))
        return np.unravel_index(nodes, grid.shape), values.ravel()[nodes].astype(np.float64)

    def weigh_nodes(self, index: tuple[np.ndarray, ...]) -> np.ndarray:
        """The volumes of their cells."""
        volumes = np.full(len(index[0]), np.prod(self.grid.step))
        for at, length in zip(index, self.grid.shape, strict=True):
            volumes[(at == 0) | (at == length - 1)] /= 2
        return volumes

    def marginal(self, axes: list[int]) -> "GridDensity":
        mixture, dimensions = self.mixture.marginal(axes), self.mixture.dimensions
        grid = self.grid.marginal(axes) if dimensions <= MAX_GRID_AXES else choose_grid(mixture, None)
        marginal = GridDensity(mixture, grid, "box" if self.method == "box" else "auto")
        if self._grid_holds_all_mass:
            values = self.values
            for axis in sorted(set(range(dimensions)) - set(axes), reverse=True):
                values = self.integrate(values, axis)
            marginal.values = namespace(values).permute_dims(values, tuple(map(sorted(axes).index, axes)))
        return marginal

    @property
    def _grid_holds_all_mass(self) -> bool:
        """Whether the grid holds all the mass of data that would be slow to read again."""
        is_fine = (
            self.mixture.dimensions <= MAX_GRID_AXES and self.interpolates and self.mixture.data.is_large
        )
        return is_fine and self.mass_outside < _NEGLIGIBLE_MASS

    def cdf(self, x: np.ndarray) -> np.ndarray:
        grid = self.grid
        on_grid = (x >= grid.low) & (x <= grid.high) & self.interpolates
        result, before = (x > grid.high).astype(np.float64), 0.0
        if not self._grid_holds_all_mass:
            exact = self.mixture.cdf(np.r_[x[~on_grid], grid.low])
            result[~on_grid], before = exact[:-1], exact[-1]
        if on_grid.any():
            from scipy.interpolate import PchipInterpolator

            area = PchipInterpolator(grid.axes[0] - grid.low, to_host(self.values)).antiderivative()
            result[on_grid] = np.minimum(before + area(x[on_grid] - grid.low), 1)
        return result
