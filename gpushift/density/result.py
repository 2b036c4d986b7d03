"""What `kde` returns."""

import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detached,
    moved_like,
    namespace,
    needs_gradient,
    scatter,
    to_host,
    widest_float,
    working_float,
)
from gpushift.backend.libraries import Array
from gpushift.density.grid import COARSE_ADVICE, COARSEST, RESOLVED, TOO_COARSE, Grid, check_size, choose_grid
from gpushift.density.mixture import Mixture
from gpushift.density.modes import PROBE, find_modes
from gpushift.density.smoothing import binned_density, smooth_checked
from gpushift.density.source import Bins
from gpushift.inputs.points import as_points
from gpushift.inputs.values import as_array, as_number, as_whole
from gpushift.ops import binning
from gpushift.ops.binning.portable import Lattice, covers, cubic, gather
from gpushift.ops.kernel_sum.portable import safe_log

_FEW_POINTS = 1024  # With no more than these, values at chosen points are always exact sums.
_DRAWS = 1 << 14
_QUICK_PAIRS = 1 << 26
_LEAST_SHARE = 2e-4  # Of the least trusted value. Below it the grid holds only the cut ends of kernels.


class Density:
    """A kernel density estimate: values on a grid, and a function of any point.

    Attributes
    ----------
    values
        The density at the nodes: ``values[i, j]`` is at ``(axes[0][i], axes[1][j])``. In more than three
        dimensions it is computed when first read.
    axes
        The nodes' coordinates, one float64 array for each axis.
    bandwidth
        A number, one number for each axis, or a matrix. Passing it to `kde` gives the same estimate.
    mass_outside
        The share of the mass that lies beyond the grid.
    kernel, method, ndim
        The kernel's name, the method that was used, and the number of dimensions.

    Examples
    --------
    >>> import gpushift as gs
    >>> density = gs.kde([0.0, 0.2, 5.0], 0.5)
    >>> density.modes().round(2).tolist()
    [[0.1], [5.0]]
    >>> density([0.1, 100.0]).round(3).tolist()
    [0.521, 0.0]
    """

    def __init__(
        self,
        mixture: Mixture,
        grid: Grid,
        method: str,
        like: Array,
        flat: bool = False,
        bins: Bins | None = None,
    ) -> None:
        self._mixture, self._grid, self._like, self._flat = mixture, grid, like, flat
        self.kernel, self.ndim = mixture.kernel.name, mixture.dimensions
        self._resolution = grid.resolution(mixture)
        self.method = self._chosen_method() if method == "auto" else method
        if bins is not None:
            self._values = smooth_checked(bins, mixture, grid, self.method, mixture.source.total)

    def _chosen_method(self) -> str:
        mixture = self._mixture
        pairs = mixture.source.count * mixture.image_count * math.prod(map(float, self._grid.shape))
        is_cheap = self._has_few_points and pairs <= (1 << 21 if mixture.kernel.is_gaussian else 1 << 24)
        return "exact" if self.ndim > 3 or (is_cheap and self._resolution >= RESOLVED) else "fft"

    @property
    def _has_few_points(self) -> bool:
        source = self._mixture.source
        return (
            source.is_raw and source.count <= _FEW_POINTS and source.count * self._mixture.image_count <= 1e4
        )

    @property
    def _points(self) -> Array:
        return self._mixture.source.points

    def _given_back(self, array: Array, narrow: bool = True) -> Array:
        array = array if needs_gradient(array) else moved_like(array, self._like)
        is_single = narrow and working_float(self._like) == namespace(self._like).float32
        return cast(array, namespace(array).float32) if is_single else array

    @cached_property
    def _values(self) -> Array:
        """The values in the widest float, beside the points."""
        grid, mixture = self._grid, self._mixture
        check_size(grid.shape)
        mixture.source.check_unchanged()
        if self.method != "exact":
            return binned_density(mixture, grid, self.method)
        xp, nodes, parts = namespace(self._points), math.prod(grid.shape), []
        for start in range(0, nodes, 1 << 20):
            index = np.unravel_index(np.arange(start, min(start + (1 << 20), nodes)), grid.shape)
            queries = np.stack([axis[at] for axis, at in zip(grid.axes, index, strict=True)], axis=1)
            parts.append(xp.exp(mixture.log(moved_like(queries, self._points))))
        return xp.reshape(xp.concat(parts), grid.shape)

    @cached_property
    def values(self) -> Array:
        values = self._given_back(self._values)
        if self._resolution < COARSEST:
            axis = int(np.argmin(self._mixture.widths / self._grid.step))
            effect = "miss the peaks between nodes" if self.method == "exact" else "are averages over cells"
            warnings.warn(
                f"{TOO_COARSE}: on axis {axis} its step is {self._grid.step[axis]:.3g} and the kernel's "
                f"standard deviation {self._mixture.widths[axis]:.3g}, so the values {effect}. "
                f"{COARSE_ADVICE}",
                stacklevel=6,
            )
        return values

    @cached_property
    def axes(self) -> tuple[Array, ...]:
        return tuple(self._given_back(axis, narrow=False) for axis in self._grid.axes)

    @property
    def bandwidth(self) -> Any:
        value = self._mixture.bandwidth.value
        return value if isinstance(value, float) else self._given_back(np.array(value), narrow=False)

    @property
    def factors(self) -> Array | None:
        """With ``adaptive=True``, what each point's bandwidth is multiplied by."""
        return None if self._mixture.factors is None else self._given_back(self._mixture.factors)

    @cached_property
    def mass_outside(self) -> float:
        grid, mixture = self._grid, self._mixture
        if self.ndim > 3:
            drawn = to_host(mixture.sample(_DRAWS, np.random.default_rng(0)))  # synchronize
            return float(((drawn < grid.low) | (drawn > grid.high)).any(axis=1).mean())
        # Values at single points add up to the mass only if they resolve a smooth kernel.
        adds_up = self.method == "box" or (mixture.kernel.is_gaussian and self._resolution >= 1)
        rebins = not adds_up and mixture.source.is_unchanged()
        values = binned_density(mixture, grid, "fft", refine=False) if rebins else self._values
        return min(max(1 - float(self._cell_masses(values).sum()), 0.0), 1.0)

    def _cell_masses(self, values: Array) -> np.ndarray:
        masses = to_host(values).astype(np.float64) * np.prod(self._grid.step)  # synchronize
        for axis in range(self.ndim):
            np.moveaxis(masses, axis, 0)[[0, -1]] /= 2
        return masses

    def __call__(self, points: Any) -> Array:
        """The density at points of shape (..., d), on the grid or off it. In one dimension, of any shape."""
        queries, shape = self._as_queries(points)
        xp = namespace(queries)
        return self._given_back(xp.reshape(xp.exp(self._log(queries, relative=False)), shape))

    def log(self, points: Any) -> Array:
        """The logarithm of the density, which stays right where the density itself rounds to 0."""
        queries, shape = self._as_queries(points)
        return self._given_back(namespace(queries).reshape(self._log(queries), shape))

    def _as_queries(self, points: Any) -> tuple[Array, tuple[int, ...]]:
        given = as_array(points, "points")
        shape = tuple(given.shape)
        if shape[-1:] == (self.ndim,) and (self.ndim > 1 or len(shape) > 1):
            shape = shape[:-1]
        elif self.ndim > 1:
            raise ValueError(f"points must have shape (..., {self.ndim}), like the data, not {shape}")
        table = namespace(given).reshape(given, (math.prod(shape), self.ndim))
        queries = as_points(table, dimensions=self.ndim)[0]
        queries = queries if needs_gradient(queries) else moved_like(queries, self._points)
        return cast(queries, widest_float(queries)), shape

    @property
    def _interpolates(self) -> bool:
        if self.method == "exact" or min(self._grid.shape) < 4 or self._resolution < 0.99 * RESOLVED:
            return False
        return self.method == "box" or not self._has_few_points

    def _log(self, queries: Array, relative: bool = True) -> Array:
        """Interpolated where the grid can be trusted, and an exact sum elsewhere.

        The grid's lowest values are right only as a share of the peak. Unless the error must be small
        `relative` to the value, they stand in for sums that would be slow or whose data is gone.
        """
        xp, domain = namespace(queries), self._mixture.domain
        if not queries.shape[0]:
            return queries[:, 0]
        queries = domain.folded(queries, ("periodic",))
        if self._interpolates:
            logs, trusted = self._interpolated(queries)
            if not relative and not self._can_sum(int(xp.count_nonzero(~trusted))):  # synchronize
                trusted = covers(queries, self._lattice)
            rest = xp.nonzero(~trusted)[0]  # synchronize
            if rest.shape[0]:
                exact = self._mixture.log(xp.take(queries, rest, axis=0))
                logs = scatter(xp.where(trusted, logs, xp.zeros_like(logs)), rest, exact)
        else:
            logs = self._mixture.log(queries)
        if "reflect" not in domain.boundaries:
            return logs
        walls = domain.walls_only
        inside = (queries >= moved_like(walls.low, queries)) & (queries <= moved_like(walls.high, queries))
        return xp.where(xp.all(inside, axis=1), logs, xp.full_like(logs, -math.inf))

    def _can_sum(self, queries: int) -> bool:
        source = self._mixture.source
        return queries * source.count <= _QUICK_PAIRS and source.is_unchanged()

    @cached_property
    def _table(self) -> tuple[Array, float, bool]:
        """What to interpolate, above 0 where trusted; the density at that 0; and whether it is in logs."""
        xp, values = namespace(self._values), self._values
        in_logs = math.isinf(self._mixture.kernel.support) and self.method != "box"
        floor = max(float(xp.max(detached(values))), 1e-300) * (1e-5 if in_logs else 1e-2)  # synchronize
        return (
            (xp.log(xp.clip(values / floor, _LEAST_SHARE / 2, None)) if in_logs else values / floor - 1),
            floor,
            in_logs,
        )

    @cached_property
    def _lattice(self) -> Lattice:
        """The grid, with its step stretched by a hair so that the last node counts as inside."""
        grid = self._grid
        return Lattice(tuple(grid.low.tolist()), tuple((grid.step * (1 + 1e-13)).tolist()), grid.shape)

    def _interpolated(self, queries: Array) -> tuple[Array, Array]:
        (table, floor, in_logs), lattice = self._table, self._lattice
        table = moved_like(table, queries)
        if needs_gradient(queries) or needs_gradient(table):
            found = gather(queries, table, lattice, cubic)
        else:
            found = binning.interpolate_cubic(queries, table, lattice)
        xp = namespace(found)
        if in_logs:
            logs = xp.where(found > math.log(_LEAST_SHARE), found, xp.full_like(found, -math.inf))
        else:
            logs = safe_log(found + 1)
        return logs + math.log(floor), found > 0

    def modes(self, min_height: float | None = None) -> Array:
        """The local maxima within the grid as an array of shape (k, d), highest first.

        They are located more finely than the grid. By default, a mode below a tenth of the highest is left
        out if a few points could have made it by chance. With `min_height`, every mode down to that share
        of the highest is given.
        """
        if min_height is not None:
            min_height = as_number(min_height, "min_height", 0, 1)
        grid, walls = self._grid, self._mixture.domain.walls_only

        def log(points: np.ndarray) -> np.ndarray:
            queries = moved_like(points, self._points)
            if not self._interpolates:
                return to_host(self._log(queries)).astype(np.float64)  # synchronize
            # Exact sums would read all the data at every step, and the grid is enough to find a top.
            on_grid = ((points >= grid.low) & (points <= grid.high)).all(axis=1)
            return np.where(on_grid, to_host(self._interpolated(queries)[0]), -np.inf)  # synchronize

        values = to_host(self._values) if self.ndim <= 3 else None  # synchronize
        modes = find_modes(self._mixture, grid, values, log, min_height, self._interpolates)
        # A climb that ends beyond an open edge, or that the edge stopped, has found no mode of this grid.
        edge = PROBE * self._mixture.widths * self._interpolates - 1e-9 * (grid.high - grid.low)
        above = (modes >= grid.low + edge) | np.isfinite(walls.low)
        below = (modes <= grid.high - edge) | np.isfinite(walls.high)
        return self._given_back(modes[(above & below).all(axis=1)], narrow=False)

    def levels(self, probabilities: Any) -> Array:
        """For each probability, the density above which that share of the mass lies.

        The region where the density is at least the level is the smallest that holds the share.
        """
        shares = to_host(as_array(probabilities, "probabilities")).astype(np.float64)
        if not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"probabilities must lie between 0 and 1, not {shares.tolist()}")
        if self.ndim <= 3 and self._resolution >= COARSEST and self._holds_regions(shares.max(initial=0)):
            heights, masses = to_host(self._values).ravel(), self._cell_masses(self._values).ravel()
        else:  # The heights at random draws have the same distribution (Hyndman 1996).
            drawn = detached(self._mixture.sample(_DRAWS, np.random.default_rng(0)))
            heights, masses = np.exp(to_host(self._log(drawn))), np.full(_DRAWS, 1 / _DRAWS)  # synchronize
        order = np.argsort(-heights)
        above = np.cumsum(masses[order]) - masses[order] / 2
        return self._given_back(np.asarray(np.interp(shares, above, heights[order])))

    def _holds_regions(self, share: float) -> bool:
        return self.mass_outside < 0.02 * (1 - share)

    def contours(self, probabilities: Any) -> list[list[np.ndarray]]:
        """In two dimensions, the outlines of each highest-density region, as host arrays of shape (m, 2)."""
        from gpushift.plotting.density import contour_lines

        if self.ndim != 2:
            raise ValueError(f"contours need two dimensions, not {self.ndim}: take a marginal")
        levels = np.atleast_1d(to_host(self.levels(probabilities)))
        return contour_lines(self._grid.axes, to_host(self._values), levels)  # synchronize

    def marginal(self, axes: Any) -> "Density":
        """The density of the chosen axis or axes alone. Mass beyond the grid on the other axes is in it."""
        listed = list(axes) if np.ndim(axes) else [axes]
        kept = [as_whole(axis, "axis", -self.ndim, self.ndim - 1) % self.ndim for axis in listed]
        if not kept or len(set(kept)) < len(kept):
            raise ValueError(f"axes must name at least one axis, and none twice, not {axes!r}")
        mixture = self._mixture.marginal(kept)
        grid = self._grid.along(kept) if self.ndim <= 3 else choose_grid(mixture, None)
        method = "auto" if self.method != "box" else "box"
        marginal = Density(mixture, grid, method, self._like, flat=len(kept) == 1)
        if self._stands_for_data:
            values, xp = self._values, namespace(self._values)
            for axis in sorted(set(range(self.ndim)) - set(kept), reverse=True):
                lines = xp.moveaxis(values, axis, 0)
                ends = (lines[0, ...] + lines[-1, ...]) / 2
                values = (xp.sum(lines, axis=0) - ends) * float(self._grid.step[axis])
            marginal._values = xp.permute_dims(values, tuple(map(sorted(kept).index, kept)))
        return marginal

    @property
    def _stands_for_data(self) -> bool:
        """Whether the grid holds all the mass of data that would be slow to read again."""
        is_fine = self.ndim <= 3 and self._interpolates and self._mixture.source.is_large
        return is_fine and self.mass_outside < 1e-6

    def cdf(self, points: Any) -> Array:
        """In one dimension, the mass at or below each point."""
        if self.ndim != 1:
            raise ValueError(f"cdf needs one dimension, not {self.ndim}: take a marginal")
        queries, shape = self._as_queries(points)
        x, grid = to_host(queries[:, 0]).astype(np.float64), self._grid  # synchronize
        on_grid = (x >= grid.low) & (x <= grid.high) & self._interpolates
        result, before = (x > grid.high).astype(np.float64), 0.0
        if not self._stands_for_data:
            exact = self._mixture.cdf(np.r_[x[~on_grid], grid.low])
            result[~on_grid], before = exact[:-1], exact[-1]
        if on_grid.any():
            from scipy.interpolate import PchipInterpolator

            area = PchipInterpolator(grid.axes[0] - grid.low, to_host(self._values)).antiderivative()
            result[on_grid] = np.minimum(before + area(x[on_grid] - grid.low), 1)
        return self._given_back(result.reshape(shape))

    def sample(self, count: int, seed: Any = 0) -> Array:
        """Draw points of shape (count, d), or (count,) if the data had that shape.

        `seed` is a number, a NumPy generator, or None for a fresh one.
        """
        drawn = self._mixture.sample(as_whole(count, "count"), np.random.default_rng(seed))
        return self._given_back(drawn[:, 0] if self._flat else drawn)

    def plot(self, ax: Any = None, *, labels: Any = None, probabilities: Any = (0.5, 0.95)) -> Any:
        """Draw the density with its highest-density regions and main modes, and return the axes.

        `ax` is a Matplotlib axes or figure. In three or more dimensions this draws the marginals of each
        pair of the first six axes, and returns an array of axes.
        """
        from gpushift.plotting import density as drawing

        def picture(density: Density) -> drawing.Picture:
            found = (density.values, density.levels(np.atleast_1d(probabilities)), density.modes())
            values, levels, modes = map(to_host, found)  # synchronize
            view = density._view(values >= min(levels.min(), float(density.levels(0.95))), modes)
            return drawing.Picture(
                density._grid.axes, values, np.atleast_1d(probabilities), levels, modes, view
            )

        names = [f"axis {axis}" for axis in range(self.ndim)] if labels is None else list(map(str, labels))
        if len(names) != self.ndim:
            raise ValueError(f"labels must name each of the {self.ndim} axes, not {len(names)}")
        if self.ndim <= 2:
            return drawing.draw(ax, picture(self), names)
        return drawing.draw_pairs(ax, lambda axes: picture(self.marginal(axes)), names[:6])

    def _view(self, is_drawn: np.ndarray, modes: np.ndarray) -> list[tuple[float, float]]:
        """The grid's ends, or less where long tails would squeeze what is drawn. Given bounds are kept."""
        grid, domain = self._grid, self._mixture.domain
        if not is_drawn.any():
            return list(zip(grid.low, grid.high, strict=True))
        drawn = np.r_[grid.low + np.argwhere(is_drawn) * grid.step, modes]
        room = np.ptp(drawn, axis=0) / 2 + self._mixture.margins
        low, high = domain.fitted(drawn.min(axis=0), drawn.max(axis=0), room)
        return list(zip(np.maximum(low, grid.low), np.minimum(high, grid.high), strict=True))

    def __repr__(self) -> str:
        shape = " × ".join(map(str, self._grid.shape)) if self.ndim <= 3 else f"{self.ndim} axes"
        width = np.array2string(np.asarray(self._mixture.bandwidth.value), precision=4, threshold=9)
        return f"<Density on {shape}, {self.kernel} kernel, bandwidth {' '.join(width.split())}>"
