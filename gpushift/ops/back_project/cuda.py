import numpy as np

from gpushift.backend.arrays import contiguous, empty
from gpushift.backend.launcher import Module, c_type, ceil_div
from gpushift.backend.libraries import Array

_THREADS = 256
_MODULE = Module("back_project.cu")


def back_project(pixels: Array, low: Array, scale: Array, bins: int, table: Array) -> Array:
    count, channels = pixels.shape
    out = empty((count,), table.dtype, pixels)
    sizes = np.int64(count), np.int32(channels)
    arguments = contiguous(pixels), *sizes, low, scale, np.int32(bins), table, out
    _MODULE.kernel("back_project", c_type(pixels), c_type(low))(
        ceil_div(count, _THREADS), _THREADS, *arguments
    )
    return out
