"""The pyramid's steps on the CPU, a row at a time."""

import math

import numpy as np

from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.pyramid.portable import RING_RADIUS, halve_shape
from gpushift.ops.voxels import locate_core


@inline
def _clamp(index: int, length: int) -> np.uintp:
    return np.uintp(smaller(larger(index, 0), length - 1))


def halve(image: np.ndarray, halved: tuple[bool, ...]) -> np.ndarray:
    out, image = np.empty(halve_shape(image.shape, halved), np.int16), as_read_only(image)

    def halve_rows(start: int, stop: int) -> None:
        _halve_rows(image, tuple(map(int, halved)), np.zeros(image.shape[2] + 3, np.int32), out, start, stop)

    parallel(halve_rows, math.prod(out.shape[:2]), image.size / 2)
    return out


@jit
def _halve_rows(
    image: np.ndarray, halved: tuple[int, int, int], sums: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """`sums` is a row with one pixel before it and two after."""
    (depth, height, width), (in_z, in_y, in_x) = image.shape, halved
    bits = 3 * (in_z + in_y + in_x)
    for row in range(start, stop):
        z, y = row // out.shape[1], row % out.shape[1]
        for x in range(len(sums)):
            sums[x] = 0
        for dz in range(-in_z, 2 * in_z + 1):
            for dy in range(-in_y, 2 * in_y + 1):
                weight = np.int32((1 + 2 * in_z * (0 <= dz <= 1)) * (1 + 2 * in_y * (0 <= dy <= 1)))
                page, line = _clamp((z << in_z) + dz, depth), _clamp((y << in_y) + dy, height)
                for x in range(width):
                    sums[np.uintp(x + 1)] += weight * image[page, line, x]
        sums[0], sums[width + 1], sums[width + 2] = sums[1], sums[width], sums[width]
        for x in range(out.shape[2]):
            if in_x:
                total = sums[2 * x] + 3 * (sums[2 * x + 1] + sums[2 * x + 2]) + sums[2 * x + 3]
            else:
                total = np.int64(sums[x + 1])
            out[z, y, x] = total + (1 << bits >> 1) >> bits


def upsample(coarse: np.ndarray, levels: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    out, coarse = np.empty(shape, np.int16), as_read_only(coarse)

    def fill_rows(start: int, stop: int) -> None:
        _upsample_rows(coarse, levels, np.empty(coarse.shape[2] + 2, np.int32), out, start, stop)

    parallel(fill_rows, shape[0] * shape[1], out.size / 2)
    return out


@inline
def _interpolate(low: int, high: int, place: int, level: int) -> np.int32:
    weight = np.int32(place & (2 << level) - 1)
    return np.int32(low + (np.int32(np.int32(high - low) * weight + (1 << level)) >> level + 1))


@jit
def _upsample_rows(
    coarse: np.ndarray, levels: tuple[int, int, int], line: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """`line` is a coarse row with one pixel at either end."""
    (depth, height, width), (in_z, in_y, in_x) = coarse.shape, levels
    for row in range(start, stop):
        z, y = row // out.shape[1], row % out.shape[1]
        at_z, at_y = 2 * z + 1 + (1 << in_z), 2 * y + 1 + (1 << in_y)
        front, back = _clamp((at_z >> in_z + 1) - 1, depth), _clamp(at_z >> in_z + 1, depth)
        top, bottom = _clamp((at_y >> in_y + 1) - 1, height), _clamp(at_y >> in_y + 1, height)
        for x in range(width):
            above = _interpolate(coarse[front, top, x], coarse[back, top, x], at_z, in_z)
            below = _interpolate(coarse[front, bottom, x], coarse[back, bottom, x], at_z, in_z)
            line[np.uintp(x + 1)] = _interpolate(above, below, at_y, in_y)
        line[0], line[width + 1] = line[1], line[width]
        for x in range(out.shape[2]):
            at_x = 2 * x + 1 + (1 << in_x)
            left = np.uintp(at_x >> in_x + 1)
            out[z, y, x] = _interpolate(line[left], line[left + np.uintp(1)], at_x, in_x)


def measure_blobs(
    image: np.ndarray, axes: tuple[bool, ...], margin: int, core: tuple[slice, ...]
) -> np.ndarray:
    (front, top, left), (back, bottom, right) = locate_core(core, image.shape)
    image, box = as_read_only(image), (front, top, bottom - top, left, right)

    def measure(start: int, stop: int) -> tuple[int, ...]:
        return _measure_rows(image, axes, margin, box, np.empty((2, image.shape[2]), np.int16), start, stop)

    parts = parallel(measure, (back - front) * (bottom - top), image.size)
    return np.sum(parts, axis=0, dtype=np.int64).reshape(2, 2)


@jit
def _measure_rows(
    image: np.ndarray,
    axes: tuple[bool, bool, bool],
    margin: int,
    box: tuple[int, ...],
    ring: np.ndarray,
    start: int,
    stop: int,
) -> tuple[int, int, int, int]:
    """`ring` takes a row's lowest and highest values of the ring."""
    (depth, height, width), (front, top, rows, left, right) = image.shape, box
    bright = bright_squares = dark = dark_squares = 0
    for row in range(start, stop):
        z, y = front + row // rows, top + row % rows
        for x in range(width):
            ring[0, x], ring[1, x] = 2**15 - 1, 0
        for side in range(6):
            axis, step = side // 2, RING_RADIUS * (side % 2 * 2 - 1)
            page, line = _clamp(z + step * (axis == 0), depth), _clamp(y + step * (axis == 1), height)
            shift, inner = step * (axis == 2), larger(width - RING_RADIUS, RING_RADIUS)
            for x in range(RING_RADIUS, inner * axes[axis]):
                value, at = image[page, line, np.uintp(x + shift)], np.uintp(x)
                ring[0, at], ring[1, at] = smaller(ring[0, at], value), larger(ring[1, at], value)
            for k in range(2 * RING_RADIUS * axes[axis]):
                at = _clamp(k if k < RING_RADIUS else inner + k - RING_RADIUS, width)
                value = image[page, line, _clamp(np.intp(at) + shift, width)]
                ring[0, at], ring[1, at] = smaller(ring[0, at], value), larger(ring[1, at], value)
        for x in range(left, right):
            at = np.uintp(x)
            above, below = (
                larger(image[z, y, at] - ring[1, at] - margin, 0),
                larger(ring[0, at] - image[z, y, at] - margin, 0),
            )
            bright, bright_squares = bright + above, bright_squares + above * above
            dark, dark_squares = dark + below, dark_squares + below * below
    return bright, bright_squares, dark, dark_squares
