"""Detecting impulsive noise, and removing it by a switching median filter, slice by slice.

A pixel is replaced by its 3 × 3 median if it is far from that and has little support: few of the nine
pixels are near it in value, and no line runs through it.
 Left in, a clump of impulses would pass for a small object with a strong edge.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import is_floating
from gpushift.backend.libraries import Array
from gpushift.ops.impulses import switch_to_median
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE
from gpushift.segmentation.planes import as_comparable
from gpushift.segmentation.stats import ImageStats

MEDIAN_PASSES = 4  # Each erodes the clumps that the last one left, and reads one pixel further.
MAX_SPECK_PIXELS = 9  # The passes can erase an object of this size.

_MIN_IMPULSES = 5  # In the sample. Fewer may be fine detail.
_MIN_JUMP_PER_RANGE = 0.2  # An impulse is this fraction of its band's range beyond all its neighbors.
_THRESHOLD_PER_NOISE = 6  # In median differences between neighbors: 5.7 sigma of Gaussian noise.
_SPARSE_SUPPORT = 4  # Keeps the end of a line two pixels wide.
_DENSE_SUPPORT = 5  # Also removes blocks of 2 × 2,
_MIN_DENSE_FRACTION = 0.03  # which form by chance once this fraction of the pixels are impulses.
_OUTLIER_SUPPORT = 3  # Removes single pixels and pairs.
_OUTLIER_THRESHOLD = 60  # In steps: the threshold above, at the most noise that a quantized band has.


class ImpulseParams(NamedTuple):
    bands: np.ndarray  # (channels, 3): the minimum, the maximum, and the threshold between near and far.
    min_support: int  # A pixel stays if this many of the nine are near it, itself included.


def detect_impulses(stats: ImageStats) -> ImpulseParams | None:
    """None if the sample has too few."""
    center, neighbors = stats.patches[4], [*stats.patches[:4], *stats.patches[5:]]
    # Positive only beyond all eight neighbors, which no pixel of a thin line is.
    jump = np.maximum(center - reduce(np.maximum, neighbors), reduce(np.minimum, neighbors) - center)
    is_impulse = jump > _MIN_JUMP_PER_RANGE * (stats.high - stats.low)[:, None]
    if np.count_nonzero(is_impulse) < _MIN_IMPULSES:  # This spares most images the median.
        return None
    threshold = _THRESHOLD_PER_NOISE * np.median(np.abs(neighbors[3] - neighbors[4]), axis=1)
    is_impulse &= jump > threshold[:, None] / 2  # A jump starts from the nearest neighbor, not the median.
    if np.count_nonzero(is_impulse.any(axis=0)) < _MIN_IMPULSES:
        return None
    support = _SPARSE_SUPPORT if is_impulse.mean(axis=1).max() < _MIN_DENSE_FRACTION else _DENSE_SUPPORT
    return ImpulseParams(np.column_stack([stats.low, stats.high, threshold]), support)


def remove_impulses(planes: Array, present: Array | None, impulses: ImpulseParams) -> Array:
    """A filtered copy of (channels, z, y, x) planes, as uint8 or floats."""
    planes = as_comparable(planes)
    bands = impulses.bands if is_floating(planes) else impulses.bands.clip(0, 255)
    return switch_to_median(planes, present, bands, impulses.min_support, MEDIAN_PASSES)


def remove_outliers(quantized: Array, present: Array | None, channels: tuple[int, ...]) -> Array:
    """A copy without single outliers and pairs in these channels, such as hot pixels that no sample finds."""
    thresholds = [_OUTLIER_THRESHOLD if k in channels else MAX_INT16_VALUE for k in range(quantized.shape[0])]
    bands = np.array([(0, MAX_INT16_VALUE, threshold) for threshold in thresholds])
    return switch_to_median(quantized, present, bands, _OUTLIER_SUPPORT, 1)
