"""Writing CSV files that spreadsheets open safely."""

import csv
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpushift.backend.arrays import to_host
from gpushift.core.values import as_array
from gpushift.io.files import PathLike, as_text
from gpushift.io.outputs import staged_file


def write_table(
    path: PathLike, columns: Mapping[str, Any] | Iterable[tuple[str, Any]], *, overwrite: bool = False
) -> None:
    """Write numeric columns as CSV, whole or not at all, with every digit of each number.

    Parameters
    ----------
    path
        The file's name.
    columns
        Arrays of one length by name, or (name, array) pairs. A repeated name gets a number.
    overwrite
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
    arrays: dict[str, pa.Array] = {}
    for name, values in columns.items() if hasattr(columns, "items") else columns:
        numbered = (f"{name} {number}" if number > 1 else name for number in range(1, len(arrays) + 2))
        arrays[next(new for new in numbered if new not in arrays)] = _as_arrow(values, name)
    table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
    with staged_file(path, overwrite=overwrite) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(map(as_text, arrays))
        with draft.open("ab") as rows:
            pyarrow.csv.write_csv(
                table, rows, pyarrow.csv.WriteOptions(include_header=False, batch_size=2**16)
            )


def _as_arrow(values: Any, name: str) -> pa.Array:
    column = np.ascontiguousarray(to_host(as_array(values, name)))
    if column.ndim != 1:
        raise ValueError(f"column {name!r} must have one axis, not shape {column.shape}")
    column = column.astype(
        {"bool": "uint8", "float16": "float32"}.get(column.dtype.name, column.dtype), copy=False
    )
    # Unlike `pa.array`, this does not import pandas.
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(column)])
