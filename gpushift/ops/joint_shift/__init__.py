"""Mean shift of every pixel, in position and colour together."""

from gpushift.backend.dispatch import op
from gpushift.ops.joint_shift import portable
from gpushift.ops.joint_shift.portable import LARGEST_CODE, Window

__all__ = ["LARGEST_CODE", "Window", "joint_shift"]

joint_shift = op(portable.joint_shift)
