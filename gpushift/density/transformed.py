"""An estimate that was made in transformed coordinates, read in the data's own: f(x) = g(t(x)) |dt/dx|."""

import math
from functools import cached_property, reduce

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, needs_gradient, to_host, widest_float
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth, as_bandwidth
from gpushift.core.source import ArraySource
from gpushift.density.binned import compress
from gpushift.density.contours import remove_chance_regions
from gpushift.density.dataset import Dataset
from gpushift.density.domain import Box, Domain, finite_or
from gpushift.density.grid import MAX_GRID_AXES, MIN_RESOLUTION, check_size, choose_grid, choose_lengths
from gpushift.density.grid_density import GridDensity, LogJacobian
from gpushift.density.mixture import Mixture
from gpushift.density.modes import ModeSearch
from gpushift.density.transform import IDENTITY, Transform, split_columns
from gpushift.density.variance import Variance

_NODES_PER_CHUNK = 1 << 17


class TransformedDensity:
    """`nodes` are where values are reported, one array an axis. None stands for those of the inner grid.

    `bounds` are the user's, to which modes are kept.
    """

    def __init__(
        self,
        inner: GridDensity,
        transform: Transform | None = None,
        nodes: list[np.ndarray] | None = None,
        bounds: Box | None = None,
    ) -> None:
        self.inner, self.nodes, self.bounds = inner, nodes, bounds
        self.transform = transform or Transform((IDENTITY,) * len(inner.grid.shape))
        self.is_plain = transform is None or transform.is_identity
        self._modes: dict[tuple[float | None, float], np.ndarray] = {}
        self.shape = inner.grid.shape if nodes is None else tuple(map(len, nodes))

    @property
    def _log_jacobian(self) -> LogJacobian | None:
        return None if self.transform.is_linear else self.transform.log_jacobian

    @cached_property
    def axes(self) -> list[np.ndarray]:
        if self.nodes is not None:
            return self.nodes
        if self.is_plain:
            return self.inner.grid.axes
        pairs = zip(self.transform.axes, self.inner.grid.axes, strict=True)
        return [np.clip(axis.inverse(u), axis.low, axis.high) for axis, u in pairs]

    @cached_property
    def _mapped_axes(self) -> list[np.ndarray]:
        """The nodes in u."""
        return [axis.forward(x) for axis, x in zip(self.transform.axes, self.axes, strict=True)]

    @cached_property
    def bandwidth(self) -> Bandwidth:
        """In u, where a shear makes it a matrix."""
        return unshear_bandwidth(self.inner.mixture, self.transform)

    @cached_property
    def _resolutions(self) -> list[np.ndarray]:
        """For each axis and each of its steps, the kernel's standard deviation over the step."""
        mixture = self.inner.mixture
        widths = mixture.widths * (self.bandwidth.widths / mixture.bandwidth.widths)
        with np.errstate(divide="ignore", invalid="ignore"):  # Nodes may lie where a logarithm is −inf.
            pairs = zip(widths, self._mapped_axes, strict=True)
            return [np.nan_to_num(width / np.diff(u), nan=np.inf) for width, u in pairs]

    def find_coarsest_axis(self) -> tuple[int, float]:
        """And its resolution."""
        if self.nodes is None:
            resolutions = (self.inner.mixture.widths / self.inner.grid.step).tolist()
        else:  # A step from where a logarithm has no value says nothing.
            resolutions = [each[each > 0].min(initial=np.inf) for each in self._resolutions]
        return resolutions.index(least := min(resolutions)), least

    @property
    def averages_coarse_cells(self) -> bool:
        return (
            self.inner.method != "exact"
            and self.inner.mixture.metric == "euclidean"
            and not self.transform.shear
            and len(self.shape) <= MAX_GRID_AXES
        )

    @cached_property
    def values(self) -> Array:
        if self.nodes is None and self.is_plain:
            return self.inner.values
        if self.nodes is None:
            values = self.inner.values
            for axis, u in enumerate(np.ix_(*self.inner.grid.axes) if self._log_jacobian else ()):
                if self.transform.axes[axis].name:
                    values = values * move_like(np.exp(self.transform.axes[axis].log_slope(u)), values)
            return values
        check_size(self.shape)
        values = self._evaluate_nodes()
        is_coarse = self.find_coarsest_axis()[1] < MIN_RESOLUTION
        return self._average_cells(values) if is_coarse and self.averages_coarse_cells else values

    def _evaluate_nodes(self) -> Array:
        like = self.inner.mixture.data.like
        xp, parts = namespace(like), []
        first, *others = (cast(moved := move_like(x, like), widest_float(moved)) for x in self.axes)
        rows = max(chunk_size(_NODES_PER_CHUNK, like) // math.prod(self.shape[1:]), 1)
        for span in iter_slices(self.shape[0], rows):
            mesh = xp.stack(xp.meshgrid(first[span], *others, indexing="ij"), axis=-1)
            parts.append(xp.exp(self.logpdf(xp.reshape(mesh, (-1, len(self.shape))), is_on_nodes=True)))
        return xp.reshape(xp.concat(parts), self.shape)

    def _average_cells(self, values: Array) -> Array:
        """Means over the cells where those are too wide for the kernel, so that the mass is kept."""
        if needs_gradient(values):
            return values
        cells = [np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]] for x in self.axes]
        means = self._integrate_cells(cells) / reduce(np.multiply, np.ix_(*map(np.diff, cells)))
        is_coarse = np.zeros(self.shape, bool)
        for axis, steps in enumerate(self._resolutions):
            at_nodes = np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]]) < 1 / MIN_RESOLUTION
            is_coarse |= at_nodes.reshape((-1,) + (1,) * (len(self.shape) - 1 - axis))
        return namespace(values).where(move_like(is_coarse, values), move_like(means, values), values)

    def _integrate_cells(self, cells: list[np.ndarray]) -> np.ndarray:
        """Without a shear, the mass between each axis's successive places."""
        from scipy.integrate import cumulative_trapezoid
        from scipy.interpolate import make_interp_spline

        masses = to_host(self.inner.values)  # synchronize
        for axis, (u, x) in enumerate(zip(self.inner.grid.axes, cells, strict=True)):
            running = make_interp_spline(
                u, cumulative_trapezoid(masses, u, axis=axis, initial=0), 1, axis=axis
            )
            masses = np.diff(running(self.transform.axes[axis].forward(x).clip(u[0], u[-1])), axis=axis)
        return np.maximum(masses, 0)  # Rounding can take an empty cell below it.

    @cached_property
    def mass_outside(self) -> float:
        if self.nodes is None:
            return self.inner.mass_outside
        ends = np.array([x[[0, -1]] for x in self.nodes])
        if self.transform.shear is None and len(self.shape) <= MAX_GRID_AXES:
            return min(max(1 - self._integrate_cells(list(ends)).item(), 0.0), 1.0)
        drawn = self.transform.inverse(to_host(self.inner.draw()))  # synchronize
        return float(((drawn < ends[:, 0]) | (drawn > ends[:, 1])).any(axis=1).mean())

    def logpdf(
        self, queries: Array, relative: bool = True, single: bool = False, is_on_nodes: bool = False
    ) -> Array:
        """As `GridDensity.logpdf`. At the nodes, which are many, what is off the inner grid counts as 0.

        An edge is only an estimate, so beyond it the density falls by n², and on as a Gaussian kernel does.
        """
        if self.is_plain or not queries.shape[0]:
            return (
                self.inner.log_on_grid(queries)
                if is_on_nodes
                else self.inner.logpdf(queries, relative, single)
            )
        xp, transform, mixture = namespace(queries), self.transform, self.inner.mixture
        columns, penalty = split_columns(queries), xp.zeros_like(queries[:, 0])
        for index, axis in enumerate(transform.axes):
            if axis.name == "log":
                is_positive = columns[index] > 0
                penalty = xp.where(is_positive, penalty, xp.full_like(penalty, math.inf))
                columns[index] = xp.where(is_positive, columns[index], xp.ones_like(penalty))
        t = transform.forward(xp.stack(columns, axis=1))
        columns = split_columns(t)
        for index, axis in enumerate(transform.axes):
            if axis.has_edge:
                x, (low, high) = queries[:, index], mixture.domain.boundaries(index)
                inside = xp.clip(columns[index], low, high)
                distance = (columns[index] - inside) / float(mixture.widths[index])
                beyond = distance * distance / 2 + 2 * math.log(mixture.data.effective_size)
                penalty = penalty + xp.where((x < axis.low) | (x > axis.high), beyond, xp.zeros_like(beyond))
                columns[index] = inside
            elif mixture.domain.conditions[index] == "reflect" and axis.name:  # Absorb the rounding of t.
                low, high = mixture.domain.boundaries(index)
                inside = xp.clip(columns[index], low, high)
                is_near = xp.abs(columns[index] - inside) < 1e-9 * float(mixture.widths[index])
                columns[index] = xp.where(is_near, inside, columns[index])
        t = xp.stack(columns, axis=1)
        logs = self.inner.log_on_grid(t) if is_on_nodes else self.inner.logpdf(t, relative, single)
        return logs + transform.log_jacobian(columns) - penalty

    def modes(self, min_height: float | None, significance: float) -> np.ndarray:
        if (min_height, significance) not in self._modes:
            self._modes[min_height, significance] = self._find_modes(min_height, significance)
        return self._modes[min_height, significance].copy()

    def _find_modes(self, min_height: float | None, significance: float) -> np.ndarray:
        search = ModeSearch(self.inner, self._log_jacobian)
        modes = search.find_significant(significance) if min_height is None else search.find_all(min_height)
        modes = modes if self.is_plain else self.transform.inverse(modes)
        return (
            modes
            if self.bounds is None
            else modes[((modes >= self.bounds[0]) & (modes <= self.bounds[1])).all(axis=1)]
        )

    def levels(self, probabilities: np.ndarray) -> np.ndarray:
        return self.inner.levels(probabilities, self._log_jacobian)

    def contours(self, levels: np.ndarray, modes: np.ndarray | None) -> list[list[np.ndarray]]:
        """They are traced on the inner grid, which resolves the density.

        Given the modes, islands and holes that may be chance are left out.
        """
        from gpushift.plotting.density import contour_lines

        grid, transform = self.inner.grid, self.transform
        jacobian = np.exp(transform.log_jacobian(list(np.ix_(*grid.axes))))
        values = to_host(self.inner.values) * jacobian  # synchronize
        surfaces = [values] * len(levels)
        if modes is not None:
            errors = np.sqrt(self._noise * jacobian) / 2
            nodes = np.rint((transform.forward(modes) - grid.low) / grid.step).astype(int)
            nodes = nodes[((nodes >= 0) & (nodes < grid.shape)).all(axis=1)]
            areas = self.inner.weigh_nodes(tuple(np.indices(grid.shape).reshape(2, -1))).reshape(grid.shape)
            masses = values / jacobian * areas
            surfaces = [remove_chance_regions(values, errors, masses, level, nodes) for level in levels]
        lines = (contour_lines(grid.axes, *pair) for pair in zip(surfaces, levels, strict=True))
        return [[transform.inverse(line) for line in each] for each in lines]

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.inner.cdf(self.transform.axes[0].forward(x))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        drawn = self.inner.mixture.sample(count, rng)
        return drawn if self.is_plain else self.transform.inverse(drawn)

    @cached_property
    def _noise(self) -> np.ndarray:
        """On the host, the inner estimate's variance over its value, at the inner nodes."""
        inner, variance = self.inner, Variance.of(self.inner.mixture)
        squares = type(inner)(
            variance.mixture, inner.grid, "exact" if inner.method == "exact" else "fft"
        ).values
        values, squares = to_host(inner.values), to_host(squares)  # synchronize
        ratios = math.exp(variance.log_scale) * squares / np.maximum(values, values.max() * 1e-9 + 1e-300)
        ratios = np.maximum(ratios, math.exp(variance.log_point_height))  # Where no point is, one might be.
        ratios *= variance.mirror_gain(list(np.ix_(*inner.grid.axes)))
        return np.maximum(ratios - values / inner.mixture.data.effective_size, 0)

    def compute_root_errors(self) -> np.ndarray:
        """On the host, the standard error of √density at each node."""
        from scipy.ndimage import map_coordinates

        grid, ratios = self.inner.grid, self._noise
        t = list(np.ix_(*grid.axes))
        if self.nodes is not None:
            t = [np.where(np.isfinite(u), u, 0) for u in np.ix_(*self._mapped_axes)]
            t = self.transform.shear.apply(t) if self.transform.shear else t
            places = np.broadcast_arrays(
                *((u - low) / step for u, low, step in zip(t, grid.low, grid.step, strict=True))
            )
            ratios = map_coordinates(ratios, places, order=1, mode="nearest")
        return np.sqrt(ratios * np.exp(self.transform.log_jacobian(t))) / 2

    def marginal(self, axes: list[int]) -> "TransformedDensity":
        transform = Transform(tuple(self.transform.axes[axis] for axis in axes))
        bounds = None if self.bounds is None else (self.bounds[0][axes], self.bounds[1][axes])
        has_own_nodes = self.nodes is not None and len(self.shape) <= MAX_GRID_AXES
        nodes = [self.axes[axis] for axis in axes] if has_own_nodes else None
        if self.transform.shear is None:
            return TransformedDensity(self.inner.marginal(axes), transform, nodes, bounds)
        mixture = self.inner.mixture
        data = compress(mixture, self.inner.bin_once()) if mixture.data.is_lazy else mixture.data
        points, weights = data.gather()
        source = ArraySource(self.transform.unshear(points), weights)
        data = Dataset(source, data.effective_size if data.has_counts and weights is not None else None)
        mixture = Mixture(data, mixture.domain, mixture.kernel, self.bandwidth, mixture.factors).marginal(
            axes
        )
        if nodes and self.find_coarsest_axis()[1] < MIN_RESOLUTION:  # Fewer axes can afford finer steps.
            low, high = np.transpose([self._mapped_axes[axis][[0, -1]] for axis in axes])
            if np.isfinite(low).all():
                spans = zip(
                    transform.axes, low, high, choose_lengths((low, high), mixture.widths), strict=True
                )
                nodes = [
                    axis.inverse(np.linspace(a, b, n)).clip(axis.low, axis.high) for axis, a, b, n in spans
                ]
        return TransformedDensity(
            GridDensity(mixture, choose_grid(mixture, None), "auto"), transform, nodes, bounds
        )


