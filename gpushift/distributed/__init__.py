"""The public functions on Dask arrays. They send their calls here, so nobody needs to import this."""

from gpushift.distributed.filters import blur, box_blur, mean_shift_filter, ranklets
from gpushift.distributed.segmentation import segment

__all__ = ["blur", "box_blur", "mean_shift_filter", "ranklets", "segment"]
