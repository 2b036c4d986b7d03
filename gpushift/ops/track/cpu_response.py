"""One target's response maps in Numba."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import fused_subroutine, inline
from gpushift.ops.track.config import BINS, CELL, CHANNELS, FILTER, GRID, MIN_VARIANCE, RIM, SHIFTS
from gpushift.ops.track.cpu_features import WEIGHTS, TargetContext, at, compute_features, correlate, sample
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


@inline
def find_cell_size(target: TargetContext, size: Pair) -> Pair:
    width, height = floats(size)
    return (size + (target.params.context * math.sqrt(width * height) + target.params.padding)) / FILTER


@fused_subroutine
def compute_box_features(
    target: TargetContext, center: Pair, size: Pair, count: int, cells: np.ndarray
) -> Pair:
    """Describe `count` x `count` cells, of which the filter's extent covers the box. Gives a cell's size."""
    pitch, side = find_cell_size(target, size), count * CELL + 2 * RIM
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


@fused_subroutine
def compute_pattern(target: TargetContext, shift: Pair) -> None:
    """Fill `small` with the cells under the filter at `shift`, weighted, with mean 0 and length 1."""
    cells, pattern, weights = target.work.cells, target.work.small, target.tables.pattern_weights
    place = simd.minimum(simd.maximum(shift + MIDDLE, 0), SHIFTS - 1)
    first = simd.minimum(simd.floor(place), SHIFTS - 2)
    (left, top), (across, down) = integers(first), floats(place - first)
    mean = squares = simd.splat(np.float32(0), CHANNELS)
    for cell in range(FILTER * FILTER):
        i = ((top + cell // FILTER) * GRID + left + cell % FILTER) * CHANNELS
        upper, lower = simd.load(cells, i, CHANNELS), simd.load(cells, i + GRID * CHANNELS, CHANNELS)
        upper += (simd.load(cells, i + CHANNELS, CHANNELS) - upper) * across
        lower += (simd.load(cells, i + (GRID + 1) * CHANNELS, CHANNELS) - lower) * across
        value = upper + (lower - upper) * down
        simd.store(pattern, cell * CHANNELS, value)
        mean += value * (weights[at(cell)] * weights[at(cell)])
    for cell in range(FILTER * FILTER):
        value = (simd.load(pattern, cell * CHANNELS, CHANNELS) - mean) * weights[at(cell)]
        simd.store(pattern, cell * CHANNELS, value)
        squares += value * value
    scale = np.float32(1 / math.sqrt(simd.total(squares) + MIN_VARIANCE))
    for i in range(WEIGHTS):
        pattern[at(i)] *= scale


@fused_subroutine
def correlate_pattern(pattern: np.ndarray, template: np.ndarray) -> float:
    products = squares = simd.splat(np.float32(0), 8)
    for i in range(0, WEIGHTS, 8):
        value = simd.load(template, i, 8)
        products, squares = products + value * simd.load(pattern, i, 8), squares + value * value
    return simd.total(products) / math.sqrt(simd.total(squares) + MIN_VARIANCE)


@inline
def respond(cells: np.ndarray, kernel: np.ndarray, out: np.ndarray) -> None:
    correlate(cells, kernel, out, np.int64(FILTER), np.int64(CHANNELS), pair(SHIFTS, SHIFTS))
