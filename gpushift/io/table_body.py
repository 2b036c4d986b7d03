"""Reading all the rows of a text table whose layout is known, through Arrow."""

import csv
import os
import re
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpushift.backend.settings import worker_limit
from gpushift.backend.threads import parallel
from gpushift.io.cells import TOTALS, NotANumberError, is_number, parse_numbers
from gpushift.io.files import FileError, blaming
from gpushift.io.table_layout import TableLayout

_LAST_ROWS = 3  # Where totals and means may stand.


def read_body(layout: TableLayout, encoding: str, columns: dict[int, str], marks: list[str]) -> np.ndarray:
    """The `columns`, given with their names, of every row that is not blank. Missing values are NaN."""
    reader = _Reader(layout, encoding)
    labels = [] if 0 in columns else [0]
    with blaming(layout.path, "cannot be read as a table", pa.ArrowException, OSError, UnicodeError):
        table = None
        if len(set(marks)) == 1:
            with suppress(pa.ArrowInvalid):  # Arrow takes only plain numbers, but several times sooner.
                table = reader.read(labels, numbers=list(columns), decimal=marks[0])
                values = _as_matrix(table.select([str(column) for column in columns]))
        if table is None:
            table = reader.read([*labels, *columns])
            named = zip(columns.items(), marks, strict=True)
            values = np.column_stack(
                [_parsed(layout, table[str(c)], name, mark) for (c, name), mark in named]
            )
        if np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any():
            kept = ~_blank_rows(reader.read(list(range(layout.width))))
            table, values = table.filter(kept), values[kept]
    if reader.remarks:
        warnings.warn(f"left out lines that are not rows, such as {min(reader.remarks)[:60]!r}", stacklevel=3)
    last_labels = table["0"][-_LAST_ROWS:] if labels else []
    _leave_out_totals(values, [label.as_buffer().to_pybytes() for label in last_labels])
    return values


class _Reader:
    def __init__(self, layout: TableLayout, encoding: str) -> None:
        self.layout = layout
        self.remarks: set[str] = set()  # Lines among the rows that hold no data, such as footnotes.
        self.source: str | pa.Buffer = os.path.abspath(layout.path)
        self.encoding = encoding.lower().removesuffix("-sig")  # Arrow skips UTF-8's mark by itself.
        if layout.separator == " ":  # Arrow has no runs of separators.
            with open(layout.path, encoding=encoding, errors="replace") as file:
                text = _single_spaced(file.read())
            self.source, self.encoding = pa.py_buffer(text.encode()), "utf-8"

    def read(self, texts: list[int], numbers: list[int] | None = None, decimal: str = ".") -> pa.Table:
        layout, ragged = self.layout, []

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            cells = next(csv.reader([" ".join(row.text.splitlines())], delimiter=layout.separator), [])
            held = [cells[column].strip() for column in layout.numeric if column < len(cells)]
            if row.text.startswith("#") or not any(map(is_number, held)):
                if not row.text.startswith("#") and any(map(str.isalnum, row.text)):
                    self.remarks.add(row.text)
                return "skip"
            ragged.append(row)
            return "error"

        types = {str(c): pa.string() for c in texts} | {str(c): pa.float64() for c in numbers or ()}
        reading = pyarrow.csv.ReadOptions(
            use_threads=worker_limit() > 1,
            skip_rows=layout.first_line - 1,
            column_names=[str(column) for column in range(layout.width)],
            encoding=self.encoding,
        )
        has_text = len(layout.numeric) < layout.width
        parsing = pyarrow.csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=has_text, invalid_row_handler=on_ragged_row
        )
        converting = pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=types, include_columns=list(types), decimal_point=decimal
        )
        try:
            with pa.input_stream(self.source, compression=None) as stream:
                return pyarrow.csv.read_csv(stream, reading, parsing, converting)
        except pa.ArrowInvalid:
            if not ragged:
                raise
        row = ragged[0]
        cause = (
            "is the file cut short?"
            if row.actual_columns < layout.width
            else "check --separator and --decimal"
        )
        raise FileError(
            layout.path,
            f"the row {row.text[:60]!r} has {row.actual_columns} cells, not {layout.width}: {cause}",
        )


def _single_spaced(text: str) -> str:
    """The same lines with one space between cells, and comments blank."""
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    text = text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
    return re.sub(r"\n# .*", "\n", text)


def _as_matrix(table: pa.Table) -> np.ndarray:
    batches = table.to_batches()
    starts = np.cumsum([0, *map(len, batches)])
    values = np.empty((len(table), table.num_columns))

    def copy(first: int, last: int) -> None:
        for batch, start in zip(batches[first:last], starts[first:last], strict=True):
            # Unlike `to_numpy`, this does not import pandas.
            values[start : start + len(batch)] = batch.to_tensor(null_to_nan=True)

    parallel(copy, len(batches), 5 * values.size)
    return values


def _parsed(layout: TableLayout, cells: pa.ChunkedArray, name: str, mark: str) -> np.ndarray:
    try:
        return parse_numbers(cells, mark)
    except NotANumberError as error:
        row, cell = error.args
        if is_number(cell):
            fix = f"other cells have {mark!r} as their decimal mark; --decimal sets it"
        else:
            fix = "correct or empty it, choose other --columns, or give the line of the names as --header"
        place = f"{cell[:40]!r} in column {name!r}, row {row + 1:,} of the data"
        raise FileError(layout.path, f"{place}, is not a number: {fix}") from None


def _blank_rows(table: pa.Table) -> np.ndarray:
    import pyarrow.compute as compute

    lengths = [compute.binary_length(compute.ascii_trim_whitespace(cells)) for cells in table.columns]
    return ~np.any([length.to_numpy() for length in lengths], axis=0)


def _leave_out_totals(values: np.ndarray, last_labels: list[bytes]) -> None:
    """A spreadsheet's last rows may be totals: labelled as such, or the sums of the rows above."""
    labelled = [re.fullmatch(TOTALS.encode(), label.strip(), re.IGNORECASE) for label in last_labels]
    totals = [row for row, label in enumerate(labelled, len(values) - len(labelled)) if label]
    last, above = values[-1], values[:-1]
    # A sum stands out from the first rows, which spares a pass over all of them in most files.
    if not totals and len(above) >= 5 and (np.abs(last) > np.abs(above[:1000])).all(axis=0).any():
        sums = np.nansum(above, axis=0)
        if (np.isclose(last, sums, rtol=1e-3, atol=0) | np.isnan(last)).all():
            totals = [len(above)]
    if totals:
        values[totals] = np.nan
        warnings.warn(f"left out the totals in row {totals[0] + 1:,} of the data", stacklevel=4)
