"""Segmentation of Dask arrays: fragments tile by tile, one merge of their graph, and lazy labels."""

from gpushift.distributed.segmentation._segment import segment, segment_objects

__all__ = ["segment", "segment_objects"]
