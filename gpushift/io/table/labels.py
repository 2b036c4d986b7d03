"""Rows and columns that describe a table and are not data: totals, repeated headers and row counters."""

import re

import numpy as np
import pyarrow as pa

from gpushift.backend.threads import parallel
from gpushift.io.table.numbers import get_cell, match_cells, to_arrow, to_numpy
from gpushift.io.table.sniff import normalize_name
from gpushift.io.table.source import TextCells

_TOTAL = r"(?i)\s*(?:grand |sub-?)?total:?\s*"
# These can also be a name or a grade, so they label a total only if they are among the last rows alone.
_SUMMARY = r"(?i)\s*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|mean|average):?\s*"
_LAST_ROWS = 3
_COUNTER_NAMES = ("id", "index", "row", "fid", "objectid", "#", "no", "no.")
_MIN_COUNTED_ROWS = 10  # Fewer values may count up by chance.


def find_totals(labels: pa.ChunkedArray) -> np.ndarray:
    """The rows that a column of text labels as totals."""
    if labels.type not in (pa.string(), pa.large_string()):
        return np.empty(0, np.intp)
    last = range(max(len(labels) - _LAST_ROWS, 0), len(labels))
    rows = [row for row in last if re.fullmatch(_SUMMARY, get_cell(labels, row))]
    for row in list(rows):
        if _match(labels[: last.start], re.escape(get_cell(labels, row))).size:
            rows.remove(row)
    found = np.union1d(np.array(rows, np.intp), _match(labels, _TOTAL, endings=("otal", "OTAL")))
    return found if 2 * len(found) < len(labels) else found[:0]  # In most rows, it is a category.


def _match(labels: pa.ChunkedArray, pattern: str, endings: tuple[str, ...] = ("",)) -> np.ndarray:
    """The rows that match. A test of the `endings` first is ten times quicker than the pattern."""
    import pyarrow.compute as pc

    chunks = labels.chunks
    starts = np.cumsum([0, *map(len, chunks)])

    def search(first: int, last: int) -> np.ndarray:
        found = [np.empty(0, np.intp)]
        for start, chunk in zip(starts[first:last], chunks[first:last], strict=True):
            rows = np.flatnonzero(np.any([to_numpy(pc.ends_with(chunk, end)) for end in endings], axis=0))
            if len(rows):
                found.append(start + rows[match_cells(chunk.take(to_arrow(rows)), pattern)])
        return np.concatenate(found)

    return np.concatenate(parallel(search, len(chunks), 5 * len(labels)))


def find_total_cells(text: TextCells) -> np.ndarray:
    """The rows in which the label of a total stands in place of a number."""
    return text.rows[_match(text.cells, _SUMMARY)]


def find_repeated_names(text: TextCells, name: str) -> np.ndarray:
    """The rows in which a column's name stands in place of a number, as when files were joined."""
    return text.rows[_match(text.cells, rf"(?:\x{{feff}})?\s*\Q{name}\E\s*")]


def counts_rows(values: np.ndarray, name: str | None) -> bool:
    """Whether a column only numbers the rows. `name` is None without a header, and "" for a blank one."""
    name = name and normalize_name(name)
    if name in ("", "unnamed: 0"):  # An index from pandas or R, perhaps filtered or shuffled.
        return _rises_by_one(values) or len(np.unique(values[values == np.rint(values)])) == len(values)
    is_long = len(values) >= _MIN_COUNTED_ROWS and values[0] in (0, 1)
    return (is_long or name in _COUNTER_NAMES) and _rises_by_one(values[:2]) and _rises_by_one(values)


def _rises_by_one(values: np.ndarray) -> bool:
    return bool(len(values) and values[0].is_integer() and (np.diff(values) == 1).all())
