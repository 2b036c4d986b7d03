"""From sRGB to 8-bit CIELAB, in integers so that every device agrees."""

from gpushift.backend.dispatch import op
from gpushift.ops.lab import portable
from gpushift.ops.lab.portable import SRGB_WHITE

__all__ = ["SRGB_WHITE", "convert_to_lab"]

convert_to_lab = op(portable.convert_to_lab)
