"""One axis's transform and edges, by leave-one-out likelihood (after Wand, Marron and Ruppert 1991).

The candidates are x itself and asinh((x − c) / s), with c at either end of the data or at its median. Each
may reflect at either end. Parameters are charged for as in Schwarz's criterion.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpushift.density.subsample import MAX_DISTINCT_FRACTION, MIN_DISTINCT_VALUES, Subsample, count_beside
from gpushift.density.transform import IDENTITY, AxisTransform
from gpushift.ops.held_out import find_spacings, score_transforms

# In units of log n, what a transform, an edge, and an edge at 0 must add to the log likelihood. An edge in
# the wrong place does more harm than a transform, and 0 needs no estimate.
_TRANSFORM_COST, _EDGE_COST, _ZERO_EDGE_COST = 0.5, 0.75, 0.2
_MIN_GAIN = 0.003  # In nats a point, more for a transform: the noise of scoring on bins.
_SCALE_RATIO, _MAX_SCALES = 3.0, 7  # Between the scales that are tried about one center.
_LINEAR_SCALE = 1e3  # In ranges of the data: asinh is then x itself.
_MIN_SCALE = 1e-9  # Of the greatest.
_TAIL, _TAIL_ROWS = 0.02, 3.5  # The least scale about an end holds this much of the weight, and these rows.
_EDGE_ROWS = 8  # Their mean spacing is the gap that is expected beyond the last of them.
_MIN_ROWS_FOR_EDGES = 20  # Among fewer, any end looks like an edge.
_ZERO_GAPS = 6  # An edge that is within this many such gaps of 0 is at 0.
_MIN_WIDTH = 0.7  # Of a kernel, in rounding steps. It hides them.


class _Line(NamedTuple):
    """An axis's sorted values, with rounded ones spread over their step."""

    values: np.ndarray
    weights: np.ndarray  # In units of independent points.
    own_weights: np.ndarray  # What is left out to predict each value.

    def quantiles(self, probabilities: list[float]) -> list[float]:
        running = self.weights.cumsum()
        return self.values[running.searchsorted(np.multiply(probabilities, running[-1]))].tolist()


class AxisChoice(NamedTuple):
    best: AxisTransform
    candidates: list[AxisTransform]  # All that were tried, without edges.
    bandwidth: float | None = None  # The most likely for all the data, if that has many ties.


def choose_axis_transform(
    subsample: Subsample, axis: int, span: tuple[float, float], *, finds_edges: bool, needs_asinh: bool
) -> AxisChoice:
    """`span` is the least and the greatest value in all the data."""
    values, weights = subsample.sorted_inliers(axis)
    ties = subsample.value_counts[axis]
    if len(values if ties is None else ties[0]) < MIN_DISTINCT_VALUES or values[0] == values[-1]:
        scale = float(subsample.robust_deviation[axis]) or 1.0
        best = AxisTransform("asinh", float(subsample.median[axis]), scale) if needs_asinh else IDENTITY
        return AxisChoice(best, [best])
    is_tied = ties is not None and len(ties[0]) <= MAX_DISTINCT_FRACTION * len(subsample.rows)
    step = _estimate_step(*ties) if ties and is_tied else 0.0
    bin_step = float(np.broadcast_to(subsample.bin_step, subsample.rows.shape[1:])[axis])
    weights = weights * (weights.sum() / (weights @ weights))
    line = _Line(values, weights, weights) if ties is None else _spread_ties(values, weights, step)
    fraction = min(len(values) / subsample.effective_size, 1)
    low, low_pile = _locate_edge(values, span[0], max(step, bin_step), fraction)
    high, high_pile = _locate_edge(-values[::-1], -span[1], max(step, bin_step), fraction)
    ends = float(line.values[0]), float(line.values[-1])
    candidates = _list_candidates(line, ends, max(step, bin_step))
    size = line.weights.sum()
    scores, widths = score_transforms(*line, ends, candidates, _MIN_WIDTH * step, 1 / size)

    cost = math.log(size)
    scores[1:] -= _TRANSFORM_COST * cost + _MIN_GAIN * size
    scores[0] -= math.inf if needs_asinh else 0
    for edge, is_pile, columns in ((low, low_pile, [1, 3]), (high, high_pile, [2, 3])):
        if not finds_edges or len(values) < _MIN_ROWS_FOR_EDGES or math.isinf(edge):
            scores[:, columns] = -math.inf
        elif is_pile:  # A kernel's worth of a point mass would spill over.
            scores[:, [column for column in range(4) if column not in columns]] = -math.inf
        else:
            scores[:, columns] -= (_EDGE_COST if edge else _ZERO_EDGE_COST) * cost
    row, column = divmod(int(scores.argmax()), 4)
    tried = [IDENTITY] + [AxisTransform("asinh", *pair) for pair in candidates[1:].tolist()]
    edges = low if column & 1 else -math.inf, 0.0 - high if column & 2 else math.inf
    width = max(widths[row, column] * fraction ** (1 / 5), _MIN_WIDTH * step, bin_step)
    return AxisChoice(
        replace(tried[row], low=edges[0], high=edges[1]), tried, float(width) if is_tied else None
    )


