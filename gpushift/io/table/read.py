"""Reading the numeric columns of a table, and accounting for everything else in it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from gpushift.core.values import as_choice, as_integer
from gpushift.io.files import FileError, PathLike, list_names
from gpushift.io.formats import identify
from gpushift.io.table.layout import SEPARATORS, Layout, normalize_name
from gpushift.io.table.load import load_sheet, load_text
from gpushift.io.table.source import Cells, Source
from gpushift.io.table.text import TextTable
from gpushift.io.table.typed import open_typed
from gpushift.io.table.unused import counts_rows

Column: TypeAlias = str | int

_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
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
    first, last = choose_columns(source, columns, weights)
    others = sorted(set(range(source.width)) - {*first, *last})
    cells = source.read(first + last, others if keep_cells else [])
    labeled = np.concatenate([np.empty(0, int), *source.labeled.values()])
    reasons = {} if columns else _find_unusable_columns(source, cells, first, labeled)
    if not (used := [column for column in first if column not in reasons]):
        raise FileError(path, "has no numeric column to use")
    if faults := [source.faults[column] for column in used + last if column in source.faults]:
        raise FileError(path, min(faults)[1])

    values, names = source.get_values(cells, used + last), list(map(source.get_name, used + last))
    complete, left_out = _find_complete_rows(source, values, labeled)
    if not complete.any():
        raise FileError(path, f"no row has a number in each of {list_names(names)}")
    if last and (negative := complete & (values[:, -1] < 0)).any():
        raise FileError(path, f"the weight in {source.describe_row(negative.argmax())} is negative")
    values = values if complete.all() else values.compress(complete, axis=0)
    dialect = source.dialect
    if keep_cells and reasons:  # These were taken for numbers, and 007 must stay 007.
        cells |= source.read(used[:1], list(reasons))
    reasons |= {column: source.unusable.get(column, "not chosen") for column in others}
    return Table(
        values[:, :-1].copy() if last else values,
        names[: len(used)],
        values[:, -1].copy() if last else None,
        complete,
        dialect,
        name_columns(source, reasons),
        left_out,
        [(source.get_name(column), cells[column]) for column in sorted(cells)] if keep_cells else None,
    )


def open_source(
    path: PathLike,
    separator: Any = None,
    decimal: Any = None,
    header: Any = None,
    encoding: Any = None,
    sheet: Any = None,
    wanted: Sequence[str] = (),
) -> Source:
    if (kind := identify(path)).name in ("npy", "parquet", "feather"):
        return open_typed(path, kind.name)
    decimal = decimal and _DECIMAL_MARKS[as_choice(decimal, "decimal", _DECIMAL_MARKS)]
    header = header and as_integer(header, "header", 0, _MAX_HEADER_LINE)
    mark = (SEPARATORS | {"none": "\t", "\\t": "\t"}).get(separator, separator)
    if mark and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
        raise ValueError(f"separator must be {', '.join(SEPARATORS)}, none or one character, not {mark!r}")
    if kind.name == "workbook":
        mark, decimal = "\t", decimal or "."
    data, origin = (
        load_sheet(path, sheet, decimal) if kind.name == "workbook" else load_text(path, kind, encoding)
    )
    return TextTable(data, Layout(path, data, mark, decimal, header, list(wanted)), decimal, origin)


def choose_columns(
    source: Source, columns: Sequence[Column] | None, weights: Column | None
) -> tuple[list[int], list[int]]:
    """The places of the points' columns, and in a list of its own that of any weights."""
    last = [] if weights is None else [_find_column(source, weights)]
    first = [_find_column(source, column) for column in columns or ()]
    if columns is None:
        first = [c for c in range(source.width) if c not in source.unusable and c not in last]
    if not first or len({*first, *last}) < len(first + last):
        raise FileError(source.path, "a column is chosen twice" if first else "has no numeric column to use")
    return first, last


def _find_column(source: Source, column: Column) -> int:
    names = source.names or []
    alike = [
        c
        for c, name in enumerate(names)
        if isinstance(column, str) and normalize_name(name) == normalize_name(column)
    ]
    found = [c for c in alike if names[c] == str(column).strip()] or alike
    if len(found) == 1 or (not found and _is_position(column) and 1 <= int(column) <= source.width):
        return found[0] if found else int(column) - 1
    cause = f"has no column {column!r}: its columns are {list_names(names)}"
    if found:
        cause = (
            f"several columns are named {column!r}: choose one by number, {found[0] + 1} or {found[1] + 1}"
        )
    elif not names:
        cause = f"has no header, so choose columns by number, 1 to {source.width}, not {column!r}"
    raise FileError(source.path, cause)


def _is_position(column: Column) -> bool:
    return str(column).strip().isdecimal()


def _find_unusable_columns(
    source: Source, cells: Cells, columns: list[int], labeled: np.ndarray
) -> dict[int, str]:
    """Of these columns, those that the whole file shows to hold no data."""
    reasons, counters = {}, {}
    for column in (column for column in columns if column in cells):
        is_empty = cells[column].null_count == len(cells[column]) and column not in source.faults
        if column in source.unusable or is_empty:
            reasons[column] = source.unusable.get(column, "empty")
        elif counts_rows(cells[column], source.names[column] if source.names else None, labeled):
            counters[column] = "counts the rows"
    return reasons | counters if len(reasons) + len(counters) < len(columns) else reasons


def _find_complete_rows(source: Source, values: np.ndarray, labeled: np.ndarray) -> tuple[np.ndarray, Any]:
    """Which rows are used, and the places in the file of all that is not."""
    complete = np.ones(len(values), bool)
    complete[np.flatnonzero(~np.isfinite(values)) // values.shape[1]] = False
    rows = source.labeled | {"missing value": np.setdiff1d(np.flatnonzero(~complete), labeled, True)}
    complete[labeled] = False
    for reason, found in source.labeled.items():
        more = f" and {len(found) - 1:,} more" * (len(found) > 1)
        warnings.warn(f"left out the {reason} in {source.describe_row(found[0])}{more}", stacklevel=3)
    places = source.skipped | {reason: source.locate(found) for reason, found in rows.items()}
    return complete, {reason: np.array(found) for reason, found in places.items() if len(found)}


def name_columns(source: Source, reasons: dict[int, str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for column in sorted(reasons):
        name = source.get_name(column)
        named[f"{name} (column {column + 1})" if name in named else name] = reasons[column]
    return named
