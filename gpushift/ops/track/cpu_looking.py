"""One target's view of a frame in Numba."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import fused_no_alloc, inline_no_alloc
from gpushift.ops.cpu_scalars import larger
from gpushift.ops.track.cpu_pairs import Pair, floats, pair, read, wholes
from gpushift.ops.track.cpu_patches import Target, at, correlate, describe, sample
from gpushift.ops.track.recipe import BINS, CELL, CHANNELS, FILTER, GRID, SHIFTS

MIDDLE = SHIFTS // 2


@inline_no_alloc
def heading_of(motion: Any) -> Pair:
    return read(motion.place) + read(motion.velocity)


@inline_no_alloc
def vertex(before: Pair, middle: float, after: Pair, damping: float) -> Pair:
    """Where two parabolas, each through three values, peak: from -1 to 1."""
    curvature = simd.maximum(2 * middle - before - after, 0) + damping
    return simd.minimum(simd.maximum((after - before) / (2 * curvature), -1), 1)


@inline_no_alloc
def span(offset: Pair, reach: Pair, pitch: Pair, shape: Pair) -> tuple[tuple[int, int], tuple[int, int]]:
    """The first and the stopping column and row of a map within `reach` of `offset` from its middle."""
    middle = offset / pitch + (shape - 1) / 2
    first, last = 0 - simd.floor(reach / pitch - middle), simd.floor(middle + reach / pitch)
    return wholes(simd.maximum(first, 0)), wholes(simd.minimum(last + 1, shape))


@inline_no_alloc
def match(target: Target, peak: int) -> float:
    work, weight = target.work, target.tuning.filter_weight
    return larger(work.response[peak], 0.0) ** weight * work.blurred[peak] ** (1 - weight)


@inline_no_alloc
def channel_means(cells: np.ndarray) -> Any:
    total = simd.splat(np.float32(0), CHANNELS)
    for i in range(0, len(cells), CHANNELS):
        total += simd.load(cells, i, CHANNELS)
    return total * (CHANNELS / len(cells))


@fused_no_alloc
def share_colours(target: Target) -> None:
    colours, rare = target.model.colours, np.float32(target.tuning.rare_colour)
    for i in range(BINS):
        own = colours[at(2 * i)]
        target.work.shares[at(i)] = own / (own + colours[at(2 * i + 1)] + rare)


@fused_no_alloc
def describe_box(target: Target, centre: Pair, size: Pair, count: int, cells: np.ndarray) -> Pair:
    """Describe `count` x `count` cells, of which the filter's share covers the box. Gives a cell's size."""
    (width, height), side = floats(size), count * CELL + 2
    pitch = (size + (target.tuning.context * math.sqrt(width * height) + target.tuning.padding)) / FILTER
    sample(target, centre, pitch / CELL, pair(side, side))
    describe(target, count, cells)
    return pitch


@fused_no_alloc
def look(target: Target, centre: Pair) -> Pair:
    """Fill in the filter's `response` and the `blurred` back-projection. Gives a cell's size."""
    work, window, cells = target.work, target.tables.window, target.work.cells[:]
    pitch = describe_box(target, centre, read(target.motion.size), np.int64(GRID), cells)
    mean = channel_means(cells)
    for i in range(0, len(cells), CHANNELS):
        simd.store(cells, i, simd.load(cells, i, CHANNELS) - mean)
    respond(cells, target.model.filter[:], work.response[:])
    for y in range(SHIFTS):
        blurred = simd.splat(np.float32(0), SHIFTS)
        for j in range(FILTER):
            for i in range(FILTER):
                blurred += simd.load(work.likeness, (y + j) * GRID + i, SHIFTS) * (
                    window[at(j)] * window[at(i)]
                )
        simd.store(work.blurred, y * SHIFTS, blurred)
    return pitch


@inline_no_alloc
def respond(cells: np.ndarray, kernel: np.ndarray, out: np.ndarray) -> None:
    correlate(cells, kernel, out, np.int64(FILTER), np.int64(CHANNELS), pair(SHIFTS, SHIFTS))
