"""Launches kernels/kernel_sum.cu."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.declarations import declare_enum
from gpushift.backend.launcher import WARP, Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.profiles import PROFILES, KernelProfile

_THREADS = 256
_MAX_AXES = 32  # Beyond this, matrix products win.
_MIN_SINGLE_PAIRS = 2**20  # Of a query and a point. Fewer take less time in float64 than a second launch.
# For each axis of each pair, on a small card. A pair's exponential costs as much as a few axes.
_SINGLE_NANOSECONDS, _DOUBLE_NANOSECONDS, _EXPONENTIAL_COST = 0.003, 0.04, 6
_MODULE = Module("kernel_sum.cu", declare_enum("Profile", PROFILES))


def log_kernel_sum(
    queries: Array,
    points: Array,
    weights: Array,
    inv_sq_factor: Array,
    profile: KernelProfile,
    single: bool = False,
) -> Any:
    (count, axes), rows = points.shape, queries.shape[0]
    if profile.name not in PROFILES or axes > _MAX_AXES:
        return NotImplemented
    queries, points, weights, inv_sq_factor = map(contiguous, (queries, points.T, weights, inv_sq_factor))
    out, blocks = empty((rows,), queries.dtype, queries), ceil_div(rows, _THREADS // WARP)
    sizes, number = (np.int64(rows), np.int64(count)), np.int32(PROFILES.index(profile.name))
    if single and rows * count >= _MIN_SINGLE_PAIRS:
        split = empty((axes + 1, count, 2), namespace(points).float32, points)
        arguments = points, weights, inv_sq_factor, np.int64(count), np.int32(axes), split
        _MODULE.kernel("split_points")(ceil_div(count, _THREADS), _THREADS, *arguments)
        kernel = _MODULE.kernel("log_kernel_sum_single", axes)
        inputs: tuple[Any, ...] = (split, inv_sq_factor, *sizes)
        cost = _SINGLE_NANOSECONDS
    else:
        kernel = _MODULE.kernel("log_kernel_sum")
        inputs, cost = (weights, inv_sq_factor, *sizes, np.int32(axes)), _DOUBLE_NANOSECONDS
    cost *= rows * count * (axes + _EXPONENTIAL_COST)
    kernel.in_pieces(blocks, _THREADS, queries, points, *inputs, number, out, nanoseconds=cost)
    return out
