"""Launches kernels/binning.cu."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    cast,
    contiguous,
    detach,
    empty,
    namespace,
    to_host,
    working_float,
    zeros,
)
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import Module, c_type, ceil_div, limits
from gpushift.backend.libraries import Array, library
from gpushift.ops.binning.portable import Lattice

_MAX_AXES = 3
_THREADS = 384  # A multiple of 1, 2 and 3, so that a thread keeps to one axis or one corner.
_BLOCKS_PER_MULTIPROCESSOR = 4
_MAX_SHARED_NODES = 6144  # 48 KB.
_MIN_SINGLE_POINTS = 2**16  # Fewer take too little time in float64 to matter.
_MAX_SINGLE_STEPS = 2**22  # From zero to any node. Pairs of floats then place a point to 2^-24 of a step.
_SINGLE_STEP = 1e-20, 1e20

_LATTICE = Struct(
    "Lattice",
    origin="3f8",
    scale="3f8",
    **dict.fromkeys(("origin_high", "origin_low", "scale_high", "scale_low"), "3f4"),
    shape="3i4",
    nodes="i4",
    shared_nodes="i4",
)
_BOUNDS = Struct("Bounds", low="3f8", high="3f8")
_MODULE = Module("binning.cu", _LATTICE, _BOUNDS, THREADS=_THREADS)


def bin_linear(points: Array, weights: Array | None, lattice: Lattice) -> Any:
    return _bin(2, points, weights, lattice)


def bin_quadratic(points: Array, weights: Array | None, lattice: Lattice) -> Any:
    return _bin(3, points, weights, lattice)


def _bin(width: int, points: Array, weights: Array | None, lattice: Lattice) -> Any:
    xp, (count, axes), nodes = namespace(points), points.shape, math.prod(lattice.shape)
    # Atomic sums of floats round by their order.
    if axes > _MAX_AXES or nodes >= 2**31 or library(points).requires_determinism():
        return NotImplemented
    points, (params, shared_nodes, fits_single) = _as_floats(points), _describe(lattice)
    is_narrow = all(array is None or working_float(array) == xp.float32 for array in (points, weights))
    single = is_narrow and fits_single and count >= _MIN_SINGLE_POINTS
    if weights is not None:
        weights = contiguous(cast(detach(weights), xp.float32 if single else xp.float64))
    bins = zeros((nodes + 1,), xp.float64, points)  # The last counts the misses.
    types = ("float", "FloatPair") if single else ("double", "double")
    lanes = 1 if shared_nodes else width
    kernel = _MODULE.kernel("bin_points", c_type(points), *types, axes, width, lanes)
    blocks = _count_blocks(points, 16 if shared_nodes else 1)
    kernel(blocks, _THREADS, points, weights, np.int64(count), params, bins, shared=8 * shared_nodes)
    return bins[:nodes].reshape(lattice.shape), int(bins[nodes])  # synchronize


@lru_cache(maxsize=16)
def _describe(lattice: Lattice) -> tuple[np.ndarray, int, bool]:
    """The kernel's struct, the nodes in shared memory, and whether pairs of floats can place the points."""
    origin, scale = np.array([_pad(lattice.origin), _pad([1 / step for step in lattice.step])])
    fits_single = all(
        _SINGLE_STEP[0] < step < _SINGLE_STEP[1] and abs(start) / step + length < _MAX_SINGLE_STEPS
        for start, step, length in zip(*lattice, strict=True)
    )
    origin_high, scale_high = ((values * fits_single).astype(np.float32) for values in (origin, scale))
    nodes = math.prod(lattice.shape)
    shared_nodes = nodes if nodes <= _MAX_SHARED_NODES else 0
    params = _LATTICE(
        origin=origin,
        scale=scale,
        origin_high=origin_high,
        origin_low=(origin - origin_high) * fits_single,
        scale_high=scale_high,
        scale_low=(scale - scale_high) * fits_single,
        shape=_pad(lattice.shape),
        nodes=nodes,
        shared_nodes=shared_nodes,
    )
    return params, shared_nodes, fits_single


def extent(points: Array, low: list[float], high: list[float]) -> Any:
    count, axes = points.shape
    if axes > _MAX_AXES:
        return NotImplemented
    points, blocks = _as_floats(points), _count_blocks(points, 4)
    ends, bounds = empty((2, blocks, axes), points.dtype, points), _BOUNDS(low=_pad(low), high=_pad(high))
    _MODULE.kernel("extent", c_type(points))(
        blocks, _THREADS, points, np.int64(count), np.int32(axes), bounds, ends
    )
    least, most = to_host(ends)  # synchronize
    return least.min(axis=0).tolist(), most.max(axis=0).tolist()


def _as_floats(points: Array) -> Array:
    return contiguous(cast(detach(points), working_float(points)))


def _pad(per_axis: Sequence[float]) -> list[float]:
    return [*per_axis, *[1] * (_MAX_AXES - len(per_axis))]


def _count_blocks(points: Array, per_thread: int) -> int:
    most = _BLOCKS_PER_MULTIPROCESSOR * limits(points).multiprocessors
    return min(ceil_div(points.shape[0], _THREADS * per_thread), most)
