"""Writing CSV files that spreadsheets open safely."""

import csv
import io
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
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
from gpushift.io.table.arrays import contains, match_cells, to_arrow

_BATCH_CELLS = 2**18
_NANOSECONDS_PER_BATCH = 1e7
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
    write_parts(path, [columns.items() if hasattr(columns, "items") else columns], overwrite=overwrite)


def write_parts(
    path: PathLike, parts: Iterable[Iterable[tuple[str, Array]]], *, overwrite: bool = False
) -> None:
    """`write_table` of rows that come a part at a time, each with the same columns."""
    with stage_file(path, overwrite=overwrite) as draft, draft.open("wb") as file:
        for table in map(_make_table, parts):
            if not file.tell():
                header = io.StringIO()
                csv.writer(header, lineterminator="\n").writerow(map(escape_formula, table.column_names))
                file.write(header.getvalue().encode(errors="replace"))
            batches, step = (
                table.to_batches(_BATCH_CELLS // max(table.num_columns, 1) + 1),
                4 * worker_limit(),
            )
            for some in (batches[start : start + step] for start in range(0, len(batches), step)):
                file.writelines(
                    parallel(partial(_format_batches, some), len(some), _NANOSECONDS_PER_BATCH * len(some))
                )


def _make_table(columns: Iterable[tuple[str, Array]]) -> pa.Table:
    arrays: dict[str, pa.Array | pa.ChunkedArray] = {}
    for name, values in columns:
        numbered = (f"{name} {number}" if number > 1 else name for number in range(1, len(arrays) + 2))
        if (array := _convert_column(values, name)) is not None:
            arrays[next(new for new in numbered if new not in arrays)] = array
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def _convert_column(values: Any, name: str) -> pa.Array | pa.ChunkedArray | None:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        if pa.types.is_integer(values.type) or values.type in (pa.float32(), pa.float64(), pa.string()):
            return values
        try:
            return values.cast(pa.string())
        except pa.ArrowException:
            warnings.warn(f"left out column {name!r}: CSV cannot hold {values.type}", stacklevel=5)
            return None
    column = to_host(as_array(values, name))
    if column.ndim != 1:
        raise ValueError(f"column {name!r} must have one axis, not shape {column.shape}")
    dtype = {"bool": np.uint8, "float16": np.float32}.get(column.dtype.name, column.dtype)
    return to_arrow(column.astype(dtype, copy=False))


def _format_batches(batches: list[pa.RecordBatch], first: int, last: int) -> pa.Buffer:
    text = pa.BufferOutputStream()
    for batch in batches[first:last]:
        columns = [_escape_formulas(cells) if cells.type == pa.string() else cells for cells in batch.columns]
        # Arrow quotes every text cell or none.
        texts = [cells for cells in columns if cells.type == pa.string()]
        quoting = "needed" if any(contains(cells, mark) for cells in texts for mark in ',"\r\n') else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, batch_size=2**16, quoting_style=quoting)
        pyarrow.csv.write_csv(pa.record_batch(columns, schema=batch.schema), text, options)
    return text.getvalue()


def _escape_formulas(cells: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    cells = pa.concat_arrays([cells])  # A slice would share the bytes of the whole column.
    if (
        not any(contains(cells, start) for start in "=@+-\t\r")
        or not (risky := match_cells(cells, _FORMULA)).any()
    ):
        return cells
    marked = pc.binary_replace_slice(cells, 0, 0, "'")
    return pc.if_else(to_arrow(risky & ~match_cells(cells, _HARMLESS)), marked, cells)
