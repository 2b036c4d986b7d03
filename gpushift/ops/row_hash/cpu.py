"""Hashing rows with Numba."""

from typing import Any

import numpy as np

from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.ops.row_hash.portable import MULTIPLIER

_MULTIPLIER, _HALF_WORD, _SIGN_BIT = np.uint64(MULTIPLIER), np.uint64(32), np.uint64(2**63)


def hash_rows(rows: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(rows), np.int64)
    _hash_rows(as_read_only(rows).view(np.uint64), hashes)
    return hashes


@inline
def _mix(bits: Any) -> Any:
    bits = (bits ^ bits >> _HALF_WORD) * _MULTIPLIER
    bits = (bits ^ bits >> _HALF_WORD) * _MULTIPLIER
    return bits ^ bits >> _HALF_WORD


@jit
def _hash_rows(rows: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(rows)):
        total = np.uint64(0)
        for column in range(rows.shape[1]):
            bits = np.uint64(0) if rows[row, column] == _SIGN_BIT else rows[row, column]
            total += _mix(bits + np.uint64(column + 1) * _MULTIPLIER)
        hashes[row] = _mix(total) & ~_SIGN_BIT
