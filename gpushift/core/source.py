"""Weighted points behind one interface, whether they are one array or more than memory holds.

Features read points only by passes: a pure step on each chunk, and a function that combines the results.
A source is made of parts that each fit in memory. `ArraySource` is its own only part, and the parts of
`gpushift.distributed.source.DaskSource` are the blocks of a Dask array.
"""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial, reduce
from typing import Any, Self, TypeVar

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    empty,
    move_like,
    namespace,
    needs_gradient,
    running_sum,
    take_rows,
    widest_float,
    working_float,
)
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.dispatch import choose_path
from gpushift.backend.libraries import Array, library
from gpushift.backend.settings import config, worker_limit
from gpushift.backend.threads import one_blas_thread, parallel
from gpushift.core.points import Chunk, check_finite, check_weights, choose_weight_unit, divide_weights

Result = TypeVar("Result")
Combine = Callable[[list[Result]], Result]  # Of results in order, in any grouping.
Transform = Callable[[Array], Array]

_TRANSFORMED_NUMBERS = 1 << 19  # In a chunk whose only temporary is its transformed copy.
# A small chunk has this many numbers, counting some temporaries a row: it fits a CPU's cache, or fills a GPU.
_CPU_CHUNK_NUMBERS, _DEVICE_CHUNK_NUMBERS, _TEMPORARIES_PER_ROW = 1 << 18, 1 << 25, 4
# On a CPU there are at least so many, to keep memory small beside the data, unless that makes them tiny.
_MIN_CPU_CHUNKS, _MIN_SPLIT_ROWS = 12, 10_000
_MIN_CHUNK_ROWS = 2048  # With fewer, a step's fixed cost shows.
_CHUNKS_PER_WORKER = 4  # In one batch, whose results are all held at once.
_NANOSECONDS_PER_CHUNK = 1e6


@contextmanager
def numeric_context() -> Iterator[None]:
    """BLAS adds no threads to gpushift's, and the squared distance to a far outlier may overflow."""
    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        yield


def add_all(results: list[Any]) -> Any:
    """A `Combine` for numbers and arrays, or for lists to be joined."""
    return reduce(operator.add, results)


def concat_chunks(chunks: list[Chunk]) -> Chunk:
    xp, (points, weights) = namespace(chunks[0][0]), zip(*chunks, strict=True)
    return xp.concat(points), None if weights[0] is None else xp.concat(weights)


