"""The mean-shift filter's kernel. A run of pixels along a row takes its steps together.

Windows are summed in strips, each a vector wide. In the first step neighbors have neighboring windows, so
a lane takes a pixel (`lane_per_pixel`). In later steps a lane takes a column of one pixel's window.

The color test starts from a budget, the squared radius, and subtracts each channel's squared difference. A
lane outside the window starts with no budget, so the inner loop needs no other mask.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpushift.backend import simd
from gpushift.backend.jit import borrow, inline, jit
from gpushift.backend.simd import VECTOR_BYTES

RUN = 64  # Pixels, whose states stay in the L1 cache.
MAX_UNROLLED = 8  # Channels whose sums can stay in registers.

# Rows, each RUN long, of `states` and of `totals`, the windows' sums of differences from them. There is a
# row for each channel from _COLOR on. In `states`, _COUNT is above 1 for a pixel that has not converged.
_Z, _Y, _X, _COUNT, _COLOR = range(5)
_STACK_VALUES = MAX_UNROLLED * VECTOR_BYTES  # A center and a sum of int16 for each.
_FAR = 2**14  # Beyond any window, and within int16.


class KernelVariant(NamedTuple):
    """Compile-time choices. Each is a tuple's length, which is part of its type in Numba."""

    unrolled: tuple[int, ...]  # One item a channel, or none if they are too many for the registers.
    is_clamped: tuple[int, ...]  # One item if int16 values go past 255.
    is_volume: tuple[int, ...]  # One item for a volume.


class RowLayout(NamedTuple):
    """Where a copy of the image lies in the flat `values`."""

    start: int
    pitch: int  # From one channel of a row to the next.


class StripParams(NamedTuple):
    """The first three fields have the type of the values."""

    budget: Any
    no_budget: Any
    missing: Any  # The value of a missing pixel.
    max_strips: int  # How many a lane can add up before its sums must be flushed to float64.
    spare_columns: int  # The window's last columns, which are read from the transposed copy.
    max_iter: int
    is_integer: bool


_Radii = tuple[int, int]  # At an even and at an odd coordinate.
# The planes' shape, the window's radii and origin, and the layouts of the image and of its transpose.
_Geometry = tuple[tuple[int, ...], tuple[_Radii, ...], tuple[int, ...], RowLayout, RowLayout]
# For each channel a vector of centers and one of sums, the number of channels, and the variant.
_Colors = tuple[np.ndarray, int, KernelVariant]
# Space for those vectors, the lanes' numbers, `states`, `totals`, and the list of pixels that still move.
_Scratch = tuple[np.ndarray, ...]


