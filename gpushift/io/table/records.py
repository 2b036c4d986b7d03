"""Splitting lines of text into cells, without letting a stray quote swallow rows."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpushift.io.table.numbers import is_number

LINE_FEED = ord("\n")

_MAX_CELL_LENGTH = 2**24  # Python's default of 131,072 is below a county's outline as WKT.


class AmbiguousQuoteError(ValueError):
    """Its argument is the index of a line whose quoted cell encloses lines that look like rows."""


def split_records(
    lines: list[str], separator: str, *, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line, as an index, and its cells.

    A quote that is never closed properly is an ordinary character. So is one that encloses rows, which
    raises if `strict`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    start = 0
    while start < len(lines):
        base = start
        reader = csv.reader(map(lines.__getitem__, range(start, len(lines))), strict=True, **dialect)
        try:
            for cells in reader:
                stop = base + reader.line_num
                if stop > start + 1 and _encloses_rows(lines[start:stop], separator, len(cells)):
                    raise AmbiguousQuoteError(start) if strict else csv.Error()
                yield start, cells
                start = stop
        except csv.Error:
            quoting: Any = csv.QUOTE_NONE if lines[start].count('"') % 2 else csv.QUOTE_MINIMAL
            yield start, next(csv.reader([lines[start].rstrip("\r\n")], quoting=quoting, **dialect), [])
            start += 1


def _encloses_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether two of a record's lines have a row's width, with numbers in the same places."""
    rows = [line.split(separator) for line in lines if line.count(separator) >= width - 1]
    if len(rows) < 2:
        return False
    patterns = Counter(tuple(is_number(cell.strip()) for cell in cells) for cells in rows)
    return any(count > 1 and any(pattern) for pattern, count in patterns.items())


def find_line_starts(codes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.flatnonzero(codes[:-1] == LINE_FEED) + 1])


def index_rows(
    codes: np.ndarray, separator: str, quoted: bool, min_separators: int
) -> tuple[np.ndarray, list[int]] | None:
    """The lines on which the rows of a text begin, and those of comments. None if a quote is stray.

    This agrees with `split_records`, and takes no step in Python for each line. A row with numbers has
    at least `min_separators`.
    """
    starts = find_line_starts(codes)
    lines = np.arange(len(starts))
    if quoted:
        lines = np.flatnonzero(np.searchsorted(np.flatnonzero(codes == ord('"')), starts) & 1 == 0)
    if len(lines) < len(starts):
        ends = np.r_[starts[1:], len(codes)]
        counts = np.diff(np.searchsorted(np.flatnonzero(codes == ord(separator)), np.r_[0, ends]))
        like_rows = np.add.reduceat(counts >= min_separators, lines, dtype=np.intp)
        stops = np.r_[lines[1:], len(starts)]
        for record in np.flatnonzero(like_rows > 1):
            text = codes[starts[lines[record]] : ends[stops[record] - 1]].tobytes().decode(errors="replace")
            if len(list(split_records(io.StringIO(text, newline="").readlines(), separator))) > 1:
                return None
    first = codes.take(starts.take(lines) if quoted else starts)
    is_comment = first == ord("#")
    is_row = ~is_comment & (first != LINE_FEED) & (first != ord("\r"))
    return lines.compress(is_row).astype(np.int32), lines.compress(is_comment).tolist()
