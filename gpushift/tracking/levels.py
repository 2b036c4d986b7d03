"""Bringing pixels of any type, offset and unit to the range 0 to 1."""

import math

import numpy as np

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.ops.track.portable_patches import sample

MISSING = 1e30  # Beyond lie the values that stand for missing data.
_SAMPLES_ALONG_FRAME = 48
_SAMPLES_ALONG_BOX = 6


def levels(pixels: Array, centres: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """For each box, a low value and a gain, from samples of the frame and of the box.

    Last come (n, 2) heights above the low value: of all the samples, and of the box's.
    """
    xp = namespace(pixels)
    with np.errstate(all="ignore"):
        frame_low, frame_high = extremes(glimpse(pixels)[None, ...])
        box = extremes(sample(pixels, centres, sizes / _SAMPLES_ALONG_BOX, (_SAMPLES_ALONG_BOX,) * 2))
        low, high = xp.minimum(box[0], frame_low), xp.maximum(box[1], frame_high)
        spreads = xp.clip(xp.stack([high - low, box[1] - low], axis=1), 0.0, None)
        return xp.where(high >= low, low, 0.0), xp.where(high > low, 1 / (high - low), 1.0), spreads


def glimpse(pixels: Array) -> Array:
    """A few thousand of a frame's pixels, as float32."""
    down, across = (math.ceil(length / _SAMPLES_ALONG_FRAME) for length in pixels.shape[:2])
    return cast(pixels[::down, ::across, :], namespace(pixels).float32)


def extremes(patches: Array) -> tuple[Array, Array]:
    """The lowest and the highest value of each item along the first axis."""
    xp, others = namespace(patches), tuple(range(1, patches.ndim))
    real = xp.abs(patches) < MISSING
    low = xp.min(xp.where(real, patches, math.inf), axis=others)
    return low, xp.max(xp.where(real, patches, -math.inf), axis=others)
