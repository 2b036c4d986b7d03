"""How much each border deserves to stay, in levels of an 8-bit photo."""

import math

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline_no_alloc, jit

SIZE_EXPONENT = 3 / 8  # Of the regions' area, in the cost.

# Columns of a region's sums, after which come its colours. The grain is the finest gradient.
AREA, PERIMETER, _SPREAD, _RELIEF, _GRAIN = np.arange(5)  # Python's own integers would each compile `_fact`.
_LOOKS = 5  # A region's traits begin likewise. From this column they hold its texture and mean colours.
# A batch of borders is gathered on a stage, with a row for each of the first five traits, and these.
_OTHER_AREA, _LENGTH, _EDGE, _STEP, _ROUGHER, _CONTRAST = np.arange(5, 11)

_LANES = 8
_BATCH = 128


def blank_traits(sums: np.ndarray) -> np.ndarray:
    """Looks are compared four at a time, so zeros fill them up."""
    looks = sums.shape[1] - _GRAIN
    return np.zeros((len(sums), _LOOKS + looks + -looks % 4), np.float32)


def offers(
    traits: np.ndarray, borders: np.ndarray, scales: tuple[float, float], areas: tuple[float, float]
) -> np.ndarray:
    """For each border, the bits of its float32 cost above its row, so that offers sort by cost.

    Regions below the first of the `areas` go sooner, and merges that pass the second soon grow dear.
    """
    found = np.empty(len(borders), np.int64)
    _price(traits, borders, scales, areas, np.ones((_CONTRAST + 1, _BATCH), np.float32), found)
    return found


def offer_at(cost: float) -> int:
    """The least offer of this cost."""
    return int(np.float32(min(cost, 3e38)).view(np.int32)) << 32


@jit(_nrt=False)
def describe(sums, traits, changed):  # type: ignore[no-untyped-def]
    """Turn sums into what the cost compares. The spread is that of the fragments' mean colours."""
    for turn in range(len(changed)):
        region = np.uintp(changed[turn])
        area, perimeter = sums[region, AREA], sums[region, PERIMETER]
        share = 1 / area
        variance = sums[region, _SPREAD] * share
        relief, grain = sums[region, _RELIEF] * share, sums[region, _GRAIN] * share
        for column in range(_GRAIN + 1, sums.shape[1]):
            mean = sums[region, np.uintp(column)] * share
            traits[region, np.uintp(column + 1)] = mean
            variance -= mean * mean
        # Three kinds of region may be no thing, but a slope between things.
        is_strip = area < 1.25 * perimeter
        is_rim = (perimeter * perimeter > 30 * area) & (relief > 1.6)
        is_ramp = variance > 0.01 * grain * grain * area
        traits[region, AREA], traits[region, PERIMETER] = area, perimeter
        traits[region, _SPREAD] = area * math.sqrt(abs(variance))  # Rounding can leave it just below 0.
        traits[region, _RELIEF] = relief * (is_strip | is_rim | is_ramp)
        traits[region, _GRAIN] = -grain if is_strip else grain  # No step is sharp beside a strip.
        traits[region, _LOOKS] = 60 * math.log(grain + 1.3)


@inline_no_alloc
def _fact(stage, row, at):  # type: ignore[no-untyped-def]
    return simd.load(stage, row * _BATCH + at, _LANES)


@inline_no_alloc
def _cost(stage, at, areas):  # type: ignore[no-untyped-def]
    """The costs of a vector of the borders on the stage."""
    a, b, length = _fact(stage, AREA, at), _fact(stage, _OTHER_AREA, at), _fact(stage, _LENGTH, at)
    relief, step = _fact(stage, _EDGE, at) / length, _fact(stage, _STEP, at) / length
    # A crisp step between smooth regions counts even if their means agree, as on a gradient.
    crispness = 4 * (step - 8 * _fact(stage, _ROUGHER, at))
    contrast = simd.maximum(simd.sqrt(_fact(stage, _CONTRAST, at)) + 5, crispness)
    # The floor fades out with the step, so that a cell's wall across a flat area costs next to nothing.
    ridge = relief + 0.1
    edge = ridge * ridge * ridge * (step + simd.minimum(4 * step + 0.001, 2))
    spread = _fact(stage, _SPREAD, at) / (a + b) + 2
    enclosure = length / _fact(stage, PERIMETER, at)
    area = a * b / (a + b)
    size = simd.sqrt(simd.sqrt(area))
    size *= simd.sqrt(size) * simd.minimum(area * (1 / areas[0]), 1)
    # The side of a slope is no border, unless it is steeper than the slope's inside, smoothed or not.
    steeper = ((relief + 1e-6) / _fact(stage, _RELIEF, at) - 1) / 0.15
    sharper = (step + 1e-6) / _fact(stage, _GRAIN, at) - 1.5
    solidity = simd.minimum(simd.maximum(simd.maximum(sharper, steeper), 0.02), 1)
    cost = contrast * edge * size * solidity * solidity / simd.sqrt(spread * enclosure)
    bulk = (a + b) * (1 / areas[1])
    return cost * (1 + bulk * bulk * bulk * bulk)


@jit(_nrt=False)
def _price(traits, borders, scales, areas, stage, offers):  # type: ignore[no-untyped-def]
    width = np.uintp(traits.shape[1])
    for start in range(0, len(borders), _BATCH):
        count = np.uintp(min(_BATCH, len(borders) - start))
        for k in range(count):
            border = np.uintp(start) + k
            first, second = np.uint32(borders[border, 0] >> 32), np.uint32(borders[border, 0])
            squares = simd.splat(np.float32(0), 4)
            for column in range(_LOOKS, traits.shape[1], 4):
                apart = simd.load(traits, first * width + column, 4) - simd.load(
                    traits, second * width + column, 4
                )
                squares += apart * apart
            slope = first if traits[first, _RELIEF] > traits[second, _RELIEF] else second
            stage[AREA, k], stage[_OTHER_AREA, k] = traits[first, AREA], traits[second, AREA]
            stage[PERIMETER, k] = min(traits[first, PERIMETER], traits[second, PERIMETER])
            stage[_SPREAD, k] = traits[first, _SPREAD] + traits[second, _SPREAD]
            stage[_RELIEF, k], stage[_GRAIN, k] = traits[slope, _RELIEF], traits[slope, _GRAIN]
            stage[_ROUGHER, k] = max(abs(traits[first, _GRAIN]), abs(traits[second, _GRAIN]))
            stage[_LENGTH, k], stage[_CONTRAST, k] = borders[border, 1], simd.total(squares)
            stage[_EDGE, k], stage[_STEP, k] = borders[border, 2] * scales[0], borders[border, 3] * scales[1]
        for at in range(0, count, _LANES):
            simd.store(stage, at, _cost(stage, at, areas))
        for k in range(count):
            offers[np.uintp(start) + k] = np.int64(
                np.float32(stage[0, k]).view(np.int32)
            ) << 32 | start + np.intp(k)
