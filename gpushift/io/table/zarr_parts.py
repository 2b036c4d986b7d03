"""A table in Zarr, in parts of whole chunks: an array of shape (n, d) or (n,), or a group of columns."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import zarr

from gpushift.io.files import FileError, PathLike
from gpushift.io.table.parts import PART_VALUES, PartedSource
from gpushift.io.zarr_arrays import (
    find_nodata,
    get_dimension_names,
    open_store,
    read_block,
    translate_store_errors,
)


class _Part(NamedTuple):
    path: PathLike
    arrays: list[Any]  # One of two axes, or one for each column.
    start: int
    rows: int

    def read_values(self, columns: list[int]) -> np.ndarray:
        if self.arrays[0].ndim == 2:
            return self._read_numbers(self.arrays[0])[:, columns]
        return np.stack([self._read_numbers(self.arrays[column]) for column in columns], axis=1)

    def read_cells(self, columns: list[int]) -> list[pa.ChunkedArray]:
        if self.arrays[0].ndim == 2:
            cells = list(self.read_values(columns).T) if columns else []
        else:
            cells = [self._read_column(self.arrays[column]) for column in columns]
        return [pa.chunked_array([pa.array(each, from_pandas=True)]) for each in cells]

    def _read(self, array: Any) -> np.ndarray:
        return read_block(self.path, array, (slice(self.start, self.start + self.rows),))

    def _read_column(self, array: Any) -> Any:
        if array.dtype.kind not in "iuf":
            return self._read(array).astype(object).astype(str).tolist()
        is_coded = (
            array.dtype.kind == "f" or find_nodata(array) or {"scale_factor", "add_offset"} & {*array.attrs}
        )
        return self._read_numbers(array) if is_coded else self._read(array)

    def _read_numbers(self, array: Any) -> np.ndarray:
        """Decoded by the CF conventions."""
        if array.dtype.kind not in "biuf":
            raise FileError(self.path, f"column {array.basename!r} does not hold numbers")
        stored, scale, offset = (
            self._read(array),
            array.attrs.get("scale_factor"),
            array.attrs.get("add_offset"),
        )
        values = stored.astype(np.float32 if stored.dtype == np.float32 else np.float64, copy=False)
        for fill in find_nodata(array):
            values[stored == fill] = np.nan
        return values if scale is None and offset is None else values * (scale or 1) + (offset or 0)


def open_zarr(path: PathLike) -> PartedSource:
    with translate_store_errors(path):
        arrays, names = _find_arrays(path, open_store(path))
    first = arrays[0]
    if first.ndim not in (1, 2):
        raise FileError(path, f"an array of shape {first.shape} is not a table of points")
    width, count = first.shape[1] if first.ndim == 2 else len(arrays), first.shape[0]
    unusable = {k: kind for k in range(width) if (kind := _describe(arrays[k % len(arrays)]))}
    chunk = max(array.chunks[0] for array in arrays)
    step = max(PART_VALUES // max(width * chunk, 1), 1) * chunk
    parts = [_Part(path, arrays, start, min(step, count - start)) for start in range(0, count, step)]
    return PartedSource(path, names, width, unusable, parts)


def _find_arrays(path: PathLike, node: Any) -> tuple[list[Any], list[str] | None]:
    """The arrays of the table, and its columns' names."""
    if isinstance(node, zarr.Array):
        return [node], None
    arrays = dict(sorted(node.arrays()))
    matrices = [array for array in arrays.values() if array.ndim > 1]
    columns = {name: array for name, array in arrays.items() if array.ndim == 1}
    if len(matrices) == 1:  # xarray keeps the names as the coordinate of the second dimension.
        labels = columns.get((get_dimension_names(matrices[0]) or [""])[-1])
        return matrices, None if labels is None else [*map(str, labels[:])]
    if matrices or len({array.shape for array in columns.values()}) != 1:
        example = Path(path) / next(iter(arrays), "ARRAY")
        raise FileError(
            path, f"is a group, but not of columns of one length: name an array, such as {example}"
        )
    return list(columns.values()), list(columns)


def _describe(array: Any) -> str | None:
    """What an array holds, or None if it is numbers."""
    if array.dtype.kind in "mM" or " since " in str(array.attrs.get("units")):
        return "times"
    return None if array.dtype.kind in "iuf" else "true or false" if array.dtype.kind == "b" else "text"
