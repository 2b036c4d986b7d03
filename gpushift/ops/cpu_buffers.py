"""What Numba kernels need to copy an image into a scratch buffer and back."""

from typing import Any

import numpy as np

from gpushift.backend.jit import inline
from gpushift.backend.simd import convert, rint, store


@inline
def first_aligned(buffer: np.ndarray) -> Any:
    """The first index on a cache line. Finding it in Python would double the cost of a small call."""
    return -np.intp(buffer.ctypes.data) % 64 // buffer.itemsize


@inline
def put(array: np.ndarray, index: int, vector: Any, rounds: bool) -> None:
    """Store floats as the array's type."""
    store(array, index, convert(rint(vector) if rounds else vector, array.dtype))


@inline
def source_at(position: int, length: int, ends: np.ndarray) -> int:
    """`source_index`, looked up in the table that `beyond_ends` gives."""
    if position < 0:
        return ends[0, -1 - position]
    return position if position < length else ends[1, position - length]
