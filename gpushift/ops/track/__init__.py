"""One step of the tracker, for all targets at once. recipe.py describes the method."""

from gpushift.backend.dispatch import op
from gpushift.ops.track import portable

start = op(portable.start)
advance = op(portable.advance)
