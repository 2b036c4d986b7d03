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

# Int16 planes hold values up to the first, or the second where missing. Any difference still fits int16.
MAX_INT16_VALUE = 2**14 - 1
MISSING_INT16 = -(2**14)

_TAPS_PER_CHUNK = 2**18
_EXACT_IN_FLOAT32 = 2**24
_FLOAT32_RANGE = (1e-30, 1e30)  # Of squared radii whose sums neither underflow nor overflow in float32.
_MAX_INT16_DIFFERENCE = 255  # Its square fits 16 bits.
_INT16_LANES = 16  # In a vector of the CPU's kernel.


class FilterWindow(NamedTuple):
    """Which pixels a step averages. Axes are z, y and x."""

    radii: tuple[tuple[int, int], ...]  # For each axis, the radius at an even and at an odd coordinate.
    max_sq_distance: float  # The largest squared distance in color.
    max_iter: int
    is_integer: bool  # Whether colors are rounded at each step.
    is_8bit: bool  # Whether every value is from 0 to 255.
    origin: tuple[int, ...]  # The first pixel's coordinates, on which the rounding of halves depends.

    @property
    def excluding_difference(self) -> float:
        """A difference in one channel that puts a pixel outside the window."""
        return (
            math.isqrt(int(self.max_sq_distance)) + 1
            if self.is_integer
            else 2 * math.sqrt(self.max_sq_distance)
        )


