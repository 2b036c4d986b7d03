"""Tables whose columns have types: Parquet, Feather and .npy."""

import os
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa

from gpushift.backend.settings import worker_limit
from gpushift.io.files import FileError, PathLike, map_array, translate_errors
from gpushift.io.table.arrays import to_arrow
from gpushift.io.table.source import Cells, Source

_TYPE_WORDS = {"string": "text", "large_string": "text", "bool": "true or false", "null": "empty"}


def open_typed(path: PathLike, kind: str) -> Source:
    if kind == "npy":
        array = map_array(path)
        if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
            raise FileError(path, f"an array of shape {array.shape} is not a table of points")
        if not array.dtype.names:
            return _Matrix(path, array.reshape(len(array), -1))
        return _ArrowTable(path, pa.table({name: _convert_field(array[name]) for name in array.dtype.names}))
    from pyarrow import feather, parquet

    with _translate_errors(path):
        opener = parquet.ParquetFile if kind == "parquet" else feather.read_table
        return _ArrowTable(path, opener(pa.memory_map(os.path.abspath(path))))


def _translate_errors(path: PathLike) -> AbstractContextManager[None]:
    return translate_errors(path, "is cut short or damaged", pa.ArrowException, OSError)


class _ArrowTable(Source):
    def __init__(self, path: PathLike, file: "pa.Table | pa.parquet.ParquetFile") -> None:
        self._file, self._schema = file, file.schema if isinstance(file, pa.Table) else file.schema_arrow
        kinds = enumerate(map(describe_type, self._schema.types))
        names = ["" if name.startswith("__index_level_") else name for name in self._schema.names]
        super().__init__(path, names, len(names), {column: kind for column, kind in kinds if kind})

    def read(self, numbers: list[int], raw: list[int]) -> Cells:
        columns, names = numbers + raw, [self._schema.names[column] for column in numbers + raw]
        with _translate_errors(self.path):
            if isinstance(self._file, pa.Table):
                table = self._file.select(columns)
            else:
                table = self._file.read(names, use_threads=worker_limit() > 1).select(names)
        cells = dict(zip(columns, table.columns, strict=True))
        for column in numbers:
            if not (pa.types.is_integer(kind := cells[column].type) or kind in (pa.float32(), pa.float64())):
                cause = f"column {self.get_name(column)!r} does not hold numbers"
                with translate_errors(self.path, cause, pa.ArrowException):
                    cells[column] = cells[column].cast(pa.float64())
        return cells


def describe_type(kind: pa.DataType) -> str | None:
    """What a column of this type holds, or None if it is numbers."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return None
    return "times" if pa.types.is_temporal(kind) else _TYPE_WORDS.get(str(kind), str(kind))


def _convert_field(cells: np.ndarray) -> pa.Array:
    if cells.dtype.kind in "biuf" and cells.ndim == 1:
        return to_arrow(cells.astype(np.int64 if cells.dtype.kind in "bi" else np.float64))
    return pa.array([cell.decode("latin-1") if isinstance(cell, bytes) else str(cell) for cell in cells])


class _Matrix(Source):
    """The numbers of a bare array skip Arrow, since it may be an embedding of a thousand columns."""

    def __init__(self, path: PathLike, array: np.ndarray) -> None:
        super().__init__(path, None, array.shape[1], {})
        self._array = array

    def read(self, numbers: list[int], raw: list[int]) -> Cells:
        return {column: pa.chunked_array([_convert_field(self._array[:, column])]) for column in raw}

    def get_values(self, cells: Cells, columns: list[int]) -> np.ndarray:
        array = self._array if columns == list(range(self.width)) else self._array[:, columns]
        return np.array(array, "f4" if array.dtype.kind == "f" and array.itemsize <= 4 else "f8", order="C")
