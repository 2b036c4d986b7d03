"""The basins of the peaks of a grid, and where they meet. It runs on the host, on NumPy arrays.

>>> basins = find_basins(np.array([1.0, 3, 2, 5, 0, 4]), [False], 0.5)
>>> basins.peaks.tolist(), basins.edges.tolist(), basins.saddles.tolist()
([1, 3, 5], [[0, 1]], [2])
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

__all__ = ["Basins", "find_basins"]


class Basins(NamedTuple):
    peaks: np.ndarray  # The flat index of each basin's highest node.
    edges: np.ndarray  # (m, 2) Basins that meet. A pair may repeat.
    saddles: np.ndarray  # (m,) The flat index of the lower node of each meeting.


def find_basins(values: np.ndarray, is_periodic: Sequence[bool], floor: float) -> Basins:
    """Each node above `floor` drains to the highest of its 3ᵈ neighbors, in up to three dimensions."""
    from gpushift.ops.watershed import cpu  # Numba loads on first use.

    missing = 3 - values.ndim
    shape, wraps = (1,) * missing + values.shape, (False,) * missing + tuple(map(bool, is_periodic))
    offsets = np.array(list(itertools.product(*[[0]] * missing, *[[-1, 0, 1]] * values.ndim)))
    flat = np.array(values, np.float64).reshape(-1)
    roots = np.full(flat.size, -1, np.int32)
    cpu.ascend(flat, shape, wraps, offsets, float(floor), roots)
    peaks, half = np.flatnonzero(roots == np.arange(flat.size, dtype=np.int32)), offsets[: len(offsets) // 2]
    count = cpu.list_meetings(flat, shape, wraps, half, roots, np.empty((0, 3), np.intp))
    meetings = np.empty((count, 3), np.intp)
    cpu.list_meetings(flat, shape, wraps, half, roots, meetings)
    return Basins(peaks, np.searchsorted(peaks, meetings[:, :2]), meetings[:, 2])
