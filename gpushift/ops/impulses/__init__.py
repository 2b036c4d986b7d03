"""The switching median filter, which removes impulsive noise."""

from gpushift.backend.dispatch import op
from gpushift.ops.impulses import portable

__all__ = ["switch_to_median"]

switch_to_median = op(portable.switch_to_median)
