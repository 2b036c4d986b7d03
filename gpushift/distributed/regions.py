"""What `segment` returns for a Dask array."""

from gpushift.segmentation.result import Segmentation


class LazySegmentation(Segmentation):
    """A `Segmentation` whose labels, mean image and overlay are Dask arrays."""
