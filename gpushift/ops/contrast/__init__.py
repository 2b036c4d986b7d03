"""Distances between neighboring pixels, and smoothing, in integers so that every device agrees."""

from gpushift.backend.dispatch import op
from gpushift.ops.contrast import portable
from gpushift.ops.contrast.portable import AXIS_WEIGHT, LINK_GAIN, MAX_GRADIENT

__all__ = ["AXIS_WEIGHT", "LINK_GAIN", "MAX_GRADIENT", "convolve_tent", "measure_gradient", "measure_links"]

convolve_tent = op(portable.convolve_tent)
measure_gradient = op(portable.measure_gradient)
measure_links = op(portable.measure_links)
