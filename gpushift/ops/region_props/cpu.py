"""The regions' measures on the CPU, a run of equal labels at a time."""

from functools import partial

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.region_props.portable import BOUNDS, ENDS, SHAPE_ROWS


def measure_shapes(labels: np.ndarray, count: int, stop: tuple[int, ...]) -> np.ndarray:
    table = np.zeros((count, SHAPE_ROWS))
    table[:, BOUNDS:] = np.inf
    _measure_shapes(as_read_only(labels), stop, table)
    return table.T


@jit
def _measure_shapes(labels: np.ndarray, stop: tuple[int, int, int], table: np.ndarray) -> None:
    depth, height, width = labels.shape
    for z in range(stop[0]):
        for y in range(stop[1]):
            first = last_in_z = last_in_y = 0
            for x in range(stop[2]):
                label = labels[z, y, x]
                last_in_z += z + 1 == depth or labels[z + 1, y, x] != label
                last_in_y += y + 1 == height or labels[z, y + 1, x] != label
                is_last = x + 1 == width or labels[z, y, x + 1] != label
                if not is_last and x + 1 < stop[2]:
                    continue
                if label >= 0:
                    n, middle = float(x + 1 - first), (first + x) / 2
                    means, row = (1.0, float(z), float(y), middle), 0
                    for a in range(4):
                        for b in range(a, 4):
                            table[label, row] += n * means[a] * means[b]
                            row += 1
                    table[label, ENDS - 1] += n * (n * n - 1) / 12  # The run's own spread along x.
                    for k, ends in enumerate((last_in_z, last_in_y, np.int64(is_last))):
                        table[label, ENDS + k] += ends
                    for k, bound in enumerate((z, y, first, -z, -y, -x)):
                        table[label, BOUNDS + k] = smaller(table[label, BOUNDS + k], bound)
                first, last_in_z, last_in_y = x + 1, 0, 0


def measure_values(labels: np.ndarray, planes: np.ndarray, means: np.ndarray) -> np.ndarray:
    table = np.full((3, *means.shape), np.inf)
    table[0] = 0
    flat = as_read_only(labels).reshape(-1), as_read_only(planes).reshape(len(planes), -1)
    parallel(partial(_measure_values, *flat, as_read_only(means), table), len(planes), planes.size)
    return table


@jit
def _measure_values(
    labels: np.ndarray, planes: np.ndarray, means: np.ndarray, table: np.ndarray, start: int, stop: int
) -> None:
    for channel in range(start, stop):
        squares, low, high = 0.0, np.inf, -np.inf
        for pixel in range(len(labels)):
            label, value = labels[pixel], np.float64(planes[channel, pixel])
            if label < 0:
                continue
            squares += (value - means[channel, label]) ** 2
            low, high = smaller(low, value), larger(high, value)
            if pixel + 1 == len(labels) or labels[pixel + 1] != label:
                table[0, channel, label] += squares
                table[1, channel, label] = smaller(table[1, channel, label], low)
                table[2, channel, label] = smaller(table[2, channel, label], -high)
                squares, low, high = 0.0, np.inf, -np.inf
