import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    cast,
    contiguous,
    detached,
    empty,
    namespace,
    to_host,
    working_float,
    zeros,
)
from gpushift.backend.launcher import Kernel, blocks_for, c_type, limits
from gpushift.backend.libraries import Array
from gpushift.ops.binning.portable import Lattice

_LATTICE = np.dtype([("origin", "f8", 3), ("scale", "f8", 3), ("shape", "i8", 3)])
_FENCES = np.dtype([("low", "f8", 3), ("high", "f8", 3)])
_THREADS = 384  # A multiple of 1, 2 and 3, so that a thread of `extent` keeps to one axis.
_MOST_SHARED_NODES = 6144


def _readable(points: Array) -> Array:
    return contiguous(cast(detached(points), working_float(points)))


def _struct(dtype: np.dtype, *fields: Any) -> np.void:
    """Up to three axes, aligned to the last. Those before them have one node."""
    return np.array([tuple([1] * (3 - len(field)) + list(field) for field in fields)], dtype)[0]


def _blocks(points: Array, per_thread: int) -> int:
    return min(blocks_for(points.shape[0], _THREADS * per_thread), 4 * limits(points).multiprocessors)


def bin_linear(points: Array, weights: Array | None, lattice: Lattice) -> Any:
    return _binned(2, points, weights, lattice)


def bin_quadratic(points: Array, weights: Array | None, lattice: Lattice) -> Any:
    return _binned(3, points, weights, lattice)


def _binned(width: int, points: Array, weights: Array | None, lattice: Lattice) -> Any:
    xp, (count, dimensions), nodes = namespace(points), points.shape, math.prod(lattice.shape)
    if dimensions > 3:
        return NotImplemented
    points = _readable(points)
    if weights is not None:
        weights = contiguous(cast(detached(weights), xp.float64))
    bins = zeros((nodes + 1,), xp.float64, points)  # The last counts the misses.
    shared_nodes = nodes if nodes <= _MOST_SHARED_NODES else 0
    geometry = _struct(_LATTICE, lattice.origin, [1 / step for step in lattice.step], lattice.shape)
    arguments = (
        points,
        weights,
        np.int64(count),
        np.int32(dimensions),
        geometry,
        np.int32(shared_nodes),
        bins,
    )
    Kernel("binning.cu", "bin_points", c_type(points), width)(
        _blocks(points, 16 if shared_nodes else 1), _THREADS, *arguments, shared=8 * shared_nodes
    )
    return xp.reshape(bins[:nodes], lattice.shape), int(bins[nodes])  # synchronize


def extent(points: Array, low: list[float], high: list[float]) -> Any:
    count, dimensions = points.shape
    if dimensions > 3:
        return NotImplemented
    points, blocks = _readable(points), _blocks(points, 4)
    ends = empty((2, blocks, dimensions), namespace(points).float64, points)
    Kernel("binning.cu", "extent", c_type(points), _THREADS)(
        blocks, _THREADS, points, np.int64(count), np.int32(dimensions), _struct(_FENCES, low, high), ends
    )
    least, most = to_host(ends)  # synchronize
    return least.min(axis=0).tolist(), most.max(axis=0).tolist()