class PointSource(ABC):
    """`count` rows of `dimensions` coordinates. Steps may run in other processes, so they hold no source."""

    count: int
    dimensions: int
    like: Array  # Of the library, device, type and width of the rows before any transform.
    is_weighted: bool  # A lazy source may learn this only in its first pass, from masked blocks.
    is_checked = False  # Whether every row is known to be finite. A pass that has shown it may set this.
    is_lazy = False
    fits_in_memory = True
    has_weight_gradient = False
    may_have_zero_weights = True
    transforms: tuple[Transform, ...] = ()

    @abstractmethod
    def fold_parts(
        self, step: Callable[..., Result], combine: Combine[Result], each: Sequence[Any] | None = None
    ) -> Result:
        """Combine `step(part)`, or `step(part, its item of each)`. A part with no weight may be left out."""

    @abstractmethod
    def check(self) -> None:
        """Raise for the first row that is not finite. It reads nothing if `is_checked` is set."""

    @abstractmethod
    def check_fits(self, purpose: str) -> None:
        """Raise if the points are too many to gather for this purpose."""

    @abstractmethod
    def drop_zero_weights(self) -> Self:
        """The rows that have weight. If those weights are all equal, the result has none."""

    @property
    @abstractmethod
    def part_starts(self) -> Sequence[int]:
        """The first row of each part."""

    @property
    @abstractmethod
    def part_fractions(self) -> np.ndarray:
        """Each part's fraction of the weight."""

    @property
    @abstractmethod
    def total_weight(self) -> Array:
        """A number, or an array of shape () with the weights' gradient."""

    def rescale_weights(self) -> Self:
        """With weights in a unit at which their products fit. Likelihoods, for one, are often extreme."""
        return self

    def fold(self, step: Callable[..., Result], combine: Combine[Result], small: bool = False) -> Result:
        """Combine `step(points, weights)` of all the chunks.

        Chunks are as large as can be, which suits an op. For array code, which makes temporaries, `small`
        chunks stay in cache, and threads share them.
        """
        return self.fold_parts(
            partial(ArraySource.fold_chunks, step=step, combine=combine, small=small), combine
        )

    def transform(self, function: Transform, dimensions: int, keeps_nan: bool = False) -> Self:
        """The same rows, with `function` applied to the points of each chunk when it is read.

        The points are checked first, unless the function `keeps_nan`: what is not finite stays so.
        """
        if not keeps_nan:
            self.check()
        transformed = copy.copy(self)
        transformed.transforms, transformed.dimensions = (*self.transforms, function), dimensions
        return transformed

    def gather(self, purpose: str = "this call") -> Chunk:
        """All the points and weights, checked, in the widest float."""
        self.check_fits(purpose)
        self.check()
        points, weights = self.fold_parts(ArraySource.read, concat_chunks)
        wide = widest_float(points)
        return cast(points, wide), None if weights is None else cast(weights, wide)

    def split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Sorted row numbers as rows of each part."""
        return _split_at(rows, self.part_starts)

    def sample(self, max_rows: int) -> Chunk:
        """At most `max_rows` points whose distribution is that of the data, the same at every call.

        They are all the points if those are few enough. Weighted points are drawn in proportion to their
        weight, one from each equal slice of the total so that no heavy point is missed.
        """
        if self.count <= max_rows:
            return self.gather()
        rng = np.random.default_rng(0)
        if not self.is_weighted:
            rows = np.sort(rng.choice(self.count, max_rows, replace=False))
            return self.fold_parts(ArraySource.read, concat_chunks, self.split_rows(rows))
        sizes = self.part_fractions
        draws = _split_at((np.arange(max_rows) + rng.random(max_rows)) / max_rows, np.cumsum(sizes) - sizes)
        each = [fractions / (size or 1) for fractions, size in zip(draws, sizes, strict=True)]
        points, repeats = self.fold_parts(_draw_by_weight, concat_chunks, each)
        return points, repeats / max_rows


def _split_at(values: np.ndarray, starts: Any) -> list[np.ndarray]:
    """Sorted values as offsets within the intervals that begin at `starts`."""
    pieces = np.split(values, np.searchsorted(values, starts[1:])) if len(starts) > 1 else [values]
    return [piece - start for piece, start in zip(pieces, starts, strict=True)]


def _draw_by_weight(part: "ArraySource", fractions: np.ndarray) -> Chunk:
    """The points at which the running weight passes these fractions of its total, and how often each."""
    xp, running = namespace(part.points), running_sum(cast(part.weights, widest_float(part.points)))
    rows = xp.searchsorted(running, move_like(fractions, running) * running[-1])
    rows, repeats = xp.unique_counts(xp.clip(rows, None, part.count - 1))
    return part.apply_transforms(take_rows(part.points, rows)), cast(repeats, running.dtype)


class ArraySource(PointSource):
    """Points in one array of the user's type. No pass copies more than a chunk for each thread."""

    part_starts = (0,)
    part_fractions = np.ones(1)

    def __init__(self, points: Array, weights: Array | None = None, *, first_row: int = 0) -> None:
        """`weights` are floats known to be usable. Errors number the rows from `first_row`."""
        self.points = self.like = points
        self.weights, self.is_weighted, self.first_row = weights, weights is not None, first_row
        self.count, self.dimensions = points.shape
        self.largest_weight: float | None = None  # Where known.
        self.has_weight_gradient = needs_gradient(weights)

    @classmethod
    def from_table(cls, points: Array, weights: Array | None, first_row: int = 0) -> "ArraySource":
        """From `as_table`. It checks the weights now, and the points when a pass needs that."""
        if weights is None or not points.shape[0]:
            return cls(points, first_row=first_row)
        source = cls(points, cast(weights, working_float(weights)), first_row=first_row)
        smallest, source.largest_weight = check_weights(source.weights, first_row)
        source.may_have_zero_weights = smallest == 0
        return source

    def with_arrays(self, points: Array, weights: Array | None) -> Self:
        """Other points and weights, which are checked if these were, under the same transforms."""
        other = copy.copy(self)
        other.points = other.like = points
        other.weights, other.is_weighted, other.count = weights, weights is not None, points.shape[0]
        other.largest_weight, other.may_have_zero_weights = None, True
        return other

    def rescale_weights(self) -> Self:
        if self.largest_weight is None or (unit := choose_weight_unit(self.largest_weight)) == 1:
            return self
        return self.with_arrays(self.points, divide_weights(self.weights, unit))

    def copy(self) -> Self:
        """In memory of its own. Gradients still reach the originals."""
        own = copy.copy(self)
        own.points = own.like = self.points * 1
        own.weights = None if self.weights is None else self.weights * 1
        return own

    def drop_zero_weights(self) -> Self:
        if self.weights is None:
            return self
        points, weights = self.points, self.weights
        if self.may_have_zero_weights:
            points, weights = take_weighted_rows(points, weights)
        xp = namespace(weights)
        are_equal = bool(xp.min(weights) == xp.max(weights))  # synchronize
        return self.with_arrays(points, None if are_equal else weights)

    @property
    def total_weight(self) -> Array:
        if self.weights is None:
            return float(self.count)
        return namespace(self.weights).sum(self.weights, dtype=widest_float(self.weights))

    def check(self, name: str = "points") -> None:
        if not self.is_checked:
            check_finite(self.points, name, self.first_row)
            self.is_checked = True

    def check_fits(self, purpose: str) -> None:
        pass

    def apply_transforms(self, points: Array) -> Array:
        return reduce(lambda result, function: function(result), self.transforms, points)

    def read(self, rows: slice | np.ndarray = slice(None)) -> Chunk:
        """These rows, transformed. Where a transform widens the points, the weights follow."""
        if isinstance(rows, slice):
            points, weights = self.points[rows, :], None if self.weights is None else self.weights[rows]
        else:
            index = move_like(rows, self.points)
            points = take_rows(self.points, index)
            weights = None if self.weights is None else take_rows(self.weights, index)
        points = self.apply_transforms(points)
        if self.transforms and weights is not None and points.dtype == widest_float(points):
            weights = cast(weights, points.dtype)
        return points, weights

    def fold_parts(
        self, step: Callable[..., Result], combine: Combine[Result], each: Sequence[Any] | None = None
    ) -> Result:
        return step(self) if each is None else step(self, each[0])

    def fold_chunks(self, step: Callable[..., Result], combine: Combine[Result], small: bool) -> Result:
        """`fold` within one part."""
        if not (small or self.transforms):
            return step(self.points, self.weights)
        if not small:
            size = chunk_size(_TRANSFORMED_NUMBERS, self.points) // self.points.shape[1]
            spans = iter_slices(self.count, max(size, 1))
            return reduce(lambda *pair: combine([*pair]), (step(*self.read(span)) for span in spans))
        # Merging like a binary counter bounds both the results held and the times each is merged.
        stack: list[tuple[int, Result]] = []
        for results in self._run_in_batches(lambda span: step(*self.read(span))):
            height, merged = 0, combine(results)
            while stack and stack[-1][0] == height:
                height, merged = height + 1, combine([stack.pop()[1], merged])
            stack.append((height, merged))
        return combine([result for _, result in stack]) if len(stack) > 1 else stack[0][1]

    def map_rows(self, step: Transform, shape: tuple[int, ...], dtype: Any, min_rows: int = 0) -> Array:
        """`step(points)` of all the small chunks as one array, which has `shape` for each point."""
        out = empty((self.count, *shape), dtype, self.points)

        def fill(span: slice) -> None:
            out[span, ...] = cast(step(self.apply_transforms(self.points[span, :])), dtype)

        for _ in self._run_in_batches(fill, min_rows) if self.count else ():
            pass
        return out

    def small_spans(self, min_rows: int = 0) -> list[slice]:
        """The rows of each small chunk."""
        width = self.points.shape[1] + _TEMPORARIES_PER_ROW
        rows = _DEVICE_CHUNK_NUMBERS // width
        if library(self.points).hardware(self.points) == "cpu":
            rows = min(_CPU_CHUNK_NUMBERS // width, max(self.count // _MIN_CPU_CHUNKS, _MIN_SPLIT_ROWS))
        return list(iter_slices(self.count, max(rows, min_rows, _MIN_CHUNK_ROWS)))

    def _run_in_batches(self, task: Callable[[slice], Result], min_rows: int = 0) -> Iterator[list[Result]]:
        spans, context = self.small_spans(min_rows), copy_context()
        # Tensors here carry gradients, and whether torch records those is a setting of each thread.
        uses_threads = isinstance(self.points, np.ndarray) and choose_path(self.points) == "cpu"

        def run_on_one_thread(span: slice) -> Result:
            with config(workers=1):
                return task(span)

        def run(batch: list[slice]) -> list[Result]:
            if len(batch) < worker_limit() or not uses_threads:
                return [task(span) for span in batch]
            pieces = parallel(
                lambda start, stop: [
                    context.copy().run(run_on_one_thread, span) for span in batch[start:stop]
                ],
                len(batch),
                _NANOSECONDS_PER_CHUNK * len(batch),
                pieces_per_worker=_CHUNKS_PER_WORKER,
            )
            return [result for piece in pieces for result in piece]

        return (run(spans[batch]) for batch in iter_slices(len(spans), _CHUNKS_PER_WORKER * worker_limit()))


def take_weighted_rows(points: Array, weights: Array) -> Chunk:
    """The rows whose weight is not 0, without gradients."""
    points, weights = detach(points), detach(weights)
    rows = namespace(weights).nonzero(weights > 0)[0]  # synchronize
    if rows.shape[0] == weights.shape[0]:
        return points, weights
    return take_rows(points, rows), take_rows(weights, rows)
