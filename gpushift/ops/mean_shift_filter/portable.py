"""The contract of the mean-shift filter, in array code."""

import itertools
import math
from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import (
    arange,
    cast,
    contiguous,
    device,
    gather,
    is_floating,
    namespace,
    widest_float,
    working_float,
    zeros,
)
from gpushift.backend.chunks import chunk_size
from gpushift.backend.libraries import Array

# In int16 planes. The difference between any two of these still fits.
MAX_CODE = 2**14 - 1
MISSING_CODE = -(2**14)

_TAPS_AT_ONCE = 2**18
_EXACT_IN_FLOAT32 = 2**24


class Window(NamedTuple):
    """Which pixels a step averages. Axes are z, y and x."""

    reach: tuple[tuple[int, int], ...]  # For each axis, the radius at an even and at an odd coordinate.
    limit: float  # The largest squared distance in colour.
    max_iter: int
    whole: bool  # Whether colours are rounded at each step.
    bytes_only: bool  # Whether every value is from 0 to 255.
    origin: tuple[int, ...]  # The first pixel's coordinates, on which the rounding of halves depends.

    @property
    def too_far(self) -> float:
        """A difference in one channel that puts a pixel outside the window."""
        return math.isqrt(int(self.limit)) + 1 if self.whole else 2 * math.sqrt(self.limit)


