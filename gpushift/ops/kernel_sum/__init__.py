"""The exact sum of radial kernels, as a logarithm so that it is right far from every point."""

from gpushift.backend.dispatch import op
from gpushift.ops.kernel_sum import portable
from gpushift.ops.kernel_sum.portable import log_sum_exp, safe_log

__all__ = ["log_kernel_sum", "log_sum_exp", "portable", "safe_log"]

log_kernel_sum = op(portable.log_kernel_sum)
