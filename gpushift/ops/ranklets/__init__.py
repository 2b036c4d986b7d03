"""Dense ranklets: rank sums between the halves of every square window."""

from gpushift.backend.dispatch import op
from gpushift.ops.ranklets import portable

rank_windows = op(portable.rank_windows)
