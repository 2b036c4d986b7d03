"""Mean shift of whole-pixel windows on a map of weights."""

from gpushift.backend.dispatch import op
from gpushift.ops.cam_shift import geometry, portable

climb = op(portable.climb)
moments = op(portable.moments)
cut = op(geometry.cut)
widen = op(geometry.widen)
refit = op(geometry.refit)
