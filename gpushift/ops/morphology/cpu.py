"""The morphological steps on the CPU."""

import math
from functools import partial

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, borrow, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.morphology.portable import CURVATURE_BITS, MAX_VALUE, Erosion
from gpushift.ops.voxels import locate_core

_LANES = 32


def erode(image: np.ndarray, window: Erosion) -> np.ndarray:
    length, inner = image.shape[window.axis], math.prod(image.shape[window.axis + 1 :])
    out, values = np.empty(image.shape, np.int16), as_read_only(image).reshape(-1)
    sizes = (length, inner, *window[1:])
    nanoseconds = image.size * (_LANES + window.before + window.after) / (2 * _LANES)
    if inner >= _LANES:
        parallel(partial(_erode_rows, values, sizes, out.reshape(-1)), image.size // inner, nanoseconds)
        return out

    def erode_lines(start: int, stop: int) -> None:
        padded = np.full((window.before + length + window.after) * inner + _LANES, MAX_VALUE, np.int16)
        _erode_lines(values, sizes, padded, np.empty_like(padded), out.reshape(-1), start, stop)

    parallel(erode_lines, image.size // (length * inner), nanoseconds)
    return out


@inline
def _erode_vector(
    values: np.ndarray, at: int, stride: int, before: int, after: int, curvature: int
) -> simd.Vector:
    """With a curvature it goes outward, until no lane can fall further."""
    lowest = simd.load(values, at, _LANES)
    if not curvature:
        for k in range(-before, after + 1):
            lowest = simd.minimum(lowest, simd.load(values, at + k * stride, _LANES))
        return lowest
    for k in range(1, larger(before, after) + 1):
        penalty = np.int16(curvature * k * k >> CURVATURE_BITS)
        if not simd.total(lowest > penalty):
            break
        first = simd.load(values, at - smaller(k, before) * stride, _LANES)
        second = simd.load(values, at + smaller(k, after) * stride, _LANES)
        lowest = simd.minimum(lowest, simd.minimum(first, second) + penalty)
    return lowest


@jit
def _erode_rows(values: np.ndarray, sizes: tuple[int, ...], out: np.ndarray, start: int, stop: int) -> None:
    """Vectors run along rows, across the window's axis."""
    values, out = borrow((values, out))
    length, inner, before, after, curvature = sizes
    for row in range(start, stop):
        back, ahead = smaller(before, row % length), smaller(after, length - 1 - row % length)
        for x in range(0, inner, _LANES):
            at = row * inner + smaller(x, inner - _LANES)
            simd.store(out, at, _erode_vector(values, at, inner, back, ahead, curvature))


@jit
def _erode_lines(
    values: np.ndarray,
    sizes: tuple[int, ...],
    padded: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Vectors run along the window's axis, in a padded copy."""
    values, padded, line, out = borrow((values, padded, line, out))
    length, inner, before, after, curvature = sizes
    count = length * inner
    for block in range(start, stop):
        _copy(values, block * count, padded, before * inner, count)
        for x in range(0, count, _LANES):
            simd.store(line, x, _erode_vector(padded, before * inner + x, inner, before, after, curvature))
        _copy(line, 0, out, block * count, count)


@inline
def _copy(source: np.ndarray, start: int, target: np.ndarray, at: int, count: int) -> None:
    for x in range(0, count - _LANES + 1, _LANES):
        simd.store(target, at + x, simd.load(source, start + x, _LANES))
    for x in range(count - count % _LANES, count):
        target[at + x] = source[start + x]


def combine_heights(
    sq_depth: np.ndarray, contrast: np.ndarray, threshold: np.ndarray, gains: tuple[int, int]
) -> np.ndarray:
    out, flat = (
        np.empty(sq_depth.shape, np.int16),
        [as_read_only(a).reshape(-1) for a in (sq_depth, contrast, threshold)],
    )
    parallel(partial(_combine, *flat, gains, out.reshape(-1)), out.size, out.size)
    return out


@jit
def _combine(
    sq_depth: np.ndarray,
    contrast: np.ndarray,
    threshold: np.ndarray,
    gains: tuple[int, int],
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Vectors cannot divide integers. A quotient of integers below 2²⁴ rounds down alike in float32."""
    sq_gain, gain = np.float32(gains[0] * gains[0]), np.float32(gains[1])
    for k in range(np.uintp(start), np.uintp(stop)):
        depth = np.int32(np.sqrt(np.float32(sq_depth[k]) * sq_gain))
        ratio = np.int32(np.float32(larger(contrast[k], np.int16(0))) * gain / np.float32(threshold[k]))
        out[k] = smaller(np.int32(depth + ratio), np.int32(MAX_VALUE))


def find_basins(height: np.ndarray, core: tuple[slice, ...]) -> np.ndarray:
    roots, (depth, rows, _) = np.empty(height.size, np.int32), height.shape
    point = partial(
        _point_uphill, as_read_only(height).reshape(-1), height.shape, *locate_core(core, height.shape)
    )
    parallel(partial(point, roots), depth * rows, 2 * height.size)
    parallel(partial(_follow_pointers, roots), height.size, 2 * height.size)
    return roots.reshape(height.shape)


@inline
def _make_key(height: np.ndarray, pixel: int) -> np.int64:
    return np.int64(height[np.uintp(pixel)]) << 32 | 0xFFFFFFFF - pixel


@jit
def _point_uphill(
    height: np.ndarray,
    shape: tuple[int, int, int],
    low: tuple[int, int, int],
    high: tuple[int, int, int],
    roots: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """A pixel stands in for a neighbor that is outside."""
    height = borrow(height)
    depth, rows, width = shape
    for row in range(start, stop):
        z, y, first = row // rows, row % rows, row * width
        for pixel in range(first, first + width):
            roots[np.uintp(pixel)] = pixel
        if not (low[0] <= z < high[0] and low[1] <= y < high[1]):
            continue
        front, up = rows * width * (z > 0), width * (y > 0)
        back, down = rows * width * (z < depth - 1), width * (y < rows - 1)
        for x in range(low[2], high[2]):
            pixel = first + x
            if height[np.uintp(pixel)] > 0:
                best = larger(_make_key(height, pixel - (x > 0)), _make_key(height, pixel + (x < width - 1)))
                best = larger(best, larger(_make_key(height, pixel - up), _make_key(height, pixel + down)))
                best = larger(best, larger(_make_key(height, pixel - front), _make_key(height, pixel + back)))
                best = larger(best, _make_key(height, pixel))
                roots[np.uintp(pixel)] = 0xFFFFFFFF - (best & 0xFFFFFFFF)


@jit
def _follow_pointers(roots: np.ndarray, start: int, stop: int) -> None:
    """Threads may cross paths: whatever they write is the root, which is right for every reader."""
    for pixel in range(start, stop):
        root = node = np.uint32(roots[np.uintp(pixel)])
        if root == pixel:
            continue
        while roots[root] != root:
            root = np.uint32(roots[root])
        roots[np.uintp(pixel)] = root
        while node != root:
            above = np.uint32(roots[node])
            roots[node], node = root, above
