"""Reading the numeric columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpushift.core.values import as_choice, as_integer
from gpushift.io.arrays import mapped_array
from gpushift.io.files import NPY_SIGNATURE, FileError, PathLike, first_bytes
from gpushift.io.table_body import read_body
from gpushift.io.table_layout import TableLayout, plain_name
from gpushift.io.table_text import SEPARATORS, read_sample

_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_ROW_COUNTERS = ("id", "index", "row", "fid", "objectid", "#", "no", "no.", "unnamed: 0")

Column = str | int


@dataclass(frozen=True)
class Table:
    """What `read_table` returns.

    Attributes
    ----------
    values
        (rows, columns) of floats, without the rows in which a value is missing or infinite.
    names
        The columns' names: "column 1" and so on where the file gives none.
    weights
        One for each row of `values`, or None.
    complete
        For each row of data in the file, whether it is in `values`.
    dialect
        How a text file was read: its ``separator``, ``decimal`` and ``encoding``.
    """

    values: np.ndarray
    names: list[str]
    weights: np.ndarray | None
    complete: np.ndarray
    dialect: dict[str, Any] = field(default_factory=dict)

    @property
    def missing_rows(self) -> int:
        """How many rows were left out."""
        return len(self.complete) - len(self.values)


def read_table(
    path: PathLike,
    columns: Sequence[Column] | None = None,
    *,
    weights: Column | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
) -> Table:
    """Read numbers from a CSV, TSV or .npy file, as a spreadsheet or a program saved it.

    Parameters
    ----------
    path
        A local file.
    columns
        Names, in any letter case and spacing, or numbers from 1. The default is every numeric
        column but the weights and a counter such as "id".
    weights
        The column of weights.
    separator
        "comma", "semicolon", "tab", "pipe", "space", one character, or "none" for a single column.
    decimal
        "point" or "comma".
    header
        The number of the line that holds the names, or 0 if none does.
    encoding
        Needed only where the text is not UTF-8, UTF-16 or Windows-1252.

    Raises
    ------
    FileError
        If the file is damaged or of another kind, or can be read in two ways. The message names the
        option that settles it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "wells.csv")
    ...     _ = path.write_text("Survey\\nWell;Depth\\nA;1,5\\nB;n/a\\nC;2,25\\n")
    ...     table = io.read_table(path, ["depth"])
    >>> table.values.tolist(), table.missing_rows
    ([[1.5], [2.25]], 1)
    """
    columns = [columns] if isinstance(columns, str) else columns
    dialect = {}
    if first_bytes(path, len(NPY_SIGNATURE)) == NPY_SIGNATURE:
        chosen, values = _read_array(path, columns, weights)
    else:
        mark = decimal and _DECIMAL_MARKS[as_choice(decimal, "decimal", _DECIMAL_MARKS)]
        header = header and as_integer(header, "header", 0, 100_000)
        sample = read_sample(path, encoding=encoding, separator=separator, decimal=mark, header=header)
        wanted = [
            name for name in (*(columns or ()), weights) if isinstance(name, str) and not _is_place(name)
        ]
        layout = TableLayout(path, sample, header, wanted, guessed=not (separator or decimal))
        chosen = _choose(path, layout.names, layout.width, layout.numeric, columns, weights)
        marks = [mark or layout.decimal_mark(column) for column in chosen]
        values = read_body(layout, sample.encoding, chosen, marks)
        words = {mark: word for word, mark in SEPARATORS.items()} | {".": "point"}
        dialect = {
            "separator": words.get(sample.separator, sample.separator) if layout.width > 1 else None,
            "decimal": " and ".join(words[mark] for mark in dict.fromkeys(marks)),
            "encoding": sample.encoding.lower(),
        }

    finite = np.isfinite(values)
    complete = np.ones(len(values), bool) if finite.all() else finite.all(axis=1)
    if not complete.any():
        raise FileError(path, f"no row has a number in each of {_listed(list(chosen.values()))}")
    values = values if complete.all() else values[complete]
    names = list(chosen.values())
    if weights is None:
        return Table(values, names, None, complete, dialect)
    if (negative := np.flatnonzero(values[:, -1] < 0)).size:
        row = np.flatnonzero(complete)[negative[0]] + 1
        raise FileError(path, f"the weight in row {row:,} of the data is negative")
    return Table(values[:, :-1].copy(), names[:-1], values[:, -1].copy(), complete, dialect)


def _read_array(
    path: PathLike, columns: Sequence[Column] | None, weights: Column | None
) -> tuple[dict[int, str], np.ndarray]:
    array = mapped_array(path)
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise FileError(path, f"an array of shape {array.shape} is not a table of points")
    if names := list(array.dtype.names or ()):
        numeric = [index for index, name in enumerate(names) if array.dtype[name].kind in "biuf"]
        chosen = _choose(path, names, len(names), numeric, columns, weights)
        if text := [name for index, name in chosen.items() if index not in numeric]:
            raise FileError(path, f"column {text[0]!r} does not hold numbers")
        return chosen, np.column_stack([array[name].astype(np.float64) for name in chosen.values()])
    array = array.reshape(len(array), -1)
    width = array.shape[1]
    chosen = _choose(path, None, width, list(range(width)), columns, weights)
    if list(chosen) != list(range(width)):
        array = array[:, list(chosen)]
    narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return chosen, np.array(array, np.float32 if narrow else np.float64, order="C")


def _choose(
    path: PathLike,
    names: list[str] | None,
    width: int,
    numeric: list[int],
    columns: Sequence[Column] | None,
    weights: Column | None,
) -> dict[int, str]:
    """The chosen columns' names by their index, with the weights last."""
    last = [] if weights is None else [_find(path, names, width, weights)]
    if columns is None:
        indices = [index for index in numeric if index not in last]
        counters = {index for index, name in enumerate(names or ()) if plain_name(name) in _ROW_COUNTERS}
        counters |= {0} if names and not names[0] else set()
        indices = [index for index in indices if index not in counters] or indices
    else:
        indices = [_find(path, names, width, column) for column in columns]
    if not indices:
        raise FileError(path, "no numeric column is chosen")
    chosen = {index: (names and names[index]) or f"column {index + 1}" for index in indices + last}
    if len(chosen) < len(indices + last):
        raise FileError(path, "a column is chosen twice")
    return chosen


def _find(path: PathLike, names: list[str] | None, width: int, column: Column) -> int:
    if isinstance(column, str) and names:
        alike = [index for index, name in enumerate(names) if plain_name(name) == plain_name(column)]
        found = [index for index in alike if names[index] == column.strip()] or alike
        if len(found) > 1:
            places = " or ".join(str(index + 1) for index in found)
            raise FileError(path, f"several columns are named {column!r}: choose one by number, {places}")
        if found:
            return found[0]
    if _is_place(column) and 1 <= int(column) <= width:
        return int(column) - 1
    if names:
        raise FileError(path, f"has no column {column!r}: its columns are {_listed(names)}")
    raise FileError(path, f"has no header, so choose columns by number, 1 to {width}, not {column!r}")


def _is_place(column: Column) -> bool:
    return str(column).strip().isdecimal()


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
