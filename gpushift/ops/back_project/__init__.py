"""Looking up each pixel's colour in a histogram."""

from gpushift.backend.dispatch import op
from gpushift.ops.back_project import portable

back_project = op(portable.back_project)
