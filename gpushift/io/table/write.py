"""Writing CSV files that spreadsheets open safely."""

import csv
import io
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpushift.backend.arrays import to_host
from gpushift.backend.libraries import Array
from gpushift.backend.settings import worker_limit
from gpushift.backend.threads import parallel
from gpushift.core.values import as_array
from gpushift.io.files import PathLike, escape_formula, stage_file
from gpushift.io.table.numbers import contains, match_cells, to_arrow

_BATCH_CELLS = 2**18
_NANOSECONDS_PER_CELL = 50
_FORMULA = r"(?s)(?:\s*[=+@-]|[\t\r]).*"  # As in `escape_formula`.
_HARMLESS = r"[+-]?[\d., ]*(?:[eE][+-]?\d+)?%?|-+"


def write_table(
    path: PathLike, columns: Mapping[str, Array] | Iterable[tuple[str, Array]], *, overwrite: bool = False
) -> None:
    """Write columns as CSV, whole or not at all, with every digit of each number.

    Parameters
    ----------
    path : str or path
        The file's name.
    columns : mapping of str to array, or iterable of (str, array)
        Numeric arrays of one length, or Arrow arrays such as `Table.cells`. A repeated name gets a number.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_table(f"{folder}/out.csv", {"=x": [1, 2], "y": [0.5, 0.25]})
    ...     pathlib.Path(folder, "out.csv").read_text().split()
    ["'=x,y", '1,0.5', '2,0.25']
    """
    arrays: dict[str, pa.Array | pa.ChunkedArray] = {}
    for name, values in columns.items() if hasattr(columns, "items") else columns:
        numbered = (f"{name} {number}" if number > 1 else name for number in range(1, len(arrays) + 2))
        if (array := _convert_column(values, name)) is not None:
            arrays[next(new for new in numbered if new not in arrays)] = array
    table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(map(escape_formula, arrays))
    batches = table.to_batches(_BATCH_CELLS // max(len(arrays), 1) + 1)
    step = 4 * worker_limit()
    with stage_file(path, overwrite=overwrite) as draft, draft.open("wb") as file:
        file.write(header.getvalue().encode(errors="replace"))
        for start in range(0, len(batches), step):
            file.writelines(_format_batches(batches[start : start + step]))


def _convert_column(values: Any, name: str) -> pa.Array | pa.ChunkedArray | None:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        if pa.types.is_integer(values.type) or values.type in (pa.float32(), pa.float64(), pa.string()):
            return values
        try:
            return values.cast(pa.string())
        except pa.ArrowException:
            warnings.warn(f"left out column {name!r}: CSV cannot hold {values.type}", stacklevel=3)
            return None
    column = to_host(as_array(values, name))
    if column.ndim != 1:
        raise ValueError(f"column {name!r} must have one axis, not shape {column.shape}")
    dtype = {"bool": np.uint8, "float16": np.float32}.get(column.dtype.name, column.dtype)
    return to_arrow(column.astype(dtype, copy=False))


def _format_batches(batches: list[pa.RecordBatch]) -> list[pa.Buffer]:
    def format_range(first: int, last: int) -> list[pa.Buffer]:
        return list(map(_format_batch, batches[first:last]))

    cost = _NANOSECONDS_PER_CELL * sum(batch.num_rows * batch.num_columns for batch in batches)
    return [text for part in parallel(format_range, len(batches), cost) for text in part]


def _format_batch(batch: pa.RecordBatch) -> pa.Buffer:
    columns, quoting = batch.columns, "none"
    for index, cells in enumerate(columns):
        if cells.type == pa.string():
            cells = pa.concat_arrays([cells])  # A slice would share the bytes of the whole column.
            columns[index] = _escape_formulas(cells)
            if any(contains(cells, mark) for mark in ',"\r\n'):
                quoting = "needed"  # Arrow then quotes all text.
    text = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=2**16, quoting_style=quoting)
    pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(columns, schema=batch.schema), text, options)
    return text.getvalue()


def _escape_formulas(cells: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if not any(contains(cells, start) for start in "=@+-\t\r"):
        return cells
    if not (risky := match_cells(cells, _FORMULA)).any():
        return cells
    risky &= ~match_cells(cells, _HARMLESS)
    marked = pc.binary_replace_slice(cells, 0, 0, "'")
    return pc.if_else(to_arrow(risky.view(np.uint8)).cast(pa.bool_()), marked, cells)
