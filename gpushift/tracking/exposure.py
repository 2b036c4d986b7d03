"""Bringing pixels of any type, offset and unit to the range 0 to 1."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.ops.track import patches

MAX_VALID = 1e30  # Larger magnitudes, such as -3.4e38, stand for missing data.
_SAMPLES_ALONG_FRAME = 48  # Enough for the range and for a correlation, at the same cost in any frame.
_SAMPLES_ALONG_BOX = 6  # So that a bright target which the frame's samples miss is still in range.


class Exposure(NamedTuple):
    """For each of n boxes, a pixel counts as (value - low) * gain."""

    low: Array
    gain: Array
    ranges: Array  # (n, 2): how far the highest of all the samples, and of the box's, is above `low`.


def measure_exposure(pixels: Array, centers: Array, sizes: Array) -> Exposure:
    """From samples of the frame and of each box."""
    xp, shape = namespace(pixels), (_SAMPLES_ALONG_BOX, _SAMPLES_ALONG_BOX)
    with np.errstate(all="ignore"):
        frame_low, frame_high = find_extremes(subsample_frame(pixels)[None, ...])
        box_low, box_high = find_extremes(patches.sample(pixels, centers, sizes / _SAMPLES_ALONG_BOX, shape))
        low, high = xp.minimum(box_low, frame_low), xp.maximum(box_high, frame_high)
        ranges = xp.clip(xp.stack([high - low, box_high - low], axis=1), 0.0, None)
        return Exposure(xp.where(high >= low, low, 0.0), xp.where(high > low, 1 / (high - low), 1.0), ranges)


def subsample_frame(pixels: Array) -> Array:
    """A regular grid of a few thousand of a frame's pixels, as float32."""
    down, across = (math.ceil(length / _SAMPLES_ALONG_FRAME) for length in pixels.shape[:2])
    return cast(pixels[::down, ::across, :], namespace(pixels).float32)


def find_extremes(items: Array) -> tuple[Array, Array]:
    """The lowest and the highest valid value of each item along the first axis."""
    xp, others = namespace(items), tuple(range(1, items.ndim))
    valid = xp.abs(items) < MAX_VALID
    low = xp.min(xp.where(valid, items, math.inf), axis=others)
    return low, xp.max(xp.where(valid, items, -math.inf), axis=others)
