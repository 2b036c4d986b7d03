"""The mean-shift filter on the CPU: lays out the planes, and deals out runs of pixels."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpushift.backend.threads import parallel
from gpushift.ops.mean_shift_filter.cpu_runs import (
    MAX_UNROLLED,
    RUN,
    VECTOR_BYTES,
    Kind,
    Lines,
    Rule,
    shift_runs,
)
from gpushift.ops.mean_shift_filter.portable import (
    MISSING_CODE,
    Window,
    shift_in_working_type,
    strips_in_int16,
)

_STRIP_COST = 3  # Starting a strip takes as long as this many rows.
_PIECE_NANOSECONDS = 1e6  # Shorter pieces would spend their time waiting for the GIL.
_ROWS_IN_FLOATS = 256  # Longer sums would lose digits.


def joint_shift(
    planes: np.ndarray, present: np.ndarray | None, window: Window, with_positions: bool, small: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    return shift_in_working_type(_shift_planes, planes, present, window, with_positions, small)


def _shift_planes(
    planes: np.ndarray, window: Window, with_positions: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    batch, channels, *shape = planes.shape
    lanes, sides = VECTOR_BYTES // planes.itemsize, [2 * max(pair) + 1 for pair in window.reach]
    # A few columns left over would waste most of a strip's lanes: those are read from a transposed copy.
    spare = sides[2] % lanes
    spare *= (spare + _STRIP_COST) * -(-sides[1] // lanes) < sides[1]
    values, lines = _interleaved([planes, planes.swapaxes(-1, -2)][: 1 + (spare > 0)], lanes)
    clamped = planes.dtype == np.int16 and not window.bytes_only
    kind = Kind((0,) * channels * (channels <= MAX_UNROLLED), (0,) * clamped, (0,) * (shape[0] > 1))
    rule = Rule(*_arithmetic(planes.dtype, window), spare, window.max_iter, window.whole)
    geometry = (planes.shape, window.reach, window.origin, lines[0], lines[-1])
    colors = np.empty(planes.shape, planes.dtype)
    positions = np.empty((batch, 3, *shape) if with_positions else 0, np.int32)

    def shift(start: int, stop: int) -> None:
        vectors, steps = np.empty(2 * channels * lanes, planes.dtype), np.arange(lanes, dtype=np.int16)
        scratch = (vectors, steps, *np.zeros((2, (4 + channels) * RUN)), np.empty(RUN, np.intp))
        shift_runs(values, kind, geometry, rule, scratch, colors.ravel(), positions.ravel(), start, stop)

    runs = batch * shape[0] * shape[1] * -(-shape[2] // RUN)
    nanoseconds = planes.size * (8 + 2 * math.prod(sides) / lanes)
    parallel(shift, runs, nanoseconds, pieces_per_worker=min(8, 1 + int(nanoseconds // _PIECE_NANOSECONDS)))
    return colors, positions if with_positions else None


def _arithmetic(dtype: np.dtype, window: Window) -> tuple[Any, Any, Any, int]:
    """The first fields of a `Rule`."""
    if dtype == np.int16:
        room = np.uint16(window.limit + 1).view(np.int16)
        return room, np.int16(0), np.int16(MISSING_CODE), strips_in_int16(window)
    strips = _ROWS_IN_FLOATS // (2 * max(window.reach[1]) + 1) + 1
    return dtype.type(window.limit), dtype.type(-1), dtype.type(math.nan), strips


def _interleaved(copies: list[np.ndarray], margin: int) -> tuple[np.ndarray, list[Lines]]:
    """Planes as (batch, z, y, channels, x) in one flat array, with a margin for loads that overhang."""
    lines, end = [], margin
    for copy in copies:
        width = copy.shape[-1]
        # Rows a multiple of this apart would compete for a few of the cache's sets.
        pitch = width + 2 * margin * (width * copy.itemsize % 256 == 0)
        lines.append(Lines(end, pitch))
        end += copy.size // width * pitch
    values = np.zeros(end + margin, copies[0].dtype)
    for copy, (start, pitch) in zip(copies, lines, strict=True):
        rows = copy.transpose(0, 2, 3, 1, 4)
        padded = values[start:][: math.prod(rows.shape[:-1]) * pitch].reshape(*rows.shape[:-1], pitch)
        parallel(partial(_copy_rows, rows, padded), rows.shape[2], rows.size / 2)
    return values, lines


def _copy_rows(rows: np.ndarray, padded: np.ndarray, start: int, stop: int) -> None:
    padded[:, :, start:stop, :, : rows.shape[-1]] = rows[:, :, start:stop]
