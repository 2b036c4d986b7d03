"""From an image to its regions: the checks, the defaults, and the order of the stages."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gpushift.backend.arrays import contiguous, dtype_name, moved_like, namespace, unwrapped
from gpushift.backend.dispatch import accepts_dask
from gpushift.backend.libraries import Array
from gpushift.inputs.images import ChannelAxis, Layout
from gpushift.inputs.values import as_choice, as_positive, as_whole
from gpushift.ops.components import Joining
from gpushift.ops.contrast import LINK_GAIN
from gpushift.ops.joint_shift import LARGEST_CODE, Window
from gpushift.segmentation.coding import choose_coding, encode
from gpushift.segmentation.filtering import as_color_radius, window_reach
from gpushift.segmentation.fragments import Graph, Plan, find_fragments, in_levels
from gpushift.segmentation.planes import as_volume, present_pixels, read_image, to_planes
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.survey import Survey, survey

_MOST_PIXELS = 2**31 - 1
_PHOTO_PIXELS = 481 * 321  # The size at which the defaults were chosen.
_THRESHOLD = 23_000.0
_SPATIAL_RADIUS = {1: 7, 2: 7, 3: 2}
_CELL_SIDE = {1: 4096, 2: 64, 3: 16}
_FRAGMENT_PIXELS = (4, 20, 64)  # The least, that of a photo, the most.


class Request(NamedTuple):
    """The user's choices, checked."""

    scale: float
    n_regions: int | None
    min_size: int
    reach: tuple[tuple[int, int], ...]
    color_radius: float | None
    color_space: str
    shape: tuple[int, ...]  # Of the spatial axes.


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
        be smaller. The default grows from 20 for a small photo to 64.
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
    if math.prod(request.shape) > _MOST_PIXELS:
        raise ValueError(f"an image of shape {request.shape} has more than {_MOST_PIXELS:,} pixels")
    array = unwrapped(original)
    xp, planes = namespace(array), to_planes(array, layout)
    found = []
    for k in range(layout.batch_size):
        found.append(_segment_one(planes[k, ...], None if valid is None else valid[k, ...], request))
    each, counts, plans = zip(*found, strict=True)
    labels = moved_like(
        xp.reshape(each[0] if len(each) == 1 else xp.stack(each), layout.pixel_shape), original
    )
    return Segmentation(labels, counts, chosen_parameters(request, plans[0]), original, layout)


def check_request(
    layout: Layout,
    scale: Any,
    n_regions: Any,
    min_size: Any,
    spatial_radius: Any,
    color_radius: Any,
    color_space: Any,
) -> Request:
    if 0 in layout.shape:
        raise ValueError(f"cannot segment an empty image, of shape {layout.shape}")
    shape, scale = layout.spatial_shape, as_positive(scale, "scale")
    pixels = math.prod(shape)
    if n_regions is not None:
        n_regions = as_whole(n_regions, "n_regions", 1, pixels)
        if scale != 1:
            raise ValueError("pass scale or n_regions, not both")
    if _is_auto(min_size):
        min_size = _fragment_pixels(pixels, scale, n_regions)
    return Request(
        scale,
        n_regions,
        as_whole(min_size, "min_size"),
        window_reach(_SPATIAL_RADIUS[len(shape)] if _is_auto(spatial_radius) else spatial_radius, shape),
        None if _is_auto(color_radius) else as_color_radius(color_radius),
        as_choice(color_space, "color_space", ("auto", "rgb", "bands")),
        shape,
    )


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _growth(pixels: int) -> float:
    """A larger image holds larger things, and more of them too: regions grow with the root of its area."""
    return math.sqrt(pixels / _PHOTO_PIXELS)


def _fragment_pixels(pixels: int, scale: float, n_regions: int | None) -> int:
    least, usual, most = _FRAGMENT_PIXELS
    size = max(least, min(round(usual * _growth(pixels) * min(scale, 1) ** 0.5), most))
    return size if n_regions is None else max(1, min(size, pixels // (8 * n_regions)))


def make_plan(request: Request, found: Survey, dtype: str, pixels: int) -> Plan:
    """`pixels` counts those that are not missing."""
    axes = len(request.shape)
    coding = choose_coding(found, dtype, request.color_space, request.color_radius)
    limit = float(round(min(coding.radius, LARGEST_CODE) ** 2))
    window = Window(request.reach, limit, 5, True, coding.white is not None, (0, 0, 0))

    size = min(request.min_size, _fragment_pixels(math.prod(request.shape), request.scale, request.n_regions))
    side = _CELL_SIDE[axes]
    if request.n_regions is not None:  # Even a flat image must have that many fragments.
        size = min(size, pixels // (8 * request.n_regions))
        while side > 1 and math.prod(min(side, n) for n in request.shape) * request.n_regions > pixels:
            side //= 2
    level = LINK_GAIN * coding.unit
    joining = Joining(int(level), max(size, 1), as_volume((side,) * axes, 1), round(12 * level), (0, 0, 0))
    return Plan(axes, coding, window, joining)


def merge_graph(graph: Graph, plan: Plan, request: Request) -> tuple[np.ndarray, int]:
    """A table from each fragment to its region, which ends in -1 for missing pixels, and their count."""
    from gpushift.ops.merge.cpu_costs import SIZE_EXPONENT  # These load Numba.
    from gpushift.segmentation.merging import merge

    threshold = _THRESHOLD * request.scale * _growth(math.prod(request.shape)) ** SIZE_EXPONENT
    regions, count = merge(
        in_levels(graph, plan.coding),
        threshold=threshold,
        n_regions=request.n_regions,
        min_size=request.min_size,
    )
    if request.n_regions not in (None, count):
        cause = (
            "missing pixels cut it into that many islands"
            if count > (request.n_regions or 0)
            else f"the others were below min_size={request.min_size}"
        )
        message = f"the image has {count:,} regions, not n_regions={request.n_regions:,}: {cause}"
        warnings.warn(message, stacklevel=5)
    return np.append(regions, np.int32(-1)), count


def chosen_parameters(request: Request, plan: Plan | None) -> dict[str, Any]:
    """What "auto" came to. An image with no pixel present has no plan."""
    radii = tuple(sum(pair) / 2 for pair in request.reach[-len(request.shape) :])
    chosen: dict[str, Any] = {"min_size": request.min_size, "spatial_radius": radii}
    if plan is None:
        return chosen
    radius = math.sqrt(plan.window.limit)
    if plan.coding.white is not None:
        return chosen | {"color_space": "rgb", "color_radius": (radius,) * 3}
    return chosen | {
        "color_space": "bands",
        "color_radius": tuple(radius * b.step for b in plan.coding.bands),
    }


def _segment_one(planes: Array, valid: Array | None, request: Request) -> tuple[Array, int, Plan | None]:
    xp, everything = namespace(planes), math.prod(request.shape)
    planes = contiguous(planes)
    present = present_pixels(planes, valid)
    pixels = everything if present is None else int(xp.count_nonzero(present))  # synchronize
    if not pixels:
        return xp.reshape(xp.full_like(present, -1, dtype=xp.int32), (-1,)), 0, None
    present = None if pixels == everything else present
    plan = make_plan(request, survey(planes, present), dtype_name(planes), pixels)
    planes = encode(planes, present, plan.coding)  # Which frees the copy.
    fragments, graph = find_fragments(planes, present, plan)
    table, count = merge_graph(graph, plan, request)
    return xp.take(moved_like(table, fragments), xp.reshape(fragments, (-1,))), count, plan
