"""Strips of lines are copied side by side into a buffer that stays in cache for all the passes."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpushift.backend.jit import as_read_only, inline, jit, subroutine
from gpushift.backend.simd import load, multiply_add, rint, splat, store
from gpushift.backend.threads import parallel
from gpushift.ops.borders import beyond_ends
from gpushift.ops.box.portable import Arithmetic, Box, reach, single_passes
from gpushift.ops.box.strips import LANES, read_columns, read_rows, write_columns, write_rows
from gpushift.ops.cpu_buffers import first_aligned

_LONG_LINE = 1 << 14
_STRIP_BYTES = 512  # Columns are copied several times LANES at once: memory is fastest in long runs.


def box_lines(
    lines: np.ndarray, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool = False
) -> np.ndarray:
    outer, length, inner = lines.shape
    if length > _LONG_LINE and outer < LANES and inner < LANES:
        return _in_segments(lines, boxes, mode, arithmetic)
    return _in_strips(lines, boxes, mode, arithmetic, overwrite)


def _in_strips(
    lines: np.ndarray, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool
) -> np.ndarray:
    outer, length, inner = lines.shape
    reusable = overwrite and lines.dtype == arithmetic.result and lines.flags.c_contiguous
    out = lines if reusable else np.empty(lines.shape, arithmetic.result)
    source = as_read_only(lines)
    radii, weights, borders, room = _tables(boxes, length, mode, arithmetic)
    rounds = out.dtype.kind != "f"
    if inner < LANES:
        kernel, strips, groups = _along_rows, -(-outer // LANES), inner
    else:
        groups = min(-(-inner // LANES), _STRIP_BYTES // (LANES * weights.itemsize))
        kernel, strips = _along_columns, outer * -(-inner // (groups * LANES))

    def run(first: int, last: int) -> None:
        buffer = np.empty((room * groups + 1) * LANES, weights.dtype)
        kernel(source, out, buffer, groups, first, last, radii, weights, borders, arithmetic.whole, rounds)

    parallel(run, strips, 0.7 * lines.size)
    return out


def _in_segments(lines: np.ndarray, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic) -> np.ndarray:
    """Too few lines to fill the lanes: cut them into many that overlap."""
    (outer, length, inner), halo = lines.shape, reach(boxes)
    step = 6 * halo + 1024
    count = (length - 2 * halo) // step
    if count < 4:
        return NotImplemented
    out = np.empty(lines.shape, arithmetic.result)
    segments = np.moveaxis(sliding_window_view(lines, step + 2 * halo, axis=1)[:, ::step], 3, 2)
    batch = max(2 * LANES, (1 << 20) // (step * inner))
    for line in range(outer):
        for first in range(0, count, batch):
            done = _in_strips(segments[line, first : first + batch].copy(), boxes, mode, arithmetic, True)
            target = out[line, halo + first * step :][: len(done) * step]
            target.reshape(-1, step, inner)[:] = done[:, halo : halo + step]
    # Joined, the two ends meet the same borders as in the whole line.
    ends = np.concatenate([lines[:, : 2 * halo], lines[:, count * step :]], axis=1)
    ends = _in_strips(ends, boxes, mode, arithmetic, True)
    out[:, :halo], out[:, halo + count * step :] = ends[:, :halo], ends[:, 3 * halo :]
    return out


@lru_cache(maxsize=32)
def _tables(
    boxes: tuple[Box, ...], length: int, mode: str, arithmetic: Arithmetic
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The passes as arrays, where border values come from, and the positions that a line needs."""
    passes = single_passes(boxes)
    radii = np.array([box.radius for box in passes])
    weights = [(box.weight, box.edge_weight) for box in passes] + [
        (arithmetic.scale_in, arithmetic.scale_out)
    ]
    borders = beyond_ends(length, radii.max() + 1, mode)
    return (
        radii,
        np.array(weights, arithmetic.work),
        borders,
        int((radii + 1).sum()) + length + 3 * borders.shape[1],
    )


@inline
def _lead(radii: np.ndarray) -> int:
    """Each pass moves a line toward the buffer's start, so it begins this many positions in."""
    lead = 0
    for radius in radii:
        lead += radius + 1
    return lead


@jit
def _along_rows(
    source: np.ndarray,
    out: np.ndarray,
    buffer: np.ndarray,
    groups: int,
    first: int,
    last: int,
    radii: np.ndarray,
    weights: np.ndarray,
    borders: np.ndarray,
    whole: bool,
    rounds: bool,
) -> None:
    length = source.shape[1]
    buffer, stride = buffer[first_aligned(buffer) :], groups * LANES
    start = _lead(radii) * stride
    for strip in range(first, last):
        read_rows(source, strip * LANES, buffer, start, weights[-1, 0])
        for channel in range(groups):
            _passes(buffer, start + channel * LANES, stride, length, radii, weights, borders, whole)
        write_rows(out, strip * LANES, buffer, weights[-1, 1], rounds)


