"""Each bandwidth has bins of its own, even in the transformed coordinate, counted from running totals."""

import math
from typing import Any

import numpy as np

from gpushift.backend.jit import inline, jit

_MIN_CELLS, _MAX_CELLS = 8, 2048
_WIDTHS = (1.5 * 2**0.5, 1.5)  # In cells. The cells then halve.
_RADIUS = 7  # In cells: over three deviations.
_TAPS = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / np.array(_WIDTHS)[:, None]) ** 2)
_TAPS /= _TAPS.sum(axis=1, keepdims=True)


@inline
def _bin(values: Any, totals: Any, ends: Any, center: float, scale: float, cells: int, bins: Any) -> float:
    """Fill in each cell's weight, own weight and length. Returns the cells' transformed length."""
    first = math.asinh((ends[0] - center) / scale)
    step = (math.asinh((ends[1] - center) / scale) - first) / cells
    growth, power, edge, start = math.exp(step), math.exp(first), ends[0] - center, 0
    for cell in range(cells):
        power *= growth
        next_edge = scale * (power - 1 / power) / 2
        stop, left = start, len(values) - start
        while left > 1:  # A binary search without branches.
            half = left // 2
            stop += half * (values[np.uint64(stop + half - 1)] < center + next_edge)
            left -= half
        stop = len(values) if cell == cells - 1 else stop + (left and values[stop] < center + next_edge)
        weight = totals[0, stop] - totals[0, start]
        bins[0, _RADIUS + cell] = weight
        bins[1, cell] = (totals[1, stop] - totals[1, start]) / weight if weight > 0 else 0.0
        bins[2, cell] = next_edge - edge
        edge, start = next_edge, stop
    for cell in range(_RADIUS):
        bins[0, _RADIUS + cells + cell] = 0
    return step * scale


@inline
def _score(bins: Any, cells: int, taps: Any, floor: float) -> tuple[float, float, float]:
    """The log likelihood, and what reflection at the low and at the high end adds to it."""
    total, low, high = 0.0, 0.0, 0.0
    for cell in range(cells):
        weight, own = bins[0, _RADIUS + cell], bins[1, cell]
        if weight <= 0:
            continue
        height = -own * taps[_RADIUS]
        for tap in range(2 * _RADIUS + 1):
            height += taps[tap] * bins[0, np.uint64(cell + tap)]
        height = max(height, 0.0) + floor
        total += weight * math.log(height / bins[2, cell])
        for side in range(2):
            depth, image = cells - 1 - cell if side else cell, 0.0
            for other in range(_RADIUS - depth):
                mass = bins[0, _RADIUS + (cells - 1 - other if side else other)] - own * (other == depth)
                image += mass * taps[_RADIUS + depth + other + 1]
            if image > 0:
                gain = weight * math.log1p(image / height)
                low, high = low + gain * (1 - side), high + gain * side
    return total, low, high


@jit(fastmath={"reassoc", "contract"})
def score_transforms(
    values: Any,
    totals: Any,
    low: float,
    high: float,
    candidates: Any,
    min_width: float,
    floor: float,
    scores: Any,
    widths: Any,
) -> None:
    bins = np.zeros((3, _MAX_CELLS + 2 * _RADIUS))
    for index in range(len(candidates)):
        cells, is_rising = _MIN_CELLS, True
        while is_rising and cells <= _MAX_CELLS:
            step = _bin(values, totals, (low, high), candidates[index, 0], candidates[index, 1], cells, bins)
            is_rising = False
            for level in range(len(_WIDTHS)):
                width = _WIDTHS[level] * step
                if width < min_width and scores[index, 0] > -np.inf:
                    break
                plain, at_low, at_high = _score(bins, cells, _TAPS[level], floor / cells)
                is_rising |= plain > scores[index, 0]
                for ends in range(4):
                    score = plain + at_low * (ends & 1) + at_high * (ends >> 1)
                    if score > scores[index, ends]:
                        scores[index, ends], widths[index, ends] = score, width
            cells *= 2


@jit
def find_spacings(distinct: Any, counts: Any, out: Any) -> None:
    for index in range(len(distinct)):
        for direction in (-1, 1):
            other = index + direction
            while 0 <= other < len(distinct) and 2 * counts[other] < counts[index]:
                other += direction
            if 0 <= other < len(distinct):
                out[index] = min(out[index], abs(distinct[other] - distinct[index]))
