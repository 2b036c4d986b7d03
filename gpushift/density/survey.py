"""A few thousand rows that stand for all the data, and what they tell: strays, spread and ties."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial

import numpy as np

from gpushift.backend.arrays import cast, detach, namespace, take_rows, to_host, widest_float
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array

_ROWS = 4096
_SCANNED_ROWS = 1 << 16
# A value is a stray if it lies this many widths beyond the interval that leaves out this share at each end.
_TAILS, _WIDTHS = (0.005, 0.02, 0.1), np.array([3.0, 10.0, 50.0])
_IQR_OF_NORMAL = 1.349
MIN_SIZE_FOR_QUARTILES = 1.99  # With less than two points' worth of weight, both fall on the heaviest.


@dataclass(frozen=True)
class Survey:
    rows: np.ndarray  # (k, d) float64, no row taken twice.
    weights: np.ndarray  # Positive, and in sum an estimate of `total`.
    total: float  # The sum of all the data's weights,
    norm: float  # and the root of the sum of their squares.
    grain: np.ndarray | float = 0.0  # The step of the lattice, if the data is only known on one.

    @property
    def size(self) -> float:
        """Kish's effective number of points, which is n for equal weights."""
        return (self.total / self.norm) ** 2

    @property
    def is_complete(self) -> bool:
        """Whether the rows are all the data. If some were left out, the others' weights were raised."""
        return math.isclose(np.linalg.norm(self.weights / self.norm), 1, rel_tol=1e-9)

    def merged(self, other: "Survey") -> "Survey":
        rows, weights = _thinned(np.r_[self.rows, other.rows], np.r_[self.weights, other.weights])
        return Survey(rows, weights, self.total + other.total, math.hypot(self.norm, other.norm))

    def along(self, axes: list[int]) -> "Survey":
        grain = np.broadcast_to(self.grain, self.rows.shape[1:])[axes]
        return replace(self, rows=self.rows[:, axes], grain=grain)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Each axis's values in order, and the running share of the weight unless all are equal."""
        columns = np.ascontiguousarray(self.rows.T)
        if self.weights.min() == self.weights.max():
            return np.sort(columns), None
        order = np.argsort(columns)
        return np.take_along_axis(columns, order, 1), np.cumsum(self.weights[order], 1) / self.weights.sum()

    def quantiles(self, shares: list[float], least_size: float = 1) -> np.ndarray:
        """An array of shape (len(shares), d). With equal weights it is R's type 7."""
        values, running = self._sorted
        if running is not None:
            size = max(1 / np.sum((self.weights / self.weights.sum()) ** 2), least_size)
            return np.array([weighted_quantile(values, running, share, size) for share in shares])
        places, ranks = [share * (len(self.rows) - 1) for share in shares], np.arange(float(len(self.rows)))
        return np.array([np.interp(places, ranks, column) for column in values]).T

    def extent(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `binning.extent`, among the rows."""
        ends = []
        for column, floor, ceiling in zip(self._sorted[0], low, high, strict=True):
            first, stop = column.searchsorted(floor), column.searchsorted(ceiling, "right")
            ends.append((column[first], column[stop - 1]) if first < stop else (math.inf, -math.inf))
        return tuple(np.array(ends).T)

    @cached_property
    def fences(self) -> tuple[np.ndarray, np.ndarray]:
        # Where one point has most of the weight, quantiles that average a point's worth all fall on it.
        return fences_from(partial(self.quantiles, least_size=1000))

    @cached_property
    def without_strays(self) -> "Survey":
        columns, (low, high) = np.ascontiguousarray(self.rows.T), self.fences
        kept = ((columns >= low[:, None]) & (columns <= high[:, None])).all(axis=0)
        if kept.all() or not kept.any():
            return self
        return replace(self, rows=self.rows[kept], weights=self.weights[kept])

    @cached_property
    def core(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are not strays, as (d, k) offsets from their mean, and their shares."""
        columns, weights = np.ascontiguousarray(self.without_strays.rows.T), self.without_strays.weights
        shares = weights / weights.sum()
        return columns - np.einsum("dk,k->d", columns, shares)[:, None], shares

    @cached_property
    def deviation(self) -> np.ndarray:
        """The standard deviation without the strays."""
        offsets, shares = self.core
        return np.sqrt(np.einsum("dk,dk,k->d", offsets, offsets, shares) / max(1 - np.sum(shares**2), 1e-9))

    @cached_property
    def spread(self) -> np.ndarray:
        """The lesser of that and the interquartile range's estimate of it, where that is not 0."""
        low, high = self.quantiles([0.25, 0.75])
        is_usable = (high > low) & (self.size > MIN_SIZE_FOR_QUARTILES)
        return np.where(is_usable, np.minimum(self.deviation, (high - low) / _IQR_OF_NORMAL), self.deviation)

    @cached_property
    def _distinct(self) -> list[tuple[np.ndarray, np.ndarray] | None]:
        """For each axis that has ties, its distinct values and their counts."""
        found: list[tuple[np.ndarray, np.ndarray] | None] = []
        for values in self._sorted[0]:
            is_new = values[1:] != values[:-1]
            starts = None if is_new.all() else np.flatnonzero(np.r_[True, is_new, True])
            found.append(None if starts is None else (values[starts[:-1]], np.diff(starts)))
        return found

    @cached_property
    def atoms(self) -> list[np.ndarray]:
        """For each axis, values far more common than their neighbours, such as the zeros of rainfall."""
        found = []
        for ties in self._distinct:
            if ties is None or len(ties[0]) < 8:
                found.append(np.empty(0))
                continue
            counts = np.r_[1, ties[1], 1]
            least = np.maximum(8 * np.maximum(counts[:-2], counts[2:]), min(20, len(self.rows) / 4))
            found.append(ties[0][ties[1] >= least])
        return found

    @cached_property
    def resolution(self) -> np.ndarray:
        """The step to which each axis was rounded, or 0. Values heaped on many atoms count as rounded."""
        steps = []
        for ties, atoms in zip(self._distinct, self.atoms, strict=True):
            rounded = ties is not None and 1 < len(ties[0]) <= 0.9 * len(self.rows)
            values = atoms if len(atoms) > 3 else ties[0] if ties and rounded else None
            steps.append(0.0 if values is None else np.median(np.diff(values)))
        return np.maximum(steps, self.grain)

    @cached_property
    def tie_rate(self) -> float:
        """The chance that two different rows hold the same point."""
        if any(ties is None for ties in self._distinct):
            return 0.0
        rows = self.rows[np.lexsort(self.rows.T)]
        counts = np.diff(np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1), True]))
        if len(counts) < 8:  # These are categories, not repeats.
            return 0.0
        return float(np.sum(counts * (counts - 1)) / len(rows) / (len(rows) - 1))


