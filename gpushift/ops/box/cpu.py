"""Box passes in Numba, with one line to a vector lane.

A strip of lines is copied into a buffer that stays in cache for all the passes. Each pass works in place,
and writes an output where its window began, so the line moves toward the buffer's start.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpushift.backend.jit import as_read_only, inline, inline_early, jit
from gpushift.backend.simd import HAS_HALF, load, multiply_add, rint, splat, store
from gpushift.backend.threads import parallel
from gpushift.ops.borders import tabulate_border
from gpushift.ops.box.portable import Arithmetic, Box, reach, split_passes
from gpushift.ops.box.strips import LANES, read_columns, read_rows, write_columns, write_rows
from gpushift.ops.cpu_buffers import find_aligned_start, view_for_vectors

_NANOSECONDS_PER_VALUE = 0.7  # Measured for three passes. It decides the threads and the pieces.
# A few long lines are cut into overlapping segments, to fill the lanes.
_MIN_SEGMENTED_LENGTH, _MIN_SEGMENTS = 1 << 14, 4
_MIN_SEGMENT_LENGTH, _HALOS_PER_SEGMENT = 1024, 6  # The two halos then add at most a third to the work.
_SEGMENT_VALUES_PER_BATCH = 1 << 20  # Bounds the copy of the segments.
_STRIP_BYTES = 512  # Of a row, in a strip of columns. Memory is fastest in long runs.


def box_lines(
    lines: np.ndarray, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool = False
) -> np.ndarray:
    outer, length, inner = lines.shape
    if not HAS_HALF and (lines.dtype == np.float16 or arithmetic.result == "float16"):
        return NotImplemented
    if length > _MIN_SEGMENTED_LENGTH and outer < LANES and inner < LANES:
        return _blur_segments(lines, boxes, mode, arithmetic)
    return _blur_strips(lines, boxes, mode, arithmetic, overwrite)


def _blur_strips(
    lines: np.ndarray, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool
) -> np.ndarray:
    outer, length, inner = lines.shape
    reusable = overwrite and lines.dtype == arithmetic.result and lines.flags.c_contiguous
    out = lines if reusable else np.empty(lines.shape, arithmetic.result)
    source, target = view_for_vectors(as_read_only(lines)), view_for_vectors(out)
    radii, weights, borders, capacity = _tabulate_passes(boxes, length, mode, arithmetic)
    rounds = out.dtype.kind != "f"
    # A group is LANES lines: one channel of LANES rows, or LANES adjacent columns.
    if inner < LANES:
        kernel, strips, groups = _blur_rows, -(-outer // LANES), inner
    else:
        groups = min(-(-inner // LANES), _STRIP_BYTES // (LANES * weights.itemsize))
        kernel, strips = _blur_columns, outer * -(-inner // (groups * LANES))

    def run(first: int, last: int) -> None:
        buffer = np.empty((capacity * groups + 1) * LANES, weights.dtype)
        kernel(source, target, buffer, groups, first, last, radii, weights, borders, arithmetic.whole, rounds)

    parallel(run, strips, _NANOSECONDS_PER_VALUE * lines.size * max(1, len(radii) / 3))
    return out


def _blur_segments(
    lines: np.ndarray, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic
) -> np.ndarray:
    """Cut each line into segments that overlap by the halo, and blur those as lines."""
    (outer, length, inner), halo = lines.shape, reach(boxes)
    step = _HALOS_PER_SEGMENT * halo + _MIN_SEGMENT_LENGTH
    count = (length - 2 * halo) // step
    if count < _MIN_SEGMENTS:
        return NotImplemented
    out = np.empty(lines.shape, arithmetic.result)
    segments = np.moveaxis(sliding_window_view(lines, step + 2 * halo, axis=1)[:, ::step], 3, 2)
    batch = max(2 * LANES, _SEGMENT_VALUES_PER_BATCH // (step * inner))
    for line in range(outer):
        for first in range(0, count, batch):
            blurred = _blur_strips(
                segments[line, first : first + batch].copy(), boxes, mode, arithmetic, True
            )
            target = out[line, halo + first * step :][: len(blurred) * step]
            target.reshape(-1, step, inner)[:] = blurred[:, halo : halo + step]
    # The head and the tail remain. Concatenated, they have the whole line's borders, under every mode.
    ends = np.concatenate([lines[:, : 2 * halo], lines[:, count * step :]], axis=1)
    ends = _blur_strips(ends, boxes, mode, arithmetic, True)
    out[:, :halo], out[:, halo + count * step :] = ends[:, :halo], ends[:, 3 * halo :]
    return out


@lru_cache(maxsize=32)
def _tabulate_passes(
    boxes: tuple[Box, ...], length: int, mode: str, arithmetic: Arithmetic
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The kernels' arguments: radii (passes,), weights (passes + 1, 2) and borders, and a line's capacity.

    A row of `weights` is a pass's weight and edge weight, and the last row is the two scales. The capacity,
    in positions, covers the line's moves, its border and the suffix sums of one window.
    """
    passes = split_passes(boxes)
    radii = np.array([box.radius for box in passes])
    weights = [(box.weight, box.edge_weight) for box in passes]
    weights.append((arithmetic.scale_in, arithmetic.scale_out))
    borders = tabulate_border(length, radii.max() + 1, mode)
    capacity = int((radii + 1).sum()) + length + 3 * borders.shape[1]
    return radii, np.array(weights, arithmetic.work), borders, capacity


@inline
def _sum_shifts(radii: np.ndarray) -> int:
    """How many positions all the passes move a line toward the buffer's start."""
    total = 0
    for radius in radii:
        total += radius + 1
    return total


