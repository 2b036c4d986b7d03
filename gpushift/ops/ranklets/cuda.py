"""Chooses among kernels/ranklets_*.cu and sizes the launches."""

from functools import lru_cache

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, empty, is_floating, namespace, zeros
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import WARP, CudaKernel, Module, c_type, ceil_div, limits
from gpushift.backend.libraries import Array
from gpushift.ops.borders import BORDER_ENUM, MODES

_THREADS = 128
_MAX_HALF_IN_REGISTERS, _ROWS_IN_REGISTERS = 8, 8  # More would spill.
_MAX_HALF_IN_BYTES = 127  # A histogram's counts are signed bytes.
_COLUMN_BYTES = 512  # Two histograms of 256 levels.
_MAX_WARPS = 16
_MIN_HISTOGRAM_WINDOWS = 16  # In a tile's row. With fewer, nearly all of shared memory is halo.
_PADDED_PIXELS_PER_LAUNCH = 1 << 24  # Bounds the scratch memory, at 16 to 20 bytes a pixel.
_NANOSECONDS_PER_PAIR = 0.02  # Of a pixel and another in its window, on a small card.
_CAST_TO = {"bool": "uint8", "float16": "float32", "bfloat16": "float32"}
_PLANES = Struct("PlanesShape", count="i4", height="i4", width="i4", mode="i4")
_PAIRS, _HISTOGRAMS, _NAN = (
    Module(f"ranklets_{method}.cu", BORDER_ENUM, _PLANES, THREADS=_THREADS, MAX_WARPS=_MAX_WARPS)
    for method in ("pairs", "histograms", "nan")
)


def compute_ranklets(planes: Array, sizes: tuple[int, ...], mode: str) -> Array:
    xp = namespace(planes)
    if name := _CAST_TO.get(dtype_name(planes)):
        planes = cast(planes, getattr(xp, name))
    planes = contiguous(planes)
    out = empty((len(sizes), 3, *planes.shape), xp.float32, planes)
    for index, size in enumerate(sizes):
        half = size // 2
        fits_histograms = planes.itemsize == 1 and half <= _MAX_HALF_IN_BYTES
        if half <= _MAX_HALF_IN_REGISTERS:
            _run_in_registers(planes, half, mode, out[index])
        elif fits_histograms and _count_shared_columns(planes) >= size + _MIN_HISTOGRAM_WINDOWS:
            _run_histograms(planes, half, mode, out[index])
        else:
            _run_differences(planes, half, mode, out[index])
        if is_floating(planes):
            _propagate_nan(planes, half, mode, out[index])
    return out


def _describe_planes(planes: Array, mode: str) -> np.ndarray:
    count, height, width = planes.shape
    return _PLANES(count=count, height=height, width=width, mode=MODES.index(mode))


def _launch(kernel: CudaKernel, threads: int, *args: Array) -> None:
    kernel(ceil_div(threads, _THREADS), _THREADS, *args)


def _propagate_nan(planes: Array, half: int, mode: str, out: Array) -> None:
    count, height, width = planes.shape
    padded = count * (height + 2 * half - 1) * (width + 2 * half - 1)
    kernel = _NAN.kernel("ranklets_propagate_nan", c_type(planes))
    _launch(kernel, padded, planes, out, _describe_planes(planes, mode), np.int32(half))


def _run_in_registers(planes: Array, half: int, mode: str, out: Array) -> None:
    count, height, width = planes.shape
    rows = _ROWS_IN_REGISTERS // (2 if planes.itemsize == 8 and half > 4 else 1)  # Or registers would spill.
    warps = count * ceil_div(height, rows) * ceil_div(width, WARP + 1 - 2 * half)
    kernel = _PAIRS.kernel("ranklets_in_registers", c_type(planes), half, rows)
    _launch(kernel, warps * WARP, planes, out, _describe_planes(planes, mode))


def _count_shared_columns(planes: Array) -> int:
    return min(limits(planes).shared_bytes // _COLUMN_BYTES, _MAX_WARPS * WARP)


def _run_histograms(planes: Array, half: int, mode: str, out: Array) -> None:
    halo, multiprocessors = 2 * half - 1, limits(planes).multiprocessors
    tiles, height, width = _choose_tiles(
        tuple(planes.shape), half, _count_shared_columns(planes), multiprocessors
    )
    numbers = map(np.int32, (half, 128 * (dtype_name(planes) == "int8"), height, width))
    _HISTOGRAMS.kernel("ranklets_from_histograms")(
        tiles,
        min(_MAX_WARPS, ceil_div(width + halo, WARP // 2)) * WARP,
        *(planes, out, _describe_planes(planes, mode), *numbers),
        shared=(width + halo) * _COLUMN_BYTES,
    )


@lru_cache(maxsize=64)
def _choose_tiles(shape: tuple[int, ...], half: int, columns: int, multiprocessors: int) -> tuple[int, ...]:
    """How many tiles, and their height and width.

    A block fills a multiprocessor, so blocks run in waves. Take the number of bands that minimizes
    waves × (rows of a band + the cost of its first histograms, which is about that of h/4 rows).
    """
    count, height, width = shape
    strips = ceil_div(width, columns - (2 * half - 1))
    bands = min(
        (min(height, max(1, waves * multiprocessors // (count * strips))) for waves in (1, 2, 4, 8)),
        key=lambda n: ceil_div(n * count * strips, multiprocessors) * (ceil_div(height, n) + half / 4),
    )
    tile_height, tile_width = ceil_div(height, bands), ceil_div(width, strips)
    return count * ceil_div(width, tile_width) * ceil_div(height, tile_height), tile_height, tile_width


def _run_differences(planes: Array, half: int, mode: str, out: Array) -> None:
    xp = namespace(planes)
    count, height, width = planes.shape
    steps, wide = height + 2 * half - 1, width + 2 * half - 1
    per_launch = max(1, _PADDED_PIXELS_PER_LAUNCH // (steps * wide))
    for first in range(0, count, per_launch):
        group = planes[first : first + per_launch]
        shape = _describe_planes(group, mode), np.int32(half)
        keys = empty(
            (len(group), steps + 2 * half, wide), xp.int64 if planes.itemsize == 8 else xp.int32, planes
        )
        differences = zeros((len(group), steps, 3, width), xp.int32, planes)
        pad = _PAIRS.kernel("ranklets_pad", c_type(group), c_type(keys))
        _launch(pad, len(group) * (steps + 2 * half) * wide, group, keys, *shape)
        compare = _PAIRS.kernel("ranklets_differences", c_type(keys))
        threads = len(group) * steps * wide
        cost = _NANOSECONDS_PER_PAIR * threads * (2 * half) ** 2
        compare.in_pieces(ceil_div(threads, _THREADS), _THREADS, keys, differences, *shape, nanoseconds=cost)
        offsets = np.int64(count * height * width), np.int64(first * height * width)
        _launch(
            _PAIRS.kernel("ranklets_integrate"),
            len(group) * 3 * width,
            differences,
            out,
            *shape,
            *offsets,
        )