def strips_in_int16(window: Window) -> int:
    """How many of the window's columns, of colour differences or of offsets, can be added up in int16."""
    reach = [max(pair) for pair in window.reach]
    return int(2**15 // (max(2 * reach[1] + 1, 16) * max(window.too_far, max(reach) + 1)))


def fits_codes(window: Window) -> bool:
    """Whether the window can be taken in int16 planes."""
    return window.too_far <= 255 and strips_in_int16(window) > 0


def working_type(planes: Array, window: Window, small: bool) -> Any:
    """The narrowest of int16, float32 and float64 in which the window's sums are exact."""
    if small and fits_codes(window):
        return namespace(planes).int16
    if window.whole:
        pixels = math.prod(2 * max(pair) + 1 for pair in window.reach)
        fits_float32 = max(window.too_far, pixels) * window.too_far < _EXACT_IN_FLOAT32
    else:
        fits_float32 = 1e-30 < window.limit < 1e30
    return working_float(planes) if fits_float32 else widest_float(planes)


def joint_shift(
    planes: Array, present: Array | None, window: Window, with_positions: bool, small: bool
) -> tuple[Array, Array | None]:
    """Move each pixel to the mean of its window until it settles.

    `planes` is (batch, channels, z, y, x), of any real type and strides, and not empty. `small` promises
    whole values from 0 to MAX_CODE. Pixels that are not `present`, (batch, z, y, x), carry no weight
    and keep their values. A mean is the sum times the count's float64 reciprocal, and is rounded half to
    even. A pixel settles when it stays in place, moves one step without changing colour, or finds its
    window empty.

    Returns the colours, like `planes`, and the int32 positions, (batch, 3, z, y, x), if wanted.
    """
    return shift_in_working_type(_shift_planes, planes, present, window, with_positions, small)


def shift_in_working_type(
    shift: Callable[[Array, Window, bool], tuple[Array, Array | None]],
    planes: Array,
    present: Array | None,
    window: Window,
    with_positions: bool,
    small: bool,
) -> tuple[Array, Array | None]:
    """`joint_shift` by a function of contiguous planes whose missing pixels hold NaN or MISSING_CODE."""
    xp, work = namespace(planes), contiguous(cast(planes, working_type(planes, window, small)))
    if present is None:
        colors, positions = shift(work, window, with_positions)
        return cast(colors, planes.dtype), positions
    present, missing = present[:, None, ...], math.nan if is_floating(work) else MISSING_CODE
    colors, positions = shift(contiguous(xp.where(present, work, missing)), window, with_positions)
    return cast(xp.where(present, colors, work), planes.dtype), positions


def _shift_planes(planes: Array, window: Window, with_positions: bool) -> tuple[Array, Array | None]:
    xp = namespace(planes)
    batch, _, *shape = planes.shape
    values = xp.moveaxis(planes, 1, 0)
    coded = not is_floating(planes)
    values, missing = (cast(values, xp.float32), MISSING_CODE) if coded else (values, math.nan)
    # With a margin of missing pixels, no window needs clipping.
    for axis, pair in enumerate(window.reach, 2):
        size = (*values.shape[:axis], max(pair), *values.shape[axis + 1 :])
        margin = xp.full(size, missing, dtype=values.dtype, device=device(values))
        values = xp.concat([margin, values, margin], axis=axis)
    padded = _Padded(
        xp.unstack(xp.reshape(values, (values.shape[0], -1))), tuple(values.shape[2:]), window, coded
    )
    pixels, step = (
        batch * math.prod(shape),
        max(1, chunk_size(_TAPS_AT_ONCE, planes) // (2 * max(window.reach[2]) + 1)),
    )
    with np.errstate(over="ignore", invalid="ignore"):  # Such distances are rightly outside the window.
        parts = [
            _settle(padded, arange(min(step, pixels - start), planes) + start, shape)
            for start in range(0, pixels, step)
        ]

    def joined(which: int, dtype: object) -> Array:
        whole = xp.concat([cast(part[which], dtype) for part in parts], axis=1)
        return xp.moveaxis(xp.reshape(whole, (-1, batch, *shape)), 0, 1)

    return joined(0, planes.dtype), joined(1, xp.int32) if with_positions else None


class _Padded(NamedTuple):
    channels: tuple[Array, ...]  # Each flat.
    shape: tuple[int, ...]
    window: Window
    coded: bool

    def flat_index(self, image: Array, place: Array) -> Array:
        for axis, (length, pair) in enumerate(zip(self.shape, self.window.reach, strict=True)):
            image = image * length + place[axis, :] + max(pair)
        return image


def _settle(padded: _Padded, pixel: Array, shape: list[int]) -> tuple[Array, Array]:
    xp = namespace(pixel)
    depth, height, width = shape
    image = pixel // (depth * height * width)
    place = xp.stack([pixel // (height * width) % depth, pixel // width % height, pixel % width])
    color = xp.stack([xp.take(channel, padded.flat_index(image, place)) for channel in padded.channels])
    # Settled pixels are set aside, and put back in order at the end.
    moving, settled = (pixel, image, place, color), []
    for _ in range(padded.window.max_iter):
        pixel, image, place, color = moving
        place, color, unsettled = _step(padded, image, place, color)
        stop, go = xp.nonzero(~unsettled)[0], xp.nonzero(unsettled)[0]  # synchronize
        settled.append(tuple(xp.take(part, stop, axis=-1) for part in (pixel, image, place, color)))
        moving = (
            xp.take(pixel, go),
            xp.take(image, go),
            xp.take(place, go, axis=1),
            xp.take(color, go, axis=1),
        )
        if not go.shape[0]:
            break
    pixel, _, place, color = (xp.concat(parts, axis=-1) for parts in zip(*settled, moving, strict=True))
    order = xp.argsort(pixel)
    return xp.take(color, order, axis=1), xp.take(place, order, axis=1)


def _step(padded: _Padded, image: Array, place: Array, color: Array) -> tuple[Array, Array, Array]:
    """The new places and colours, and which pixels have not settled."""
    xp, wide, window = namespace(color), widest_float(color), padded.window
    absolute = place + xp.asarray(window.origin, device=device(color))[:, None]
    count, offsets, differences = _window_sums(padded, padded.flat_index(image, place), absolute % 2, color)
    count = xp.clip(count, 1, None)  # An empty window's sums are 0, so its pixel stays.
    share = 1 / count
    moves = cast(xp.round((cast(absolute, wide) * count + offsets) * share), place.dtype) - absolute
    if window.whole:
        new_color = cast(xp.round((cast(color, wide) * count + differences) * share), color.dtype)
    else:
        new_color = cast(cast(color, wide) + differences * share, color.dtype)
    steps = xp.sum(xp.abs(moves), axis=0)
    return place + moves, new_color, (steps > 1) | ((steps == 1) & xp.any(new_color != color, axis=0))


def _window_sums(padded: _Padded, center: Array, odd: Array, color: Array) -> tuple[Array, Array, Array]:
    """Each window's count, and its sums of offsets and of colour differences, a row at a time."""
    xp, wide, window = namespace(color), widest_float(color), padded.window
    most = [max(pair) for pair in window.reach]
    z_reach, y_reach, x_reach = (
        pair[0] + (pair[1] - pair[0]) * odd[axis, :] for axis, pair in enumerate(window.reach)
    )
    dx = (arange(2 * most[2] + 1, color) - most[2])[:, None]
    index, in_reach, dx = center + dx, xp.abs(dx) <= x_reach, cast(dx, color.dtype)
    in_reach = cast(in_reach & (color[0, :] != MISSING_CODE) if padded.coded else in_reach, color.dtype)
    sums = zeros((4 + color.shape[0], color.shape[1]), wide, color)
    for dz, dy in itertools.product(*(range(-reach, reach + 1) for reach in most[:2])):
        row = index + (dz * padded.shape[1] + dy) * padded.shape[2]
        differences = [gather(channel, row) - color[k, :] for k, channel in enumerate(padded.channels)]
        near = reduce(iadd, (each * each for each in differences)) <= window.limit
        if not padded.coded:  # Weighting is far quicker, but 0 × NaN is NaN.
            differences = [xp.where(near, each, 0.0) for each in differences]
        taken = cast(near, color.dtype) * in_reach
        count, across, *totals = (
            xp.sum(each, axis=0) for each in (taken, *(taken * each for each in (dx, *differences)))
        )
        found = cast(xp.stack([count, count * dz, count * dy, across, *totals]), wide)
        sums += found * cast((z_reach >= abs(dz)) & (y_reach >= abs(dy)), wide)
    return sums[0, :], sums[1:4, :], sums[4:, :]
