"""Gray-scale erosion, the distance transform built on it, and the basins of a height's maxima."""

from gpushift.backend.dispatch import op
from gpushift.ops.morphology import portable
from gpushift.ops.morphology.portable import CURVATURE_BITS, MAX_VALUE, Erosion

__all__ = ["CURVATURE_BITS", "MAX_VALUE", "Erosion", "combine_heights", "erode", "find_basins"]

combine_heights = op(portable.combine_heights)
erode = op(portable.erode)
find_basins = op(portable.find_basins)
