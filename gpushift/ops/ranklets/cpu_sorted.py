"""Ranklets of any type for large windows, by visiting a tile's pixels in ascending order.

Every h×h block keeps the count of its pixels already visited less those still to come, which is the
visited pixel's sum of signs against it. When two quadrants move down a row, the sum between them
changes only by the rows that enter and leave, so a pixel adds a few runs of h counts to the changes.
"""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import empty_aligned, inline, jit
from gpushift.backend.threads import stop_if_canceled
from gpushift.ops.ranklets.cpu_fields import AB, AC, AD, BC, N_FIELDS, choose_sum_dtype, pad_stride, write_row

LANES, WIDE_LANES = 16, 8  # One AVX2 vector of int16 counts, and one of int32 changes.
_MARKS_PER_CALL = 2**29  # About a tenth of a second, between which a long tile can be interrupted.
RUNS = 4 * N_FIELDS  # A pixel is in a field's first or second quadrant, in a row that enters or leaves.
# In units of h: the first quadrant's column in the window, and how far down and right the second lies.
_QUADRANTS = {AB: (0, 0, 1), AC: (0, 1, 0), AD: (0, 1, 1), BC: (1, 1, -1)}


class SortedSweep:
    """The offsets and masks for one window size. `within` is 1 in the first h lanes, and then 0."""

    def __init__(self, half: int, stride: int) -> None:
        self.half, self.stride = half, stride
        # With margins for the pixels near the edges.
        self.padded_stride = padded = pad_stride(stride + 3 * half + LANES)
        runs = []  # Relative to a pixel: the offset in `counts`, the offset in `changes`, and the sign.
        for field, (column, down, right) in _QUADRANTS.items():
            column, down, right = column * half, down * half, right * half
            for row, sign in (1 - half, 1), (1, -1):  # Entering and leaving.
                as_first = (row * N_FIELDS + field) * padded - column
                as_second = ((row - down) * N_FIELDS + field) * padded - right - column
                runs.append(((row + down) * padded + right, as_first, sign))
                runs.append(((row - down - 1) * padded - right, as_second, -sign))
        self.runs = np.array(sorted(runs, key=lambda run: -run[2]))[:, :2].copy()
        count_dtype = np.promote_types(choose_sum_dtype(half**2), np.int16)
        self.within = (np.arange(half + LANES) < half).astype(count_dtype)
        self.sums = np.empty(0, np.promote_types(choose_sum_dtype(4 * half**4), np.int32))

    @staticmethod
    def estimate_nanoseconds(half: int, key_bytes: int) -> float:
        return 90 + 3 * half + 0.15 * half**2

    @staticmethod
    def choose_tile_shape(half: int) -> tuple[int, int]:
        # A larger tile has less halo, and a smaller one keeps `counts` and `changes` in cache.
        return (min(max(256, 12 * half), 640),) * 2

    def __call__(self, keys: Any, origin: int, targets: Any, left: int, width: int, out: Any) -> None:
        half, size = self.half, 2 * self.half
        height = len(targets) + size - 1
        keys = keys[origin : origin + height * self.stride].reshape(height, -1)[:, : width + size - 1].ravel()
        order = np.argsort(keys, kind="stable" if keys.itemsize <= 2 else None)
        sorted_keys = keys[order]
        last_of_tie = np.append(sorted_keys[1:] != sorted_keys[:-1], True)

        rows = np.arange(-size, height + half + 1)  # At first no pixel is visited, so each counts -1.
        counts = empty_aligned(len(rows) * self.padded_stride, self.within.dtype)
        counts.reshape(len(rows), -1)[:] = -half * np.clip(rows + half, 0, half)[:, None]
        changes = empty_aligned(len(rows) * N_FIELDS * self.padded_stride, self.sums.dtype)
        changes.fill(0)
        columns, stride = width + size - 1, self.padded_stride
        tables, step = (self.runs, self.within, counts, changes), _MARKS_PER_CALL // half**2
        cuts = [at + 1 + int(last_of_tie[at:].argmax()) for at in range(step, len(order), step)]
        for part, is_last in zip(np.split(order, cuts), np.split(last_of_tie, cuts), strict=True):
            stop_if_canceled()
            _visit_sorted(part, is_last, columns, half, stride, *tables)
        _integrate_changes(changes, half, stride, self.sums, targets, left, width, out)


@jit
def _visit_sorted(
    order: Any,
    last_of_tie: Any,
    columns: int,
    half: int,
    stride: int,
    runs: Any,
    within: Any,
    counts: Any,
    changes: Any,
) -> None:
    first = 0
    for last in range(len(order)):
        if not last_of_tie[last]:
            continue
        # A visit adds 2 to a count. Tied pixels add 1 before they read and 1 after, so ties give sign 0.
        # A pixel never reads its own block, so an untied one skips the first stage.
        tied = last > first
        for stage in range(0 if tied else 1, 3):
            for position in range(first, last + 1):
                y, x = divmod(np.uint32(order[position]), np.uint32(columns))
                row, column = y + 2 * half, x + half + 1  # Of the leftmost block that starts in its row.
                block, change = row * stride + column, row * N_FIELDS * stride + column
                if stage == 1:
                    _add_changes(counts, block, changes, change, half, runs, within)
                else:
                    _mark_visited(counts, block, half, stride, within, 1 if tied else 2)
        first = last + 1


@inline
def _mark_visited(counts: Any, block: int, half: int, stride: int, within: Any, amount: int) -> None:
    """Add `amount` to the count of each of the h×h blocks that hold a pixel."""
    for x in range(0, half, LANES):
        step = simd.load(within, x, LANES) * amount
        for up in range(half):
            at = block - up * stride + x
            simd.store(counts, at, simd.load(counts, at, LANES) + step)


@inline
def _add_changes(
    counts: Any, block: int, changes: Any, change: int, half: int, runs: Any, within: Any
) -> None:
    """Add a pixel's sums of signs to `changes`. The first half of `runs` is added, the second subtracted."""
    for x in range(0, half, WIDE_LANES):
        inside = 0 - simd.convert(simd.load(within, x, WIDE_LANES), changes.dtype)
        for run in range(RUNS):
            signs = (
                simd.convert(simd.load(counts, block + runs[run, 0] + x, WIDE_LANES), changes.dtype) & inside
            )
            at = change + runs[run, 1] + x
            before = simd.load(changes, at, WIDE_LANES)
            simd.store(changes, at, before + signs if run < RUNS // 2 else before - signs)


@jit
def _integrate_changes(
    changes: Any, half: int, stride: int, sums: Any, targets: Any, left: int, width: int, out: Any
) -> None:
    """Sum the changes down the rows, which gives the fields, and write the ranklets."""
    size, pitch = 2 * half, N_FIELDS * stride
    for at in range(pitch, (size + len(targets) + half) * pitch, WIDE_LANES):
        simd.store(
            changes, at, simd.load(changes, at, WIDE_LANES) + simd.load(changes, at - pitch, WIDE_LANES)
        )
    for y in range(len(targets)):
        if targets[y] >= 0:
            top = (size + y) * pitch + size
            write_row(changes, top, top + half * pitch, half, stride, sums, out, targets[y] + left, width)
