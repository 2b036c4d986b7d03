"""What `kde` returns."""

import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    cast,
    move_like,
    namespace,
    needs_gradient,
    to_host,
    widest_float,
    working_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.points import as_points
from gpushift.core.values import as_array, as_integer, as_number
from gpushift.density.grid import COARSE_ADVICE, COARSEST, TOO_COARSE
from gpushift.density.surface import Surface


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

    def __init__(self, surface: Surface, like: Array, flat: bool = False) -> None:
        self._surface, self._mixture, self._grid = surface, surface.mixture, surface.grid
        self._like, self._flat = zeros((0,), like.dtype, like), flat
        self.kernel, self.method, self.ndim = self._mixture.kernel.name, surface.method, len(self._grid.shape)

    def _given_back(self, array: Array, narrow: bool = True) -> Array:
        array = array if needs_gradient(array) else move_like(array, self._like)
        return cast(array, namespace(array).float32) if narrow and self._is_single else array

    @property
    def _is_single(self) -> bool:
        return working_float(self._like) == namespace(self._like).float32

    @cached_property
    def values(self) -> Array:
        values = self._given_back(self._surface.values)
        if self._surface.resolution < COARSEST:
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

    @property
    def mass_outside(self) -> float:
        return self._surface.mass_outside

    def __call__(self, points: Any) -> Array:
        """The density at points of shape (..., d), on the grid or off it. In one dimension, of any shape."""
        queries, shape = self._as_queries(points)
        xp, logs = namespace(queries), self._surface.log(queries, relative=False, single=self._is_single)
        return self._given_back(xp.reshape(xp.exp(logs), shape))

    def log(self, points: Any) -> Array:
        """The logarithm of the density, which stays right where the density itself rounds to 0."""
        queries, shape = self._as_queries(points)
        logs = self._surface.log(queries, single=self._is_single)
        return self._given_back(namespace(queries).reshape(logs, shape))

    def _as_queries(self, points: Any) -> tuple[Array, tuple[int, ...]]:
        given = as_array(points, "points")
        shape = tuple(given.shape)
        if shape[-1:] == (self.ndim,) and (self.ndim > 1 or len(shape) > 1):
            shape = shape[:-1]
        elif self.ndim > 1:
            raise ValueError(f"points must have shape (..., {self.ndim}), like the data, not {shape}")
        table = namespace(given).reshape(given, (math.prod(shape), self.ndim))
        queries = as_points(table, dimensions=self.ndim)[0]
        queries = queries if needs_gradient(queries) else move_like(queries, self._mixture.source.like)
        return cast(queries, widest_float(queries)), shape

    def modes(self, min_height: float | None = None) -> Array:
        """The local maxima within the grid as an array of shape (k, d), highest first.

        They are located more finely than the grid. By default, a mode below a tenth of the highest is left
        out if a few points could have made it by chance. With `min_height`, modes are given down to
        that share of the highest.
        """
        if min_height is not None:
            min_height = as_number(min_height, "min_height", 0, 1)
        return self._given_back(self._surface.modes(min_height), narrow=False)

    def levels(self, probabilities: Any) -> Array:
        """For each probability, the density above which that share of the mass lies.

        The region where the density is at least the level is the smallest that holds the share.
        """
        shares = to_host(as_array(probabilities, "probabilities")).astype(np.float64)
        if not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"probabilities must lie between 0 and 1, not {shares.tolist()}")
        return self._given_back(self._surface.levels(shares))

    def contours(self, probabilities: Any) -> list[list[np.ndarray]]:
        """In two dimensions, the outlines of each highest-density region, as host arrays of shape (m, 2)."""
        from gpushift.plotting.density import contour_lines

        if self.ndim != 2:
            raise ValueError(f"contours need two dimensions, not {self.ndim}: take a marginal")
        levels = np.atleast_1d(to_host(self.levels(probabilities)))
        return contour_lines(self._grid.axes, to_host(self._surface.values), levels)  # synchronize

    def marginal(self, axes: Any) -> "Density":
        """The density of the chosen axis or axes alone. Mass beyond the grid on the other axes is in it."""
        listed = list(axes) if np.ndim(axes) else [axes]
        kept = [as_integer(axis, "axis", -self.ndim, self.ndim - 1) % self.ndim for axis in listed]
        if not kept or len(set(kept)) < len(kept):
            raise ValueError(f"axes must name at least one axis, and none twice, not {axes!r}")
        return Density(self._surface.marginal(kept), self._like, flat=len(kept) == 1)

    def cdf(self, points: Any) -> Array:
        """In one dimension, the mass at or below each point."""
        if self.ndim != 1:
            raise ValueError(f"cdf needs one dimension, not {self.ndim}: take a marginal")
        queries, shape = self._as_queries(points)
        x = to_host(queries[:, 0]).astype(np.float64)  # synchronize
        return self._given_back(self._surface.cdf(x).reshape(shape))

    def sample(self, count: int, seed: Any = 0) -> Array:
        """Draw points of shape (count, d), or (count,) if the data had that shape.

        `seed` is a number, a NumPy generator, or None for a fresh one.
        """
        drawn = self._mixture.sample(as_integer(count, "count"), np.random.default_rng(seed))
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
