"""Many small sets of points at once, such as a particle filter's, each on a grid of its own."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    arange,
    cast,
    detached,
    moved_like,
    namespace,
    needs_gradient,
    to_host,
    widest_float,
    working_float,
)
from gpushift.backend.chunks import at_once, spans
from gpushift.backend.libraries import Array
from gpushift.density.domain import as_domain
from gpushift.density.estimate import kde
from gpushift.density.grid import COARSE_ADVICE, COARSEST, RESOLVED, TOO_COARSE, as_shape, check_size
from gpushift.density.kernels import KERNELS
from gpushift.density.modes import neighbourhood, step_uphill
from gpushift.density.result import Density
from gpushift.density.rules import RULES, rule_of_thumb
from gpushift.density.source import Box, bin_chunk
from gpushift.density.survey import fences_from, weighted_quantile
from gpushift.inputs.points import as_table, check_values
from gpushift.inputs.values import as_array
from gpushift.ops.binning.portable import Lattice

_LEAST_LENGTH = {1: 256, 2: 48, 3: 24}
_MOST_LENGTH = {1: 2048, 2: 256, 3: 96}
_NUMBERS_AT_ONCE = 1 << 19
_PLAIN = [
    ("kernel", "gaussian"),
    ("method", "auto"),
    ("method", "fft"),
    ("boundary", None),
    ("adaptive", False),
]


class DensityBatch:
    """The densities of many sets. ``batch[i]`` is set i's `Density`.

    Attributes
    ----------
    values
        Shape (sets, *shape). ``values[b, i, j]`` is at ``(axes[0][b, i], axes[1][b, j])``.
    axes
        For each axis, the nodes' coordinates with shape (sets, length).
    bandwidth
        Shape (sets, d), or (sets, d, d) for matrices.
    """

    def __init__(
        self, values: Array, box: Box, bandwidth: np.ndarray, single: Callable[..., Density]
    ) -> None:
        self.values, self._box, self._bandwidth, self._single = values, box, bandwidth, single
        ends = zip(box[0].T, box[1].T, values.shape[1:], strict=True)
        self.axes = tuple(moved_like(np.linspace(*axis, axis=1).copy(), values) for axis in ends)
        self.bandwidth = moved_like(bandwidth.copy(), values)

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, index: int) -> Density:
        index = range(len(self))[index]
        bounds = np.stack([end[index] for end in self._box], axis=1)
        return self._single(index, self._bandwidth[index], tuple(self.values.shape[1:]), bounds)

    def mode(self) -> Array:
        """Each set's most probable point, more finely than its grid, with shape (sets, d)."""
        xp, (low, high), (count, *shape) = namespace(self.values), self._box, self.values.shape
        flat = xp.reshape(detached(self.values), (count, -1))
        tops = np.stack(np.unravel_index(to_host(xp.argmax(flat, axis=1)), shape), axis=1)  # synchronize
        stencil, last = neighbourhood(len(shape)), np.array(shape) - 1
        centres = np.clip(tops, 1, last - 1)
        near = np.ravel_multi_index(tuple((centres[:, None] + stencil).T), shape, mode="clip").T.copy()
        heights = to_host(xp.take_along_axis(flat, moved_like(near, flat), axis=1)).astype(np.float64)
        places = np.clip(centres + step_uphill(stencil, np.log(heights + 1e-300)), 0, last)
        return moved_like(low + places / last * (high - low), self.values)