def _estimate_step(distinct: np.ndarray, counts: np.ndarray) -> float:
    """The rounding of a typical row. Among heaps of round numbers, that is the spacing of the heaps."""
    spacings = find_spacings(distinct, counts)
    spacings = np.sort(spacings.repeat(counts * np.isfinite(spacings)))
    return float(spacings[len(spacings) // 2])


def _spread_ties(values: np.ndarray, weights: np.ndarray, step: float) -> _Line:
    """Copies of a value predict each other, so they count only up to twice those of a neighbor, and one."""
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    counts, distinct = np.diff(starts), values[starts[:-1]]
    beside = count_beside(distinct, counts, step)
    ranks = np.arange(0.5, len(values)) - starts[:-1].repeat(counts)
    spread = values + (ranks / counts.repeat(counts) - 0.5) * step
    kept = weights * np.minimum((2 * beside + 1) / counts, 1).repeat(counts)
    order = np.argsort(spread, kind="stable")
    return _Line(spread[order], kept[order], weights[order])


def _locate_edge(values: np.ndarray, least: float, step: float, fraction: float) -> tuple[float, bool]:
    """Where a low edge would be, or −inf if the data goes on past it, and whether points pile up on it.

    The sorted values are this `fraction` of the data, whose least value is `least`.
    """
    rows = min(_EDGE_ROWS, len(values) - 1)
    first, gap = float(values[0]), float(values[rows] - values[0]) / rows
    if least < first - step - rows * gap:
        return -math.inf, False
    edge = min(least, first) - step / 2 - gap * fraction
    is_at_zero = first >= 0 and -step <= least <= _ZERO_GAPS * (least - edge)
    count, following = (values.searchsorted(first + steps * step, "right") for steps in (0, 1.5))
    return 0.0 if is_at_zero else edge, bool(count - 2 * (following - count) >= _EDGE_ROWS)


def _list_candidates(line: _Line, ends: tuple[float, float], step: float) -> np.ndarray:
    """Rows of (center, scale). The first stands for x itself."""
    tail = min(max(_TAIL, _TAIL_ROWS / line.weights.sum()), 0.5)
    first, low, lower, median, upper, high, last = line.quantiles([tail, 0.1, 0.25, 0.5, 0.75, 0.9, 1 - tail])
    found = [(median, _LINEAR_SCALE * (ends[1] - ends[0]))]
    for center, greatest, least in (
        (ends[0], high - ends[0], first - ends[0]),
        (ends[1], ends[1] - low, ends[1] - last),
        (median, high - low, (upper - lower) / 4),
    ):
        if greatest > 0:
            ratio = min(max(least, step, _MIN_SCALE * greatest) / greatest, 1)
            count = min(int(-math.log(ratio, _SCALE_RATIO)) + 2, _MAX_SCALES)
            found += [(center, greatest * ratio ** (index / (count - 1))) for index in range(count)]
    return np.array(found)
