"""Ranklets of any type from pairs of rows, as in portable.py: 8h² signs a pixel, vectorised along rows.

A pair of rows counts for a run of windows down the image. It is added where the run starts and taken
off where it ends, in a ring of differences that is summed as rows arrive.
"""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit

LANES = 32
BESIDE, UNDER, FALLING, RISING = range(4)  # AB or CD, AC or BD, AD, BC
FIELDS = 4


class Pairs:
    """One thread's scratch memory, in the narrowest types that hold sums of h, h² and h⁴ signs."""

    def __init__(self, half: int, stride: int) -> None:
        self.half, self.stride = half, stride
        kinds = (
            ("i1", "i1", "i2") if half <= 11 else ("i1", "i2", "i4") if half <= 127 else ("i2", "i4", "i8")
        )
        self.running = np.zeros((4 * half + 2) * stride, kinds[0])
        self.segment = np.zeros(1, kinds[1])
        self.ring = np.empty((2 * half + 2) * FIELDS * stride, kinds[2])
        self.sums = np.zeros(1, np.promote_types(kinds[2], "i4"))

    @staticmethod
    def nanoseconds(half: int, key_bytes: int) -> float:
        return 2 + half**2 * (0.15 + 0.07 * key_bytes)

    @staticmethod
    def columns(half: int) -> int:
        return max(480, 16 * half)

    def __call__(self, *tile: Any) -> None:
        self.ring.fill(0)
        _rank_tile(*tile, self.half, self.stride, self.running, self.segment, self.ring, self.sums)


@jit
def _rank_tile(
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
    ring: Any,
    sums: Any,
) -> None:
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
        for x in range(0, stride, LANES):
            simd.store(ring, at_middle + x, _at(ring, at_middle + x) + _at(ring, above_middle + x))
        for x in range(stride, pitch, LANES):
            simd.store(ring, at_top + x, _at(ring, at_top + x) + _at(ring, above_top + x))
        for x in range(pitch):
            ring[np.uintp(above_top + x)] = 0
        if top >= 0 and targets[top] >= 0:
            _write(ring, at_top, at_middle, half, stride, sums, out, targets[top] + left, width)


@inline
def _at(array: Any, index: int) -> Any:
    return simd.load(array, index, LANES)


@inline
def _compare(keys: Any, upper: int, lower: int, size: int, width: int, stride: int, running: Any) -> None:
    """Row s of `running` gets each upper pixel's signs against the lower row, up to a shift of s - 2h."""
    first = size if upper == lower else 0  # A row meets itself once, so only to the right.
    for x in range(0, width + size - 1, LANES):
        own = _at(keys, upper + x)
        total = simd.convert(simd.splat(0, LANES), running.dtype)
        simd.store(running, first * stride + x, total)
        for step in range(first + 1, 2 * size):
            other = _at(keys, lower + x + step - size)
            total += simd.convert(own > other, running.dtype) - simd.convert(own < other, running.dtype)
            simd.store(running, step * stride + x, total)


@inline
def _segments(running: Any, x: int, half: int, stride: int, segment: Any, ring: Any) -> Any:
    """The two rows' shares of BC, AC and AD, for the windows that start at column x."""
    rising = under = falling = simd.convert(simd.splat(0, LANES), segment.dtype)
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


@inline
def _write(
    ring: Any, top: int, middle: int, half: int, stride: int, sums: Any, out: Any, target: int, width: int
) -> None:
    pairs, whole = np.float32(4 * half**4), sums.dtype.type
    for x in range(width):
        ab, cd = ring[np.uintp(top + x)], ring[np.uintp(middle + x)]
        ac, bd = ring[np.uintp(top + UNDER * stride + x)], ring[np.uintp(top + UNDER * stride + x + half)]
        ad, bc = ring[np.uintp(top + FALLING * stride + x)], ring[np.uintp(top + RISING * stride + x)]
        out[0, np.uintp(target + x)] = np.float32(whole(ab + cd + ad - bc)) / pairs
        out[1, np.uintp(target + x)] = np.float32(whole(ac + bd + ad + bc)) / pairs
        out[2, np.uintp(target + x)] = np.float32(whole(ab - cd + ac - bd)) / pairs
