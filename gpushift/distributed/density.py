"""`kde` and `select_bandwidth`: the in-memory steps, on a source whose passes are Dask's."""

import math
import operator
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from gpushift import density
from gpushift.backend.arrays import (
    cast,
    is_floating,
    move_like,
    namespace,
    take_rows,
    to_host,
    widest_float,
    working_float,
)
from gpushift.backend.libraries import Array
from gpushift.core.points import as_table, check_values, weight_range
from gpushift.density.domain import Domain
from gpushift.density.estimate import estimate
from gpushift.density.mixture import Mixture
from gpushift.density.result import Density
from gpushift.density.selectors import bandwidth_value, select
from gpushift.density.source import Bins, Source
from gpushift.density.survey import Survey, picked_survey, survey_of, survey_picks
from gpushift.distributed.arguments import namesake_of
from gpushift.distributed.points import Chunk, Chunks, split_rows
from gpushift.ops.binning import Lattice

_FEW_ROWS = 2**14  # These are summed exactly, again and again, which is quicker in one place.


@namesake_of(density.kde)
def kde(points: da.Array, bandwidth: Any, weights: Any, **options: Any) -> Density:
    chunks = Chunks.of(points, weights)
    if options["adaptive"] or len(chunks.points) <= _FEW_ROWS:
        chunks.check_fits(len(chunks.points), "an adaptive estimate")
        points, weights = dask.compute(points, chunks.weights)
        return density.kde(points, bandwidth, weights=weights, **options)
    return estimate(ChunkedSource(chunks), bandwidth, chunks.like, flat=points.ndim == 1, **options)


@namesake_of(density.select_bandwidth)
def select_bandwidth(points: da.Array, method: str, weights: Any, kernel: str) -> Any:
    source = ChunkedSource(Chunks.of(points, weights))
    value = bandwidth_value(select(source, method, Domain.open(source.dimensions)).value, kernel)
    return value if isinstance(value, float) else move_like(value, source.like)


class _Part(Source):
    """One chunk, on a worker."""

    first_row = 0

    def check(self) -> None:
        if not self._checked:
            check_values(self.points, first_row=self.first_row)
            self._checked = True


class _Reader(NamedTuple):
    """How a worker makes a source of its chunk."""

    moves: tuple[Callable[[Array], Array], ...]
    is_weighted: bool
    unit: float  # Of the weights.
    is_checked: bool

    def run(self, step: Callable[..., Any], chunk: Chunk, *extra: Any) -> Any:
        if np.ma.is_masked(chunk.points) and not self.is_weighted:
            raise TypeError(
                "the chunks are masked arrays, so the Dask array needs a masked array as its meta"
            )
        if not chunk.has_weight:
            return None
        points, weights = as_table(chunk.points, chunk.weights)
        if weights is not None:
            if not self.is_checked:
                weight_range(weights, chunk.first_row)
            weights = weights if is_floating(weights) else cast(weights, working_float(weights))
            weights = weights if self.unit == 1 else cast(weights, widest_float(weights)) / self.unit
        part = _Part(points, weights)
        part._moves, part._checked, part.first_row = self.moves, self.is_checked, chunk.first_row
        return step(part, *extra)


class _Picked(NamedTuple):
    """A share of the rows that the survey looks at."""

    slots: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    most: float
    survey: Any  # For weighted data, the share's own.


class ChunkedMixture(Mixture):
    """Exact sums, as sums over the chunks."""

    source: "ChunkedSource"

    def log(self, queries: Array, single: bool = False) -> Array:
        step = partial(_log_of, self._of_part, queries)
        return self.source.fold(step, _log_sum, small=True) - math.log(self.source.total)

    def cdf(self, queries: np.ndarray) -> np.ndarray:
        return (
            self.source.fold(partial(_cdf_of, self._of_part, queries), operator.add, True) / self.source.total
        )

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        totals = np.array([total or 0.0 for total in self.source.collect(_total_of)])
        counts = rng.multinomial(count, totals / totals.sum())
        each = [*zip(counts.tolist(), rng.integers(2**63, size=len(counts)).tolist(), strict=True)]
        parts = self.source.collect(partial(_sample_of, self._of_part), each)
        drawn = namespace(self.source.like).concat([part for part in parts if part is not None])
        return take_rows(drawn, rng.permutation(count))

    @property
    def _of_part(self) -> Callable[[Source], Mixture]:
        return partial(Mixture, domain=self.domain, kernel=self.kernel, bandwidth=self.bandwidth)


