"""Ranklets on the CPU: cut the planes into tiles of integer keys, and give each to the fastest method."""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import jit, read_only
from gpushift.backend.scratch import aligned
from gpushift.backend.threads import parallel
from gpushift.ops.borders import source_index
from gpushift.ops.ranklets.cpu_fields import padded_length
from gpushift.ops.ranklets.cpu_histograms import Histograms
from gpushift.ops.ranklets.cpu_pairs import LANES, Pairs
from gpushift.ops.ranklets.cpu_sweep import Sweep
from gpushift.ops.ranklets.portable import void_windows

# Each has its rough cost a pixel and the (rows, columns) of its best tile. An instance is one thread's.
_METHODS: tuple[Any, ...] = (Pairs, Histograms, Sweep)


def rank_windows(planes: np.ndarray, sizes: tuple[int, ...], mode: str) -> np.ndarray:
    out = np.empty((len(sizes), 3, *planes.shape), np.float32)
    planes = read_only(planes)
    saw_nan = False
    for size, part in zip(sizes, out, strict=True):
        saw_nan |= _rank_tiles(planes, size // 2, mode, part.reshape(3, -1))
    return void_windows(out, np.isnan(planes), sizes, mode) if saw_nan else out


def _rank_tiles(planes: np.ndarray, half: int, mode: str, out: np.ndarray) -> bool:
    """Fill `out`, and tell whether there was a NaN."""
    count, height, width = planes.shape
    halo = 2 * half - 1
    bits = planes.reshape(-1).view(f"i{planes.itemsize}")
    sign_bit = bits.dtype.type(np.iinfo(bits.dtype).min)
    unsigned = planes.dtype.kind == "u"
    infinity = np.array(np.inf if planes.dtype.kind == "f" else 0, planes.dtype).view(bits.dtype)[()]
    method = min(_METHODS, key=lambda method: method.nanoseconds(half, planes.itemsize))
    tile_height, widest = method.tile(half)
    strips = -(-width // widest)
    tile_width = -(-width // strips)
    stride = padded_length(tile_width + halo)
    tile_height *= padded_length(widest + halo) // stride  # Narrow images take taller tiles.
    columns = source_index(np.arange(-half, width + stride), width, mode)

    # The padded planes lie one under another, so that a tile can hold many small ones.
    starts = np.arange(count)[:, None] * (height * width)
    padded = np.arange(height + halo)
    rows = source_index(padded - half, height, mode)
    sources = np.where(rows < 0, -1, starts + rows * width).ravel()
    targets = np.where(padded < height, starts + padded * width, -1).ravel()[:-halo]

    margin = padded_length(halo)

    def rank_rows(start: int, stop: int) -> bool:
        """Rows are numbered down the first strip, then down the next."""
        keys = aligned((min(tile_height, stop - start) + halo) * stride + 2 * margin, bits.dtype)
        rank, saw_nan = method(half, stride), False
        while start < stop:
            strip, top = divmod(start, len(targets))
            left, bottom = strip * tile_width, min(top + tile_height, top + stop - start, len(targets))
            tile = sources[top : bottom + halo], columns[left : left + stride]
            saw_nan |= _gather(bits, *tile, sign_bit, unsigned, infinity, keys[margin:])
            rank(keys, margin, targets[top:bottom], left, min(tile_width, width - left), out)
            start += bottom - top
        return saw_nan

    nanoseconds = planes.size * method.nanoseconds(half, planes.itemsize)
    return any(parallel(rank_rows, strips * len(targets), nanoseconds))


@jit
def _gather(
    bits: Any, rows: Any, columns: Any, sign_bit: Any, unsigned: bool, infinity: Any, keys: Any
) -> bool:
    """Copy a tile as signed integers that are in the order of its values, and tell whether it has a NaN.

    An index of -1 stands for the value 0. `infinity` has the bits of one for floats, and is otherwise 0.
    """
    largest = simd.splat(infinity, LANES)
    for y in range(len(rows)):
        ahead = rows[min(y + 2, len(rows) - 1)]
        for x in range(0, len(columns), LANES):
            at = y * len(columns) + x
            if rows[y] >= 0 and columns[x] >= 0 and columns[x + LANES - 1] - columns[x] == LANES - 1:
                simd.prefetch(bits, ahead + columns[x])
                simd.prefetch(bits, ahead + columns[x] + LANES // 2)
                key = simd.load(bits, rows[y] + columns[x], LANES)
            else:
                for lane in range(LANES):
                    outside = rows[y] < 0 or columns[x + lane] < 0
                    keys[at + lane] = 0 if outside else bits[rows[y] + columns[x + lane]]
                key = simd.load(keys, at, LANES)
            if unsigned:
                key ^= sign_bit
            elif infinity:  # From sign and magnitude, so that the two zeros tie.
                largest = simd.maximum(largest, key & ~sign_bit)
                key = simd.where(key < 0, sign_bit - key, key)
            simd.store(keys, at, key)
    return simd.total(largest > infinity)
