"""Passes over a table of points that is in chunks."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array
from gpushift.core.points import as_table
from gpushift.core.values import as_array, as_array_like, get_mask
from gpushift.distributed.arguments import as_lazy, make_meta, make_placeholder
from gpushift.distributed.graph import collect, fold, map_blocks

_MAX_GATHERED_NUMBERS = 2**27


class Chunk(NamedTuple):
    """The user's arrays as they come, unchecked."""

    points: Array
    weights: Array | None
    mask: Array | None
    first_row: int

    @property
    def has_rows(self) -> bool:
        """Whether any row is not masked."""
        return self._any(None)

    @property
    def has_weight(self) -> bool:
        return self._any(self.weights)

    def _any(self, weights: Array | None) -> bool:
        tests = [as_array(each, "weights") != 0 for each in (weights, self.mask) if each is not None]
        for missing in map(get_mask, (self.points, weights)):
            tests += [] if missing is None else [~missing.reshape(len(missing), -1).any(axis=1)]
        if not tests:
            return True
        xp, like = namespace(self.points), as_array(self.points, "points")
        passed = xp.all(xp.stack([as_array_like(test, "mask", like) for test in tests]), axis=0)
        return bool(xp.any(passed))  # synchronize


class Chunks(NamedTuple):
    """Points of shape (n, d), and their weights and mask in the same chunks, of which none is empty."""

    points: da.Array
    weights: da.Array | None
    mask: da.Array | None

    @classmethod
    def of(
        cls, points: da.Array, weights: Any = None, mask: Any = None, dimensions: int | None = None
    ) -> "Chunks":
        points = as_lazy(points, "points")
        weights = None if weights is None else as_lazy(weights, "weights")
        as_table(
            make_placeholder(points.shape),
            None if weights is None else make_placeholder(weights.shape),
            dimensions=dimensions,
        )
        mask = None if mask is None else as_lazy(mask, "mask")
        if mask is not None and mask.shape != points.shape[:1]:
            raise ValueError(f"mask must have shape {points.shape[:1]}, one a row, not {mask.shape}")
        rows = tuple(filter(None, points.chunks[0])) or (0,)
        columns = [each if each is None else each.reshape(-1).rechunk((rows,)) for each in (weights, mask)]
        return cls((points[:, None] if points.ndim == 1 else points).rechunk((rows, -1)), *columns)

    @property
    def like(self) -> Array:
        """No rows, of the chunks' library and type."""
        return make_meta(self.points).reshape(0, self.points.shape[1])

    @property
    def starts(self) -> list[int]:
        return list(itertools.accumulate(self.points.chunks[0][:-1], initial=0))

    def check_fits(self, rows: int, purpose: str) -> None:
        """Refuse to bring more rows together than one process can be expected to hold."""
        if rows > (most := _MAX_GATHERED_NUMBERS // self.points.shape[1]):
            raise ValueError(
                f"{purpose} needs all {rows:,} points in memory, and the limit for a Dask array is {most:,}: "
                "pass a sample, or compute the array first if it fits"
            )

    def map(self, step: Callable[..., Any], each: Sequence[Any] | None = None, **array: Any) -> da.Array:
        """`step(chunk)` or `step(chunk, item of each)`, as for `map_blocks`."""
        extras = [()] * self.points.npartitions if each is None else [(item,) for item in each]
        return map_blocks(
            partial(_on_chunk, step), *self, each=[*zip(self.starts, extras, strict=True)], **array
        )

    def collect(self, step: Callable[..., Any], each: Sequence[Any] | None = None) -> list[Any]:
        return [*map(_raised, collect(self.map(partial(_caught, step), each)).compute())]

    def fold(
        self, step: Callable[..., Any], combine: Callable[..., Any], each: Sequence[Any] | None = None
    ) -> Any:
        """`combine(list)` in a tree, of the results that are not None."""
        return _raised(fold(self.map(partial(_caught, step), each), partial(_combined, combine)).compute())


def split_rows(rows: np.ndarray, starts: Any) -> list[np.ndarray]:
    """Sorted places in a whole as places in each of its parts."""
    parts = np.split(rows, np.searchsorted(rows, starts[1:]))
    return [part - start for part, start in zip(parts, starts, strict=True)]


def _on_chunk(step: Callable[..., Any], extra: tuple[int, tuple[Any, ...]], *blocks: Any) -> Any:
    points, weights, mask = blocks
    return step(Chunk(points, weights, mask, extra[0]), *extra[1])


# An error travels as a result, so that the first bad row's is raised, whichever task ends first.
def _caught(step: Callable[..., Any], *args: Any) -> Any:
    try:
        return step(*args)
    except ValueError as error:
        return error.with_traceback(None)


def _combined(combine: Callable[..., Any], parts: list[Any]) -> Any:
    parts = [part for part in parts if part is not None]
    errors = [part for part in parts if isinstance(part, ValueError)]
    return errors[0] if errors else combine(parts) if parts else None


def _raised(result: Any) -> Any:
    if isinstance(result, ValueError):
        raise result
    return result
