"""Finding a text table's separator, header and decimal mark, or saying why they are in doubt."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from gpushift.io.files import FileError, PathLike
from gpushift.io.table.numbers import find_decimal_mark, is_number, is_text
from gpushift.io.table.records import split_records

Item = TypeVar("Item")

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}  # Rarest in text first.

_EVIDENCE_ROWS = 40  # Enough for a majority, and quick to test cell by cell.
_YEARS = range(1800, 2200)
_COMMENT = re.compile(r"#+ +(?=[^\W\d])|(?=#+\s)")  # Matches the mark where names may follow it.
_LOOSE_NUMBER = re.compile(r"(?:^|[\s<>~])-?\d+(?:[\s.,]|$)")  # In "about 12" or "12 kg", not "m2" or "1/s".


class Row(NamedTuple):
    line: int  # Counted from 1.
    cells: list[str]
    is_comment: bool


def normalize_name(name: str) -> str:
    """A column's name without the differences that users do not mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def count_filled(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def split_rows(lines: list[str], separator: str) -> list[Row]:
    """The rows that are not blank. A comment loses its mark, since `np.savetxt` puts the names in one."""
    marks = [_COMMENT.match(line) for line in lines]
    lines = [line[mark.end() :] if mark else line for line, mark in zip(lines, marks, strict=True)]
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    records = ((index, list(map(str.strip, cells))) for index, cells in split_records(lines, separator))
    return [Row(index + 1, cells, bool(marks[index])) for index, cells in records if any(cells)]


