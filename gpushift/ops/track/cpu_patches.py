"""Resampling, describing and correlating patches in Numba. Patches and cells are flat float32 arrays."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, uint8, uint16
from numba.extending import intrinsic

from gpushift.backend import simd
from gpushift.backend.jit import bare_fused, bare_inline
from gpushift.ops.track.recipe import (
    BINS,
    CELL,
    CHANNELS,
    DIRECTIONS,
    FILTER,
    GRID,
    LEVELS,
    SHIFTS,
    Tables,
    Tuning,
)

SIDE = GRID * CELL + 2  # Of the largest patch: gradients need a sample beyond the cells.
PLANE = SIDE * SIDE
ROW = FILTER * CHANNELS
_COS_45 = np.float32(math.sqrt(0.5))


class Frame(NamedTuple):
    """An image of any strides and pixel type, so that one compilation reads them all in place."""

    address: int
    pixel_type: int  # Its place in PIXEL_TYPES.
    height: int
    width: int
    channels: int
    row_bytes: int
    column_bytes: int
    channel_bytes: int


# One record, which Numba passes as one pointer. Slicing a field with [:] takes its length out of its type, so
# that a function of several fields is compiled once.
SCRATCH = np.dtype(
    [
        ("taps", np.int64, 4 * SIDE),  # For each column, then each row: two byte offsets.
        ("blends", np.float32, 2 * SIDE),
        ("planes", np.float32, 4 * PLANE),  # Red, green, blue and brightness.
        ("bins", np.uint32, PLANE),
        ("shares", np.float32, BINS),  # For each bin, how much of that colour is the target's.
        ("votes", np.float32, BINS),
        ("cells", np.float32, GRID * GRID * CHANNELS),
        ("scanned", np.float32, 4 * PLANE),
        ("ranks", np.float32, PLANE),
        ("small", np.float32, FILTER * ROW),  # Something of the filter's shape.
        ("likeness", np.float32, GRID * GRID),  # The back-projection, by cell.
        ("energy", np.float32, GRID * GRID),
        ("response", np.float32, SHIFTS**2),
        ("blurred", np.float32, SHIFTS**2),
        ("fused", np.float32, SHIFTS**2),
    ],
    align=True,
)
Scratch = Any


@intrinsic
def _read(typer: Any, address: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_value_type(dtype.dtype).as_pointer())
        return context.cast(builder, builder.load(pointer, align=1), dtype.dtype, float32)

    return float32(address, dtype), emit


@intrinsic
def _read_four_bytes(typer: Any, address: Any) -> Any:
    four = simd.Vector(uint8, 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], context.get_value_type(four).as_pointer()), align=1)

    return four(address), emit


@bare_inline
def at(index: int) -> Any:
    """An index that Numba need not check for wrapping around."""
    return np.uint64(index)


@bare_inline
def _place_taps(
    work: Scratch, slot: int, centre: float, pitch: float, count: int, length: int, stride: int
) -> None:
    gap = max(1, int(pitch / 2 + 0.5))
    for i in range(count):
        position = centre + (i - (count - 1) / 2) * pitch - gap / 2
        first = math.floor(position)
        work.blends[slot + i] = (position - first + (gap - 1) / 2) / gap
        work.taps[2 * (slot + i)] = min(max(first, 0), length - 1) * stride
        work.taps[2 * (slot + i) + 1] = min(max(first + gap, 0), length - 1) * stride


@bare_inline
def _blend_row(
    work: Scratch, upper: int, lower: int, down: float, start: int, count: int, dtype: Any
) -> None:
    for x in range(count):
        left, right, across = work.taps[at(2 * x)], work.taps[at(2 * x + 1)], work.blends[at(x)]
        top, bottom = _read(upper + left, dtype), _read(lower + left, dtype)
        top += (_read(upper + right, dtype) - top) * across
        bottom += (_read(lower + right, dtype) - bottom) * across
        work.planes[at(start + x)] = top + (bottom - top) * down


@bare_inline
def _colour_at(address: int) -> Any:
    return simd.convert(simd.convert(_read_four_bytes(address), np.int32), np.float32)


@bare_inline
def _blend_packed_row(work: Scratch, upper: int, lower: int, down: float, start: int, count: int) -> None:
    """`_blend_row` on three neighbouring bytes at once. It reads one byte past each pixel."""
    for x in range(count):
        left, right, across = work.taps[at(2 * x)], work.taps[at(2 * x + 1)], work.blends[at(x)]
        top, bottom = _colour_at(upper + left), _colour_at(lower + left)
        top += (_colour_at(upper + right) - top) * across
        bottom += (_colour_at(lower + right) - bottom) * across
        colour = top + (bottom - top) * down
        for channel in range(3):
            work.planes[at(channel * PLANE + start + x)] = simd.lane(colour, channel)


@bare_fused
def sample(
    frame: Frame,
    work: Scratch,
    levels: tuple[float, float, float],
    centre: tuple[float, float],
    pitch: tuple[float, float],
    shape: tuple[int, int],
) -> None:
    """Fill `planes` and `bins` with a patch of (columns, rows). `levels` is low, gain and headroom."""
    columns, rows = shape
    _place_taps(work, 0, centre[0], pitch[0], columns, frame.width, frame.column_bytes)
    _place_taps(work, SIDE, centre[1], pitch[1], rows, frame.height, frame.row_bytes)
    packed = frame.pixel_type == 0 and frame.channels == 3 and frame.channel_bytes == 1
    for y in range(rows):
        above, below, down = work.taps[2 * (SIDE + y)], work.taps[2 * (SIDE + y) + 1], work.blends[SIDE + y]
        if packed and 0 <= below < (frame.height - 1) * frame.row_bytes:  # A later row follows in memory.
            _blend_packed_row(work, frame.address + above, frame.address + below, down, y * columns, columns)
            continue
        for channel in range(frame.channels):
            plane, start = frame.address + channel * frame.channel_bytes, channel * PLANE + y * columns
            upper, lower = plane + above, plane + below
            if frame.pixel_type == 0:
                _blend_row(work, upper, lower, down, start, columns, uint8)
            elif frame.pixel_type == 1:
                _blend_row(work, upper, lower, down, start, columns, uint16)
            elif frame.pixel_type == 2:
                _blend_row(work, upper, lower, down, start, columns, float32)
            else:
                _blend_row(work, upper, lower, down, start, columns, float64)
    low, gain, headroom = levels
    for i in range(0, rows * columns, 8):
        brightness, index = simd.splat(np.float32(0), 8), simd.splat(np.uint32(0), 8)
        for channel in range(2, -1, -1):  # Grey is read from plane 0, so that goes last.
            value = simd.load(work.planes, i + (channel * PLANE if frame.channels > 1 else 0), 8)
            value = simd.minimum(simd.maximum((value - low) * gain, -headroom), 1 + headroom)
            simd.store(work.planes, channel * PLANE + i, value)
            level = simd.minimum(simd.maximum(value * LEVELS + channel % 2 / 2, 0), LEVELS - 1)
            index = index * LEVELS + simd.convert(simd.convert(level, np.int32), np.uint32)
            brightness += value
        simd.store(work.planes, 3 * PLANE + i, brightness * (1 / 3))
        simd.store(work.bins, i, index)


@bare_fused
def describe(work: Scratch, tables: Tables, tuning: Tuning, count: int, cells: np.ndarray) -> None:
    """Turn the sampled patch into `count` x `count` cells, and their `likeness`."""
    side, planes = count * CELL + 2, work.planes
    cosines, sines = simd.load(tables.directions, 0, 8), simd.load(tables.directions, DIRECTIONS, 8)
    for cell in range(count * count):
        corner = (cell // count * CELL + 1) * side + cell % count * CELL + 1
        edges = simd.splat(np.float32(0), 8)
        red = green = blue = likeness = np.float32(0)
        for y in range(CELL):
            for x in range(CELL):
                i = corner + y * side + x
                dx = planes[at(3 * PLANE + i + 1)] - planes[at(3 * PLANE + i - 1)]
                dy = planes[at(3 * PLANE + i + side)] - planes[at(3 * PLANE + i - side)]
                edges += simd.maximum(cosines * dx + sines * dy - _COS_45 * np.sqrt(dx * dx + dy * dy), 0)
                red += planes[at(i)]
                green += planes[at(PLANE + i)]
                blue += planes[at(2 * PLANE + i)]
                likeness += work.shares[work.bins[at(i)]]
        edges *= 1 / (CELL**2 * (1 - _COS_45))
        simd.store(cells, cell * CHANNELS, edges)
        work.energy[cell], work.likeness[cell] = simd.total(edges * edges), likeness * (1 / CELL**2)
        brightness, colour = (red + green + blue) * (1 / 3), at(cell * CHANNELS + DIRECTIONS)
        for channel, value in enumerate((red, green, blue)):
            cells[colour + at(channel)] = (value - brightness) * (tuning.colour_gain / CELL**2)
        cells[colour + at(3)] = brightness * (tuning.brightness_gain / CELL**2)
    for y in range(count):
        for x in range(count):
            left, right, around = max(x - 1, 0), min(x + 1, count - 1), np.float32(0)
            for row in (max(y - 1, 0) * count, y * count, y * count, min(y + 1, count - 1) * count):
                middle = work.energy[at(row + x)]
                around += work.energy[at(row + left)] + work.energy[at(row + right)] + (middle + middle)
            contrast = np.sqrt(np.float32(around / 16 + tuning.faint_edge**2))
            start = (y * count + x) * CHANNELS
            simd.store(cells, start, simd.load(cells, start, 8) / contrast)


@bare_fused
def correlate(
    image: np.ndarray, kernel: np.ndarray, out: np.ndarray, size: int, depth: int, shape: tuple[int, int]
) -> None:
    """Slide a `size` x `size` x `depth` kernel over the image, for an output of (columns, rows)."""
    columns, rows = shape
    run, stride = size * depth, (columns + size - 1) * depth
    for first in range(0, rows * columns, 6):
        # Six outputs at a time share each load of the kernel, and hide each other's latency.
        last = rows * columns - 1
        i0, i1, i2 = first, min(first + 1, last), min(first + 2, last)
        i3, i4, i5 = min(first + 3, last), min(first + 4, last), min(first + 5, last)
        p0, p1 = _corner(i0, columns, stride, depth), _corner(i1, columns, stride, depth)
        p2, p3 = _corner(i2, columns, stride, depth), _corner(i3, columns, stride, depth)
        p4, p5 = _corner(i4, columns, stride, depth), _corner(i5, columns, stride, depth)
        s0 = s1 = s2 = s3 = s4 = s5 = simd.splat(np.float32(0), 8)
        for y in range(size):
            for x in range(0, run, 8):
                weights, i = simd.load(kernel, y * run + x, 8), y * stride + x
                s0 = simd.multiply_add(weights, simd.load(image, p0 + i, 8), s0)
                s1 = simd.multiply_add(weights, simd.load(image, p1 + i, 8), s1)
                s2 = simd.multiply_add(weights, simd.load(image, p2 + i, 8), s2)
                s3 = simd.multiply_add(weights, simd.load(image, p3 + i, 8), s3)
                s4 = simd.multiply_add(weights, simd.load(image, p4 + i, 8), s4)
                s5 = simd.multiply_add(weights, simd.load(image, p5 + i, 8), s5)
        out[i0], out[i1], out[i2] = simd.total(s0), simd.total(s1), simd.total(s2)
        out[i3], out[i4], out[i5] = simd.total(s3), simd.total(s4), simd.total(s5)


@bare_inline
def _corner(index: int, columns: int, stride: int, depth: int) -> int:
    row = int(np.uint32(index) // np.uint32(columns))  # Narrow division is the faster.
    return row * stride + (index - row * columns) * depth


@bare_fused
def back_correlate(cells: np.ndarray, errors: np.ndarray, out: np.ndarray) -> None:
    """The adjoint of correlating the cells with a filter."""
    for row in range(FILTER):
        for part in (0, ROW - 64):  # They overlap: LLVM handles only powers of two well.
            total = simd.splat(np.float32(0), 64)
            for y in range(SHIFTS):
                for x in range(SHIFTS):
                    values = simd.load(cells, ((row + y) * GRID + x) * CHANNELS + part, 64)
                    total = simd.multiply_add(values, errors[at(y * SHIFTS + x)], total)
            simd.store(out, row * ROW + part, total)
