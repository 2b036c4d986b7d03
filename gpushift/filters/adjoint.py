"""The transpose of a blur, for its gradient."""

from gpushift.backend.arrays import arange, cast, namespace
from gpushift.backend.libraries import Array
from gpushift.filters.batches import BatchPasses, map_images, run_batch_passes
from gpushift.filters.passes import AxisPasses, Passes, run_passes
from gpushift.filters.widths import sum_taps_outside
from gpushift.ops.box import Box, split_passes


def run_adjoint_passes(gradient: Array, batch: BatchPasses, mode: str) -> Array:
    """The transpose of `run_batch_passes`. A pass is symmetric, except under "nearest" and "mirror"."""
    xp = namespace(gradient)
    if mode == "nearest":
        return map_images(_run_nearest_adjoints, gradient, batch)
    backward = tuple(tuple(AxisPasses(axis, boxes[::-1]) for axis, boxes in passes) for passes in batch)
    if mode != "mirror":
        return run_batch_passes(gradient, backward, mode)
    # Aᵀ = D A D⁻¹, where D is diagonal with ½ at a line's ends: a mirrored line holds those half as often.
    diagonal = xp.ones_like(gradient[(slice(1),) * gradient.ndim])
    for axis, _ in batch[0]:
        position = _arange_along(gradient, axis)
        diagonal = xp.where((position == 0) | (position == gradient.shape[axis] - 1), diagonal / 2, diagonal)
    return run_batch_passes(gradient / diagonal, backward, mode) * diagonal


def _arange_along(array: Array, axis: int) -> Array:
    return namespace(array).reshape(arange(array.shape[axis], array), (-1,) + (1,) * (array.ndim - 1 - axis))


def _run_nearest_adjoints(gradient: Array, passes: Passes) -> Array:
    steps = [(axis, box) for axis, boxes in passes for box in reversed(split_passes(boxes)) if box.margin]
    for axis, box in steps:
        gradient = _run_nearest_adjoint(gradient, axis, box)
    return gradient if steps else namespace(gradient).astype(gradient, gradient.dtype)


def _run_nearest_adjoint(gradient: Array, axis: int, box: Box) -> Array:
    """A pass with zeros outside, plus the taps that fall outside, which all read the value at the end."""
    xp, before = namespace(gradient), (slice(None),) * axis
    result = run_passes(gradient, (AxisPasses(axis, (box,)),), "constant")
    head, tail = gradient[(*before, slice(box.margin))], gradient[(*before, slice(-box.margin, None))]
    outside = sum_taps_outside(box, cast(_arange_along(head, axis), gradient.dtype))
    result[(*before, 0)] += xp.sum(head * outside, axis=axis)
    result[(*before, -1)] += xp.sum(xp.flip(tail, axis=axis) * outside, axis=axis)
    return result
