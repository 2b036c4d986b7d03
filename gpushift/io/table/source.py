"""What `read_table` asks of each format."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from gpushift.io.files import PathLike
from gpushift.io.table.arrays import to_matrix

Cells: TypeAlias = dict[int, pa.ChunkedArray]  # By column.


class Source(ABC):
    """An open table. Columns and rows count from 0."""

    unit = "row"  # What `locate` counts.

    def __init__(self, path: PathLike, names: list[str] | None, width: int, unusable: dict[int, str]) -> None:
        self.path, self.names, self.width = path, names, width
        self.unusable = unusable  # What each column that does not hold numbers holds.
        self.skipped: dict[str, list[int]] = {}  # Lines that are not rows, by their kind.
        self.labeled: dict[str, np.ndarray] = {}  # Rows that are labelled as something other than data.
        self.faults: dict[int, tuple[int, str]] = {}  # A column's first row with text, and the message.
        self.dialect: dict[str, Any] = {}

    @abstractmethod
    def read(self, numbers: list[int], raw: list[int]) -> Cells:
        """Some columns as numbers, and some as they are. This may add to any of the attributes."""

    def get_values(self, cells: Cells, columns: list[int]) -> np.ndarray:
        return to_matrix([cells[column] for column in columns])

    def locate(self, rows: np.ndarray) -> np.ndarray:
        """Where a user finds these rows, which rise, in the file. It counts from 1."""
        return rows + 1

    def describe_row(self, row: int) -> str:
        return f"{self.unit} {self.locate(np.array([row]))[0]:,}"

    def get_name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1}"
