"""The two ends of a weighted mean: dropping the values that do not count, and dividing by the weights."""

from gpushift.backend.dispatch import op
from gpushift.ops.masking import portable

counted = op(portable.counted)
quotient = op(portable.quotient)
