"""Mean shift of every pixel, in position and color together."""

from gpushift.backend.dispatch import op
from gpushift.ops.mean_shift_filter import portable
from gpushift.ops.mean_shift_filter.portable import MAX_INT16_VALUE, FilterWindow

__all__ = ["MAX_INT16_VALUE", "FilterWindow", "shift_pixels"]

shift_pixels = op(portable.shift_pixels)
