"""The transpose of a blur, for its gradient."""

from gpushift.backend.arrays import arange, namespace
from gpushift.backend.libraries import Array
from gpushift.filters.sweeps import Sweep, run_sweeps
from gpushift.filters.widths import weight_beyond
from gpushift.ops.box import Box, single_passes


def adjoint_sweeps(gradient: Array, sweeps: tuple[Sweep, ...], mode: str) -> Array:
    """The transpose of `run_sweeps`. A pass is a symmetric matrix, but for two of the borders."""
    xp = namespace(gradient)
    if mode == "nearest":
        for axis, boxes in sweeps:
            for box in reversed(single_passes(boxes)):
                gradient = _nearest_adjoint(gradient, axis, box)
        return gradient
    backward = tuple(Sweep(axis, boxes[::-1]) for axis, boxes in sweeps)
    if mode != "mirror":
        return run_sweeps(gradient, backward, mode)
    # A mirrored line holds its two ends half as often as the rest.
    share = xp.ones_like(gradient[(slice(1),) * gradient.ndim])
    for axis, _ in sweeps:
        position = _positions(gradient, axis)
        share = xp.where((position == 0) | (position == gradient.shape[axis] - 1), share / 2, share)
    return run_sweeps(gradient / share, backward, mode) * share


def _positions(array: Array, axis: int) -> Array:
    return namespace(array).reshape(arange(array.shape[axis], array), (-1,) + (1,) * (array.ndim - 1 - axis))


def _nearest_adjoint(gradient: Array, axis: int, box: Box) -> Array:
    """The taps that fall off an end all read the value there. Only tensors come here."""
    result = run_sweeps(gradient, (Sweep(axis, (box,)),), "constant")
    count = min(box.margin, gradient.shape[axis])
    distance = _positions(gradient.narrow(axis, 0, count), axis).to(gradient.dtype)
    fallen = weight_beyond(box, distance)
    result.narrow(axis, 0, 1).add_((gradient.narrow(axis, 0, count) * fallen).sum(axis, keepdim=True))
    far_end = gradient.narrow(axis, -count, count).flip(axis)
    result.narrow(axis, -1, 1).add_((far_end * fallen).sum(axis, keepdim=True))
    return result
