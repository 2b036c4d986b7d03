"""What `read_table` asks of each format, and the step from Arrow's columns to a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpushift.backend.threads import parallel
from gpushift.io.files import FileError, PathLike
from gpushift.io.table.numbers import parse_numbers, to_arrow

_MAX_LISTED_NAMES = 20


class TextCells(NamedTuple):
    """Cells with text, in a column that was read as numbers."""

    rows: np.ndarray
    cells: pa.ChunkedArray


class Contents(NamedTuple):
    values: np.ndarray  # (rows, columns read as numbers), NaN where a cell is missing or is text.
    text_cells: dict[int, TextCells]
    raw: dict[int, pa.ChunkedArray]  # The columns that were read as they are.


class Source(ABC):
    """An open table. Columns and rows count from 0."""

    unit = "row"  # What `locate` counts.
    has_labels = True  # Whether a column may count the rows, or label a total.

    def __init__(self, path: PathLike, names: list[str] | None, width: int, text: Mapping[int, str]) -> None:
        self.path, self.names, self.width = path, names, width
        self.text_columns = text  # What each column that does not hold numbers holds.
        self.skipped: dict[str, list[int]] = {}  # Lines that are not rows, by their kind.
        self.near_numbers: dict[int, str] = {}  # A cell of each text column that holds the likes of 12 kg.
        self.warnings: dict[str, str] = {}
        self.dialect: dict[str, Any] = {}

    @abstractmethod
    def read(self, numbers: list[int], raw: list[int]) -> Contents: ...

    def locate(self, rows: np.ndarray) -> np.ndarray:
        """Where a user finds these rows in the file, counting from 1."""
        return rows + 1

    def describe_row(self, row: int) -> str:
        return f"{self.unit} {self.locate(np.array([row]))[0]:,}"

    def get_name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1}"

    def collect(
        self, batches: list[pa.RecordBatch], marks: dict[int, str], raw: list[int], dtype: type = np.float64
    ) -> Contents:
        """Batches, whose columns are named by number, as one matrix of the columns in `marks`.

        A column of text is parsed with the decimal mark that `marks` gives it.
        """
        starts = np.cumsum([0, *map(len, batches)])
        values = np.empty((starts[-1], len(marks)), dtype)
        keys = list(map(str, marks))
        texts: dict[int, dict[int, tuple[np.ndarray, pa.Array]]] = {column: {} for column in marks}
        symbols: dict[int, list[tuple[int, str]]] = {column: [] for column in marks}

        def convert(first: int, last: int) -> None:
            for start, batch in zip(starts[first:last], batches[first:last], strict=True):
                block, batch = values[start : start + len(batch)], batch.select(keys)
                if len(batch) and pa.string() not in batch.schema.types:
                    block[:] = batch.to_tensor(null_to_nan=True)
                    continue
                for place, (column, cells) in enumerate(zip(marks, batch.columns, strict=True)):
                    block[:, place], rows, found = parse_numbers(cells.cast(pa.string()), marks[column])
                    symbols[column] += [(start + row, symbol) for symbol, row in found.items()]
                    if len(rows):
                        texts[column][start] = start + rows, cells.take(to_arrow(rows))

        parallel(convert, len(batches), 5 * values.size, pieces_per_worker=8)
        for column in marks:
            if symbols[column]:
                plain = (at for at, each in zip(starts, batches, strict=False) if _has_floats(each, column))
                self._check_symbols(column, [*symbols[column], *((at, "") for at in plain)])
        return Contents(
            values,
            {column: _join(found) for column, found in texts.items() if found},
            {column: pa.chunked_array([batch[str(column)] for batch in batches]) for column in raw},
        )

    def _check_symbols(self, column: int, first_rows: list[tuple[int, str]]) -> None:
        """5% beside 0.5, or $5 beside €5, are not in one unit."""
        found: dict[str, int] = {}
        for row, symbol in sorted(first_rows):
            found.setdefault(symbol, row)
        if len(found.keys() - {""}) > 1 or found.keys() == {"", "%"}:
            places = (f"{symbol or 'no sign'} from {self.describe_row(row)}" for symbol, row in found.items())
            raise FileError(self.path, f"column {self.get_name(column)!r} mixes units: {', '.join(places)}")


def _has_floats(batch: pa.RecordBatch, column: int) -> bool:
    cells = batch[str(column)]
    return cells.type != pa.string() and cells.null_count < len(cells)


def _join(parts: dict[int, tuple[np.ndarray, pa.Array]]) -> TextCells:
    rows, cells = zip(*(parts[start] for start in sorted(parts)), strict=True)
    return TextCells(np.concatenate(rows), pa.chunked_array(cells))


def list_names(names: Iterable[str]) -> str:
    names = list(names)
    more = len(names) - _MAX_LISTED_NAMES
    return ", ".join(map(repr, names[:_MAX_LISTED_NAMES])) + (f" and {more} more" if more > 0 else "")
