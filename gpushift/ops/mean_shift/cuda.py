"""Launching mean shift. Clouds without a tree go by matrix products, in array code."""

import math
from typing import Any

from gpushift.backend.arrays import empty, namespace
from gpushift.backend.declarations import Struct, declare_enum
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift.portable import Climbed
from gpushift.ops.mean_shift.rule import SHAPES, Rule
from gpushift.ops.spatial_index.cuda import (
    NO_SINGLE_TREE,
    WarpQueries,
    single_tree,
    tree_arguments,
    tree_module,
)
from gpushift.ops.spatial_index.portable import Cloud

_WINDOW = Struct("WindowParams", shape="i4", limit="f8", inverse_square="f8")
_STEPS = Struct("StepParams", group_limit="f8", least_step="f8", max_steps="i4", fixed="i4")
WINDOW_DECLARATIONS = declare_enum("Shape", SHAPES), _WINDOW
_MODULE = tree_module("mean_shift.cu", *WINDOW_DECLARATIONS, _STEPS)

# What kernels/single_window.cuh needs, in window radii.
_MAX_SINGLE_EXTENT = 2.0**20
_MAX_MEAN_ERROR = 2.0**-32
_SINGLE_RADII = 1e-12, 1e12  # Their squares fit float32.


def window_sums(queries: Array, cloud: Cloud, rule: Rule) -> Any:
    if cloud.tree is None:
        return NotImplemented
    # Sums of polynomial weights rank the modes, and float32 would break their ties unlike the CPU.
    in_float64 = SHAPES[rule.shape] in ("epanechnikov", "biweight")
    return _run(queries, cloud, rule._replace(max_steps=1), in_float64)[1]


def climb(seeds: Array, cloud: Cloud, rule: Rule) -> Any:
    if cloud.tree is None or rule.ridge:
        return NotImplemented
    positions, sums, steps, settled = _run(seeds, cloud, rule, False)
    return Climbed(positions, sums[:, -1], steps, settled)


def _run(seeds: Array, cloud: Cloud, rule: Rule, in_float64: bool) -> tuple[Array, ...]:
    assert cloud.tree is not None
    xp, (count, axes), columns = namespace(seeds), seeds.shape, cloud.tree.sums.shape[1]
    positions, sums = (empty((count, width), seeds.dtype, seeds) for width in (axes, columns))
    out = positions, sums, empty((count,), xp.int64, seeds), empty((count,), xp.bool, seeds)
    single = None if in_float64 else _single_arguments(cloud, count, rule)
    method = "IN_FLOAT64" if single is None else "FLAT_IN_FLOAT32" if rule.is_flat else "SMOOTH_IN_FLOAT32"
    WarpQueries(seeds, cloud).launch(
        _MODULE.kernel("climb", axes, columns - 1, method),
        *tree_arguments(cloud),
        *(single or NO_SINGLE_TREE),
        _WINDOW(shape=rule.shape, limit=rule.limit, inverse_square=rule.inverse_square),
        _STEPS(
            group_limit=rule.group_limit,
            least_step=rule.least_step,
            max_steps=rule.max_steps,
            fixed=rule.fixed,
        ),
        *out,
    )
    return out


def _single_arguments(cloud: Cloud, seeds: int, rule: Rule) -> tuple[Any, ...] | None:
    """The `SingleTree`'s, if it is precise enough for this window."""
    single, radius = single_tree(cloud, seeds), math.sqrt(rule.limit)
    if single is None or not _SINGLE_RADII[0] < radius < _SINGLE_RADII[1]:
        return None
    mean_error = single.coordinate_quantum / single.least_weight if rule.is_flat else 0
    is_precise = single.extent < _MAX_SINGLE_EXTENT * radius and mean_error < _MAX_MEAN_ERROR * radius
    return single.arguments if is_precise else None
