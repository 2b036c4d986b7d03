"""Running boxes along each axis: which op serves them, and in what number format."""

import math
from collections.abc import Callable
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
from gpushift.ops.box import Arithmetic, Box, box_lines, reach, single_passes
from gpushift.ops.stencil import MAX_REACH, Stencil, apply_stencil

_MAX_FLOAT32_WINDOW = {"float": 1024, "int": 256}


class Sweep(NamedTuple):
    axis: int
    boxes: tuple[Box, ...]


class _Step(NamedTuple):
    function: Callable[..., Array]
    shape: tuple[int, ...]  # How the function sees the image.
    arguments: tuple[Any, ...]


def run_sweeps(image: Array, sweeps: tuple[Sweep, ...], mode: str) -> Array:
    """Blur float32, float64 or integers of up to 32 bits."""
    xp, shape, dtype = namespace(image), tuple(image.shape), dtype_name(image)
    if order := memory_order(image):  # A transposed view is blurred as it lies, without a copy,
        moved = tuple(Sweep(order.index(axis), boxes) for axis, boxes in sweeps)
        # unless its integers would then round differently.
        if "float" in dtype or _stencil_order(moved, mode) == _stencil_order(sweeps, mode):
            result = run_sweeps(xp.permute_dims(image, order), moved, mode)
            return xp.permute_dims(result, tuple(map(order.index, range(len(order)))))
    image = contiguous(image)
    for function, folded_shape, arguments in _steps(shape, sweeps, mode, dtype, has_float64(image)):
        image = function(reshape(image, folded_shape), *arguments)
    return reshape(image, shape)


@lru_cache(maxsize=256)
def _steps(
    shape: tuple[int, ...], sweeps: tuple[Sweep, ...], mode: str, dtype: str, wide: bool
) -> list[_Step]:
    """`wide` says that the device has float64."""
    width = max(2 * box.radius + 1 for sweep in sweeps for box in sweep.boxes)
    headroom, whole = width.bit_length(), "int" in dtype
    bits = int(dtype.lstrip("uintfloa"))
    narrow = width < _MAX_FLOAT32_WINDOW["int" if whole else "float"] and bits <= (8 if whole else 32)
    work = "float64" if wide and not narrow else "float32"
    if whole:  # Fixed point, with as many fraction bits as keep a window's sum exact.
        scale = 2.0 ** max(8, (24 if work == "float32" else 53) - bits - headroom)
    else:  # Room for a window full of the largest floats.
        scale = 2.0 ** -(headroom + 1)
    if _stencil_order(sweeps, mode):
        return [_stencil_step(shape, sorted(sweeps), mode, work, dtype, scale)]
    between, stored = "float64" if wide and bits > (16 if whole else 32) else "float32", scale
    if dtype == "uint8" and work == "float32":  # Half the memory traffic, for an error of 1/512 at most.
        between, stored = "uint16", 256.0
    steps = []
    for index, (axis, boxes) in enumerate(sweeps):
        first, last = index == 0, index == len(sweeps) - 1
        scales = (scale if first else scale / stored, 1 / scale if last else stored / scale)
        arguments = boxes, mode, Arithmetic(work, dtype if last else between, whole, *scales)
        if boxes[0].radius > 2 * shape[axis] + 64:
            steps.append(_Step(_far_beyond, _folded(shape, axis, axis), arguments))
        else:
            steps.append(_Step(box_lines, _folded(shape, axis, axis), (*arguments, not first)))
    return steps


def _folded(shape: tuple[int, ...], first: int, last: int) -> tuple[int, ...]:
    return (math.prod(shape[:first]), *shape[first : last + 1], math.prod(shape[last + 1 :]))


def _stencil_order(sweeps: tuple[Sweep, ...], mode: str) -> list[int] | None:
    """Each sweep's place in a stencil, if their boxes are so narrow that one set of taps is faster."""
    for _, boxes in sweeps:
        passes = len(single_passes(boxes))
        if reach(boxes) > min(3 + passes, MAX_REACH) or (passes > 1 and mode not in SYMMETRIC_MODES):
            return None
    places = [axis - min(sweeps).axis for axis, _ in sweeps]
    return places if max(places) < 2 else None


def _stencil_step(
    shape: tuple[int, ...], sweeps: list[Sweep], mode: str, work: str, dtype: str, scale: float
) -> _Step:
    taps, folded = [_taps(boxes) for _, boxes in sweeps], _folded(shape, sweeps[0].axis, sweeps[-1].axis)
    if len(sweeps) == 1:  # Rows are filtered fastest when they are long, with few channels.
        taps, folded = ([*taps, (1.0,)], (*folded, 1)) if folded[2] > 16 else ([(1.0,), *taps], (1, *folded))
    return _Step(apply_stencil, folded, (Stencil(taps[0], taps[1], mode, work, dtype, scale),))


def _taps(boxes: tuple[Box, ...]) -> tuple[float, ...]:
    """The boxes' joint response, from its centre outward."""
    each = [
        [box.edge_weight, *[box.weight] * (2 * box.radius + 1), box.edge_weight]
        for box in single_passes(boxes)
    ]
    response = np.trim_zeros(reduce(np.convolve, each, np.ones(1)))
    return tuple(response[reach(boxes) :].tolist())


def _far_beyond(lines: Array, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic) -> Array:
    """Windows far longer than the line cost no more than it: what they hold out there is known."""
    xp, length = namespace(lines), lines.shape[1]
    lines = cast(lines, getattr(xp, arithmetic.work)) * arithmetic.scale_in
    plain = Arithmetic(arithmetic.work, arithmetic.work, arithmetic.whole)
    for box in single_passes(boxes):
        if mode in ("nearest", "constant") or length == 1:
            radius = length
            beyond = (box.radius - radius) * (lines[:, :1, :] + lines[:, -1:, :])
        else:
            back = {"wrap": lines[:, :0, :], "reflect": lines, "mirror": lines[:, 1:-1, :]}[mode]
            laps, radius = divmod(box.radius, length + back.shape[1])
            beyond = 2 * laps * (xp.sum(lines, axis=1, keepdims=True) + xp.sum(back, axis=1, keepdims=True))
        lines = box_lines(lines, (box._replace(radius=radius),), mode, plain)
        if mode != "constant":
            lines = lines + (xp.round(beyond * box.weight) if arithmetic.whole else beyond * box.weight)
    lines = lines * arithmetic.scale_out
    return cast(xp.round(lines) if "int" in arithmetic.result else lines, getattr(xp, arithmetic.result))