@intrinsic
def _count_lanes(typer: Any, array: Any) -> Any:
    lanes = 8 * VECTOR_BYTES // array.dtype.bitwidth
    return types.literal(lanes)(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def _select_if_floats(typer: Any, array: Any, first: Any, second: Any) -> Any:
    """`first` for an array of floats, else `second`. Their types may differ."""
    choice = 1 if isinstance(array.dtype, types.Float) else 2
    return (first, second)[choice - 1](array, first, second), lambda _, __, ___, args: args[choice]


@inline
def _subtract_square_float(
    budget: simd.Vector, difference: simd.Vector, _channel: int, _is_clamped: tuple[int, ...]
) -> tuple[simd.Vector, Any]:
    """The budget less the difference's square, and whether the pixel is still in the window."""
    budget = simd.multiply_add(difference, -0.0 - difference, budget)
    return budget, budget >= 0


@inline
def _subtract_square_int16(
    budget: simd.Vector, difference: simd.Vector, channel: int, is_clamped: tuple[int, ...]
) -> tuple[simd.Vector, Any]:
    """The same by saturating subtraction, with differences clamped to ±255 so that their squares fit.

    In 8-bit data only a missing pixel differs by more, and clamping its first channel excludes it.
    """
    difference = simd.maximum(difference, -255) if len(is_clamped) | (channel == 0) else difference
    difference = simd.minimum(difference, 255) if len(is_clamped) else difference
    square = simd.reinterpret(difference * difference, np.uint16)
    left = simd.maximum(simd.reinterpret(budget, np.uint16), square) - square
    return simd.reinterpret(left, np.int16), left != 0


@inline
def _sum_strip(
    values: np.ndarray, at: int, pitch: int, first: int, stop: int, budget: simd.Vector, colors: _Colors
) -> tuple[simd.Vector, simd.Vector]:
    """Add the color differences of rows `first` to `stop`, counted from `at`, to the vectors of sums.

    Returns each lane's count and its sum of row offsets, which follows from the running sum of its misses.
    """
    vectors, channels, variant = colors
    channels = len(variant.unrolled) or channels  # A constant here, so that its loops unroll.
    lanes, step = _count_lanes(values), channels * pitch
    misses = running = zero = budget - budget
    at, end = at + first * step, at + stop * step
    while at != end:  # LLVM would unroll a counted loop, which is slower to compile and to run.
        left, near = budget, budget == budget
        for k in range(channels):
            difference = simd.load(values, at + k * pitch, lanes) - simd.load(vectors, 2 * k * lanes, lanes)
            left, near = _select_if_floats(values, _subtract_square_float, _subtract_square_int16)(
                left, difference, k, variant.is_clamped
            )
        for k in range(channels):
            difference = simd.load(values, at + k * pitch, lanes) - simd.load(vectors, 2 * k * lanes, lanes)
            total = simd.load(vectors, (2 * k + 1) * lanes, lanes) + simd.where(near, difference, 0)
            simd.store(vectors, (2 * k + 1) * lanes, total)
        misses += simd.where(near, 0, zero + 1)
        running += misses
        at += step
    count = stop - first - misses
    return count, count * stop + running - ((stop - first) * (stop - first + 1) >> 1)


@inline
def _flush(vector: simd.Vector, row: int, target: tuple[np.ndarray, int, bool, np.ndarray]) -> None:
    """Add a vector of sums to a row of the float64 totals."""
    totals, pixel, lane_per_pixel, like = target
    at = row * RUN + pixel
    if lane_per_pixel:
        simd.store(totals, at, simd.load(totals, at, _count_lanes(like)) + simd.convert(vector, np.float64))
    else:
        totals[np.uintp(at)] += simd.total(
            simd.convert(vector, _select_if_floats(like, like.dtype, np.int32))
        )


@inline
def _clip_window(place: int, radii: _Radii, origin: int, length: int) -> tuple[int, int]:
    """A window's ends along an axis, as offsets from its center."""
    radius = radii[1] if (place + origin) & 1 else radii[0]
    return max(-radius, -place), min(radius + 1, length - place)


@inline
def _sum_windows(
    values: np.ndarray,
    geometry: _Geometry,
    params: StripParams,
    colors: _Colors,
    scratch: _Scratch,
    image: int,
    pixel: int,
    lane_per_pixel: bool,
) -> None:
    """Add one pixel's window to `totals`, or with `lane_per_pixel` those of a vector of pixels from it on."""
    (_, _, depth, height, width), radii, origin, by_rows, by_columns = geometry
    (vectors, channels, variant), (_, lane_numbers, states, totals, _) = colors, scratch
    channels = len(variant.unrolled) or channels  # A constant here, so that its loops unroll.
    lanes, target = _count_lanes(values), (totals, pixel, lane_per_pixel, values)
    z, y, x = int(states[_Z * RUN + pixel]), int(states[_Y * RUN + pixel]), int(states[_X * RUN + pixel])
    front, back = _clip_window(z, radii[0], origin[0], depth) if len(variant.is_volume) else (0, 1)
    top, bottom = _clip_window(y, radii[1], origin[1], height)
    left, right = _clip_window(x, radii[2], origin[2], width)
    count = z_sum = y_sum = x_sum = zero = simd.splat(values.dtype.type(0), lanes)
    for k in range(channels):
        at = (_COLOR + k) * RUN + pixel
        center = (
            simd.convert(simd.load(states, at, lanes), values.dtype) if lane_per_pixel else zero + states[at]
        )
        simd.store(vectors, 2 * k * lanes, center)
        simd.store(vectors, (2 * k + 1) * lanes, zero)
    lane = simd.load(lane_numbers, 0, lanes)
    lowest = highest = lane
    if lane_per_pixel:  # Each lane has its own ends, and the strips cover them all.
        radius = simd.where(lane + x + origin[2] & 1 == 0, lane - lane + radii[2][0], radii[2][1])
        radius = simd.where(simd.load(vectors, 0, lanes) == params.missing, -1, radius)
        lowest = 0 - simd.minimum(radius, min(x, _FAR) + lane)
        highest = simd.minimum(radius, min(width - 1 - x, _FAR) - lane)
        max_radius = max(radii[2][0], radii[2][1])
        left, right = max(-max_radius, 1 - lanes - x), min(max_radius + 1, width - x)
    split = right if lane_per_pixel else max(right - params.spare_columns, left)
    pending = 0  # Strips since the last flush.
    for dz in range(front, back):
        layer = image * depth + z + dz
        for is_transposed in range(1 + (split < right)):
            if is_transposed:
                (at, pitch), line, place = by_columns, layer * width + x, y
                first, stop, column, end = split, right, top, bottom
            else:
                (at, pitch), line, place = by_rows, layer * height + y, x
                first, stop, column, end = top, bottom, left, split
            at += line * channels * pitch + place
            while column < end:
                offsets = lane * (1 - lane_per_pixel) + column
                inside = (offsets >= lowest) & (offsets <= highest) if lane_per_pixel else offsets < end
                budget = simd.where(inside, zero + params.budget, params.no_budget)
                found, rows = _sum_strip(values, at + column, pitch, first, stop, budget, colors)
                columns = found * simd.convert(offsets, values.dtype)
                count, z_sum = count + found, z_sum + found * dz
                y_sum += columns if is_transposed else rows
                x_sum += rows if is_transposed else columns
                column += 1 if lane_per_pixel else lanes
                pending += 1
                is_last = (column >= end) & (dz == back - 1) & (is_transposed == (split < right))
                if is_last | (pending == params.max_strips):
                    if len(variant.is_volume):
                        _flush(z_sum, np.intp(_Z), target)
                    _flush(y_sum, np.intp(_Y), target)
                    _flush(x_sum, np.intp(_X), target)
                    _flush(count, np.intp(_COUNT), target)
                    for k in range(channels):
                        _flush(simd.load(vectors, (2 * k + 1) * lanes, lanes), _COLOR + k, target)
                        simd.store(vectors, (2 * k + 1) * lanes, zero)
                    count = z_sum = y_sum = x_sum = zero
                    pending = 0


@inline
def _move_to_means(
    states: np.ndarray,
    totals: np.ndarray,
    pixel: int,
    channels: int,
    origin: tuple[int, ...],
    is_integer: bool,
    like: np.ndarray,
) -> None:
    """Move four pixels to their windows' means, and clear their totals."""
    count = simd.maximum(simd.load(totals, _COUNT * RUN + pixel, 4), 1)  # An empty window's pixel stays.
    reciprocal, zero = 1 / count, count - count
    steps = recolored = zero
    for axis in range(3):
        at = axis * RUN + pixel
        old = simd.load(states, at, 4)
        new = simd.rint(((old + origin[axis]) * count + simd.load(totals, at, 4)) * reciprocal) - origin[axis]
        steps += simd.absolute(new - old)
        simd.store(states, at, new)
        simd.store(totals, at, zero)
    for k in range(channels):
        at = (_COLOR + k) * RUN + pixel
        old, total = simd.load(states, at, 4), simd.load(totals, at, 4)
        if is_integer:
            new = simd.rint((old * count + total) * reciprocal)
        else:
            new = simd.convert(simd.convert(old + total * reciprocal, like.dtype), np.float64)
        recolored = simd.where(new != old, 1, recolored)
        simd.store(states, at, new)
        simd.store(totals, at, zero)
    simd.store(states, _COUNT * RUN + pixel, steps + recolored)
    simd.store(totals, _COUNT * RUN + pixel, zero)


@jit
def shift_runs(
    values: np.ndarray,
    variant: KernelVariant,
    geometry: _Geometry,
    params: StripParams,
    scratch: _Scratch,
    shifted: np.ndarray,
    positions: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Filter these runs into the flat `shifted`, and into `positions` unless that is empty."""
    values, scratch, shifted, positions = borrow((values, scratch, shifted, positions))
    (batch, channels, depth, height, width), _, origin, by_rows, _ = geometry
    heap_vectors, lane_numbers, states, totals, moving = scratch
    vectors = simd.stack_array(heap_vectors, _STACK_VALUES) if len(variant.unrolled) else heap_vectors
    channels = len(variant.unrolled) if len(variant.unrolled) else channels
    colors, lanes = (vectors, channels, variant), _count_lanes(values)
    plane, lines = depth * height * width, batch * depth * height
    for run in range(start, stop):
        line, x = run % lines, run // lines * RUN  # Down the image, so that the windows stay in the cache.
        image, row = line // (depth * height), line % (depth * height)
        length, own = min(RUN, width - x), by_rows.start + line * channels * by_rows.pitch + x
        for pixel in range(0, length, lanes):
            lane = simd.convert(simd.load(lane_numbers, 0, lanes), np.float64)
            simd.store(states, _Z * RUN + pixel, lane - lane + row // height)
            simd.store(states, _Y * RUN + pixel, lane - lane + row % height)
            simd.store(states, _X * RUN + pixel, lane + (x + pixel))
            for k in range(channels):
                color = simd.load(values, own + k * by_rows.pitch + pixel, lanes)
                simd.store(states, (_COLOR + k) * RUN + pixel, simd.convert(color, np.float64))
            _sum_windows(values, geometry, params, colors, scratch, image, pixel, np.bool_(True))
        count = length
        for step in range(params.max_iter):
            for i in range(count if step else 0):
                _sum_windows(values, geometry, params, colors, scratch, image, moving[i], np.bool_(False))
            for pixel in range(0, length + -length % lanes, 4):
                _move_to_means(states, totals, pixel, channels, origin, params.is_integer, values)
            were_moving, count = count, 0
            for i in range(were_moving):
                pixel = moving[np.uintp(count)] = moving[i] if step else i
                count += states[np.uintp(_COUNT * RUN + pixel)] > 1
            if not count:
                break
        for pixel in range(length):
            at = row * width + x + pixel
            for k in range(channels):
                value = states[np.uintp((_COLOR + k) * RUN + pixel)]
                shifted[np.uintp((image * channels + k) * plane + at)] = value
            for k in range(3 * (len(positions) > 0)):
                positions[np.uintp((image * 3 + k) * plane + at)] = states[np.uintp(k * RUN + pixel)]
