"""Grouping points by the cell of an unbounded grid that holds them."""

from gpushift.backend.dispatch import op
from gpushift.ops.cells import portable
from gpushift.ops.cells.portable import divide_exactly

__all__ = ["blur_cells", "cell_keys", "cell_sums", "divide_exactly", "unique_keys"]

cell_keys = op(portable.cell_keys)
unique_keys = op(portable.unique_keys)
cell_sums = op(portable.cell_sums)
blur_cells = op(portable.blur_cells)
