"""Launches kernels/joint_shift.cu."""

import numpy as np

from gpushift.backend.arrays import contiguous, empty, is_floating, namespace
from gpushift.backend.launcher import Kernel, blocks_for, c_type
from gpushift.backend.libraries import Array
from gpushift.ops.joint_shift.portable import Window

_PATCH = (32, 8)
_MOST_PACKED_REACH = 128
_RULE = np.dtype("f8, 3i8, i8, 3i4, (3, 2)i4, i4, i4, i4")


def joint_shift(planes: Array, window: Window, with_positions: bool) -> tuple[Array, Array | None]:
    xp, planes = namespace(planes), contiguous(planes)
    batch, channels, *shape = planes.shape
    lines = batch * shape[0] * shape[1]
    fields = (window.limit, window.origin, lines, shape, window.reach, window.max_iter, window.whole, 0)
    rule = np.array([fields], _RULE)[0]
    grid = blocks_for(shape[2], _PATCH[0]) * blocks_for(lines, _PATCH[1])
    shifted = empty(tuple(planes.shape), planes.dtype, planes)
    positions = empty((batch, 3, *shape), xp.int32, planes) if with_positions else None
    coded = not is_floating(planes)
    if coded and window.bytes_only and channels <= 3 and max(window.reach[2]) <= _MOST_PACKED_REACH:
        words, count = empty((batch, *shape), xp.int32, planes), np.int32(channels)
        Kernel("joint_shift.cu", "pack_bytes")(grid, _PATCH, planes, words, count, rule)
        Kernel("joint_shift.cu", "shift_bytes")(grid, _PATCH, words, shifted, positions, count, rule)
    else:
        types = (c_type(planes), "int" if coded else c_type(planes))
        Kernel("joint_shift.cu", "shift_planes", *types, channels)(
            grid, _PATCH, planes, shifted, positions, rule
        )
    return shifted, positions
