"""Following targets through video."""

from gpushift.tracking.base import Tracks
from gpushift.tracking.classics import CamShiftTracker, KernelTracker
from gpushift.tracking.projection import back_project
from gpushift.tracking.tracker import Tracker
from gpushift.tracking.windows import CamShiftResult, cam_shift, shift_boxes

__all__ = [
    "CamShiftResult",
    "CamShiftTracker",
    "KernelTracker",
    "Tracker",
    "Tracks",
    "back_project",
    "cam_shift",
    "shift_boxes",
]
