"""A text table's rows, a block of lines at a time, so that each row's line is known."""

import csv
import io
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from gpushift.io.files import FileError
from gpushift.io.table.arrays import match_cells, to_arrow, to_matrix
from gpushift.io.table.layout import Layout, count_filled, split_records
from gpushift.io.table.load import Bytes
from gpushift.io.table.numbers import is_mostly_numbers, is_number

_ROW, _CONTINUED, _BLANK, _COMMENT = range(4)  # The kinds of line.
_LF, _CR, _QUOTE, _HASH = b'\n\r"#'
_BLOCK_BYTES = 2**20  # Arrow's own block size, which fits the cache.
_MAX_CELL_LINES = 10_000  # A quote that is still open after these is a stray one.


class Block:
    """Arrow parses rows of the table's width with proper quotes. `csv` first rewrites any others so."""

    def __init__(self, codes: np.ndarray, first_line: int, layout: Layout) -> None:
        self._codes, self._layout, self._mark = codes, layout, ord(layout.separator)
        self.line_count = int(np.count_nonzero(codes[:-1] == _LF)) + 1
        self.first_line, self.row_count, self.comments = first_line, 0, np.empty(0, int)

    def read(self, parse: Callable[[pa.Buffer], pa.Table | None]) -> pa.Table:
        """`parse` gives None for text with a row of another width."""
        hashes = np.flatnonzero(self._codes == _HASH)
        has_comments = ((self._codes[hashes - 1] == _LF) | (hashes == 0)).any()
        table = None if has_comments else parse(pa.py_buffer(self._codes))
        if table is None or not self._is_regular(table):
            count, self.comments = (self._kinds == _ROW).sum(), np.flatnonzero(self._kinds == _COMMENT)
            if self._has_proper_quotes and (table is None or len(table) != count):
                table = parse(self._split_lines().filter(to_arrow(self._kinds <= _CONTINUED)).buffers()[2])
            if not self._has_proper_quotes or table is None or len(table) != count:
                table = parse(self._rewrite_rows())
        assert table is not None
        self.row_count = len(table)
        return table

    def locate(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) and self.row_count != self.line_count:
            rows = np.flatnonzero(self._kinds == _ROW).take(rows, mode="clip")
        return self.first_line + rows

    def _is_regular(self, table: pa.Table) -> bool:
        """Whether no row can be blank, and no quoted cell can enclose one."""
        floats = [cells for cells in table.columns if cells.type != pa.string()]
        if all(cells.null_count for cells in floats) and (
            not floats or np.isnan(to_matrix(floats)).all(1).any()
        ):
            return False
        marks = len(table) * (self._layout.width - 1)
        return len(table) == self.line_count or marks == np.count_nonzero(self._codes == self._mark)

    @cached_property
    def _has_proper_quotes(self) -> bool:
        """Whether quotes come in pairs at the ends of cells, or doubled, so that counting them is enough."""
        quotes, ends = np.flatnonzero(self._codes == _QUOTE), [self._mark, _LF, _CR, _QUOTE]
        beside = self._codes.take(np.r_[quotes[::2] - 1, quotes[1::2] + 1], mode="clip")
        return len(quotes) % 2 == 0 and bool(np.isin(beside, ends).all())

    @cached_property
    def _kinds(self) -> np.ndarray:
        lines, kinds = self._split_lines(), np.full(self.line_count, _CONTINUED, np.int8)
        starts = np.frombuffer(lines.buffers()[1], np.int64)[:-1]
        if self._has_proper_quotes:
            kinds[np.searchsorted(np.flatnonzero(self._codes == _QUOTE), starts) & 1 == 0] = _ROW
        else:
            kinds[[index for index, _, _ in self._split_records()]] = _ROW

        def match(indices: np.ndarray, pattern: str) -> np.ndarray:
            return match_cells(lines.take(to_arrow(indices)), pattern + r"\s*")

        first, row = self._codes.take(starts), self._layout.build_row_pattern()
        odd = np.flatnonzero((kinds == _ROW) & ((first <= _QUOTE) | (first == self._mark)))
        kinds[odd[match(odd, rf'(?:[\s\x{self._mark:02x}]|"")*')]] = _BLANK
        odd = np.flatnonzero((kinds == _ROW) & (first == _HASH))
        kinds[odd[~match(odd, row)]] = _COMMENT
        spanned = np.flatnonzero((kinds == _CONTINUED) | np.r_[kinds[1:] == _CONTINUED, False])
        records = np.flatnonzero(kinds[spanned] != _CONTINUED)
        like_rows = np.add.reduceat(match(spanned, row) & match(spanned, r".*\d.*"), records, dtype=int)
        if (stray := (like_rows > 1) & (2 * like_rows >= np.diff(records, append=len(spanned)))).any():
            cause = "has a quote that encloses the rows below it: remove it, or close it on that line"
            raise self._refuse(spanned[records[stray.argmax()]], cause)
        return kinds

    def _split_lines(self) -> pa.Array:
        starts = np.r_[0, np.flatnonzero(self._codes[:-1] == _LF) + 1, len(self._codes)]
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(self._codes)]
        return pa.Array.from_buffers(pa.large_string(), self.line_count, buffers)

    def _split_records(self) -> Iterator[tuple[int, str, list[str]]]:
        lines = io.StringIO(str(self._codes.data, errors="replace"), newline="\n").readlines()
        return ((index, lines[index], cells) for index, cells in split_records(lines, self._layout.separator))

    def _rewrite_rows(self) -> pa.Buffer:
        is_row, text = (self._kinds == _ROW).tolist(), io.StringIO()
        rows = (self._fit_row(*record) for record in self._split_records() if is_row[record[0]])
        csv.writer(text, delimiter=self._layout.separator).writerows(rows)
        return pa.py_buffer(text.getvalue().encode())

    def _fit_row(self, index: int, line: str, cells: list[str]) -> list[str]:
        """A row may leave out its last cells, or have empty ones past the last column."""
        layout, cause = self._layout, None
        if len(cells) > layout.width and count_filled(cells) > layout.width:
            cause = "check its quotes" if line.count('"') % 2 else "check the `separator=` and `decimal=`"
        elif len(cells) <= layout.numeric[-1]:
            if len(cells) == 1 and not is_number(cells[0]) and is_mostly_numbers(line):
                cause = "it has another separator than the first lines"
            elif not layout.count_kinds(cells)[0]:  # A name alone, wherever it stands, is no value.
                cells = ["" if column in layout.numeric else cell for column, cell in enumerate(cells)]
            elif not line.endswith("\n"):
                cause = "is the file cut short?"
            elif layout.separator == " ":
                cause = "spaces cannot show which cell is missing, so write NA there"
        if cause:
            raise self._refuse(
                index, f"({line.strip()[:60]!r}) has {len(cells)} cells, not {layout.width}: {cause}"
            )
        return layout.fit_row(cells)

    def _refuse(self, index: int, cause: str) -> FileError:
        return FileError(self._layout.path, f"line {self.first_line + index:,} {cause}")


def cut_blocks(data: Bytes, start: int, end: int, layout: Layout) -> Iterator[Block]:
    """Blocks that end outside quotes, and are larger in wide tables, since each column has a set-up cost."""
    codes, line = np.frombuffer(data, np.uint8), layout.first_line
    while start < end:
        stop = data.find(b"\n", start + _BLOCK_BYTES * min(1 + layout.width // 100, 8), end) + 1 or end
        quotes = np.count_nonzero(codes[start:stop] == _QUOTE) if data.find(b'"', start, stop) >= 0 else 0
        for _ in range(_MAX_CELL_LINES):
            if quotes % 2 == 0:
                break
            last, stop = stop, data.find(b"\n", stop, end) + 1 or end
            quotes += data[last:stop].count(b'"')
        yield (block := Block(codes[start:stop], line, layout))
        start, line = stop, line + block.line_count
