"""Launches kernels/region_sums.cu."""

import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, is_floating, namespace, zeros
from gpushift.backend.launcher import Module, c_type, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.components import NO_LINK
from gpushift.ops.region_sums.portable import KEY, LENGTH, STRENGTH, WEIGHT, size_hash_table
from gpushift.ops.voxels import VOLUME_SHAPE, describe_volume

_THREADS = 256
_STRETCH = 16  # Pixels that a thread adds up.
_MODULE = Module(
    "region_sums.cu",
    VOLUME_SHAPE,
    LENGTH=LENGTH,
    STRENGTH=STRENGTH,
    WEIGHT=WEIGHT,
    NO_LINK=NO_LINK,
    STRETCH=_STRETCH,
)


def sum_regions(labels: Array, planes: Array, count: int) -> Array:
    pixels, rows = math.prod(labels.shape), 1 + planes.shape[0]
    xp, is_real = namespace(labels), is_floating(planes)
    sums = zeros((rows, count), xp.float64 if is_real else xp.int64, labels)
    grid = (ceil_div(pixels, _THREADS * _STRETCH), rows if count else 0)
    add = _MODULE.kernel("sum_regions", c_type(planes), "double" if is_real else "u64")
    add(grid, _THREADS, contiguous(labels), contiguous(planes), sums, np.int64(pixels), np.int64(count))
    return sums


def sum_borders(labels: Array, edge_strength: Array, weights: Array, count: int) -> Array:
    return _fill_table("hash_borders", [labels, edge_strength, weights], count, 4, np.int32(weights.shape[0]))


def find_saddles(labels: Array, height: Array, count: int) -> Array:
    return _fill_table("hash_saddles", [labels, height], count, 2)


def _fill_table(name: str, arrays: list[Array], count: int, columns: int, *arguments: Any) -> Array:
    labels, rows = arrays[0], size_hash_table(count)
    grid, shape = ceil_div(math.prod(labels.shape), _THREADS), describe_volume(labels.shape)
    while True:
        table = zeros((rows + 1, columns), namespace(labels).int64, labels)
        _MODULE.kernel(name)(
            grid, _THREADS, *map(contiguous, arrays), table, np.int64(rows), shape, *arguments
        )
        if not table[rows, KEY]:  # synchronize
            return table[table[:, KEY] > 0]  # synchronize
        rows *= 4
