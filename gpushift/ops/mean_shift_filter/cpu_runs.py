"""The mean-shift filter's kernel. A run of pixels along a row takes its steps together.

Windows are summed in strips, each a vector wide. In the first step neighbours have neighbouring windows, so
a lane takes a pixel. In later steps a lane takes a column of one pixel's window.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpushift.backend import simd
from gpushift.backend.jit import inline_no_alloc, jit

VECTOR_BYTES = 32
RUN = 64
MAX_UNROLLED = 8  # Channels whose sums can stay in registers.

# Rows of the pixels' states, and of their windows' sums of differences. The colours follow.
_Z, _Y, _X, _COUNT, _COLOR = range(5)
_STACK_VALUES = MAX_UNROLLED * VECTOR_BYTES  # A centre and a sum of int16 for each.
_FAR = 2**14  # Beyond any window, and within int16.


class Kind(NamedTuple):
    """The choices for which the kernel is compiled anew, which it reads from the types."""

    unrolled: tuple[int, ...]  # One item a channel, or none if they are too many for the registers.
    clamped: tuple[int, ...]  # One item if codes go past 255.
    layered: tuple[int, ...]  # One item for a volume.


class Lines(NamedTuple):
    start: int
    pitch: int  # From one channel of a row to the next.


class Rule(NamedTuple):
    room: Any  # What a pixel's squared differences are taken from.
    closed: Any  # The same for a lane outside the window.
    missing: Any
    strips_at_once: int  # How many a lane can add up.
    spare_columns: int
    max_iter: int
    whole: bool


@intrinsic
def _lanes_of(typer: Any, array: Any) -> Any:
    lanes = 8 * VECTOR_BYTES // array.dtype.bitwidth
    return types.literal(lanes)(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def _if_floats(typer: Any, array: Any, first: Any, second: Any) -> Any:
    """Choose while compiling, between things of different types."""
    choice = 1 if isinstance(array.dtype, types.Float) else 2
    return (first, second)[choice - 1](array, first, second), lambda _, __, ___, args: args[choice]


@inline_no_alloc
def _spend_floats(room, difference, _channel, _clamped):  # type: ignore[no-untyped-def]
    """What is left of the room after a difference's square, and whether the pixel is still near."""
    room = simd.multiply_add(difference, -0.0 - difference, room)
    return room, room >= 0


@inline_no_alloc
def _spend_codes(room, difference, channel, clamped):  # type: ignore[no-untyped-def]
    """Only a byte's square fits. Among bytes, a missing pixel alone is further, and one channel shows it."""
    difference = simd.maximum(difference, -255) if len(clamped) | (channel == 0) else difference
    difference = simd.minimum(difference, 255) if len(clamped) else difference
    square = simd.reinterpret(difference * difference, np.uint16)
    left = simd.maximum(simd.reinterpret(room, np.uint16), square) - square
    return simd.reinterpret(left, np.int16), left != 0


@inline_no_alloc
def _add_strip(values, at, pitch, first, stop, room, colors):  # type: ignore[no-untyped-def]
    """Go down the rows from `first` to `stop` past `at`. Returns each lane's count and its sum of rows."""
    vectors, channels, kind = colors
    channels = len(kind.unrolled) or channels  # A constant here, so that its loops unroll.
    lanes, step = _lanes_of(values), channels * pitch
    misses = running = zero = room - room
    at, end = at + first * step, at + stop * step
    while at != end:  # LLVM would unroll a counted loop, which is slower to compile and to run.
        left, near = room, room == room
        for k in range(channels):
            difference = simd.load(values, at + k * pitch, lanes) - simd.load(vectors, 2 * k * lanes, lanes)
            left, near = _if_floats(values, _spend_floats, _spend_codes)(left, difference, k, kind.clamped)
        for k in range(channels):
            difference = simd.load(values, at + k * pitch, lanes) - simd.load(vectors, 2 * k * lanes, lanes)
            total = simd.load(vectors, (2 * k + 1) * lanes, lanes) + simd.where(near, difference, 0)
            simd.store(vectors, (2 * k + 1) * lanes, total)
        misses += simd.where(near, 0, zero + 1)
        running += misses
        at += step
    count = stop - first - misses
    return count, count * stop + running - ((stop - first) * (stop - first + 1) >> 1)


