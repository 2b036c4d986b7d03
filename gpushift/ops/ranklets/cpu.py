"""Ranklets on the CPU: cut the planes into tiles of integer keys, and give each to the fastest method."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, empty_aligned, jit
from gpushift.backend.threads import parallel
from gpushift.ops.borders import beyond_ends
from gpushift.ops.cpu_buffers import source_at
from gpushift.ops.ranklets.cpu_fields import padded_length
from gpushift.ops.ranklets.cpu_histograms import Histograms
from gpushift.ops.ranklets.cpu_pairs import LANES, Lines, Pairs
from gpushift.ops.ranklets.cpu_ranks import PairsOfRanks
from gpushift.ops.ranklets.cpu_sweep import Sweep
from gpushift.ops.ranklets.portable import void_windows

# Each has its rough cost a pixel and the (rows, columns) of its best tile. An instance is one thread's.
_METHODS: tuple[Any, ...] = (Pairs, PairsOfRanks, Histograms, Sweep)
_WORTH_A_COPY = 1.5
_MAX_UNROLLED = 3  # Each size that is unrolled compiles for a second, to run a quarter faster.


def rank_windows(planes: np.ndarray, sizes: tuple[int, ...], mode: str) -> np.ndarray:
    is_turned = _is_better_turned(planes, max(sizes))
    planes = as_read_only(planes.mT if is_turned else planes)
    out, saw_nan = np.empty((len(sizes), 3, *planes.shape), np.float32), False
    for index, size in enumerate(sizes):
        flat = out[index].reshape(3, -1)
        parts = (flat[1], flat[0], flat[2]) if is_turned else (flat[0], flat[1], flat[2])
        saw_nan |= _rank_tiles(planes, size // 2, mode, parts, index < _MAX_UNROLLED)
    out = void_windows(out, np.isnan(planes), sizes, mode) if saw_nan else out
    return out.mT if is_turned else out


def _is_better_turned(planes: np.ndarray, size: int) -> bool:
    """Whether to transpose, which swaps two orientations. Vectors run along rows, and want long ones."""
    height, width = (length + size for length in planes.shape[1:])
    gain = height * -(-width // LANES) / (width * -(-height // LANES))
    return (
        gain > (1 / _WORTH_A_COPY if planes.mT.flags.c_contiguous else _WORTH_A_COPY) and planes.shape[1] > 1
    )


class _Tiling(NamedTuple):
    """The padded planes lie one under another, so that a tile can hold many small ones."""

    method: Any
    height: int
    width: int
    stride: int
    extra_rows: int  # That a plane or a tile has beyond its windows' first rows.
    borders: tuple[np.ndarray, np.ndarray]  # Each axis's `beyond_ends`.


@lru_cache(64)
def _tiling(height: int, width: int, key_bytes: int, half: int, mode: str) -> _Tiling:
    are_lines, halo = height == 1 and mode != "constant", 2 * half - 1
    method = Lines if are_lines else min(_METHODS, key=lambda one: one.nanoseconds(half, key_bytes))
    tile_height, widest = method.tile(half)
    strips = -(-width // widest)
    tile_width = -(-width // strips)
    stride = padded_length(tile_width + halo)
    tile_height *= padded_length(widest + halo) // stride  # Narrow images take taller tiles.
    borders = beyond_ends(height, 0 if are_lines else half, mode), beyond_ends(width, half, mode)
    return _Tiling(method, tile_height, tile_width, stride, 0 if are_lines else halo, borders)


def _rank_tiles(planes: np.ndarray, half: int, mode: str, out: tuple[np.ndarray, ...], unrolls: bool) -> bool:
    """Fill `out`, and tell whether there was a NaN."""
    count, height, width = planes.shape
    method, tile_height, tile_width, stride, extra_rows, borders = _tiling(
        height, width, planes.itemsize, half, mode
    )
    halo, rows = 2 * half - 1, count * (height + extra_rows) - extra_rows
    coding, margin = _coding(planes.dtype), padded_length(halo)
    bits = planes.view(coding[0].dtype)

    def rank_rows(start: int, stop: int) -> bool:
        """Rows are numbered down the first strip, then down the next."""
        most = min(tile_height, stop - start) + extra_rows
        keys, targets = empty_aligned(most * stride + 2 * margin, bits.dtype), np.empty(most, np.int64)
        rank, saw_nan = method(half, stride), False
        if unrolls and isinstance(rank, Pairs):
            rank.unroll()
        while start < stop:
            strip, top = divmod(start, rows)
            left, taken = strip * tile_width, min(tile_height, stop - start, rows - top)
            columns = min(tile_width, width - left)
            tile = top, left, columns + halo, stride, keys[margin:], targets[: taken + extra_rows]
            saw_nan |= _gather(bits, *coding, *borders, *tile)
            rank(keys, margin, targets[:taken], left, columns, out)
            start += taken
        return saw_nan

    nanoseconds = planes.size * method.nanoseconds(half, planes.itemsize)
    return any(parallel(rank_rows, -(-width // tile_width) * rows, nanoseconds))


@cache
def _coding(dtype: np.dtype) -> tuple[Any, bool, Any]:
    """The sign bit, whether the type is unsigned, and the bits of infinity, which are 0 if it has none."""
    bits = np.dtype(f"i{dtype.itemsize}")
    infinity = np.array(np.inf if dtype.kind == "f" else 0, dtype).view(bits)[()]
    return bits.type(np.iinfo(bits).min), dtype.kind == "u", infinity


@jit
def _gather(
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
    plane, place = divmod(top, period)
    largest = simd.splat(infinity, LANES)
    for y in range(len(targets)):
        targets[y] = (plane * height + place) * width if place < height else -1
        row, at = source_at(place - above, height, row_border), y * stride
        start = (plane * height + row) * width + left - half
        for x in range(0, columns, LANES):
            if row >= 0 and half <= left + x <= half + width - LANES:
                simd.prefetch(bits, start + x + 2 * width)
                simd.prefetch(bits, start + x + 2 * width + LANES // 2)
                key = simd.load(bits, start + x, LANES)
            else:
                simd.store(keys, at + x, simd.splat(infinity, LANES) & 0)
                for lane in range(x, min(x + LANES, columns)):
                    column = source_at(left + lane - half, width, column_border)
                    if row >= 0 and column >= 0:
                        keys[np.uint64(at + lane)] = bits[np.uint64(plane), np.uint64(row), np.uint64(column)]
                key = simd.load(keys, at + x, LANES)
            if unsigned:
                key ^= sign_bit
            elif infinity:  # From sign and magnitude, so that the two zeros tie.
                largest = simd.maximum(largest, key & ~sign_bit)
                key = simd.where(key < 0, sign_bit - key, key)
            simd.store(keys, at + x, key)
        plane, place = (plane + 1, 0) if place + 1 == period else (plane, place + 1)
    return simd.total(largest > infinity)
