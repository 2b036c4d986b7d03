"""`segment` on Dask arrays: fragments tile by tile, one merge of their graph, and lazy labels."""

from gpushift.distributed.segmentation._segment import segment

__all__ = ["segment"]
