import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Module, c_type
from gpushift.backend.libraries import Array

_THREADS = 256
_MODULE = Module("cam_shift.cu", THREADS=_THREADS)


def shift_windows(weights: Array, windows: Array, max_iter: int, min_sq_step: int) -> Array:
    moved = empty(windows.shape, windows.dtype, windows)
    limits = np.int32(max_iter), np.int64(min_sq_step)
    arguments = contiguous(weights), *map(np.int64, weights.shape), contiguous(windows), *limits, moved
    _MODULE.kernel("shift_windows", c_type(weights))(windows.shape[0], _THREADS, *arguments)
    return moved


def sum_moments(weights: Array, windows: Array) -> Array:
    sums = empty((windows.shape[0], 6), namespace(weights).float64, weights)
    arguments = contiguous(weights), np.int64(weights.shape[1]), contiguous(windows), sums
    _MODULE.kernel("sum_moments", c_type(weights))(windows.shape[0], _THREADS, *arguments)
    return sums
