import math

import numpy as np

from gpushift.backend.arrays import contiguous, empty, moved_like
from gpushift.backend.launcher import Kernel, blocks_for
from gpushift.backend.libraries import Array

_THREADS = 256


def apply_band(array: Array, axis: int, starts: np.ndarray, taps: np.ndarray) -> Array:
    out = empty((*array.shape[:axis], len(starts), *array.shape[axis + 1 :]), array.dtype, array)
    table = moved_like(np.concatenate([starts, taps.ravel()]), array)  # One copy serves both.
    sizes = (
        math.prod(out.shape),
        array.shape[axis],
        len(starts),
        math.prod(array.shape[axis + 1 :]),
        *taps.shape,
    )
    Kernel("band.cu", "apply_band")(
        blocks_for(sizes[0], _THREADS), _THREADS, contiguous(array), table, *map(np.int32, sizes), out
    )
    return out
