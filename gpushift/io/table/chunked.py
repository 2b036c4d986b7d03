"""A table that is read a part at a time, as Dask arrays. Needs the ``dask`` extra."""

import math
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa

from gpushift.distributed.graph import collect
from gpushift.io.files import FileError, PathLike, is_store, list_names
from gpushift.io.table.arrays import to_arrow
from gpushift.io.table.parts import Part, PartedSource
from gpushift.io.table.read import Column, choose_columns, name_columns
from gpushift.io.table.unused import counts_rows

_SAMPLE_VALUES = 2**20
_LEADING_ROWS = 2**16  # Of the first part. They decide whether a column only counts the rows.


class _Survey(NamedTuple):
    """Of one part. Rows count from the table's start."""

    complete: int
    first_missing: int | None
    first_negative: int | None
    sample: np.ndarray


@dataclass(frozen=True)
class ChunkedTable:
    """Like a `Table`. `sample` is some rows of `values`, drawn evenly, and `first_missing` counts from 1."""

    values: da.Array
    names: list[str]
    weights: da.Array | None
    sample: np.ndarray
    missing_rows: int
    first_missing: int | None
    left_out_columns: dict[str, str]
    _source: PartedSource
    _columns: list[int]

    def iter_parts(self) -> Iterator[tuple[np.ndarray, list[tuple[str, pa.ChunkedArray]]]]:
        """Each part's `Table.complete` and `Table.cells`, read in this process."""
        source = self._source
        kept = [column for column in range(source.width) if source.names or column not in self._columns]
        for part in source.parts:
            cells = zip(map(source.get_name, kept), part.read_cells(kept), strict=True)
            yield _find_complete(part.read_values(self._columns)), list(cells)


def read_chunked_table(path: PathLike, columns: list[Column] | None, weights: Column | None) -> ChunkedTable:
    """Open Parquet or Zarr, with one pass that finds the complete rows."""
    source = _open_source(path)
    used, last = choose_columns(source, columns, weights)
    counters = [] if columns else _find_counters(source, used)
    used = [column for column in used if column not in counters]
    starts = np.cumsum([0, *(part.rows for part in source.parts)]).tolist()
    fraction = _SAMPLE_VALUES / (starts[-1] * len(used))
    tasks: list[partial[Any]] = [
        partial(_survey, part, used + last, bool(last), start, fraction)
        for part, start in zip(source.parts, starts, strict=False)
    ]
    counts, missing, negative, samples = zip(
        *collect(_as_array(tasks, (1,) * len(tasks))).compute(), strict=True
    )
    names = [*map(source.get_name, used + last)]
    if not sum(counts):
        raise FileError(path, f"no row has a number in each of {list_names(names)}")
    if (row := _find_first(negative)) is not None:
        raise FileError(path, f"the weight in row {row:,} is negative")
    tasks = [
        partial(_read_complete, part, used + last) for part, n in zip(source.parts, counts, strict=True) if n
    ]
    sample = np.concatenate(samples)
    values = _as_array(tasks, tuple(filter(None, counts)), len(names), dtype=sample.dtype)
    others = set(range(source.width)) - {*used, *last}
    reasons = {
        k: "counts the rows" if k in counters else source.unusable.get(k, "not chosen") for k in others
    }
    return ChunkedTable(
        values[:, : len(used)],
        names[: len(used)],
        values[:, -1] if last else None,
        sample[:, : len(used)],
        starts[-1] - sum(counts),
        _find_first(missing),
        name_columns(source, reasons),
        source,
        used + last,
    )


def _open_source(path: PathLike) -> PartedSource:
    if is_store(path):
        from gpushift.io.table.zarr_parts import open_zarr

        return open_zarr(path)
    from gpushift.io.table.parquet_parts import open_parquet

    return open_parquet(path)


def _find_counters(source: PartedSource, columns: list[int]) -> list[int]:
    """The named columns that only count the rows, unless all do."""
    if not source.names:
        return []
    leading = source.parts[0].read_values(columns)[:_LEADING_ROWS]
    found = [
        column
        for column, values in zip(columns, leading.T, strict=True)
        if counts_rows(pa.chunked_array([to_arrow(values)]), source.names[column], np.empty(0, int))
    ]
    return found if len(found) < len(columns) else []


def _as_array(tasks: list[partial[Any]], rows: tuple[int, ...], *width: int, dtype: Any = object) -> da.Array:
    name = f"read-{uuid.uuid4().hex}"  # A cluster may still hold parts of what the files were before.
    graph: dict[Any, tuple[Callable[[], Any]]] = {
        (name, k, *[0] * len(width)): (task,) for k, task in enumerate(tasks)
    }
    return da.Array(graph, name, (rows, *[(length,) for length in width]), dtype)


def _find_complete(values: np.ndarray) -> np.ndarray:
    complete = np.ones(len(values), bool)
    complete[np.flatnonzero(~np.isfinite(values)) // values.shape[1]] = False
    return complete


def _read_complete(part: Part, columns: list[int]) -> np.ndarray:
    values = part.read_values(columns)
    return values if np.isfinite(values).all() else values.compress(_find_complete(values), axis=0)


def _survey(part: Part, columns: list[int], has_weights: bool, start: int, fraction: float) -> _Survey:
    values = part.read_values(columns)
    complete = _find_complete(values)
    rows, negative = np.flatnonzero(complete), complete & (values[:, -1] < 0) & has_weights
    drawn = np.random.default_rng(start).choice(rows, min(math.ceil(fraction * len(rows)), len(rows)), False)
    firsts = (start + 1 + int(flags.argmax()) if flags.any() else None for flags in (~complete, negative))
    return _Survey(len(rows), next(firsts), next(firsts), values[np.sort(drawn)])


def _find_first(rows: tuple[int | None, ...]) -> int | None:
    return next(filter(None, rows), None)
