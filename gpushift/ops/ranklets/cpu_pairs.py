"""Ranklets of any type from pairs of rows, as in portable.py: 8h² signs a pixel, vectorised along rows.

A pair of rows counts for a run of windows down the image. It is added where the run starts and taken
off where it ends, in a ring of differences that is summed as rows arrive.
"""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import empty_aligned, inline, jit
from gpushift.ops.ranklets.cpu_fields import BESIDE, FALLING, FIELDS, RISING, UNDER, holding, write_row

LANES = 32


class Pairs:
    """One thread's scratch memory, in the narrowest types that hold sums of h, h² and h⁴ signs."""

    def __init__(self, half: int, stride: int) -> None:
        self.half, self.stride = half, stride
        self.unrolled: tuple[int, ...] = ()
        self.running = empty_aligned((4 * half + 2) * stride, holding(half))
        self.running[:stride] = 0
        self.ring = empty_aligned(((2 * half + 2) * FIELDS + 1) * stride, holding(half**4))
        # These two only tell the kernel a type.
        self.segment = np.empty(0, holding(half**2))
        self.sums = np.empty(0, np.promote_types(holding(4 * half**4), np.int32))

    def unroll(self) -> None:
        """A tuple's length is part of its type, which lets the compiler unroll a small window's loops."""
        self.unrolled = (0,) * self.half if self.half <= 8 else ()

    @staticmethod
    def nanoseconds(half: int, key_bytes: int) -> float:
        return 2 + half**2 * (0.2 + 0.18 * key_bytes)

    @staticmethod
    def tile(half: int) -> tuple[int, int]:
        # The smallest windows are bound by memory, which is fastest in whole rows.
        return 32 * half, 2048 if half <= 3 else 480

    def __call__(self, *tile: Any) -> None:
        self.ring.fill(0)
        _rank_tile(
            *tile, self.half, self.unrolled, self.stride, self.running, self.segment, self.ring, self.sums
        )


class Lines(Pairs):
    """For planes of one row. All the rows of a window are then the same, so one pair stands for all."""

    @staticmethod
    def nanoseconds(half: int, key_bytes: int) -> float:
        return 2 + 0.1 * half * key_bytes

    @staticmethod
    def tile(half: int) -> tuple[int, int]:
        return 8, 4096

    def __call__(self, *tile: Any) -> None:
        _rank_lines(*tile, self.half, self.stride, self.running, self.segment, self.ring, self.sums)


@jit
def _rank_lines(
    keys: Any,
    origin: int,
    targets: Any,
    left: int,
    width: int,
    out: Any,
    half: int,
    stride: int,
    running: Any,
    segment: Any,
    fields: Any,
    sums: Any,
) -> None:
    for row in range(len(targets)):
        _compare(keys, origin + row * stride, origin + row * stride, 2 * half, width, stride, running)
        for x in range(0, width + half, LANES):
            across = _segments(running, x, half, stride, segment, fields)[2] * half**2
            simd.store(fields, BESIDE * stride + x, across)
            simd.store(fields, UNDER * stride + x, _zeros(fields))
            simd.store(fields, FALLING * stride + x, across)
            simd.store(fields, RISING * stride + x, 0 - across)
        write_row(fields, 0, 0, half, stride, sums, out, targets[row] + left, width)


