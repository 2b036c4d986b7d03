"""Detecting impulsive noise, and removing it by a switching median filter, slice by slice.

A pixel is replaced by its 3 × 3 median if it is far from that and has little support: few of the nine
pixels are near it in value. Left in, a clump of impulses would pass for a small object with a strong edge.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, device, empty, is_floating, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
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
_OUTLIER_SUPPORT = 3  # Keeps a line one pixel wide, but for its ends.
_OUTLIER_THRESHOLD = 60  # In steps: the threshold above, at the most noise that a quantized band has.
_VALUES_PER_CHUNK = 2**15
_MIN_CHUNK_ROWS = 8 * MEDIAN_PASSES  # The halo then adds at most a quarter.
_PADS_HIGH = (
    0,
    1,
    0,
    1,
    0,
    0,
    1,
    0,
    1,
)  # For each of the 3 × 3 offsets, which extreme fills a missing pixel.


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
    _, depth, height, width = shape = tuple(planes.shape)
    cleaned = empty(shape, as_comparable(planes[:, :0, ...]).dtype, planes)
    bands = impulses.bands if is_floating(cleaned) else impulses.bands.clip(0, 255).astype(int)
    chunk_rows = max(_MIN_CHUNK_ROWS, chunk_size(_VALUES_PER_CHUNK, planes) // (depth * width))
    for rows in iter_slices(height, chunk_rows):
        top, bottom = max(rows.start - MEDIAN_PASSES, 0), min(rows.stop + MEDIAN_PASSES, height)
        flags = None if present is None else present[:, top:bottom, :]
        for k, (*extremes, threshold) in enumerate(bands.tolist()):
            strip = as_comparable(planes[k, :, top:bottom, :])
            for _ in range(MEDIAN_PASSES):
                strip = _switch_to_median(strip, flags, extremes, threshold, impulses.min_support)
            cleaned[k, :, rows, :] = strip[:, rows.start - top : rows.stop - top, :]
    return cleaned


def remove_outliers(quantized: Array, present: Array | None, channels: tuple[int, ...]) -> Array:
    """A copy without single outliers and pairs in these channels, such as hot pixels that no sample finds."""
    cleaned = namespace(quantized).asarray(quantized, copy=True)
    extremes = 0, MAX_INT16_VALUE
    for k in channels:
        plane = quantized[k, ...]
        cleaned[k, ...] = _switch_to_median(plane, present, extremes, _OUTLIER_THRESHOLD, _OUTLIER_SUPPORT)
    return cleaned


def _switch_to_median(
    plane: Array, present: Array | None, extremes: Sequence[float], threshold: float, min_support: int
) -> Array:
    xp, nine = namespace(plane), _shift_3x3(plane, present, extremes)
    support = sum(cast(_subtract_absolute(plane, other) <= threshold, xp.uint8) for other in nine)
    median = _select_median_of_9(nine)
    return xp.where((support < min_support) & (_subtract_absolute(plane, median) > threshold), median, plane)


def _shift_3x3(plane: Array, present: Array | None, extremes: Sequence[float]) -> list[Array]:
    """The plane at each of nine offsets.

    Pixels that are missing or outside take the two extremes by turns, which leaves the median among the rest.
    """
    xp, (depth, height, width) = namespace(plane), plane.shape
    padded = [
        xp.full((depth, height + 2, width + 2), end, dtype=plane.dtype, device=device(plane))
        for end in extremes
    ]
    for copy, end in zip(padded, extremes, strict=True):
        copy[:, 1:-1, 1:-1] = plane if present is None else xp.where(present, plane, end)
    offsets = zip(_PADS_HIGH, np.ndindex(3, 3), strict=True)
    return [padded[is_high][:, y : y + height, x : x + width] for is_high, (y, x) in offsets]


def _subtract_absolute(first: Array, second: Array) -> Array:
    """|first - second|, which does not wrap for unsigned values."""
    xp = namespace(first)
    return xp.maximum(first, second) - xp.minimum(first, second)


def _select_median_of_9(nine: list[Array]) -> Array:
    """The median of the rows' largest minimum, their median of medians, and their smallest maximum."""
    xp = namespace(nine[0])
    rows = nine[:3], nine[3:6], nine[6:]
    largest_min = reduce(xp.maximum, (reduce(xp.minimum, row) for row in rows))
    smallest_max = reduce(xp.minimum, (reduce(xp.maximum, row) for row in rows))
    middle = _select_median_of_3(*(_select_median_of_3(*row) for row in rows))
    return _select_median_of_3(largest_min, middle, smallest_max)


def _select_median_of_3(first: Array, second: Array, third: Array) -> Array:
    xp = namespace(first)
    return xp.maximum(xp.minimum(first, second), xp.minimum(xp.maximum(first, second), third))