def count_int16_strips(window: FilterWindow) -> int:
    """How many of the window's columns a lane can add up, as color differences or offsets, in int16."""
    radii = [max(pair) for pair in window.radii]
    terms, largest = max(2 * radii[1] + 1, _INT16_LANES), max(window.excluding_difference, max(radii) + 1)
    return int(2**15 // (terms * largest))


def choose_working_type(planes: Array, window: FilterWindow, fits_int16: bool) -> Any:
    """The narrowest of int16, float32 and float64 in which the window's sums are exact."""
    difference = window.excluding_difference
    if fits_int16 and difference <= _MAX_INT16_DIFFERENCE and count_int16_strips(window) > 0:
        return namespace(planes).int16
    if window.is_integer:
        pixels = math.prod(2 * max(pair) + 1 for pair in window.radii)
        fits_float32 = max(difference, pixels) * difference < _EXACT_IN_FLOAT32
    else:
        fits_float32 = _FLOAT32_RANGE[0] < window.max_sq_distance < _FLOAT32_RANGE[1]
    return working_float(planes) if fits_float32 else widest_float(planes)


def shift_pixels(
    planes: Array, present: Array | None, window: FilterWindow, with_positions: bool, fits_int16: bool
) -> tuple[Array, Array | None]:
    """Move each pixel to the mean of its window until it converges (Comaniciu and Meer 2002).

    `planes` is (batch, channels, z, y, x), of any real type and strides, and not empty. `fits_int16`
    promises integers from 0 to MAX_INT16_VALUE. Pixels that are not `present`, (batch, z, y, x), carry no
    weight and keep their values. As in OpenCV, a mean is the sum times the count's float64 reciprocal,
    rounded half to even. A pixel has converged when it stays in place, moves by one pixel without changing
    color, or finds its window empty.

    Returns the colors, like `planes`, and the int32 positions, (batch, 3, z, y, x), if wanted.
    """
    return shift_in_working_type(_shift_planes, planes, present, window, with_positions, fits_int16)


def shift_in_working_type(
    shift: Callable[[Array, FilterWindow, bool], tuple[Array, Array | None]],
    planes: Array,
    present: Array | None,
    window: FilterWindow,
    with_positions: bool,
    fits_int16: bool,
) -> tuple[Array, Array | None]:
    """`shift_pixels` by a function of contiguous planes whose missing pixels hold NaN or MISSING_INT16."""
    xp, work = namespace(planes), contiguous(cast(planes, choose_working_type(planes, window, fits_int16)))
    if present is None:
        colors, positions = shift(work, window, with_positions)
        return cast(colors, planes.dtype), positions
    present, missing = present[:, None, ...], math.nan if is_floating(work) else MISSING_INT16
    colors, positions = shift(contiguous(xp.where(present, work, missing)), window, with_positions)
    return cast(xp.where(present, colors, work), planes.dtype), positions


def _shift_planes(planes: Array, window: FilterWindow, with_positions: bool) -> tuple[Array, Array | None]:
    xp = namespace(planes)
    batch, _, *shape = planes.shape
    values = xp.moveaxis(planes, 1, 0)
    is_int16 = not is_floating(planes)
    values, missing = (cast(values, xp.float32), MISSING_INT16) if is_int16 else (values, math.nan)
    # With a margin of missing pixels, no window needs clipping.
    for axis, pair in enumerate(window.radii, 2):
        size = (*values.shape[:axis], max(pair), *values.shape[axis + 1 :])
        margin = xp.full(size, missing, dtype=values.dtype, device=device(values))
        values = xp.concat([margin, values, margin], axis=axis)
    padded = _PaddedPlanes(
        xp.unstack(xp.reshape(values, (values.shape[0], -1))), tuple(values.shape[2:]), window, is_int16
    )
    pixels = batch * math.prod(shape)
    step = max(1, chunk_size(_TAPS_PER_CHUNK, planes) // (2 * max(window.radii[2]) + 1))
    with np.errstate(over="ignore", invalid="ignore"):  # Such distances are rightly outside the window.
        parts = [
            _shift_to_convergence(padded, arange(min(step, pixels - start), planes) + start, shape)
            for start in range(0, pixels, step)
        ]

    def join(which: int, dtype: object) -> Array:
        joined = xp.concat([cast(part[which], dtype) for part in parts], axis=1)
        return xp.moveaxis(xp.reshape(joined, (-1, batch, *shape)), 0, 1)

    return join(0, planes.dtype), join(1, xp.int32) if with_positions else None


class _PaddedPlanes(NamedTuple):
    channels: tuple[Array, ...]  # Each flat.
    shape: tuple[int, ...]
    window: FilterWindow
    is_int16: bool

    def ravel(self, image: Array, position: Array) -> Array:
        for axis, (length, pair) in enumerate(zip(self.shape, self.window.radii, strict=True)):
            image = image * length + position[axis, :] + max(pair)
        return image


def _shift_to_convergence(padded: _PaddedPlanes, pixel: Array, shape: list[int]) -> tuple[Array, Array]:
    """The final (channels, n) colors and (3, n) positions of the pixels at these flat indices."""
    xp = namespace(pixel)
    depth, height, width = shape
    image = pixel // (depth * height * width)
    position = xp.stack([pixel // (height * width) % depth, pixel // width % height, pixel % width])
    color = xp.stack([xp.take(channel, padded.ravel(image, position)) for channel in padded.channels])
    # Converged pixels are set aside, and put back in order at the end.
    moving, converged = (pixel, image, position, color), []
    for _ in range(padded.window.max_iter):
        pixel, image, position, color = moving
        position, color, is_moving = _shift_once(padded, image, position, color)
        stop, go = xp.nonzero(~is_moving)[0], xp.nonzero(is_moving)[0]  # synchronize
        converged.append(tuple(xp.take(part, stop, axis=-1) for part in (pixel, image, position, color)))
        moving = (
            xp.take(pixel, go),
            xp.take(image, go),
            xp.take(position, go, axis=1),
            xp.take(color, go, axis=1),
        )
        if not go.shape[0]:
            break
    pixel, _, position, color = (xp.concat(parts, axis=-1) for parts in zip(*converged, moving, strict=True))
    order = xp.argsort(pixel)
    return xp.take(color, order, axis=1), xp.take(position, order, axis=1)


def _shift_once(
    padded: _PaddedPlanes, image: Array, position: Array, color: Array
) -> tuple[Array, Array, Array]:
    """The new positions and colors, and which pixels have not converged."""
    xp, wide, window = namespace(color), widest_float(color), padded.window
    absolute = position + xp.asarray(window.origin, device=device(color))[:, None]
    count, offsets, differences = _sum_windows(padded, padded.ravel(image, position), absolute % 2, color)
    count = xp.clip(count, 1, None)  # An empty window's sums are 0, so its pixel stays.
    reciprocal = 1 / count
    moves = cast(xp.round((cast(absolute, wide) * count + offsets) * reciprocal), position.dtype) - absolute
    if window.is_integer:
        new_color = cast(xp.round((cast(color, wide) * count + differences) * reciprocal), color.dtype)
    else:
        new_color = cast(cast(color, wide) + differences * reciprocal, color.dtype)
    steps = xp.sum(xp.abs(moves), axis=0)
    return position + moves, new_color, (steps > 1) | ((steps == 1) & xp.any(new_color != color, axis=0))


def _sum_windows(
    padded: _PaddedPlanes, center: Array, odd: Array, color: Array
) -> tuple[Array, Array, Array]:
    """Each window's count, and its sums of offsets and of color differences, a row at a time."""
    xp, wide, window = namespace(color), widest_float(color), padded.window
    max_radii = [max(pair) for pair in window.radii]
    z_radius, y_radius, x_radius = (
        pair[0] + (pair[1] - pair[0]) * odd[axis, :] for axis, pair in enumerate(window.radii)
    )
    dx = (arange(2 * max_radii[2] + 1, color) - max_radii[2])[:, None]
    index, in_window, dx = center + dx, xp.abs(dx) <= x_radius, cast(dx, color.dtype)
    in_window = cast(
        in_window & (color[0, :] != MISSING_INT16) if padded.is_int16 else in_window, color.dtype
    )
    sums = zeros((4 + color.shape[0], color.shape[1]), wide, color)
    for dz, dy in itertools.product(*(range(-n, n + 1) for n in max_radii[:2])):
        row = index + (dz * padded.shape[1] + dy) * padded.shape[2]
        differences = [gather(channel, row) - color[k, :] for k, channel in enumerate(padded.channels)]
        near = reduce(iadd, (each * each for each in differences)) <= window.max_sq_distance
        if not padded.is_int16:  # Multiplying by `taken` alone would be quicker, but 0 × NaN is NaN.
            differences = [xp.where(near, each, 0.0) for each in differences]
        taken = cast(near, color.dtype) * in_window
        count, x_sum, *totals = (
            xp.sum(each, axis=0) for each in (taken, *(taken * each for each in (dx, *differences)))
        )
        found = cast(xp.stack([count, count * dz, count * dy, x_sum, *totals]), wide)
        sums += found * cast((z_radius >= abs(dz)) & (y_radius >= abs(dy)), wide)
    return sums[0, :], sums[1:4, :], sums[4:, :]