@inline_no_alloc
def _deposit(vector, row, target):  # type: ignore[no-untyped-def]
    totals, pixel, abreast, like = target
    at = row * RUN + pixel
    if abreast:
        simd.store(totals, at, simd.load(totals, at, _lanes_of(like)) + simd.convert(vector, np.float64))
    else:
        totals[np.uintp(at)] += simd.total(simd.convert(vector, _if_floats(like, like.dtype, np.int32)))


@inline_no_alloc
def _span(place, reach, origin, length):  # type: ignore[no-untyped-def]
    """A window's ends along an axis, as offsets from its centre."""
    radius = reach[1] if (place + origin) & 1 else reach[0]
    return max(-radius, -place), min(radius + 1, length - place)


@inline_no_alloc
def _sum_windows(values, geometry, rule, colors, scratch, image, pixel, abreast):  # type: ignore[no-untyped-def]
    """Add up one pixel's window, or those of the vector of pixels that are still `abreast` of it."""
    (_, _, depth, height, width), reach, origin, straight, turned = geometry
    (vectors, channels, kind), (_, numbers, states, totals, _) = colors, scratch
    channels = len(kind.unrolled) or channels  # A constant here, so that its loops unroll.
    lanes, target = _lanes_of(values), (totals, pixel, abreast, values)
    z, y = np.intp(states[_Z * RUN + pixel]), np.intp(states[_Y * RUN + pixel])
    x = np.intp(states[_X * RUN + pixel])
    front, back = _span(z, reach[0], origin[0], depth) if len(kind.layered) else (0, 1)
    top, bottom = _span(y, reach[1], origin[1], height)
    left, right = _span(x, reach[2], origin[2], width)
    count = deep = down = across = zero = simd.splat(values.dtype.type(0), lanes)
    for k in range(channels):
        at = (_COLOR + k) * RUN + pixel
        center = simd.convert(simd.load(states, at, lanes), values.dtype) if abreast else zero + states[at]
        simd.store(vectors, 2 * k * lanes, center)
        simd.store(vectors, (2 * k + 1) * lanes, zero)
    lane = simd.load(numbers, 0, lanes)
    lowest = highest = lane
    if abreast:  # Each lane has its own ends, and the strips cover them all.
        radii = simd.where(lane + x + origin[2] & 1 == 0, lane - lane + reach[2][0], reach[2][1])
        radii = simd.where(simd.load(vectors, 0, lanes) == rule.missing, -1, radii)
        lowest = 0 - simd.minimum(radii, min(x, _FAR) + lane)
        highest = simd.minimum(radii, min(width - 1 - x, _FAR) - lane)
        most = max(reach[2][0], reach[2][1])
        left, right = max(-most, 1 - lanes - x), min(most + 1, width - x)
    split = right if abreast else max(right - rule.spare_columns, left)
    pending = 0
    for dz in range(front, back):
        layer = image * depth + z + dz
        for is_turned in range(1 + (split < right)):
            if is_turned:
                (at, pitch), line, place = turned, layer * width + x, y
                first, stop, column, end = split, right, top, bottom
            else:
                (at, pitch), line, place = straight, layer * height + y, x
                first, stop, column, end = top, bottom, left, split
            at += line * channels * pitch + place
            while column < end:
                offsets = lane * (1 - abreast) + column
                inside = (offsets >= lowest) & (offsets <= highest) if abreast else offsets < end
                room = simd.where(inside, zero + rule.room, rule.closed)
                found, rows = _add_strip(values, at + column, pitch, first, stop, room, colors)
                columns = found * simd.convert(offsets, values.dtype)
                count, deep = count + found, deep + found * dz
                down += columns if is_turned else rows
                across += rows if is_turned else columns
                column += 1 if abreast else lanes
                pending += 1
                is_last = (column >= end) & (dz == back - 1) & (is_turned == (split < right))
                if is_last | (pending == rule.strips_at_once):
                    if len(kind.layered):
                        _deposit(deep, np.intp(_Z), target)
                    _deposit(down, np.intp(_Y), target)
                    _deposit(across, np.intp(_X), target)
                    _deposit(count, np.intp(_COUNT), target)
                    for k in range(channels):
                        _deposit(simd.load(vectors, (2 * k + 1) * lanes, lanes), _COLOR + k, target)
                        simd.store(vectors, (2 * k + 1) * lanes, zero)
                    count = deep = down = across = zero
                    pending = 0


