"""Ranklets of any type from pairs of rows, as in portable.py: 8h² signs a pixel, vectorized along rows.

A pair of rows contributes the same sum to a run of windows down the image. That sum is added where the run
starts and subtracted where it ends, in a ring buffer of differences that is integrated as rows arrive.
"""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import empty_aligned, inline, jit
from gpushift.ops.ranklets.cpu_fields import AB, AC, AD, BC, N_FIELDS, choose_sum_dtype, write_row

LANES = 32  # One AVX2 vector of bytes.
_MAX_UNROLLED_HALF = 8  # Larger windows gain too little for their compile time.


class RowPairs:
    """One thread's scratch memory, in the narrowest types that hold sums of h, h² and h⁴ signs."""

    def __init__(self, half: int, stride: int) -> None:
        self.half, self.stride = half, stride
        self.unrolled: tuple[int, ...] = ()
        self.running = empty_aligned((4 * half + 2) * stride, choose_sum_dtype(half))
        self.running[:stride] = 0
        self.ring = empty_aligned(((2 * half + 2) * N_FIELDS + 1) * stride, choose_sum_dtype(half**4))
        # Only the types of these two are used.
        self.segment = np.empty(0, choose_sum_dtype(half**2))
        self.sums = np.empty(0, np.promote_types(choose_sum_dtype(4 * half**4), np.int32))

    def unroll(self) -> None:
        """A tuple's length is part of its type, which lets the compiler unroll a small window's loops."""
        self.unrolled = (0,) * self.half if self.half <= _MAX_UNROLLED_HALF else ()

    @staticmethod
    def estimate_nanoseconds(half: int, key_bytes: int) -> float:
        return 2 + half**2 * (0.2 + 0.18 * key_bytes)

    @staticmethod
    def choose_tile_shape(half: int) -> tuple[int, int]:
        # 32h rows keep the halo to a sixteenth, and 480 columns keep the ring in cache. The smallest
        # windows are bound by memory, which is fastest in whole rows.
        return 32 * half, 2048 if half <= 3 else 480

    def __call__(self, *tile: Any) -> None:
        self.ring.fill(0)
        _compute_tile(
            *tile, self.half, self.unrolled, self.stride, self.running, self.segment, self.ring, self.sums
        )


class SingleRow(RowPairs):
    """For planes of one row. All the rows of a window are then the same, so one pair is enough."""

    @staticmethod
    def estimate_nanoseconds(half: int, key_bytes: int) -> float:
        return 2 + 0.1 * half * key_bytes

    @staticmethod
    def choose_tile_shape(half: int) -> tuple[int, int]:
        return 8, 4096

    def __call__(self, *tile: Any) -> None:
        _compute_single_rows(*tile, self.half, self.stride, self.running, self.segment, self.ring, self.sums)


@jit
def _compute_single_rows(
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
        _compare_rows(keys, origin + row * stride, origin + row * stride, 2 * half, width, stride, running)
        for x in range(0, width + half, LANES):
            across = _sum_segments(running, x, half, stride, segment, fields)[2] * half**2
            simd.store(fields, AB * stride + x, across)
            simd.store(fields, AC * stride + x, _zeros_like(fields))
            simd.store(fields, AD * stride + x, across)
            simd.store(fields, BC * stride + x, 0 - across)
        write_row(fields, 0, 0, half, stride, sums, out, targets[row] + left, width)


@jit
def _compute_tile(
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
    slots, pitch = size + 2, N_FIELDS * stride
    for row in range(len(targets) + size - 1):
        top = row - size + 1  # The first row of the window that this row completes.
        at_top, at_middle = top % slots * pitch, (top + half) % slots * pitch
        for lag in range(min(size, row + 1)):
            upper = row - lag
            _compare_rows(keys, origin + upper * stride, origin + row * stride, size, width, stride, running)
            past_upper = (upper + 1) % slots * pitch
            # The run of windows whose middle lies between the two rows.
            start, stop = (
                ((upper - half + 1) % slots * pitch, at_middle) if lag < half else (at_top, past_upper)
            )
            for x in range(0, width + half, LANES):
                bc, ac, ad = _sum_segments(running, x, half, stride, segment, ring)
                if lag < half:
                    ab = ad - bc if lag else ad
                    _add_to_run(ring, at_middle, past_upper, AB * stride + x, ab)
                if lag:
                    _add_to_run(ring, start, stop, AC * stride + x, ac)
                    _add_to_run(ring, start, stop, AD * stride + x, ad)
                    _add_to_run(ring, start, stop, BC * stride + x, bc)

        above_top, above_middle = (top - 1) % slots * pitch, (top + half - 1) % slots * pitch
        for x in range(0, width + half, LANES):
            for field in range(N_FIELDS):
                at = field * stride + x
                here, above = (at_middle, above_middle) if field == AB else (at_top, above_top)
                simd.store(ring, here + at, _load(ring, here + at) + _load(ring, above + at))
                simd.store(ring, above_top + at, _zeros_like(ring))  # The ring reuses this slot.
        if top >= 0 and targets[top] >= 0:
            write_row(ring, at_top, at_middle, half, stride, sums, out, targets[top] + left, width)


@inline
def _zeros_like(like: Any) -> Any:
    return simd.convert(simd.splat(0, LANES), like.dtype)


@inline
def _load(array: Any, index: int) -> Any:
    return simd.load(array, index, LANES)


@inline
def _compute_signs(first: Any, second: Any) -> Any:
    # LLVM turns the plainer (a > b) - (a < b) into a three-way comparison, and runs that lane by lane.
    zero = first - first
    return simd.where(first < second, zero - 1, zero) - simd.where(first > second, zero - 1, zero)


@inline
def _compare_rows(
    keys: Any, upper: int, lower: int, size: int, width: int, stride: int, running: Any
) -> None:
    """Row s of `running` gets each upper pixel's signs against the lower row, up to a shift of s - 2h."""
    for x in range(0, width + size - 1, LANES):
        own = _load(keys, upper + x)
        total = _zeros_like(running)
        if upper != lower:  # Within one row each pair counts once, so only shifts to the right.
            for step in range(1, size + 1):
                total += simd.convert(
                    _compute_signs(own, _load(keys, lower + x + step - size)), running.dtype
                )
                simd.store(running, step * stride + x, total)
        simd.store(running, size * stride + x, total)
        for step in range(size + 1, 2 * size):
            total += simd.convert(_compute_signs(own, _load(keys, lower + x + step - size)), running.dtype)
            simd.store(running, step * stride + x, total)


@inline
def _sum_segments(running: Any, x: int, half: int, stride: int, segment: Any, ring: Any) -> Any:
    """The two rows' terms of BC, AC and AD, for the windows that start at column x."""
    bc = ac = ad = _zeros_like(segment)
    half_offset = half * stride
    for column in range(half):
        at = (half - 1 - column) * stride + x + column
        middle = _load(running, at + 2 * half_offset)
        bc += simd.convert(_load(running, at + half + half_offset) - _load(running, at + half), segment.dtype)
        ac += simd.convert(middle - _load(running, at + half_offset), segment.dtype)
        ad += simd.convert(_load(running, at + 3 * half_offset) - middle, segment.dtype)
    return (
        simd.convert(bc, ring.dtype),
        simd.convert(ac, ring.dtype),
        simd.convert(ad, ring.dtype),
    )


@inline
def _add_to_run(ring: Any, start: int, stop: int, x: int, value: Any) -> None:
    simd.store(ring, start + x, _load(ring, start + x) + value)
    simd.store(ring, stop + x, _load(ring, stop + x) - value)
