"""Dense ranklets: rank sums between the halves of every square window."""

from gpushift.backend.dispatch import op
from gpushift.ops.ranklets import portable
from gpushift.ops.ranklets.portable import as_comparable, propagate_nan

__all__ = ["as_comparable", "compute_ranklets", "propagate_nan"]

compute_ranklets = op(portable.compute_ranklets)
