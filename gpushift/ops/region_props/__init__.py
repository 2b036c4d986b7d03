"""The shapes of the regions of a label image, and the spread of their values."""

from gpushift.backend.dispatch import op
from gpushift.ops.region_props import portable
from gpushift.ops.region_props.portable import ENDS, PRODUCTS

__all__ = ["ENDS", "PRODUCTS", "measure_shapes", "measure_values"]

measure_shapes = op(portable.measure_shapes)
measure_values = op(portable.measure_values)
