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
    """For each box, a low value, a gain and the range it is for, from samples of the frame and of the box."""
    xp = namespace(pixels)
    down, across = (math.ceil(length / _SAMPLES_ALONG_FRAME) for length in pixels.shape[:2])
    with np.errstate(all="ignore"):
        frame_low, frame_high = extremes(cast(pixels[None, ::down, ::across, :], xp.float32))
        low, high = extremes(sample(pixels, centres, sizes / _SAMPLES_ALONG_BOX, (_SAMPLES_ALONG_BOX,) * 2))
        low, high = xp.minimum(low, frame_low), xp.maximum(high, frame_high)
        spread = xp.clip(high - low, 0.0, None)
        return xp.where(high >= low, low, 0.0), xp.where(spread > 0, 1 / spread, 1.0), spread


def extremes(patches: Array) -> tuple[Array, Array]:
    """The lowest and the highest value of each item along the first axis."""
    xp, others = namespace(patches), tuple(range(1, patches.ndim))
    real = xp.abs(patches) < MISSING
    low = xp.min(xp.where(real, patches, math.inf), axis=others)
    return low, xp.max(xp.where(real, patches, -math.inf), axis=others)
