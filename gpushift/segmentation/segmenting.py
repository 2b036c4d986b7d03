"""From an image to its regions: the order of the stages."""

import math
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np

from gpushift.backend.arrays import as_numpy_view, contiguous, dtype_name, move_like, namespace
from gpushift.backend.dispatch import accepts_dask
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis
from gpushift.segmentation.coding import encode
from gpushift.segmentation.cues import Plan
from gpushift.segmentation.fragments import Graph, find_fragments, in_levels
from gpushift.segmentation.planes import present_pixels, read_image, to_planes
from gpushift.segmentation.planning import Request, check_request, chosen_parameters, make_plan
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.speckle import despeckled, find_impulses
from gpushift.segmentation.survey import survey

_MAX_PIXELS = 2**31 - 1


@accepts_dask
def segment(
    image: Array,
    *,
    scale: float = 1.0,
    n_regions: int | None = None,
    min_size: int | Literal["auto"] = "auto",
    mask: Array | None = None,
    spatial_radius: float | Sequence[float] | Literal["auto"] = "auto",
    color_radius: float | Literal["auto"] = "auto",
    color_space: Literal["auto", "rgb", "bands"] = "auto",
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Segmentation:
    """Divide an image into connected regions.

    The image is mean-shift filtered and cut into small fragments, which then merge by their colour,
    their texture and the edges between them.

    Parameters
    ----------
    image
        A photo, a scene of any number of bands, or a volume, of any real type. Each image of a batch
        is segmented by itself.
    scale
        Above 1 gives coarser regions, and below 1 finer ones.
    n_regions
        The number of regions wanted, in place of `scale`. Warns if it cannot be had.
    min_size
        The fewest pixels in a region. Only an island cut off by missing pixels, or a whole image, can
        be smaller. The default grows from 20 for a small photo to 64. Below 10, salt-and-pepper noise is
        not taken out.
    mask
        True where a pixel counts. Pixels that are masked or not finite in any channel get -1.
    spatial_radius
        The filter's radius in pixels, or one for each axis. The default is 7, and 2 for a volume.
    color_radius
        The filter's radius in colour: for RGB in 8-bit Lab, where the default is 12, and otherwise in
        the image's own units, where the default comes from each band's spread and noise.
    color_space
        ``"rgb"`` goes through Lab, and ``"bands"`` takes the channels as they are. ``"auto"`` takes 3 or 4
        channels as RGB if they are 8-bit, or if they span much of 0 to 1, 255 or 65,535.
    ndim, channel_axis
        How many axes are space, and which holds the channels.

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
    original, layout, valid = read_image(image, mask, ndim, channel_axis)
    request = check_request(layout, scale, n_regions, min_size, spatial_radius, color_radius, color_space)
    if math.prod(request.shape) > _MAX_PIXELS:
        raise ValueError(f"an image of shape {request.shape} has more than {_MAX_PIXELS:,} pixels")
    array = as_numpy_view(original)
    xp, planes = namespace(array), to_planes(array, layout)
    found = []
    for k in range(layout.batch_size):
        found.append(_segment_one(planes[k, ...], None if valid is None else valid[k, ...], request))
    each, counts, plans = zip(*found, strict=True)
    labels = move_like(
        xp.reshape(each[0] if len(each) == 1 else xp.stack(each), layout.pixel_shape), original
    )
    own = namespace(original).asarray(original, copy=True)  # The caller may reuse the buffer.
    return Segmentation(labels, counts, chosen_parameters(request, plans[0]), own, layout)


def merge_graph(graph: Graph, plan: Plan, request: Request) -> tuple[np.ndarray, int]:
    """A table from each fragment to its region, which ends in -1 for missing pixels, and their count."""
    from gpushift.segmentation.merging import merge  # This loads Numba.

    regions, count = merge(in_levels(graph, plan.coding), request)
    if request.n_regions not in (None, count):
        cause = (
            "missing pixels cut it into that many islands"
            if count > (request.n_regions or 0)
            else f"the others were below min_size={request.min_size}"
        )
        message = f"the image has {count:,} regions, not n_regions={request.n_regions:,}: {cause}"
        warnings.warn(message, stacklevel=5)
    return np.append(regions, np.int32(-1)), count


def _segment_one(planes: Array, valid: Array | None, request: Request) -> tuple[Array, int, Plan | None]:
    xp, everything = namespace(planes), math.prod(request.shape)
    planes = contiguous(planes)
    present = present_pixels(planes, valid)
    pixels = everything if present is None else int(xp.count_nonzero(present))  # synchronize
    if not pixels:
        return xp.reshape(xp.full_like(present, -1, dtype=xp.int32), (-1,)), 0, None
    present = None if pixels == everything else present
    found = survey(planes, present)
    if not request.keeps_specks and (impulses := find_impulses(found)):
        planes = despeckled(planes, present, impulses)
        found = survey(planes, present)
    plan = make_plan(request, found, dtype_name(planes), pixels)
    del found
    planes = encode(planes, present, plan.coding)  # Which frees the copy.
    fragments, graph = find_fragments(planes, present, plan)
    table, count = merge_graph(graph, plan, request)
    return xp.take(move_like(table, fragments), xp.reshape(fragments, (-1,))), count, plan