@jit
def _along_columns(
    source: np.ndarray,
    out: np.ndarray,
    buffer: np.ndarray,
    groups: int,
    first: int,
    last: int,
    radii: np.ndarray,
    weights: np.ndarray,
    borders: np.ndarray,
    whole: bool,
    rounds: bool,
) -> None:
    _, length, inner = source.shape
    spacing = (len(buffer) - LANES) // groups
    buffer = buffer[first_aligned(buffer) :]
    stride = np.intp(LANES)  # A literal would compile the passes again.
    start = _lead(radii) * stride
    per_plane = -(-inner // (groups * LANES))
    for strip in range(first, last):
        plane, place = divmod(strip, per_plane)
        # The last strip borrows from the one before it if it would be narrower than one group.
        column = min(place * groups * LANES, inner - LANES)
        width = (
            inner if place == per_plane - 1 else min((place + 1) * groups * LANES, inner - LANES)
        ) - column
        read_columns(source, plane, column, width, buffer, start, spacing, weights[-1, 0])
        for group in range(-(-width // LANES)):
            _passes(buffer, start + group * spacing, stride, length, radii, weights, borders, whole)
        write_columns(out, plane, column, width, buffer, spacing, weights[-1, 1], rounds)


@subroutine
def _passes(
    buffer: np.ndarray,
    start: int,
    stride: int,
    length: int,
    radii: np.ndarray,
    weights: np.ndarray,
    borders: np.ndarray,
    whole: bool,
) -> None:
    """All passes, in place, on the LANES lines whose position i is at `start + i * stride`."""
    zero = splat(buffer.dtype.type(0), LANES)
    spare = start + (length + borders.shape[1]) * stride
    for index in range(len(radii)):
        radius, weight, edge_weight = radii[index], weights[index, 0], weights[index, 1]
        for step in range(radius + 1):
            for side in range(2):
                origin, target = borders[side, step], length + step if side else -1 - step
                value = zero if origin < 0 else load(buffer, start + origin * stride, LANES)
                store(buffer, start + target * stride, value)
        start -= (radius + 1) * stride
        if whole:
            _running_pass(buffer, start, stride, length, 2 * radius + 1, weight, edge_weight)
        elif radius < 2:
            _narrow_pass(buffer, start, stride, length, radius, weight, edge_weight)
        else:
            _block_pass(buffer, start, stride, length, 2 * radius + 1, weight, edge_weight, spare)


@inline
def _running_pass(
    buffer: np.ndarray, here: int, stride: int, length: int, width: int, weight: float, edge_weight: float
) -> None:
    """Sums of whole numbers are exact, so what leaves the window can be subtracted."""
    total = splat(buffer.dtype.type(0), LANES)
    for step in range(1, width + 1):
        total += load(buffer, here + step * stride, LANES)
    behind = load(buffer, here, LANES)
    for _ in range(length):
        ahead = load(buffer, here + (width + 1) * stride, LANES)
        value = total * weight
        if edge_weight:
            value += (behind + ahead) * edge_weight
        store(buffer, here, rint(value))
        here += stride
        behind = load(buffer, here, LANES)
        total += ahead - behind


@inline
def _narrow_pass(
    buffer: np.ndarray, here: int, stride: int, length: int, radius: int, weight: float, edge_weight: float
) -> None:
    """One or three values are sooner added than cut into blocks."""
    for _ in range(length):
        value = load(buffer, here + stride, LANES)
        if radius:
            value += load(buffer, here + 2 * stride, LANES) + load(buffer, here + 3 * stride, LANES)
        value *= weight
        if edge_weight:
            edges = load(buffer, here, LANES) + load(buffer, here + (2 * radius + 2) * stride, LANES)
            value = multiply_add(edges, edge_weight, value)
        store(buffer, here, value)
        here += stride


@inline
def _block_pass(
    buffer: np.ndarray,
    here: int,
    stride: int,
    length: int,
    width: int,
    weight: float,
    edge_weight: float,
    spare: int,
) -> None:
    """In blocks of one window's width, a window is a suffix of one block plus a prefix of the next."""
    zero = splat(buffer.dtype.type(0), LANES)
    for block in range(0, length, width):
        suffix = prefix = zero
        for step in range(width, 0, -1):
            suffix += load(buffer, here + step * stride, LANES)
            store(buffer, spare + (step - 1) * stride, suffix)
        for step in range(min(width, length - block)):
            ahead = load(buffer, here + (width + 1) * stride, LANES)
            value = (load(buffer, spare + step * stride, LANES) + prefix) * weight
            if edge_weight:
                value = multiply_add(load(buffer, here, LANES) + ahead, edge_weight, value)
            store(buffer, here, value)
            prefix += ahead
            here += stride
