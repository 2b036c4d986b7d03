"""A short symmetric filter along two adjacent axes, in one pass over memory."""

from gpushift.backend.dispatch import op
from gpushift.ops.stencil import portable
from gpushift.ops.stencil.portable import MAX_REACH, Stencil

__all__ = ["MAX_REACH", "Stencil", "apply_stencil"]

apply_stencil = op(portable.apply_stencil)
