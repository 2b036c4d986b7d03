"""Launches kernels/contrast.cu."""

import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.borders import BORDER_ENUM
from gpushift.ops.components import NO_LINK
from gpushift.ops.contrast.portable import AXIS_WEIGHT, LINK_GAIN, MAX_GRADIENT
from gpushift.ops.voxels import VOLUME_SHAPE, describe_volume

_THREADS = 256
_MODULE = Module(
    "contrast.cu",
    BORDER_ENUM,
    VOLUME_SHAPE,
    AXIS_WEIGHT=AXIS_WEIGHT,
    NO_LINK=NO_LINK,
    LINK_GAIN=LINK_GAIN,
    MAX_GRADIENT=MAX_GRADIENT,
)


def measure_links(planes: Array, axes: int) -> Array:
    weights = empty((axes, *planes.shape[1:]), namespace(planes).int16, planes)
    return _launch_per_pixel("measure_links", planes, axes, weights)


def measure_gradient(planes: Array, axes: int, weights: tuple[int, ...] = (AXIS_WEIGHT,) * 3) -> Array:
    lengths = empty(tuple(planes.shape[1:]), namespace(planes).int32, planes)
    return _launch_per_pixel("measure_gradient", planes, axes, lengths, describe_volume(weights))


def _launch_per_pixel(name: str, planes: Array, axes: int, out: Array, *more: Any) -> Array:
    channels, *shape = planes.shape
    sizes = np.int32(channels), np.int32(axes), describe_volume(shape), *more
    _MODULE.kernel(name)(ceil_div(math.prod(shape), _THREADS), _THREADS, contiguous(planes), out, *sizes)
    return out


def convolve_tent(lines: Array, width: int, divisor: int) -> Array:
    sums, count = empty(tuple(lines.shape), lines.dtype, lines), math.prod(lines.shape)
    sizes = map(np.int32, (count, *lines.shape[1:], divisor))
    convolve = _MODULE.kernel("convolve_tent", width)
    convolve(ceil_div(count, _THREADS), _THREADS, contiguous(lines), sums, *sizes)
    return sums