def kde_batch(
    points: Any,
    bandwidth: Any = "silverman",
    *,
    weights: Any = None,
    shape: Any = None,
    bounds: Any = None,
    **options: Any,
) -> DensityBatch:
    """Estimate the densities of many sets of points in one to three dimensions.

    Gaussian kernels with given per-axis bandwidths or a rule of thumb are computed for all sets together.
    Anything else takes the sets in turn.

    Parameters
    ----------
    points
        Shape (sets, n, d), or (sets, n) in one dimension. Pad smaller sets with points of no weight.
    bandwidth
        A method's name, or a number or one for each axis for all sets. Sets get their own from shape
        (sets, 1) or (sets, d). Matrices have shape (1, d, d) or (sets, d, d).
    weights
        Shape (sets, n).
    shape, bounds
        As for `kde`. Without bounds, each set's grid is fitted to it.
    **options
        `kde`'s ``kernel``, ``boundary``, ``method`` and ``adaptive``.

    Examples
    --------
    >>> import numpy as np
    >>> import gpushift as gs
    >>> particles = np.random.default_rng(0).normal([[[1, 2]], [[-4, 7]]], 0.1, (2, 500, 2))
    >>> gs.kde_batch(particles).mode().round().tolist()
    [[1.0, 2.0], [-4.0, 7.0]]
    """
    like = next(filter(needs_gradient, (points, weights, bandwidth)), as_array(points, "points"))
    sets, shares = _as_sets(points, weights, like)
    xp, (count, _, dimensions) = namespace(sets), sets.shape
    shape = as_shape(shape, dimensions)
    check_size((count, *(shape or ())))
    if not isinstance(bandwidth, str):
        bandwidth = _as_bandwidths(bandwidth, sets)

    def single(index: int, width: Any, lengths: Any, ends: Any) -> Density:
        one = moved_like(sets[index, ...], like)
        return kde(one, width, weights=shares[index, :], shape=lengths, bounds=ends, **options)

    is_plain = all(option in _PLAIN for option in options.items())
    if is_plain and (bandwidth in RULES if isinstance(bandwidth, str) else bandwidth.ndim == 2):
        values, box, widths = _together(sets, shares, bandwidth, shape, bounds)
    else:
        lengths = shape or (min(_MOST_LENGTH[dimensions], 3 * _LEAST_LENGTH[dimensions]),) * dimensions
        each = [
            single(b, bandwidth if isinstance(bandwidth, str) else bandwidth[b, ...], lengths, bounds)
            for b in range(count)
        ]
        values = xp.stack([moved_like(density.values, sets) for density in each])
        ends = np.array([[to_host(axis)[[0, -1]] for axis in density.axes] for density in each])
        box = ends[..., 0], ends[..., 1]
        widths = np.array(
            [np.atleast_1d(to_host(as_array(density.bandwidth, "bandwidth"))) for density in each]
        )
    values = moved_like(values, like)
    return DensityBatch(cast(values, working_float(moved_like(sets[:0, ...], like))), box, widths, single)


def _as_sets(points: Any, weights: Any, like: Array) -> tuple[Array, Array]:
    """Checked points of shape (sets, n, d), and weights that sum to 1 in each set."""
    points, weights = (
        v if v is None or np.ma.isMA(v) else as_array(v, name)
        for v, name in ((points, "points"), (weights, "weights"))
    )
    shape = (*points.shape, 1)[:3]
    if points.ndim not in (2, 3) or shape[2] > 3:
        raise ValueError(
            f"points must have shape (sets, n, d) with d up to 3, or (sets, n), not {tuple(points.shape)}"
        )
    if weights is not None and tuple(weights.shape) != shape[:2]:
        raise ValueError(
            f"weights must have shape {shape[:2]}, one for each point, not {tuple(weights.shape)}"
        )
    flat = namespace(points).reshape(points, (shape[0] * shape[1], shape[2]))
    table, weights = as_table(flat, None if weights is None else namespace(weights).reshape(weights, (-1,)))
    table = moved_like(table, like) if needs_gradient(like) else table
    xp, wide = namespace(table), widest_float(table)
    sets = xp.reshape(cast(table, working_float(table)), shape) * 1  # Filters reuse their buffers.
    weights = (
        xp.ones_like(table[:, 0], dtype=wide) if weights is None else cast(moved_like(weights, table), wide)
    )
    weights = xp.reshape(weights, shape[:2])
    most = xp.max(detached(weights), axis=1, keepdims=True)
    usable = xp.all((weights >= 0) & (most > 0) & xp.isfinite(most), axis=1)
    usable &= xp.all(xp.isfinite(sets), axis=(1, 2))
    for index in np.flatnonzero(~to_host(usable)).tolist():  # synchronize
        try:
            check_values(sets[index, ...], weights[index, :])
        except ValueError as error:
            raise ValueError(f"in set {index}, {error}") from None
    weights = weights / most
    return sets, weights / xp.sum(weights, axis=1, keepdims=True)


