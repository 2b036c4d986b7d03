"""Sweeps of an image of any type, with or without a mask."""

from typing import Any

from gpushift.backend.arrays import (
    arange,
    cast,
    contiguous,
    dtype_name,
    namespace,
    needs_gradient,
    widest_float,
    working_float,
)
from gpushift.backend.autograd import linear
from gpushift.backend.libraries import Array
from gpushift.filters.adjoint import adjoint_sweeps
from gpushift.filters.sweeps import Sweep, run_sweeps
from gpushift.filters.widths import weight_beyond
from gpushift.ops import masking
from gpushift.ops.box import single_passes
from gpushift.ops.masking import portable

_SWEPT_AS_THEY_ARE = {"float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32"}


def plain_mean(image: Array, sweeps: tuple[Sweep, ...], mode: str) -> Array:
    if dtype_name(image) in _SWEPT_AS_THEY_ARE:
        return linear(image, run_sweeps, adjoint_sweeps, sweeps, mode)
    return portable.restored(plain_mean(cast(image, _float_for(image)), sweeps, mode), image)


def masked_mean(image: Array, valid: Array, sweeps: tuple[Sweep, ...], mode: str) -> Array:
    """The blur of the values that count, over the blur of their weights."""
    xp, swept_axes = namespace(image), {sweep.axis for sweep in sweeps}
    shape = tuple(image.shape[axis] if axis in swept_axes else n for axis, n in enumerate(valid.shape))
    weights = run_sweeps(xp.broadcast_to(xp.astype(valid, _float_for(image)), shape), sweeps, mode)
    if mode == "constant":  # The zeros outside count too, in a window that holds a value.
        weights = xp.where(weights > 0, weights + _share_outside(weights, sweeps), 0.0)
    ends = portable if needs_gradient(image) else masking

    def mean(part: Array) -> Array:
        part = contiguous(part)
        sums = plain_mean(ends.counted(part, valid, dtype_name(weights)), sweeps, mode)
        return ends.quotient(sums, weights, part)

    if shape[-1] == 1 < image.shape[-1] <= 4:  # Broadcasting along a short last axis is slow.
        return xp.concat([mean(image[..., at : at + 1]) for at in range(image.shape[-1])], axis=-1)
    return mean(image)


def _share_outside(like: Array, sweeps: tuple[Sweep, ...]) -> Array:
    """How much of each window lies beyond the edges.

    One minus a blur of ones would leave rounding errors, which outweigh the far corners of a window.
    """
    xp, share = namespace(like), 0.0
    for axis, boxes in sweeps:
        places = cast(arange(like.shape[axis], like), widest_float(like))
        lost = xp.zeros_like(places)
        for box in single_passes(boxes):
            fallen = weight_beyond(box, places)
            lost = run_sweeps(lost, (Sweep(0, (box,)),), "constant") + fallen + xp.flip(fallen)
        lost = xp.reshape(cast(lost, like.dtype), (-1,) + (1,) * (like.ndim - 1 - axis))
        share = share + lost * (1 - share)
    return share


def _float_for(image: Array) -> Any:
    return widest_float(image) if "int" in dtype_name(image) else working_float(image)
