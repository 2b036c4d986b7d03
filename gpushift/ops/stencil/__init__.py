"""A few symmetric taps along two neighbouring axes, in one trip through memory."""

from gpushift.backend.dispatch import op
from gpushift.ops.stencil import portable
from gpushift.ops.stencil.portable import MAX_REACH, Stencil

__all__ = ["MAX_REACH", "Stencil", "apply_stencil"]

apply_stencil = op(portable.apply_stencil)
