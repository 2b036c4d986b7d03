"""Tables whose columns have types: Parquet, Feather and .npy."""

import os
from contextlib import AbstractContextManager

import numpy as np
import pyarrow as pa

from gpushift.backend.settings import worker_limit
from gpushift.io.files import FileError, PathLike, map_array, translate_errors
from gpushift.io.table.numbers import to_arrow
from gpushift.io.table.source import Contents, Source

_BATCH_ROWS = 2**16  # A few columns of this many rows stay in the cache.
_PANDAS_INDEX = "__index_level_0__"


class ArrowTable(Source):
    """A Parquet file, a Feather file or an Arrow stream."""

    def __init__(self, path: PathLike, kind: str) -> None:
        self.path = path
        with self._translate_errors():
            file = pa.memory_map(os.path.abspath(path))
            if kind == "parquet":
                from pyarrow import parquet

                self._file = parquet.ParquetFile(file)
                schema = self._file.schema_arrow
            else:
                from pyarrow import feather

                self._file = (
                    feather.read_table(file) if kind == "feather" else pa.ipc.open_stream(file).read_all()
                )
                schema = self._file.schema
        self._fields = schema.names
        kinds = {column: _describe_type(field.type) for column, field in enumerate(schema)}
        names = ["" if name == _PANDAS_INDEX else name for name in schema.names]
        super().__init__(path, names, len(names), {column: kind for column, kind in kinds.items() if kind})

    def _translate_errors(self) -> AbstractContextManager[None]:
        return translate_errors(self.path, "is cut short or damaged", pa.ArrowException, OSError)

    def read(self, numbers: list[int], raw: list[int]) -> Contents:
        columns = sorted({*numbers, *raw})
        with self._translate_errors():
            if isinstance(self._file, pa.Table):
                table = self._file.select(columns)
            elif len(set(self._fields)) < self.width:  # Parquet's columns are read by name.
                table = self._file.read(use_threads=worker_limit() > 1).select(columns)
            else:
                names = [self._fields[column] for column in columns]
                table = self._file.read(names, use_threads=worker_limit() > 1).select(names)
        if not len(table):
            raise FileError(self.path, "has no rows")
        stored = dict(zip(columns, table.columns, strict=True))
        table = pa.table({str(column): self._convert(column, stored[column]) for column in numbers})
        dtype = np.float32 if set(table.schema.types) == {pa.float32()} else np.float64
        contents = self.collect(table.to_batches(_BATCH_ROWS), dict.fromkeys(numbers, "."), [], dtype)
        return contents._replace(raw={column: stored[column] for column in raw})

    def _convert(self, column: int, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """As a type that `collect` takes."""
        if pa.types.is_integer(cells.type) or cells.type in (pa.float32(), pa.float64()):
            return cells
        kind = self.text_columns.get(column)
        if kind not in (None, "text", "true or false"):
            raise FileError(self.path, f"column {self.get_name(column)!r} holds {kind}, not numbers")
        return cells.cast(pa.string()).fill_null("") if kind == "text" else cells.cast(pa.float64())


def _describe_type(kind: pa.DataType) -> str | None:
    """What a column of this type holds, or None if it is numbers."""
    types = pa.types
    if types.is_dictionary(kind):
        return _describe_type(kind.value_type)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return None
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    return "true or false" if kind == pa.bool_() else "times" if types.is_temporal(kind) else str(kind)


class ArrayTable(Source):
    """A .npy array of shape (n,) or (n, d), or one with named fields."""

    has_labels = False

    def __init__(self, path: PathLike) -> None:
        array = map_array(path)
        if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
            raise FileError(path, f"an array of shape {array.shape} is not a table of points")
        if names := list(array.dtype.names or ()):
            self._array, self.has_labels = array, True
            kinds = {column: array.dtype[name] for column, name in enumerate(names)}
            text = {c: "text" if k.kind in "SU" else str(k) for c, k in kinds.items() if k.kind not in "biuf"}
            super().__init__(path, names, len(names), text)
        else:
            self._array = array.reshape(len(array), -1)
            super().__init__(path, None, self._array.shape[1], {})

    def read(self, numbers: list[int], raw: list[int]) -> Contents:
        array = self._array
        if text := [column for column in numbers if column in self.text_columns]:
            raise FileError(self.path, f"column {self.get_name(text[0])!r} does not hold numbers")
        if self.names:
            values = np.column_stack([array[self.names[column]].astype(np.float64) for column in numbers])
        else:
            dtype = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
            whole = numbers == list(range(self.width))
            values = np.array(array if whole else array[:, numbers], dtype, order="C")
        return Contents(values, {}, {column: pa.chunked_array([self._read_raw(column)]) for column in raw})

    def _read_raw(self, column: int) -> pa.Array:
        cells = self._array[self.names[column]] if self.names else self._array[:, column]
        if cells.dtype.kind in "iuf" and cells.ndim == 1:
            return to_arrow(cells.astype(cells.dtype.newbyteorder("=")))
        return pa.array(cells.astype(str).tolist())
