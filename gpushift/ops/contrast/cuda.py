"""Launches kernels/contrast.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Kernel, blocks_for
from gpushift.backend.libraries import Array

_THREADS = 256


def link_weights(planes: Array, axes: int) -> Array:
    weights = empty((axes, *planes.shape[1:]), namespace(planes).int16, planes)
    return _by_pixels("link_weights", planes, axes, weights)


def gradient(planes: Array, axes: int) -> Array:
    lengths = empty(tuple(planes.shape[1:]), namespace(planes).int32, planes)
    return _by_pixels("gradient", planes, axes, lengths)


def _by_pixels(name: str, planes: Array, axes: int, out: Array) -> Array:
    channels, *shape = planes.shape
    sizes = (np.int32(channels), np.int32(axes), np.array([tuple(shape)], "i4, i4, i4")[0])
    launch = Kernel("contrast.cu", name)
    launch(blocks_for(math.prod(shape), _THREADS), _THREADS, contiguous(planes), out, *sizes)
    return out


def tent_sums(lines: Array, width: int, divisor: int) -> Array:
    sums, count = empty(tuple(lines.shape), lines.dtype, lines), math.prod(lines.shape)
    sizes = map(np.int32, (count, *lines.shape[1:], width, divisor))
    Kernel("contrast.cu", "tent_sums")(blocks_for(count, _THREADS), _THREADS, contiguous(lines), sums, *sizes)
    return sums
