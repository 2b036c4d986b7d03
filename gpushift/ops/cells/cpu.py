"""Cell keys and a hash table, with Numba."""

from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.ops.cells.portable import MAX_EXACT_CELL, key_steps, neighbor_steps

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, for Fibonacci hashing.
_NONE = as_read_only(np.empty(0))


def cell_keys(points: np.ndarray, side: float) -> np.ndarray:
    keys = np.empty(len(points), np.int64)
    _cell_keys(as_read_only(points), float(side), key_steps(points.shape[1]), keys)
    return keys


@jit
def _cell_keys(points: np.ndarray, side: float, steps: np.ndarray, keys: np.ndarray) -> None:
    for point in range(len(points)):
        key = np.uint64(0)
        for axis in range(points.shape[1]):
            cell = np.rint(points[point, axis] / side)
            if abs(cell) > MAX_EXACT_CELL:
                cell = np.sign(cell) * 2.0**50 * (min(np.log2(abs(cell)), 1024.0) - 48)
            key += np.uint64(np.int64(cell)) * np.uint64(steps[axis])
        keys[point] = key


def unique_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    firsts, groups = np.empty((2, len(keys)), np.int64)
    count = _unique_keys(as_read_only(keys), _make_table(len(keys)), firsts, groups)
    return firsts[:count].copy(), groups


def _make_table(count: int) -> np.ndarray:
    """An empty hash table, by open addressing. A slot holds one more than its group's number."""
    return np.zeros(2 << count.bit_length(), np.uint32)


@inline
def _find_slot(key: Any, table: np.ndarray, keys: np.ndarray, firsts: np.ndarray) -> Any:
    """Where the key's group is, or else the empty slot for it."""
    bits, mask = np.uint64(key), np.uint64(len(table) - 1)
    slot = (bits ^ bits >> np.uint64(32)) * _GOLDEN >> np.uint64(32) & mask
    while table[slot] and keys[firsts[table[slot] - 1]] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@jit
def _unique_keys(keys: np.ndarray, table: np.ndarray, firsts: np.ndarray, groups: np.ndarray) -> int:
    count = 0
    for place in range(len(keys)):
        slot = _find_slot(keys[place], table, keys, firsts)
        if not table[slot]:
            firsts[count] = place
            count += 1
            table[slot] = count
        groups[place] = table[slot] - 1
    return count


def cell_sums(points: np.ndarray, weights: np.ndarray | None, side: float) -> tuple[np.ndarray, ...]:
    keys = cell_keys(points, side)
    firsts, groups = unique_keys(keys)
    sums = np.zeros((len(firsts), points.shape[1] + 1))
    _add_rows(as_read_only(points), _NONE if weights is None else as_read_only(weights), groups, sums)
    return keys[firsts], sums, groups


@jit
def _add_rows(points: np.ndarray, weights: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    for point in range(len(points)):
        group, weight = np.uint64(groups[point]), weights[point] if len(weights) else 1.0
        for axis in range(points.shape[1]):
            sums[group, axis] += weight * points[point, axis]
        sums[group, -1] += weight


class _CellBuffers(NamedTuple):
    """Enough for each point to have a cell of its own."""

    table: np.ndarray
    keys: np.ndarray
    firsts: np.ndarray
    groups: np.ndarray
    sums: np.ndarray
    around: np.ndarray  # The sums over one cell's neighbors.


def blur_cells(
    points: np.ndarray, weights: np.ndarray, side: float, sq_tolerance: float, max_steps: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    (count, axes), labels = points.shape, np.arange(len(points))
    keys, firsts, groups = np.empty((3, count), np.int64)
    cells = _CellBuffers(
        _make_table(count), keys, firsts, groups, np.empty((count, axes + 1)), np.empty(axes + 1)
    )
    grid = float(side), key_steps(axes), neighbor_steps(axes)
    left, steps, moving = _blur(points.copy(), weights.copy(), labels, cells, *grid, sq_tolerance, max_steps)
    return cells.sums[:left, :-1] / cells.sums[:left, -1:], labels, steps, moving


@jit
def _blur(
    points: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    cells: _CellBuffers,
    side: float,
    steps: np.ndarray,
    offsets: np.ndarray,
    sq_tolerance: float,
    max_steps: int,
) -> tuple[int, int, int]:
    table, keys, firsts, groups, sums, around = cells
    count, step, moving = len(points), 0, 1
    while moving and step < max_steps:
        _clear(table)
        for cell in range(count):
            _clear(sums[cell])
        _cell_keys(points[:count], side, steps, keys)
        occupied = _unique_keys(keys[:count], table, firsts, groups)
        _add_rows(points[:count], weights, groups, sums)
        for point in range(len(labels)):
            labels[point] = groups[labels[point]]
        count, step, moving = occupied, step + 1, 0
        for cell in range(count):
            _sum_around(cells, keys[firsts[cell]], offsets)
            weights[cell], squared = sums[cell, -1], 0.0
            for axis in range(points.shape[1]):
                points[cell, axis] = around[axis] / around[-1]
                squared += (points[cell, axis] - sums[cell, axis] / weights[cell]) ** 2
            moving += squared > sq_tolerance
    return count, step, moving


@inline
def _clear(values: np.ndarray) -> None:
    for place in range(len(values)):
        values[place] = 0


@inline
def _sum_around(cells: _CellBuffers, key: int, offsets: np.ndarray) -> None:
    table, keys, firsts, _, sums, around = cells
    _clear(around)
    for offset in offsets:
        found = table[_find_slot(np.int64(np.uint64(key) + np.uint64(offset)), table, keys, firsts)]
        for column in range(len(around) if found else 0):
            around[column] += sums[found - 1, column]
