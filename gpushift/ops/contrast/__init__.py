"""Distances between neighbouring pixels, as whole numbers so that every device agrees."""

from gpushift.backend.dispatch import op
from gpushift.ops.contrast import portable
from gpushift.ops.contrast.portable import LINK_GAIN

__all__ = ["LINK_GAIN", "gradient", "link_weights"]

gradient = op(portable.gradient)
link_weights = op(portable.link_weights)
