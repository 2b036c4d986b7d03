"""The steps before and after a normalized convolution: zero the masked values, and divide by the weights."""

from gpushift.backend.dispatch import op
from gpushift.ops.masking import portable
from gpushift.ops.masking.portable import restore_dtype

__all__ = ["divide_by_weights", "restore_dtype", "zero_masked"]

zero_masked = op(portable.zero_masked)
divide_by_weights = op(portable.divide_by_weights)