def _spread(items: Sequence[Item]) -> Sequence[Item]:
    """A few items, evenly spaced back from the last."""
    return items[:: -(len(items) // _EVIDENCE_ROWS + 1)]


def _has_number(cells: Iterable[str]) -> bool:
    return any(map(is_number, cells))


def find_separator(lines: list[str], decimal: str | None) -> str:
    """The separator that sets numbers apart in most rows, or a tab, which leaves one column whole.

    Of several, it is the one that leaves no digit outside a number, or else that splits a line of names
    as it does the rows, or else that leaves the most digits in numbers.
    """
    text = "".join(lines)
    scores: dict[str, tuple[bool, bool, int]] = {}
    for mark in (mark for mark in SEPARATORS.values() if mark in text):
        rows = [row.cells for row in split_rows(lines, mark) if not row.is_comment]
        # Titles are at the top, so the second half tells best.
        body = [cells for cells in _spread(rows[len(rows) // 2 :]) if re.search(r"\d", "".join(cells))]
        split = [cells for cells in body if len(cells) > 1 and _has_number(cells)]
        if not split or 2 * len(split) < len(body):
            continue
        cells = [cell for row in body for cell in row]
        if (
            mark == "\t"
            and any(" " in row[0] for row in body if len(row) == 1)
            and all(is_number(w) for w in " ".join(cells).split())
        ):
            continue  # Tabs and spaces are mixed.
        if mark == " " and scores and not (list(scores) == [","] and _commas_are_in_numbers(cells)):
            continue  # Dates and names have spaces too.
        if mark == decimal and '"' not in text:
            continue
        digits = [sum(map(str.isdigit, cell)) * (1 if is_number(cell) else -1) for cell in cells]
        width = count_filled(split[0])
        above = itertools.takewhile(lambda row: not _has_number(row), rows)
        scores[mark] = min(digits) >= 0, any(count_filled(row) == width for row in above), sum(digits)
    return max(scores, key=scores.__getitem__, default="\t")


def _commas_are_in_numbers(cells: list[str]) -> bool:
    return all(is_number(cell) and cell[-1] != "," for cell in cells if "," in cell and " " not in cell)


class Layout:
    """Where a table's names and rows are, and which columns hold numbers, from its first `rows`.

    `header` is the line of the names: 0 for none, None to find it. `wanted` are some of the names.
    """

    def __init__(
        self, path: PathLike, rows: list[Row], separator: str, header: int | None, wanted: Collection[str]
    ) -> None:
        self.path, self.separator = path, separator
        below = [row for row in rows if row.line > (header or 0)]
        plain = [row.cells for row in below if not row.is_comment]
        body = list(filter(_has_number, _spread(plain))) or list(filter(_has_number, plain))
        if not body:
            example = f": its rows look like {plain[-1][:6]}" if len(plain) > 1 else ""
            raise FileError(path, f"has no rows of numbers{example}")
        self.width = Counter(map(len, body[: len(body) // 2 + 1])).most_common(1)[0][0]
        self.columns = list(zip(*(cells for cells in body[::-1] if len(cells) == self.width), strict=True))
        self._filled = count_filled([max(cells) for cells in self.columns])
        counts = [(sum(map(is_number, cells)), sum(map(is_text, cells))) for cells in self.columns]
        self.numeric = [column for column, (numbers, texts) in enumerate(counts) if numbers >= max(texts, 1)]
        self.text = [column for column, (numbers, texts) in enumerate(counts) if texts > numbers]
        if not self.numeric:
            raise FileError(path, f"has no column of plain numbers: its rows look like {body[0][:6]}")

        if header is None:
            top = self._find_header(rows, set(map(normalize_name, wanted)))
        elif (top := next((row for row in rows if row.line == header), None)) is None and header:
            raise FileError(path, f"line {header} is blank, so it cannot be the header")
        below = [row for row in below if top is None or row.line > top.line]
        data = list(itertools.dropwhile(lambda row: self._is_above_data(row, top is not None), below))
        if not data:
            raise FileError(path, "has no rows of numbers below its header")
        self.first_line = data[0].line
        above = [row for row in rows if row.line < self.first_line]
        if top is None and header is None:
            top = self._find_numbered_header(data) or self._find_uneven_header(above, data)
            self.first_line = data[top is data[0]].line
        self.names = top and self._fit_names(top)
        self.is_under_one_name = bool(above) and count_filled(above[-1].cells) == 1
        self.skipped = {
            "title": [row.line for row in above if top is None or row.line < top.line],
            "units": [row.line for row in above if top and row.line > top.line and not row.is_comment],
            "comment": [row.line for row in above if top and row.line > top.line and row.is_comment],
        }
        # The lines above the rows are no evidence of how numbers are written.
        sample = _spread([row.cells for row in data if row.line >= self.first_line and not row.is_comment])
        self.columns = list(
            zip(*((cells + [""] * self.width)[: self.width] for cells in sample[::-1]), strict=True)
        )

    def count_kinds(self, cells: list[str]) -> tuple[int, int]:
        """How many of a row's cells in the numeric columns are numbers, and how many are text."""
        cells = [cells[column].strip() for column in self.numeric if column < len(cells)]
        return sum(map(is_number, cells)), sum(map(is_text, cells))

    def _spans_numbers(self, cells: list[str]) -> bool:
        return len(cells) > self.numeric[-1] and count_filled(cells) <= self.width

    def _find_header(self, rows: list[Row], wanted: set[str]) -> Row | None:
        """The row with the `wanted` names, or else the one above the data with the most names."""

        def get_names(row: Row) -> set[str]:
            return {
                normalize_name(cell) for cell in row.cells if cell[:1] not in "([" and not is_number(cell)
            }

        rows = [row for row in rows if self._spans_numbers(row.cells) and len(row.cells) >= self._filled]
        if wanted and (named := next((row for row in rows if wanted <= get_names(row)), None)):
            return named
        candidates: list[Row] = []
        for row in rows:
            numbers, texts = self.count_kinds(row.cells)
            if numbers and not row.is_comment and (candidates or numbers == len(self.numeric)) and not texts:
                break
            is_title = count_filled(row.cells) == 1 < self._filled
            is_row = candidates and any(_LOOSE_NUMBER.search(row.cells[column]) for column in self.numeric)
            if texts > numbers and not is_title and not (is_row and len(self.numeric) == 1):
                candidates.append(row)
        return max(candidates, key=lambda row: (not row.is_comment, len(get_names(row)), row), default=None)

    def _is_above_data(self, row: Row, below_header: bool) -> bool:
        """Whether a line before the first row of data is a title, a comment or a row of units."""
        numbers, texts = self.count_kinds(row.cells)
        is_title = not self._spans_numbers(row.cells) or (
            count_filled(row.cells) == 1 and is_text(row.cells[0])
        )
        if row.is_comment or (is_title and not below_header):
            return True
        is_value = any(_LOOSE_NUMBER.search(row.cells[c]) for c in self.numeric if c < len(row.cells))
        return texts > numbers and not (below_header and is_value)

    def _find_numbered_header(self, data: list[Row]) -> Row | None:
        """People name columns by year or wavelength, and pandas names them 0, 1, 2."""
        first, *rest = ([row.cells[c] for c in self.numeric if c < len(row.cells)] for row in data)
        numbers = [int(cell) for cell in first if cell.isdecimal()]
        if not rest or not numbers or len(numbers) < sum(map(is_number, first)):
            return None
        steps = {after - before for before, after in itertools.pairwise(numbers)}
        integers = [[int(cell) for cell in row if re.fullmatch(r"-?\d{1,18}", cell)] for row in rest]
        are_years = all(number in _YEARS for number in numbers) and 0 not in steps
        if are_years and not any(number in _YEARS for row in integers for number in row):
            if any(map(is_text, data[0].cells)) and (steps or not any(integers)):
                return data[0]
            in_doubt = bool(steps)
        else:
            rises = steps == {1} or (len(numbers) > 2 and min(steps) > 0)
            in_doubt = rises and not any(len(row) == len(first) for row in integers)
        if in_doubt:
            fix = f"pass `header={data[0].line}` if it is names, or `header=0`"
            raise FileError(
                self.path, f"line {data[0].line} ({', '.join(first[:4])}) may be names or data: {fix}"
            )
        return None

    def _find_uneven_header(self, above: list[Row], data: list[Row]) -> Row | None:
        """The line just above the data has too few or too many cells: a title, or a sign of a misreading."""
        if not above or (count := count_filled((row := above[-1]).cells)) == 0 or _has_number(row.cells):
            return None
        if count == self.width - 1 and (count > 1 or self.separator in " \t"):
            counts_rows = all(each.cells[0] == str(number) for number, each in enumerate(data, 1))
            if counts_rows or 0 in self.text:  # R writes no name over its row names.
                return row._replace(cells=["", *row.cells[:count]])
        if count > self.width and self.separator != " " and any(len(each.cells) == count for each in data):
            return row  # Most rows leave out their last cells.
        if count > 1 and not row.is_comment:
            fix = "pass `header=0` if that line is a title, or name the `separator=`"
            raise FileError(
                self.path, f"line {row.line} has {count} names, but the rows have {self.width} cells: {fix}"
            )
        return None

    def _fit_names(self, header: Row) -> list[str]:
        self.width = max(self.width, count_filled(header.cells))
        return (header.cells + [""] * self.width)[: self.width]

    def check_split_numbers(self) -> None:
        """Under a single name, 1,5 or 1 234 may be one number."""
        lines = [
            self.separator.join(cells).strip(self.separator) for cells in zip(*self.columns, strict=True)
        ]
        if self.width > 1 and self.is_under_one_name and all(map(is_number, lines)):
            name = "comma" if self.separator == "," else "space"
            fix = f'pass `separator="none"` if it is one, or `separator="{name}"`'
            raise FileError(self.path, f"{lines[0]} may be one number or several: {fix}")


def choose_decimal_mark(path: PathLike, cells: Sequence[str], others: str | None, separator: str) -> str:
    """A column's own cells prove its mark, or else the mark of the `others` holds, or else the usual one."""
    if mark := find_decimal_mark(cells) or others:
        return mark
    usual = get_usual_mark(separator)
    numbers = list(filter(is_number, cells))
    marked = [cell for cell in numbers if "." in cell or "," in cell]
    in_doubt = usual == "," and len(marked) < len(numbers)  # 987 beside 1,234 hints at a thousands mark.
    if odd := next((cell for cell in marked if in_doubt or usual not in cell), None):
        fix = 'pass `decimal="point"` or `decimal="comma"`'
        raise FileError(path, f"{odd} may have three decimals or a thousands mark: {fix}")
    return usual


def get_usual_mark(separator: str) -> str:
    return "," if separator == ";" else "."
