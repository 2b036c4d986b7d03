"""Launches kernels/banded.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, dtype_name, empty, move_like
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import Module, c_type, ceil_div
from gpushift.backend.libraries import Array

_THREADS = 256
_FIELDS = "outputs", "length", "count", "inner", "rows", "width", "listed", "start", "stride"
_SHAPE = Struct("BandShape", **dict.fromkeys(_FIELDS, "i4"))
_MODULE = Module("banded.cu", _SHAPE)


def apply_band(array: Array, axis: int, starts: np.ndarray, taps: np.ndarray) -> Array:
    out = empty((*array.shape[:axis], len(starts), *array.shape[axis + 1 :]), array.dtype, array)
    stride = starts[min(1, len(starts) - 1)] - starts[0]
    listed = starts if (np.diff(starts) != stride).any() else starts[:0]
    table = move_like(np.concatenate([listed, taps.ravel()], dtype=dtype_name(array)), array)  # One copy.
    outputs, inner = math.prod(out.shape), math.prod(array.shape[axis + 1 :])
    rows, width = taps.shape
    shape = _SHAPE(
        outputs=outputs,
        length=array.shape[axis],
        count=len(starts),
        inner=inner,
        rows=rows,
        width=width,
        listed=len(listed),
        start=starts[0],
        stride=stride,
    )
    kernel = _MODULE.kernel("apply_band", c_type(array))
    kernel(ceil_div(outputs, _THREADS), _THREADS, contiguous(array), table, shape, out)
    return out