@jit
def _blur_rows(
    source: np.ndarray,
    out: np.ndarray,
    buffer: np.ndarray,
    groups: int,
    first: int,
    last: int,
    radii: np.ndarray,
    weights: np.ndarray,
    borders: np.ndarray,
    is_fixed_point: bool,
    rounds: bool,
) -> None:
    length = source.shape[1]
    buffer, stride = buffer[find_aligned_start(buffer) :], groups * LANES
    start = _sum_shifts(radii) * stride
    for strip in range(first, last):
        read_rows(source, strip * LANES, buffer, start, weights[-1, 0])
        for channel in range(groups):
            _run_passes(
                buffer, start + channel * LANES, stride, length, radii, weights, borders, is_fixed_point
            )
        write_rows(out, strip * LANES, buffer, weights[-1, 1], rounds)


@jit
def _blur_columns(
    source: np.ndarray,
    out: np.ndarray,
    buffer: np.ndarray,
    groups: int,
    first: int,
    last: int,
    radii: np.ndarray,
    weights: np.ndarray,
    borders: np.ndarray,
    is_fixed_point: bool,
    rounds: bool,
) -> None:
    _, length, inner = source.shape
    spacing = (len(buffer) - LANES) // groups
    buffer = buffer[find_aligned_start(buffer) :]
    stride = np.intp(LANES)  # A literal would compile the helpers again.
    start = _sum_shifts(radii) * stride
    per_plane = -(-inner // (groups * LANES))
    for strip in range(first, last):
        plane, number = divmod(strip, per_plane)
        # The last strip takes columns from the one before it, if it would be narrower than one group.
        column = min(number * groups * LANES, inner - LANES)
        stop = inner if number == per_plane - 1 else min((number + 1) * groups * LANES, inner - LANES)
        width = stop - column
        read_columns(source, plane, column, width, buffer, start, spacing, weights[-1, 0])
        for group in range(-(-width // LANES)):
            _run_passes(
                buffer, start + group * spacing, stride, length, radii, weights, borders, is_fixed_point
            )
        write_columns(out, plane, column, width, buffer, spacing, weights[-1, 1], rounds)


@inline_early
def _run_passes(
    buffer: np.ndarray,
    start: int,
    stride: int,
    length: int,
    radii: np.ndarray,
    weights: np.ndarray,
    borders: np.ndarray,
    is_fixed_point: bool,
) -> None:
    """All passes, in place, on the LANES lines whose position i is at `start + i * stride`."""
    zero = splat(buffer.dtype.type(0), LANES)
    suffixes = start + (length + borders.shape[1]) * stride
    for number in range(len(radii)):
        radius, weight, edge_weight = radii[number], weights[number, 0], weights[number, 1]
        for step in range(radius + 1):
            for side in range(2):
                origin, target = borders[side, step], length + step if side else -1 - step
                value = zero if origin < 0 else load(buffer, start + origin * stride, LANES)
                store(buffer, start + target * stride, value)
        start -= (radius + 1) * stride
        if is_fixed_point:
            _run_sliding_pass(buffer, start, stride, length, 2 * radius + 1, weight, edge_weight)
        elif radius < 2:
            _run_direct_pass(buffer, start, stride, length, radius, weight, edge_weight)
        else:
            _run_block_pass(buffer, start, stride, length, 2 * radius + 1, weight, edge_weight, suffixes)


@inline
def _run_sliding_pass(
    buffer: np.ndarray, index: int, stride: int, length: int, width: int, weight: float, edge_weight: float
) -> None:
    """A running sum. In fixed point it is exact, so what leaves the window can be subtracted."""
    total = splat(buffer.dtype.type(0), LANES)
    for step in range(1, width + 1):
        total += load(buffer, index + step * stride, LANES)
    behind = load(buffer, index, LANES)
    for _ in range(length):
        ahead = load(buffer, index + (width + 1) * stride, LANES)
        value = total * weight
        if edge_weight:
            value += (behind + ahead) * edge_weight
        store(buffer, index, rint(value))
        index += stride
        behind = load(buffer, index, LANES)
        total += ahead - behind


@inline
def _run_direct_pass(
    buffer: np.ndarray, index: int, stride: int, length: int, radius: int, weight: float, edge_weight: float
) -> None:
    """A radius of 0 or 1, for which direct sums are fastest."""
    for _ in range(length):
        value = load(buffer, index + stride, LANES)
        if radius:
            value += load(buffer, index + 2 * stride, LANES) + load(buffer, index + 3 * stride, LANES)
        value *= weight
        if edge_weight:
            edges = load(buffer, index, LANES) + load(buffer, index + (2 * radius + 2) * stride, LANES)
            value = multiply_add(edges, edge_weight, value)
        store(buffer, index, value)
        index += stride


@inline
def _run_block_pass(
    buffer: np.ndarray,
    index: int,
    stride: int,
    length: int,
    width: int,
    weight: float,
    edge_weight: float,
    suffixes: int,
) -> None:
    """Window sums without subtraction, by the van Herk/Gil-Werman algorithm.

    In blocks of one window's width, a window is a suffix of one block plus a prefix of the next.
    """
    zero = splat(buffer.dtype.type(0), LANES)
    for block in range(0, length, width):
        suffix = prefix = zero
        for step in range(width, 0, -1):
            suffix += load(buffer, index + step * stride, LANES)
            store(buffer, suffixes + (step - 1) * stride, suffix)
        for step in range(min(width, length - block)):
            ahead = load(buffer, index + (width + 1) * stride, LANES)
            value = (load(buffer, suffixes + step * stride, LANES) + prefix) * weight
            if edge_weight:
                value = multiply_add(load(buffer, index, LANES) + ahead, edge_weight, value)
            store(buffer, index, value)
            prefix += ahead
            index += stride
