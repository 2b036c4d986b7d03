"""Ranklets on the CPU: cut the planes into tiles of integer keys, and give each to the fastest method.

A method is a class. `estimate_nanoseconds` gives its cost for a pixel, fitted to timings, and
`choose_tile_shape` its best (rows, columns). An instance holds one thread's scratch memory, and is called
for each tile with:

    keys      the tile with its halo, flat, in rows `stride` apart
    origin    the index in `keys` of the tile's first key
    targets   for each row of windows, the index in the outputs of its image row, or -1 to skip it
    left      the tile's first column in the image
    width     the tile's number of windows in a row
    out       the vertical, horizontal and diagonal outputs, flat
"""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, empty_aligned, jit
from gpushift.backend.threads import parallel
from gpushift.ops.borders import tabulate_border
from gpushift.ops.cpu_buffers import look_up_source
from gpushift.ops.ranklets.cpu_fields import pad_stride
from gpushift.ops.ranklets.cpu_histograms import SlidingHistograms
from gpushift.ops.ranklets.cpu_pairs import LANES, RowPairs, SingleRow
from gpushift.ops.ranklets.cpu_ranks import RankedRowPairs
from gpushift.ops.ranklets.cpu_sorted import SortedSweep
from gpushift.ops.ranklets.portable import propagate_nan

_METHODS: tuple[Any, ...] = (RowPairs, RankedRowPairs, SlidingHistograms, SortedSweep)
_MIN_TRANSPOSE_GAIN = 1.5  # The saving in vectors that pays for copying the image.
_MAX_UNROLLED_SIZES = 3  # Each size that is unrolled compiles for a second, to run a quarter faster.


