"""Region and border sums on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.components import NO_LINK
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.region_sums.portable import KEY, LENGTH, STRENGTH, WEIGHT, size_hash_table

_GOLDEN_32, _GOLDEN_64 = 0x9E3779B1, np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: about 2ⁿ / φ.
_BATCH = 512  # Pixels whose border links are listed before they are hashed, to avoid mispredicted branches.
_REGIONS_PER_TABLE = 2**14  # Bounds the tables' memory.
_STREAMS = 4  # Neighbors mostly share a label, and adds to one address wait for each other.
_STREAM_OFFSET = 41  # Keeps the streams from falling in the same cache sets.


def sum_regions(labels: np.ndarray, planes: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((1 + len(planes), count))
    flat, values = as_read_only(labels).reshape(-1), as_read_only(planes).reshape(len(planes), -1)
    parallel(lambda *rows: _sum_planes(flat, values, sums, *rows), len(sums), nanoseconds=2 * planes.size)
    return sums


@jit
def _sum_planes(labels: np.ndarray, planes: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    """Fill these rows of `sums`, reading several distant parts of the image by turns."""
    part = len(labels) // _STREAMS + _STREAM_OFFSET
    for row in range(start, stop):
        plane = np.uintp(row - (row > 0))
        for first in range(part):
            for stream in range(_STREAMS):
                pixel = np.uintp(first + stream * part)
                if pixel < len(labels) and labels[pixel] >= 0:
                    sums[np.uintp(row), np.uintp(labels[pixel])] += planes[plane, pixel] if row else 1


def sum_borders(labels: np.ndarray, edge_strength: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    flat = [as_read_only(array).reshape(-1) for array in (labels, edge_strength, weights)]
    return _fill_tables(partial(_hash_borders, *flat), labels, count, 4)


def find_saddles(labels: np.ndarray, height: np.ndarray, count: int) -> np.ndarray:
    flat = [as_read_only(array).reshape(-1) for array in (labels, height)]
    return _fill_tables(partial(_hash_saddles, *flat), labels, count, 2)


def _fill_tables(fill: Callable[..., bool], labels: np.ndarray, count: int, columns: int) -> np.ndarray:
    """The rows of a hash table for each range of pixels, which is made larger until `fill` succeeds."""
    strides = (labels[0].size, labels.shape[2], 1)

    def fill_range(start: int, stop: int) -> np.ndarray:
        rows, crossings = size_hash_table(count * (stop - start) // labels.size), np.empty(_BATCH, np.uintp)
        while True:
            table = np.zeros((rows, columns), np.int64)
            if fill(strides, table, crossings, start, stop):
                return table.compress(table[:, KEY] > 0, axis=0)
            rows *= 2

    pieces = 1 + count // _REGIONS_PER_TABLE
    return np.concatenate(parallel(fill_range, labels.size, 4 * labels.size, pieces_per_worker=pieces))


@inline
def _list_crossings(labels: np.ndarray, first: int, stop: int, stride: int, crossings: np.ndarray) -> int:
    """The pixels of a batch whose label differs from the one `stride` further."""
    found = 0
    for pixel in range(first, smaller(smaller(first + _BATCH, stop), len(labels) - stride)):
        crossings[np.uintp(found)] = pixel
        found += labels[np.uintp(pixel)] != labels[np.uintp(pixel + stride)]
    return found


@inline
def _find_slot(table: np.ndarray, key: int) -> np.uint64:
    """The key's row, or else an empty one, by linear probing."""
    last = np.uint64(len(table) - 1)
    slot = np.uint64(key + (key >> 32) * _GOLDEN_32) * _GOLDEN_64 >> np.uint64(32) & last
    while (table[slot, KEY] != key) & (table[slot, KEY] != 0):
        slot = slot + np.uint64(1) & last
    return slot


@jit
def _hash_borders(
    labels: np.ndarray,
    edge_strength: np.ndarray,
    weights: np.ndarray,
    strides: tuple[int, int, int],
    table: np.ndarray,
    crossings: np.ndarray,
    start: int,
    stop: int,
) -> bool:
    """Add these pixels' links to the table. False if it grew over three quarters full."""
    room, axes = len(table) * 3 // 4, len(weights) // len(labels)
    for first in range(start, stop, _BATCH):
        for axis in range(axes):
            stride, plane = strides[3 - axes + axis], axis * len(labels)
            for k in range(_list_crossings(labels, first, stop, stride, crossings)):
                near = crossings[k]
                far, weight = near + np.uintp(stride), weights[near + np.uintp(plane)]
                own, other = np.int64(labels[near]), np.int64(labels[far])
                low = own if own < other else other
                if (low < 0) | (weight == NO_LINK):
                    continue
                key = low << 32 | own + other - low
                slot = _find_slot(table, key)
                room -= table[slot, KEY] == 0
                if room < 0:
                    return False
                table[slot, KEY] = key
                table[slot, LENGTH] += 1
                table[slot, STRENGTH] += edge_strength[near] + edge_strength[far]
                table[slot, WEIGHT] += weight
    return True


@jit
def _hash_saddles(
    labels: np.ndarray,
    height: np.ndarray,
    strides: tuple[int, int, int],
    table: np.ndarray,
    crossings: np.ndarray,
    start: int,
    stop: int,
) -> bool:
    """As `_hash_borders`."""
    room, periods = len(table) * 3 // 4, (len(labels), strides[0], strides[1])
    for first in range(start, stop, _BATCH):
        for axis in range(3):
            stride, period = strides[axis], periods[axis]
            for k in range(_list_crossings(labels, first, stop, stride, crossings)):
                near, far = np.intp(crossings[k]), np.intp(crossings[k]) + stride
                own, other = np.int64(labels[near]), np.int64(labels[far])
                low = smaller(own, other)
                if low < 0 or near % period >= period - stride:
                    continue
                key = low << 32 | own + other - low
                slot = _find_slot(table, key)
                room -= table[slot, KEY] == 0
                if room < 0:
                    return False
                table[slot, KEY] = key
                table[slot, 1] = larger(table[slot, 1], smaller(height[near], height[far]))
    return True
