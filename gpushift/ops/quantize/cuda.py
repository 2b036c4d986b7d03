"""Launches kernels/quantize.cu."""

import math

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, empty, move_like, namespace, working_float
from gpushift.backend.launcher import Module, c_type, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE
from gpushift.ops.quantize.portable import CHANNEL, RANGES, STEP

_THREADS = 256
_MODULE = Module("quantize.cu", CHANNEL=CHANNEL, STEP=STEP, RANGES=RANGES, MAX_VALUE=MAX_INT16_VALUE)


def quantize_bands(planes: Array, bands: np.ndarray) -> Array:
    planes, pixels = contiguous(cast(planes, working_float(planes))), math.prod(planes.shape[1:])
    quantized = empty((len(bands), *planes.shape[1:]), namespace(planes).int16, planes)
    table, sizes = move_like(bands.astype(dtype_name(planes)), planes), map(np.int32, bands.shape)
    quantize = _MODULE.kernel("quantize_bands", c_type(planes))
    quantize(ceil_div(pixels, _THREADS), _THREADS, planes, table, quantized, np.int64(pixels), *sizes)
    return quantized
