"""A hash of each row's values, which orders and samples rows whatever order they came in."""

from gpushift.backend.dispatch import op
from gpushift.ops.row_hash import portable
from gpushift.ops.row_hash.portable import HASH_RANGE, uniform_offsets

__all__ = ["HASH_RANGE", "hash_rows", "uniform_offsets"]

hash_rows = op(portable.hash_rows)
