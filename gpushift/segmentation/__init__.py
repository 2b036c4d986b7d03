"""The mean-shift filter, and the segmentation built on it."""

from gpushift.segmentation._segment import segment
from gpushift.segmentation.filtering import mean_shift_filter
from gpushift.segmentation.result import Segmentation

__all__ = ["Segmentation", "mean_shift_filter", "segment"]
