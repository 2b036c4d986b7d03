from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty
from gpushift.backend.launcher import Kernel, blocks_for
from gpushift.backend.libraries import Array
from gpushift.ops.kernel_sum.portable import NATIVE, Profile

_WARPS = 8
_MOST_AXES = 32  # Beyond this, matrix products win.


def log_kernel_sum(queries: Array, points: Array, weights: Array, sharpness: Array, profile: Profile) -> Any:
    (count, dimensions), rows = points.shape, queries.shape[0]
    if profile.name not in NATIVE or dimensions > _MOST_AXES:
        return NotImplemented
    out = empty((rows,), queries.dtype, queries)
    arrays = map(contiguous, (queries, points.T, weights, sharpness))
    numbers = (np.int64(rows), np.int64(count), np.int32(dimensions), np.int32(NATIVE.index(profile.name)))
    Kernel("kernel_sum.cu", "log_kernel_sum")(blocks_for(rows, _WARPS), 32 * _WARPS, *arrays, *numbers, out)
    return out
