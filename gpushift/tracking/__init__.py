"""Following targets through video."""

from gpushift.tracking._cam_shift import CamShiftResult, cam_shift, shift_boxes
from gpushift.tracking.classics import CamShiftTracker, KernelTracker
from gpushift.tracking.projection import back_project
from gpushift.tracking.tracker import Tracker
from gpushift.tracking.tracks import Tracks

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
