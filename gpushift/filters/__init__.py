"""Blur and ranklet filters."""

from gpushift.filters.box import blur, box_blur

__all__ = ["blur", "box_blur"]
