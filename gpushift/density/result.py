"""What `kde` returns."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Self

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
from gpushift.core.points import as_table, check_finite
from gpushift.core.values import as_array, as_integer, as_number, is_sequence
from gpushift.density.binned import compress
from gpushift.density.grid import COARSE_ADVICE, MAX_GRID_AXES, MIN_RESOLUTION, TOO_COARSE
from gpushift.density.grid_density import GridDensity
from gpushift.density.state import (
    grid_from_state,
    grid_to_state,
    mixture_from_state,
    mixture_to_state,
    place_wide,
    precision_from_state,
    precision_to_state,
)
from gpushift.storage.state import State, Stored

if TYPE_CHECKING:
    import pandas
    import polars
    import xarray

    from gpushift.plotting.density import Axes, FigureBase

Probabilities = float | Sequence[float] | Array

_MAX_PLOTTED_AXES = 6
_MIN_MASS_IN_VIEW = 0.95


class Density(Stored):
    """A kernel density estimate: values on a grid, and a function of any point.

    Attributes
    ----------
    values : array
        The density at the nodes: ``values[i, j]`` is at ``(axes[0][i], axes[1][j])``. In more than three
        dimensions it is computed when first read.
    axes : tuple of arrays
        The nodes' coordinates along each axis, in float64.
    bandwidth : float or array of shape (d,) or (d, d)
        Passing it to `kde` gives the same estimate.
    factors : array of shape (n,) or None
        With `adaptive`, what each point's bandwidth is multiplied by.
    mass_outside : float
        The fraction of the mass that lies beyond the grid.
    kernel, method : str
        The kernel's name, and the method that was used.
    columns : list of str or None
        The axes' names, if the points had any.
    ndim : int
        The number of dimensions.

    Examples
    --------
    >>> import gpushift as gs
    >>> density = gs.kde([0.0, 0.2, 5.0], 0.5)
    >>> density.modes().round(2).tolist()
    [[0.1], [5.0]]
    >>> density([0.1, 100.0]).round(3).tolist()
    [0.521, 0.0]
    """

    columns: list[str] | None = None

    def __init__(self, estimate: GridDensity, like: Array, is_flat: bool = False) -> None:
        self._estimate, self._mixture, self._grid = estimate, estimate.mixture, estimate.grid
        self._like, self._is_flat = zeros((0,), like.dtype, like), is_flat
        self.kernel, self.method, self.ndim = (
            self._mixture.kernel.name,
            estimate.method,
            len(self._grid.shape),
        )

    def _to_result(self, array: Array, narrow: bool = True) -> Array:
        array = array if needs_gradient(array) else move_like(array, self._like)
        return cast(array, namespace(array).float32) if narrow and self._is_single else array

    @property
    def _is_single(self) -> bool:
        return working_float(self._like) == namespace(self._like).float32

    @cached_property
    def values(self) -> Array:
        values = self._to_result(self._estimate.values)
        if self._estimate.resolution < MIN_RESOLUTION:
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
        return tuple(self._to_result(axis, narrow=False) for axis in self._grid.axes)

    @property
    def bandwidth(self) -> float | Array:
        value = self._mixture.bandwidth.value
        return value if isinstance(value, float) else self._to_result(np.array(value), narrow=False)

    @property
    def factors(self) -> Array | None:
        return None if self._mixture.factors is None else self._to_result(self._mixture.factors)

    @property
    def mass_outside(self) -> float:
        return self._estimate.mass_outside

    def __call__(self, points: Array) -> Array:
        """The density at any points, on the grid or off it.

        Parameters
        ----------
        points : array_like of shape (..., d)
            In one dimension, of any shape.

        Returns
        -------
        array of shape (...)
            On the estimate's device.
        """
        queries, shape = self._as_queries(points)
        xp, logs = namespace(queries), self._estimate.logpdf(queries, relative=False, single=self._is_single)
        return self._to_result(xp.reshape(xp.exp(logs), shape))

    def log(self, points: Array) -> Array:
        """The logarithm of the density, which stays right where the density itself rounds to 0.

        Parameters
        ----------
        points : array_like of shape (..., d)
            In one dimension, of any shape.

        Returns
        -------
        array of shape (...)
            −inf where the density is exactly 0.
        """
        queries, shape = self._as_queries(points)
        logs = self._estimate.logpdf(queries, single=self._is_single)
        return self._to_result(namespace(queries).reshape(logs, shape))

    def _as_queries(self, points: Array) -> tuple[Array, tuple[int, ...]]:
        given = as_array(points, "points")
        shape = tuple(given.shape)
        if shape[-1:] == (self.ndim,) and (self.ndim > 1 or len(shape) > 1):
            shape = shape[:-1]
        elif self.ndim > 1:
            raise ValueError(f"points must have shape (..., {self.ndim}), like the data, not {shape}")
        table = namespace(given).reshape(given, (math.prod(shape), self.ndim))
        queries = as_table(table, dimensions=self.ndim)[0]
        check_finite(queries)
        queries = queries if needs_gradient(queries) else move_like(queries, self._mixture.data.like)
        return cast(queries, widest_float(queries)), shape

    def modes(self, min_height: float | None = None) -> Array:
        """The local maxima within the grid, located more finely than it.

        Parameters
        ----------
        min_height : float, optional
            Give the modes down to this fraction of the highest. By default, a mode below a tenth of the
            highest is left out if a few points could have made it by chance.

        Returns
        -------
        array of shape (k, d)
            Highest first.
        """
        if min_height is not None:
            min_height = as_number(min_height, "min_height", 0, 1)
        return self._to_result(self._estimate.modes(min_height), narrow=False)

    def levels(self, probabilities: Probabilities) -> Array:
        """For each probability, the density above which that fraction of the mass lies.

        Parameters
        ----------
        probabilities : float or array_like
            Between 0 and 1.

        Returns
        -------
        array
            Of the same shape. Where the density is at least a level is the smallest region of that mass.
        """
        fractions = to_host(as_array(probabilities, "probabilities")).astype(np.float64)
        if not ((fractions > 0) & (fractions < 1)).all():
            raise ValueError(f"probabilities must lie between 0 and 1, not {fractions.tolist()}")
        return self._to_result(self._estimate.levels(fractions))

    def contours(self, probabilities: Probabilities) -> list[list[np.ndarray]]:
        """In two dimensions, the outlines of highest-density regions.

        Parameters
        ----------
        probabilities : float or array_like
            The mass of each region, between 0 and 1.

        Returns
        -------
        list of lists of numpy.ndarray
            For each probability, its lines, each of shape (m, 2).
        """
        from gpushift.plotting.density import contour_lines

        if self.ndim != 2:
            raise ValueError(f"contours need two dimensions, not {self.ndim}: take a marginal")
        levels = np.atleast_1d(to_host(self.levels(probabilities)))
        return contour_lines(self._grid.axes, to_host(self._estimate.values), levels)  # synchronize

    def marginal(self, axes: int | Sequence[int]) -> "Density":
        """The density of some axes alone.

        Parameters
        ----------
        axes : int or sequence of int
            Those to keep, in the order that the result has them.

        Returns
        -------
        Density
            It includes the mass beyond the grid on the other axes.
        """
        listed = list(axes) if is_sequence(axes) else [axes]  # type: ignore[arg-type]
        kept = [as_integer(axis, "axis", -self.ndim, self.ndim - 1) % self.ndim for axis in listed]
        if not kept or len(set(kept)) < len(kept):
            raise ValueError(f"axes must name at least one axis, and none twice, not {axes!r}")
        return Density(self._estimate.marginal(kept), self._like, is_flat=len(kept) == 1)

    def cdf(self, points: Array) -> Array:
        """In one dimension, the mass at or below each point.

        Parameters
        ----------
        points : array_like
            Of any shape.

        Returns
        -------
        array
            Of the same shape.
        """
        if self.ndim != 1:
            raise ValueError(f"cdf needs one dimension, not {self.ndim}: take a marginal")
        queries, shape = self._as_queries(points)
        x = to_host(queries[:, 0]).astype(np.float64)  # synchronize
        return self._to_result(self._estimate.cdf(x).reshape(shape))

    def sample(self, count: int, seed: int | np.random.Generator | None = 0) -> Array:
        """Draw points from the estimate.

        Parameters
        ----------
        count : int
            How many.
        seed : int, numpy.random.Generator or None
            None takes a fresh seed.

        Returns
        -------
        array of shape (count, d)
            Or (count,), if the data had shape (n,).
        """
        drawn = self._mixture.sample(as_integer(count, "count"), np.random.default_rng(seed))
        return self._to_result(drawn[:, 0] if self._is_flat else drawn)

    def to_xarray(self) -> "xarray.DataArray":
        """The grid's values with their coordinates, on the host.

        Returns
        -------
        xarray.DataArray
            Its dimensions have the columns' names, or else are ``axis_0``, ``axis_1``...
        """
        return import_module("gpushift.labeled.export").to_xarray(self)

    def to_frame(self) -> "pandas.DataFrame | polars.DataFrame":
        """The grid as a table with a row for each node, on the host.

        Returns
        -------
        pandas.DataFrame or polars.DataFrame
            The latter if the points were one. Columns: the axes, named as in `to_xarray`, and ``density``.
        """
        return import_module("gpushift.labeled.export").to_frame(self)

    def plot(
        self,
        ax: "Axes | FigureBase | None" = None,
        *,
        labels: Sequence[str] | None = None,
        probabilities: Probabilities = (0.5, 0.95),
    ) -> "Axes | np.ndarray":
        """Draw the density with its highest-density regions and main modes.

        In three or more dimensions this draws the marginals of each pair of the first six axes.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. Three or more dimensions need a figure. The default is a new one.
        labels : sequence of str, optional
            The name of each axis.
        probabilities : float or sequence of float
            The mass of each region to outline.

        Returns
        -------
        matplotlib Axes
            Or an array of them, in three or more dimensions.
        """
        from gpushift.plotting import density as drawing

        def picture(density: Density) -> drawing.DensityPicture:
            found = (density.values, density.levels(np.atleast_1d(probabilities)), density.modes())
            values, levels, modes = map(to_host, found)  # synchronize
            view = density._choose_view(
                values >= min(levels.min(), float(density.levels(_MIN_MASS_IN_VIEW))), modes
            )
            return drawing.DensityPicture(
                density._grid.axes, values, np.atleast_1d(probabilities), levels, modes, view
            )

        names = [f"axis {axis}" for axis in range(self.ndim)] if labels is None else list(map(str, labels))
        if len(names) != self.ndim:
            raise ValueError(f"labels must name each of the {self.ndim} axes, not {len(names)}")
        if self.ndim <= 2:
            return drawing.draw(ax, picture(self), names)
        return drawing.draw_pairs(ax, lambda axes: picture(self.marginal(axes)), names[:_MAX_PLOTTED_AXES])

    def _choose_view(self, is_drawn: np.ndarray, modes: np.ndarray) -> list[tuple[float, float]]:
        """The grid's ends, or less where long tails would squeeze what is drawn. Given bounds are kept."""
        grid, domain = self._grid, self._mixture.domain
        if not is_drawn.any():
            return list(zip(grid.low, grid.high, strict=True))
        drawn = np.r_[grid.low + np.argwhere(is_drawn) * grid.step, modes]
        margin = np.ptp(drawn, axis=0) / 2 + self._mixture.margins
        low, high = domain.fit_around(drawn.min(axis=0), drawn.max(axis=0), margin)
        return list(zip(np.maximum(low, grid.low), np.minimum(high, grid.high), strict=True))

    def _to_state(self) -> tuple[State, Array]:
        mixture = self._mixture
        if mixture.data.is_lazy:  # Store what `kde` keeps of as many points in memory.
            mixture = replace(mixture, data=compress(mixture, self._estimate.bin_once()))
        return {
            "mixture": mixture_to_state(mixture),
            "grid": grid_to_state(self._grid),
            "method": self.method,
            "values": vars(self._estimate).get("values"),  # Only if they have been computed.
            "precision": precision_to_state(self._like),
            "is_flat": self._is_flat,
        }, self._like

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        mixture, grid = mixture_from_state(state["mixture"], like), grid_from_state(state["grid"])
        estimate = GridDensity(mixture, grid, state["method"])
        density = cls(estimate, precision_from_state(state["precision"], like), state["is_flat"])
        if state["values"] is not None:
            estimate.values = place_wide(state["values"], like)
            density.values = density._to_result(estimate.values)  # Any warning of a coarse grid was given.
        return density

    def __repr__(self) -> str:
        shape = " × ".join(map(str, self._grid.shape)) if self.ndim <= MAX_GRID_AXES else f"{self.ndim} axes"
        width = np.array2string(np.asarray(self._mixture.bandwidth.value), precision=4, threshold=9)
        return f"<Density on {shape}, {self.kernel} kernel, bandwidth {' '.join(width.split())}>"
