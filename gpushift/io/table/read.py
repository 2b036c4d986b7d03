"""Reading the numeric columns of a table, and accounting for everything else in it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from gpushift.backend.threads import parallel
from gpushift.core.values import as_choice, as_integer
from gpushift.io.files import FileError, PathLike
from gpushift.io.formats import identify
from gpushift.io.table import labels
from gpushift.io.table.load import load_sheet, load_text
from gpushift.io.table.numbers import get_cell, is_number, to_arrow
from gpushift.io.table.sniff import SEPARATORS, normalize_name
from gpushift.io.table.source import Contents, Source, list_names
from gpushift.io.table.text import TextTable
from gpushift.io.table.typed import ArrayTable, ArrowTable

Column: TypeAlias = str | int

_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_ROWS_PER_PASS = 2**16  # Keeps temporary arrays in the cache.
_MAX_HEADER_LINE = 100_000


@dataclass(frozen=True)
class Table:
    """What `read_table` returns.

    Attributes
    ----------
    values : numpy.ndarray
        (rows, columns) of floats, without the rows in which a value is missing or infinite.
    names : list of str
        The columns' names: "column 1" and so on where the file gives none.
    weights : numpy.ndarray or None
        One for each row of `values`.
    complete : numpy.ndarray
        For each row of the table, whether it is in `values`.
    dialect : dict
        How a text file was read: its ``separator``, ``decimal`` and ``encoding``. A workbook's ``sheet``.
    left_out_columns : dict
        The reason for each column that is not used, by its name.
    left_out_rows : dict
        For each reason, the lines of a text file that are not used, or the rows of another, from 1.
    cells : list of (str, pyarrow.ChunkedArray) or None
        With ``keep_cells=True``, every column by name, with an entry for each one of `complete`. For a
        .npy array without named fields, only the columns that are not used.
    """

    values: np.ndarray
    names: list[str]
    weights: np.ndarray | None
    complete: np.ndarray
    dialect: dict[str, Any] = field(default_factory=dict)
    left_out_columns: dict[str, str] = field(default_factory=dict)
    left_out_rows: dict[str, np.ndarray] = field(default_factory=dict)
    cells: list[tuple[str, pa.ChunkedArray]] | None = field(default=None, repr=False)

    @property
    def missing_rows(self) -> int:
        """How many rows of the table were left out."""
        return len(self.complete) - len(self.values)


def read_table(
    path: PathLike,
    columns: Sequence[Column] | None = None,
    *,
    weights: Column | None = None,
    separator: str | None = None,
    decimal: Literal["point", "comma", ".", ","] | None = None,
    header: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    keep_cells: bool = False,
) -> Table:
    """Read numbers from a text table, a workbook, a Parquet or Feather file, or a .npy array.

    Parameters
    ----------
    path : str or path
        A local file. Text may be compressed.
    columns : sequence of str or int, optional
        Names, in any letter case and spacing, or numbers from 1. The default is every numeric
        column but the weights and one that counts the rows.
    weights : str or int, optional
        The column of weights.
    separator : str, optional
        "comma", "semicolon", "tab", "pipe", "space", one character, or "none" for a single column.
    decimal : {"point", "comma"}, optional
        The decimal mark.
    header : int, optional
        The number of the line that holds the names, or 0 if none does.
    encoding : str, optional
        Needed only where the text is not UTF-8, UTF-16 or Windows-1252.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1. The default is the first that is not empty.
    keep_cells : bool
        Whether to read the other columns too, for `Table.cells`.

    Returns
    -------
    Table
        The numbers, and the rows and columns that were left out.

    Raises
    ------
    FileError
        If the file is damaged or of another kind, or can be read in two ways. The message names the
        line, and the option that settles it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "wells.csv")
    ...     _ = path.write_text("Survey\\nWell;Depth\\nA;1,5\\nB;n/a\\nC;2,25\\n")
    ...     table = io.read_table(path)
    >>> table.values.tolist(), table.left_out_columns
    ([[1.5], [2.25]], {'Well': 'text'})
    >>> table.left_out_rows
    {'title': array([1]), 'missing value': array([4])}
    """
    columns = [columns] if isinstance(columns, str) else columns
    wanted = [
        name for name in (*(columns or ()), weights) if isinstance(name, str) and not _is_position(name)
    ]
    source = open_source(path, separator, decimal, header, encoding, sheet, wanted)
    last = [] if weights is None else [_find_column(source, weights)]
    if columns is None:
        first = [c for c in range(source.width) if c not in source.text_columns and c not in last]
    else:
        first = [_find_column(source, column) for column in columns]
    if not first:
        raise FileError(
            path, "no numeric column is chosen" if columns or last else "has no column of numbers"
        )
    if len(set(numbers := first + last)) < len(numbers):
        raise FileError(path, "a column is chosen twice")

    unused = sorted(set(range(source.width)) - set(numbers))
    label_columns = {0, min(source.text_columns, default=0)}.intersection(unused if source.has_labels else ())
    contents = source.read(numbers, unused if keep_cells else sorted(label_columns))
    reasons = {column: source.text_columns.get(column, "not chosen") for column in unused}
    not_data = _find_label_rows(source, contents, label_columns)
    if columns is None:
        reasons |= _find_unusable_columns(source, contents, first, not_data)
        for column, cell in source.near_numbers.items():
            name = source.get_name(column)
            source.warnings[name] = (
                f"left out column {name!r}, whose cells, such as {cell!r}, are not plain numbers"
            )
    used = [column for column in numbers if column not in reasons]
    _refuse_text(source, contents, used, not_data)

    values = contents.values
    if len(used) < len(numbers):
        values = values.take([place for place, column in enumerate(numbers) if column not in reasons], axis=1)
    cells = _gather_cells(source, contents, used, values) if keep_cells else None
    complete, left_out = _find_complete_rows(source, values, not_data)
    names = list(map(source.get_name, used))
    if not complete.any():
        raise FileError(path, f"no row has a number in each of {list_names(names)}")
    values = values if complete.all() else values.compress(complete, axis=0)
    if last and (negative := values[:, -1] < 0).any():
        row = source.describe_row(np.flatnonzero(complete)[negative.argmax()])
        raise FileError(path, f"the weight in {row} is negative")
    for message in source.warnings.values():
        warnings.warn(message, stacklevel=2)
    return Table(
        values[:, :-1].copy() if last else values,
        names[:-1] if last else names,
        values[:, -1].copy() if last else None,
        complete,
        {"sheet": source.dialect["sheet"]} if "sheet" in source.dialect else source.dialect,
        _name_columns(source, reasons),
        left_out,
        cells,
    )


def open_source(
    path: PathLike,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    wanted: list[str] | None = None,
) -> Source:
    kind = identify(path)
    if kind.name == "npy":
        return ArrayTable(path)
    if kind.name in ("parquet", "feather", "arrow stream"):
        return ArrowTable(path, kind.name)
    mark = decimal and _DECIMAL_MARKS[as_choice(decimal, "decimal", _DECIMAL_MARKS)]
    header = header and as_integer(header, "header", 0, _MAX_HEADER_LINE)
    if kind.name == "workbook":
        text, name = load_sheet(path, sheet, mark or ".")
        source = TextTable(
            path, text, separator="\t", decimal=mark or ".", header=header, wanted=wanted or []
        )
        source.unit, source.dialect = "row", {"sheet": name}
        return source
    data, encoding = load_text(path, kind, encoding)
    separator = separator and _check_separator(separator)
    source = TextTable(path, data, separator=separator, decimal=mark, header=header, wanted=wanted or [])
    source.dialect["encoding"] = encoding
    return source


def _check_separator(separator: str) -> str:
    mark = (SEPARATORS | {"none": "\t", "\\t": "\t"}).get(separator, separator)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise ValueError(
            f"separator must be {', '.join(SEPARATORS)}, none or one character, not {separator!r}"
        )
    return mark


def _find_column(source: Source, column: Column) -> int:
    names = source.names
    if isinstance(column, str) and names:
        alike = [index for index, name in enumerate(names) if normalize_name(name) == normalize_name(column)]
        found = [index for index in alike if names[index] == column.strip()] or alike
        if len(found) > 1:
            places = " or ".join(str(index + 1) for index in found)
            raise FileError(
                source.path, f"several columns are named {column!r}: choose one by number, {places}"
            )
        if found:
            return found[0]
    if _is_position(column) and 1 <= int(column) <= source.width:
        return int(column) - 1
    if names:
        raise FileError(source.path, f"has no column {column!r}: its columns are {list_names(names)}")
    raise FileError(
        source.path, f"has no header, so choose columns by number, 1 to {source.width}, not {column!r}"
    )


def _is_position(column: Column) -> bool:
    return str(column).strip().isdecimal()


def _find_label_rows(source: Source, contents: Contents, label_columns: set[int]) -> dict[str, np.ndarray]:
    """The rows of totals and the repeated headers."""
    totals = [labels.find_totals(contents.raw[column]) for column in label_columns]
    totals += map(labels.find_total_cells, contents.text_cells.values())
    headers = [
        labels.find_repeated_names(text, source.get_name(c)) for c, text in contents.text_cells.items()
    ]
    found = {}
    for reason, parts in ("total", totals), ("repeated header", headers):
        if any(map(len, parts)):
            found[reason] = rows = np.unique(np.concatenate(parts))
            more = f" and {len(rows) - 1:,} more" * (len(rows) > 1)
            source.warnings[reason] = f"left out the {reason} in {source.describe_row(rows[0])}{more}"
    return found


def _find_unusable_columns(
    source: Source, contents: Contents, columns: list[int], not_data: dict[str, np.ndarray]
) -> dict[int, str]:
    """Of the first `columns` that were read, those that the whole file shows to hold no data."""
    reasons, counters = {}, {}
    for place, column in enumerate(columns):
        values, text = contents.values[:, place], contents.text_cells.get(column)
        if not_data:
            values = np.delete(values, np.concatenate(list(not_data.values())))
        if text or not len(values) or np.isnan(values[0]):
            numbers = np.count_nonzero(~np.isnan(values))
            if not numbers or (text and len(text.rows) > numbers and not is_number(get_cell(text.cells, 0))):
                reasons[column] = "text" if text else "empty"
                continue
        if source.has_labels and labels.counts_rows(values, source.names[column] if source.names else None):
            counters[column] = "counts the rows"
    if len(reasons) == len(columns):
        raise FileError(source.path, "has no column of numbers")
    return reasons | counters if len(reasons) + len(counters) < len(columns) else reasons


def _refuse_text(
    source: Source, contents: Contents, used: list[int], not_data: dict[str, np.ndarray]
) -> None:
    """Raise for the first text in a used column, other than in a row that is left out."""
    excused = np.concatenate([np.empty(0, np.intp), *not_data.values()])
    found = []
    for column in contents.text_cells.keys() & used:
        rows, cells = contents.text_cells[column]
        found += [
            (rows[at], column, get_cell(cells, at)) for at in np.flatnonzero(~np.isin(rows, excused))[:1]
        ]
    if found:
        row, column, cell = min(found)
        fix = "correct or empty it, choose other `columns=`, or give the line of the names as `header=`"
        if is_number(cell):
            fix = "other cells have another decimal mark, which `decimal=` sets"
        place = f"{cell[:40]!r} in column {source.get_name(column)!r}, {source.describe_row(row)},"
        raise FileError(source.path, f"{place} is not a number: {fix}")


def _find_complete_rows(
    source: Source, values: np.ndarray, not_data: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Which rows are used, and the places in the file of all that is not."""
    missing = np.zeros(len(values), bool)

    def mark_missing(first: int, last: int) -> None:
        for start in range(first, last, _ROWS_PER_PASS):
            if not (finite := np.isfinite(values[start : min(start + _ROWS_PER_PASS, last)])).all():
                missing[start + np.flatnonzero(~finite) // values.shape[1]] = True

    parallel(mark_missing, len(values), values.size)
    complete = ~missing
    for rows in not_data.values():
        complete[rows] = missing[rows] = False
    rows_by_reason = not_data | {"missing value": np.flatnonzero(missing)}
    left_out = {reason: np.array(lines) for reason, lines in source.skipped.items() if lines}
    return complete, left_out | {
        why: source.locate(rows) for why, rows in rows_by_reason.items() if len(rows)
    }


def _gather_cells(
    source: Source, contents: Contents, used: list[int], values: np.ndarray
) -> list[tuple[str, pa.ChunkedArray]]:
    """Every column in the file's order: the used ones as numbers, and the others as the file has them."""
    cells = dict(contents.raw)
    if unread := sorted(set(range(source.width)) - {*used, *cells}):
        cells |= source.read(used[:1], unread).raw
    # A bare array's rows are matched by position, and it may be an embedding of a thousand columns.
    for column, numbers in zip(used if source.has_labels else (), values.T, strict=False):
        cells[column] = pa.chunked_array([to_arrow(numbers, ~np.isnan(numbers))])
    return [(source.get_name(column), cells[column]) for column in sorted(cells)]


def _name_columns(source: Source, reasons: dict[int, str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for column in sorted(reasons):
        name = source.get_name(column)
        named[f"{name} (column {column + 1})" if name in named else name] = reasons[column]
    return named
