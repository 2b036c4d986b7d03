"""Copying strips of an (outer, length, inner) array to and from a buffer of LANES lines side by side.

Rows are transposed on the way, in 8×8 blocks of registers. Columns are side by side already.
"""

from typing import Any

import numpy as np

from gpushift.backend.jit import inline, inline_early
from gpushift.backend.simd import convert, load, prefetch, rint, shuffle_type, shuffler, store
from gpushift.ops.cpu_buffers import store_converted

LANES = 16  # Two AVX2 vectors of float32, which is one cache line.
_PREFETCH_ROWS = 16  # The hardware does not prefetch a walk down columns.

# The three stages of an 8×8 transpose interleave single lanes, pairs and halves.
_low_singles = shuffler([0, 8, 1, 9, 4, 12, 5, 13])
_high_singles = shuffler([2, 10, 3, 11, 6, 14, 7, 15])
_low_pairs = shuffler([0, 1, 8, 9, 4, 5, 12, 13])
_high_pairs = shuffler([2, 3, 10, 11, 6, 7, 14, 15])
_low_halves = shuffler([0, 1, 2, 3, 8, 9, 10, 11])
_high_halves = shuffler([4, 5, 6, 7, 12, 13, 14, 15])


@inline
def _load_scaled(buffer: np.ndarray, index: int, scale: float, rounds: bool, image: np.ndarray) -> Any:
    vector = load(buffer, index, 8) * scale
    return convert(rint(vector) if rounds else vector, shuffle_type(image.dtype))


@inline
def _transpose_4x4(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, ...]:
    """Four vectors of 8 lanes as two 4×4 blocks, each transposed."""
    a, b, c, d = _low_singles(a, b), _high_singles(a, b), _low_singles(c, d), _high_singles(c, d)
    return _low_pairs(a, c), _high_pairs(a, c), _low_pairs(b, d), _high_pairs(b, d)


@inline
def _load_four_rows(image: np.ndarray, index: int, stride: int) -> tuple[Any, ...]:
    kind = shuffle_type(image.dtype)
    return _transpose_4x4(
        convert(load(image, index, 8), kind),
        convert(load(image, index + stride, 8), kind),
        convert(load(image, index + 2 * stride, 8), kind),
        convert(load(image, index + 3 * stride, 8), kind),
    )


@inline
def _load_four_positions(
    buffer: np.ndarray, offset: int, scale: float, rounds: bool, image: np.ndarray
) -> tuple[Any, ...]:
    return _transpose_4x4(
        _load_scaled(buffer, offset, scale, rounds, image),
        _load_scaled(buffer, offset + LANES, scale, rounds, image),
        _load_scaled(buffer, offset + 2 * LANES, scale, rounds, image),
        _load_scaled(buffer, offset + 3 * LANES, scale, rounds, image),
    )


@inline_early
def read_rows(source: np.ndarray, row: int, buffer: np.ndarray, start: int, scale: float) -> None:
    """Value x of row `row + lane` goes to `buffer[start + x * LANES + lane]`, times `scale`."""
    size, rows = source.shape[1] * source.shape[2], source.shape[0] - row
    for lane in range(0, LANES, 8):
        index, offset = (row + lane) * size, start + lane
        tiled = size // 8 * 8 if lane + 8 <= rows else 0
        for x in range(0, tiled, 8):
            top, bottom = (
                _load_four_rows(source, index + x, size),
                _load_four_rows(source, index + x + 4 * size, size),
            )
            for k in range(4):
                low, high = _low_halves(top[k], bottom[k]), _high_halves(top[k], bottom[k])
                store(buffer, offset + (x + k) * LANES, convert(low, buffer.dtype) * scale)
                store(buffer, offset + (x + k + 4) * LANES, convert(high, buffer.dtype) * scale)
        for x in range(tiled, size):
            for k in range(8):  # Spare lanes repeat the last row.
                value = load(source, index + min(k, rows - 1 - lane) * size + x, 1)
                store(buffer, offset + x * LANES + k, convert(value, buffer.dtype) * scale)


@inline_early
def write_rows(out: np.ndarray, row: int, buffer: np.ndarray, scale: float, rounds: bool) -> None:
    """The inverse of `read_rows`, from the start of the buffer."""
    size, rows = out.shape[1] * out.shape[2], min(LANES, out.shape[0] - row)
    for lane in range(0, rows, 8):
        index = (row + lane) * size
        tiled = size // 8 * 8 if lane + 8 <= rows else 0
        for x in range(0, tiled, 8):
            left = _load_four_positions(buffer, x * LANES + lane, scale, rounds, out)
            right = _load_four_positions(buffer, (x + 4) * LANES + lane, scale, rounds, out)
            for k in range(4):
                store(out, index + x + k * size, convert(_low_halves(left[k], right[k]), out.dtype))
                store(out, index + x + (k + 4) * size, convert(_high_halves(left[k], right[k]), out.dtype))
        for k in range(min(8, rows - lane)):
            for x in range(tiled, size):
                store_converted(
                    out, index + k * size + x, load(buffer, x * LANES + lane + k, 1) * scale, rounds
                )


@inline_early
def read_columns(
    source: np.ndarray,
    plane: int,
    column: int,
    width: int,
    buffer: np.ndarray,
    start: int,
    spacing: int,
    scale: float,
) -> None:
    """Each group of LANES columns goes to its own part of the buffer, `spacing` apart.

    `width` is at least LANES. A last group that would be short overlaps the one before it.
    """
    _, length, inner = source.shape
    for y in range(length):
        index, offset = (plane * length + y) * inner + column, start + y * LANES
        prefetch(source, index + _PREFETCH_ROWS * inner + width - 1)
        for group in range(-(-width // LANES)):
            x = min(group * LANES, width - LANES)
            prefetch(source, index + _PREFETCH_ROWS * inner + x)
            store(
                buffer,
                offset + group * spacing,
                convert(load(source, index + x, LANES), buffer.dtype) * scale,
            )


@inline_early
def write_columns(
    out: np.ndarray,
    plane: int,
    column: int,
    width: int,
    buffer: np.ndarray,
    spacing: int,
    scale: float,
    rounds: bool,
) -> None:
    """The inverse of `read_columns`, from the start of the buffer."""
    _, length, inner = out.shape
    for y in range(length):
        index = (plane * length + y) * inner + column
        prefetch(out, index + _PREFETCH_ROWS * inner + width - 1)
        for group in range(-(-width // LANES)):
            x = min(group * LANES, width - LANES)
            prefetch(out, index + _PREFETCH_ROWS * inner + x)
            store_converted(out, index + x, load(buffer, y * LANES + group * spacing, LANES) * scale, rounds)
