"""An image pyramid in integers, and the strength of the blobs at each of its levels."""

from gpushift.backend.dispatch import op
from gpushift.ops.pyramid import portable
from gpushift.ops.pyramid.portable import RING_RADIUS, halve_shape

__all__ = ["RING_RADIUS", "halve", "halve_shape", "measure_blobs", "upsample"]

halve = op(portable.halve)
measure_blobs = op(portable.measure_blobs)
upsample = op(portable.upsample)
