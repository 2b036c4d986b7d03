"""Resampling, describing and correlating patches in Numba. Patches and cells are flat float32 arrays."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from gpushift.backend import simd
from gpushift.backend.jit import fused_subroutine, inline
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.track.config import (
    BINS,
    CELL,
    CHANNELS,
    DIRECTIONS,
    EDGE_CUTOFF,
    EDGE_GAIN,
    FILTER,
    GRID,
    HEADROOM,
    INNER_TAP,
    LEVELS,
    OUTER_TAP,
    PIXEL_TYPES,
    RIM,
    SHIFTS,
    SIDE,
    STAGGER,
    TAPS,
    TRIALS,
)
from gpushift.ops.track.cpu_pairs import Pair, integers, pair

PLANE = SIDE * SIDE
MAP = SHIFTS * SHIFTS
ROW = FILTER * CHANNELS
WEIGHTS = FILTER * ROW
WINDOW = GRID * GRID * CHANNELS
_CELL_MEAN = 1 / CELL**2
_EDGE_CUTOFF = np.float32(EDGE_CUTOFF)
_BYTES = PIXEL_TYPES.index("uint8")

# An image of any strides and of any of the PIXEL_TYPES, so that one compilation reads them all in place.
FRAME = np.dtype(
    [
        *((name, np.int64) for name in ("address", "pixel_type", "height", "width", "channels")),
        *((name, np.int64) for name in ("row_bytes", "column_bytes", "channel_bytes")),
    ],
    align=True,
)
# Slicing a field with [:] takes its length out of its type, so that a function of several is compiled once.
SCRATCH = np.dtype(
    [
        ("taps", np.int64, 4 * SIDE),  # Byte offsets: left, above, right and below.
        ("blends", np.float32, 2 * SIDE),
        ("planes", np.float32, 4 * PLANE),  # Red, green, blue and brightness.
        ("bins", np.uint32, PLANE),
        ("color_odds", np.float32, BINS),  # For each bin, P(target | colour).
        ("votes", np.float32, 2 * BINS),
        ("edges", np.float32, SIDE * GRID * DIRECTIONS),  # Pooled along rows only.
        ("cells", np.float32, WINDOW),
        ("scanned", np.float32, 4 * PLANE),
        ("ranks", np.float32, PLANE),
        ("small", np.float32, WEIGHTS),  # Something of the filter's shape.
        ("back_projection", np.float32, GRID * GRID),  # The back-projection, by cell.
        ("energy", np.float32, GRID * GRID),
        ("response", np.float32, MAP),
        ("blurred", np.float32, MAP),
        ("fused", np.float32, MAP),
        ("trials", np.float32, TRIALS),
        ("trial_energies", np.float32, TRIALS),
        ("cues", np.float32, 4),
        ("outline", np.float32, 4),
    ],
    align=True,
)


class TargetContext(NamedTuple):
    """Records, which Numba passes as a pointer each. Arrays would take seven words, and long to compile."""

    frame: Any
    work: Any
    motion: Any
    search: Any
    model: Any
    tables: Any
    params: Any


at = np.uint64  # An index that Numba need not check for wrapping around.


@intrinsic
def _values_at(typer: Any, addresses: Any, pixel_type: Any) -> Any:
    """A tuple of float32, from a tuple of addresses."""
    values = numba.types.UniTuple(numba.float32, len(addresses))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = simd.allocate_on_stack(builder, context.get_value_type(values))
        done = builder.append_basic_block()
        switch = builder.switch(args[1], done)
        for code, kind in enumerate(getattr(numba, name) for name in PIXEL_TYPES):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(code, builder.block)
            pointer = context.get_value_type(kind).as_pointer()
            places = (
                builder.inttoptr(builder.extract_value(args[0], k), pointer) for k in range(len(values))
            )
            found = [context.cast(builder, builder.load(at, align=1), kind, numba.float32) for at in places]
            builder.store(context.make_tuple(builder, values, found), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return values(addresses, pixel_type), emit


@intrinsic
def _color_at(typer: Any, address: Any) -> Any:
    """Four neighbouring bytes as a vector of float32."""
    stored, color = simd.Vector(numba.uint8, 4), simd.Vector(numba.float32, 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_value_type(stored).as_pointer())
        return builder.uitofp(builder.load(pointer, align=1), context.get_value_type(color))

    return color(address), emit


@inline
def frame_size(target: TargetContext) -> Pair:
    return pair(target.frame.width, target.frame.height)


@inline
def _place_taps(target: TargetContext, center: Pair, pitch: Pair, shape: Pair) -> None:
    work, strides = target.work, pair(target.frame.column_bytes, target.frame.row_bytes)
    gap, last = simd.maximum(simd.floor(pitch / 2 + 0.5), 1), frame_size(target) - 1
    columns, rows = integers(shape)
    for i in range(larger(columns, rows)):
        position = center + (i - (shape - 1) / 2) * pitch - gap / 2
        first = simd.floor(position)
        simd.store(work.blends, 2 * i, simd.convert((position - first + (gap - 1) / 2) / gap, np.float32))
        for tap in range(2):
            offsets = simd.minimum(simd.maximum(first + tap * gap, 0), last) * strides
            simd.store(work.taps, 4 * i + 2 * tap, simd.convert(offsets, np.int64))


@inline
def _blend_rows(target: TargetContext, columns: int, rows: int) -> None:
    frame, taps, blends, planes = target.frame, target.work.taps, target.work.blends, target.work.planes
    pixel_type = frame.pixel_type
    is_packed = (pixel_type == _BYTES) & (frame.channels == 3) & (frame.channel_bytes == 1)
    for y in range(rows):
        below, down, start = taps[at(4 * y + 3)], blends[at(2 * y + 1)], y * columns
        upper, lower = frame.address + taps[at(4 * y + 1)], frame.address + below
        # All three colours at once. That reads a byte past each pixel, so a later row must follow in memory.
        if is_packed & (below >= 0) & (below < (frame.height - 1) * frame.row_bytes):
            for x in range(columns):
                left, right, across = taps[at(4 * x)], taps[at(4 * x + 2)], blends[at(2 * x)]
                above, under = _color_at(upper + left), _color_at(lower + left)
                above += (_color_at(upper + right) - above) * across
                under += (_color_at(lower + right) - under) * across
                color = above + (under - above) * down
                for channel in range(3):
                    planes[at(channel * PLANE + start + x)] = simd.lane(color, channel)
            continue
        for _ in range(frame.channels):
            for x in range(columns):
                left, right, across = taps[at(4 * x)], taps[at(4 * x + 2)], blends[at(2 * x)]
                a, b, c, d = _values_at(
                    (upper + left, upper + right, lower + left, lower + right), pixel_type
                )
                top, bottom = a + (b - a) * across, c + (d - c) * across
                planes[at(start + x)] = top + (bottom - top) * down
            upper, lower, start = upper + frame.channel_bytes, lower + frame.channel_bytes, start + PLANE


@fused_subroutine
def sample(target: TargetContext, center: Pair, pitch: Pair, shape: Pair) -> None:
    """Fill `planes` and `bins` with a patch of `shape` columns and rows."""
    columns, rows = integers(shape)
    _place_taps(target, center, pitch, shape)
    _blend_rows(target, columns, rows)
    planes, step = target.work.planes, PLANE * (target.frame.channels > 1)
    low, gain = target.motion.low, target.motion.gain
    for i in range(0, rows * columns, 8):
        brightness, index = simd.splat(np.float32(0), 8), simd.splat(np.uint32(0), 8)
        for channel in range(2, -1, -1):  # Grey is read from plane 0, so that goes last.
            value = (simd.load(planes, i + channel * step, 8) - low) * gain
            value = simd.minimum(simd.maximum(value, -HEADROOM), 1 + HEADROOM)
            simd.store(planes, channel * PLANE + i, value)
            level = simd.minimum(simd.maximum(value * LEVELS + STAGGER * (channel == 1), 0), LEVELS - 1)
            index = index * LEVELS + simd.convert(simd.convert(level, np.int32), np.uint32)
            brightness += value
        simd.store(planes, 3 * PLANE + i, brightness * (1 / 3))
        simd.store(target.work.bins, i, index)


@inline
def _split_gradient(target: TargetContext, index: int, side: int) -> Any:
    """A sample's edge strength in each direction."""
    planes, light = target.work.planes, 3 * PLANE + index
    cosines, sines = simd.load(target.tables.cosines, 0, 8), simd.load(target.tables.sines, 0, 8)
    dx = planes[at(light + 1)] - planes[at(light - 1)]
    dy = planes[at(light + side)] - planes[at(light - side)]
    return simd.maximum(cosines * dx + sines * dy - _EDGE_CUTOFF * np.sqrt(dx * dx + dy * dy), 0)


