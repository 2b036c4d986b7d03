"""Mean shift of whole-pixel windows on a map of weights."""

from gpushift.backend.dispatch import op
from gpushift.ops.windows import portable

climb = op(portable.climb)
moments = op(portable.moments)
