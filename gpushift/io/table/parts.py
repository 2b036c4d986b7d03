"""What a table that is read part by part asks of each format."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from gpushift.io.files import FileError, PathLike
from gpushift.io.table.source import Cells, Source

PART_VALUES = 2**22  # 32 MB of float64. Many more parts would cost more in tasks than they save in memory.


class Part(Protocol):
    """Consecutive rows. It pickles, so that a worker can read it."""

    @property
    def rows(self) -> int: ...

    def read_values(self, columns: list[int]) -> np.ndarray:
        """Floats of shape (rows, columns), with NaN for what is missing."""

    def read_cells(self, columns: list[int]) -> list[pa.ChunkedArray]: ...


class PartedSource(Source):
    """As a `Source`, it is its first part."""

    def __init__(
        self,
        path: PathLike,
        names: list[str] | None,
        width: int,
        unusable: dict[int, str],
        parts: Sequence[Part],
    ) -> None:
        super().__init__(path, names, width, unusable)
        self.parts = [part for part in parts if part.rows]
        if not self.parts:
            raise FileError(path, "has no rows")

    def read(self, numbers: list[int], raw: list[int]) -> Cells:
        return dict(zip(numbers + raw, self.parts[0].read_cells(numbers + raw), strict=True))
