"""The evidence on which a row or a column is left out: a total's label, or values that count the rows."""

import re

import numpy as np
import pyarrow as pa

from gpushift.io.table.arrays import get_cell, match_cells, to_matrix
from gpushift.io.table.layout import normalize_name

_TOTAL = r"(?i)\s*(?:grand |sub-?)?total:?\s*"
# These can also be a name or a grade, so among text they label a total only once, in the last rows.
SUMMARY = r"(?i)\s*(?:(?:grand |sub-?)?tota+l[es]?|sum|summe|gesamt|mean|average):?\s*"
_FIRST_ROWS, _LAST_ROWS = 100, 3
_COUNTER_NAMES = ("id", "index", "row", "fid", "objectid", "#", "no", "no.")
_MIN_COUNTED_ROWS = 10  # Fewer values may count up by chance.


def find_totals(labels: pa.ChunkedArray) -> np.ndarray:
    """The rows that a column of text labels as totals."""
    rows, start = [], 0
    for chunk in labels.chunks:  # Looking for "tal" in the bytes is twenty times quicker than the pattern.
        lower = np.frombuffer(chunk.buffers()[2] or b"", np.uint8) | 32
        if ((lower[:-2] == ord("t")) & (lower[1:-1] == ord("a")) & (lower[2:] == ord("l"))).any():
            rows += (start + np.flatnonzero(match_cells(chunk, _TOTAL))).tolist()
        start += len(chunk)
    last = {row: get_cell(labels, row) for row in range(len(labels))[-_LAST_ROWS:]}
    for row, word in last.items():
        if re.fullmatch(SUMMARY, word) and match_cells(labels, rf"\s*{word}\s*").sum() == 1:
            rows.append(row)
    return np.array(rows if 2 * len(set(rows)) < len(labels) else [], int)  # In most rows, it is a category.


def counts_rows(numbers: pa.ChunkedArray, name: str | None, labeled: np.ndarray) -> bool:
    """Whether a column only numbers the rows other than the `labeled`. `name` is None without a header."""
    if len(numbers) > _FIRST_ROWS and not counts_rows(numbers[:_FIRST_ROWS], name, labeled):
        return False
    values, name = to_matrix([numbers])[:, 0], name and normalize_name(name)
    if numbers.null_count or len(labeled):
        values = values[~np.isnan(values) & ~np.isin(np.arange(len(values)), labeled)]
    if not len(values) or not values[0].is_integer():
        return False
    steps = int(np.count_nonzero(np.diff(values) == 1))
    if name is not None and re.fullmatch("|unnamed: .*", name):  # An index, perhaps joined or shuffled.
        return 2 * steps > len(values) or len(np.unique(values[values % 1 == 0])) == len(values)
    is_long = len(values) >= _MIN_COUNTED_ROWS and values[0] in (0, 1)
    return steps == len(values) - 1 and (is_long or name in _COUNTER_NAMES)
