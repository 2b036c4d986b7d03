"""Distances between neighbouring pixels, and smoothing, in whole numbers so that every device agrees."""

from gpushift.backend.dispatch import op
from gpushift.ops.contrast import portable
from gpushift.ops.contrast.portable import LINK_GAIN, MAX_GRADIENT

__all__ = ["LINK_GAIN", "MAX_GRADIENT", "gradient", "link_weights", "tent_sums"]

gradient = op(portable.gradient)
link_weights = op(portable.link_weights)
tent_sums = op(portable.tent_sums)
