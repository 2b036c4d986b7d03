"""The mean-shift filter on the CPU: runs of pixels, dealt out to whichever kernel suits the planes."""

import math

import numpy as np

from gpushift.backend.threads import parallel
from gpushift.ops.joint_shift import cpu_planes, cpu_rgb
from gpushift.ops.joint_shift.cpu_windows import LANES, RUN
from gpushift.ops.joint_shift.portable import Window


def joint_shift(
    planes: np.ndarray, window: Window, with_positions: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    batch, _, *shape = planes.shape
    wide = min(shape[1:]) > 1 and 2 * max(window.reach[2]) >= LANES
    values = np.zeros(planes.size * (1 + wide) + 2 * LANES, planes.dtype)  # Loads overhang at both ends.
    for k, copy in enumerate([planes, planes.swapaxes(-1, -2)][: 1 + wide]):
        values[LANES + k * planes.size :][: planes.size].reshape(copy.shape)[...] = copy
    colors = planes.copy()
    positions = np.empty((batch, 3, *shape) if with_positions else 0, np.int32)
    geometry = (planes.shape, window.reach, window.origin, planes.size * wide)
    kernel = cpu_rgb if cpu_rgb.suits(planes, window) else cpu_planes
    shift = kernel.shifter(values, geometry, window, colors.reshape(-1), positions.reshape(-1))
    runs = batch * shape[0] * shape[1] * -(-shape[2] // RUN)
    taps = math.prod(2 * max(pair) + 1 for pair in window.reach)
    parallel(shift, runs, planes.size * (20 + taps / 5), pieces_per_worker=8)
    return colors, positions if with_positions else None
