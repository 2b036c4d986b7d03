"""Running boxes along each axis in turn: the number formats, windows beyond the image, and the adjoint."""

import math
from functools import lru_cache
from typing import NamedTuple

from gpushift.backend.arrays import arange, cast, dtype_name, memory_order, namespace, widest_float
from gpushift.backend.libraries import Array
from gpushift.ops.box import Arithmetic, Box, box_lines

_WIDEST_FLOAT32_WINDOW = {"float": 1024, "int": 256}


class Sweep(NamedTuple):
    axis: int
    boxes: tuple[Box, ...]


def run_sweeps(image: Array, sweeps: tuple[Sweep, ...], mode: str) -> Array:
    """Blur float32, float64 or integers of up to 32 bits. Integers are carried in fixed point."""
    xp, shape = namespace(image), tuple(image.shape)
    if order := memory_order(image):  # A transposed view is blurred as it lies, without a copy.
        moved = tuple(Sweep(order.index(axis), boxes) for axis, boxes in sweeps)
        result = run_sweeps(xp.permute_dims(image, order), moved, mode)
        return xp.permute_dims(result, tuple(map(order.index, range(len(order)))))
    steps = _steps(shape, sweeps, dtype_name(image), widest_float(image) == xp.float32)
    for index, (folded_shape, boxes, arithmetic, far) in enumerate(steps):
        lines = xp.reshape(image, folded_shape)
        if far:
            image = _far_beyond(lines, boxes, mode, arithmetic)
        else:
            image = box_lines(lines, boxes, mode, arithmetic, index > 0)
    return xp.reshape(image, shape)


@lru_cache(maxsize=256)
def _steps(
    shape: tuple[int, ...], sweeps: tuple[Sweep, ...], dtype: str, only_float32: bool
) -> list[tuple[tuple[int, int, int], tuple[Box, ...], Arithmetic, bool]]:
    width = max(2 * box.radius + 1 for sweep in sweeps for box in sweep.boxes)
    headroom, whole = width.bit_length(), "int" in dtype
    bits = int(dtype.lstrip("uintfloa"))
    narrow = width < _WIDEST_FLOAT32_WINDOW["int" if whole else "float"] and bits <= (8 if whole else 32)
    work = "float32" if narrow or only_float32 else "float64"
    between = "float32" if only_float32 or bits <= (16 if whole else 32) else "float64"
    if whole:  # As many fraction bits as keep a window's sum exact.
        scale = 2.0 ** max(8, (24 if work == "float32" else 53) - bits - headroom)
    else:  # Room for a window full of the largest floats.
        scale = 2.0 ** -(headroom + 1)
    stored = scale
    if dtype == "uint8" and work == "float32":  # Half the memory traffic, for an error of 1/512 at most.
        between, stored = "uint16", 256.0
    steps = []
    for index, (axis, boxes) in enumerate(sweeps):
        first, last = index == 0, index == len(sweeps) - 1
        scales = (scale if first else scale / stored, 1 / scale if last else stored / scale)
        arithmetic = Arithmetic(work, dtype if last else between, whole, *scales)
        folded_shape = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        steps.append((folded_shape, boxes, arithmetic, boxes[0].radius > 2 * shape[axis] + 64))
    return steps


def _far_beyond(lines: Array, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic) -> Array:
    """Windows far longer than the line cost no more than it: what they hold out there is known."""
    xp, length = namespace(lines), lines.shape[1]
    lines = cast(lines, getattr(xp, arithmetic.work)) * arithmetic.scale_in
    plain = Arithmetic(arithmetic.work, arithmetic.work, arithmetic.whole)
    for box in _single_passes(boxes):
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


def _single_passes(boxes: tuple[Box, ...]) -> list[Box]:
    return [box._replace(repeats=1) for box in boxes for _ in range(box.repeats)]


def adjoint_sweeps(gradient: Array, sweeps: tuple[Sweep, ...], mode: str) -> Array:
    """The transpose of `run_sweeps`. A pass is a symmetric matrix, but for two of the borders."""
    xp = namespace(gradient)
    if mode == "nearest":
        for axis, boxes in sweeps:
            for box in reversed(_single_passes(boxes)):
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
    fallen = (box.radius - distance) * box.weight + box.edge_weight
    result.narrow(axis, 0, 1).add_((gradient.narrow(axis, 0, count) * fallen).sum(axis, keepdim=True))
    far_end = gradient.narrow(axis, -count, count).flip(axis)
    result.narrow(axis, -1, 1).add_((far_end * fallen).sum(axis, keepdim=True))
    return result
