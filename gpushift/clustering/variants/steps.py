"""A fixed number of mean-shift steps, as a layer of a network."""

import math
from typing import Any, Literal

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    detach,
    is_floating,
    move_like,
    namespace,
    needs_gradient,
    supports_autograd,
    widen,
    working_float,
)
from gpushift.backend.dispatch import choose_path
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.clustering.inputs import parse_points
from gpushift.clustering.metrics import MetricSpace, prepare_source
from gpushift.clustering.modes import GAUSSIAN
from gpushift.core.bandwidth import Bandwidth, BandwidthLike, as_bandwidth
from gpushift.core.source import numeric_context
from gpushift.core.values import as_array, as_array_like, as_choice, as_integer
from gpushift.ops.mean_shift import ShiftParams, gaussian_means, shift_to_convergence
from gpushift.ops.spatial_index import build_index, project_to_manifold, squared_norms

_MAX_STEPS = 10_000


@entry_point
def mean_shift_steps(
    points: Array,
    bandwidth: BandwidthLike,
    steps: int = 5,
    *,
    weights: Array | None = None,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    blurring: bool = False,
) -> Array:
    """Move every point by a fixed number of Gaussian mean-shift steps.

    Under torch, gradients reach the points, the weights and the bandwidth, in memory linear in n.

    Parameters
    ----------
    points : array_like of shape (..., n, d)
        Leading axes are a batch of separate sets.
    bandwidth : float, or array_like of shape (d,) or (d, d)
        The Gaussian's standard deviation: a number, one number an axis, or a covariance matrix.
        Under the cosine metric it is an angle in radians, and the result is unit vectors.
    steps : int
        How many.
    weights : array_like of shape (..., n), optional
        0 or more. A point with no weight, such as padding, moves no other.
    metric : {"euclidean", "cosine"}
        The distance.
    blurring : bool
        Take each step on the moved points, as in recurrent grouping (Kong and Fowlkes 2018).

    Returns
    -------
    array of shape (..., n, d)
        The moved points, in the type of `points` if that is floating.

    Examples
    --------
    >>> import gpushift as gs
    >>> gs.mean_shift_steps([[0.0], [1.0], [20.0]], 2.0, steps=10).round(3)
    array([[ 0.5],
           [ 0.5],
           [20. ]])
    """
    steps = as_integer(steps, "steps", 0, _MAX_STEPS)
    as_choice(metric, "metric", ("euclidean", "cosine"))
    original = as_array(points, "points")
    xp, (batch, weights) = namespace(original), _as_batch(original, weights, metric)
    with numeric_context():
        pooled = parse_points(xp.reshape(batch, (-1, batch.shape[2])), xp.reshape(weights, (-1,)))
        space, radius = prepare_source(pooled.source, metric)[1].with_bandwidth(bandwidth)
        checked = as_bandwidth(bandwidth, space.dimensions)
        tracked = any(map(needs_gradient, (batch, weights, checked.root)))
        if supports_autograd(batch) and (tracked or choose_path(batch) != "cpu"):
            moved = _shift_by_attention(batch, weights, checked, space.curvature, steps, blurring)
        else:
            # The steps of a round share one index, so blurring takes a round a step.
            rounds = [ShiftParams(GAUSSIAN, radius, 0.0, 1 if blurring else steps)] * (
                steps if blurring else min(steps, 1)
            )
            sets = [
                _shift_by_index(batch[at, ...], weights[at, :], space, rounds) for at in range(batch.shape[0])
            ]
            moved = move_like(namespace(sets[0]).stack(sets), original)
    dtype = original.dtype if is_floating(original) else working_float(original)
    return cast(xp.reshape(moved, tuple(original.shape)), dtype)


def _as_batch(points: Array, weights: Any, metric: str) -> tuple[Array, Array]:
    """Points of shape (batch, n, d), and weights of shape (batch, n)."""
    xp, shape = namespace(points), tuple(points.shape)
    if len(shape) < 2 or not math.prod(shape):
        raise ValueError(f"points must have shape (..., n, d) and not be empty, not {shape}")
    weights = xp.ones_like(points[..., 0]) if weights is None else as_array_like(weights, "weights", points)
    if tuple(weights.shape) != shape[:-1]:
        raise ValueError(f"weights must have shape {shape[:-1]}, one a point, not {tuple(weights.shape)}")
    weights = cast(weights, working_float(weights))
    if metric == "cosine":  # Padding needs no direction of its own.
        points = cast(points, working_float(points))
        padding = (weights == 0) & xp.all(points == 0, axis=-1)
        points = xp.where(padding[..., None], xp.ones_like(points), points)
    return xp.reshape(points, (-1, *shape[-2:])), xp.reshape(weights, (-1, shape[-2]))


def _shift_by_index(points: Array, weights: Array, space: MetricSpace, rounds: list[ShiftParams]) -> Array:
    positions = space.embed(as_numpy_view(detach(points)))
    weights = widen(as_numpy_view(detach(weights)))
    for params in rounds:
        index = build_index(positions, weights, scale=params.bandwidth, curvature=space.curvature)
        positions = shift_to_convergence(positions, index, params).positions
    return space.restore(positions)


def _shift_by_attention(
    batch: Array, weights: Array, checked: Bandwidth, curvature: int, steps: int, blurring: bool
) -> Array:
    xp, points = namespace(batch), cast(batch, working_float(batch))
    if curvature:
        points = points / detach(xp.max(xp.abs(points), axis=-1, keepdims=True))
        points = points / xp.sqrt(squared_norms(points))[..., None]
        width = 2 * xp.sin(cast(move_like(checked.root[:1], points), points.dtype) / 2)
    else:
        middle = (points.shape[1] - 1) // 2  # Torch's deterministic mode refuses `median` on CUDA.
        origin = xp.sort(detach(points), axis=1)[:, middle : middle + 1, :]
        points, width = checked.whiten(points - origin), 1.0
    positions = points
    for _ in range(steps):
        means = gaussian_means(positions, positions if blurring else points, weights, width)
        positions = project_to_manifold(means, curvature, positions)
    return positions if curvature else checked.unwhiten(positions) + origin