def unshear_bandwidth(mixture: Mixture, transform: Transform) -> Bandwidth:
    if transform.shear is None:
        return mixture.bandwidth
    matrix = transform.unshear_matrix @ mixture.bandwidth.matrix @ transform.unshear_matrix.T
    return as_bandwidth((matrix + matrix.T) / 2, mixture.dimensions)


def choose_nodes(
    inner: GridDensity, transform: Transform, span: Box, domain: Domain, shape: tuple[int, ...] | None
) -> list[np.ndarray] | None:
    """Nodes from bound to bound: even in x if their number is given, and else in u.

    `span` is the extent of the data in x.
    """
    has_bounds = np.isfinite([domain.low, domain.high]) & np.isinf([domain.support.low, domain.support.high])
    if transform.shear is None and not has_bounds.any() and shape is None:
        return None
    mixture, grid, bandwidth = inner.mixture, inner.grid, unshear_bandwidth(inner.mixture, transform)
    low, high = grid.low, grid.high
    if transform.shear:  # The data and the kernel's tails, as far as the inner grid reaches.
        middle, reach = (
            transform.unshear((low + high)[None] / 2)[0],
            abs(transform.unshear_matrix) @ (high - low) / 2,
        )
        margins = mixture.margins * (bandwidth.scales / mixture.bandwidth.scales)
        low = np.maximum(middle - reach, transform.map_ends(span[0]) - margins)
        high = np.minimum(middle + reach, transform.map_ends(span[1]) + margins)
        low, high = (finite_or(*pair) for pair in ((mixture.domain.low, low), (mixture.domain.high, high)))
    given = transform.map_ends(domain.low), transform.map_ends(domain.high)
    low = finite_or(given[0], np.minimum(low, given[1] - mixture.margins))
    high = finite_or(given[1], np.maximum(high, low + mixture.margins))
    lengths = shape or grid.shape
    if shape is None and mixture.dimensions <= MAX_GRID_AXES:
        lengths = choose_lengths((low, high), mixture.widths * (bandwidth.widths / mixture.bandwidth.widths))
    nodes = []
    for index, axis in enumerate(transform.axes):
        x = axis.inverse(np.linspace(low[index], high[index], lengths[index]))
        fitted = np.clip(x[[0, -1]], axis.low, axis.high)
        x[[0, -1]] = finite_or(np.array([domain.low[index], domain.high[index]]), fitted)
        nodes.append(x if shape is None else np.linspace(x[0], x[-1], len(x)))
    return nodes
