"""Which cells of a table are numbers, and which numbers they are."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

TOTALS = r"(?:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average):?"
# The usual ways to say "no value", and a spreadsheet's error cells.
_NO_VALUE = r"|n/?a|n\.a\.|[+-]?nan|[+-]?inf(?:inity)?|null|none|missing|[–—?.]|-+|#[a-z/0]+[!?]?"
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\u00a0\u202f"


def _number(decimal: str) -> str:
    whole = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]}{_SPACERS}]\d{{3}})+|\d+"
    return rf"[+−-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+−-]?\d+)?"


_NUMBERS = {decimal: re.compile(_number(decimal), re.ASCII) for decimal in ".,"}
_MISSING = re.compile(_NO_VALUE, re.IGNORECASE)


def decimal_marks(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number: both for 12 and for 1,234."""
    return {decimal for decimal, number in _NUMBERS.items() if number.fullmatch(cell)}


def is_number(cell: str) -> bool:
    return bool(decimal_marks(cell))


def is_text(cell: str) -> bool:
    return not is_number(cell) and not _MISSING.fullmatch(cell)


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way."""
    return next((marks.pop() for marks in map(decimal_marks, cells) if len(marks) == 1), None)


class NotANumberError(ValueError):
    """Its arguments are the row and the cell."""


def parse_numbers(cells: pa.ChunkedArray, decimal: str) -> np.ndarray:
    """A column of text as float64, with NaN where a value is missing or labels a row of totals."""
    import pyarrow.compute as compute

    text = compute.utf8_trim(cells, ' "\t\u00a0\u202f')
    numeric = compute.match_substring_regex(text, f"^(?:{_number(decimal)})$")
    others = compute.indices_nonzero(compute.invert(numeric))
    known = compute.match_substring_regex(text.take(others), f"^(?:{_NO_VALUE}|{TOTALS})$", ignore_case=True)
    if (first := compute.index(known, False).as_py()) >= 0:
        row = others[first].as_py()
        raise NotANumberError(row, text[row].as_buffer().to_pybytes().decode(errors="replace"))
    text = compute.replace_substring_regex(text, f"[{_OTHER_MARK[decimal]}{_SPACERS}+]", "")
    text = compute.replace_substring(compute.replace_substring(text, ",", "."), "−", "-")
    return compute.if_else(numeric, text, "nan").cast(pa.float64()).to_numpy()
