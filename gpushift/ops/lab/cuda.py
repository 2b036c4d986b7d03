"""Launches kernels/lab.cu."""

import numpy as np

from gpushift.backend.arrays import contiguous, empty, move_like
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.lab.portable import LAB_GAIN, build_lab_steps

_THREADS = 256
_MATRICES = Struct("LabMatrices", matrices="(2, 3, 4)i4", shifts="2i4")
_MODULE = Module("lab.cu", _MATRICES, LAB_GAIN=LAB_GAIN)


def convert_to_lab(rgb: Array) -> Array:
    lab, pixels = empty(tuple(rgb.shape), rgb.dtype, rgb), rgb.shape[1]
    tables, matrices, shifts = build_lab_steps()
    arrays = (contiguous(rgb), *(move_like(table, rgb) for table in tables), lab)
    steps = _MATRICES(matrices=matrices, shifts=shifts)
    convert = _MODULE.kernel("convert_to_lab")
    convert(ceil_div(pixels, _THREADS), _THREADS, *arrays, steps, np.int64(pixels))
    return lab
