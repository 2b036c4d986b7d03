"""The mean-shift iteration, and the window sums that one step of it needs."""

from gpushift.backend.dispatch import op
from gpushift.ops.mean_shift import portable
from gpushift.ops.mean_shift.attention import gaussian_means
from gpushift.ops.mean_shift.params import ShiftParams
from gpushift.ops.mean_shift.portable import ShiftResult, iterate_shifts, outer_products

__all__ = [
    "ShiftParams",
    "ShiftResult",
    "gaussian_means",
    "iterate_shifts",
    "outer_products",
    "portable",
    "shift_to_convergence",
    "window_sums",
]

window_sums = op(portable.window_sums)
shift_to_convergence = op(portable.shift_to_convergence)
