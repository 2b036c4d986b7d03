"""One target's response maps in Numba."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import fused_subroutine, inline
from gpushift.ops.track.config import BINS, CELL, CHANNELS, FILTER, GRID, SHIFTS
from gpushift.ops.track.cpu_features import TargetContext, at, compute_features, correlate, sample
from gpushift.ops.track.cpu_pairs import Pair, floats, integers, pair

MIDDLE = SHIFTS // 2


@inline
def find_span(offset: Pair, reach: Pair, pitch: Pair, shape: Pair) -> tuple[tuple[int, int], tuple[int, int]]:
    """The first and the stopping column and row of a map within `reach` of `offset` from its middle."""
    middle = offset / pitch + (shape - 1) / 2
    first, last = 0 - simd.floor(reach / pitch - middle), simd.floor(middle + reach / pitch)
    return integers(simd.maximum(first, 0)), integers(simd.minimum(last + 1, shape))


@inline
def channel_means(cells: np.ndarray) -> Any:
    total = simd.splat(np.float32(0), CHANNELS)
    for i in range(0, len(cells), CHANNELS):
        total += simd.load(cells, i, CHANNELS)
    return total * (CHANNELS / len(cells))


@fused_subroutine
def compute_color_odds(target: TargetContext) -> None:
    colors, rare = target.model.histograms, np.float32(target.params.min_color_mass)
    for i in range(BINS):
        own = colors[at(2 * i)]
        target.work.color_odds[at(i)] = own / (own + colors[at(2 * i + 1)] + rare)


@fused_subroutine
def compute_box_features(
    target: TargetContext, center: Pair, size: Pair, count: int, cells: np.ndarray
) -> Pair:
    """Describe `count` x `count` cells, of which the filter's extent covers the box. Gives a cell's size."""
    (width, height), side = floats(size), count * CELL + 2
    pitch = (size + (target.params.context * math.sqrt(width * height) + target.params.padding)) / FILTER
    sample(target, center, pitch / CELL, pair(side, side))
    compute_features(target, count, cells)
    return pitch


@fused_subroutine
def compute_response(target: TargetContext, center: Pair, size: Pair) -> Pair:
    """Fill in the filter's `response` and the `blurred` back-projection. Gives a cell's size."""
    work, window, cells = target.work, target.tables.window, target.work.cells[:]
    pitch = compute_box_features(target, center, size, np.int64(GRID), cells)
    mean = channel_means(cells)
    for i in range(0, len(cells), CHANNELS):
        simd.store(cells, i, simd.load(cells, i, CHANNELS) - mean)
    respond(cells, target.model.filter[:], work.response[:])
    for y in range(SHIFTS):
        blurred = simd.splat(np.float32(0), SHIFTS)
        for j in range(FILTER):
            for i in range(FILTER):
                blurred += simd.load(work.back_projection, (y + j) * GRID + i, SHIFTS) * (
                    window[at(j)] * window[at(i)]
                )
        simd.store(work.blurred, y * SHIFTS, blurred)
    return pitch


@inline
def respond(cells: np.ndarray, kernel: np.ndarray, out: np.ndarray) -> None:
    correlate(cells, kernel, out, np.int64(FILTER), np.int64(CHANNELS), pair(SHIFTS, SHIFTS))
