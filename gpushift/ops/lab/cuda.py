"""Launches kernels/lab.cu."""

import numpy as np

from gpushift.backend.arrays import contiguous, empty, move_like
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.lab.portable import lab_recipe

_THREADS = 256
_STEPS = Struct("Steps", matrices="(2, 3, 4)i4", shifts="2i4")
_MODULE = Module("lab.cu", _STEPS)


def lab_codes(shades: Array) -> Array:
    codes, pixels = empty(tuple(shades.shape), shades.dtype, shades), shades.shape[1]
    tables, matrices, shifts = lab_recipe()
    arrays = (contiguous(shades), *(move_like(table, shades) for table in tables), codes)
    steps = _STEPS(matrices=matrices, shifts=shifts)
    _MODULE.kernel("lab_codes")(ceil_div(pixels, _THREADS), _THREADS, *arrays, steps, np.int64(pixels))
    return codes
