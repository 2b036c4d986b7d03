"""Iterated moving averages along one axis."""

from gpushift.backend.dispatch import op
from gpushift.ops.box import portable
from gpushift.ops.box.portable import Arithmetic, Box, reach, split_passes

__all__ = ["Arithmetic", "Box", "box_lines", "reach", "split_passes"]

box_lines = op(portable.box_lines)
