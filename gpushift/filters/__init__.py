"""Blur and ranklet filters."""

from gpushift.filters._blur import blur, box_blur
from gpushift.filters.ranks import ranklet, ranklets

__all__ = ["blur", "box_blur", "ranklet", "ranklets"]
