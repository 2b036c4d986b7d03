"""The passes that clustering makes over all the points, a chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    empty,
    move_like,
    namespace,
    running_sum,
    widest_float,
    working_float,
)
from gpushift.backend.chunks import iter_slices
from gpushift.backend.dispatch import choose_path
from gpushift.backend.libraries import Array, library
from gpushift.backend.settings import config, worker_limit
from gpushift.backend.threads import one_blas_thread, parallel
from gpushift.clustering.space import Space
from gpushift.core.points import as_table, check_values

Result = TypeVar("Result")
_CHUNKS_PER_WORKER = 4


@contextmanager
def computing() -> Iterator[None]:
    """The setting of every public call: BLAS adds no threads, and a far stray may be infinitely far."""
    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        yield


class Source(Protocol):
    """All that `fit` asks of the data. Weights are positive, at most 1, and None where all are equal."""

    @property
    def count(self) -> int: ...

    @property
    def fits_in_memory(self) -> bool: ...

    def sample(self, space: Space, most: int) -> tuple[Array, Array | None]:
        """Coordinates and weights of at most `most` points that stand for all: all of them, if they fit."""

    def fold(
        self,
        space: Space,
        block: Callable[[Array, Array | None], Result],
        combine: Callable[[list[Result]], Result],
    ) -> Result:
        """`block(coordinates, weights)` of every chunk, combined in order and in any grouping."""


def drawn_rows(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def drawn_shares(most: int) -> np.ndarray:
    """One draw from each equal slice of the total weight, so that no heavy point is missed."""
    return (np.arange(most) + np.random.default_rng(0).random(most)) / most


@dataclass(frozen=True)
class Table:
    """Points in memory, in the user's type. No pass copies more than a chunk a thread."""

    points: Array
    weights: Array | None = None
    fits_in_memory = True

    @classmethod
    def read(
        cls,
        points: Any,
        weights: Any = None,
        name: str = "points",
        dimensions: int | None = None,
        first_row: int = 0,
    ) -> "Table":
        points, weights = as_table(detach(points), detach(weights), name=name, dimensions=dimensions)
        check_values(points, weights, name, first_row)
        return cls(points, None if weights is None else cast(weights, working_float(weights)))

    @property
    def count(self) -> int:
        return self.points.shape[0]

    def check(self, space: Space, name: str = "points", first_row: int = 0) -> None:
        for span in self._spans():
            space.check(self.points[span, :], name, first_row + span.start)

    def placed(self, metric: str = "euclidean") -> tuple["Table", Space]:
        """The points that count, and their space. It raises if any point is outside that."""
        counting = self.counting()
        space = Space.around(counting.points, metric)
        self.check(space)
        return counting, space

    def counting(self, largest: float | None = None) -> "Table":
        """The points that have weight, with weights scaled by a power of two to at most 1.

        For a part of some larger data, `largest` is the largest weight in the whole.
        """
        if self.weights is None:
            return self
        xp, points = namespace(self.points), self.points
        exponent = int(np.frexp(largest or float(xp.max(self.weights)))[1])  # synchronize
        weights = self.weights * 2.0 ** -(exponent // 2) * 2.0 ** (exponent // 2 - exponent)
        if not bool(xp.all(weights > 0)):  # synchronize
            rows = xp.nonzero(weights > 0)[0]
            points, weights = xp.take(points, rows, axis=0), xp.take(weights, rows)
        equal = largest is None and bool(xp.min(weights) == xp.max(weights))  # synchronize
        return Table(points, None if equal else weights)

    def sample(self, space: Space, most: int) -> tuple[Array, Array | None]:
        if self.count <= most:
            return self._chunk(space, slice(0, self.count))
        xp = namespace(self.points)
        if self.weights is None:
            rows = move_like(drawn_rows(self.count, most), self.points)
            return space.embed(xp.take(self.points, rows, axis=0)), None
        rows, times = self.drawn(drawn_shares(most))
        return space.embed(xp.take(self.points, rows, axis=0)), times / most

    def drawn(self, shares: np.ndarray) -> tuple[Array, Array]:
        """The rows at which the running weight passes these shares of its total, and how many at each."""
        xp = namespace(self.points)
        running = running_sum(cast(self.weights, widest_float(self.points)))
        rows = xp.searchsorted(running, move_like(shares, running) * running[-1])
        rows, times = xp.unique_counts(xp.clip(rows, None, self.count - 1))
        return rows, cast(times, running.dtype)

    def fold(
        self,
        space: Space,
        block: Callable[[Array, Array | None], Result],
        combine: Callable[[list[Result]], Result],
    ) -> Result:
        # Merging like a binary counter bounds both the results held and the times each is merged.
        stack: list[tuple[int, Result]] = []
        for results in self._batches(lambda span: block(*self._chunk(space, span))):
            height, merged = 0, combine(results)
            while stack and stack[-1][0] == height:
                height, merged = height + 1, combine([stack.pop()[1], merged])
            stack.append((height, merged))
        return combine([result for _, result in stack]) if len(stack) > 1 else stack[0][1]

    def map(
        self,
        space: Space,
        block: Callable[[Array], Array],
        shape: tuple[int, ...],
        dtype: Any,
        least_rows: int = 0,
    ) -> Array:
        """`block(coordinates)` of every chunk, which gives an array of `shape` for each point."""
        out = empty((self.count, *shape), dtype, self.points)

        def fill(span: slice) -> None:
            out[span, ...] = cast(block(space.embed(self.points[span, :])), dtype)

        for _ in self._batches(fill, least_rows) if self.count else ():
            pass
        return out

    def _chunk(self, space: Space, span: slice) -> tuple[Array, Array | None]:
        coordinates = space.embed(self.points[span, :])
        return coordinates, None if self.weights is None else cast(self.weights[span], coordinates.dtype)

    def _spans(self, least_rows: int = 0) -> list[slice]:
        rows = (1 << 25) // (self.points.shape[1] + 4)
        if library(self.points).hardware(self.points) == "cpu":  # In cache, and small beside the data.
            rows = min(rows >> 7, max(self.count // 12, 10_000))
        return list(iter_slices(self.count, max(rows, least_rows, 2048)))

    def _batches(self, task: Callable[[slice], Result], least_rows: int = 0) -> Iterator[list[Result]]:
        chunks, context = self._spans(least_rows), copy_context()

        def alone(span: slice) -> Result:
            with config(workers=1):
                return task(span)

        def run(batch: list[slice]) -> list[Result]:
            if len(batch) < worker_limit() or choose_path(self.points) != "cpu":
                return [task(span) for span in batch]
            parts = parallel(
                lambda start, stop: [context.copy().run(alone, span) for span in batch[start:stop]],
                len(batch),
                1e6 * len(batch),
                pieces_per_worker=_CHUNKS_PER_WORKER,
            )
            return [result for part in parts for result in part]

        return (run(chunks[span]) for span in iter_slices(len(chunks), _CHUNKS_PER_WORKER * worker_limit()))
