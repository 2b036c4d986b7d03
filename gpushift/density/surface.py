"""A mixture with its values on a grid: read from the grid where that can be trusted, and else summed."""

import math
from functools import cached_property

import numpy as np

from gpushift.backend.arrays import detach, move_like, namespace, needs_gradient, scatter, to_host
from gpushift.backend.libraries import Array
from gpushift.density.grid import COARSEST, RESOLVED, Grid, check_size, choose_grid
from gpushift.density.mixture import Mixture
from gpushift.density.modes import PROBE, find_modes
from gpushift.density.smoothing import binned_density
from gpushift.ops import binning
from gpushift.ops.binning import Lattice
from gpushift.ops.kernel_sum import safe_log

_FEW_POINTS = 1024  # With no more than these, values at chosen points are always exact sums.
_DRAWS = 1 << 14
_QUICK_PAIRS = 1 << 26
_MIN_SHARE = 2e-4  # Of the least trusted value. Below it the grid holds only the cut ends of kernels.


class Surface:
    """Takes checked arguments. Arrays are of the widest float, beside the points or on the host."""

    def __init__(self, mixture: Mixture, grid: Grid, method: str) -> None:
        self.mixture, self.grid, self.resolution = mixture, grid, grid.resolution(mixture)
        self.method = self._chosen_method() if method == "auto" else method

    def _chosen_method(self) -> str:
        mixture = self.mixture
        pairs = mixture.source.count * mixture.image_count * math.prod(map(float, self.grid.shape))
        is_cheap = self._has_few_points and pairs <= (1 << 21 if mixture.kernel.is_gaussian else 1 << 24)
        return "exact" if mixture.dimensions > 3 or (is_cheap and self.resolution >= RESOLVED) else "fft"

    @property
    def _has_few_points(self) -> bool:
        source = self.mixture.source
        return source.is_raw and source.count <= min(_FEW_POINTS, 1e4 / self.mixture.image_count)

    @cached_property
    def values(self) -> Array:
        check_size(self.grid.shape)
        if self.method == "exact":
            return self.mixture.on_grid(self.grid.axes)
        return binned_density(self.mixture, self.grid, self.method)

    @cached_property
    def mass_outside(self) -> float:
        grid, mixture = self.grid, self.mixture
        if mixture.dimensions > 3:
            drawn = to_host(self._draws())  # synchronize
            return float(((drawn < grid.low) | (drawn > grid.high)).any(axis=1).mean())
        # Values at single points add up to the mass only if they resolve a smooth kernel.
        adds_up = self.method == "box" or (mixture.kernel.is_gaussian and self.resolution >= 1)
        values = self.values if adds_up else binned_density(mixture, grid, "fft", refine=False)
        for axis in reversed(range(mixture.dimensions)):
            values = self._integrated(detach(values), axis)
        return min(max(1 - float(values), 0.0), 1.0)  # synchronize

    def _integrated(self, values: Array, axis: int) -> Array:
        xp = namespace(values)
        lines = xp.moveaxis(values, axis, 0)
        return (xp.sum(lines, axis=0) - (lines[0, ...] + lines[-1, ...]) / 2) * float(self.grid.step[axis])

    def _draws(self) -> Array:
        return detach(self.mixture.sample(_DRAWS, np.random.default_rng(0)))

    @property
    def _interpolates(self) -> bool:
        if self.method == "exact" or min(self.grid.shape) < 4 or self.resolution < 0.99 * RESOLVED:
            return False
        return self.method == "box" or not self._has_few_points

    def log(self, queries: Array, relative: bool = True, single: bool = False) -> Array:
        """Interpolated where the grid can be trusted, and a sum of kernels elsewhere.

        The grid's lowest values are right only as a share of the peak. Unless the error must be small
        `relative` to the value, they stand in for sums that would be slow. `single` allows the errors
        of float32.
        """
        xp, domain = namespace(queries), self.mixture.domain
        if not queries.shape[0]:
            return queries[:, 0]
        queries = domain.folded(queries, ("periodic",))
        if self._interpolates:
            logs, trusted = self._interpolated(queries)
            rest = xp.nonzero(~trusted)[0]  # synchronize
            if not relative and rest.shape[0] * self.mixture.source.count > _QUICK_PAIRS:
                trusted = binning.covers(queries, self._lattice)
                rest = xp.nonzero(~trusted)[0]  # synchronize
            if rest.shape[0]:
                exact = self.mixture.log(xp.take(queries, rest, axis=0), single)
                logs = scatter(xp.where(trusted, logs, xp.zeros_like(logs)), rest, exact)
        else:
            logs = self.mixture.log(queries, single)
        if "reflect" not in domain.boundaries:
            return logs
        walls = domain.walls_only
        inside = (queries >= move_like(walls.low, queries)) & (queries <= move_like(walls.high, queries))
        return xp.where(xp.all(inside, axis=1), logs, xp.full_like(logs, -math.inf))

    @cached_property
    def _table(self) -> tuple[Array, float, bool]:
        """What to interpolate, above 0 where trusted; the density at that 0; and whether it is in logs."""
        xp, values = namespace(self.values), self.values
        in_logs = math.isinf(self.mixture.kernel.support) and self.method != "box"
        floor = max(float(xp.max(detach(values))), 1e-300) * (1e-5 if in_logs else 1e-2)  # synchronize
        table = xp.log(xp.clip(values / floor, _MIN_SHARE / 2, None)) if in_logs else values / floor - 1
        return table, floor, in_logs

    @cached_property
    def _lattice(self) -> Lattice:
        """The grid, with its step stretched by a hair so that the last node counts as inside."""
        grid = self.grid
        return Lattice(tuple(grid.low.tolist()), tuple((grid.step * (1 + 1e-13)).tolist()), grid.shape)

    def _interpolated(self, queries: Array) -> tuple[Array, Array]:
        (table, floor, in_logs), lattice = self._table, self._lattice
        table = move_like(table, queries)
        if needs_gradient(queries) or needs_gradient(table):
            found = binning.portable.interpolate_cubic(queries, table, lattice)
        else:
            found = binning.interpolate_cubic(queries, table, lattice)
        xp = namespace(found)
        if in_logs:
            logs = xp.where(found > math.log(_MIN_SHARE), found, xp.full_like(found, -math.inf))
        else:
            logs = safe_log(found + 1)
        return logs + math.log(floor), found > 0

    def modes(self, min_height: float | None) -> np.ndarray:
        grid, mixture, walls = self.grid, self.mixture, self.mixture.domain.walls_only

        def log(points: np.ndarray) -> np.ndarray:
            queries = move_like(points, mixture.source.like)
            if not self._interpolates:
                return to_host(self.log(queries)).astype(np.float64)  # synchronize
            # Exact sums would read all the data at every step, and the grid is enough to find a top.
            on_grid = ((points >= grid.low) & (points <= grid.high)).all(axis=1)
            return np.where(on_grid, to_host(self._interpolated(queries)[0]), -np.inf)  # synchronize

        values = to_host(self.values) if mixture.dimensions <= 3 else None  # synchronize
        modes = find_modes(mixture, grid, values, log, min_height, self._interpolates)
        # A climb that ends beyond an open edge, or that the edge stopped, has found no mode of this grid.
        edge = PROBE * mixture.widths * self._interpolates - 1e-9 * (grid.high - grid.low)
        above = (modes >= grid.low + edge) | np.isfinite(walls.low)
        below = (modes <= grid.high - edge) | np.isfinite(walls.high)
        return modes[(above & below).all(axis=1)]

    def levels(self, shares: np.ndarray) -> np.ndarray:
        is_fine = self.mixture.dimensions <= 3 and self.resolution >= COARSEST
        if is_fine and self.mass_outside < 0.02 * (1 - shares.max(initial=0)):
            heights, masses = self._cells_above((1 - shares.max(initial=0)) / 4)
        else:  # The heights at random draws have the same distribution (Hyndman 1996).
            heights = np.exp(to_host(self.log(self._draws())))  # synchronize
            masses = np.full(_DRAWS, 1 / _DRAWS)
        order = np.argsort(-heights)
        return np.asarray(np.interp(shares, np.cumsum(masses[order]) - masses[order] / 2, heights[order]))

    def _cells_above(self, spare: float) -> tuple[np.ndarray, np.ndarray]:
        """The heights and masses of the cells, but for low ones that hold less than `spare` together."""
        grid, values = self.grid, to_host(self.values)  # synchronize
        nodes = np.flatnonzero(values >= spare / np.prod(grid.high - grid.low))
        heights = values.ravel()[nodes].astype(np.float64)
        masses = heights * np.prod(grid.step)
        for index, length in zip(np.unravel_index(nodes, grid.shape), grid.shape, strict=True):
            masses[(index == 0) | (index == length - 1)] /= 2
        return heights, masses

    def marginal(self, axes: list[int]) -> "Surface":
        mixture, dimensions = self.mixture.marginal(axes), self.mixture.dimensions
        grid = self.grid.along(axes) if dimensions <= 3 else choose_grid(mixture, None)
        marginal = Surface(mixture, grid, "box" if self.method == "box" else "auto")
        if self._stands_for_data:
            values = self.values
            for axis in sorted(set(range(dimensions)) - set(axes), reverse=True):
                values = self._integrated(values, axis)
            marginal.values = namespace(values).permute_dims(values, tuple(map(sorted(axes).index, axes)))
        return marginal

    @property
    def _stands_for_data(self) -> bool:
        """Whether the grid holds all the mass of data that would be slow to read again."""
        is_fine = self.mixture.dimensions <= 3 and self._interpolates and self.mixture.source.is_large
        return is_fine and self.mass_outside < 1e-6

    def cdf(self, x: np.ndarray) -> np.ndarray:
        grid = self.grid
        on_grid = (x >= grid.low) & (x <= grid.high) & self._interpolates
        result, before = (x > grid.high).astype(np.float64), 0.0
        if not self._stands_for_data:
            exact = self.mixture.cdf(np.r_[x[~on_grid], grid.low])
            result[~on_grid], before = exact[:-1], exact[-1]
        if on_grid.any():
            from scipy.interpolate import PchipInterpolator

            area = PchipInterpolator(grid.axes[0] - grid.low, to_host(self.values)).antiderivative()
            result[on_grid] = np.minimum(before + area(x[on_grid] - grid.low), 1)
        return result
