"""A Parquet file, or a folder of them as Spark, Dask and Arrow write it, in parts of whole row groups."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import dataset, fs

from gpushift.io.files import FileError, PathLike, get_suffix, sort_naturally, translate_errors
from gpushift.io.table.arrays import to_matrix
from gpushift.io.table.parts import PART_VALUES, PartedSource
from gpushift.io.table.typed import describe_type

_SUFFIXES = (".parquet", ".parq", ".pq")


class _Part(NamedTuple):
    path: PathLike
    schema: pa.Schema
    row_groups: list[Any]
    rows: int

    def read_cells(self, columns: list[int]) -> list[pa.ChunkedArray]:
        names, tables = [self.schema.names[column] for column in columns], []
        for group in self.row_groups:
            if not os.path.exists(group.path):
                raise FileError(
                    self.path, f"a worker finds no {group.path}: workers must see it under the same name"
                )
            with translate_errors(group.path, "is cut short or damaged", pa.ArrowException, OSError):
                tables.append(group.to_table(self.schema, names, use_threads=False))
        return pa.concat_tables(tables).columns

    def read_values(self, columns: list[int]) -> np.ndarray:
        numbers = []
        for column, cells in zip(columns, self.read_cells(columns), strict=True):
            cause = f"column {self.schema.names[column]!r} does not hold numbers"
            with translate_errors(self.path, cause, pa.ArrowException):
                numbers.append(cells if cells.type == pa.float32() else cells.cast(pa.float64(), safe=False))
        return to_matrix(numbers)


def open_parquet(path: PathLike) -> PartedSource:
    """Folders named like year=2024 give a column, which is used only if it is chosen."""
    root = Path(os.path.abspath(path))
    files = _list_files(root) if root.is_dir() else [root]
    if not files:
        raise FileError(path, "is a folder with neither Parquet files nor a Zarr store")
    with translate_errors(path, "is cut short or damaged", pa.ArrowException, OSError):
        layout = {"partitioning": "hive", "partition_base_dir": str(root)} if root.is_dir() else {}
        whole = dataset.dataset(
            [*map(str, files)], format="parquet", filesystem=fs.LocalFileSystem(), **layout
        )
    schemas, groups = [], []
    for file in whole.get_fragments():
        with translate_errors(file.path, "is cut short or damaged", pa.ArrowException, OSError):
            schemas.append(file.physical_schema)
            groups += file.split_by_row_group()
    with translate_errors(path, "has files whose columns do not agree", pa.ArrowException):
        schema = pa.unify_schemas([*schemas, whole.schema], promote_options="permissive").remove_metadata()
    stored = {name for each in schemas for name in each.names}
    kinds = [describe_type(field.type) if field.name in stored else "names a folder" for field in schema]
    names = [
        "" if name.startswith(("__index_level_", "__null_dask_index")) else name for name in schema.names
    ]
    parts: list[_Part] = []
    for group in groups:
        if not parts or parts[-1].rows * len(names) >= PART_VALUES:
            parts.append(_Part(path, schema, [], 0))
        parts[-1].row_groups.append(group)
        parts[-1] = parts[-1]._replace(rows=parts[-1].rows + group.row_groups[0].num_rows)
    return PartedSource(path, names, len(names), {k: kind for k, kind in enumerate(kinds) if kind}, parts)


def _list_files(root: Path) -> list[Path]:
    """Names that start with _ or . hold no rows, by Hadoop's convention."""
    with translate_errors(root, "cannot be read", OSError):
        files = [path for path in root.rglob("*") if get_suffix(path) in _SUFFIXES and path.is_file()]
    return sort_naturally(
        path for path in files if all(name[0] not in "._" for name in path.relative_to(root).parts)
    )
