"""Dask arrays of points, weights and a mask in matching blocks, and tasks on those."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array
from gpushift.core.points import Chunk, fill_masked_rows, find_valid_rows, reshape_to_rows
from gpushift.distributed.arguments import as_lazy, make_meta, make_placeholder
from gpushift.distributed.graph import fold, map_blocks


class PointBlock(NamedTuple):
    """One block of the user's arrays, unchecked."""

    points: Array
    weights: Array | None
    mask: Array | None
    first_row: int

    def read(self) -> tuple[Chunk, Array | None] | None:
        """The table of `as_table` and which of its rows are valid, or None if every row is masked."""
        table, weights = reshape_to_rows(self.points, self.weights)
        valid = find_valid_rows(table, self.mask, self.points, self.weights)
        if valid is not None and not bool(namespace(valid).any(valid)):  # synchronize
            return None
        return fill_masked_rows(table, weights, valid, "points"), valid


class PointBlocks(NamedTuple):
    """Points of shape (n, d), and their weights and mask in the same blocks, of which none is empty."""

    points: da.Array
    weights: da.Array | None
    mask: da.Array | None

    @classmethod
    def from_arrays(
        cls, points: da.Array, weights: Any = None, mask: Any = None, dimensions: int | None = None
    ) -> "PointBlocks":
        """It checks the shapes, and reads no values."""
        points = as_lazy(points, "points")
        weights = None if weights is None else as_lazy(weights, "weights")
        shapes = (None if array is None else make_placeholder(array.shape) for array in (points, weights))
        reshape_to_rows(*shapes, dimensions=dimensions)
        mask = None if mask is None else as_lazy(mask, "mask")
        if mask is not None and mask.shape != points.shape[:1]:
            raise ValueError(f"mask must have shape {points.shape[:1]}, one a row, not {mask.shape}")
        rows = tuple(filter(None, points.chunks[0])) or (0,)
        columns = [each if each is None else each.reshape(-1).rechunk((rows,)) for each in (weights, mask)]
        return cls((points[:, None] if points.ndim == 1 else points).rechunk((rows, -1)), *columns)

    @property
    def like(self) -> Array:
        """No rows, of the blocks' library and type."""
        return make_meta(self.points).reshape(0, self.points.shape[1])

    @property
    def starts(self) -> list[int]:
        return list(itertools.accumulate(self.points.chunks[0][:-1], initial=0))

    def map(self, step: Callable[..., Any], each: Sequence[Any] | None = None, **array: Any) -> da.Array:
        """`step(block)` or `step(block, its item of each)`, as for `map_blocks`."""
        extras = [()] * self.points.npartitions if each is None else [(item,) for item in each]
        return map_blocks(
            partial(_run_on_block, step), *self, each=[*zip(self.starts, extras, strict=True)], **array
        )

    def fold(
        self, step: Callable[..., Any], combine: Callable[..., Any], each: Sequence[Any] | None = None
    ) -> Any:
        """`combine(list)` in a tree, of the results that are not None. With none, the result is None."""
        parts = self.map(partial(_return_error, step), each)
        result = fold(parts, partial(_combine_unless_error, combine)).compute()
        if isinstance(result, ValueError):
            raise result
        return result


def _run_on_block(step: Callable[..., Any], extra: tuple[int, tuple[Any, ...]], *arrays: Any) -> Any:
    (points, weights, mask), (first_row, items) = arrays, extra
    return step(PointBlock(points, weights, mask, first_row), *items)


def _return_error(step: Callable[..., Any], *args: Any) -> Any:
    """An error travels as a result, so that the first bad row's is raised, whichever task ends first."""
    try:
        return step(*args)
    except ValueError as error:
        return error.with_traceback(None)


def _combine_unless_error(combine: Callable[..., Any], parts: list[Any]) -> Any:
    parts = [part for part in parts if part is not None]
    errors = [part for part in parts if isinstance(part, ValueError)]
    return errors[0] if errors else combine(parts) if parts else None
