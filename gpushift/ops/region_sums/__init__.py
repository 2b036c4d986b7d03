"""Sums over the regions of a label image, and along the borders between them."""

from gpushift.backend.dispatch import op
from gpushift.ops.region_sums import portable
from gpushift.ops.region_sums.portable import border_ends, border_key

__all__ = ["border_ends", "border_key", "border_sums", "region_sums"]

border_sums = op(portable.border_sums)
region_sums = op(portable.region_sums)
