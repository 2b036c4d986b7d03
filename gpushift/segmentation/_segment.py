"""The public `segment`."""

import math
from collections.abc import Sequence
from typing import Literal

from gpushift.backend.arrays import as_numpy_view, cast, move_like, namespace
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis
from gpushift.segmentation.options import ColorSpace, parse_options
from gpushift.segmentation.pipeline import segment_scenes
from gpushift.segmentation.planes import parse_image, to_planes
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.scene import ArrayScene

_MAX_PIXELS = 2**31 - 1  # A pixel's index is int32.


@entry_point
def segment(
    image: Array,
    *,
    scale: float = 1.0,
    n_regions: int | None = None,
    min_size: int | Literal["auto"] = "auto",
    mask: Array | None = None,
    spatial_radius: float | Sequence[float] | Literal["auto"] = "auto",
    color_radius: float | Literal["auto"] = "auto",
    color_space: ColorSpace = "auto",
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Segmentation:
    """Divide an image into connected regions.

    The image is mean-shift filtered and cut into small fragments, which then merge by their colour,
    their texture and the edges between them.

    Parameters
    ----------
    image : array
        A photo, a scene of any number of bands, or a volume, of any real type. Each image of a batch
        is segmented by itself.
    scale : float
        Above 1 gives coarser regions, and below 1 finer ones.
    n_regions : int, optional
        The number of regions wanted, in place of `scale`. Warns if it cannot be had.
    min_size : int or "auto"
        The fewest pixels in a region. Only an island cut off by missing pixels, or a whole image, can
        be smaller. The default grows with the image. Below 10, salt-and-pepper noise is not taken out.
    mask : array of bool, optional
        True where a pixel counts. Pixels that are masked or not finite in any channel get -1.
    spatial_radius : float, sequence of float or "auto"
        The filter's radius in pixels, or one for each axis. The default is 7, and 2 for a volume.
    color_radius : float or "auto"
        The filter's radius in colour: for RGB in 8-bit Lab, where the default is 12, and otherwise in
        the image's own units, where the default comes from each band's spread and noise.
    color_space : {"auto", "rgb", "bands"}
        ``"rgb"`` goes through Lab, and ``"bands"`` takes the channels as they are. ``"auto"`` takes 3 or 4
        channels as RGB if they look like a photo.
    ndim : {1, 2, 3}
        How many axes are spatial.
    channel_axis : int, "auto" or None
        Which axis holds the channels. Axes that are neither spatial nor channels are a batch.

    Returns
    -------
    Segmentation
        With `labels`, `count`, `table()`, `mean_image()` and `overlay()`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpushift as gs
    >>> image = np.full((40, 60), 30_000, np.uint16)
    >>> image[10:30, 10:30] += 3
    >>> regions = gs.segment(image)
    >>> regions.count
    2
    >>> regions.table()["area"]
    array([2000,  400])
    """
    original, layout, valid = parse_image(image, mask, ndim, channel_axis)
    options = parse_options(layout, scale, n_regions, min_size, spatial_radius, color_radius, color_space)
    if math.prod(options.shape) > _MAX_PIXELS:
        raise ValueError(f"an image of shape {options.shape} has more than {_MAX_PIXELS:,} pixels")
    array, results = as_numpy_view(original), []
    xp, planes = namespace(array), to_planes(array, layout)
    for k in range(layout.batch_size):  # One at a time, to hold only one image's temporaries.
        own = None if valid is None else valid[k, ...]
        results += segment_scenes([ArrayScene(planes[k, ...], own)], options, stacklevel=4)
    each, counts, parameters = zip(*results, strict=True)
    labels = xp.reshape(each[0] if len(each) == 1 else xp.stack(each), layout.pixel_shape)
    # The caller may reuse the buffer. Copying the view does not wake torch's threads, which would then spin.
    copy = cast(move_like(xp.asarray(array, copy=True), original), original.dtype)
    return Segmentation(move_like(labels, original), counts, parameters[0], copy, layout)
