"""A few thousand rows that stand for all the data, and their statistics: outliers, spread and ties."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, detach, move_like, namespace, running_sum, to_host, widest_float
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array, library
from gpushift.core.points import choose_weight_unit, divide_weights
from gpushift.core.source import ArraySource, PointSource, add_all
from gpushift.density.domain import Box

_SUBSAMPLE_ROWS = 4096  # Quartiles are then good to 2% of a deviation. Up to twice as many are all kept.
_WEIGHTS_PER_CHUNK = 1 << 16
_MAX_TOTAL_COUNT = 2.0**53  # Up to here float64 holds every whole number.
# A value is an outlier if it lies this many widths beyond the interval that leaves out this tail at each end.
_OUTLIER_TAILS, _OUTLIER_WIDTHS = (0.005, 0.02, 0.1), np.array([3.0, 10.0, 50.0])
# Those quantiles average over at most 1 / this of the weight, or a dominant point would hold them all.
_OUTLIER_MIN_SIZE = 1000
_IQR_OF_NORMAL = 1.349
MIN_SIZE_FOR_QUARTILES = 1.99  # With less than two points' worth of weight, both fall on the heaviest.
# An axis with fewer distinct values holds categories, which are neither atoms nor repeats.
MIN_DISTINCT_VALUES = 8
_ATOM_RATIO, _MIN_ATOM_ROWS = 8, 20  # An atom is this many times as common as the values beside it.
_MAX_ATOMS = 3  # More are heaps of rounded values.
# Rounded values are neighbors if they are a step apart to this tolerance. By chance, some in a hundred are.
_STEP_TOLERANCE, _MIN_LATTICE_FRACTION = 0.01, 0.25
MAX_DISTINCT_FRACTION = 0.9  # Of the rows, for an axis to count as rounded.
# Uniform picks stand for weighted data if they estimate its total within the first fraction, and no row
# holds more than the second of it, nor any pick more than the third.
_MAX_TOTAL_ERROR, _MAX_ROW_FRACTION, _MAX_PICK_FRACTION = 0.1, 1 / 1000, 1 / 50


@dataclass(frozen=True)
class Subsample:
    rows: np.ndarray  # (k, d) float64. A row is taken twice only if its weight is a count.
    weights: np.ndarray  # Positive, and in sum an estimate of `total_weight`.
    total_weight: float  # Σ w of all the data.
    weight_norm: float  # √(Σ w²) of all the data. A count stands for that many weights of 1.
    bin_step: np.ndarray | float = 0.0  # Of the lattice, if the data is only known on one.
    may_repeat: bool = True  # False where ties are known to come from rounding alone.

    @property
    def effective_size(self) -> float:
        """Kish's effective number of points, which is n for equal weights."""
        return (self.total_weight / self.weight_norm) ** 2

    @cached_property
    def is_complete(self) -> bool:
        """Whether the rows are all the data. If some were left out, the others' weights were raised."""
        relative = self.weights / self.weight_norm
        return math.isclose(np.einsum("k,k", relative, relative), 1, rel_tol=1e-9)

    def merge(self, other: "Subsample") -> "Subsample":
        rows, weights = _priority_sample(np.r_[self.rows, other.rows], np.r_[self.weights, other.weights])
        total = self.total_weight + other.total_weight
        return Subsample(rows, weights, total, math.hypot(self.weight_norm, other.weight_norm))

    def marginal(self, axes: list[int]) -> "Subsample":
        bin_step = np.broadcast_to(self.bin_step, self.rows.shape[1:])[axes]
        return replace(self, rows=self.rows[:, axes], bin_step=bin_step)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Each axis's values in order, and the cumulative fraction of the weight unless all are equal."""
        columns = np.ascontiguousarray(self.rows.T)
        if self.weights.min() == self.weights.max():
            return np.sort(columns), None
        order = np.argsort(columns)
        return np.take_along_axis(columns, order, 1), np.cumsum(self.weights[order], 1) / self.weights.sum()

    def quantiles(self, probabilities: list[float], min_size: float = 1) -> np.ndarray:
        """An array of shape (len(probabilities), d). With equal weights it is R's type 7."""
        values, cumulative = self._sorted
        if cumulative is not None:
            size = max(1 / np.sum((self.weights / self.weights.sum()) ** 2), min_size)
            return np.array([weighted_quantile(values, cumulative, p, size) for p in probabilities])
        ranks, fractions = _locate_quantiles(tuple(probabilities), len(self.rows))
        below, above = values.T[ranks]
        return below + fractions * (above - below)

    @property
    def median(self) -> np.ndarray:
        return self.quantiles([0.5])[0]

    def extent(self, low: np.ndarray, high: np.ndarray) -> Box:
        """As `binning.extent`, among the rows."""
        ends = []
        for column, floor, ceiling in zip(self._sorted[0], low, high, strict=True):
            first, stop = column.searchsorted(floor), column.searchsorted(ceiling, "right")
            ends.append((column[first], column[stop - 1]) if first < stop else (math.inf, -math.inf))
        return tuple(np.array(ends).T)

    @cached_property
    def outlier_bounds(self) -> Box:
        return find_outlier_bounds(partial(self.quantiles, min_size=_OUTLIER_MIN_SIZE))

    @cached_property
    def inliers(self) -> "Subsample":
        (low, high), values = self.outlier_bounds, self._sorted[0]
        if all(low <= values[:, 0]) and all(values[:, -1] <= high):
            return self
        columns = np.ascontiguousarray(self.rows.T)
        kept = ((columns >= low[:, None]) & (columns <= high[:, None])).all(axis=0)
        if not kept.any():
            return self
        return replace(self, rows=self.rows[kept], weights=self.weights[kept])

    def sorted_inliers(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """One axis's values in order, without its own outliers, and their weights."""
        (values, cumulative), (low, high) = self._sorted, self.outlier_bounds
        kept = slice(values[axis].searchsorted(low[axis]), values[axis].searchsorted(high[axis], "right"))
        weights = self.weights if cumulative is None else np.diff(cumulative[axis], prepend=0)
        return values[axis, kept], weights[kept]

    def draw_rows(self, max_rows: int) -> np.ndarray:
        """Rows in proportion to their weight and in a random order, which their own order does not change."""
        count = min(len(self.rows), round(self.effective_size), max_rows)
        order = np.argsort(self.rows[:, 0])
        running = self.weights[order].cumsum()
        picks = running.searchsorted((_shuffle_range(count) + 0.5) * (running[-1] / count))
        return self.rows.take(order[picks], axis=0)

    @cached_property
    def centered_inliers(self) -> tuple[np.ndarray, np.ndarray]:
        """The inliers as (d, k) offsets from their mean, and their weights, which sum to 1."""
        columns, weights = np.ascontiguousarray(self.inliers.rows.T), self.inliers.weights
        weights = weights / weights.sum()
        return columns - np.einsum("dk,k->d", columns, weights)[:, None], weights

    @cached_property
    def deviation(self) -> np.ndarray:
        """The inliers' standard deviation."""
        offsets, weights = self.centered_inliers
        return np.sqrt(np.einsum("dk,dk,k->d", offsets, offsets, weights) / max(1 - np.sum(weights**2), 1e-9))

    @cached_property
    def robust_deviation(self) -> np.ndarray:
        """The lesser of `deviation` and the interquartile range's estimate of it, where that is not 0."""
        low, high = self.quantiles([0.25, 0.75])
        is_usable = (high > low) & (self.effective_size > MIN_SIZE_FOR_QUARTILES)
        return np.where(is_usable, np.minimum(self.deviation, (high - low) / _IQR_OF_NORMAL), self.deviation)

    @cached_property
    def value_counts(self) -> list[tuple[np.ndarray, np.ndarray] | None]:
        """For each axis that has ties, its distinct values and their counts."""
        found: list[tuple[np.ndarray, np.ndarray] | None] = []
        for values in self._sorted[0]:
            is_new = values[1:] != values[:-1]
            starts = None if is_new.all() else np.flatnonzero(np.r_[True, is_new, True])
            found.append(None if starts is None else (values[starts[:-1]], np.diff(starts)))
        return found

    @cached_property
    def atoms(self) -> list[np.ndarray]:
        """Each axis's point masses: values far more common than their neighbors, as 0 is in rainfall."""
        found = []
        for ties in self.value_counts:
            if ties is None or len(ties[0]) < MIN_DISTINCT_VALUES:
                found.append(np.empty(0))
                continue
            counts = np.r_[1, ties[1], 1]
            beside = np.maximum(counts[:-2], counts[2:])
            needed = np.maximum(_ATOM_RATIO * beside, min(_MIN_ATOM_ROWS, len(self.rows) / 4))
            found.append(ties[0][ties[1] >= needed])
        return found

    @cached_property
    def rounding_step(self) -> np.ndarray:
        """The step to which each axis was rounded or binned, or 0."""
        steps = []
        for ties, atoms in zip(self.value_counts, self.atoms, strict=True):
            is_rounded = ties is not None and 1 < len(ties[0]) <= MAX_DISTINCT_FRACTION * len(self.rows)
            values = atoms if len(atoms) > _MAX_ATOMS else ties[0] if ties and is_rounded else None
            steps.append(0.0 if values is None else np.median(np.diff(values)))
        return np.maximum(steps, self.bin_step)

    @property
    def is_rounded(self) -> bool:
        """Whether, on every axis, many of the rows are exactly one rounding step from another value."""
        for ties, step in zip(self.value_counts, self.rounding_step, strict=True):
            if ties is None or not count_beside(*ties, step).any():
                return False
        return True

    @cached_property
    def tie_rate(self) -> float:
        """The probability that two different rows hold the same point."""
        if not self.may_repeat or any(ties is None for ties in self.value_counts):
            return 0.0
        rows = self.rows[np.lexsort(self.rows.T)]
        counts = np.diff(np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1), True]))
        if len(counts) < MIN_DISTINCT_VALUES:
            return 0.0
        return float(np.sum(counts * (counts - 1)) / len(rows) / (len(rows) - 1))


