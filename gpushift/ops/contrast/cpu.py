"""Neighbour distances on the CPU, a row at a time."""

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
    parallel(lambda *rows: kernel(values, flags, shape, axes, flat, *rows), depth * height, 2 * planes.size)


@inline
def _steps(row, axis, shape):  # type: ignore[no-untyped-def]
    """How far back and forward a row's neighbours lie along z or y: 0 at the border."""
    depth, height, width = shape
    place, length, stride = (
        (row // height, depth, height * width) if axis == 0 else (row % height, height, width)
    )
    return stride * (place > 0), stride * (place < length - 1)


@inline
def _add_squares(squares, start, stop, values, present, first, back, forward):  # type: ignore[no-untyped-def]
    """Add the squared distance between the pixels `back` before and `forward` after each of a row's."""
    for channel in range(len(values)):
        plane = values[channel]
        if present.size:
            for x in range(start, stop):
                own, before, after = (
                    np.uintp(first + x),
                    np.uintp(first + x - back),
                    np.uintp(first + x + forward),
                )
                center, low, high = plane[own], plane[before], plane[after]
                difference = np.int32(
                    (high if present[after] else center) - (low if present[before] else center)
                )
                squares[np.uintp(x)] += np.float64(difference) ** 2
        else:
            for x in range(start, stop):
                difference = np.int32(
                    plane[np.uintp(first + x + forward)] - plane[np.uintp(first + x - back)]
                )
                squares[np.uintp(x)] += np.float64(difference) ** 2


@jit
def _link_rows(values, present, shape, axes, weights, start, stop):  # type: ignore[no-untyped-def]
    width, pixels = shape[2], values.shape[1]
    squares = np.empty(width)
    for row in range(start, stop):
        first = row * width
        for axis in range(3 - axes, 3):
            forward = 1 if axis == 2 else _steps(row, axis, shape)[1]
            linked = width - 1 if axis == 2 else width * (forward > 0)
            out = (axis - 3 + axes) * pixels + first
            squares[:] = 0
            _add_squares(squares, 0, linked, values, present[:0], first, 0, forward)
            for x in range(linked):
                weight = np.int32(np.sqrt(squares[x] * LINK_GAIN**2 + 0.5))
                weights[np.uintp(out + x)] = min(weight, np.int32(NO_LINK - 1))
            weights[out + linked : out + width] = NO_LINK
            for x in range(linked if present.size else 0):
                if not (present[first + x] and present[first + x + forward]):
                    weights[out + x] = NO_LINK


@jit
def _gradient_rows(values, present, shape, axes, lengths, start, stop):  # type: ignore[no-untyped-def]
    width = shape[2]
    squares = np.empty(width)
    for row in range(start, stop):
        first = row * width
        squares[:] = 0
        for axis in range(3 - axes, 2):
            back, forward = _steps(row, axis, shape)
            _add_squares(squares, 0, width, values, present, first, back, forward)
        for low, high in ((0, 1), (1, width - 1), (max(1, width - 1), width)):
            _add_squares(squares, low, high, values, present, first, int(low > 0), int(high < width))
        for x in range(width):
            lengths[np.uintp(first + x)] = np.int32(np.sqrt(squares[x] + 0.5))
        for x in range(width if present.size else 0):
            lengths[np.uintp(first + x)] *= present[np.uintp(first + x)]
