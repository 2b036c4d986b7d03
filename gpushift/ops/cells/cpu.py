"""Cell keys and a hash table, with Numba."""

from typing import Any

import numpy as np

from gpushift.backend.jit import inline, jit, read_only
from gpushift.ops.cells.portable import LAST_EVEN_CELL, key_steps

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NONE = read_only(np.empty(0))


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
    return _hashed(keys)[1:]


def _hashed(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A table that holds one more than each group's number, by open addressing, and `distinct`'s answer."""
    table, (firsts, groups) = (
        np.zeros(2 << len(keys).bit_length(), np.uint32),
        np.empty((2, len(keys)), np.int64),
    )
    count = _distinct(read_only(keys), table, firsts, groups)
    return table, firsts[:count].copy(), groups


@inline
def _first_slot(key: int, table: np.ndarray) -> Any:
    bits = np.uint64(key)
    return (bits ^ bits >> np.uint64(32)) * _GOLDEN >> np.uint64(32) & np.uint64(len(table) - 1)


@inline
def _next_slot(slot: Any, table: np.ndarray) -> Any:
    return (slot + np.uint64(1)) & np.uint64(len(table) - 1)


@jit(_nrt=False)
def _distinct(keys: np.ndarray, table: np.ndarray, firsts: np.ndarray, groups: np.ndarray) -> int:
    count = 0
    for place in range(len(keys)):
        slot = _first_slot(keys[place], table)
        while table[slot] and keys[firsts[table[slot] - 1]] != keys[place]:
            slot = _next_slot(slot, table)
        if not table[slot]:
            firsts[count] = place
            count += 1
            table[slot] = count
        groups[place] = table[slot] - 1
    return count


def bin_sums(points: np.ndarray, weights: np.ndarray | None, side: float) -> tuple[np.ndarray, ...]:
    keys = cell_keys(points, side)
    firsts, groups = distinct(keys)
    sums = np.zeros((len(firsts), points.shape[1] + 1))
    _add_rows(read_only(points), _NONE if weights is None else read_only(weights), groups, sums)
    return keys[firsts], sums, groups


@jit(_nrt=False)
def _add_rows(points: np.ndarray, weights: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    for point in range(len(points)):
        group, weight = np.uint64(groups[point]), weights[point] if len(weights) else 1.0
        for axis in range(points.shape[1]):
            sums[group, axis] += weight * points[point, axis]
        sums[group, -1] += weight


def neighborhood_sums(keys: np.ndarray, sums: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    out = np.zeros(sums.shape)
    _add_neighbors(read_only(keys), _hashed(keys)[0], read_only(sums), read_only(offsets), out)
    return out


@jit(_nrt=False)
def _add_neighbors(
    keys: np.ndarray, table: np.ndarray, sums: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    for cell in range(len(keys)):
        for offset in offsets:
            key = np.int64(np.uint64(keys[cell]) + np.uint64(offset))
            slot = _first_slot(key, table)
            while table[slot] and keys[table[slot] - 1] != key:
                slot = _next_slot(slot, table)
            for column in range(sums.shape[1] if table[slot] else 0):
                out[cell, column] += sums[table[slot] - 1, column]
