"""Points in the coordinates in which a density is estimated: asinh along some axes, and then a shear."""

from gpushift.backend.dispatch import op
from gpushift.ops.transform import portable
from gpushift.ops.transform.portable import Shear, TransformParams

__all__ = ["Shear", "TransformParams", "portable", "transform_points"]

transform_points = op(portable.transform_points)
