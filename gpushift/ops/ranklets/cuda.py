"""Chooses among kernels/ranklets_*.cu and sizes the launches. Nothing here waits for the device."""

from functools import lru_cache

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, empty, is_floating, namespace, zeros
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import WARP, Kernel, Module, c_type, ceil_div, limits
from gpushift.backend.libraries import Array
from gpushift.ops.borders import BORDER_ENUM, MODES

_THREADS = 128
_MAX_HALF_IN_REGISTERS, _ROWS_IN_REGISTERS = 8, 8
_MAX_HALF_IN_BYTES = 127
_COLUMN_BYTES, _MAX_WARPS = 512, 16
_PADDED_PIXELS_AT_ONCE = 1 << 24
_CAST_TO = {"bool": "uint8", "float16": "float32", "bfloat16": "float32"}
_PLANES = Struct("PlanesShape", count="i4", height="i4", width="i4", mode="i4")
_PAIRS, _HISTOGRAMS, _VOID = (
    Module(f"ranklets_{method}.cu", BORDER_ENUM, _PLANES, MAX_WARPS=_MAX_WARPS)
    for method in ("pairs", "histograms", "void")
)


def rank_windows(planes: Array, sizes: tuple[int, ...], mode: str) -> Array:
    xp = namespace(planes)
    if name := _CAST_TO.get(dtype_name(planes)):
        planes = cast(planes, getattr(xp, name))
    planes = contiguous(planes)
    out = empty((len(sizes), 3, *planes.shape), xp.float32, planes)
    for index, size in enumerate(sizes):
        half = size // 2
        if half <= _MAX_HALF_IN_REGISTERS:
            _in_registers(planes, half, mode, out[index])
        elif planes.itemsize == 1 and half <= _MAX_HALF_IN_BYTES and _most_columns(planes) >= size + 16:
            _from_histograms(planes, half, mode, out[index])
        else:
            _from_changes(planes, half, mode, out[index])
        if is_floating(planes):
            _void_windows(planes, half, mode, out[index])
    return out


def _described(planes: Array, mode: str) -> np.ndarray:
    count, height, width = planes.shape
    return _PLANES(count=count, height=height, width=width, mode=MODES.index(mode))


def _launch(kernel: Kernel, threads: int, *args: Array) -> None:
    kernel(ceil_div(threads, _THREADS), _THREADS, *args)


def _void_windows(planes: Array, half: int, mode: str, out: Array) -> None:
    count, height, width = planes.shape
    padded = count * (height + 2 * half - 1) * (width + 2 * half - 1)
    kernel = _VOID.kernel("ranklets_void", c_type(planes))
    _launch(kernel, padded, planes, out, _described(planes, mode), np.int32(half))


def _in_registers(planes: Array, half: int, mode: str, out: Array) -> None:
    count, height, width = planes.shape
    rows = _ROWS_IN_REGISTERS // (2 if planes.itemsize == 8 and half > 4 else 1)  # Or registers would spill.
    warps = count * ceil_div(height, rows) * ceil_div(width, WARP + 1 - 2 * half)
    kernel = _PAIRS.kernel("ranklets_in_registers", c_type(planes), half, rows)
    _launch(kernel, warps * WARP, planes, out, _described(planes, mode))


def _most_columns(planes: Array) -> int:
    return min(limits(planes).shared_bytes // _COLUMN_BYTES, _MAX_WARPS * WARP)


def _from_histograms(planes: Array, half: int, mode: str, out: Array) -> None:
    halo, multiprocessors = 2 * half - 1, limits(planes).multiprocessors
    tiles, height, width = _choose_tiles(tuple(planes.shape), half, _most_columns(planes), multiprocessors)
    numbers = map(np.int32, (half, 128 * (dtype_name(planes) == "int8"), height, width))
    _HISTOGRAMS.kernel("ranklets_from_histograms")(
        tiles,
        min(_MAX_WARPS, ceil_div(width + halo, WARP // 2)) * WARP,
        *(planes, out, _described(planes, mode), *numbers),
        shared=(width + halo) * _COLUMN_BYTES,
    )


@lru_cache(maxsize=64)
def _choose_tiles(shape: tuple[int, ...], half: int, columns: int, multiprocessors: int) -> tuple[int, ...]:
    """How many tiles, and their height and width.

    A block fills a multiprocessor. Take the bands that finish soonest, in whole waves of blocks.
    """
    count, height, width = shape
    strips = ceil_div(width, columns - (2 * half - 1))
    bands = min(
        (min(height, max(1, waves * multiprocessors // (count * strips))) for waves in (1, 2, 4, 8)),
        key=lambda n: ceil_div(n * count * strips, multiprocessors) * (ceil_div(height, n) + half / 4),
    )
    tile_height, tile_width = ceil_div(height, bands), ceil_div(width, strips)
    return count * ceil_div(width, tile_width) * ceil_div(height, tile_height), tile_height, tile_width


def _from_changes(planes: Array, half: int, mode: str, out: Array) -> None:
    xp = namespace(planes)
    count, height, width = planes.shape
    steps, wide = height + 2 * half - 1, width + 2 * half - 1
    together = max(1, _PADDED_PIXELS_AT_ONCE // (steps * wide))
    for first in range(0, count, together):
        group = planes[first : first + together]
        shape = _described(group, mode), np.int32(half)
        keys = empty(
            (len(group), steps + 2 * half, wide), xp.int64 if planes.itemsize == 8 else xp.int32, planes
        )
        changes = zeros((len(group), steps, 3, width), xp.int32, planes)
        pad = _PAIRS.kernel("ranklets_pad", c_type(group), c_type(keys))
        _launch(pad, len(group) * (steps + 2 * half) * wide, group, keys, *shape)
        compare = _PAIRS.kernel("ranklets_changes", c_type(keys))
        _launch(compare, len(group) * steps * wide, keys, changes, *shape)
        place = np.int64(count * height * width), np.int64(first * height * width)
        _launch(
            _PAIRS.kernel("ranklets_add_up"),
            len(group) * 3 * width,
            changes,
            out,
            *shape,
            *place,
        )
