"""The mean-shift iteration, and the window sums that one step of it needs."""

from gpushift.backend.dispatch import op
from gpushift.ops.mean_shift import portable

window_sums = op(portable.window_sums)
climb = op(portable.climb)