def compute_ranklets(planes: np.ndarray, sizes: tuple[int, ...], mode: str) -> np.ndarray:
    is_transposed = _should_transpose(planes, max(sizes))
    planes = as_read_only(planes.mT if is_transposed else planes)
    out, has_nan = np.empty((len(sizes), 3, *planes.shape), np.float32), False
    for index, size in enumerate(sizes):
        flat = out[index].reshape(3, -1)
        parts = (flat[1], flat[0], flat[2]) if is_transposed else (flat[0], flat[1], flat[2])
        has_nan |= _compute_size(planes, size // 2, mode, parts, index < _MAX_UNROLLED_SIZES)
    out = propagate_nan(out, np.isnan(planes), sizes, mode) if has_nan else out
    return out.mT if is_transposed else out


def _should_transpose(planes: np.ndarray, size: int) -> bool:
    """Vectors run along rows, so short rows waste lanes. Transposing swaps vertical and horizontal."""
    height, width = (length + size for length in planes.shape[1:])
    gain = height * -(-width // LANES) / (width * -(-height // LANES))
    # If the transpose is the contiguous one, then not transposing is what takes a copy.
    min_gain = 1 / _MIN_TRANSPOSE_GAIN if planes.mT.flags.c_contiguous else _MIN_TRANSPOSE_GAIN
    return gain > min_gain and planes.shape[1] > 1


class _TilePlan(NamedTuple):
    """The padded planes lie one under another, so that a tile can hold many small ones."""

    method: Any
    height: int
    width: int
    stride: int
    extra_rows: int  # The rows that a plane or a tile has beyond its number of windows.
    borders: tuple[np.ndarray, np.ndarray]  # Each axis's `tabulate_border`.


@lru_cache(64)
def _plan_tiles(height: int, width: int, key_bytes: int, half: int, mode: str) -> _TilePlan:
    is_single_row, halo = height == 1 and mode != "constant", 2 * half - 1
    method = (
        SingleRow
        if is_single_row
        else min(_METHODS, key=lambda one: one.estimate_nanoseconds(half, key_bytes))
    )
    tile_height, widest = method.choose_tile_shape(half)
    strips = -(-width // widest)
    tile_width = -(-width // strips)
    stride = pad_stride(tile_width + halo)
    tile_height *= pad_stride(widest + halo) // stride  # Narrow images take taller tiles.
    borders = tabulate_border(height, 0 if is_single_row else half, mode), tabulate_border(width, half, mode)
    return _TilePlan(method, tile_height, tile_width, stride, 0 if is_single_row else halo, borders)


def _compute_size(
    planes: np.ndarray, half: int, mode: str, out: tuple[np.ndarray, ...], unrolls: bool
) -> bool:
    """Fill `out`, and tell whether there was a NaN."""
    count, height, width = planes.shape
    method, tile_height, tile_width, stride, extra_rows, borders = _plan_tiles(
        height, width, planes.itemsize, half, mode
    )
    halo, rows = 2 * half - 1, count * (height + extra_rows) - extra_rows
    encoding, margin = _describe_encoding(planes.dtype), pad_stride(halo)
    bits = planes.view(encoding[0].dtype)

    def compute_rows(start: int, stop: int) -> bool:
        """Rows are numbered down the first strip, then down the next."""
        max_rows = min(tile_height, stop - start) + extra_rows
        keys, targets = (
            empty_aligned(max_rows * stride + 2 * margin, bits.dtype),
            np.empty(max_rows, np.int64),
        )
        compute_tile, has_nan = method(half, stride), False
        if unrolls and isinstance(compute_tile, RowPairs):
            compute_tile.unroll()
        while start < stop:
            strip, top = divmod(start, rows)
            left, n_rows = strip * tile_width, min(tile_height, stop - start, rows - top)
            columns = min(tile_width, width - left)
            tile = top, left, columns + halo, stride, keys[margin:], targets[: n_rows + extra_rows]
            has_nan |= _gather_keys(bits, *encoding, *borders, *tile)
            compute_tile(keys, margin, targets[:n_rows], left, columns, out)
            start += n_rows
        return has_nan

    nanoseconds = planes.size * method.estimate_nanoseconds(half, planes.itemsize)
    return any(
        parallel(compute_rows, -(-width // tile_width) * rows, nanoseconds, min_piece=min(tile_height, rows))
    )


@cache
def _describe_encoding(dtype: np.dtype) -> tuple[Any, bool, Any]:
    """The sign bit, whether the type is unsigned, and the bits of infinity, which are 0 if it has none."""
    bits = np.dtype(f"i{dtype.itemsize}")
    infinity = np.array(np.inf if dtype.kind == "f" else 0, dtype).view(bits)[()]
    return bits.type(np.iinfo(bits).min), dtype.kind == "u", infinity


@jit
def _gather_keys(
    bits: Any,
    sign_bit: Any,
    unsigned: bool,
    infinity: Any,
    row_border: Any,
    column_border: Any,
    top: int,
    left: int,
    columns: int,
    stride: int,
    keys: Any,
    targets: Any,
) -> bool:
    """Copy a tile as signed integers that are in the order of its values, and tell whether it has a NaN.

    `targets` gets where in the output each row of windows starts, or -1 for those between two planes.
    """
    (_, height, width), above, half = bits.shape, row_border.shape[1], column_border.shape[1]
    period = height + max(2 * above - 1, 0)
    plane, y_in_plane = divmod(top, period)
    largest = simd.splat(infinity, LANES)
    for y in range(len(targets)):
        targets[y] = (plane * height + y_in_plane) * width if y_in_plane < height else -1
        row, offset = look_up_source(y_in_plane - above, height, row_border), y * stride
        start = (plane * height + row) * width + left - half
        for x in range(0, columns, LANES):
            if row >= 0 and half <= left + x <= half + width - LANES:
                simd.prefetch(bits, start + x + 2 * width)
                simd.prefetch(bits, start + x + 2 * width + LANES // 2)
                key = simd.load(bits, start + x, LANES)
            else:
                simd.store(keys, offset + x, simd.splat(infinity, LANES) & 0)
                for lane in range(x, min(x + LANES, columns)):
                    column = look_up_source(left + lane - half, width, column_border)
                    if row >= 0 and column >= 0:
                        keys[np.uint64(offset + lane)] = bits[
                            np.uint64(plane), np.uint64(row), np.uint64(column)
                        ]
                key = simd.load(keys, offset + x, LANES)
            if unsigned:
                key ^= sign_bit
            elif infinity:  # From sign and magnitude, so that the two zeros tie.
                largest = simd.maximum(largest, key & ~sign_bit)
                key = simd.where(key < 0, sign_bit - key, key)
            simd.store(keys, offset + x, key)
        plane, y_in_plane = (plane + 1, 0) if y_in_plane + 1 == period else (plane, y_in_plane + 1)
    return simd.total(largest > infinity)
