"""Reading a text table: its first lines give the layout, and every later line must agree."""

import csv
import itertools
import re
import warnings
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from gpushift.backend.threads import parallel
from gpushift.io.files import translate_errors
from gpushift.io.table.arrays import get_cell, match_cells, to_arrow
from gpushift.io.table.blocks import Block, cut_blocks
from gpushift.io.table.layout import SEPARATORS, Layout, count_filled, split_records
from gpushift.io.table.load import Bytes
from gpushift.io.table.numbers import (
    NumberFormat,
    choose_formats,
    explain_text,
    is_mostly_numbers,
    is_number,
    is_text,
)
from gpushift.io.table.source import Cells, Source
from gpushift.io.table.unused import SUMMARY, find_totals

_Texts: TypeAlias = dict[int, tuple[np.ndarray, pa.Array]]  # The rows and cells that should be numbers.

_WORDS = {mark: word for word, mark in SEPARATORS.items()} | {".": "point"}
_MAX_NOTE_LINES = _MAX_LATE_EXAMPLES = 100
_NANOSECONDS_PER_BLOCK = 3e6


class TextTable(Source):
    """`origin` holds the text's encoding, or the sheet that it was made from."""

    def __init__(self, data: Bytes, layout: Layout, decimal: str | None, origin: dict[str, str]) -> None:
        super().__init__(layout.path, layout.names, layout.width, dict.fromkeys(layout.text, "text"))
        self._layout, self._decimal, self._origin, start = layout, decimal, origin, layout.start
        self.unit = "row" if "sheet" in origin else "line"
        if layout.separator == " ":  # Arrow has no runs of separators.
            data, start = _collapse_spaces(data[start:]), 0
        end = self._find_notes(data, start)
        self._blocks = list(cut_blocks(data, start, end, layout))
        last = self._blocks[-1]
        below = enumerate(bytes(data[end:]).split(b"\n"), last.first_line + last.line_count)
        notes = {at: line.decode(errors="replace").strip() for at, line in below if re.search(rb"\w", line)}
        self.skipped = layout.skipped | {"note": list(notes)}
        if at := next((at for at, note in notes.items() if note[0] != "#"), None):
            warnings.warn(f"left out the notes from line {at:,} on, such as {notes[at][:60]!r}", stacklevel=4)

    def _find_notes(self, data: Bytes, start: int) -> int:
        """Where the rows end. Below them may be prose, or lines without numbers after a blank or text."""
        end = stop = len(data)
        first_row = bytes(data[start : data.find(b"\n", start) + 1 or end])
        for _ in range(_MAX_NOTE_LINES):
            begin = max(data.rfind(b"\n", start, stop - 1) + 1, start)
            line = data[begin:stop].decode(errors="replace")
            cells = next(split_records([line], self._layout.separator))[1]
            numbers, texts = self._layout.count_kinds(cells)
            if self._is_prose(line, first_row, bytes(data[max(begin - 3, start) : begin])):
                texts = 1
            elif begin == start or numbers or line.count('"') % 2 or is_mostly_numbers(line):
                break
            end, stop = begin if texts or not count_filled(cells) else end, begin
        return end

    def _is_prose(self, line: str, first_row: bytes, before: bytes) -> bool:
        """Whether a line such as "Source: survey, 2026" has words, then a space that the rows do not have."""
        mark = self._layout.separator
        words, _, rest = line.partition(mark)
        is_spaced = rest.startswith(" ") and f"{mark} ".encode() not in first_row and '"' not in words
        is_set_apart = ": " in words or before.endswith((b"\n\n", b"\n\r\n"))
        return is_spaced and is_set_apart and is_text(words.strip())

    def locate(self, rows: np.ndarray) -> np.ndarray:
        parts = np.split(rows, np.searchsorted(rows, self._starts[1:]))
        return np.concatenate(list(map(Block.locate, self._blocks, map(np.subtract, parts, self._starts))))

    def read(self, numbers: list[int], raw: list[int]) -> Cells:
        layout, mark = self._layout, self._layout.separator
        labels = [column for column in layout.text if column not in numbers][:1]
        examples = {column: [row[column] for row in layout.rows] for column in (*numbers, *layout.numeric)}
        formats = choose_formats(examples, numbers, mark, self._decimal)
        cells, texts = self._read_blocks(formats, {*raw, *labels})
        # Later lines may show a decimal mark or a currency that the first ones did not.
        for column, (_, found) in texts.items():
            examples[column] += (get_cell(found, row) for row in range(min(len(found), _MAX_LATE_EXAMPLES)))
        if texts and formats != (formats := choose_formats(examples, numbers, mark, self._decimal)):
            cells, texts = self._read_blocks(formats, {*raw, *labels})

        marks = " and ".join({_WORDS[each.decimal]: None for each in formats.values()})
        found = {"separator": _WORDS.get(mark, mark) if self.width > 1 else None, "decimal": marks}
        self.dialect = found | self._origin if self.unit == "line" else self._origin
        comments = np.concatenate([block.first_line + block.comments for block in self._blocks])
        self.skipped["comment"] = layout.skipped["comment"] + comments.tolist()
        self._account_for_text(cells, texts, [find_totals(cells[column]) for column in labels])
        return cells

    def _account_for_text(self, cells: Cells, texts: _Texts, totals: list[np.ndarray]) -> None:
        """Text in place of a number labels a total, repeats the header of joined files, or is a fault."""
        headers = []
        for column, (rows, found) in texts.items():
            totals.append(rows[match_cells(found, SUMMARY)])
            headers.append(rows[match_cells(found, rf"\x{{feff}}?\s*\Q{self.get_name(column)}\E\s*")])
        kinds = {"total": totals, "repeated header": headers}
        self.labeled = {why: np.unique(np.concatenate(at)) for why, at in kinds.items() if any(map(len, at))}
        for column, (rows, found) in texts.items():
            if len(odd := np.flatnonzero(~np.isin(rows, np.concatenate(totals + headers)))):
                row, cell = rows[odd[0]], get_cell(found, odd[0])
                place = f"in column {self.get_name(column)!r}, {self.describe_row(row)}"
                self.faults[column] = row, f"{cell[:40]!r} {place}, {explain_text(cell)}"
                if len(odd) > len(cells[column]) - cells[column].null_count and not is_number(cell):
                    self.unusable[column] = "text"

    def _read_blocks(self, formats: dict[int, NumberFormat], raw: set[int]) -> tuple[Cells, _Texts]:
        columns, keys = [*formats, *raw], list(map(str, range(self.width)))
        decimal, as_text = formats[columns[0]].decimal, {keys[column]: pa.string() for column in columns}
        plain = {
            keys[c]: pa.float64()
            for c, each in formats.items()
            if each.decimal == decimal and not each.symbols
        }
        parsing = ParseOptions(delimiter=self._layout.separator, newlines_in_values=True)
        options = {"include_columns": list(as_text), "decimal_point": decimal, "check_utf8": False}
        # Arrow takes only plain numbers, but several times sooner than `NumberFormat`.
        conversions = [ConvertOptions(column_types=types, **options) for types in (as_text | plain, as_text)]

        def parse(text: pa.Buffer) -> pa.Table | None:
            reading = ReadOptions(use_threads=False, block_size=len(text) + 2, column_names=keys)
            for conversion in conversions:
                with suppress(pa.ArrowInvalid):
                    return read_csv(text or pa.py_buffer(b"\n"), reading, parsing, conversion)
            return None

        def read_block(block: Block) -> tuple[pa.Table, _Texts]:
            cells, texts = block.read(parse).columns, {}
            for place, column in enumerate(formats):
                if cells[place].type == pa.string():
                    text = pa.concat_arrays(cells[place].chunks or [pa.nulls(0, pa.string())])
                    cells[place], rows = formats[column].parse(text)
                    texts[column] = rows, text.take(to_arrow(rows))
            return pa.table(cells, list(as_text)), texts

        def read_range(first: int, last: int) -> list[tuple[pa.Table, _Texts]]:
            return list(map(read_block, self._blocks[first:last]))

        count = len(self._blocks)
        with translate_errors(self.path, "cannot be read as a table", pa.ArrowException, csv.Error):
            parts = parallel(read_range, count, _NANOSECONDS_PER_BLOCK * count, pieces_per_worker=32)
        tables, found = zip(*itertools.chain(*parts), strict=True)
        self._starts, texts = np.cumsum([0, *map(len, tables[:-1])]), {}
        for column in {column for each in found for column, (rows, _) in each.items() if len(rows)}:
            placed = [
                (at, *each[column]) for at, each in zip(self._starts, found, strict=True) if column in each
            ]
            rows = np.concatenate([start + rows for start, rows, _ in placed])
            texts[column] = rows, pa.chunked_array([cells for _, _, cells in placed])
        return dict(zip(columns, pa.concat_tables(tables).columns, strict=True)), texts


def _collapse_spaces(text: bytes | bytearray) -> bytes | bytearray:
    """The same lines, with one space between cells."""
    text = text.replace(b"\t", b" ").replace(b"\r", b"")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")
