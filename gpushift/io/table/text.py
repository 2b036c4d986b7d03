"""Reading every row of a text table, a block of lines at a time.

Arrow parses a block whose rows all have the table's width and proper quotes. Any other block is first
rewritten in that form by Python's `csv` module. Either way, each row's line is known.
"""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpushift.backend.threads import parallel
from gpushift.io.files import FileError, PathLike, translate_errors
from gpushift.io.table import sniff
from gpushift.io.table.load import Bytes
from gpushift.io.table.numbers import (
    OTHER_MARK,
    contains,
    find_decimal_mark,
    is_mostly_numbers,
    is_near_number,
    is_number,
    is_text,
    pick_examples,
    to_arrow,
    to_numpy,
)
from gpushift.io.table.records import (
    LINE_FEED,
    AmbiguousQuoteError,
    find_line_starts,
    index_rows,
    split_records,
)
from gpushift.io.table.source import Contents, Source

MAX_LINE_BYTES = 2**26

_BLOCK_BYTES = 2**20  # Arrow's own block size, which fits the cache.
_COLUMNS_PER_BLOCK, _MAX_BLOCK_FACTOR = (
    100,
    8,
)  # Wide tables get larger blocks: each column has a set-up cost.
_SAMPLE_LINES, _SAMPLE_BYTES, _MIN_SAMPLE_LINES = 1000, 2**17, 30
_MAX_NOTE_LINES = 100
_BOM = b"\xef\xbb\xbf"
_NANOSECONDS_PER_BYTE = 5


class _Block(NamedTuple):
    batch: pa.RecordBatch
    lines: range | np.ndarray  # Each row's line, counted from the block's first.
    line_count: int
    comments: list[int]


class _LineError(Exception):
    """Its arguments are a line's index in its block, and what is wrong with it."""


