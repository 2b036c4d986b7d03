"""The public `segment`."""

from collections.abc import Sequence
from typing import Literal

from gpushift.backend.arrays import as_numpy_view, cast, contiguous, detach, dtype_name, move_like, namespace
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, Layout
from gpushift.core.values import as_array
from gpushift.segmentation.markers import (
    choose_shift,
    draw_points,
    holds_points,
    number_markers,
    parse_points,
    summarize_markers,
)
from gpushift.segmentation.options import ColorSpace, Spacing, parse_options
from gpushift.segmentation.pipeline import segment_scenes
from gpushift.segmentation.planes import pad_to_zyx, parse_image
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.scene import copy_image, iter_scenes


@entry_point
def segment(
    image: Array,
    *,
    scale: float = 1.0,
    n_regions: int | None = None,
    markers: Array | None = None,
    compactness: float | Literal["auto"] = "auto",
    min_size: int | Literal["auto"] = "auto",
    spacing: Spacing = None,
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
        Above 1 gives coarser regions, and below 1 finer ones. A colour photo's regions grow with its size.
        For other images, and whenever `spacing` is given, the scale is in pixels and noise.
    n_regions : int, optional
        The number of regions wanted, in place of `scale`. Warns if it cannot be had.
    markers : array, optional
        Seeds or scribbles, each of which grows into one region. Either an image of whole numbers in the
        labels' shape, in which the unmarked pixels are 0, or are the negative ones if there are any; or
        points, as (n, ndim) pixel coordinates in the order of the axes. The table gives each region's marker.
    compactness : float or "auto"
        From 0, where regions follow the content alone, to 1 for regular cells. The default is 0 with `scale`.
        With `n_regions` it rises with the count to 0.5, or to 0.09 for a scene.
    min_size : int or "auto"
        The fewest pixels in a region. Only an island cut off by missing pixels, or a whole image, can
        be smaller. Below 10, salt-and-pepper noise is not taken out.
    spacing : float or sequence of float, optional
        The distance between pixels along each spatial axis. Smoothing and gradients follow it, and the
        table is in its units.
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
        With `labels`, `count`, `at()`, `table()`, `polygons()` and pictures.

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
    original, layout, valid = parse_image(image, mask, ndim, channel_axis, pixel_bytes=30)
    options = parse_options(
        layout,
        scale=scale,
        n_regions=n_regions,
        has_markers=markers is not None,
        compactness=compactness,
        min_size=min_size,
        spacing=spacing,
        spatial_radius=spatial_radius,
        color_radius=color_radius,
        color_space=color_space,
    )
    markers, shift = (
        (None, 0) if markers is None else _parse_markers(markers, layout, as_numpy_view(original))
    )
    results = []
    for scene in iter_scenes(original, layout, valid, markers):
        results += segment_scenes([scene], options, stacklevel=4)
    return Segmentation._from_scenes(results, copy_image(original), layout, shift)


def _parse_markers(given: Array, layout: Layout, like: Array) -> tuple[Array, int]:
    """As (batch, z, y, x) on the device of `like`, numbered from 1, and what was added to their values."""
    markers, shape = as_numpy_view(detach(as_array(given, "markers"))), layout.spatial_shape
    if holds_points(markers, layout):
        markers, shift = draw_points(parse_points(markers, shape), (0,) * len(shape), shape), 1
    else:
        if "uint" in dtype_name(markers):  # Torch cannot compare the wider ones.
            markers = cast(markers, namespace(markers).int64)
        shift = choose_shift(*summarize_markers(namespace(markers), markers))  # synchronize
        markers = number_markers(shift, markers)
    xp, zyx = namespace(like), pad_to_zyx(shape, 1)
    markers = xp.reshape(contiguous(move_like(markers, like)), (-1, *zyx))
    return xp.broadcast_to(markers, (layout.batch_size, *zyx)), shift
