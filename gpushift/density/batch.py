"""Many small sets of points at once, such as a particle filter's, each on a grid of its own."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    detach,
    move_like,
    namespace,
    needs_gradient,
    to_host,
    widen,
    widest_float,
    working_float,
    zeros,
)
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import BandwidthLike
from gpushift.core.kernels import KernelName
from gpushift.core.points import as_table, check_finite, check_weights
from gpushift.core.values import as_array
from gpushift.density.ascent import neighbor_offsets, newton_step
from gpushift.density.batched_gaussian import batched_gaussian_kde
from gpushift.density.domain import BoundaryLike, BoundsLike, Box
from gpushift.density.estimate import KdeMethod, kde
from gpushift.density.grid import MAX_GRID_AXES, ShapeLike, as_shape, check_size
from gpushift.density.result import Density
from gpushift.density.selectors.rules import RULES
from gpushift.density.selectors.select import SelectorName
from gpushift.density.state import place_wide
from gpushift.storage.state import State, Stored

_DEFAULT_LENGTH = {1: 768, 2: 144, 3: 72}  # By dimension, for sets that are estimated one by one.


class _PointSets(NamedTuple):
    """The checked arguments of `kde_batch`."""

    points: Array  # (sets, n, d)
    weights: Array  # (sets, n), in rows that sum to 1.
    options: dict[str, Any]  # Of `kde`: kernel, boundary, method and adaptive.

    def estimate(
        self, index: int, bandwidth: Any, shape: ShapeLike, bounds: BoundsLike, like: Array
    ) -> Density:
        points, weights = move_like(self.points[index, ...], like), self.weights[index, :]
        return kde(
            points, bandwidth, weights=weights, shape=shape, bounds=bounds, transform=None, **self.options
        )


class DensityBatch(Stored):
    """The densities of many sets. ``batch[i]`` is set i's `Density`.

    Attributes
    ----------
    values : array of shape (sets, *shape)
        ``values[b, i, j]`` is at ``(axes[0][b, i], axes[1][b, j])``.
    axes : tuple of arrays of shape (sets, length)
        The nodes' coordinates along each axis.
    bandwidth : array of shape (sets, d) or (sets, d, d)
        Each set's.
    """

    def __init__(self, values: Array, box: Box, bandwidth: np.ndarray, sets: _PointSets) -> None:
        self.values, self._box, self._bandwidth, self._sets = values, box, bandwidth, sets
        ends = zip(box[0].T, box[1].T, values.shape[1:], strict=True)
        self.axes = tuple(move_like(np.linspace(*axis, axis=1).copy(), values) for axis in ends)
        self.bandwidth = move_like(bandwidth.copy(), values)

    def __repr__(self) -> str:
        return f"<DensityBatch of {len(self):,} sets on {' × '.join(map(str, self.values.shape[1:]))}>"

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, index: int) -> Density:
        index, shape = range(len(self))[index], tuple(self.values.shape[1:])
        bounds = np.stack([end[index] for end in self._box], axis=1)
        return self._sets.estimate(index, self._bandwidth[index], shape, bounds, self.values)

    def _to_state(self) -> tuple[State, Array]:
        grids = {"values": self.values, "low": self._box[0], "high": self._box[1]}
        return {**grids, "bandwidth": self._bandwidth, **self._sets._asdict()}, zeros((0,), None, self.values)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        points = move_like(state["points"], as_numpy_view(like))
        sets = _PointSets(points, place_wide(state["weights"], like), state["options"])
        return cls(move_like(state["values"], like), (state["low"], state["high"]), state["bandwidth"], sets)

    def mode(self) -> Array:
        """Each set's most probable point, located more finely than its grid.

        Returns
        -------
        array of shape (sets, d)
            In float64.
        """
        xp, (low, high), (count, *shape) = namespace(self.values), self._box, self.values.shape
        flat = xp.reshape(detach(self.values), (count, -1))
        peaks = np.stack(np.unravel_index(to_host(xp.argmax(flat, axis=1)), shape), axis=1)  # synchronize
        stencil, last = neighbor_offsets(len(shape)), np.array(shape) - 1
        centers = np.clip(peaks, 1, last - 1)
        near = np.ravel_multi_index(tuple((centers[:, None] + stencil).T), shape, mode="clip").T.copy()
        heights = to_host(xp.take_along_axis(flat, move_like(near, flat), axis=1)).astype(np.float64)
        places = np.clip(centers + newton_step(stencil, np.log(heights + 1e-300)), 0, last)
        return move_like(low + places / last * (high - low), self.values)


@entry_point
def kde_batch(
    points: Array,
    bandwidth: BandwidthLike | SelectorName = "silverman",
    *,
    weights: Array | None = None,
    shape: ShapeLike = None,
    bounds: BoundsLike = None,
    kernel: KernelName = "gaussian",
    boundary: BoundaryLike = None,
    method: KdeMethod = "auto",
    adaptive: bool | float = False,
) -> DensityBatch:
    """Estimate the densities of many sets of points in one to three dimensions.

    Gaussian kernels with given per-axis bandwidths or a rule of thumb are computed for all sets together.
    Anything else takes the sets in turn.

    Parameters
    ----------
    points : array_like of shape (sets, n, d) or (sets, n)
        Pad smaller sets with points of no weight.
    bandwidth : float, array_like or str
        A method's name, or a number or one for each axis for all sets. Sets get their own from shape
        (sets, 1) or (sets, d). Matrices have shape (1, d, d) or (sets, d, d).
    weights : array_like of shape (sets, n), optional
        Only their ratios within a set matter.
    shape : int or sequence of int, optional
        As for `kde`. It is the same for all sets.
    bounds : (low, high) or sequence of them, optional
        As for `kde`. Without bounds, each set's grid is fitted to it.
    kernel, method : str
        As for `kde`.
    boundary : {"reflect", "periodic"} or sequence of them, optional
        As for `kde`.
    adaptive : bool or float
        As for `kde`.

    Returns
    -------
    DensityBatch
        On the points' device.

    Examples
    --------
    >>> import numpy as np
    >>> import gpushift as gs
    >>> particles = np.random.default_rng(0).normal([[[1, 2]], [[-4, 7]]], 0.1, (2, 500, 2))
    >>> gs.kde_batch(particles).mode().round().tolist()
    [[1.0, 2.0], [-4.0, 7.0]]
    """
    like = next(filter(needs_gradient, (points, weights, bandwidth)), as_array(points, "points"))
    options = {"kernel": kernel, "boundary": boundary, "method": method, "adaptive": adaptive}
    sets = _PointSets(*_as_sets(points, weights, like), copy.deepcopy(options))
    xp, (count, _, dimensions) = namespace(sets.points), sets.points.shape
    shape = as_shape(shape, dimensions)
    check_size((count, *(shape or ())))
    given = bandwidth if isinstance(bandwidth, str) else _as_bandwidths(bandwidth, sets.points)
    is_plain = kernel == "gaussian" and method in ("auto", "fft") and boundary is None and not adaptive
    if is_plain and (given in RULES if isinstance(given, str) else given.ndim == 2):
        values, box, widths = batched_gaussian_kde(sets.points, sets.weights, given, shape, bounds)
    else:
        lengths = shape or (_DEFAULT_LENGTH[dimensions],) * dimensions
        each = [
            sets.estimate(b, given if isinstance(given, str) else given[b, ...], lengths, bounds, like)
            for b in range(count)
        ]
        values = xp.stack([move_like(density.values, sets.points) for density in each])
        ends = np.array([[to_host(axis)[[0, -1]] for axis in density.axes] for density in each])
        box = ends[..., 0], ends[..., 1]
        widths = np.array(
            [np.atleast_1d(to_host(as_array(density.bandwidth, "bandwidth"))) for density in each]
        )
    values = move_like(values, like)
    return DensityBatch(cast(values, working_float(move_like(sets.points[:0, ...], like))), box, widths, sets)


def _as_sets(points: Any, weights: Any, like: Array) -> tuple[Array, Array]:
    """Checked points of shape (sets, n, d), and weights that sum to 1 in each set."""
    points, weights = (
        v if v is None or np.ma.isMA(v) else as_array(v, name)
        for v, name in ((points, "points"), (weights, "weights"))
    )
    shape = (*points.shape, 1)[:3]
    if points.ndim not in (2, 3) or shape[2] > MAX_GRID_AXES:
        raise ValueError(
            f"points must have shape (sets, n, d) with d up to 3, or (sets, n), not {tuple(points.shape)}"
        )
    if weights is not None and tuple(weights.shape) != shape[:2]:
        raise ValueError(
            f"weights must have shape {shape[:2]}, one for each point, not {tuple(weights.shape)}"
        )
    flat = namespace(points).reshape(points, (shape[0] * shape[1], shape[2]))
    table, weights = as_table(flat, None if weights is None else namespace(weights).reshape(weights, (-1,)))
    table = move_like(table, like) if needs_gradient(like) else table
    xp, wide = namespace(table), widest_float(table)
    sets = xp.reshape(cast(table, working_float(table)), shape) * 1  # The caller may reuse its own.
    weights = xp.ones_like(table[:, 0], dtype=wide) if weights is None else widen(move_like(weights, table))
    weights = xp.reshape(weights, shape[:2])
    largest = xp.max(detach(weights), axis=1, keepdims=True)
    usable = xp.all((weights >= 0) & (largest > 0) & xp.isfinite(largest), axis=1)
    usable &= xp.all(xp.isfinite(sets), axis=(1, 2))
    for index in np.flatnonzero(~to_host(usable)).tolist():  # synchronize
        try:
            check_finite(sets[index, ...])
            check_weights(weights[index, :])
        except ValueError as error:
            raise ValueError(f"in set {index}, {error}") from None
    weights = weights / largest
    return sets, weights / xp.sum(weights, axis=1, keepdims=True)


def _as_bandwidths(bandwidth: Any, sets: Array) -> Array:
    """Shape (sets, d), or (sets, d, d)."""
    given, (count, _, dimensions) = move_like(as_array(bandwidth, "bandwidth"), sets), sets.shape
    xp, shape = namespace(sets), (count, dimensions, dimensions)[: max(given.ndim, 2)]
    if given.ndim > 3 or any(
        have not in (1, want) for have, want in zip(given.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"bandwidth has shape {tuple(given.shape)}, which does not fit {shape}")
    if given.ndim < 3 and not xp.all((given > 0) & xp.isfinite(given)):  # synchronize
        raise ValueError("bandwidth must be finite and above 0")
    return xp.broadcast_to(cast(given, widest_float(sets)), shape)
