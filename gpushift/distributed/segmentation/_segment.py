"""From a Dask array to the scenes that `segment_scenes` takes, and from their labels to the result."""

from typing import Any

import dask.array as da

from gpushift import segmentation
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, image_layout
from gpushift.distributed.arguments import align_mask, as_lazy, with_signature_of
from gpushift.distributed.segmentation.result import LazySegmentation
from gpushift.distributed.segmentation.scene import TiledScene, split_batch
from gpushift.segmentation.options import parse_options
from gpushift.segmentation.pipeline import segment_scenes


@with_signature_of(segmentation.segment)
def segment(
    image: da.Array, mask: Array | None, ndim: int, channel_axis: ChannelAxis, **arguments: Any
) -> LazySegmentation:
    image = as_lazy(image, "image").copy()  # Assigning to the caller's array would change its graph.
    layout = image_layout(image.shape, ndim, channel_axis)
    options = parse_options(layout, **arguments)
    images, mask = split_batch(image, layout), align_mask(mask, image, layout)
    masks = [None] * len(images) if mask is None else split_batch(mask, layout)
    results = segment_scenes([*map(TiledScene, images, masks)], options, stacklevel=5)
    each, counts, parameters = zip(*results, strict=True)
    chunks = tuple(sizes for axis, sizes in enumerate(image.chunks) if axis != layout.channel_axis)
    labels = da.stack(each).reshape(layout.pixel_shape).rechunk(chunks)
    return LazySegmentation(labels, counts, parameters[0], image, layout)
