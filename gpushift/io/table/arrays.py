"""Between Arrow and NumPy. Arrow's own conversions import pandas, which takes longer than most reads."""

import numpy as np
import pyarrow as pa

from gpushift.backend.threads import parallel

_BATCH_ROWS = 2**16  # A few columns of this many rows stay in the cache.


def to_arrow(array: np.ndarray) -> pa.Array:
    data = np.packbits(array, bitorder="little") if array.dtype == bool else np.ascontiguousarray(array)
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [None, pa.py_buffer(data)])


def to_matrix(columns: list[pa.ChunkedArray]) -> np.ndarray:
    """Numeric columns as (rows, columns) of floats, with NaN for null."""
    table = pa.table(columns, [""] * len(columns))
    batches = [batch for batch in table.to_batches(_BATCH_ROWS) if len(batch)]
    starts = np.cumsum([0, *map(len, batches)])
    values = np.empty(table.shape, np.float32 if set(table.schema.types) == {pa.float32()} else np.float64)

    def copy(first: int, last: int) -> None:
        for start, batch in zip(starts[first:last], batches[first:last], strict=True):
            values[start : start + len(batch)] = batch.to_tensor(null_to_nan=True)

    parallel(copy, len(batches), 5 * values.size)
    return values


def match_cells(cells: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which cells match a regular expression as a whole."""
    import pyarrow.compute as pc

    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return to_matrix([found.cast(pa.float32())])[:, 0] == 1


def contains(cells: pa.Array, text: str) -> bool:
    """A quick test on a text array's bytes. For a slice it may also find text that is outside it."""
    return text.encode() in bytes(cells.buffers()[2] or b"")


def get_cell(cells: pa.Array | pa.ChunkedArray, row: int) -> str:
    return bytes(cells[int(row)].as_buffer() or b"").decode(errors="replace").strip()
