"""The flat coordinates go through a vector asinh, and the rows are then sheared in place."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.transform.portable import TransformParams

_LANES = 24  # A multiple of each dimension that has a kernel, so that a lane keeps to one axis.
_BLOCK = 6144  # Rows at a time, which stay in cache between the two kernels. A multiple of the lanes.
_NANOSECONDS_PER_NUMBER = 2
_MAX_ARGUMENT = 1e150  # Its square fits a float64.
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
# log m = 2 atanh r = r · P(r²), with r = (m − 1) / (m + 1). From √½ to √2 these terms are within 1e-15.
_LOG_SERIES = tuple(2 / k for k in range(17, 0, -2))


def transform_points(points: np.ndarray, params: TransformParams) -> Any:
    count, dimensions = points.shape
    if dimensions > 3 or 0 in params.scales:
        return NotImplemented
    scales = np.array(params.scales * (_LANES // dimensions))
    lanes = np.array([params.centers * (_LANES // dimensions), 1 / scales, scales])
    flat = as_read_only(points if points.dtype == np.float32 else points.astype(np.float64, copy=False))
    flat, out = flat.reshape(-1), np.empty(count * dimensions + _LANES)
    slopes, origin = (np.array(part, float) for part in params.shear or (np.empty((0, 0)), ()))

    def task(first: int, last: int) -> None:
        start, stop = first * _BLOCK * dimensions, min(last * _BLOCK, count) * dimensions
        _transform(flat, lanes, slopes, origin, out, start, stop)

    parallel(task, -(-count // _BLOCK), flat.size * _NANOSECONDS_PER_NUMBER)
    return out[: flat.size].reshape(count, dimensions)


@inline
def _log(y: Any) -> Any:
    bits = simd.reinterpret(y, np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = simd.reinterpret(bits - (exponent << 52), np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    squared, total = ratio * ratio, simd.splat(0.0, _LANES)
    for coefficient in _LOG_SERIES:
        total = simd.multiply_add(total, squared, coefficient)
    whole = simd.convert(simd.convert(exponent, np.int32), np.float64)
    return simd.multiply_add(whole, math.log(2), ratio * total)


@inline
def _asinh(x: Any, lanes: Any) -> Any:
    z = (x - simd.load(lanes, 0, _LANES)) * simd.load(lanes, _LANES, _LANES)
    size = simd.minimum(simd.maximum(z, 0.0 - z), _MAX_ARGUMENT)
    scale = simd.load(lanes, 2 * _LANES, _LANES)
    u = _log(size + simd.sqrt(simd.multiply_add(size, size, 1.0))) * scale
    # Adding 0 · x keeps a value that is not finite so.
    return simd.where(scale < np.inf, simd.multiply_add(x, 0.0, simd.where(z < 0.0, 0.0 - u, u)), x)


@jit
def _transform(flat: Any, lanes: Any, slopes: Any, origin: Any, out: Any, start: int, stop: int) -> None:
    dimensions = len(origin)
    size, offsets = _BLOCK * max(dimensions, 1), np.empty(3)
    for first in range(start, stop, size):
        last = min(first + size, stop)
        for at in range(first, last, _LANES):
            if at + _LANES <= last:
                x = simd.convert(simd.load(flat, at, _LANES), np.float64)
            else:  # `out` has room past its end.
                for lane in range(_LANES):
                    out[at + lane] = flat[min(at + lane, last - 1)]
                x = simd.load(out, at, _LANES)
            simd.store(out, at, _asinh(x, lanes))
        for at in range(first, last if dimensions else first, max(dimensions, 1)):
            for axis in range(dimensions):
                offsets[axis] = out[at + axis] - origin[axis]
            for axis in range(dimensions):
                for other in range(dimensions):
                    out[at + axis] += slopes[axis, other] * offsets[other]
