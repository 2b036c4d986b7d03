"""Launches kernels/box.cu once, with a table of each image's boxes."""

from collections.abc import Sequence

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace, upload_like
from gpushift.backend.launcher import c_type, limits
from gpushift.backend.libraries import Array
from gpushift.ops.box import Arithmetic, Box, reach
from gpushift.ops.box.cuda import NO_BOX, plan_launch


def box_lines_by_image(
    lines: Array, boxes: Sequence[tuple[Box, ...]], mode: str, arithmetic: Arithmetic
) -> Array:
    shape, shared_limit = tuple(lines.shape[1:]), limits(lines).shared_bytes
    launch = plan_launch("box_lines_by_image", shape, c_type(lines), boxes, mode, arithmetic, shared_limit)
    if launch is None:
        return NotImplemented
    pairs = [(*(box for box in own if box.margin), NO_BOX, NO_BOX) for own in boxes]
    table = np.array([(*pair[0], *pair[1], reach(pair)) for pair in pairs], arithmetic.work)
    out = empty(lines.shape, getattr(namespace(lines), arithmetic.result), lines)
    arguments = contiguous(lines), out, upload_like(table, lines), launch.params, np.uint32(launch.grid)
    launch.kernel(launch.grid * len(boxes), launch.block, *arguments, shared=launch.shared)
    return out
