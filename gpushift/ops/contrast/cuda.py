"""Launches kernels/contrast.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Kernel, blocks_for
from gpushift.backend.libraries import Array

_THREADS = 256


def link_weights(planes: Array, present: Array | None, axes: int) -> Array:
    weights = empty((axes, *planes.shape[1:]), namespace(planes).int16, planes)
    return _by_pixels("link_weights", planes, present, axes, weights)


def gradient(planes: Array, present: Array | None, axes: int) -> Array:
    lengths = empty(tuple(planes.shape[1:]), namespace(planes).int32, planes)
    return _by_pixels("gradient", planes, present, axes, lengths)


def _by_pixels(name: str, planes: Array, present: Array | None, axes: int, out: Array) -> Array:
    channels, *shape = planes.shape
    arrays = (contiguous(planes), None if present is None else contiguous(present), out)
    sizes = (np.int32(channels), np.int32(axes), np.array([tuple(shape)], "i4, i4, i4")[0])
    Kernel("contrast.cu", name)(blocks_for(math.prod(shape), _THREADS), _THREADS, *arrays, *sizes)
    return out
