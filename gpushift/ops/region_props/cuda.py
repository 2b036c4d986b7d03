"""Launches kernels/region_props.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, namespace, zeros
from gpushift.backend.launcher import Module, c_type, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.region_props.portable import BOUNDS, ENDS, SHAPE_ROWS
from gpushift.ops.voxels import VOLUME_SHAPE, describe_volume

_THREADS = 128
_STRETCH = 32  # Pixels that a thread takes.
_MODULE = Module("region_props.cu", VOLUME_SHAPE, ENDS=ENDS, BOUNDS=BOUNDS, STRETCH=_STRETCH)


def measure_shapes(labels: Array, count: int, stop: tuple[int, ...]) -> Array:
    table = zeros((SHAPE_ROWS, count), namespace(labels).float64, labels)
    table[BOUNDS:, :] = math.inf
    grid = ceil_div(stop[0] * stop[1] * ceil_div(stop[2], _STRETCH), _THREADS)
    sizes = np.int64(count), describe_volume(labels.shape), describe_volume(stop)
    _MODULE.kernel("measure_shapes")(grid, _THREADS, contiguous(labels), table, *sizes)
    return table


def measure_values(labels: Array, planes: Array, means: Array) -> Array:
    table, pixels = zeros((3, *means.shape), means.dtype, labels), math.prod(labels.shape)
    table[1:, ...] = math.inf
    arrays, sizes = map(contiguous, (labels, planes, means)), map(np.int64, (pixels, *means.shape))
    measure = _MODULE.kernel("measure_values", c_type(planes))
    measure(ceil_div(pixels, _THREADS * _STRETCH), _THREADS, *arrays, table, *sizes)
    return table
