"""labels.csv: each row's label beside its cells, written a part of the table at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpushift import io
from gpushift.cli.inputs import AnyTable
from gpushift.io.table.write import write_parts

_LABELS_AT_ONCE = 2**24  # Enough rows to keep several workers busy.


def write_labels(path: Path, table: AnyTable, labels: Any) -> None:
    """`labels` has one for each complete row, and may be a Dask array."""
    write_parts(path, _label_parts(table, labels))


def _label_parts(table: AnyTable, labels: Any) -> Iterator[list[tuple[str, Any]]]:
    parts = [(table.complete, table.cells or [])] if isinstance(table, io.Table) else table.iter_parts()
    first_row, taken, ready = 1, 0, np.empty(0, np.int32)
    for complete, cells in parts:
        if (count := int(np.count_nonzero(complete))) > len(ready):
            more = np.asarray(labels[taken : taken + max(count, _LABELS_AT_ONCE)], np.int32)
            taken, ready = taken + len(more), np.concatenate([ready, more])
        by_row = np.full(len(complete), -1, np.int32)
        by_row[complete], ready = ready[:count], ready[count:]
        yield [("row", np.arange(first_row, first_row + len(by_row))), ("label", by_row), *cells]
        first_row += len(by_row)
