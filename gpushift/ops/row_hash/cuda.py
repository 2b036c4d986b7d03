"""Launching the hash of rows."""

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.row_hash.portable import MULTIPLIER

_BLOCK = 256
_HASH = Module("row_hash.cu", f"constexpr unsigned long long MULTIPLIER = {MULTIPLIER}ull;")


def hash_rows(rows: Array) -> Array:
    count, columns = rows.shape
    hashes = empty((count,), namespace(rows).int64, rows)
    arguments = contiguous(rows), np.int64(count), np.int32(columns), hashes
    _HASH.kernel("hash_rows")(ceil_div(count, _BLOCK), _BLOCK, *arguments)
    return hashes
