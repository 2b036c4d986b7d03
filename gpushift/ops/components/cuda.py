"""Launches kernels/components.cu."""

import math
from collections.abc import Sequence

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import WARP, Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.components.portable import MAX_CELL_PIXELS, NO_LINK, Joining

_PIXELS_PER_THREAD = 8
_JOINING = Struct(
    "Joining",
    **dict.fromkeys(("shape", "cell", "before", "grid"), "3i4"),
    **dict.fromkeys(("axes", "tolerance", "size", "wall_margin", "rounds"), "i4"),
)
_MODULE = Module("components.cu", _JOINING, NO_LINK=NO_LINK, MAX_CELL_PIXELS=MAX_CELL_PIXELS)

VOLUME_SHAPE = Struct("VolumeShape", depth="i4", height="i4", width="i4")  # For kernels/voxels.cuh.


def describe_volume(shape: Sequence[int]) -> np.ndarray:
    return VOLUME_SHAPE(depth=shape[0], height=shape[1], width=shape[2])


def component_roots(weights: Array, rule: Joining) -> Array:
    axes, shape = weights.shape[0], tuple(weights.shape[1:])
    before, grid = rule.cells_over(shape)
    params = _JOINING(
        shape=shape,
        cell=rule.cell,
        before=before,
        grid=grid,
        axes=axes,
        tolerance=rule.tolerance,
        size=rule.size,
        wall_margin=rule.wall_margin,
        rounds=rule.rounds,
    )
    roots = empty(shape, namespace(weights).int32, weights)
    threads = WARP * ceil_div(math.prod(map(min, shape, rule.cell)), WARP * _PIXELS_PER_THREAD)
    _MODULE.kernel("label_cells")(math.prod(grid), threads, contiguous(weights), roots, params)
    return roots
