"""Neighbour distances on the CPU, a row at a time."""

import math

import numpy as np

from gpushift.backend.jit import inline, jit, read_only
from gpushift.backend.threads import parallel
from gpushift.ops.components import NO_LINK
from gpushift.ops.contrast.portable import LINK_GAIN


def link_weights(planes: np.ndarray, present: np.ndarray | None, axes: int) -> np.ndarray:
    weights = np.empty((axes, *planes.shape[1:]), np.int16)
    _by_rows(_link_rows, planes, present, axes, weights)
    return weights


def gradient(planes: np.ndarray, present: np.ndarray | None, axes: int) -> np.ndarray:
    lengths = np.empty(planes.shape[1:], np.int32)
    _by_rows(_gradient_rows, planes, present, axes, lengths)
    return lengths


def _by_rows(kernel, planes, present, axes, out):  # type: ignore[no-untyped-def]
    channels, depth, height, width = planes.shape
    values = read_only(planes).reshape(channels, -1)
    flags = read_only(np.empty(0, bool) if present is None else present).reshape(-1)
    shape, flat = (depth, height, width), out.reshape(-1)

    def run(start: int, stop: int) -> None:
        kernel(values, flags, shape, axes, flat, np.zeros(width), start, stop)

    parallel(run, depth * height, 2 * planes.size)


@inline
def _steps(row, axis, shape):  # type: ignore[no-untyped-def]
    """How far back and forward a row's neighbours lie along an axis: 0 at the border of z or y."""
    depth, height, width = shape
    if axis == 2:
        return 1, 1
    place, length = (row // height, depth) if axis == 0 else (row % height, height)
    stride = height * width if axis == 0 else width
    return stride * (place > 0), stride * (place < length - 1)


@jit
def _link_rows(values, present, shape, axes, weights, squares, start, stop):  # type: ignore[no-untyped-def]
    (channels, pixels), width = values.shape, shape[2]
    for row in range(start, stop):
        for axis in range(3 - axes, 3):
            first, forward = row * width, _steps(row, axis, shape)[1]
            linked = width - 1 if axis == 2 else width * (forward > 0)
            for channel in range(channels):
                for x in range(linked):
                    own, after = np.uintp(first + x), np.uintp(first + x + forward)
                    difference = np.float64(np.int32(values[channel, after] - values[channel, own]))
                    squares[x] += difference * difference
            out = (axis - 3 + axes) * pixels + first
            for x in range(width):
                weight = np.int32(math.sqrt(squares[x] * LINK_GAIN * LINK_GAIN + 0.5))
                weights[np.uintp(out + x)] = min(weight, NO_LINK - 1) if x < linked else NO_LINK
                squares[x] = 0
            for x in range(linked if present.size else 0):
                if not (present[first + x] and present[first + x + forward]):
                    weights[out + x] = NO_LINK


@jit
def _gradient_rows(values, present, shape, axes, lengths, squares, start, stop):  # type: ignore[no-untyped-def]
    width = shape[2]
    for row in range(start, stop):
        first = row * width
        for axis in range(3 - axes, 3):
            back, forward = _steps(row, axis, shape)
            # A plain run has no checks, so that it is vectorised. The other pixels come after it.
            plain = 0 if present.size else max(width - 2, 0)
            for channel in range(len(values)):
                for x in range(1, 1 + plain):
                    before, after = np.uintp(first + x - back), np.uintp(first + x + forward)
                    difference = np.float64(np.int32(values[channel, after] - values[channel, before]))
                    squares[np.uintp(x)] += difference * difference
                for turn in range(width - plain):
                    x = turn + plain * (turn > 0)
                    own = first + x
                    before = own - back * (axis < 2 or x > 0)
                    after = own + forward * (axis < 2 or x < width - 1)
                    if present.size:
                        before = before if present[np.uintp(before)] & present[np.uintp(own)] else own
                        after = after if present[np.uintp(after)] & present[np.uintp(own)] else own
                    difference = np.float64(
                        values[channel, np.uintp(after)] - values[channel, np.uintp(before)]
                    )
                    squares[np.uintp(x)] += difference * difference
        for x in range(width):
            lengths[np.uintp(first + x)] = np.int32(math.sqrt(squares[x] + 0.5))
            squares[x] = 0
