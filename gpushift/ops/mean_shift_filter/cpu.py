"""The mean-shift filter on the CPU: lays out the planes, and deals out runs of pixels."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpushift.backend.simd import VECTOR_BYTES
from gpushift.backend.threads import parallel
from gpushift.ops.mean_shift_filter.cpu_runs import (
    MAX_UNROLLED,
    RUN,
    KernelVariant,
    RowLayout,
    StripParams,
    shift_runs,
)
from gpushift.ops.mean_shift_filter.portable import (
    MISSING_INT16,
    FilterWindow,
    count_int16_strips,
    shift_in_working_type,
)

_STRIP_COST = 3  # Starting a strip takes as long as this many rows.
_NANOSECONDS_PER_VALUE, _NANOSECONDS_PER_VECTOR = 8, 2  # Rough costs, for dealing out the work.
_PIECE_NANOSECONDS = 1e6  # Shorter pieces would spend their time waiting for the GIL.
_MAX_FLOAT_ROWS = 256  # Longer sums would lose digits.
_MAX_PIECES_PER_WORKER = 8  # Pixels take uneven numbers of steps.
_CACHE_ALIASING_BYTES = 256  # Rows a multiple of this apart would compete for a few of the cache's sets.


def shift_pixels(
    planes: np.ndarray,
    present: np.ndarray | None,
    window: FilterWindow,
    with_positions: bool,
    fits_int16: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    return shift_in_working_type(_shift_planes, planes, present, window, with_positions, fits_int16)


def _shift_planes(
    planes: np.ndarray, window: FilterWindow, with_positions: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    batch, channels, *shape = planes.shape
    lanes, sides = VECTOR_BYTES // planes.itemsize, [2 * max(pair) + 1 for pair in window.radii]
    # A few columns left over would waste most of a strip's lanes: those are read from a transposed copy.
    spare_columns = sides[2] % lanes
    spare_columns *= (spare_columns + _STRIP_COST) * -(-sides[1] // lanes) < sides[1]
    values, lines = _interleave([planes, planes.swapaxes(-1, -2)][: 1 + (spare_columns > 0)], lanes)
    is_clamped = planes.dtype == np.int16 and not window.is_8bit
    variant = KernelVariant(
        (0,) * channels * (channels <= MAX_UNROLLED), (0,) * is_clamped, (0,) * (shape[0] > 1)
    )
    params = StripParams(
        *_choose_arithmetic(planes.dtype, window), spare_columns, window.max_iter, window.is_integer
    )
    geometry = (planes.shape, window.radii, window.origin, lines[0], lines[-1])
    colors = np.empty(planes.shape, planes.dtype)
    positions = np.empty((batch, 3, *shape) if with_positions else 0, np.int32)

    def shift(start: int, stop: int) -> None:
        vectors, lane_numbers = np.empty(2 * channels * lanes, planes.dtype), np.arange(lanes, dtype=np.int16)
        scratch = (vectors, lane_numbers, *np.zeros((2, (4 + channels) * RUN)), np.empty(RUN, np.intp))
        shift_runs(values, variant, geometry, params, scratch, colors.ravel(), positions.ravel(), start, stop)

    runs = batch * shape[0] * shape[1] * -(-shape[2] // RUN)
    nanoseconds = planes.size * (_NANOSECONDS_PER_VALUE + _NANOSECONDS_PER_VECTOR * math.prod(sides) / lanes)
    pieces = min(_MAX_PIECES_PER_WORKER, 1 + int(nanoseconds // _PIECE_NANOSECONDS))
    parallel(shift, runs, nanoseconds, pieces_per_worker=pieces)
    return colors, positions if with_positions else None


def _choose_arithmetic(dtype: np.dtype, window: FilterWindow) -> tuple[Any, Any, Any, int]:
    """The first four fields of `StripParams`."""
    if dtype == np.int16:
        budget = np.uint16(window.max_sq_distance + 1).view(np.int16)
        return budget, np.int16(0), np.int16(MISSING_INT16), count_int16_strips(window)
    strips = _MAX_FLOAT_ROWS // (2 * max(window.radii[1]) + 1) + 1
    return dtype.type(window.max_sq_distance), dtype.type(-1), dtype.type(math.nan), strips


def _interleave(copies: list[np.ndarray], margin: int) -> tuple[np.ndarray, list[RowLayout]]:
    """Planes as (batch, z, y, channels, x) in one flat array, with a margin for loads that overhang."""
    lines, end = [], margin
    for copy in copies:
        width = copy.shape[-1]
        pitch = width + 2 * margin * (width * copy.itemsize % _CACHE_ALIASING_BYTES == 0)
        lines.append(RowLayout(end, pitch))
        end += copy.size // width * pitch
    values = np.zeros(end + margin, copies[0].dtype)
    for copy, (start, pitch) in zip(copies, lines, strict=True):
        rows = copy.transpose(0, 2, 3, 1, 4)
        padded = values[start:][: math.prod(rows.shape[:-1]) * pitch].reshape(*rows.shape[:-1], pitch)
        parallel(partial(_copy_rows, rows, padded), rows.shape[2], rows.size / 2)
    return values, lines


def _copy_rows(rows: np.ndarray, padded: np.ndarray, start: int, stop: int) -> None:
    padded[:, :, start:stop, :, : rows.shape[-1]] = rows[:, :, start:stop]
