"""Scratch memory for Numba kernels."""

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def aligned(count: int, dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array that starts on a cache line, so that no vector straddles two."""
    buffer = np.empty(count * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start - _CACHE_LINE].view(dtype)
