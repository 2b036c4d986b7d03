import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Module, c_type
from gpushift.backend.libraries import Array

_THREADS = 256
_MODULE = Module("cam_shift.cu", THREADS=_THREADS)


def climb(weights: Array, windows: Array, most_steps: int, least_square: int) -> Array:
    moved = empty(windows.shape, windows.dtype, windows)
    limits = np.int32(most_steps), np.int64(least_square)
    arguments = contiguous(weights), *map(np.int64, weights.shape), contiguous(windows), *limits, moved
    _MODULE.kernel("climb_windows", c_type(weights))(windows.shape[0], _THREADS, *arguments)
    return moved


def moments(weights: Array, windows: Array) -> Array:
    sums = empty((windows.shape[0], 6), namespace(weights).float64, weights)
    arguments = contiguous(weights), np.int64(weights.shape[1]), contiguous(windows), sums
    _MODULE.kernel("moments", c_type(weights))(windows.shape[0], _THREADS, *arguments)
    return sums
