"""Launches kernels/components.cu."""

import math

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Kernel, blocks_for
from gpushift.backend.libraries import Array
from gpushift.ops.components.portable import Joining

_JOINING = np.dtype("3i4, 3i4, 3i4, 3i4, i4, i4, i4, i4, i4")


def component_roots(weights: Array, rule: Joining) -> Array:
    axes, shape = weights.shape[0], tuple(weights.shape[1:])
    before, grid = rule.cells_over(shape)
    fields = (shape, rule.cell, before, grid, axes, rule.tolerance, rule.size, rule.wall_margin, rule.rounds)
    roots = empty(shape, namespace(weights).int32, weights)
    threads = 32 * blocks_for(math.prod(map(min, shape, rule.cell)), 32 * 8)
    label = Kernel("components.cu", "label_cells")
    label(math.prod(grid), threads, contiguous(weights), roots, np.array([fields], _JOINING)[0])
    return roots
