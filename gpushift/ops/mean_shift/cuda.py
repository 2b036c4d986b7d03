"""Launching mean shift. Indexes without a tree go by matrix products, in array code."""

import math
from typing import Any

from gpushift.backend.arrays import empty, namespace
from gpushift.backend.declarations import Struct
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift.params import ShiftParams
from gpushift.ops.mean_shift.portable import ShiftResult, iterate_shifts
from gpushift.ops.spatial_index import SpatialIndex
from gpushift.ops.spatial_index.cuda import (
    NO_SINGLE_TREE,
    WINDOW,
    WINDOW_DECLARATIONS,
    WarpQueries,
    single_tree,
    tree_arguments,
    tree_module,
)

_STEPS = Struct("StepParams", sq_group_radius="f8", sq_tolerance="f8", max_steps="i4", fixed_axes="i4")
_MODULE = tree_module("mean_shift.cu", *WINDOW_DECLARATIONS, _STEPS)

# What kernels/single_window.cuh needs, in window radii.
_MAX_SINGLE_EXTENT = 2.0**20
_MAX_MEAN_ERROR = 2.0**-32
_MAX_RIDGE_AXES = 3  # The products of more would take too many registers as pairs of floats.
_SINGLE_RADII = 1e-12, 1e12  # Their squares fit float32.


def window_sums(queries: Array, index: SpatialIndex, params: ShiftParams) -> Any:
    if index.tree is None:
        return NotImplemented
    # Sums of polynomial weights rank the modes, and float32 would break their ties unlike the CPU.
    in_float64 = params.kernel.shadow_of in ("epanechnikov", "biweight")
    return _run(queries, index, params._replace(max_steps=1), in_float64)[1]


def shift_to_convergence(seeds: Array, index: SpatialIndex, params: ShiftParams) -> Any:
    if index.tree is None:
        return NotImplemented
    if params.ridge_dimension:
        return iterate_shifts(
            seeds, lambda positions: window_sums(positions, index, params), index.curvature, params
        )
    positions, sums, steps, converged = _run(seeds, index, params, False)
    return ShiftResult(positions, sums[:, -1], steps, converged)


def _run(seeds: Array, index: SpatialIndex, params: ShiftParams, in_float64: bool) -> tuple[Array, ...]:
    assert index.tree is not None
    xp, (count, axes), columns = namespace(seeds), seeds.shape, index.tree.sums.shape[1]
    positions, sums = (empty((count, width), seeds.dtype, seeds) for width in (axes, columns))
    out = positions, sums, empty((count,), xp.int64, seeds), empty((count,), xp.bool, seeds)
    single = None if in_float64 else _single_arguments(index, count, params)
    method = "IN_FLOAT64" if single is None else "FLAT_IN_FLOAT32" if params.is_flat else "SMOOTH_IN_FLOAT32"
    WarpQueries(seeds, index).launch(
        _MODULE.kernel("shift_to_convergence", axes, columns - 1, method),
        *tree_arguments(index),
        *(single or NO_SINGLE_TREE),
        WINDOW(profile=params.profile, sq_radius=params.sq_radius, inv_sq_bandwidth=params.inv_sq_bandwidth),
        _STEPS(
            sq_group_radius=params.sq_group_radius,
            sq_tolerance=params.sq_tolerance,
            max_steps=params.max_steps,
            fixed_axes=params.fixed_axes,
        ),
        *out,
    )
    return out


def _single_arguments(index: SpatialIndex, seeds: int, params: ShiftParams) -> tuple[Any, ...] | None:
    """`SingleTree.arguments`, or None if float32 is not precise enough for this window."""
    # A ridge's payload is the products of the coordinates, which the kernel can form from its offsets.
    skips_payload = (
        bool(params.ridge_dimension) and not params.is_flat and index.points.shape[1] <= _MAX_RIDGE_AXES
    )
    single, radius = single_tree(index, seeds, skips_payload), math.sqrt(params.sq_radius)
    if single is None or not _SINGLE_RADII[0] < radius < _SINGLE_RADII[1]:
        return None
    mean_error = single.coordinate_quantum / single.min_weight if params.is_flat else 0
    is_precise = single.extent < _MAX_SINGLE_EXTENT * radius and mean_error < _MAX_MEAN_ERROR * radius
    return single.arguments if is_precise else None