class TextTable(Source):
    unit = "line"

    def __init__(
        self,
        path: PathLike,
        data: Bytes,
        *,
        separator: str | None,
        decimal: str | None,
        header: int | None,
        wanted: Collection[str],
    ) -> None:
        self.path, self._decimal = path, decimal
        start = len(_BOM) * (data[: len(_BOM)] == _BOM)
        lines = [_decode(line) for line in self._read_first_lines(data, start, header or 0)]
        with translate_errors(path, "is not a table", csv.Error):
            self._separator = separator or sniff.find_separator(lines[max((header or 0) - 1, 0) :], decimal)
            rows = sniff.split_rows(lines, self._separator)
        self._layout = layout = sniff.Layout(path, rows, self._separator, header, wanted)
        if not (separator or decimal or header == 0):
            layout.check_split_numbers()
        names = layout.names and [name.encode(errors="replace").decode() for name in layout.names]
        super().__init__(path, names, layout.width, dict.fromkeys(layout.text, "text"))
        self.skipped = layout.skipped
        self.near_numbers = {
            c: layout.columns[c][0] for c in layout.text if all(map(is_near_number, layout.columns[c]))
        }

        start += sum(len(_encode(line)) for line in lines[: layout.first_line - 1])
        if self._separator == " ":  # Arrow has no runs of separators.
            data, start = _collapse_spaces(data[start:]), 0
        self._data = data
        self._has_quotes = data.find(b'"', start) >= 0
        self._keys = list(map(str, range(self.width)))
        self._cuts = list(self._cut_blocks(start, self._find_notes(start)))

    def _read_first_lines(self, data: Bytes, start: int, skipped: int) -> Iterator[bytes]:
        """The lines that the layout is found from. Comments and `skipped` lines come on top of the count."""
        count, size = -skipped, 0
        while (
            start < len(data)
            and count < _SAMPLE_LINES
            and (size < _SAMPLE_BYTES or count < _MIN_SAMPLE_LINES)
        ):
            stop = data.find(b"\n", start) + 1 or len(data)
            if stop - start > MAX_LINE_BYTES:
                raise FileError(self.path, f"has a line of over {MAX_LINE_BYTES:,} bytes, which is the limit")
            line, start = bytes(data[start:stop]), stop
            if count < 0 or not line.startswith(b"# ") or start > MAX_LINE_BYTES:
                count, size = count + 1, size + len(line) * (count >= 0)
            yield line

    def _find_notes(self, start: int) -> int:
        """Where the rows end. Below them may be lines without numbers, set apart by a blank or by text."""
        data, end = self._data, len(self._data)
        stop = end
        for _ in range(_MAX_NOTE_LINES):
            begin = max(data.rfind(b"\n", start, stop - 1) + 1, start)
            line = _decode(data[begin:stop])
            cells = next(split_records([line], self._separator), (0, []))[1]
            numbers, texts = self._layout.count_kinds(cells)
            if begin == start or numbers or line.count('"') % 2 or is_mostly_numbers(line):
                break
            if texts or not sniff.count_filled(cells):
                end = begin
            stop = begin
        return end

    def _cut_blocks(self, start: int, end: int) -> Iterator[int]:
        """Offsets that divide the rows into blocks, each after a line feed that is outside quotes."""
        data, size = self._data, _BLOCK_BYTES * min(1 + self.width // _COLUMNS_PER_BLOCK, _MAX_BLOCK_FACTOR)
        while start < end:
            yield start
            stop = data.find(b"\n", start + size, end) + 1 or end
            if self._has_quotes and np.count_nonzero(self._view(start, stop) == ord('"')) % 2:
                ahead = self._view(stop, min(stop + _BLOCK_BYTES, end))
                closed = np.logical_xor.accumulate(ahead == ord('"')) & (ahead == LINE_FEED)
                stop += int(closed.argmax()) + 1 if closed.any() else 0
            start = stop
        yield end

    def _view(self, start: int, stop: int) -> np.ndarray:
        return np.frombuffer(self._data, np.uint8, stop - start, start)

    def read(self, numbers: list[int], raw: list[int]) -> Contents:
        examples = {column: list(cells) for column, cells in enumerate(self._layout.columns)}
        proven = {
            c: self._decimal or find_decimal_mark(examples[c]) for c in (*numbers, *self._layout.numeric)
        }
        known = set(proven.values()) - {None}
        guess = None if len(known) > 1 else next(iter(known), None) or sniff.get_usual_mark(self._separator)
        batches = self._read_blocks(numbers, raw, guess)

        # Where the first lines prove no mark and the other one turns up, the whole column decides.
        unproven = [column for column in numbers if not proven[column]]
        texts = (batch[str(c)] for c in unproven for batch in batches if batch[str(c)].type == pa.string())
        if guess is None or any(contains(cells, OTHER_MARK[guess]) for cells in texts):
            batches = self._read_blocks(numbers, raw, None) if guess else batches
            for column in unproven:
                examples[column] += (cell for batch in batches for cell in pick_examples(batch[str(column)]))
        others = find_decimal_mark(cell for column in proven for cell in examples[column])
        marks = {
            column: self._decimal
            or sniff.choose_decimal_mark(self.path, examples[column], others, self._separator)
            for column in numbers
        }
        words = {mark: word for word, mark in sniff.SEPARATORS.items()} | {".": "point"}
        self.dialect["separator"] = words.get(self._separator, self._separator) if self.width > 1 else None
        self.dialect["decimal"] = " and ".join(words[mark] for mark in dict.fromkeys(marks.values()))
        return self.collect(batches, marks, raw)

    def _read_blocks(self, numbers: list[int], raw: list[int], decimal: str | None) -> list[pa.RecordBatch]:
        """The columns of every block. The `numbers` are floats where all are plain with this mark."""
        as_text = {str(column): pa.string() for column in (*numbers, *raw)}
        as_floats = as_text | {str(column): pa.float64() for column in numbers}
        conversions = [
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                decimal_point=decimal or ".",
            )
            for types in ([as_floats, as_text] if decimal else [as_text])
        ]
        spans = list(itertools.pairwise(self._cuts))

        def read_blocks(first: int, last: int) -> list[_Block]:
            return [self._read_block(start, stop, conversions) for start, stop in spans[first:last]]

        cost = _NANOSECONDS_PER_BYTE * (self._cuts[-1] - self._cuts[0])
        with translate_errors(self.path, "cannot be read as a table", pa.ArrowException, csv.Error):
            self._blocks = list(
                itertools.chain(*parallel(read_blocks, len(spans), cost, pieces_per_worker=32))
            )
        self._first_lines = np.cumsum([self._layout.first_line, *(each.line_count for each in self._blocks)])
        self._list_skipped_lines()
        batches = [block.batch for block in self._blocks]
        self._blocks = [block._replace(batch=None) for block in self._blocks]
        return batches

    def _list_skipped_lines(self) -> None:
        placed = zip(self._first_lines.tolist(), self._blocks, strict=False)
        comments = [first + line for first, block in placed for line in block.comments]
        below = _decode(self._data[self._cuts[-1] :]).split("\n")
        notes = {
            at: line for at, line in enumerate(below, self._first_lines[-1]) if any(map(str.isalnum, line))
        }
        self.skipped = self._layout.skipped | {"note": list(notes)}
        self.skipped["comment"] = self.skipped["comment"] + comments
        if note := next((at for at, line in notes.items() if not line.startswith("#")), None):
            text = notes[note].strip()[:60]
            self.warnings["note"] = f"left out the notes from line {note:,} on, such as {text!r}"

    def locate(self, rows: np.ndarray) -> np.ndarray:
        starts = np.cumsum([0, *(len(block.lines) for block in self._blocks)])
        found = []
        for index, part in enumerate(np.split(rows, np.searchsorted(rows, starts[1:-1]))):
            lines, part = self._blocks[index].lines, part - starts[index]
            found.append(self._first_lines[index] + (part if isinstance(lines, range) else lines[part]))
        return np.concatenate(found)

    def _read_block(self, start: int, stop: int, conversions: list[pyarrow.csv.ConvertOptions]) -> _Block:
        codes = self._view(start, stop)
        line_count = int(np.count_nonzero(codes[:-1] == LINE_FEED)) + 1
        with suppress(pa.ArrowInvalid):
            batch = self._parse(pa.py_buffer(codes), conversions, self._has_quotes)
            found = (range(line_count), []) if len(batch) == line_count else self._index_rows(codes)
            # A comment of the table's width passes as a row of text.
            if found and len(found[0]) == len(batch) and not self._has_comment_row(batch):
                return _Block(*self._drop_blank_rows(batch, codes, found[0]), line_count, found[1])
        try:
            text, lines, comments = self._repair(start, stop)
        except (_LineError, AmbiguousQuoteError) as error:
            line = self._layout.first_line + np.count_nonzero(self._view(self._cuts[0], start) == LINE_FEED)
            quote = "has a quote that encloses the rows below it: remove it, or close it on that line"
            raise FileError(self.path, f"line {line + error.args[0]:,} {[*error.args, quote][1]}") from None
        return _Block(self._parse(text, conversions, True)[: len(lines)], lines, line_count, comments)

    def _parse(
        self, text: pa.Buffer, conversions: list[pyarrow.csv.ConvertOptions], quoted: bool
    ) -> pa.RecordBatch:
        """With the first of the conversions that works."""
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(text) + 1, column_names=self._keys
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._separator,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            invalid_row_handler=_skip_comment,
        )
        for conversion in conversions:
            try:
                table = pyarrow.csv.read_csv(text, reading, parsing, conversion)
                break
            except pa.ArrowInvalid as error:
                if conversion is conversions[-1] or "conversion error" not in str(error):
                    raise
        batches = table.to_batches()
        if len(batches) == 1:
            return batches[0]
        return pa.record_batch([cells.combine_chunks() for cells in table.columns], schema=table.schema)

    def _index_rows(self, codes: np.ndarray) -> tuple[np.ndarray, list[int]] | None:
        return index_rows(codes, self._separator, self._has_quotes, self._layout.numeric[-1])

    def _has_comment_row(self, batch: pa.RecordBatch) -> bool:
        if self._layout.numeric[0] or "0" not in batch.schema.names:
            return False
        return batch["0"].type == pa.string() and contains(batch["0"], "#")

    def _drop_blank_rows(
        self, batch: pa.RecordBatch, codes: np.ndarray, lines: range | np.ndarray
    ) -> tuple[pa.RecordBatch, range | np.ndarray]:
        """Without the rows that hold only separators, spaces and quotes."""
        if (first := batch.column(0)).type == pa.float64() and not first.null_count:
            return batch, lines
        floats = [to_numpy(cells.is_null()) for cells in batch.columns if cells.type == pa.float64()]
        if floats and not np.all(floats, axis=0).any():
            return batch, lines
        is_content = np.ones(256, bool)
        is_content[list(b' \t\r\n"' + self._separator.encode())] = False
        starts = find_line_starts(codes)
        lines = np.arange(len(lines)) if isinstance(lines, range) else lines
        kept = (
            np.flatnonzero(np.logical_or.reduceat(is_content.take(codes), starts[lines]))
            if len(lines)
            else lines
        )
        return batch.take(to_arrow(kept)), lines[kept]

    def _repair(self, start: int, stop: int) -> tuple[pa.Buffer, np.ndarray, list[int]]:
        """The block with rows of the table's width only, the line of each, and the lines of comments."""
        lines = io.StringIO(_decode(self._data[start:stop]), newline="").readlines()
        rows, kept, comments, width = [], [], [], self.width
        for index, cells in split_records(lines, self._separator, strict=True):
            if not "".join(cells).strip():
                continue
            if lines[index][0] == "#" and (
                len(cells) != width or (0 in self._layout.numeric and is_text(cells[0]))
            ):
                comments.append(index)
                continue
            rows.append(cells if len(cells) == width else self._fit_row(cells, index, lines[index]))
            kept.append(index)
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator).writerows([*rows, ["0"] * width])  # Arrow needs a row.
        return pa.py_buffer(_encode(text.getvalue())), np.array(kept, np.intp), comments

    def _fit_row(self, cells: list[str], index: int, line: str) -> list[str]:
        """A row may leave out its last cells, or have empty ones past the last column."""
        count, cause = len(cells), None
        if count > self.width and sniff.count_filled(cells) > self.width:
            cause = "check its quotes" if line.count('"') % 2 else "check the `separator=` and `decimal=`"
        elif count <= self._layout.numeric[-1]:
            numbers = self._layout.count_kinds(cells)[0]
            if not numbers and count == 1 and not is_number(cells[0]) and is_mostly_numbers(line):
                cause = "it has another separator than the first lines"
            elif not numbers:  # A name alone, wherever it stands, is no value.
                cells = ["" if column in self._layout.numeric else cell for column, cell in enumerate(cells)]
            elif not line.endswith(("\n", "\r")):
                cause = "is the file cut short?"
            elif self._separator == " ":
                cause = "spaces cannot show which cell is missing, so write NA there"
        if cause:
            raise _LineError(index, f"({line.strip()[:60]!r}) has {count} cells, not {self.width}: {cause}")
        return (cells + [""] * self.width)[: self.width]


def _skip_comment(row: pyarrow.csv.InvalidRow) -> str:
    return "skip" if row.text.startswith("#") else "error"


def _collapse_spaces(text: bytes | bytearray) -> bytes | bytearray:
    """The same lines, with one space between cells."""
    text = text.replace(b"\t", b" ").replace(b"\r", b"")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


# Bytes that are not UTF-8 pass through unchanged.
def _decode(text: bytes | bytearray) -> str:
    return text.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
