"""Iterated moving averages along one axis, with other boxes for each image of a batch."""

from gpushift.backend.dispatch import op
from gpushift.ops.box_batch import portable

__all__ = ["box_lines_by_image"]

box_lines_by_image = op(portable.box_lines_by_image)
