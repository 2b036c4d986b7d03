"""Which cells of a text table are numbers, and which numbers they are."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpushift.io.table.arrays import contains, match_cells, to_arrow

# The usual ways to say "no value", and a spreadsheet's error cells in any language.
MISSING = r"(?i:|n/?a|n\.a\.|<na>|[+-]?(?:nan|inf|infinity)|null|none|missing|[–—?.]|-+|#n/?\w|#[^ ,;]+[!?])"
_SYMBOLS, _SPACES = "$€£¥₹%", " \u00a0\u202f"


class NumberFormat(NamedTuple):
    decimal: str
    thousands: str = ""  # A point or a comma only if some cell shows it, since 1,234 alone is ambiguous.
    symbols: str = ""

    def build_pattern(self) -> str:
        integer = rf"[1-9]\d{{0,2}}(?:[{self.thousands}{_SPACES}'’]\d{{3}})+|\d+"
        digits = rf"(?:(?:{integer})(?:[{self.decimal}]\d*)?|[{self.decimal}]\d+)(?:[eE][+−-]?\d+)?"
        symbol = f"[{_SPACES}]*[{self.symbols}{_SPACES}][{_SPACES}]*"
        if self.symbols == "%":  # 0.5 beside 5% is in another unit, but 5 beside $5 is not.
            return f"[+−-]?{digits}[{_SPACES}]*%"
        return f"(?:[+−-]?(?:{symbol})?|{symbol}[+−-]){digits}(?:{symbol})?"

    def parse(self, cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """The cells as floats, null where they are not numbers, and the rows of those that are text."""
        import pyarrow.compute as pc

        cells = pc.ascii_trim(cells, ' "\t')
        is_number = match_cells(cells, self.build_pattern())
        others = np.flatnonzero(~is_number)
        text_rows = others[~match_cells(cells.take(to_arrow(others)), MISSING)]
        cells = pc.if_else(to_arrow(is_number), cells, pa.nulls(len(cells), pa.string()))
        changes = dict.fromkeys(f"{self.thousands}{self.symbols}{_SPACES}'’+", "") | {"−": "-"}
        for old, new in (changes | {self.decimal: "."}).items():
            cells = pc.replace_substring(cells, old, new) if old != new and contains(cells, old) else cells
        return cells.cast(pa.float64()), text_rows


_THOUSANDS = {".": ",", ",": "."}
_NUMBERS = {
    mark: re.compile(NumberFormat(mark, other, _SYMBOLS).build_pattern(), re.ASCII)
    for mark, other in _THOUSANDS.items()
}
NUMBER = "|".join(number.pattern for number in _NUMBERS.values())


def is_number(cell: str) -> bool:
    return bool(_NUMBERS["."].fullmatch(cell) or _NUMBERS[","].fullmatch(cell))


def is_text(cell: str) -> bool:
    return not is_number(cell) and not re.fullmatch(MISSING, cell)


def is_mostly_numbers(line: str) -> bool:
    """Whether a line would be a row under some separator."""
    words = re.findall(r"[^\s;,|]+", line)
    return 2 * sum(map(is_number, words)) > len(words)


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in only one way: 1,5 can, and 12 and 1,234 cannot."""
    fitting = ([mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)] for cell in cells)
    return next((marks[0] for marks in fitting if len(marks) == 1), None)


def choose_formats(
    examples: dict[int, list[str]], columns: list[int], separator: str, decimal: str | None
) -> dict[int, NumberFormat]:
    """Unless it is given, a column's mark is the one that its cells show, or the others', or the usual."""
    formats, shared = {}, decimal or find_decimal_mark(cell for cells in examples.values() for cell in cells)
    for column in columns:
        numbers = list(filter(is_number, examples[column]))
        mark = shared and (decimal or find_decimal_mark(numbers) or shared)
        # Semicolons go with decimal commas, but 987 beside 1,234 hints at a thousands mark.
        usual = "," if separator == ";" and len({"," in cell for cell in numbers}) < 2 else "."
        symbol = next((letter for letter in "".join(numbers) if letter in _SYMBOLS), "")
        formats[column] = NumberFormat(mark or usual, _THOUSANDS[mark] if mark else "", symbol)
    return formats


def explain_text(cell: str) -> str:
    """Why a cell does not fit its column's format."""
    if not is_number(cell):
        return "is not a number: correct it, choose other `columns=`, or give the names' line as `header=`"
    if re.search(r"[.,]\d{3}\b", cell) and not find_decimal_mark([cell]):
        return 'may have three decimals or a thousands mark: pass `decimal="point"` or `decimal="comma"`'
    return "differs from other cells in its unit, or in the decimal mark that `decimal=` sets"
