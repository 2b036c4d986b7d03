"""Mapping bands of any range to small integers."""

from gpushift.backend.dispatch import op
from gpushift.ops.quantize import portable

__all__ = ["quantize_bands"]

quantize_bands = op(portable.quantize_bands)
