"""Finding a text table's separator, header and first row from its first lines."""

import csv
import itertools
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from gpushift.io.files import FileError, PathLike
from gpushift.io.table.load import Bytes
from gpushift.io.table.numbers import MISSING, NUMBER, is_number, is_text

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}  # Rarest in text first.

_SAMPLE_LINES, _SAMPLE_BYTES, _MIN_SAMPLE_LINES = 1000, 2**17, 30
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?((?:#+(?:[ \t\r].*)?\n){,100000})")
_EVIDENCE_ROWS = 40  # Enough for a majority, and quick to test cell by cell.
_MAX_CELL_LENGTH = 2**24  # Python's default of 131,072 is below a county's outline as WKT.
_YEARS = range(1800, 2200)
_COMMENT = re.compile(r"#+ +(?=[^\W\d])|(?=#+\s)")  # Takes the mark only where names may follow it.
_LOOSE_NUMBER = re.compile(r"(?:^|[\s<>~])-?\d+(?:[\s.,]|$)")  # In "about 12" or "12 kg", not "m2" or "1/s".


class Row(NamedTuple):
    line: int  # Counted from 1.
    cells: list[str]
    is_comment: bool


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def count_filled(cells: list[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def split_records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line, from 0, and its cells. A quote that is not closed properly is plain text."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    start = 0
    while (first := start) < len(lines):
        reader = csv.reader(map(lines.__getitem__, range(first, len(lines))), strict=True, **dialect)
        try:
            for cells in reader:
                yield start, cells
                start = first + reader.line_num
        except csv.Error:
            quoting: Any = csv.QUOTE_NONE if lines[start].count('"') % 2 else csv.QUOTE_MINIMAL
            yield (
                start,
                next(csv.reader([lines[start].rstrip().replace("\r", " ")], quoting=quoting, **dialect)),
            )
            start += 1


def _split_rows(lines: list[str], separator: str) -> list[Row]:
    """The rows that are not blank. A comment loses its mark, since `np.savetxt` puts the names in one."""
    marks = list(map(_COMMENT.match, lines))
    lines = [line[mark.end() :] if mark else line for line, mark in zip(lines, marks, strict=True)]
    lines = [" ".join(line.split()) + "\n" for line in lines] if separator == " " else lines
    records = ((index, list(map(str.strip, cells))) for index, cells in split_records(lines, separator))
    return [Row(index + 1, cells, bool(marks[index])) for index, cells in records if any(cells)]


def _pick_evidence(rows: list[Row]) -> list[list[str]]:
    """The cells of a few rows. Even steps could fall in time with a pattern in the file."""
    picks = sorted(random.Random(0).sample(range(len(rows)), min(len(rows), _EVIDENCE_ROWS)))
    return [rows[pick].cells for pick in picks if not rows[pick].is_comment]


def _has_number(cells: list[str]) -> bool:
    return any(map(is_number, cells))


def _read_first_lines(data: Bytes, header: int) -> tuple[list[str], list[int]]:
    """The lines that tell the layout, below any comments and the `header`, and the offset of each."""
    preamble: Any = _PREAMBLE.match(data)
    starts, skipped = [preamble.start(1)], max(header, preamble[1].count(b"\n"))
    while starts[-1] < len(data) and (count := len(starts) - skipped) <= _SAMPLE_LINES:
        if count > _MIN_SAMPLE_LINES and starts[-1] > _SAMPLE_BYTES:
            break
        starts.append(data.find(b"\n", starts[-1]) + 1 or len(data))
    return [data[start:stop].decode(errors="replace") for start, stop in itertools.pairwise(starts)], starts


def _rank_separator(rows: list[Row], mark: str) -> tuple[int, ...] | None:
    """None unless the mark sets numbers apart in most rows. The first half may be titles."""
    body = [cells for cells in _pick_evidence(rows[len(rows) // 2 :]) if re.search(r"\d", "".join(cells))]
    split = [cells for cells in body if len(cells) > 1 and _has_number(cells)]
    if not split or 2 * len(split) < len(body):
        return None
    text = "".join(cell for cells in body for cell in cells if is_text(cell))
    digits_in_text = sum(map(str.isdigit, text))
    above = itertools.takewhile(lambda row: not _has_number(row.cells), rows)
    names = (row.cells for row in above if len(row.cells) == len(split[0]))
    has_header = any(not all(map(_LOOSE_NUMBER.search, cells)) for cells in names)
    return (
        not text,
        not digits_in_text and mark != " ",
        has_header,
        4 * len(split) > 3 * len(body),
        -digits_in_text,
    )


def _split_best(path: PathLike, lines: list[str], decimal: str | None, header: int) -> tuple[str, list[Row]]:
    """The separator with the highest rank, or a tab, which leaves one column whole, and the rows."""
    text = "".join(lines)
    marks = [mark for mark in SEPARATORS.values() if mark in text and (mark != decimal or '"' in text)]
    rows = {mark: _split_rows(lines, mark) for mark in marks}
    ranks = {m: rank for m in marks if (rank := _rank_separator([r for r in rows[m] if r.line >= header], m))}
    if " " in ranks and not ranks[" "][0] and ranks.keys() - {" ", ","}:
        del ranks[" "]  # Dates and names have spaces too.
    best = max(ranks, key=ranks.__getitem__, default="\t")
    if best == " " and "," in ranks and not any(ranks[best][:3]):
        raise FileError(path, f"{lines[-1].strip()[:60]!r} may split at spaces or commas: pass `separator=`")
    return best, rows.get(best) or _split_rows(lines, best)


class Layout:
    """`header` is the line of the names: 0 for none, None to find it. `wanted` are some of the names."""

    separator: str
    width: int

    def __init__(
        self, path: PathLike, data: Bytes, separator: Any, decimal: Any, header: Any, wanted: Collection[str]
    ) -> None:
        lines, starts = _read_first_lines(data, header or 0)
        found = separator and (separator, _split_rows(lines, separator))
        self.path, (self.separator, rows) = path, found or _split_best(path, lines, decimal, header or 0)
        self._find_columns([row for row in rows if row.line > (header or 0) and not row.is_comment])
        if header is None:
            top = self._find_header(rows, set(map(normalize_name, wanted)))
        elif not (top := next((row for row in rows if row.line == header), None)) and header:
            raise FileError(path, f"line {header} is blank, so it cannot be the header")
        below = (row for row in rows if not top or row.line > top.line)
        if not (body := list(itertools.dropwhile(lambda row: self._is_remark(row, bool(top)), below))):
            raise FileError(path, "has no rows of numbers below its header")
        above = rows[: -len(body)]
        if above and count_filled(above[-1].cells) == 1 and not (separator or decimal or header == 0):
            self._check_split_numbers(body)
        if header is None and not top and self._has_numbers_as_names(body):
            top = body.pop(0)
        elif header is None and not top and above:
            top = self._check_uneven_header(above[-1], body, lines[body[0].line - 1].startswith('"'))
        self.width = max(self.width, count_filled(top.cells) if top else 0)
        self.names, self.rows = top and self.fit_row(top.cells), list(map(self.fit_row, _pick_evidence(body)))
        self.first_line, self.start = body[0].line, starts[body[0].line - 1]
        self.skipped: dict[str, list[int]] = {"title": [], "units": [], "comment": []}
        for row in (row for row in above if not top or row.line != top.line):
            kind = "title" if not top or row.line < top.line else "comment" if row.is_comment else "units"
            self.skipped[kind].append(row.line)

    def _find_columns(self, rows: list[Row]) -> None:
        if not (body := _pick_evidence([row for row in rows if _has_number(row.cells)])):
            example = f": its rows look like {rows[-1].cells[:6]}" if len(rows) > 1 else ""
            raise FileError(self.path, f"has no rows of numbers{example}")
        self.width = Counter(map(len, body[::-1][: len(body) // 2 + 1])).most_common(1)[0][0]
        self._max_width = max(self.width, *map(len, body[len(body) // 2 :]))  # Rows may lack last cells.
        columns = zip(*(cells for cells in body if len(cells) == self.width), strict=True)
        counts = [(sum(map(is_number, cells)), sum(map(is_text, cells))) for cells in columns]
        self.numeric = [column for column, (numbers, texts) in enumerate(counts) if numbers >= max(texts, 1)]
        self.text = [column for column, (numbers, texts) in enumerate(counts) if texts > numbers]
        if not self.numeric:
            raise FileError(self.path, f"has no column of plain numbers: its rows look like {body[-1][:6]}")

    def fit_row(self, cells: list[str]) -> list[str]:
        return (cells + [""] * self.width)[: self.width]

    def count_kinds(self, cells: list[str]) -> tuple[int, int]:
        """How many of a row's cells in the numeric columns are numbers, and how many are text."""
        cells = [cells[column].strip() for column in self.numeric if column < len(cells)]
        return sum(map(is_number, cells)), sum(map(is_text, cells))

    def build_row_pattern(self) -> str:
        """A regular expression for a line with a number, or a gap, in the first few numeric columns."""
        mark, tested = rf"\x{ord(self.separator):02x}", self.numeric[:3]
        number, other = f'"?(?:{NUMBER}|{MISSING})"?', f'(?:".*"|[^{mark}]*)'
        cells = [number if column in tested else other for column in range(tested[-1] + 1)]
        return mark.join(cells + [".*"] * (len(cells) < self.width))

    def _is_title(self, cells: list[str]) -> bool:
        count = count_filled(cells)
        is_padded = count == 1 and is_text(cells[0]) and self.numeric[-1] > 0
        return is_padded or len(cells) <= self.numeric[-1] or count > self._max_width

    def _is_remark(self, row: Row, is_below_header: bool) -> bool:
        """Whether a line that no row precedes is a comment, a title or a line of units."""
        numbers, texts = self.count_kinds(row.cells)
        if not is_below_header:
            return row.is_comment or texts > numbers or self._is_title(row.cells)
        cells = self.fit_row(row.cells)
        has_value = any(_LOOSE_NUMBER.search(normalize_name(cells[column])) for column in self.numeric)
        return row.is_comment or (texts > numbers and not has_value)

    def _find_header(self, rows: list[Row], wanted: set[str]) -> Row | None:
        """The line with the `wanted` names, or else the one above the first full row with the most names."""
        ranked: list[tuple[bool, int, Row]] = []
        for row in (row for row in rows if not self._is_title(row.cells)):
            names = {normalize_name(cell) for cell in row.cells if cell[:1] not in "([" and is_text(cell)}
            numbers, texts = self.count_kinds(row.cells)
            if wanted and wanted <= names:
                return row
            if not row.is_comment and not texts and (numbers == len(self.numeric) or (numbers and ranked)):
                break
            if texts > numbers and (not ranked or self._is_remark(row, True)):
                ranked.append((not row.is_comment, len(names), row))
        return max(ranked)[-1] if ranked else None

    def _check_split_numbers(self, body: list[Row]) -> None:
        """Under a single name, 1,5 or 1 234 may be one number."""
        lines = [self.separator.join(cells).strip(self.separator) for cells in _pick_evidence(body)]
        if self.width > 1 and not any(map(is_text, lines)):
            name = "comma" if self.separator == "," else "space"
            fix = f'pass `separator="none"` if it is one, or `separator="{name}"`'
            raise FileError(self.path, f"{lines[0]} may be one number or several: {fix}")

    def _has_numbers_as_names(self, data: list[Row]) -> bool:
        """People name columns by year or by wavelength, and pandas names them 0, 1, 2."""
        first, *rest = ([row.cells[c] for c in self.numeric if c < len(row.cells)] for row in data)
        names = [int(cell) for cell in first if cell.isdecimal()]
        if not rest or not names or len(names) < sum(map(is_number, first)):
            return False
        steps = {after - before for before, after in itertools.pairwise(names)}
        integers = [[int(cell) for cell in row if re.fullmatch(r"-?\d{1,18}", cell)] for row in rest]
        if all(name in _YEARS for name in names) and not any(n in _YEARS for row in integers for n in row):
            is_sure = any(map(is_text, data[0].cells)) and bool(steps or not any(integers))
            is_likely = bool(steps)
        else:
            is_sure = data[0].cells == ["", *map(str, range(self.width - 1))] and self.width > 2
            rises = steps == {1} or (len(names) > 2 and min(steps) > 0)
            is_likely = rises and all(len(row) < len(first) for row in integers)
        if is_likely and not is_sure:
            line, fix = data[0].line, f"pass `header={data[0].line}` if it is names, or `header=0`"
            raise FileError(self.path, f"line {line} ({', '.join(first[:4])}) may be names or data: {fix}")
        return is_sure

    def _check_uneven_header(self, row: Row, data: list[Row], is_quoted: bool) -> Row | None:
        """R and pandas print no name over the rows' names. Any other uneven header hints at a misreading."""
        if not (count := count_filled(row.cells) * (not _has_number(row.cells))):
            return None
        counts_rows = any(all(r.cells[0] == str(n) for n, r in enumerate(data, first)) for first in (0, 1))
        is_short = count == self.width - 1 and (count > 1 or self.separator in " \t")
        if is_short and (counts_rows or is_quoted or 0 in self.text):
            return row._replace(cells=["", *row.cells])
        if count > 1 and not row.is_comment:
            fix = "pass `header=0` if that line is a title, or name the `separator=`"
            raise FileError(self.path, f"line {row.line} has {count} names for {self.width} cells: {fix}")
        return None
