"""Mean shift of whole-pixel windows on a map of weights."""

from gpushift.backend.dispatch import op
from gpushift.ops.cam_shift import geometry, portable
from gpushift.ops.cam_shift.geometry import fit_ellipse

shift_windows = op(portable.shift_windows)
sum_moments = op(portable.sum_moments)
clip_windows = op(geometry.clip_windows)
pad_windows = op(geometry.pad_windows)
fit_windows = op(geometry.fit_windows)

__all__ = ["clip_windows", "fit_ellipse", "fit_windows", "pad_windows", "shift_windows", "sum_moments"]
