"""The mean-shift filter for the commonest case: three channels of bytes in two dimensions, none missing.

Squares of bytes need no clamping. Most pixels settle in one step, and in that step neighbours have
neighbouring windows, so a lane takes a pixel. In later steps a lane takes a column of one pixel's window.
"""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit
from gpushift.ops.joint_shift.cpu_windows import LANES, RUN, span, spare_columns
from gpushift.ops.joint_shift.portable import Window

# Rows of the moving pixels' states, after which come their colours. Their windows' sums begin with the count.
_PIXEL, _Y, _X, _RED = range(4)
_ROWS = 6


def suits(planes: np.ndarray, window: Window) -> bool:
    if not (window.bytes_only and planes.dtype == np.int16 and planes.shape[1:3] == (3, 1)):
        return False
    strips = math.ceil((2 * max(window.reach[2]) + 1) / LANES) + 1
    return _strips_at_once(window) >= 4 * strips and planes.min() >= 0  # `_totals` adds four lanes in int16.


def _strips_at_once(window: Window) -> int:
    """How many strips a lane can add up before int16 overflows."""
    reach = [max(pair) for pair in window.reach]
    return int(2**15 // (max(2 * reach[1] + 1, LANES) * max(window.too_far, max(reach) + 1)))


def shifter(values: np.ndarray, geometry: tuple[Any, ...], window: Window, *out: np.ndarray) -> Any:
    """A function that fills in the colours and positions of a range of runs."""
    rule = (int(window.limit), window.max_iter, _strips_at_once(window))

    def shift(start: int, stop: int) -> None:
        scratch = (np.arange(LANES, dtype=np.int16), *np.zeros((2, _ROWS, RUN), np.int32))
        _shift(values, geometry, rule, scratch, *out, start, stop)

    return shift


def _interleaver(group: int, half: int) -> Any:
    """Take `group` lanes of two vectors by turns, from one half of each 128 bits: a single instruction."""
    block = LANES // 2
    starts = [first + half * block // 2 + k for first in (0, block) for k in range(0, block // 2, group)]
    return simd.shuffler([start + side + k for start in starts for side in (0, LANES) for k in range(group)])


_LOW_1, _HIGH_1, _LOW_2, _HIGH_2 = (_interleaver(group, half) for group in (1, 2) for half in (0, 1))
_QUARTER_0, _QUARTER_1, _QUARTER_2, _QUARTER_3 = (
    simd.shuffler([side + first + k for side in (0, LANES) for k in range(4)]) for first in range(0, LANES, 4)
)


@inline
def _totals(count, y, x, red, green, blue):  # type: ignore[no-untyped-def]
    """The sums of six vectors, as the first int32 lanes of one."""
    first, second = _LOW_1(count, y) + _HIGH_1(count, y), _LOW_1(x, red) + _HIGH_1(x, red)
    third, zero = _LOW_1(green, blue) + _HIGH_1(green, blue), x - x
    front, back = _LOW_2(first, second) + _HIGH_2(first, second), _LOW_2(third, zero) + _HIGH_2(third, zero)
    return (
        simd.convert(_QUARTER_0(front, back), np.int32)
        + simd.convert(_QUARTER_1(front, back), np.int32)
        + simd.convert(_QUARTER_2(front, back), np.int32)
        + simd.convert(_QUARTER_3(front, back), np.int32)
    )


@inline
def _less_square(room, difference):  # type: ignore[no-untyped-def]
    """Stops at 0."""
    square = simd.reinterpret(difference * difference, np.uint16)
    return simd.maximum(room, square) - square


@inline
def _add_strip(source, corner, rows, offsets, color, room, sums):  # type: ignore[no-untyped-def]
    """Go down a range of `rows` from `corner`, in the lanes that have `room`: 1 more than the limit."""
    values, plane, pitch = source
    count, down, across, red, green, blue = sums
    misses = running = zero = count - count
    for row in range(rows[0], rows[1]):
        at = corner + row * pitch
        r = simd.load(values, at, LANES) - color[0]
        g = simd.load(values, at + plane, LANES) - color[1]
        b = simd.load(values, at + 2 * plane, LANES) - color[2]
        far = _less_square(_less_square(_less_square(room, r), g), b) == 0
        red += simd.where(far, zero, r)
        green += simd.where(far, zero, g)
        blue += simd.where(far, zero, b)
        misses += simd.where(far, zero + 1, zero)
        running += misses
    length = rows[1] - rows[0]
    found = length - misses
    down += found * rows[1] + running - (length * (length + 1) >> 1)
    return count + found, down, across + found * offsets, red, green, blue


@inline
def _room(limit, inside):  # type: ignore[no-untyped-def]
    return simd.splat(np.uint16(limit + 1), LANES) * simd.convert(inside, np.uint16)


@inline
def _sum_first_windows(values, geometry, rule, lanes, own, y, x, totals, slot):  # type: ignore[no-untyped-def]
    """For the vector of pixels from `own`, which lies at `y` and `x`."""
    (_, _, _, height, width), reach, origin, _ = geometry
    (limit, _, strips_at_once), plane, zero = rule, height * width, lanes - lanes
    top, bottom = span(y, reach[1], origin[1], height)
    radii = simd.where(lanes + (x + origin[2]) & 1 == 0, zero + reach[2][0], reach[2][1])
    color = (
        simd.load(values, own, LANES),
        simd.load(values, own + plane, LANES),
        simd.load(values, own + 2 * plane, LANES),
    )
    most = max(reach[2][0], reach[2][1])
    dx, stop = -min(most, x + LANES - 1), min(most + 1, width - x)
    for row in range(_ROWS):
        simd.store(totals, row * RUN + slot, simd.convert(zero, np.int32))
    while dx < stop:
        sums, pause = (zero, zero, zero, zero, zero, zero), min(dx + strips_at_once, stop)
        while dx < pause:
            inside = (radii >= abs(dx)) & (lanes >= max(-x - dx, 0)) & (lanes < min(width - x - dx, LANES))
            sums = _add_strip(
                (values, plane, width),
                own + dx,
                (top - y, bottom - y),
                zero + dx,
                color,
                _room(limit, inside),
                sums,
            )
            dx += 1
        for row in range(_ROWS):
            at = row * RUN + slot
            simd.store(totals, at, simd.load(totals, at, LANES) + simd.convert(sums[row], np.int32))


@inline
def _add_box(source, corner, rows, columns, color, limit, lanes, sums):  # type: ignore[no-untyped-def]
    column = columns[0]
    while column < columns[1]:
        offsets = lanes + column
        sums = _add_strip(
            source, corner + column, rows, offsets, color, _room(limit, offsets < columns[1]), sums
        )
        column += LANES
    return sums


@inline
def _sum_window(values, geometry, limit, lanes, first, states, totals, slot):  # type: ignore[no-untyped-def]
    """For one pixel of the image that starts at `first`."""
    (_, _, _, height, width), reach, origin, transposed = geometry
    y, x, plane, zero = states[_Y, slot], states[_X, slot], height * width, lanes - lanes
    color = zero + states[_RED, slot], zero + states[_RED + 1, slot], zero + states[_RED + 2, slot]
    top, bottom = span(y, reach[1], origin[1], height)
    left, right = span(x, reach[2], origin[2], width)
    split = right - spare_columns(right - left, bottom - top, transposed)
    rows, sums = (top - y, bottom - y), (zero, zero, zero, zero, zero, zero)
    if split < right:
        corner = first + transposed + x * height + y
        sums = _add_box(
            (values, plane, height), corner, (split - x, right - x), rows, color, limit, lanes, sums
        )
        sums = sums[0], sums[2], sums[1], sums[3], sums[4], sums[5]
    corner = first + y * width + x
    sums = _add_box((values, plane, width), corner, rows, (left - x, split - x), color, limit, lanes, sums)
    found = _totals(sums[0], sums[1], sums[2], sums[3], sums[4], sums[5])
    for row in range(_ROWS):
        totals[row, slot] = simd.lane(found, row)


@inline
def _move(states, totals, origin, slot):  # type: ignore[no-untyped-def]
    """Take a vector of pixels to their means. In place of its count, one that goes on gets more than 1."""
    found = simd.load(totals, slot, LANES)
    count = simd.convert(simd.maximum(found, 1), np.float64)  # An empty window's sums are 0: its pixel stays.
    share, steps, recolored = 1 / count, found - found, found - found
    for row in range(_Y, _ROWS):
        at, shift = row * RUN + slot, origin[row] if row < _RED else 0
        old, total = simd.load(states, at, LANES), simd.convert(simd.load(totals, at, LANES), np.float64)
        mean = ((simd.convert(old, np.float64) + shift) * count + total) * share
        new = simd.convert(simd.rint(mean) - shift, np.int32)
        simd.store(states, at, new)
        if row < _RED:
            steps += simd.maximum(new - old, old - new)
        else:
            recolored |= new ^ old
    simd.store(totals, slot, steps + simd.minimum(recolored, 1))


@jit
def _shift(values, geometry, rule, scratch, colors, positions, start, stop):  # type: ignore[no-untyped-def]
    height, width = geometry[0][3], geometry[0][4]
    numbers, states, totals = scratch
    plane, runs_in_row, lanes = height * width, -(-width // RUN), simd.load(numbers, 0, LANES)
    for run in range(start, stop):
        line, x = run // runs_in_row, run % runs_in_row * RUN
        first, y, moving = line // height * 3 * plane, line % height, min(RUN, width - x)
        own = first + y * width + x
        for slot in range(0, moving, LANES):
            _sum_first_windows(values, geometry, rule, lanes, LANES + own + slot, y, x + slot, totals, slot)
            pixels = simd.convert(lanes + slot, np.int32)
            simd.store(states, _PIXEL * RUN + slot, pixels)
            simd.store(states, _Y * RUN + slot, pixels - pixels + y)
            simd.store(states, _X * RUN + slot, pixels + x)
            for channel in range(3):
                color = simd.load(values, LANES + own + channel * plane + slot, LANES)
                simd.store(states, (_RED + channel) * RUN + slot, simd.convert(color, np.int32))
        for step in range(rule[1]):
            for turn in range(moving if step else 0):
                _sum_window(values, geometry, rule[0], lanes, LANES + first, states, totals, np.uintp(turn))
            for slot in range(0, moving, LANES):
                _move(states, totals, geometry[2], slot)
            kept = 0
            for turn in range(moving):
                pixel = own + states[_PIXEL, turn]
                for channel in range(3):
                    colors[np.uintp(pixel + channel * plane)] = states[_RED + channel, turn]
                for axis in range(3 if positions.size else 0):
                    positions[np.uintp(pixel + axis * plane)] = states[axis, turn] if axis else 0
                for row in range(_ROWS):
                    states[row, np.uintp(kept)] = states[row, turn]
                kept += totals[0, turn] > 1
            moving = kept
            if not moving:
                break
