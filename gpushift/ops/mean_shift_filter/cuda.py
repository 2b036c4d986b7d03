"""Launches kernels/mean_shift_filter.cu, which reads and writes the caller's type and layout."""

import math
from functools import lru_cache

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, empty, is_floating, namespace
from gpushift.backend.declarations import C_TYPES, Struct
from gpushift.backend.launcher import WARP, Module, c_type, ceil_div
from gpushift.backend.libraries import Array, library
from gpushift.ops.mean_shift_filter.portable import MISSING_INT16, FilterWindow, choose_working_type

_PATCH = (32, 8)
_NANOSECONDS_PER_PAIR, _FLOAT64_COST = 0.05, 16  # Of a pixel and a neighbor, over all steps, on a small card.
_MAX_PACKED_SQ_DISTANCE = 254**2 - 1  # A missing pixel's fourth byte is 254 from a present one's.
_PARAMS = Struct(
    "FilterParams",
    max_sq_distance="f8",
    origin="3i8",
    lines="i8",
    shape="3i4",
    radii="(3, 2)i4",
    **dict.fromkeys(("max_iter", "is_integer", "channels", "interleaved", "pitch"), "i4"),
)
_MODULE = Module("mean_shift_filter.cu", _PARAMS, MISSING_INT16=MISSING_INT16)


def shift_pixels(
    planes: Array, present: Array | None, window: FilterWindow, with_positions: bool, fits_int16: bool
) -> tuple[Array, Array | None]:
    xp, (batch, channels, *shape) = namespace(planes), planes.shape
    if dtype_name(planes) not in C_TYPES:  # Half precision.
        colors, positions = shift_pixels(
            cast(planes, xp.float32), present, window, with_positions, fits_int16
        )
        return cast(colors, planes.dtype), positions
    interleaved = library(planes).strides(planes) is not None
    image = contiguous(xp.permute_dims(planes, (0, 2, 3, 4, 1))) if interleaved else planes
    present = None if present is None else contiguous(present)
    out = empty(tuple(image.shape), image.dtype, image)
    positions = empty((batch, 3, *shape), xp.int32, image) if with_positions else None
    params, pitch = _describe(tuple(planes.shape), window, interleaved)
    lines = batch * shape[0] * shape[1]
    grid, padded_grid = (ceil_div(n, _PATCH[0]) * ceil_div(lines, _PATCH[1]) for n in (shape[2], pitch))
    cost = _NANOSECONDS_PER_PAIR * lines * shape[2] * math.prod(2 * max(pair) + 1 for pair in window.radii)

    if window.is_8bit and channels <= 3 and window.max_sq_distance <= _MAX_PACKED_SQ_DISTANCE:
        words, (even, odd) = empty((lines + 1, pitch), xp.int32, image), window.radii[2]
        _MODULE.kernel("pack_bytes", c_type(image))(padded_grid, _PATCH, image, present, words, params)
        shift = _MODULE.kernel("shift_bytes", c_type(image), min(even, odd), even != odd)
        shift.in_pieces(grid, _PATCH, image, words, out, positions, params, nanoseconds=cost)
    else:
        work, dtype = image, choose_working_type(planes, window, fits_int16)
        if interleaved or present is not None or dtype != image.dtype:
            work = empty(tuple(planes.shape), dtype, image)
            pack = _MODULE.kernel("pack_planes", c_type(image), c_type(work))
            pack(grid, _PATCH, image, present, work, params)
        sums = c_type(work) if is_floating(work) else "int"
        shift = _MODULE.kernel("shift_planes", c_type(image), c_type(work), sums, channels)
        cost *= channels * (_FLOAT64_COST if dtype == xp.float64 else 1)
        shift.in_pieces(grid, _PATCH, image, present, work, out, positions, params, nanoseconds=cost)
    return xp.permute_dims(out, (0, 4, 1, 2, 3)) if interleaved else out, positions


@lru_cache(maxsize=64)
def _describe(
    planes_shape: tuple[int, ...], window: FilterWindow, interleaved: bool
) -> tuple[np.ndarray, int]:
    """The kernels' parameters, and the words in a packed row with its margin."""
    batch, channels, *shape = planes_shape
    pitch = ceil_div(shape[2] + max(window.radii[2]), WARP) * WARP
    params = _PARAMS(
        max_sq_distance=window.max_sq_distance,
        origin=window.origin,
        lines=batch * shape[0] * shape[1],
        shape=shape,
        radii=window.radii,
        max_iter=window.max_iter,
        is_integer=window.is_integer,
        channels=channels,
        interleaved=interleaved,
        pitch=pitch,
    )
    return params, pitch
