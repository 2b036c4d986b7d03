"""The contract of the switching median, in array code."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gpushift.backend.arrays import cast, device, empty, is_floating, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array

# Bit k says which extreme stands for a missing pixel at the k-th of the 3 × 3 offsets: 1 for the maximum.
PADS_HIGH = 0b101001010
LEFT, RIGHT, TOP, BOTTOM = 0b001001001, 0b100100100, 0b000000111, 0b111000000
MAX_LINE_SUPPORT = 4  # A higher `min_support` is for dense noise, in which lines form by chance.

_VALUES_PER_CHUNK = 2**15
_MIN_ROWS_PER_PASS = 8  # The halo of a chunk then adds at most a quarter.


def switch_to_median(
    planes: Array, present: Array | None, bands: np.ndarray, min_support: int, passes: int
) -> Array:
    """A copy of (channels, z, y, x) planes of uint8, int16 or floats, filtered slice by slice.

    A row of `bands` is a channel's minimum, its maximum, and the threshold between near and far. In each
    pass a pixel becomes its 3 × 3 median if that is far from it, under `min_support` of the nine are near,
    and it is not on a line: it has no near pixels on two opposite sides. That holds up to MAX_LINE_SUPPORT.
    Pixels that are missing or outside form no line, and take the two extremes by turns,
    which leaves the median among the rest.
    """
    _, depth, height, width = shape = tuple(planes.shape)
    cleaned = empty(shape, planes.dtype, planes)
    chunk_rows = max(_MIN_ROWS_PER_PASS * passes, chunk_size(_VALUES_PER_CHUNK, planes) // (depth * width))
    for rows in iter_slices(height, chunk_rows):
        top, bottom = max(rows.start - passes, 0), min(rows.stop + passes, height)
        flags = None if present is None else present[:, top:bottom, :]
        for k, (*extremes, threshold) in enumerate(
            (bands if is_floating(planes) else bands.astype(int)).tolist()
        ):
            strip = planes[k, :, top:bottom, :]
            for _ in range(passes):
                strip = _filter_once(strip, flags, extremes, threshold, min_support)
            cleaned[k, :, rows, :] = strip[:, rows.start - top : rows.stop - top, :]
    return cleaned


def _filter_once(
    plane: Array, present: Array | None, extremes: Sequence[float], threshold: float, min_support: int
) -> Array:
    xp, nine = namespace(plane), _shift_3x3(plane, present, extremes)
    near = [_subtract_absolute(plane, other) <= threshold for other in nine]
    support = sum(cast(each, xp.uint8) for each in near)
    is_there = _shift_3x3(xp.ones_like(plane, dtype=xp.bool), present, (False, False))
    left, right, top, bottom = (
        reduce(xp.logical_or, (near[k] & is_there[k] for k in range(9) if side >> k & 1))
        for side in (LEFT, RIGHT, TOP, BOTTOM)
    )
    median = _select_median_of_9(nine)
    stays = support >= min_support
    if min_support <= MAX_LINE_SUPPORT:
        stays = stays | left & right | top & bottom
    return xp.where(~stays & (_subtract_absolute(plane, median) > threshold), median, plane)


def _shift_3x3(plane: Array, present: Array | None, extremes: Sequence[float]) -> list[Array]:
    """The plane at each of nine offsets."""
    xp, (depth, height, width) = namespace(plane), plane.shape
    padded = [
        xp.full((depth, height + 2, width + 2), end, dtype=plane.dtype, device=device(plane))
        for end in extremes
    ]
    for copy, end in zip(padded, extremes, strict=True):
        copy[:, 1:-1, 1:-1] = plane if present is None else xp.where(present, plane, end)
    offsets = enumerate(np.ndindex(3, 3))
    return [padded[PADS_HIGH >> k & 1][:, y : y + height, x : x + width] for k, (y, x) in offsets]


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