class ChunkedSource(Source):
    """Its `points` have no rows, and only tell the library and the type."""

    mixture_type = ChunkedMixture

    def __init__(self, chunks: Chunks) -> None:
        is_weighted = chunks.weights is not None or np.ma.isMA(chunks.points._meta)
        super().__init__(chunks.like, chunks.like[:, 0] if is_weighted else None)
        self._chunks, self.count, self._unit = chunks, len(chunks.points), 1.0
        if is_weighted:
            self.survey, most = self._surveyed()
            self._checked = True
            if not 1e-30 < most < 1e30:
                self._unit = most
                del self.survey

    def _reading(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_Reader(self._moves, self.weights is not None, self._unit, self._checked).run, step)

    def _pass(
        self, step: Callable[..., Any], combine: Callable[..., Any], each: list[Any] | None = None
    ) -> Any:
        result = self._chunks.fold(self._reading(step), partial(reduce, combine), each)
        if result is None:
            raise ValueError(
                "the weights are all zero, or every row is masked: at least one point must count"
            )
        return result

    def collect(self, step: Callable[..., Any], each: list[Any] | None = None) -> list[Any]:
        """`step(source)` or `step(source, item of each)` for each chunk, or None if it has no weight."""
        return self._chunks.collect(self._reading(step), each)

    def fold(self, step: Callable[..., Any], combine: Callable[..., Any], small: bool = False) -> Any:
        return self._pass(operator.methodcaller("fold", step, combine, small), combine)

    def check(self) -> None:
        if not self._checked:
            self._pass(_checked_count, operator.add)
            self._checked = True

    def bins(self, lattice: Lattice, smoothly: bool = False) -> Bins:
        # A chunk whose rows miss the lattice checks them there and then, which saves a pass.
        bins = self._pass(operator.methodcaller("bins", lattice, smoothly), Bins.plus)
        self._checked = True
        return bins

    def rows(self) -> tuple[Array, Array | None]:
        self._chunks.check_fits(self.count, "a search without a grid")
        xp, parts = namespace(self.points), [part for part in self.collect(Source.rows) if part]
        weights = [xp.ones_like(points[:, 0]) if own is None else own for points, own in parts]
        points = xp.concat([points for points, _ in parts])
        return points, None if self.weights is None else xp.concat(weights)

    @cached_property
    def total(self) -> float:
        return float(self.count) if self.weights is None else self.survey.total

    @cached_property
    def survey(self) -> Survey:
        return self._surveyed()[0]

    def _surveyed(self) -> tuple[Survey, float]:
        """The survey of the rows that would be picked in memory, and the largest weight."""
        picks, starts = survey_picks(self.count), self._chunks.starts
        each = [*zip(np.searchsorted(picks, starts), split_rows(picks, starts), strict=True)]
        found = self._pass(partial(_pick, self.weights is not None), _both_picked, each)
        rows, weights = np.zeros((len(picks), self.dimensions)), np.zeros(len(picks))
        rows[found.slots], weights[found.slots] = found.rows, found.weights
        if not np.isfinite(rows).all():
            self.check()
        if self.weights is None:
            survey = picked_survey(rows, None, self.count, 1.0, self.count, math.sqrt(self.count))
        else:
            survey = picked_survey(
                rows, weights, self.count, found.most, found.survey.total, found.survey.norm
            )
        return survey or found.survey, found.most


def _pick(is_weighted: bool, part: Source, picks: tuple[int, np.ndarray]) -> _Picked:
    (first, index), (points, weights) = picks, part._chunk(slice(None))
    slots, rows = first + np.arange(len(index)), to_host(take_rows(points, index))  # synchronize
    survey = None
    if is_weighted:
        part.check()
        survey = survey_of(points, weights)
    if weights is None:
        return _Picked(slots, rows, np.ones(len(index)), 1.0, survey)
    return _Picked(
        slots, rows, to_host(take_rows(weights, index)), float(weights.max()), survey
    )  # synchronize


def _both_picked(one: _Picked, other: _Picked) -> _Picked:
    slots, rows, weights = map(np.concatenate, zip(one[:3], other[:3], strict=True))
    return _Picked(
        slots, rows, weights, max(one.most, other.most), one.survey and one.survey.merged(other.survey)
    )


def _checked_count(part: Source) -> int:
    part.check()
    return part.count


def _total_of(part: Source) -> float:
    return float(part.total)  # synchronize


def _log_of(
    mixture: Callable[[Source], Mixture], queries: Array, points: Array, weights: Array | None
) -> Array:
    part = Source(points, weights)
    if not (total := _total_of(part)):
        return namespace(queries).full_like(queries[:, 0], -math.inf)
    return mixture(part).log(queries) + math.log(total)


def _log_sum(one: Array, other: Array) -> Array:
    return namespace(one).logaddexp(one, other)


def _cdf_of(
    mixture: Callable[[Source], Mixture], queries: Array, points: Array, weights: Array | None
) -> Any:
    part = Source(points, weights)
    return (total := _total_of(part)) and total * mixture(part).cdf(queries)


def _sample_of(mixture: Callable[[Source], Mixture], part: Source, draw: tuple[int, int]) -> Array:
    count, seed = draw
    return mixture(part).sample(count, np.random.default_rng(seed))
