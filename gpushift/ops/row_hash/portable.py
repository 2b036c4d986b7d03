"""Each value's bits, plus a constant for its column, are mixed. The row's sum of those is mixed again."""

import numpy as np

from gpushift.backend.arrays import cast, float_bits, move_like, namespace, widest_float
from gpushift.backend.libraries import Array

HASH_RANGE = 2.0**63
MULTIPLIER = 0x2545F4914F6CDD1D  # That of xorshift* (Vigna 2016).


def hash_rows(rows: Array) -> Array:
    """An int64 from 0 up to `HASH_RANGE` for each row of the widest float. −0 hashes as 0 does."""
    xp, salts = namespace(rows), move_like(_salt_columns(rows.shape[1]), rows)
    return _mix(xp.sum(_mix(float_bits(rows + 0.0) + salts), axis=1)) & (2**63 - 1)


def uniform_offsets(hashes: Array, columns: int) -> Array:
    """For each hash, a number from −½ to ½ in each of so many columns."""
    salts = move_like(_salt_columns(columns), hashes)
    return cast(_mix(hashes[:, None] + salts), widest_float(hashes)) / (2 * HASH_RANGE)


def _salt_columns(count: int) -> np.ndarray:
    return np.arange(1, count + 1, dtype=np.int64) * MULTIPLIER


def _mix(bits: Array) -> Array:
    for _ in range(2):
        bits = (bits ^ ((bits >> 32) & (2**32 - 1))) * MULTIPLIER
    return bits ^ ((bits >> 32) & (2**32 - 1))
