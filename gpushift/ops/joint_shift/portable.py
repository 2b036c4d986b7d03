"""The contract of the mean-shift filter, in array code."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, device, is_floating, namespace, widest_float
from gpushift.backend.libraries import Array

# In int16 planes. The difference between any two of these still fits.
LARGEST_CODE = 2**14 - 1
MISSING_CODE = -(2**14)

_VALUES_AT_ONCE = 2**21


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


def fits_codes(window: Window, channels: int) -> bool:
    """Whether the window's distances can be taken in int16 planes."""
    return channels * window.too_far**2 < 2**15


def joint_shift(planes: Array, window: Window, with_positions: bool) -> tuple[Array, Array | None]:
    """Move each pixel to the mean of its window until it settles.

    `planes` is contiguous, (batch, channels, z, y, x), and not empty. It is float32 or float64 with NaN
    at missing pixels or, if `fits_codes`, int16 with MISSING_CODE. A mean is the sum times the
    count's float64 reciprocal, and is rounded half to even. A pixel settles when it stays in place,
    moves one step without changing colour, or finds its window empty.

    Returns the colours, like `planes`, and the int32 positions, (batch, 3, z, y, x), if wanted.
    """
    xp = namespace(planes)
    batch, channels, *shape = planes.shape
    values = xp.reshape(xp.moveaxis(planes, 1, 0), (channels, -1))
    if not is_floating(values):
        values = xp.where(values == MISSING_CODE, math.nan, cast(values, xp.float32))
    step = max(1, _VALUES_AT_ONCE // (channels * (2 * max(window.reach[2]) + 1)))
    pixels = values.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):  # Such distances are rightly outside the window.
        parts = [
            _settle(values, arange(min(step, pixels - start), planes) + start, shape, window)
            for start in range(0, pixels, step)
        ]

    def joined(which: int, dtype: object) -> Array:
        whole = xp.concat([cast(part[which], dtype) for part in parts], axis=1)
        return xp.moveaxis(xp.reshape(whole, (-1, batch, *shape)), 0, 1)

    colors = joined(0, values.dtype)
    if not is_floating(planes):
        colors = cast(xp.where(xp.isnan(colors), float(MISSING_CODE), colors), planes.dtype)
    return colors, joined(1, xp.int32) if with_positions else None


def _settle(values: Array, pixel: Array, shape: list[int], window: Window) -> tuple[Array, Array]:
    xp, wide = namespace(values), widest_float(values)
    _, height, width = shape
    within = pixel % math.prod(shape)
    place = xp.stack([within // (height * width), within // width % height, within % width])
    color = xp.take(values, pixel, axis=1)
    origin = xp.asarray(window.origin, device=device(values))[:, None]
    moving = xp.ones_like(pixel, dtype=xp.bool)
    for _ in range(window.max_iter):
        count, offsets, differences = _window_sums(values, pixel - within, place, color, shape, window)
        moving = moving & (count > 0)
        count = xp.clip(count, 1, None)
        share = 1 / cast(count, wide)
        mean_place = cast((place + origin) * count + offsets, wide) * share
        new_place = cast(xp.round(mean_place), place.dtype) - origin
        if window.whole:
            new_color = xp.round((cast(color, wide) * cast(count, wide) + differences) * share)
        else:
            new_color = cast(color, wide) + differences * share
        new_color = cast(new_color, color.dtype)
        steps = xp.sum(xp.abs(new_place - place), axis=0)
        unsettled = (steps > 1) | ((steps == 1) & xp.any(new_color != color, axis=0))
        place, color = xp.where(moving, new_place, place), xp.where(moving, new_color, color)
        moving = moving & unsettled
        if not xp.any(moving):  # synchronize
            break
    return color, place


def _window_sums(
    values: Array, first: Array, place: Array, color: Array, shape: list[int], window: Window
) -> tuple[Array, Array, Array]:
    """Each window's count, and its sums of offsets and of colour differences, a row at a time."""
    xp, wide = namespace(values), widest_float(values)

    def along(axis: int, offset: Array | int) -> tuple[Array, Array]:
        even, odd = window.reach[axis]
        here = place[axis, :]
        there, reach = here + offset, even + (odd - even) * ((here + window.origin[axis]) % 2)
        inside = (there >= 0) & (there < shape[axis]) & (reach >= abs(offset))
        return xp.clip(there, 0, shape[axis] - 1), inside

    most = [max(pair) for pair in window.reach]
    dx = (arange(2 * most[2] + 1, values) - most[2])[:, None]
    x, x_inside = along(2, dx)
    count, offsets, differences = xp.zeros_like(first), xp.zeros_like(place), xp.zeros_like(color, dtype=wide)
    for dz, dy in itertools.product(*(range(-reach, reach + 1) for reach in most[:2])):
        (z, z_inside), (y, y_inside) = along(0, dz), along(1, dy)
        index = xp.reshape(first + (z * shape[1] + y) * shape[2] + x, (-1,))
        difference = xp.reshape(xp.take(values, index, axis=1), (-1, *x.shape)) - color[:, None, :]
        near = (xp.sum(difference * difference, axis=0) <= window.limit) & x_inside & (z_inside & y_inside)
        taken = cast(near, first.dtype)
        in_row = xp.sum(taken, axis=0)
        count = count + in_row
        offsets = offsets + xp.stack([in_row * dz, in_row * dy, xp.sum(taken * dx, axis=0)])
        differences = differences + cast(xp.sum(xp.where(near, difference, 0.0), axis=1), wide)
    return count, offsets, differences
