"""The contracts of the morphological steps, in array code. Images are int16 (z, y, x)."""

import math
from typing import NamedTuple

from gpushift.backend.arrays import arange, cast, namespace, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.borders import extend_axis
from gpushift.ops.components import slice_links

MAX_VALUE = 2**14 - 1  # Of an image and of a penalty, so that their sum fits int16.
CURVATURE_BITS = 16  # Of fraction.


class Erosion(NamedTuple):
    """A window along one axis. With a curvature it is a pass of the squared Euclidean distance transform."""

    axis: int
    before: int  # How far the window reaches to either side.
    after: int
    curvature: int = 0  # A pixel k steps away counts curvature × k² more, which must not exceed MAX_VALUE.


def erode(image: Array, window: Erosion) -> Array:
    """The minimum of each pixel's window, within the image. Values are from 0 to MAX_VALUE."""
    xp, (axis, before, after, curvature) = namespace(image), window
    length = image.shape[axis]
    padded, lowest = extend_axis(image, axis, -before, length + after, "nearest"), image
    for k in range(-before, after + 1):
        shifted = padded[(slice(None),) * axis + (slice(before + k, before + k + length), ...)]
        lowest = xp.minimum(lowest, shifted + (curvature * k * k >> CURVATURE_BITS))
    return lowest


def combine_heights(sq_depth: Array, contrast: Array, threshold: Array, gains: tuple[int, int]) -> Array:
    """gains[0] × sqrt(sq_depth) + gains[1] × contrast / threshold, up to MAX_VALUE.

    Each term is rounded down, and a negative contrast counts as 0. The gains are under 32 and 1024.
    """
    xp = namespace(sq_depth)
    depth = cast(xp.sqrt(cast(sq_depth, xp.float32) * gains[0] ** 2), xp.int32)
    ratio = xp.clip(cast(contrast, xp.int32), 0, None) * gains[1] // cast(threshold, xp.int32)
    return cast(xp.clip(depth + ratio, None, MAX_VALUE), xp.int16)


def find_basins(height: Array, core: tuple[slice, ...]) -> Array:
    """The flat index, as int32, of the pixel at which each pixel's steepest ascent ends.

    A step goes to the highest of a pixel and its face neighbors, and among equals to the first. A pixel of
    height 0, or outside `core`, stays where it is.
    """
    xp, shape = namespace(height), tuple(height.shape)
    pixel = xp.reshape(arange(math.prod(shape), height), shape)
    key = cast(height, xp.int64) << 32 | 0xFFFFFFFF - pixel
    best = xp.asarray(key, copy=True)
    for axis in range(-3, 0):
        for own, beside in (slice_links(axis), slice_links(axis)[::-1]) * (shape[axis] > 1):
            best[own] = xp.maximum(best[own], key[beside])
    moves = zeros(shape, xp.bool, height)
    moves[core] = height[core] > 0
    root = xp.reshape(xp.where(moves, 0xFFFFFFFF - (best & 0xFFFFFFFF), pixel), (-1,))
    while xp.any((above := xp.take(root, root)) != root):  # synchronize
        root = above
    return xp.reshape(cast(root, xp.int32), shape)
