"""One target's view of a frame in Numba."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import bare_fused, bare_inline
from gpushift.ops.track.cpu_patches import (
    Frame,
    Scratch,
    correlate,
    describe,
    sample,
)
from gpushift.ops.track.recipe import (
    BINS,
    CELL,
    CHANNELS,
    FILTER,
    GAIN,
    GRID,
    LOW,
    SHIFTS,
    VX,
    VY,
    WIDTH,
    State,
    Tables,
    Tuning,
    X,
    Y,
)

MIDDLE = (SHIFTS - 1) / 2
Pair = tuple[float, float]
Box = tuple[float, float, float, float]


class Target(NamedTuple):
    """One target's rows of the state."""

    row: int
    motion: np.ndarray
    filter: np.ndarray
    first_filter: np.ndarray
    colours: np.ndarray
    thumbnail: np.ndarray
    levels: tuple[float, float, float]


@bare_inline
def target_at(state: State, tuning: Tuning, row: int) -> Target:
    motion, filters = state.motion[row], state.filters[row]
    levels = np.float64(motion[LOW]), np.float64(motion[GAIN]), tuning.headroom
    return Target(row, motion, filters[0], filters[1], state.colours[row], state.thumbnails[row], levels)


@bare_inline
def pair_at(motion: np.ndarray, column: int) -> Pair:
    return np.float64(motion[column]), np.float64(motion[column + 1])


@bare_inline
def heading_of(motion: np.ndarray) -> Pair:
    return np.float64(motion[X] + motion[VX]), np.float64(motion[Y] + motion[VY])


@bare_inline
def vertex(before: float, middle: float, after: float, damping: float) -> float:
    """Where the parabola through three values peaks, from -1 to 1."""
    return min(max((after - before) / (2 * (max(2 * middle - before - after, 0.0) + damping)), -1.0), 1.0)


@bare_inline
def span(offset: float, reach: float, pitch: float, count: int) -> tuple[int, int]:
    """The places along a side of a map that lie within `reach` of `offset` from its middle."""
    middle = offset / pitch + (count - 1) / 2
    return max(math.ceil(middle - reach / pitch), 0), min(math.floor(middle + reach / pitch) + 1, count)


@bare_inline
def match(work: Scratch, tuning: Tuning, peak: int) -> float:
    return max(work.response[peak], 0.0) ** tuning.filter_weight * work.blurred[peak] ** (
        1 - tuning.filter_weight
    )


@bare_inline
def channel_means(cells: np.ndarray, side: int) -> Any:
    total = simd.splat(np.float32(0), CHANNELS)
    for i in range(0, side * side * CHANNELS, CHANNELS):
        total += simd.load(cells, i, CHANNELS)
    return total * (1 / (side * side))


@bare_fused
def share_colours(work: Scratch, target: Target, tuning: Tuning) -> None:
    for i in range(BINS):
        own = target.colours[i, 0]
        work.shares[i] = own / (own + target.colours[i, 1] + np.float32(tuning.rare_colour))


@bare_fused
def describe_box(
    frame: Frame, work: Scratch, target: Target, tables: Tables, tuning: Tuning, box: Box, count: int
) -> Pair:
    """Describe the grid, into `cells`, or the filter's share of it, into `small`. Gives a cell's size."""
    x, y, width, height = box
    margin = tuning.context * math.sqrt(width * height) + tuning.padding
    across, down, side = (width + margin) / FILTER, (height + margin) / FILTER, count * CELL + 2
    sample(frame, work, target.levels, (x, y), (across / CELL, down / CELL), (side, side))
    describe(work, tables, tuning, count, work.cells[:] if count == GRID else work.small[:])
    return across, down


@bare_fused
def look(frame: Frame, work: Scratch, target: Target, tables: Tables, tuning: Tuning, centre: Pair) -> Pair:
    """Fill in the filter's `response` and the `blurred` back-projection. Gives a cell's size."""
    pitch = describe_box(
        frame, work, target, tables, tuning, centre + pair_at(target.motion, WIDTH), np.int64(GRID)
    )
    mean = channel_means(work.cells[:], np.int64(GRID))
    for i in range(0, GRID * GRID * CHANNELS, CHANNELS):
        simd.store(work.cells, i, simd.load(work.cells, i, CHANNELS) - mean)
    respond(work, target.filter, work.response[:])
    for y in range(SHIFTS):
        blurred = simd.splat(np.float32(0), SHIFTS)
        for j in range(FILTER):
            for i in range(FILTER):
                weight = tables.window[j] * tables.window[i]
                blurred += simd.load(work.likeness, (y + j) * GRID + i, SHIFTS) * weight
        simd.store(work.blurred, y * SHIFTS, blurred)
    return pitch


@bare_inline
def respond(work: Scratch, kernel: np.ndarray, out: np.ndarray) -> None:
    correlate(
        work.cells[:], kernel, out, np.int64(FILTER), np.int64(CHANNELS), (np.int64(SHIFTS), np.int64(SHIFTS))
    )
