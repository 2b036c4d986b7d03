"""The public `segment_objects`."""

from typing import Literal

from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis
from gpushift.segmentation.objects.pipeline import Polarity, find_objects, parse_object_options
from gpushift.segmentation.options import Spacing
from gpushift.segmentation.planes import parse_image
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.scene import copy_image, iter_scenes


@entry_point
def segment_objects(
    image: Array,
    diameter: float | Literal["auto"] = "auto",
    *,
    spacing: Spacing = None,
    polarity: Polarity = "auto",
    channel: int | None = None,
    mask: Array | None = None,
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Segmentation:
    """Find separate objects on a background, such as nuclei, grains or colonies, and split those that touch.

    Each pixel of the foreground climbs to a mode of its depth and brightness, and modes that hardly stand
    above their saddles merge.

    Parameters
    ----------
    image : array
        An image or a volume of any real type. Each image of a batch is segmented by itself.
    diameter : float or "auto"
        That of a typical object, in pixels or in the units of `spacing`. Objects from about 0.4 to 2 times
        as wide are found. The default is estimated from the image.
    spacing : float or sequence of float, optional
        The distance between pixels along each spatial axis. The table is then in its units.
    polarity : {"auto", "bright", "dark"}
        Whether the objects are brighter or darker than the background.
    channel : int, optional
        The channel that shows the objects. The default is the sum of all. The table measures every channel.
    mask : array of bool, optional
        True where a pixel counts. Pixels that are masked or not finite in any channel get -1.
    ndim : {1, 2, 3}
        How many axes are spatial.
    channel_axis : int, "auto" or None
        Which axis holds the channels. Axes that are neither spatial nor channels are a batch.

    Returns
    -------
    Segmentation
        Its labels are -1 in the background, and its `parameters` have the diameter and the polarity.

    Examples
    --------
    >>> import numpy as np
    >>> import gpushift as gs
    >>> y, x = np.indices((60, 80))
    >>> touching = np.minimum(np.hypot(y - 30, x - 31), np.hypot(y - 30, x - 48)) < 10
    >>> gs.segment_objects(touching).count
    2
    """
    original, layout, valid = parse_image(image, mask, ndim, channel_axis, pixel_bytes=18)
    options = parse_object_options(layout, diameter, spacing, polarity, channel)
    results = [
        each for scene in iter_scenes(original, layout, valid) for each in find_objects([scene], options)
    ]
    return Segmentation._from_scenes(results, copy_image(original), layout)
