"""Which cells of a table are numbers, and which numbers they are."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

OTHER_MARK = {".": ",", ",": "."}

# The usual ways to say "no value", and a spreadsheet's error cells.
_MISSING = r"|n/?a|n\.a\.|<na>|[+-]?nan|[+-]?inf(?:inity)?|null|none|missing|[–—?.]|-+|#[a-z/]+0?[!?]?"
_SPACES = " \u00a0\u202f"
_CURRENCIES = "$€£¥₹"


def _build_pattern(decimal: str) -> str:
    """A number with this decimal mark, and perhaps thousands marks and a currency or percent sign."""
    integer = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[decimal]}{_SPACES}'’]\d{{3}})+|\d+"
    digits = rf"(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+−-]?\d+)?"
    sign, currency = "[+−-]?", f"[{_CURRENCIES}][{_SPACES}]*"
    return f"[{_SPACES}]*(?:{sign}(?:{currency})?|{currency}{sign}){digits}[{_SPACES}]*[{_CURRENCIES}%]?"


_NUMBERS = {decimal: re.compile(_build_pattern(decimal), re.ASCII) for decimal in ".,"}
_NEAR_NUMBER = re.compile(r"[(<>~]?\W?\d[\d.,]* ?[^\d\s]{0,4}")
_IS_MISSING = re.compile(_MISSING, re.IGNORECASE)


def is_number(cell: str) -> bool:
    return bool(_NUMBERS["."].fullmatch(cell) or _NUMBERS[","].fullmatch(cell))


def is_text(cell: str) -> bool:
    return not is_number(cell) and not _IS_MISSING.fullmatch(cell)


def is_near_number(cell: str) -> bool:
    """Whether a cell is no text, or is a number with a unit, a bound or brackets: 12 kg, <0.5 or (7)."""
    return not is_text(cell) or bool(_NEAR_NUMBER.fullmatch(cell))


def is_mostly_numbers(line: str) -> bool:
    """Whether a line would be a row under some separator."""
    words = re.findall(r"[^\s;,|]+", line)
    return 2 * sum(map(is_number, words)) > len(words)


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in only one way: 1,5 can, and 12 and 1,234 cannot."""
    for cell in cells:
        marks = [mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
    return None


def pick_examples(cells: pa.Array) -> list[str]:
    """One cell of each kind that bears on the decimal mark, to stand for them all."""
    text = _trim(cells)
    point, comma = (match_cells(text, _NUMBERS[mark].pattern) for mark in ".,")
    marked = [match_cells(text, f".*[{mark}].*") for mark in ".,"]
    kinds = (
        point & ~comma,
        comma & ~point,
        *(point & comma & has for has in (*marked, ~(marked[0] | marked[1]))),
    )
    return [get_cell(text, row) for row in sorted(int(kind.argmax()) for kind in kinds if kind.any())]


class ParsedNumbers(NamedTuple):
    values: np.ndarray  # float64, NaN where a cell is missing or is text.
    text_rows: np.ndarray
    symbols: dict[str, int]  # The first row with each currency or percent sign, and with none ("").


def parse_numbers(cells: pa.Array, decimal: str) -> ParsedNumbers:
    import pyarrow.compute as pc

    text = _trim(cells)
    numeric = match_cells(text, _NUMBERS[decimal].pattern)
    rows, others = np.flatnonzero(numeric), np.flatnonzero(~numeric)
    text_rows = others[~match_cells(text.take(to_arrow(others)), f"(?i){_MISSING}")]
    text = text.take(to_arrow(rows)) if len(others) else text

    symbols, bare = {}, np.ones(len(rows), bool)
    for symbol in (symbol for symbol in _CURRENCIES + "%" if contains(text, symbol)):
        has_symbol = to_numpy(pc.match_substring(text, symbol))
        symbols[symbol], bare = int(rows[has_symbol.argmax()]), bare & ~has_symbol
    symbols |= {"": int(rows[bare.argmax()])} if bare.any() else {}

    for mark in f"{OTHER_MARK[decimal]}{_SPACES}'’+{''.join(symbols)}":
        text = pc.replace_substring(text, mark, "") if contains(text, mark) else text
    values = np.full(len(cells), np.nan)
    values[rows] = to_numpy(pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-").cast("f8"))
    return ParsedNumbers(values, text_rows, symbols)


def _trim(cells: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.ascii_trim(cells, ' "\t')


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match a regular expression as a whole."""
    import pyarrow.compute as pc

    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def contains(cells: pa.Array, text: str) -> bool:
    """A quick test on a text array's bytes. For a slice it may also find text that is outside it."""
    data = cells.buffers()[2]
    return data is not None and text.encode() in data.to_pybytes()


def get_cell(cells: pa.Array | pa.ChunkedArray, row: int) -> str:
    data = cells[int(row)].as_buffer()
    return "" if data is None else data.to_pybytes().decode(errors="replace").strip()


# Arrow's own conversions import pandas wherever it is installed, which takes longer than most reads.
def to_numpy(array: pa.Array) -> np.ndarray:
    """An array of booleans, in which nulls are false, or one of float64 without nulls."""
    if not len(array):
        return np.empty(0, bool if array.type == pa.bool_() else np.float64)
    window = slice(array.offset, array.offset + len(array))
    if array.type != pa.bool_():
        return np.frombuffer(array.buffers()[1], np.float64, window.stop)[window]
    bits = (np.frombuffer(buffer, np.uint8) for buffer in array.buffers() if buffer is not None)
    return np.logical_and.reduce([np.unpackbits(part, bitorder="little")[window] for part in bits])


def to_arrow(array: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """An array of numbers, with nulls where it is not `valid`."""
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(array))
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [bitmap, data])
