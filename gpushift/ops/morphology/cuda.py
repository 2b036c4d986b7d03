"""Launches kernels/morphology.cu."""

import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.morphology.portable import CURVATURE_BITS, MAX_VALUE, Erosion
from gpushift.ops.voxels import VOLUME_SHAPE, describe_volume, locate_core

_THREADS = 256
_MODULE = Module("morphology.cu", VOLUME_SHAPE, CURVATURE_BITS=CURVATURE_BITS, MAX_VALUE=MAX_VALUE)


def erode(image: Array, window: Erosion) -> Array:
    sizes = map(np.int32, (2 - window.axis, *window[1:]))
    return _launch_per_pixel("erode", [image], image.dtype, *sizes)


def combine_heights(sq_depth: Array, contrast: Array, threshold: Array, gains: tuple[int, int]) -> Array:
    images = [sq_depth, contrast, threshold]
    return _launch_per_pixel("combine_heights", images, sq_depth.dtype, *map(np.int32, gains))


def find_basins(height: Array, core: tuple[slice, ...]) -> Array:
    box = map(describe_volume, locate_core(core, height.shape))
    return _launch_per_pixel("find_basins", [height], namespace(height).int32, *box)


def _launch_per_pixel(name: str, images: list[Array], dtype: Any, *arguments: Any) -> Array:
    shape = tuple(images[0].shape)
    out, grid = empty(shape, dtype, images[0]), ceil_div(math.prod(shape), _THREADS)
    _MODULE.kernel(name)(grid, _THREADS, *map(contiguous, images), out, describe_volume(shape), *arguments)
    return out
