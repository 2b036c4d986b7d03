"""Following targets through video."""

from gpushift.tracking.base import Tracks
from gpushift.tracking.tracker import Tracker

__all__ = ["Tracker", "Tracks"]