def _as_bandwidths(bandwidth: Any, sets: Array) -> Array:
    """Shape (sets, d), or (sets, d, d)."""
    given, (count, _, dimensions) = moved_like(as_array(bandwidth, "bandwidth"), sets), sets.shape
    xp, shape = namespace(sets), (count, dimensions, dimensions)[: max(given.ndim, 2)]
    if given.ndim > 3 or any(
        have not in (1, want) for have, want in zip(given.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"bandwidth has shape {tuple(given.shape)}, which does not fit {shape}")
    if given.ndim < 3 and not xp.all((given > 0) & xp.isfinite(given)):  # synchronize
        raise ValueError("bandwidth must be finite and above 0")
    return xp.broadcast_to(cast(given, widest_float(sets)), shape)


def _together(
    sets: Array, shares: Array, bandwidth: Any, shape: Any, bounds: Any
) -> tuple[Array, Box, np.ndarray]:
    xp, (count, _, dimensions) = namespace(sets), sets.shape
    columns = xp.stack([cast(sets[..., axis], shares.dtype) for axis in range(dimensions)], axis=1)
    domain = as_domain(bounds, None, dimensions)
    low, high = (np.tile(end, (count, 1)) for end in (domain.low, domain.high))
    is_bounded = np.isfinite(high - low).all()
    if isinstance(bandwidth, str) or not is_bounded:
        order = xp.argsort(detached(columns), axis=2, stable=False)
        ordered = xp.take_along_axis(detached(columns), order, axis=2)
        masses = xp.take_along_axis(xp.broadcast_to(detached(shares)[:, None, :], order.shape), order, axis=2)
        running = xp.cumulative_sum(masses, axis=2)
    if isinstance(bandwidth, str):
        bandwidth = _by_rule(bandwidth, ordered, masses, running)
    widths = to_host(bandwidth)  # synchronize
    if not is_bounded:
        low, high = domain.fitted(*_without_strays(ordered, running), 4 * widths)
    shape = shape or _lengths(high - low, widths / RESOLVED)
    check_size((count, *shape))
    steps = (high - low) / (np.array(shape) - 1)
    if (coarse := np.flatnonzero((widths < COARSEST * steps).any(axis=1))).size:
        warnings.warn(
            f"{TOO_COARSE} in {coarse.size} sets, from set {coarse[0]} on, so their values are averages "
            f"over cells. {COARSE_ADVICE}",
            stacklevel=3,
        )
    reach = KERNELS["gaussian"].reach * np.maximum(widths, steps)
    least, most = _extent(columns, low - reach, high + reach)
    # Whole ratios to the grid keep the lattice still under small changes, as gradients assume.
    cells = steps * np.maximum(widths / steps // 4, 1) / np.ceil(3.5 * steps / widths)
    cells *= np.maximum(np.ceil((most - least) / cells / (_MOST_LENGTH[dimensions] - 2)), 1)
    least = low + np.floor((least - low) / cells - 1e-9) * cells
    lengths = _lengths(most - least, cells)
    numbers = math.prod(map(max, lengths, shape)) + max(lengths) * max(shape) + sets.shape[1]
    size = max(at_once(_NUMBERS_AT_ONCE, sets) // numbers, 1)
    parts = []
    for part in spans(count, size):
        values = _binned(columns[part, ...], shares[part, :], least[part], cells[part], lengths)
        for axis, length in enumerate(shape):
            nodes = (low - least)[part, axis, None] + steps[part, axis, None] * np.arange(length)
            values = _smoothed(values, nodes, cells[part, axis], bandwidth[part, axis], steps[part, axis])
        parts.append(values)
    return xp.concat(parts), (low, high), widths


def _lengths(extents: np.ndarray, steps: np.ndarray) -> tuple[int, ...]:
    dimensions = extents.shape[1]
    lengths = np.clip(
        np.ceil((extents / steps).max(axis=0)) + 1, _LEAST_LENGTH[dimensions], _MOST_LENGTH[dimensions]
    )
    return tuple(map(int, lengths))


def _by_rule(name: str, ordered: Array, masses: Array, running: Array) -> Array:
    xp = namespace(ordered)
    size = 1 / xp.sum(masses**2, axis=2)
    offsets = ordered - xp.sum(masses * ordered, axis=2, keepdims=True)
    deviation = xp.sqrt(xp.sum(masses * offsets**2, axis=2) / xp.clip(1 - 1 / size, 1e-9, None))
    low, high = (weighted_quantile(ordered, running, share, size[..., None]) for share in (0.25, 0.75))
    widths = rule_of_thumb(name, deviation, high - low, size, ordered.shape[1])
    if (flat := np.argwhere(to_host(widths <= 1e-14 * xp.abs(low)))).size:  # synchronize
        raise ValueError(f"set {flat[0, 0]} has no spread on axis {flat[0, 1]}: pass a bandwidth")
    return widths


def _without_strays(ordered: Array, running: Array) -> Box:
    xp = namespace(ordered)

    def quantiles(shares: list[float]) -> np.ndarray:
        places = xp.stack(
            [xp.count_nonzero(running[..., :-1] < float(share), axis=2) for share in shares], axis=2
        )
        return np.moveaxis(to_host(xp.take_along_axis(ordered, places, axis=2)), 2, 0)  # synchronize

    (low, high), (first, last) = fences_from(quantiles), quantiles([1e-6, 1 - 1e-6])
    return _extent(ordered, np.maximum(low, first), np.minimum(high, last))


def _extent(columns: Array, low: np.ndarray, high: np.ndarray) -> Box:
    """Each set's least and greatest coordinates from `low` to `high`, or `low` if there are none."""
    xp, columns = namespace(columns), detached(columns)
    floor, ceiling = (moved_like(end[..., None], columns) for end in (low, high))
    least = xp.min(xp.where(columns >= floor, columns, ceiling), axis=2)
    most = xp.max(xp.where(columns <= ceiling, columns, floor), axis=2)
    least, most = to_host(least), to_host(most)  # synchronize
    return np.where(least <= most, least, low), np.where(least <= most, most, low)


def _binned(
    columns: Array, shares: Array, origins: np.ndarray, cells: np.ndarray, lengths: tuple[int, ...]
) -> Array:
    """The sets' lattices lie end to end along the first axis, so that one pass bins them all."""
    xp, count = namespace(columns), columns.shape[0]
    positions = (columns - moved_like(origins[..., None], columns)) / moved_like(cells[..., None], columns)
    first, shape = positions[:, 0, :], [length + 1 for length in lengths]
    places = first + cast(arange(count, columns)[:, None] * shape[0], first.dtype)
    places = xp.where((first >= 0) & (first < lengths[0]), places, xp.full_like(first, -1))
    table = xp.stack([places, *(positions[:, axis, :] for axis in range(1, len(shape)))], axis=2)
    lattice = Lattice((0.0,) * len(shape), (1.0,) * len(shape), (count * shape[0], *shape[1:]))
    bins = bin_chunk(xp.reshape(table, (-1, len(shape))), xp.reshape(shares, (-1,)), lattice)
    return xp.reshape(bins.counts, (count, *shape))


def _smoothed(values: Array, nodes: np.ndarray, cells: np.ndarray, widths: Array, steps: np.ndarray) -> Array:
    """Take each set's first axis from its lattice to its grid's `nodes`, and put that axis last."""
    xp, (count, length, *others) = namespace(values), values.shape
    # Binning has done a little of the smoothing. A kernel much narrower than a step would lose mass.
    least = moved_like((0.6 * np.maximum(steps, cells)) ** 2, values)
    variances = xp.maximum(widths**2 - moved_like(cells**2 / 6, values), least)[:, None, None]
    offsets = (
        moved_like(cells[:, None] * np.arange(length), values)[:, :, None]
        - moved_like(nodes, values)[:, None, :]
    )
    matrices = KERNELS["gaussian"].profile(xp.clip(offsets**2 / variances, None, 400.0)) / xp.sqrt(
        2 * math.pi * variances
    )
    return xp.reshape(
        xp.matrix_transpose(xp.reshape(values, (count, length, -1))) @ matrices, (count, *others, -1)
    )
