"""Mean shift of every pixel, in position and colour together."""

from gpushift.backend.dispatch import op
from gpushift.ops.mean_shift_filter import portable
from gpushift.ops.mean_shift_filter.portable import MAX_CODE, Window

__all__ = ["MAX_CODE", "Window", "joint_shift"]

joint_shift = op(portable.joint_shift)
