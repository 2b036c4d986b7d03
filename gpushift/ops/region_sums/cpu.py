"""Region and border sums on the CPU."""

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.components import NO_LINK

_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_STRETCH = 512  # Pixels whose crossings are listed before they are hashed, to spare guessed branches.


def region_sums(labels: np.ndarray, planes: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((1 + len(planes), count + 1))
    flat, values = as_read_only(labels).reshape(-1), as_read_only(planes).reshape(len(planes), -1)
    parallel(lambda *rows: _sum_planes(flat, values, sums, *rows), len(sums), 2 * planes.size)
    return sums[:, 1:]


@jit(_nrt=False)
def _sum_planes(labels, planes, sums, start, stop):  # type: ignore[no-untyped-def]
    # Neighbours mostly share a label, and adding to one place is slow: alternate between distant pixels.
    part = len(labels) // 4 + 41  # Not a multiple of the cache's stride, as a quarter often is.
    for row in range(start, stop):
        plane = np.uintp(row - (row > 0))
        for first in range(part):
            for turn in range(4):
                pixel = np.uintp(first + turn * part)
                if pixel < len(labels):
                    sums[np.uintp(row), np.uintp(labels[pixel] + 1)] += planes[plane, pixel] if row else 1


def border_sums(labels: np.ndarray, relief: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    flat = [as_read_only(array).reshape(-1) for array in (labels, relief, weights)]
    strides = (labels[0].size, labels.shape[2], 1)

    def gather(start: int, stop: int) -> np.ndarray:
        bits, crossings = (
            (6 * count * (stop - start) // labels.size + 64).bit_length(),
            np.empty(_STRETCH, np.uintp),
        )
        while not _hash_borders(
            *flat, strides, table := np.zeros((2**bits, 4), np.int64), crossings, start, stop
        ):
            bits += 1
        return table.compress(table[:, 0] > 0, axis=0)

    return np.concatenate(parallel(gather, labels.size, 4 * labels.size))


@jit(_nrt=False)
def _hash_borders(labels, relief, weights, strides, table, crossings, start, stop):  # type: ignore[no-untyped-def]
    """False if the table grew too full."""
    room, last, axes = len(table) * 3 // 4, np.uint64(len(table) - 1), len(weights) // len(labels)
    for first in range(start, stop, _STRETCH):
        for axis in range(axes):
            stride, plane, found = strides[3 - axes + axis], axis * len(labels), 0
            for pixel in range(first, min(first + _STRETCH, stop, len(labels) - stride)):
                crossings[np.uintp(found)] = pixel
                found += labels[np.uintp(pixel)] != labels[np.uintp(pixel + stride)]
            for turn in range(found):
                near = crossings[turn]
                far, weight = near + np.uintp(stride), weights[near + np.uintp(plane)]
                own, other = np.int64(labels[near]), np.int64(labels[far])
                low = own if own < other else other
                if (low < 0) | (weight == NO_LINK):
                    continue
                key = low << 32 | own + other - low
                slot = np.uint64(key + low * 0x9E3779B1) * _SCRAMBLE >> np.uint64(32) & last
                while (table[slot, 0] != key) & (table[slot, 0] != 0):
                    slot = slot + np.uint64(1) & last
                room -= table[slot, 0] == 0
                if room < 0:
                    return False
                table[slot, 0] = key
                table[slot, 1] += 1
                table[slot, 2] += relief[near] + relief[far]
                table[slot, 3] += weight
    return True
