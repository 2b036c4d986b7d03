"""Cell keys and a hash table, with Numba."""

import numpy as np

from gpushift.backend.jit import jit, read_only
from gpushift.ops.cells.portable import LAST_EVEN_CELL, key_steps

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def cell_keys(points: np.ndarray, side: float) -> np.ndarray:
    keys = np.empty(len(points), np.int64)
    _cell_keys(read_only(points), float(side), key_steps(points.shape[1]), keys)
    return keys


@jit(_nrt=False)
def _cell_keys(points: np.ndarray, side: float, steps: np.ndarray, keys: np.ndarray) -> None:
    for point in range(len(points)):
        key = np.uint64(0)
        for axis in range(points.shape[1]):
            cell = np.rint(points[point, axis] / side)
            if abs(cell) > LAST_EVEN_CELL:
                cell = np.sign(cell) * 2.0**50 * (min(np.log2(abs(cell)), 1024.0) - 48)
            key += np.uint64(np.int64(cell)) * np.uint64(steps[axis])
        keys[point] = key


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = len(keys).bit_length() + 1
    firsts, groups = np.empty((2, len(keys)), np.int64)
    count = _distinct(read_only(keys), np.zeros(1 << bits, np.uint32), bits, firsts, groups)
    return firsts[:count].copy(), groups


@jit(_nrt=False)
def _distinct(keys: np.ndarray, table: np.ndarray, bits: int, firsts: np.ndarray, groups: np.ndarray) -> int:
    """`table` holds one more than a group's number, by open addressing."""
    count = 0
    for place in range(len(keys)):
        key = np.uint64(keys[place])
        slot = np.int64((key ^ key >> np.uint64(32)) * _GOLDEN >> np.uint64(64 - bits))
        while table[slot] and keys[firsts[table[slot] - 1]] != keys[place]:
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            firsts[count] = place
            count += 1
            table[slot] = count
        groups[place] = table[slot] - 1
    return count
