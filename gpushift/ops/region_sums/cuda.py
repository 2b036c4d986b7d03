"""Launches kernels/region_sums.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, namespace, zeros
from gpushift.backend.launcher import Kernel, blocks_for, c_type
from gpushift.backend.libraries import Array

_THREADS = 256
_STRETCH = 16


def region_sums(labels: Array, planes: Array, count: int) -> Array:
    pixels, rows = math.prod(labels.shape), 1 + planes.shape[0]
    sums = zeros((rows, count), namespace(labels).float64, labels)
    grid = (blocks_for(pixels, _THREADS * _STRETCH), rows if count else 0)
    add = Kernel("region_sums.cu", "sum_regions", c_type(planes))
    add(grid, _THREADS, contiguous(labels), contiguous(planes), sums, np.int64(pixels), np.int64(count))
    return sums


def border_sums(labels: Array, relief: Array, weights: Array, count: int) -> Array:
    arrays = [contiguous(array) for array in (labels, relief, weights)]
    sizes = (np.int32(weights.shape[0]), np.array([tuple(labels.shape)], "i4, i4, i4")[0])
    grid = blocks_for(math.prod(labels.shape), _THREADS)
    rows = 2 ** (6 * count + 64).bit_length()  # A flat image has under three borders a region.
    while True:
        table = zeros((rows + 1, 4), namespace(labels).int64, labels)
        Kernel("region_sums.cu", "hash_borders")(grid, _THREADS, *arrays, table, np.int64(rows), *sizes)
        if not table[rows, 0]:  # synchronize
            return table[table[:, 0] > 0]  # synchronize
        rows *= 4
