"""Launching mean shift. Clouds without a tree go by matrix products, in array code."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import empty, namespace
from gpushift.backend.launcher import Kernel
from gpushift.backend.libraries import Array
from gpushift.ops.cloud.cuda import launch_by_warps, tree_arguments
from gpushift.ops.cloud.portable import Cloud
from gpushift.ops.shift.portable import Climbed
from gpushift.ops.shift.rule import Rule


def window_sums(queries: Array, cloud: Cloud, rule: Rule) -> Any:
    return NotImplemented if cloud.tree is None else _run(queries, cloud, rule._replace(max_steps=1))[1]


def climb(seeds: Array, cloud: Cloud, rule: Rule) -> Any:
    if cloud.tree is None or rule.ridge:
        return NotImplemented
    positions, sums, steps, settled = _run(seeds, cloud, rule)
    return Climbed(positions, sums[:, -1], steps, settled)


def _run(seeds: Array, cloud: Cloud, rule: Rule) -> tuple[Array, ...]:
    assert cloud.tree is not None
    xp, (count, axes), columns = namespace(seeds), seeds.shape, cloud.tree.sums.shape[1]
    positions, sums = (empty((count, width), seeds.dtype, seeds) for width in (axes, columns))
    out = positions, sums, empty((count,), xp.int64, seeds), empty((count,), xp.bool, seeds)
    launch_by_warps(
        Kernel("shift.cu", "climb", axes, columns - 1),
        seeds,
        *tree_arguments(cloud),
        np.int32(rule.shape),
        *map(np.float64, (rule.limit, rule.inverse_square, rule.group_limit, rule.least_step)),
        *map(np.int32, (rule.max_steps, rule.fixed)),
        *out,
    )
    return out