@inline_no_alloc
def _move(states, totals, pixel, channels, origin, whole, like):  # type: ignore[no-untyped-def]
    """Take four pixels to their means, and clear their sums. One that goes on gets a state of more than 1."""
    count = simd.maximum(simd.load(totals, _COUNT * RUN + pixel, 4), 1)  # An empty window's pixel stays.
    share, zero = 1 / count, count - count
    steps = recolored = zero
    for axis in range(3):
        at = axis * RUN + pixel
        old = simd.load(states, at, 4)
        new = simd.rint(((old + origin[axis]) * count + simd.load(totals, at, 4)) * share) - origin[axis]
        steps += simd.absolute(new - old)
        simd.store(states, at, new)
        simd.store(totals, at, zero)
    for k in range(channels):
        at = (_COLOR + k) * RUN + pixel
        old, total = simd.load(states, at, 4), simd.load(totals, at, 4)
        if whole:
            new = simd.rint((old * count + total) * share)
        else:
            new = simd.convert(simd.convert(old + total * share, like.dtype), np.float64)
        recolored = simd.where(new != old, 1, recolored)
        simd.store(states, at, new)
        simd.store(totals, at, zero)
    simd.store(states, _COUNT * RUN + pixel, steps + recolored)
    simd.store(totals, _COUNT * RUN + pixel, zero)


@jit(_nrt=False)
def shift_runs(values, kind, geometry, rule, scratch, shifted, positions, start, stop):  # type: ignore[no-untyped-def]
    (batch, channels, depth, height, width), _, origin, straight, _ = geometry
    spacious, numbers, states, totals, moving = scratch
    vectors = simd.stack_array(spacious, _STACK_VALUES) if len(kind.unrolled) else spacious
    channels = len(kind.unrolled) if len(kind.unrolled) else channels
    colors, lanes = (vectors, channels, kind), _lanes_of(values)
    plane, lines = depth * height * width, batch * depth * height
    for run in range(start, stop):
        line, x = run % lines, run // lines * RUN  # Down the image, so that the windows stay in the cache.
        image, row = line // (depth * height), line % (depth * height)
        length, own = min(RUN, width - x), straight.start + line * channels * straight.pitch + x
        for pixel in range(0, length, lanes):
            lane = simd.convert(simd.load(numbers, 0, lanes), np.float64)
            simd.store(states, _Z * RUN + pixel, lane - lane + row // height)
            simd.store(states, _Y * RUN + pixel, lane - lane + row % height)
            simd.store(states, _X * RUN + pixel, lane + (x + pixel))
            for k in range(channels):
                color = simd.load(values, own + k * straight.pitch + pixel, lanes)
                simd.store(states, (_COLOR + k) * RUN + pixel, simd.convert(color, np.float64))
            _sum_windows(values, geometry, rule, colors, scratch, image, pixel, np.bool_(True))
        count = length
        for step in range(rule.max_iter):
            for turn in range(count if step else 0):
                _sum_windows(values, geometry, rule, colors, scratch, image, moving[turn], np.bool_(False))
            for pixel in range(0, length + -length % lanes, 4):
                _move(states, totals, pixel, channels, origin, rule.whole, values)
            were_moving, count = count, 0
            for turn in range(were_moving):
                pixel = moving[np.uintp(count)] = moving[turn] if step else turn
                count += states[np.uintp(_COUNT * RUN + pixel)] > 1
            if not count:
                break
        for pixel in range(length):
            at = row * width + x + pixel
            for k in range(channels):
                shade = states[np.uintp((_COLOR + k) * RUN + pixel)]
                shifted[np.uintp((image * channels + k) * plane + at)] = shade
            for k in range(3 * (len(positions) > 0)):
                positions[np.uintp((image * 3 + k) * plane + at)] = states[np.uintp(k * RUN + pixel)]
