"""A banded matrix applied along one axis: convolution, striding and resampling are all of this form."""

from gpushift.backend.dispatch import op
from gpushift.ops.banded import portable

apply_band = op(portable.apply_band)
