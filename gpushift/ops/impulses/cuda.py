"""Launches kernels/impulses.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, dtype_name, empty, move_like
from gpushift.backend.launcher import Module, c_type, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.impulses.portable import BOTTOM, LEFT, MAX_LINE_SUPPORT, PADS_HIGH, RIGHT, TOP
from gpushift.ops.voxels import VOLUME_SHAPE, describe_volume

_THREADS = 256
_MODULE = Module(
    "impulses.cu",
    VOLUME_SHAPE,
    PADS_HIGH=PADS_HIGH,
    LEFT=LEFT,
    RIGHT=RIGHT,
    TOP=TOP,
    BOTTOM=BOTTOM,
    MAX_LINE_SUPPORT=MAX_LINE_SUPPORT,
)


def switch_to_median(
    planes: Array, present: Array | None, bands: np.ndarray, min_support: int, passes: int
) -> Array:
    (channels, *shape), planes = planes.shape, contiguous(planes)
    table = move_like(bands.astype(dtype_name(planes)), planes)
    present = None if present is None else contiguous(present)
    sizes = np.int32(channels), np.int32(min_support), describe_volume(shape)
    kernel = _MODULE.kernel("switch_to_median", c_type(planes))
    for _ in range(passes):
        cleaned = empty(tuple(planes.shape), planes.dtype, planes)
        kernel(ceil_div(math.prod(shape), _THREADS), _THREADS, planes, present, table, cleaned, *sizes)
        planes = cleaned
    return planes
