"""From sRGB to 8-bit CIELAB, in whole numbers so that every device agrees."""

from gpushift.backend.dispatch import op
from gpushift.ops.lab import portable
from gpushift.ops.lab.portable import SHADES, lab_recipe

__all__ = ["SHADES", "lab_codes", "lab_recipe"]

lab_codes = op(portable.lab_codes)
