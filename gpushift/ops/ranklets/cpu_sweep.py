"""Ranklets of any type for large windows, by visiting a tile's pixels in rising order.

Every h×h block keeps the count of its pixels already visited less those still to come, which is the
visited pixel's sum of signs against it. When two quadrants move down a row, the sum between them
changes only by the rows that enter and leave, so a pixel adds a few runs of h counts to the changes.
"""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import empty_aligned, inline, jit
from gpushift.ops.ranklets.cpu_fields import (
    BESIDE,
    FALLING,
    FIELDS,
    RISING,
    UNDER,
    holding,
    padded_length,
    write_row,
)

LANES, WIDE_LANES, RUNS = 16, 8, 4 * FIELDS
# In units of h: the first quadrant's column in the window, and how far down and right the second lies.
_QUADRANTS = {BESIDE: (0, 0, 1), UNDER: (0, 1, 0), FALLING: (0, 1, 1), RISING: (1, 1, -1)}


class Sweep:
    def __init__(self, half: int, stride: int) -> None:
        self.half, self.stride = half, stride
        self.wide = padded_length(stride + 3 * half + LANES)  # With margins for the pixels near the edges.
        runs = []  # From a pixel: where it reads counts, where it adds them, and with which sign.
        for field, (column, down, right) in _QUADRANTS.items():
            column, down, right = column * half, down * half, right * half
            for row, sign in (1 - half, 1), (1, -1):  # Entering and leaving.
                at = row * FIELDS + field, (row - down) * FIELDS + field
                runs.append(((row + down) * self.wide + right, at[0] * self.wide - column, sign))
                runs.append(((row - down - 1) * self.wide - right, at[1] * self.wide - right - column, -sign))
        self.runs = np.array(sorted(runs, key=lambda run: -run[2]))[:, :2].copy()
        self.within = (np.arange(half + LANES) < half).astype(np.promote_types(holding(half**2), np.int16))
        self.sums = np.empty(0, np.promote_types(holding(4 * half**4), np.int32))

    @staticmethod
    def nanoseconds(half: int, key_bytes: int) -> float:
        return 90 + 3 * half + 0.15 * half**2

    @staticmethod
    def tile(half: int) -> tuple[int, int]:
        return (min(max(256, 12 * half), 640),) * 2

    def __call__(self, keys: Any, origin: int, targets: Any, left: int, width: int, out: Any) -> None:
        half, size = self.half, 2 * self.half
        height = len(targets) + size - 1
        keys = keys[origin : origin + height * self.stride].reshape(height, -1)[:, : width + size - 1].ravel()
        order = np.argsort(keys, kind="stable" if keys.itemsize <= 2 else None)
        ranked = keys[order]
        last_of_tie = np.append(ranked[1:] != ranked[:-1], True)

        rows = np.arange(-size, height + half + 1)
        counts = empty_aligned(len(rows) * self.wide, self.within.dtype)
        counts.reshape(len(rows), -1)[:] = -half * np.clip(rows + half, 0, half)[:, None]
        changes = empty_aligned(len(rows) * FIELDS * self.wide, self.sums.dtype)
        changes.fill(0)
        _sweep(order, last_of_tie, width + size - 1, half, self.wide, self.runs, self.within, counts, changes)
        _add_up(changes, half, self.wide, self.sums, targets, left, width, out)


@jit
def _sweep(
    order: Any,
    last_of_tie: Any,
    columns: int,
    half: int,
    wide: int,
    runs: Any,
    within: Any,
    counts: Any,
    changes: Any,
) -> None:
    first = 0
    for last in range(len(order)):
        if not last_of_tie[last]:
            continue
        # Tied pixels count half before they read and half after. A single one never reads its own block.
        tied = last > first
        for turn in range(0 if tied else 1, 3):
            for place in range(first, last + 1):
                y, x = divmod(np.uint32(order[place]), np.uint32(columns))
                row, column = y + 2 * half, x + half + 1  # Of the leftmost block that starts in its row.
                if turn == 1:
                    _read(
                        counts, row * wide + column, changes, row * FIELDS * wide + column, half, runs, within
                    )
                else:
                    _count(counts, row * wide + column, half, wide, within, 1 if tied else 2)
        first = last + 1


@inline
def _count(counts: Any, block: int, half: int, wide: int, within: Any, amount: int) -> None:
    for x in range(0, half, LANES):
        step = simd.load(within, x, LANES) * amount
        for up in range(half):
            at = block - up * wide + x
            simd.store(counts, at, simd.load(counts, at, LANES) + step)


@inline
def _read(counts: Any, block: int, changes: Any, change: int, half: int, runs: Any, within: Any) -> None:
    """The first half of the runs is added, and the second taken off."""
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
def _add_up(
    changes: Any, half: int, wide: int, sums: Any, targets: Any, left: int, width: int, out: Any
) -> None:
    size, pitch = 2 * half, FIELDS * wide
    for at in range(pitch, (size + len(targets) + half) * pitch, WIDE_LANES):
        simd.store(
            changes, at, simd.load(changes, at, WIDE_LANES) + simd.load(changes, at - pitch, WIDE_LANES)
        )
    for y in range(len(targets)):
        if targets[y] >= 0:
            top = (size + y) * pitch + size
            write_row(changes, top, top + half * pitch, half, wide, sums, out, targets[y] + left, width)
