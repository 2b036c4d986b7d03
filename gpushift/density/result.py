"""What `kde` returns."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from statistics import NormalDist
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
from gpushift.core.saddle_test import SIGNIFICANCE, as_significance
from gpushift.core.values import as_array, as_integer, as_number, is_sequence
from gpushift.density.binned import compress
from gpushift.density.grid import (
    COARSE_ADVICE,
    MAX_GRID_AXES,
    MIN_RESOLUTION,
    TOO_COARSE,
    ShapeLike,
    as_shape,
)
from gpushift.density.grid_density import GridDensity
from gpushift.density.sphere import SphereDensity
from gpushift.density.state import (
    grid_from_state,
    grid_to_state,
    mixture_from_state,
    mixture_to_state,
    place_wide,
    precision_from_state,
    precision_to_state,
    transform_from_state,
    transform_to_state,
)
from gpushift.density.transform import IDENTITY, AxisTransform
from gpushift.density.transformed import TransformedDensity
from gpushift.storage.state import State, Stored

if TYPE_CHECKING:
    import pandas
    import polars
    import xarray

    from gpushift.plotting.density import Axes, FigureBase

Probabilities = float | Sequence[float] | Array

_MAX_PLOTTED_AXES = 6
_FEW_POINTS = 20  # So few are not a sample to test: each was put there.


class Density(Stored):
    """A kernel density estimate: values on a grid, and a function of any point.

    Attributes
    ----------
    values : array
        The density at the nodes: ``values[i, j]`` is at ``(axes[0][i], axes[1][j])``. In more than three
        dimensions it is computed when first read.
    axes : tuple of arrays
        The nodes' coordinates along each axis, in float64. Along a transformed axis they are uneven, unless
        `shape` was given.
    bandwidth : float or array of shape (d,) or (d, d)
        In the transformed coordinates. Passing it and `transform` to `kde` gives the same estimate.
    transform : tuple or None
        Each axis's transform, if any has one or an edge. Its `name` is None, ``"log"`` or ``"asinh"``, the
        last for scale · asinh((x − center) / scale) with its `center` and `scale`. `low` and `high` are the
        edges that were found, or infinite.
    factors : array of shape (n,) or None
        With `adaptive`, what each point's bandwidth is multiplied by.
    mass_outside : float
        The fraction of the mass that lies beyond the grid.
    kernel, method, metric : str
        The names of those that were used.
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

    def __init__(self, estimate: TransformedDensity, like: Array, is_flat: bool, is_selected: bool) -> None:
        self._estimate, self._mixture = estimate, estimate.inner.mixture
        self._like, self._is_flat, self._is_selected = zeros((0,), like.dtype, like), is_flat, is_selected
        self.kernel, self.method, self.ndim = (
            self._mixture.kernel.name,
            estimate.inner.method,
            len(estimate.shape),
        )
        self.metric = self._mixture.metric

    def _to_result(self, array: Array, narrow: bool = True) -> Array:
        array = array if needs_gradient(array) else move_like(array, self._like)
        return cast(array, namespace(array).float32) if narrow and self._is_single else array

    @property
    def _is_single(self) -> bool:
        return working_float(self._like) == namespace(self._like).float32

    @cached_property
    def values(self) -> Array:
        values = self._to_result(self._estimate.values)
        axis, resolution = self._estimate.find_coarsest_axis()
        if resolution < MIN_RESOLUTION:
            effect = (
                "are averages over cells"
                if self._estimate.averages_coarse_cells
                else "miss the peaks between nodes"
            )
            warnings.warn(
                f"{TOO_COARSE}: on axis {axis} a step is {1 / resolution:.3g} times the kernel's standard "
                f"deviation, so the values {effect}. {COARSE_ADVICE}",
                stacklevel=6,
            )
        return values

    @cached_property
    def axes(self) -> tuple[Array, ...]:
        return tuple(self._to_result(axis.copy(), narrow=False) for axis in self._estimate.axes)

    @property
    def bandwidth(self) -> float | Array:
        value = self._estimate.bandwidth.value
        return value if isinstance(value, float) else self._to_result(np.array(value), narrow=False)

    @property
    def transform(self) -> tuple[AxisTransform, ...] | None:
        axes = self._estimate.transform.axes
        return None if all(axis == IDENTITY for axis in axes) else axes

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

    def modes(self, min_height: float | None = None, *, significance: float = SIGNIFICANCE) -> Array:
        """The modes that are more than chance, located more finely than the grid.

        Each local maximum is tested against the saddle between it and a higher one, whatever its height.
        With a given bandwidth and at most 20 points, every maximum counts.

        Parameters
        ----------
        min_height : float, optional
            In place of the test, give the maxima within the grid down to this fraction of the highest.
        significance : float
            About the chance that any false mode passes the test.

        Returns
        -------
        array of shape (k, d)
            Highest first.
        """
        data = self._mixture.data
        if min_height is not None:
            min_height = as_number(min_height, "min_height", 0, 1)
        elif not self._is_selected and data.count <= _FEW_POINTS and data.effective_size <= _FEW_POINTS:
            min_height = 0
        return self._to_result(self._estimate.modes(min_height, as_significance(significance)), narrow=False)

    def confidence_band(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """At each node, an interval for the density as the kernel smooths it.

        It shows the sampling noise and not the bias, which lowers peaks and fills valleys.

        Parameters
        ----------
        confidence : float
            The chance that the interval holds at any one node, between 0 and 1.

        Returns
        -------
        low, high : array
            Of the shape of `values`.
        """
        if as_number(confidence, "confidence", 0, 1) in (0, 1):
            raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
        # The root of the estimate is closer to normal, and keeps the band above 0.
        roots = np.sqrt(to_host(self._estimate.values))  # synchronize
        margins = NormalDist().inv_cdf((1 + confidence) / 2) * self._estimate.compute_root_errors()
        return self._to_result(np.maximum(roots - margins, 0) ** 2), self._to_result((roots + margins) ** 2)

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

        Unless the bandwidth was given, islands and holes that may be chance are left out.

        Parameters
        ----------
        probabilities : float or array_like
            The mass of each region, between 0 and 1.

        Returns
        -------
        list of lists of numpy.ndarray
            For each probability, its lines, each of shape (m, 2).
        """
        if self.ndim != 2:
            raise ValueError(f"contours need two dimensions, not {self.ndim}: take a marginal")
        levels = np.atleast_1d(to_host(self.levels(probabilities)))  # synchronize
        return self._estimate.contours(
            levels, to_host(self.modes()) if self._is_selected else None
        )  # synchronize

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
        return Density(self._estimate.marginal(kept), self._like, len(kept) == 1, self._is_selected)

    def regrid(self, shape: ShapeLike) -> "Density":
        """The same estimate with its values on evenly spaced nodes, as an image needs.

        Parameters
        ----------
        shape : int or sequence of int
            The number of nodes, for all axes or for each.

        Returns
        -------
        Density
            Its axes have the same ends.
        """
        old, lengths = self._estimate, as_shape(shape, self.ndim) or self._estimate.shape
        nodes = [np.linspace(x[0], x[-1], length) for x, length in zip(old.axes, lengths, strict=True)]
        estimate = TransformedDensity(old.inner, old.transform, nodes, old.bounds)
        return Density(estimate, self._like, self._is_flat, self._is_selected)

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

    def sample(self, count: int, seed: int | np.random.Generator | None = None) -> Array:
        """Draw points from the estimate.

        Parameters
        ----------
        count : int
            How many.
        seed : int, numpy.random.Generator or None
            None gives fresh draws at each call.

        Returns
        -------
        array of shape (count, d)
            Or (count,), if the data had shape (n,).
        """
        drawn = self._estimate.sample(as_integer(count, "count"), np.random.default_rng(seed))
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
        confidence: float | None = 0.95,
    ) -> "Axes | np.ndarray":
        """Draw the density with its highest-density regions and modes, and a curve's confidence band.

        In three or more dimensions this draws the marginals of each pair of the first six axes.

        Parameters
        ----------
        ax : matplotlib Axes or Figure, optional
            Where to draw. Three or more dimensions need a figure. The default is a new one.
        labels : sequence of str, optional
            The name of each axis.
        probabilities : float or sequence of float
            The mass of each region to outline.
        confidence : float or None
            Of the band about a curve. None draws no band.

        Returns
        -------
        matplotlib Axes
            Or an array of them, in three or more dimensions.
        """
        from gpushift.density.picture import make_picture
        from gpushift.plotting import density as drawing

        defaults = (
            ["latitude", "longitude"]
            if self.metric == "haversine"
            else [f"axis {i}" for i in range(self.ndim)]
        )
        names = defaults if labels is None else list(map(str, labels))
        if len(names) != self.ndim:
            raise ValueError(f"labels must name each of the {self.ndim} axes, not {len(names)}")
        if self.ndim <= 2:
            return drawing.draw(ax, make_picture(self, probabilities, confidence), names)
        return drawing.draw_pairs(
            ax,
            lambda axes: make_picture(self.marginal(axes), probabilities, confidence),
            names[:_MAX_PLOTTED_AXES],
        )

    def _to_state(self) -> tuple[State, Array]:
        estimate, inner, mixture = self._estimate, self._estimate.inner, self._mixture
        if mixture.data.is_lazy:  # Store what `kde` keeps of as many points in memory.
            mixture = replace(mixture, data=compress(mixture, inner.bin_once()))
        return {
            "mixture": mixture_to_state(mixture),
            "grid": grid_to_state(inner.grid),
            "method": self.method,
            "values": vars(inner).get("values"),  # Only if they have been computed.
            "transform": None if estimate.is_plain else transform_to_state(estimate.transform),
            "nodes": estimate.nodes,
            "bounds": estimate.bounds,
            "precision": precision_to_state(self._like),
            "is_flat": self._is_flat,
            "is_selected": self._is_selected,
        }, self._like

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        mixture, grid = mixture_from_state(state["mixture"], like), grid_from_state(state["grid"])
        inner = (SphereDensity if mixture.metric == "haversine" else GridDensity)(
            mixture, grid, state["method"]
        )
        transform = state["transform"] and transform_from_state(state["transform"])
        estimate = TransformedDensity(inner, transform, state["nodes"], state["bounds"])
        density = cls(
            estimate, precision_from_state(state["precision"], like), state["is_flat"], state["is_selected"]
        )
        if state["values"] is not None:
            inner.values = place_wide(state["values"], like)
            if not estimate.transform.shear:  # Any warning of a coarse grid was given.
                density.values = density._to_result(estimate.values)
        return density

    def __repr__(self) -> str:
        estimate, size = self._estimate, self._mixture.data.effective_size
        shape = " × ".join(map(str, estimate.shape)) if self.ndim <= MAX_GRID_AXES else f"{self.ndim} axes"
        width = np.array2string(np.asarray(estimate.bandwidth.value), precision=4, threshold=9)
        parts = [f"{self.kernel} kernel, bandwidth {' '.join(width.split())}"]
        parts += ["haversine metric"] * (self.metric == "haversine") + ["adaptive"] * (
            self._mixture.factors is not None
        )
        changed = [(index, axis) for index, axis in enumerate(estimate.transform.axes) if axis != IDENTITY]
        parts += [
            f"axis {index}: {axis}" if self.ndim > 1 else str(axis) for index, axis in changed[:MAX_GRID_AXES]
        ]
        parts += [f"{len(changed) - MAX_GRID_AXES} more transformed"] * (len(changed) > MAX_GRID_AXES)
        return f"<Density of {size:,.0f} points on {shape}; {'; '.join(parts)}>"
