"""Run box passes along each axis: choose the op, the number format and the scale that serve them."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import (
    cast,
    contiguous,
    dtype_name,
    has_float64,
    memory_order,
    namespace,
    reshape,
)
from gpushift.backend.libraries import Array
from gpushift.ops.borders import SYMMETRIC_MODES
from gpushift.ops.box import Arithmetic, Box, box_lines, reach, split_passes
from gpushift.ops.stencil import MAX_REACH, Stencil, apply_stencil

_SIGNIFICAND_BITS = {"float32": 24, "float64": 53}
# Integers are carried in fixed point, with at least this many bits after the point.
_MIN_FRACTION_BITS = 8
# Boxes this wide are summed in float64. For bytes, 8 + 8 + 8 bits fill float32's significand. For floats
# it keeps the error of a float32 sum near 1e-6.
_FLOAT64_WIDTH_FOR_BYTES, _FLOAT64_WIDTH_FOR_FLOATS = 256, 1024
# Measured: a stencil beats separate passes while its reach is at most this much above their number.
_STENCIL_REACH_OVER_PASSES = 3
# With more values than this between neighbors, a single axis runs down a stencil's columns.
_MAX_STENCIL_ROW_STEP = 16
# Radii beyond 2 × length + this are folded into the line. Below that, a long border costs less.
_OVERSIZED_RADIUS_SLACK = 64


class AxisPasses(NamedTuple):
    axis: int
    boxes: tuple[Box, ...]


Passes = tuple[AxisPasses, ...]


class _OpCall(NamedTuple):
    function: Callable[..., Array]
    shape: tuple[int, ...]  # The image is reshaped to this for the call.
    arguments: tuple[Any, ...]


def run_passes(image: Array, passes: Passes, mode: str) -> Array:
    """Blur floats, or integers of up to 32 bits."""
    xp, shape, dtype = namespace(image), tuple(image.shape), dtype_name(image)
    if order := memory_order(image):
        # Blur a transposed view in its memory order, without a copy, unless integers would round differently.
        permuted = tuple(AxisPasses(order.index(axis), boxes) for axis, boxes in passes)
        if "float" in dtype or _find_stencil_axes(permuted, mode) == _find_stencil_axes(passes, mode):
            result = run_passes(xp.permute_dims(image, order), permuted, mode)
            return xp.permute_dims(result, tuple(map(order.index, range(len(order)))))
    image = contiguous(image)
    for function, folded_shape, arguments in _plan_calls(shape, passes, mode, dtype, has_float64(image)):
        image = function(reshape(image, folded_shape), *arguments)
    return reshape(image, shape)


@lru_cache(maxsize=256)
def _plan_calls(
    shape: tuple[int, ...], passes: Passes, mode: str, dtype: str, allow_float64: bool
) -> list[_OpCall]:
    """One stencil, or else one call for each axis."""
    if _find_stencil_axes(passes, mode):
        work, scale = _choose_work_format(passes, dtype, allow_float64)
        return [_plan_stencil(shape, sorted(passes), mode, work, dtype, scale)]
    calls: list[_OpCall] = []
    for (axis, boxes), arithmetic in zip(passes, plan_arithmetic(passes, dtype, allow_float64), strict=True):
        lines = _fold_shape(shape, axis, axis)
        if is_oversized(boxes[0], shape[axis]):
            calls.append(_OpCall(_run_oversized_boxes, lines, (boxes, mode, arithmetic)))
        else:  # Only the first call reads the caller's array, so the others may overwrite their input.
            calls.append(_OpCall(box_lines, lines, (boxes, mode, arithmetic, bool(calls))))
    return calls


def is_oversized(box: Box, length: int) -> bool:
    return box.radius > 2 * length + _OVERSIZED_RADIUS_SLACK


def plan_arithmetic(passes: Passes, dtype: str, allow_float64: bool) -> Iterator[Arithmetic]:
    """The number format of each axis in turn."""
    work, scale = _choose_work_format(passes, dtype, allow_float64)
    # Between axes the image is kept as `interim` values, times `interim_scale`.
    is_wide = dtype in ("float64", "int32", "uint32")
    interim, interim_scale = "float64" if allow_float64 and is_wide else "float32", scale
    if dtype == "uint8" and work == "float32":  # Half the memory traffic, for an error of at most 1/512.
        interim, interim_scale = "uint16", 2.0**_MIN_FRACTION_BITS
    for index in range(len(passes)):
        is_first, is_last = index == 0, index == len(passes) - 1
        scale_in = scale if is_first else scale / interim_scale
        scale_out = 1 / scale if is_last else interim_scale / scale
        yield Arithmetic(work, dtype if is_last else interim, "int" in dtype, scale_in, scale_out)


def _choose_work_format(passes: Passes, dtype: str, allow_float64: bool) -> tuple[str, float]:
    """The float type in which windows are summed, and the power of two by which values are scaled."""
    width = max(2 * box.radius + 1 for _, boxes in passes for box in boxes)
    bits, sum_bits = 8 * np.dtype(dtype).itemsize, width.bit_length()
    if "float" in dtype:  # Scaled down, so that a window full of the largest floats does not overflow.
        fits_float32 = bits <= 32 and width < _FLOAT64_WIDTH_FOR_FLOATS
        return "float32" if fits_float32 or not allow_float64 else "float64", 2.0 ** -(sum_bits + 1)
    # Fixed point, with as many fraction bits as keep a window's sum exact.
    fits_float32 = bits == 8 and width < _FLOAT64_WIDTH_FOR_BYTES
    work = "float32" if fits_float32 or not allow_float64 else "float64"
    return work, 2.0 ** max(_MIN_FRACTION_BITS, _SIGNIFICAND_BITS[work] - bits - sum_bits)


def _fold_shape(shape: tuple[int, ...], first: int, last: int) -> tuple[int, ...]:
    """(outer, the axes from `first` to `last`, inner)."""
    return (math.prod(shape[:first]), *shape[first : last + 1], math.prod(shape[last + 1 :]))


def _find_stencil_axes(passes: Passes, mode: str) -> list[int] | None:
    """For each blurred axis, 0 for a stencil's columns or 1 for its rows. None if a stencil does not suit.

    It takes one axis or two adjacent ones, with narrow boxes, and applies the border only once.
    """
    for _, boxes in passes:
        count = sum(box.repeats for box in boxes)
        if reach(boxes) > min(count + _STENCIL_REACH_OVER_PASSES, MAX_REACH):
            return None
        if count > 1 and mode not in SYMMETRIC_MODES:
            return None
    axes = [axis - min(passes).axis for axis, _ in passes]
    return axes if max(axes) < 2 else None


def _plan_stencil(
    shape: tuple[int, ...], passes: list[AxisPasses], mode: str, work: str, dtype: str, scale: float
) -> _OpCall:
    taps = [_convolve_boxes(boxes) for _, boxes in passes]
    planes, identity = _fold_shape(shape, passes[0].axis, passes[-1].axis), (1.0,)
    if len(passes) == 1 and planes[2] > _MAX_STENCIL_ROW_STEP:
        taps, planes = [taps[0], identity], (*planes, 1)
    elif len(passes) == 1:
        taps, planes = [identity, taps[0]], (1, *planes)
    return _OpCall(apply_stencil, planes, (Stencil(taps[0], taps[1], mode, work, dtype, scale),))


def _convolve_boxes(boxes: tuple[Box, ...]) -> tuple[float, ...]:
    """The impulse response of all the passes, from its center outward."""
    kernels = [
        [box.edge_weight, *[box.weight] * (2 * box.radius + 1), box.edge_weight]
        for box in split_passes(boxes)
    ]
    response = np.trim_zeros(reduce(np.convolve, kernels, np.ones(1)))
    return tuple(response[reach(boxes) :].tolist())


def _run_oversized_boxes(lines: Array, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic) -> Array:
    """`box_lines` for boxes far longer than the line, at a cost that does not depend on their radius.

    Such a window is a short one plus a known sum: whole periods of the extended line, or copies of its ends.
    """
    xp, length = namespace(lines), lines.shape[1]
    lines = cast(lines, getattr(xp, arithmetic.work)) * arithmetic.scale_in
    unscaled = arithmetic._replace(result=arithmetic.work, scale_in=1.0, scale_out=1.0)
    for box in split_passes(boxes):
        if mode in ("nearest", "constant") or length == 1:
            radius = length
            outer_sum = (box.radius - radius) * (lines[:, :1, :] + lines[:, -1:, :])
        else:  # One period is the line followed by `back`, reversed.
            back = {"wrap": lines[:, :0, :], "reflect": lines, "mirror": lines[:, 1:-1, :]}[mode]
            periods, radius = divmod(box.radius, length + back.shape[1])
            period_sum = xp.sum(lines, axis=1, keepdims=True) + xp.sum(back, axis=1, keepdims=True)
            outer_sum = 2 * periods * period_sum
        lines = box_lines(lines, (box._replace(radius=radius),), mode, unscaled)
        if mode != "constant":
            lines = lines + (xp.round(outer_sum * box.weight) if arithmetic.whole else outer_sum * box.weight)
    lines = lines * arithmetic.scale_out
    return cast(xp.round(lines) if "int" in arithmetic.result else lines, getattr(xp, arithmetic.result))
