"""One loop each, for a mask that is broadcast only along the image's leading axes and a few channels."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.masking.portable import TIE_STEPS, find_float_limits

_ZEROING_NANOSECONDS, _DIVIDING_NANOSECONDS = 0.3, 1.0  # For a value. They decide how many threads to use.
_LANES = 16
_MAX_CHANNELS = 4  # NumPy broadcasts along a longer last axis well.


def zero_masked(image: np.ndarray, valid: np.ndarray, work: str) -> np.ndarray:
    if not (channels := _list_channels(image, valid)):
        return NotImplemented
    out, size = np.empty(image.shape, work), valid.size * len(channels)
    arrays = (
        as_read_only(image).reshape(-1, size),
        as_read_only(valid).ravel().view(np.uint8),
        out.reshape(-1, size),
    )
    parallel(
        lambda *span: _zero_masked(*arrays, channels, *span),
        -(-valid.size // _LANES),
        _ZEROING_NANOSECONDS * out.size,
    )
    return out


def divide_by_weights(sums: np.ndarray, weights: np.ndarray, image: np.ndarray) -> np.ndarray:
    if not (channels := _list_channels(image, weights)):
        return NotImplemented
    size = weights.size * len(channels)
    out = np.empty(image.shape, image.dtype)
    rounding = []
    if image.dtype.kind != "f":
        rounding = [TIE_STEPS, 1 / TIE_STEPS, *find_float_limits(image.dtype, sums.dtype)]
    arguments = (
        as_read_only(sums).reshape(-1, size),
        as_read_only(weights).ravel(),
        as_read_only(image).reshape(-1, size),
        out.reshape(-1, size),
        channels,
        tuple(map(sums.dtype.type, rounding or [0] * 4)),
    )
    parallel(
        lambda *span: _divide_by_weights(*arguments, *span),
        -(-weights.size // _LANES),
        _DIVIDING_NANOSECONDS * out.size,
    )
    return out


def _list_channels(image: np.ndarray, mask: np.ndarray) -> tuple[int, ...]:
    """An item for each value that shares one of the mask's, or none if the loops cannot serve.

    A tuple's length is part of its type, so the loops over channels are unrolled and vectorized.
    """
    varying = [axis for axis, length in enumerate(mask.shape) if length > 1] or [image.ndim]
    own = slice(varying[0], varying[-1] + 1)
    channels = math.prod(image.shape[own.stop :])
    is_served = mask.shape[own] == image.shape[own] and image.dtype not in (np.float16, np.bool_)
    return (0,) * channels if is_served and channels <= _MAX_CHANNELS and mask.size >= _LANES else ()


@jit
def _zero_masked(image: Any, valid: Any, out: Any, channels: tuple[int, ...], start: int, stop: int) -> None:
    for row in range(len(out)):
        for block in range(start, stop):
            pixel = min(block * _LANES, len(valid) - _LANES)  # The last block overlaps the one before.
            index = (row * len(valid) + pixel) * len(channels)
            is_valid = simd.repeat(simd.load(valid, pixel, _LANES), channels) != 0
            values = simd.convert(simd.load(image, index, simd.count_lanes(is_valid)), out.dtype)
            simd.store(out, index, simd.where(is_valid, values, 0))


@jit
def _divide_by_weights(
    sums: Any,
    weights: Any,
    image: Any,
    out: Any,
    channels: tuple[int, ...],
    rounding: tuple[float, ...],
    start: int,
    stop: int,
) -> None:
    """`rounding` is the tie steps, their inverse and the limits, or zeros for an image of floats."""
    steps, step, low, high = rounding
    for row in range(len(out)):
        for block in range(start, stop):
            pixel = min(block * _LANES, len(weights) - _LANES)
            index = (row * len(weights) + pixel) * len(channels)
            weight = simd.repeat(simd.load(weights, pixel, _LANES), channels)
            lanes = simd.count_lanes(weight)
            original = simd.convert(simd.load(image, index, lanes), sums.dtype)
            value = simd.where(weight > 0, simd.load(sums, index, lanes) / weight, original)
            if steps:
                value = simd.minimum(simd.maximum(simd.rint(simd.rint(value * steps) * step), low), high)
            simd.store(out, index, simd.convert(value, out.dtype))