@jit
def _rank_tile(
    keys: Any,
    origin: int,
    targets: Any,
    left: int,
    width: int,
    out: Any,
    half: int,
    unrolled: tuple[int, ...],
    stride: int,
    running: Any,
    segment: Any,
    ring: Any,
    sums: Any,
) -> None:
    half = len(unrolled) or half
    size = 2 * half
    slots, pitch = size + 2, FIELDS * stride
    for row in range(len(targets) + size - 1):
        top = row - size + 1  # Of the window that this row completes.
        at_top, at_middle = top % slots * pitch, (top + half) % slots * pitch
        for lag in range(min(size, row + 1)):
            upper = row - lag
            _compare(keys, origin + upper * stride, origin + row * stride, size, width, stride, running)
            past_upper = (upper + 1) % slots * pitch
            # Where the two rows start and stop lying on either side of a window's middle.
            start, stop = (
                ((upper - half + 1) % slots * pitch, at_middle) if lag < half else (at_top, past_upper)
            )
            for x in range(0, width + half, LANES):
                rising, under, falling = _segments(running, x, half, stride, segment, ring)
                if lag < half:
                    beside = falling - rising if lag else falling
                    _add_to_run(ring, at_middle, past_upper, BESIDE * stride + x, beside)
                if lag:
                    _add_to_run(ring, start, stop, UNDER * stride + x, under)
                    _add_to_run(ring, start, stop, FALLING * stride + x, falling)
                    _add_to_run(ring, start, stop, RISING * stride + x, rising)

        above_top, above_middle = (top - 1) % slots * pitch, (top + half - 1) % slots * pitch
        for x in range(0, width + half, LANES):
            for field in range(FIELDS):
                at = field * stride + x
                here, above = (at_middle, above_middle) if field == BESIDE else (at_top, above_top)
                simd.store(ring, here + at, _at(ring, here + at) + _at(ring, above + at))
                simd.store(ring, above_top + at, _zeros(ring))  # This slot comes round again.
        if top >= 0 and targets[top] >= 0:
            write_row(ring, at_top, at_middle, half, stride, sums, out, targets[top] + left, width)


@inline
def _zeros(like: Any) -> Any:
    return simd.convert(simd.splat(0, LANES), like.dtype)


@inline
def _at(array: Any, index: int) -> Any:
    return simd.load(array, index, LANES)


@inline
def _signs(first: Any, second: Any) -> Any:
    # LLVM turns the plainer (a > b) - (a < b) into a three-way comparison, and takes that lane by lane.
    zero = first - first
    return simd.where(first < second, zero - 1, zero) - simd.where(first > second, zero - 1, zero)


@inline
def _compare(keys: Any, upper: int, lower: int, size: int, width: int, stride: int, running: Any) -> None:
    """Row s of `running` gets each upper pixel's signs against the lower row, up to a shift of s - 2h."""
    for x in range(0, width + size - 1, LANES):
        own = _at(keys, upper + x)
        total = _zeros(running)
        if upper != lower:  # A row meets itself once, so only to the right.
            for step in range(1, size + 1):
                total += simd.convert(_signs(own, _at(keys, lower + x + step - size)), running.dtype)
                simd.store(running, step * stride + x, total)
        simd.store(running, size * stride + x, total)
        for step in range(size + 1, 2 * size):
            total += simd.convert(_signs(own, _at(keys, lower + x + step - size)), running.dtype)
            simd.store(running, step * stride + x, total)


@inline
def _segments(running: Any, x: int, half: int, stride: int, segment: Any, ring: Any) -> Any:
    """The two rows' shares of BC, AC and AD, for the windows that start at column x."""
    rising = under = falling = _zeros(segment)
    apart = half * stride
    for place in range(half):
        at = (half - 1 - place) * stride + x + place
        middle = _at(running, at + 2 * apart)
        rising += simd.convert(_at(running, at + half + apart) - _at(running, at + half), segment.dtype)
        under += simd.convert(middle - _at(running, at + apart), segment.dtype)
        falling += simd.convert(_at(running, at + 3 * apart) - middle, segment.dtype)
    return (
        simd.convert(rising, ring.dtype),
        simd.convert(under, ring.dtype),
        simd.convert(falling, ring.dtype),
    )


@inline
def _add_to_run(ring: Any, start: int, stop: int, x: int, value: Any) -> None:
    simd.store(ring, start + x, _at(ring, start + x) + value)
    simd.store(ring, stop + x, _at(ring, stop + x) - value)
