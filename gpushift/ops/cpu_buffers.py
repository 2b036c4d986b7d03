"""What Numba kernels need to copy an image into a scratch buffer and back."""

from typing import Any

import numpy as np

from gpushift.backend.jit import CACHE_LINE_BYTES, inline
from gpushift.backend.simd import HALF, convert, rint, store


def view_for_vectors(array: np.ndarray) -> np.ndarray:
    return array.view(HALF) if array.dtype.char == "e" else array


@inline
def find_aligned_start(buffer: np.ndarray) -> Any:
    """The first index on a cache line. Finding it in Python would double the cost of a small call."""
    return -np.intp(buffer.ctypes.data) % CACHE_LINE_BYTES // buffer.itemsize


@inline
def store_converted(array: np.ndarray, index: int, vector: Any, rounds: bool) -> None:
    """Store a vector of floats as the array's type, rounded to nearest if `rounds`."""
    store(array, index, convert(rint(vector) if rounds else vector, array.dtype))


@inline
def look_up_source(position: int, length: int, border: np.ndarray) -> int:
    """`source_index`, from the table that `tabulate_border` gives."""
    if position < 0:
        return border[0, -1 - position]
    return position if position < length else border[1, position - length]
