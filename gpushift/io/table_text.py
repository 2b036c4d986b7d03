"""The first lines of a text table, split into cells."""

import csv
import re
from typing import NamedTuple

import chardet

from gpushift.io.cells import is_number
from gpushift.io.files import FileError, PathLike, blaming, first_bytes

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SAMPLE_LINES = 300
_SAMPLE_CELLS = 20_000
_MAX_LINE = 2**22


class Row(NamedTuple):
    line: int  # Counted from 1.
    cells: list[str]


class Sample(NamedTuple):
    encoding: str
    separator: str
    rows: list[Row]  # Without the blank ones.


def read_sample(
    path: PathLike, *, encoding: str | None, separator: str | None, decimal: str | None, header: int | None
) -> Sample:
    head = first_bytes(path, 2**16)
    encoding = encoding or chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise FileError(path, "is not a text table or a .npy array: from a spreadsheet, save it as CSV")
    with (
        blaming(path, "cannot be read as text", LookupError, UnicodeError),
        open(path, encoding=encoding, errors="replace") as file,
    ):
        lines = [file.readline(_MAX_LINE).replace("\0", "") for _ in range(_SAMPLE_LINES + (header or 0))]
    with blaming(path, "is not a table", csv.Error):
        separator = _checked(separator) if separator else _find_separator(lines, decimal)
        return Sample(encoding, separator, _split(lines, separator))


def _checked(separator: str) -> str:
    mark = (SEPARATORS | {"none": "\t", "\\t": "\t"}).get(separator, separator)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise ValueError(
            f"separator must be {', '.join(SEPARATORS)}, none or one character, not {separator!r}"
        )
    return mark


def _find_separator(lines: list[str], decimal: str | None) -> str:
    # Titles are at the top, so the last lines with digits tell best.
    body = [re.sub(" +", " ", line.strip(" \n")) for line in lines if re.search(r"\d", line)][-20:]
    text = "\n".join(body[-max(2, 5000 // max(map(len, body), default=1)) :])
    bare = [re.sub(r'"[^"]*"', "", line) for line in body]
    marks = [
        mark for mark in SEPARATORS.values() if 2 * sum(mark in line for line in bare + bare[-1:]) > len(bare)
    ]
    others = [mark for mark in marks if mark != ","]
    if (decimal == "," and bare == body) or any(_commas_are_in_numbers(bare, mark) for mark in others):
        marks = others
    if len(marks) > 1 or marks == [" "]:
        import clevercsv  # Slow to import, and most files leave it nothing to decide.

        dialect = clevercsv.Detector().detect(text, delimiters=marks)
        if dialect and dialect.delimiter:
            return dialect.delimiter
    # A tab splits nothing in a single column.
    return next((mark for mark in "\t;|," if mark in marks), "\t")


def _commas_are_in_numbers(body: list[str], separator: str) -> bool:
    """Whether this separator explains the commas of most lines. CleverCSV would split 1,5 2,5 at them."""
    rows = [line.split(separator) for line in body]
    cells = ([cell.strip() for cell in row if "," in cell] for row in rows if len(row) > 1)
    explained = sum(all(is_number(cell) and cell[-1] != "," for cell in row) for row in cells)
    return 2 * explained > len(body)


def _split(lines: list[str], separator: str) -> list[Row]:
    lines = [re.sub(r"^# +(?=[^\W\d])", "", line) for line in lines]  # np.savetxt's header.
    if separator == " ":
        lines = [line.replace("\t", " ").strip(" \n") + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line, cells_seen = [], 1, 0
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            rows.append(Row(line, stripped))
        line, cells_seen = reader.line_num + 1, cells_seen + len(cells)
        if cells_seen > _SAMPLE_CELLS and len(rows) > 30:
            break
    return rows
