"""The mean-shift filter, the segmentation built on it, and that of separate objects."""

from gpushift.segmentation._segment import segment
from gpushift.segmentation._segment_objects import segment_objects
from gpushift.segmentation.filtering import mean_shift_filter
from gpushift.segmentation.result import Segmentation

__all__ = ["Segmentation", "mean_shift_filter", "segment", "segment_objects"]
