"""The mean-shift filter for any planes, in their own type."""

import math
from functools import partial
from typing import Any

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit
from gpushift.ops.joint_shift.cpu_windows import LANES, RUN, span, spare_columns
from gpushift.ops.joint_shift.portable import MISSING_CODE, Window

_MOST_UNROLLED = 4  # Channels whose sums stay in registers.
_REGISTER_VALUES = 2 * _MOST_UNROLLED * LANES
_MOST_ROWS = 63  # Past this, the lanes' sum of row numbers would overflow int16.


def shifter(values: np.ndarray, geometry: tuple[Any, ...], window: Window, *out: np.ndarray) -> Any:
    """A function that fills in the colours and positions of a range of runs."""
    number, channels = values.dtype.type, geometry[0][1]
    rows = min(_MOST_ROWS, 2**15 // (LANES * window.too_far + 1)) if number is np.int16 else _MOST_ROWS
    missing = MISSING_CODE if number is np.int16 else math.nan
    unrolled = (0,) * channels if channels <= _MOST_UNROLLED else ()
    rule = (*map(number, (window.limit, window.too_far, missing)), rows, window.max_iter, window.whole)
    return partial(_shift, values[LANES:], unrolled, geometry, rule, *out)


@intrinsic
def _on_stack(typer: Any, like: Any) -> Any:
    """Room that LLVM can turn into registers, which it never does with an allocated array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(like.dtype), size=_REGISTER_VALUES)

    return types.CPointer(like.dtype)(like), emit


@inline
def _add_strip(values, corner, strides, channels, rows, limits, too_far, vectors):  # type: ignore[no-untyped-def]
    """Go down a strip of the window. `vectors` has each channel's centre, then gets its summed differences.

    Returns each lane's count, and the sum of those counts after each row.
    """
    plane, width = strides
    counts = running = zero = limits - limits
    for channel in range(channels):
        simd.store(vectors, (2 * channel + 1) * LANES, zero)
    for row in range(rows):
        at = corner + row * width
        distance = zero
        for channel in range(channels):
            difference = _difference(values, at + channel * plane, vectors, channel, too_far)
            distance += difference * difference
        near = distance <= limits
        for channel in range(channels):
            difference = _difference(values, at + channel * plane, vectors, channel, too_far)
            slot = (2 * channel + 1) * LANES
            simd.store(vectors, slot, simd.load(vectors, slot, LANES) + simd.where(near, difference, zero))
        counts += simd.where(near, zero + 1, zero)
        running += counts
    return counts, running


@inline
def _difference(values, at, vectors, channel, too_far):  # type: ignore[no-untyped-def]
    """Clamped, so that its square fits. NaN becomes `too_far`."""
    difference = simd.load(values, at, LANES) - simd.load(vectors, 2 * channel * LANES, LANES)
    return simd.maximum(simd.minimum(difference, too_far), -too_far)


@inline
def _mean_place(total, count, share, origin):  # type: ignore[no-untyped-def]
    return int(np.rint((total + count * origin) * share)) - origin


@jit
def _shift(values, unrolled, geometry, rule, colors, positions, start, stop):  # type: ignore[no-untyped-def]
    (_, channels, depth, height, width), reach, origin, transposed = geometry
    limit, too_far, missing, most_rows, max_iter, whole = rule
    spacious = np.empty(2 * channels * LANES, values.dtype)
    vectors = carray(_on_stack(values), _REGISTER_VALUES) if len(unrolled) else spacious
    channels = len(unrolled) if len(unrolled) else channels
    plane, runs_in_row = depth * height * width, -(-width // RUN)
    for lane in range(LANES):
        spacious[lane] = lane
    lanes = simd.load(spacious, 0, LANES)
    sums, moving, places = np.empty(channels), np.empty(RUN, np.uintp), np.empty((RUN, 3), np.intp)
    for run in range(start, stop):
        line, first_x = run // runs_in_row, run % runs_in_row * RUN
        image, line = divmod(line, depth * height)
        first, length = image * channels * plane, min(RUN, width - first_x)
        own = first + line * width + first_x
        still_moving = 0
        for i in range(length):
            places[i, 0], places[i, 1], places[i, 2] = line // height, line % height, first_x + i
            moving[still_moving] = i
            still_moving += values[own + i] != missing
        for _ in range(max_iter):
            were_moving, still_moving = still_moving, 0
            for turn in range(were_moving):
                pixel = moving[turn]
                z, y, x = places[pixel, 0], places[pixel, 1], places[pixel, 2]
                front, back = span(z, reach[0], origin[0], depth)
                top, bottom = span(y, reach[1], origin[1], height)
                left, right = span(x, reach[2], origin[2], width)
                for channel in range(channels):
                    center = colors[np.uintp(own + channel * plane) + pixel]
                    simd.store(vectors, 2 * channel * LANES, simd.splat(center, LANES))
                    sums[channel] = 0
                spare = spare_columns(right - left, bottom - top, transposed)
                count = sum_z = sum_y = sum_x = 0
                for turned in range(1 + (spare > 0)):
                    if turned:
                        base, pitch, rows_from, rows_to = first + transposed, height, right - spare, right
                        lanes_from, lanes_to = top, bottom
                    else:
                        base, pitch, rows_from, rows_to = first, width, top, bottom
                        lanes_from, lanes_to = left, right - spare
                    layer, row, column, down, across = front, rows_from, lanes_from, 0, 0
                    while layer < back and column < lanes_to:
                        rows = min(most_rows, rows_to - row)
                        limits = simd.where(lanes < lanes_to - column, simd.splat(limit, LANES), -1)
                        corner = base + layer * height * width + row * pitch + column
                        counts, running = _add_strip(
                            values, corner, (plane, pitch), channels, rows, limits, too_far, vectors
                        )
                        found = int(simd.total(counts))
                        count += found
                        sum_z += found * layer
                        down += found * (row + rows) - int(simd.total(running))
                        across += found * column + int(simd.total(counts * lanes))
                        for channel in range(channels):
                            sums[channel] += simd.total(simd.load(vectors, (2 * channel + 1) * LANES, LANES))
                        column += LANES
                        if column >= lanes_to:
                            column, row = lanes_from, row + rows
                            if row == rows_to:
                                row, layer = rows_from, layer + 1
                    sum_y += across if turned else down
                    sum_x += down if turned else across
                if count == 0:
                    continue
                share, recolored = 1 / count, False
                for channel in range(channels):
                    at = np.uintp(own + channel * plane) + pixel
                    old = colors[at]
                    if whole:
                        colors[at] = np.rint((np.float64(old) * count + sums[channel]) * share)
                    else:
                        colors[at] = old + sums[channel] * share
                    recolored |= colors[at] != old
                new_z = _mean_place(sum_z, count, share, origin[0])
                new_y = _mean_place(sum_y, count, share, origin[1])
                new_x = _mean_place(sum_x, count, share, origin[2])
                places[pixel, 0], places[pixel, 1], places[pixel, 2] = new_z, new_y, new_x
                moving[np.uintp(still_moving)] = pixel
                still_moving += abs(new_z - z) + abs(new_y - y) + abs(new_x - x) + recolored > 1
        for axis in range(3 if positions.size else 0):
            for i in range(length):
                positions[(image * 3 + axis) * plane + line * width + first_x + i] = places[i, axis]
