"""Region and border sums on the CPU."""

import numpy as np

from gpushift.backend.jit import inline, jit, read_only
from gpushift.backend.threads import parallel

_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


def region_sums(labels: np.ndarray, planes: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((1 + len(planes), count + 1))
    flat, values = read_only(labels).reshape(-1), read_only(planes).reshape(len(planes), -1)
    parallel(lambda *rows: _sum_planes(flat, values, sums, *rows), len(sums), 2 * planes.size)
    return sums[:, 1:]


@jit
def _sum_planes(labels, planes, sums, start, stop):  # type: ignore[no-untyped-def]
    # Neighbours mostly share a label, and adding to one place is slow: alternate between distant pixels.
    part = -(-len(labels) // 4)
    for row in range(start, stop):
        plane, totals = planes[max(row - 1, 0)], sums[row]
        for first in range(part):
            for turn in range(4):
                pixel = np.uintp(first + turn * part)
                if pixel < len(labels):
                    totals[np.uintp(labels[pixel] + 1)] += plane[pixel] if row else 1


def border_sums(labels: np.ndarray, relief: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    rows = labels.shape[0] * labels.shape[1]
    flat = (read_only(labels).reshape(-1), read_only(relief).reshape(-1))
    links = read_only(weights).reshape(len(weights), -1)

    def gather(start: int, stop: int) -> np.ndarray:
        bits = (6 * count * (stop - start) // rows + 64).bit_length()
        while True:
            table = np.zeros((2**bits, 4), np.int64)
            if _hash_borders(*flat, links, labels.shape, count, table, start, stop):
                return table[table[:, 0] > 0]
            bits += 1

    return np.concatenate(parallel(gather, rows, 6 * labels.size))


@inline
def _slot(table, key):  # type: ignore[no-untyped-def]
    """The row that holds a key, or the empty one where it belongs."""
    last = np.uint64(len(table) - 1)
    slot = np.uint64(key) * _SCRAMBLE >> np.uint64(32) & last
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = slot + np.uint64(1) & last
    return slot


@jit
def _hash_borders(labels, relief, weights, shape, count, table, start, stop):  # type: ignore[no-untyped-def]
    """False if the table grew too full."""
    depth, height, width = shape
    room = len(table) * 3 // 4
    crossings = np.empty(width, np.uintp)
    for row in range(start, stop):
        for axis in range(len(weights)):
            if axis == len(weights) - 1:
                stride, linked = 1, width - 1
            elif axis == len(weights) - 2:
                stride, linked = width, width * (row % height < height - 1)
            else:
                stride, linked = height * width, width * (row // height < depth - 1)
            found = 0
            for pixel in range(row * width, row * width + linked):
                crossings[np.uintp(found)] = pixel
                found += labels[np.uintp(pixel)] != labels[np.uintp(pixel + stride)]
            for near in crossings[:found]:
                far = near + np.uintp(stride)
                low, high = min(labels[near], labels[far]), max(labels[near], labels[far])
                if low < 0:
                    continue
                key = low * count + high
                slot = _slot(table, key)
                room -= table[slot, 0] == 0
                if room < 0:
                    return False
                table[slot, 0] = key
                table[slot, 1] += 1
                table[slot, 2] += relief[near] + relief[far]
                table[slot, 3] += weights[axis, near]
    return True
