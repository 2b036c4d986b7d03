"""Ranklets on the CPU: cut the planes into tiles of integer keys, and give each to the faster method."""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import jit, read_only
from gpushift.backend.threads import parallel
from gpushift.ops.borders import source_index
from gpushift.ops.ranklets.cpu_histograms import Histograms
from gpushift.ops.ranklets.cpu_pairs import LANES, Pairs

_KEYS_IN_A_TILE = 1 << 18


def rank_windows(planes: np.ndarray, sizes: tuple[int, ...], mode: str) -> np.ndarray:
    out = np.empty((len(sizes), 3, *planes.shape), np.float32)
    planes = read_only(planes)
    for size, part in zip(sizes, out, strict=True):
        _rank_tiles(planes, size // 2, mode, part.reshape(3, -1))
    return out


def void_windows(ranklets: np.ndarray, missing: np.ndarray, sizes: tuple[int, ...], mode: str) -> Any:
    return NotImplemented if missing.any() else ranklets


def _rank_tiles(planes: np.ndarray, half: int, mode: str, out: np.ndarray) -> None:
    count, height, width = planes.shape
    halo = 2 * half - 1
    bits = planes.reshape(-1).view(f"i{planes.itemsize}")
    sign_bit = bits.dtype.type(np.iinfo(bits.dtype).min)
    method: Any = min(Pairs, Histograms, key=lambda method: method.nanoseconds(half, planes.itemsize))
    tile_width = -(-width // -(-width // method.columns(half)))
    stride = (-(-(tile_width + halo) // LANES) | 1) * LANES  # Odd, so that rows spread over the cache.
    columns = source_index(np.arange(-half, width + stride), width, mode)

    # The padded planes lie one under another, so that a tile can hold many small ones.
    starts = np.arange(count)[:, None] * (height * width)
    padded = np.arange(height + halo)
    rows = source_index(padded - half, height, mode)
    sources = np.where(rows < 0, -1, starts + rows * width).ravel()
    targets = np.where(padded < height, starts + padded * width, -1).ravel()[:-halo]

    strips = -(-width // tile_width)
    tile_height = max(_KEYS_IN_A_TILE // stride, 16 * half)
    margin = -(-halo // LANES) * LANES

    def rank_rows(start: int, stop: int) -> None:
        """Rows are numbered down the first strip, then down the next."""
        keys = np.empty((min(tile_height, stop - start) + halo) * stride + 2 * margin, bits.dtype)
        rank = method(half, stride)
        while start < stop:
            strip, top = divmod(start, len(targets))
            left, bottom = strip * tile_width, min(top + tile_height, top + stop - start, len(targets))
            tile = sources[top : bottom + halo], columns[left : left + stride]
            _gather(bits, *tile, sign_bit, planes.dtype.kind == "u", planes.dtype.kind == "f", keys[margin:])
            rank(keys, margin, targets[top:bottom], left, min(tile_width, width - left), out)
            start += bottom - top

    parallel(rank_rows, strips * len(targets), planes.size * method.nanoseconds(half, planes.itemsize))


@jit
def _gather(
    bits: Any, rows: Any, columns: Any, sign_bit: Any, unsigned: bool, floating: bool, keys: Any
) -> None:
    """Copy a tile as signed integers that are in the order of its values. An index of -1 stands for 0."""
    for y in range(len(rows)):
        for x in range(0, len(columns), LANES):
            at = y * len(columns) + x
            if rows[y] >= 0 and columns[x] >= 0 and columns[x + LANES - 1] - columns[x] == LANES - 1:
                key = simd.load(bits, rows[y] + columns[x], LANES)
            else:
                for lane in range(LANES):
                    outside = rows[y] < 0 or columns[x + lane] < 0
                    keys[at + lane] = 0 if outside else bits[rows[y] + columns[x + lane]]
                key = simd.load(keys, at, LANES)
            if unsigned:
                key ^= sign_bit
            if floating:  # From sign and magnitude, so that the two zeros tie.
                key = simd.where(key < 0, sign_bit - key, key)
            simd.store(keys, at, key)