@lru_cache(64)
def _locate_quantiles(probabilities: tuple[float, ...], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ranks below and above each, and how far between them it lies."""
    fractions, below = np.modf(np.multiply(probabilities, count - 1))
    return np.minimum([below, below + 1], count - 1).astype(np.intp), fractions[:, None]


@lru_cache(8)
def _shuffle_range(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def count_beside(distinct: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """For sorted values, the greater count of the two that are a step away, or 0 if few have any."""
    beside, tolerance = np.zeros(len(counts)), _STEP_TOLERANCE * step
    for offset in (-step, step):
        at = np.minimum(distinct.searchsorted(distinct + offset - tolerance), len(counts) - 1)
        beside = np.maximum(beside, counts[at] * (abs(distinct[at] - distinct - offset) < tolerance))
    return beside * (counts @ (beside > 0) >= _MIN_LATTICE_FRACTION * counts.sum())


def find_outlier_bounds(quantiles: Callable[[list[float]], np.ndarray]) -> Box:
    """The interval outside which values are outliers. `quantiles` gives one row for each probability."""
    ends = quantiles([*_OUTLIER_TAILS, *(1 - tail for tail in _OUTLIER_TAILS)])
    low, high = ends[: len(_OUTLIER_TAILS)], ends[len(_OUTLIER_TAILS) :]
    margin = np.where(high > low, ((high - low).T * _OUTLIER_WIDTHS).T, np.inf)
    return (low - margin).max(axis=0), (high + margin).min(axis=0)


def weighted_quantile(values: Array, cumulative: Array, probability: float, size: Array) -> Array:
    """R's type 7 for weights (Akinshin 2023): the mean of the sorted values over one point's worth of weight.

    `cumulative` is the running fraction of the weight along the last axis, and `size` the effective size.
    """
    xp = namespace(values)
    covered = xp.clip(cumulative * size - (size - 1) * probability, 0.0, 1.0)
    return values[..., 0] + xp.sum((1 - covered[..., :-1]) * (values[..., 1:] - values[..., :-1]), axis=-1)


class _Picks(NamedTuple):
    """Rows picked from some parts, and the statistics of all the weights of those parts."""

    rows: np.ndarray
    weights: np.ndarray
    largest: float
    total: float
    norm: float
    counts: dict[int, float] | None  # By first row, each part's total, if all weights are whole numbers.


def draw_subsample(source: PointSource) -> Subsample:
    """Uniform random rows, the same however the source is split, or by priority if a few rows are heavy."""
    picks, count = _pick_rows(source.count), source.count
    if isinstance(source, ArraySource) and not source.is_weighted:  # Small calls feel the cost of a pass.
        rows = np.array(
            to_host(source.read(slice(None) if len(picks) == count else picks)[0]), np.float64
        )  # synchronize
        if not np.isfinite(rows).all():
            source.check()
        return Subsample(rows, np.full(len(rows), count / len(rows)), count, math.sqrt(count))
    found = source.fold_parts(_read_picks, _join_picks, source.split_rows(picks))
    if not np.isfinite(found.rows).all():
        source.check()
    weights = found.weights * (source.count / len(picks))
    if not source.is_weighted:
        return Subsample(found.rows, weights, source.count, math.sqrt(source.count))
    if found.counts is not None and found.total < _MAX_TOTAL_COUNT:
        return _draw_repeated_rows(source, found.counts)
    is_representative = (
        abs(weights.sum() / found.total - 1) < _MAX_TOTAL_ERROR
        and found.largest < _MAX_ROW_FRACTION * found.total
        and weights.max() < _MAX_PICK_FRACTION * found.total
    )
    if is_representative or len(picks) == source.count:
        return Subsample(found.rows[weights > 0], weights[weights > 0], found.total, found.norm)
    heavy = source.fold_parts(_sample_by_priority, partial(reduce, Subsample.merge))
    if not np.isfinite(heavy.rows).all():
        source.check()
    return replace(heavy, total_weight=found.total, weight_norm=found.norm)


def _draw_repeated_rows(source: PointSource, totals: dict[int, float]) -> Subsample:
    """The subsample that the data would have with each row repeated as often as its weight says."""
    starts = sorted(totals)
    *offsets, total = np.cumsum([0] + [round(totals[start]) for start in starts]).tolist()
    picks = _pick_rows(total)
    read = partial(_read_repeated_rows, picks=picks, offsets=dict(zip(starts, offsets, strict=True)))
    rows = np.concatenate(source.fold_parts(read, add_all))
    if not np.isfinite(rows).all():
        source.check()
    return Subsample(rows, np.full(len(picks), total / len(picks)), total, math.sqrt(total))


def _read_repeated_rows(part: ArraySource, picks: np.ndarray, offsets: dict[int, int]) -> list[np.ndarray]:
    assert part.weights is not None
    xp, start, rows = namespace(part.weights), float(offsets[part.first_row]), []
    for span in iter_slices(part.count, chunk_size(_WEIGHTS_PER_CHUNK, part.weights)):
        running = running_sum(cast(detach(part.weights[span]), widest_float(part.weights)))
        stop = start + float(running[-1])  # synchronize
        wanted = move_like(picks[picks.searchsorted(start) : picks.searchsorted(stop)] - start, running)
        rows.append(
            xp.clip(xp.searchsorted(running, wanted, side="right"), None, running.shape[0] - 1) + span.start
        )
        start = stop
    return [_to_host_float64(part.read(xp.concat(rows))[0])]


@lru_cache(8)
def _pick_rows(count: int) -> np.ndarray:
    """In order and without repeats."""
    if count <= 2 * _SUBSAMPLE_ROWS:
        return np.arange(count)
    rows = (_draw_sorted_fractions() * count).astype(np.int64)
    return rows[np.diff(rows, prepend=-1) > 0]


@cache
def _draw_sorted_fractions() -> np.ndarray:
    return np.sort(np.random.default_rng(0).random(_SUBSAMPLE_ROWS))


def _to_host_float64(array: Array) -> np.ndarray:
    return to_host(array).astype(np.float64, copy=False)  # synchronize


def _read_picks(part: ArraySource, picks: np.ndarray) -> _Picks:
    rows, picked_weights = part.read(picks)
    if part.weights is None:
        ones, counts = np.ones(len(picks)), {part.first_row: float(part.count)}
        return _Picks(_to_host_float64(rows), ones, 1.0, part.count, math.sqrt(part.count), counts)
    xp, weights = namespace(part.weights), detach(part.weights)
    largest = part.largest_weight or float(xp.max(weights))  # synchronize
    unit, total, squares = choose_weight_unit(largest), 0.0, 0.0  # An accumulator's weights are not rescaled.
    picked_weights = _to_host_float64(picked_weights)
    is_whole = unit == 1 and not (picked_weights % 1).any()
    for span in iter_slices(part.count, chunk_size(_WEIGHTS_PER_CHUNK, weights)):
        some = divide_weights(cast(weights[span], widest_float(weights)), unit)
        total = total + xp.sum(some)
        squares = squares + library(some).sum_squares(some)
        is_whole = is_whole and bool(xp.all(xp.floor(some) == some))  # synchronize
    total, norm = float(total) * unit, math.sqrt(float(squares)) * unit  # synchronize
    totals = {part.first_row: total} if is_whole else None
    return _Picks(_to_host_float64(rows), picked_weights, largest, total, norm, totals)


def _join_picks(parts: list[_Picks]) -> _Picks:
    rows, weights, largest, totals, norms, each = zip(*parts, strict=True)
    counts = None if None in each else reduce(operator.or_, each)
    return _Picks(
        np.concatenate(rows), np.concatenate(weights), max(largest), sum(totals), math.hypot(*norms), counts
    )


def _sample_by_priority(part: ArraySource) -> Subsample:
    """Its rows and weights. The caller knows the totals."""
    assert part.weights is not None
    picks, weights = np.arange(0), np.empty(0)
    for span in iter_slices(part.count, chunk_size(_WEIGHTS_PER_CHUNK, part.weights)):
        more = _to_host_float64(part.weights[span])
        picks, weights = _priority_sample(
            np.r_[picks, np.arange(span.start, span.stop)], np.r_[weights, more]
        )
    return Subsample(_to_host_float64(part.read(picks[weights > 0])[0]), weights[weights > 0], 0.0, 0.0)


def _priority_sample(items: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling (Duffield, Lund and Thorup 2007): no repeats, and unbiased weights."""
    if len(weights) <= 2 * _SUBSAMPLE_ROWS:
        return items, weights
    seed = [len(weights), int(weights.min().view(np.uint64)), int(weights.max().view(np.uint64))]
    priority = weights / (1 - np.random.default_rng(seed).random(len(weights)))
    order = np.argpartition(-priority, _SUBSAMPLE_ROWS)
    kept = np.sort(
        order[:_SUBSAMPLE_ROWS]
    )  # A partition's order depends on the CPU, and decides the next draw.
    return items[kept], np.maximum(weights[kept], priority[order[_SUBSAMPLE_ROWS]])
