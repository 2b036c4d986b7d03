"""Many small sets of points at once, such as a particle filter's, each on a grid of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    move_like,
    namespace,
    needs_gradient,
    to_host,
    widen,
    widest_float,
    working_float,
)
from gpushift.backend.libraries import Array
from gpushift.core.points import as_table, check_values
from gpushift.core.values import as_array
from gpushift.density.estimate import kde
from gpushift.density.grid import as_shape, check_size
from gpushift.density.modes import neighbourhood, step_uphill
from gpushift.density.result import Density
from gpushift.density.rules import RULES
from gpushift.density.source import Box
from gpushift.density.together import estimate_together

_LENGTH_IN_TURN = {1: 768, 2: 144, 3: 72}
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
        self.axes = tuple(move_like(np.linspace(*axis, axis=1).copy(), values) for axis in ends)
        self.bandwidth = move_like(bandwidth.copy(), values)

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, index: int) -> Density:
        index = range(len(self))[index]
        bounds = np.stack([end[index] for end in self._box], axis=1)
        return self._single(index, self._bandwidth[index], tuple(self.values.shape[1:]), bounds)

    def mode(self) -> Array:
        """Each set's most probable point, more finely than its grid, with shape (sets, d)."""
        xp, (low, high), (count, *shape) = namespace(self.values), self._box, self.values.shape
        flat = xp.reshape(detach(self.values), (count, -1))
        tops = np.stack(np.unravel_index(to_host(xp.argmax(flat, axis=1)), shape), axis=1)  # synchronize
        stencil, last = neighbourhood(len(shape)), np.array(shape) - 1
        centres = np.clip(tops, 1, last - 1)
        near = np.ravel_multi_index(tuple((centres[:, None] + stencil).T), shape, mode="clip").T.copy()
        heights = to_host(xp.take_along_axis(flat, move_like(near, flat), axis=1)).astype(np.float64)
        places = np.clip(centres + step_uphill(stencil, np.log(heights + 1e-300)), 0, last)
        return move_like(low + places / last * (high - low), self.values)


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
        one = move_like(sets[index, ...], like)
        return kde(one, width, weights=shares[index, :], shape=lengths, bounds=ends, **options)

    is_plain = all(option in _PLAIN for option in options.items())
    if is_plain and (bandwidth in RULES if isinstance(bandwidth, str) else bandwidth.ndim == 2):
        values, box, widths = estimate_together(sets, shares, bandwidth, shape, bounds)
    else:
        lengths = shape or (_LENGTH_IN_TURN[dimensions],) * dimensions
        each = [
            single(b, bandwidth if isinstance(bandwidth, str) else bandwidth[b, ...], lengths, bounds)
            for b in range(count)
        ]
        values = xp.stack([move_like(density.values, sets) for density in each])
        ends = np.array([[to_host(axis)[[0, -1]] for axis in density.axes] for density in each])
        box = ends[..., 0], ends[..., 1]
        widths = np.array(
            [np.atleast_1d(to_host(as_array(density.bandwidth, "bandwidth"))) for density in each]
        )
    values = move_like(values, like)
    return DensityBatch(cast(values, working_float(move_like(sets[:0, ...], like))), box, widths, single)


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
    table = move_like(table, like) if needs_gradient(like) else table
    xp, wide = namespace(table), widest_float(table)
    sets = xp.reshape(cast(table, working_float(table)), shape) * 1  # Filters reuse their buffers.
    weights = xp.ones_like(table[:, 0], dtype=wide) if weights is None else widen(move_like(weights, table))
    weights = xp.reshape(weights, shape[:2])
    most = xp.max(detach(weights), axis=1, keepdims=True)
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
    given, (count, _, dimensions) = move_like(as_array(bandwidth, "bandwidth"), sets), sets.shape
    xp, shape = namespace(sets), (count, dimensions, dimensions)[: max(given.ndim, 2)]
    if given.ndim > 3 or any(
        have not in (1, want) for have, want in zip(given.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"bandwidth has shape {tuple(given.shape)}, which does not fit {shape}")
    if given.ndim < 3 and not xp.all((given > 0) & xp.isfinite(given)):  # synchronize
        raise ValueError("bandwidth must be finite and above 0")
    return xp.broadcast_to(cast(given, widest_float(sets)), shape)
