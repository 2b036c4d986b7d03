"""Launches kernels/components.cu."""

import math

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import WARP, Module, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.components.portable import MAX_CELL_PIXELS, NO_LINK, LabelingParams

_PIXELS_PER_THREAD = 8
_PARAMS = Struct(
    "LabelingParams",
    **dict.fromkeys(("shape", "cell", "before", "grid"), "3i4"),
    **dict.fromkeys(
        ("axes", "tolerance", "min_size", "boundary_margin", "rounds", "distinct_size", "distinct_weight"),
        "i4",
    ),
)
_MODULE = Module("components.cu", _PARAMS, NO_LINK=NO_LINK, MAX_CELL_PIXELS=MAX_CELL_PIXELS)


def label_components(weights: Array, params: LabelingParams) -> Array:
    axes, shape = weights.shape[0], tuple(weights.shape[1:])
    before, grid = params.locate_cells(shape)
    packed = _PARAMS(
        shape=shape,
        cell=params.cell,
        before=before,
        grid=grid,
        axes=axes,
        tolerance=params.tolerance,
        min_size=params.min_size,
        boundary_margin=params.boundary_margin,
        rounds=params.rounds,
        distinct_size=params.distinct_size,
        distinct_weight=params.distinct_weight,
    )
    roots = empty(shape, namespace(weights).int32, weights)
    threads = WARP * ceil_div(math.prod(map(min, shape, params.cell)), WARP * _PIXELS_PER_THREAD)
    _MODULE.kernel("label_cells")(math.prod(grid), threads, contiguous(weights), roots, packed)
    return roots