@fused_subroutine
def compute_features(target: TargetContext, count: int, cells: np.ndarray) -> None:
    """Turn the sampled patch into `count` x `count` cells, and their `back_projection`."""
    work, params, side = target.work, target.params, count * CELL + 2 * RIM
    planes, energy, stride = work.planes, work.energy, count * DIRECTIONS
    for y in range(1, side - 1):
        first, second = (
            _split_gradient(target, y * side + 1, side),
            _split_gradient(target, y * side + 2, side),
        )
        for x in range(count):
            start = y * side + CELL * x
            third, fourth = _split_gradient(target, start + 3, side), _split_gradient(target, start + 4, side)
            pooled = (first + fourth) * OUTER_TAP + (second + third) * INNER_TAP
            simd.store(work.edges, y * stride + x * DIRECTIONS, pooled)
            first, second = third, fourth
    for cell in range(count * count):
        y, x = divmod(cell, count)
        edges = simd.splat(np.float32(0), DIRECTIONS)
        for tap in range(TAPS):
            edges += simd.load(work.edges, (CELL * y + 1 + tap) * stride + x * DIRECTIONS, 8) * (
                INNER_TAP if tap % (TAPS - 1) else OUTER_TAP
            )
        red = green = blue = back_projection = np.float32(0)
        for k in range(CELL * CELL):
            i = (CELL * y + RIM + k // CELL) * side + CELL * x + RIM + k % CELL
            red += planes[at(i)]
            green += planes[at(PLANE + i)]
            blue += planes[at(2 * PLANE + i)]
            back_projection += work.color_odds[work.bins[at(i)]]
        edges *= EDGE_GAIN
        simd.store(cells, cell * CHANNELS, edges)
        energy[at(cell)], work.back_projection[at(cell)] = (
            simd.total(edges * edges),
            back_projection * _CELL_MEAN,
        )
        brightness, gain = (red + green + blue) * (1 / 3), params.color_gain * _CELL_MEAN
        color = cell * CHANNELS + DIRECTIONS
        cells[at(color)] = (red - brightness) * gain
        cells[at(color + 1)] = (green - brightness) * gain
        cells[at(color + 2)] = (blue - brightness) * gain
        cells[at(color + 3)] = brightness * (params.brightness_gain * _CELL_MEAN)
    for y in range(count):
        rows = larger(y - 1, 0), y, y, smaller(y + 1, count - 1)
        for x in range(count):
            left, right, around = larger(x - 1, 0), smaller(x + 1, count - 1), np.float32(0)
            for row in rows:
                middle = energy[at(row * count + x)]
                around += energy[at(row * count + left)] + energy[at(row * count + right)] + (middle + middle)
            contrast = np.sqrt(np.float32(around / 16 + params.min_contrast * params.min_contrast))
            start = (y * count + x) * CHANNELS
            simd.store(cells, start, simd.load(cells, start, DIRECTIONS) / contrast)


@fused_subroutine
def correlate(
    image: np.ndarray, kernel: np.ndarray, out: np.ndarray, size: int, depth: int, shape: Pair
) -> None:
    """Slide a `size` x `size` x `depth` kernel over the image, for an output of `shape` columns and rows."""
    columns, rows = integers(shape)
    run, stride, last = size * depth, (columns + size - 1) * depth, rows * columns - 1
    for i0 in range(0, rows * columns, 6):
        # Six outputs at a time share each load of the kernel, and hide each other's latency.
        i1, i2, i3 = smaller(i0 + 1, last), smaller(i0 + 2, last), smaller(i0 + 3, last)
        i4, i5 = smaller(i0 + 4, last), smaller(i0 + 5, last)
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
        out[at(i0)], out[at(i1)], out[at(i2)] = simd.total(s0), simd.total(s1), simd.total(s2)
        out[at(i3)], out[at(i4)], out[at(i5)] = simd.total(s3), simd.total(s4), simd.total(s5)


@inline
def _corner(index: int, columns: int, stride: int, depth: int) -> Any:
    row = np.int64(np.uint32(index) // np.uint32(columns))  # Narrow division is the faster.
    return row * stride + (index - row * columns) * depth


@fused_subroutine
def back_correlate(work: Any) -> None:
    """The adjoint of correlating the cells with a filter, from `fused` into `small`."""
    for row in range(FILTER):
        for part in (0, ROW - 64):  # They overlap: LLVM handles only powers of two well.
            total = simd.splat(np.float32(0), 64)
            for y in range(SHIFTS):
                for x in range(SHIFTS):
                    values = simd.load(work.cells, ((row + y) * GRID + x) * CHANNELS + part, 64)
                    total = simd.multiply_add(values, work.fused[at(y * SHIFTS + x)], total)
            simd.store(work.small, row * ROW + part, total)
