"""The exact sum of radial kernels, as a logarithm so that it is right far from every point."""

from gpushift.backend.dispatch import op
from gpushift.ops.kernel_sum import portable

log_kernel_sum = op(portable.log_kernel_sum)
