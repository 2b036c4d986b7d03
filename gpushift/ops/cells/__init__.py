"""Grouping points by the cell of an unbounded grid that holds them."""

from gpushift.backend.dispatch import op
from gpushift.ops.cells import portable

cell_keys = op(portable.cell_keys)
distinct = op(portable.distinct)
bin_sums = op(portable.bin_sums)
blur_cells = op(portable.blur_cells)
