"""Impulsive noise: noticing it in the survey, and taking it out before anything is measured.

Left in, a cluster of impulses passes for a small thing with a strong edge, and faint edges are hidden.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, device, empty, is_floating, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift_filter import MAX_CODE
from gpushift.segmentation.survey import Survey, comparable

PASSES = 4  # Each reaches one pixel further.
MAX_SPECK = 9  # In pixels.

_MIN_COUNT = 5  # In the sample. Fewer are no pattern.
_DENSE_SHARE = 0.03  # From here on, impulses fall in blocks of 2 × 2 by chance.
_RANGE_SHARE = 0.2  # How much of its band's range lies between an impulse and its neighbours.
_TYPICAL_STEPS = 6  # How many usual differences between pixels lie between it and their median.
_STRAY_CODES = 60  # The same in codes, in the worst noise.
_VALUES_AT_ONCE = 2**15
_IS_HIGH = (0, 1, 0, 1, 0, 0, 1, 0, 1)  # For each of 3 × 3 places, the extreme that stands in if missing.


class Impulses(NamedTuple):
    bands: np.ndarray  # Rows of the two extremes, and how far a value may stand out from its surroundings.
    crowd: int  # How many of 3 × 3 pixels must be alike to be no impulse.


def find_impulses(found: Survey) -> Impulses | None:
    """None if they are rare."""
    own, around = found.patches[4], [*found.patches[:4], *found.patches[5:]]
    # Clear of all eight neighbours, as no pixel of a thin line is.
    jump = np.maximum(own - reduce(np.maximum, around), reduce(np.minimum, around) - own)
    is_spike = jump > _RANGE_SHARE * (found.high - found.low)[:, None]
    if np.count_nonzero(is_spike) < _MIN_COUNT:  # This spares most images the median.
        return None
    height = _TYPICAL_STEPS * np.median(np.abs(around[3] - around[4]), axis=1)
    is_spike &= jump > height[:, None] / 2
    if np.count_nonzero(is_spike.any(axis=0)) < _MIN_COUNT:
        return None
    # The end of a line two pixels wide is a crowd of 4.
    crowd = 4 if is_spike.mean(axis=1).max() < _DENSE_SHARE else 5
    return Impulses(np.column_stack([found.low, found.high, height]), crowd)


def despeckled(planes: Array, present: Array | None, impulses: Impulses) -> Array:
    """(channels, z, y, x) planes, with each impulse replaced by the median around it in its slice."""
    _, depth, height, width = shape = tuple(planes.shape)
    cleaned = empty(shape, comparable(planes[:, :0, ...]).dtype, planes)
    bands = impulses.bands if is_floating(cleaned) else impulses.bands.clip(0, 255).astype(int)
    for rows in iter_slices(height, max(8 * PASSES, chunk_size(_VALUES_AT_ONCE, planes) // (depth * width))):
        top, bottom = max(rows.start - PASSES, 0), min(rows.stop + PASSES, height)
        flags = None if present is None else present[:, top:bottom, :]
        for k, (*extremes, jump) in enumerate(bands.tolist()):
            strip = comparable(planes[k, :, top:bottom, :])
            for _ in range(PASSES):
                strip = _replaced(strip, flags, extremes, jump, impulses.crowd)
            cleaned[k, :, rows, :] = strip[:, rows.start - top : rows.stop - top, :]
    return cleaned


def without_strays(codes: Array, present: Array | None, bands: tuple[int, ...]) -> Array:
    """Codes without lone values and pairs in these bands, such as hot pixels too rare to show in a sample.

    That is safe without evidence, since a line of one pixel loses only its ends.
    """
    cleaned = namespace(codes).asarray(codes, copy=True)
    for k in bands:
        cleaned[k, ...] = _replaced(codes[k, ...], present, [0, MAX_CODE], _STRAY_CODES, 3)
    return cleaned


def _replaced(plane: Array, present: Array | None, extremes: list[float], height: float, crowd: int) -> Array:
    xp, around = namespace(plane), _surroundings(plane, present, extremes)
    alike = sum(cast(_distance(plane, other) <= height, xp.uint8) for other in around)
    median = _median(around)
    return xp.where((alike < crowd) & (_distance(plane, median) > height), median, plane)


def _surroundings(plane: Array, present: Array | None, extremes: list[float]) -> list[Array]:
    """The plane, shifted to each of 3 × 3 places. What is missing or outside is low and high by turns."""
    xp, (depth, height, width) = namespace(plane), plane.shape
    padded = [
        xp.full((depth, height + 2, width + 2), end, dtype=plane.dtype, device=device(plane))
        for end in extremes
    ]
    for copy, end in zip(padded, extremes, strict=True):
        copy[:, 1:-1, 1:-1] = plane if present is None else xp.where(present, plane, end)
    places = zip(_IS_HIGH, np.ndindex(3, 3), strict=True)
    return [padded[is_high][:, y : y + height, x : x + width] for is_high, (y, x) in places]


def _distance(first: Array, second: Array) -> Array:
    """Which does not wrap for unsigned values."""
    xp = namespace(first)
    return xp.maximum(first, second) - xp.minimum(first, second)


def _median(nine: list[Array]) -> Array:
    xp = namespace(nine[0])
    rows = nine[:3], nine[3:6], nine[6:]
    highest_low = reduce(xp.maximum, (reduce(xp.minimum, row) for row in rows))
    lowest_high = reduce(xp.minimum, (reduce(xp.maximum, row) for row in rows))
    return _middle(highest_low, _middle(*(_middle(*row) for row in rows)), lowest_high)


def _middle(first: Array, second: Array, third: Array) -> Array:
    xp = namespace(first)
    return xp.maximum(xp.minimum(first, second), xp.minimum(xp.maximum(first, second), third))
