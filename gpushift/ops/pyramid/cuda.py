"""Launches kernels/pyramid.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace, zeros
from gpushift.backend.launcher import Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.pyramid.portable import RING_RADIUS, halve_shape
from gpushift.ops.voxels import VOLUME_SHAPE, describe_volume, locate_core

_THREADS = 256
_MODULE = Module("pyramid.cu", VOLUME_SHAPE, RING_RADIUS=RING_RADIUS)


def halve(image: Array, halved: tuple[bool, ...]) -> Array:
    return _resample("halve", image, halved, halve_shape(tuple(image.shape), halved))


def upsample(coarse: Array, levels: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    return _resample("upsample", coarse, levels, shape)


def _resample(name: str, image: Array, levels: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    out, sizes = empty(shape, image.dtype, image), map(describe_volume, (image.shape, shape, levels))
    _MODULE.kernel(name)(ceil_div(math.prod(shape), _THREADS), _THREADS, contiguous(image), out, *sizes)
    return out


def measure_blobs(image: Array, axes: tuple[bool, ...], margin: int, core: tuple[slice, ...]) -> Array:
    sums, grid = zeros((2, 2), namespace(image).int64, image), ceil_div(math.prod(image.shape), _THREADS)
    sizes = map(describe_volume, (image.shape, axes, *locate_core(core, image.shape)))
    _MODULE.kernel("measure_blobs")(grid, _THREADS, contiguous(image), sums, np.int32(margin), *sizes)
    return sums
