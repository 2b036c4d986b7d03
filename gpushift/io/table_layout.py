"""Finding a text table's header, data and decimal mark, or saying why they are in doubt."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from gpushift.io.cells import is_number, is_text, proven_mark
from gpushift.io.files import FileError, PathLike
from gpushift.io.table_text import Row, Sample

_LOOSE_NUMBER = re.compile(r"(?:^|\s)-?\d+(?:[\s.,]|$)")  # In "about 12" or "12 kg", but not "m2" or "1/s".


def plain_name(name: str) -> str:
    """A column's name without the differences that users do not mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class TableLayout:
    """`header` is the line of the names: 0 for none, None to find it. `wanted` are some of the names."""

    def __init__(
        self, path: PathLike, sample: Sample, header: int | None, wanted: Collection[str], guessed: bool
    ) -> None:
        self.path, self.separator = path, sample.separator
        rows = [row for row in sample.rows if row.line > (header or 0)]
        body = [row.cells for row in rows if any(map(is_number, row.cells))]
        if not body:
            raise FileError(path, "has no rows of numbers")
        self.width = Counter(map(len, reversed(body))).most_common(1)[0][0]
        columns = list(zip(*(cells for cells in body if len(cells) == self.width), strict=True))
        self._filled = _filled_length([max(cells) for cells in columns])
        self.numeric = [
            column
            for column, cells in enumerate(columns)
            if any(map(is_number, cells)) and sum(map(is_number, cells)) >= sum(map(is_text, cells))
        ]
        if not self.numeric:
            raise FileError(path, f"has no column of plain numbers: its rows look like {body[-1][:6]}")

        if header is None:
            top = self._find_header(rows, {plain_name(name) for name in wanted})
        else:
            top = next((row for row in sample.rows if row.line == header), None)
            if header and top is None:
                raise FileError(path, f"line {header} is blank, so it cannot be the header")
        below = [row for row in rows if top is None or row.line > top.line]
        data = list(itertools.dropwhile(lambda row: self._is_remark(row.cells, top is not None), below))
        self.rows = [row.cells for row in data if len(row.cells) == self.width]
        if not self.rows:
            raise FileError(path, "has no rows of numbers below its header")
        self.first_line = data[0].line
        self.names = top and (top.cells + [""] * self.width)[: self.width]
        above = [row for row in rows if row.line < self.first_line]
        if guessed and above and _filled_length(above[-1].cells) == 1 and header is None:
            self._refuse_split_numbers()
        if top is None and header is None:
            self._refuse_numbered_header()
            self.names = self._header_of_another_width(above[-1]) if above else None

    def _count(self, cells: list[str]) -> tuple[int, int]:
        """How many of a row's cells in the numeric columns are numbers, and how many are text."""
        cells = [cells[column] for column in self.numeric if column < len(cells)]
        return sum(map(is_number, cells)), sum(map(is_text, cells))

    def _is_remark(self, cells: list[str], below_header: bool) -> bool:
        """Whether a row above the data is a title or a row of units."""
        numbers, texts = self._count(cells)
        if len(cells) != self.width:
            return not (below_header and numbers)
        if below_header and any(_LOOSE_NUMBER.search(cells[column]) for column in self.numeric):
            return False
        return texts > numbers

    def _find_header(self, rows: list[Row], wanted: set[str]) -> Row | None:
        def names(row: Row) -> set[str]:
            return {plain_name(cell) for cell in row.cells if cell and not is_number(cell)}

        def merit(row: Row) -> tuple[int, int]:
            odd = sum(cell.startswith(("(", "[")) or bool(_LOOSE_NUMBER.search(cell)) for cell in row.cells)
            return len(names(row)) - odd, row.line

        candidates = []
        fitting = [r for r in rows if _filled_length(r.cells) <= self.width and len(r.cells) >= self._filled]
        if named := [row for row in fitting if wanted and wanted <= names(row)]:
            return named[0]
        for row in fitting:
            numbers, texts = self._count(row.cells)
            if numbers and not texts:
                break
            if texts > numbers:
                candidates.append(row)
        return max(candidates, key=merit, default=None)

    def _refuse_split_numbers(self) -> None:
        """Under a single name, 1,5 or 1 234 may be one number."""
        lines = [self.separator.join(row) for row in self.rows]
        if self.width > 1 and all(map(is_number, lines)):
            name = "comma" if self.separator == "," else "space"
            fix = f"pass --separator none if it is one, or --separator {name}"
            raise FileError(self.path, f"{lines[0]} may be one number or several: {fix}")

    def _refuse_numbered_header(self) -> None:
        """pandas names columns 0, 1, 2, and people name them by year."""
        first, *rest = ([row[column] for column in self.numeric if row[column]] for row in self.rows)
        if len(first) < 2 or not rest or not all(map(str.isdecimal, first)):
            return
        counts_up = all(int(b) == int(a) + 1 for a, b in itertools.pairwise(first))
        if counts_up and not any(all(cell.lstrip("-").isdecimal() for cell in row) for row in rest):
            raise FileError(
                self.path,
                f"line {self.first_line} ({', '.join(first[:4])}) may be names or data: "
                f"pass --header {self.first_line} if it is names, or --header 0",
            )

    def _header_of_another_width(self, above: Row) -> list[str] | None:
        """The line just above the data has too few or too many cells: a title, or a sign of a misreading."""
        count = _filled_length(above.cells)
        if count == self.width - 1 and self.separator in " \t":
            counts_rows = all(row[0] == str(index) for index, row in enumerate(self.rows, 1))
            if counts_rows or 0 not in self.numeric:  # R writes no name over its row names.
                return ["", *above.cells[:count]]
        if count > 1 and not any(map(is_number, above.cells)):
            raise FileError(
                self.path,
                f"line {above.line} has {count} names, but the rows have {self.width} cells: "
                "pass --header 0 if that line is a title, or name the --separator",
            )
        return None

    def decimal_mark(self, column: int) -> str:
        """The column's own cells prove its mark, or else the other columns' do, or else the separator."""
        cells = [row[column] for row in self.rows]
        everything = (row[other] for row in self.rows for other in self.numeric)
        if mark := proven_mark(cells) or proven_mark(everything):
            return mark
        usual = "," if self.separator == ";" else "."
        numbers = list(filter(is_number, cells))
        marked = [cell for cell in numbers if "." in cell or "," in cell]
        # 987 beside 1,234 hints that the comma marks thousands.
        in_doubt = usual == "," and len(marked) < len(numbers)
        if odd := next((cell for cell in marked if in_doubt or usual not in cell), None):
            fix = "pass --decimal point or --decimal comma"
            raise FileError(self.path, f"{odd} may have three decimals or a thousands mark: {fix}")
        return usual


def _filled_length(cells: list[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)