def fences_from(quantiles: Callable[[list[float]], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The interval outside which values are strays. `quantiles` gives one row for each share."""
    ends = quantiles([*_TAILS, *(1 - tail for tail in _TAILS)])
    low, high = ends[: len(_TAILS)], ends[len(_TAILS) :]
    room = np.where(high > low, ((high - low).T * _WIDTHS).T, np.inf)
    return (low - room).max(axis=0), (high + room).min(axis=0)


def weighted_quantile(values: Array, running: Array, share: float, size: Array) -> Array:
    """R's type 7 for weights (Akinshin 2023): the mean of the sorted values over one point's worth of weight.

    `running` is the cumulative share of the weight along the last axis, and `size` the effective size.
    """
    xp = namespace(values)
    covered = xp.clip(running * size - (size - 1) * share, 0.0, 1.0)
    return values[..., 0] + xp.sum((1 - covered[..., :-1]) * (values[..., 1:] - values[..., :-1]), axis=-1)


def survey_of(points: Array, weights: Array | None) -> Survey | None:
    """The survey of one chunk, or None if it has no weight. The same chunk gives the same survey."""
    xp, count = namespace(points), points.shape[0]
    picks = survey_picks(count)

    def taken(array: Array, index: np.ndarray) -> np.ndarray:
        return to_host(take_rows(detach(array), index)).astype(np.float64, copy=False)  # synchronize

    if weights is None:
        return picked_survey(taken(points, picks), None, count, 1, count, math.sqrt(count))
    weights = detach(weights)
    if not (most := float(xp.max(weights))):  # synchronize
        return None
    parts = list(iter_slices(count, chunk_size(_SCANNED_ROWS, weights)))
    unit, total, squares = 1.0 if 1e-12 < most < 1e12 else most, 0.0, 0.0
    for part in parts:
        some = cast(weights[part], widest_float(weights))
        some = some if unit == 1 else some / unit
        total = total + xp.sum(some)
        squares = squares + (np.einsum("i,i", some, some) if xp is np else xp.sum(some * some))
    total, norm = float(total) * unit, math.sqrt(float(squares)) * unit  # synchronize
    if survey := picked_survey(taken(points, picks), taken(weights, picks), count, most, total, norm):
        return survey
    picks, found = picks[:0], np.empty(0)
    for part in parts:
        more = to_host(weights[part]).astype(np.float64)  # synchronize
        picks, found = _thinned(np.r_[picks, np.arange(part.start, part.stop)], np.r_[found, more])
    return Survey(taken(points, picks[found > 0]), found[found > 0], total, norm)


@lru_cache(8)
def survey_picks(count: int) -> np.ndarray:
    """Which of `count` rows to look at: all of a few, or some at random, in order and without repeats."""
    if count <= 2 * _ROWS:
        return np.arange(count)
    rows = (_fractions() * count).astype(np.int64)
    return rows[np.diff(rows, prepend=-1) > 0]


def picked_survey(
    rows: np.ndarray, weights: np.ndarray | None, count: int, most: float, total: float, norm: float
) -> Survey | None:
    """The survey from `survey_picks`, or None if a few rows hold so much weight that it could miss them."""
    if weights is None:
        return Survey(rows, np.full(len(rows), count / len(rows)), total, norm)
    weights = weights * (count / len(rows))
    is_fair = abs(weights.sum() / total - 1) < 0.1 and most < total / 1000 and weights.max() < total / 50
    return (
        Survey(rows[weights > 0], weights[weights > 0], total, norm)
        if is_fair or len(rows) == count
        else None
    )


@cache
def _fractions() -> np.ndarray:
    return np.sort(np.random.default_rng(0).random(_ROWS))


def _thinned(items: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling (Duffield, Lund and Thorup 2007): no repeats, and unbiased weights."""
    if len(weights) <= 2 * _ROWS:
        return items, weights
    seed = [len(weights), int(weights.min().view(np.uint64)), int(weights.max().view(np.uint64))]
    priority = weights / (1 - np.random.default_rng(seed).random(len(weights)))
    order = np.argpartition(-priority, _ROWS)
    return items[order[:_ROWS]], np.maximum(weights[order[:_ROWS]], priority[order[_ROWS]])
