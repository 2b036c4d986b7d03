"""The user's choices, and the defaults that follow from an image's size and its survey."""

import math
from typing import Any, NamedTuple

from gpushift.core.images import Layout
from gpushift.core.values import as_choice, as_integer, as_positive
from gpushift.ops.components import MAX_CELL_PIXELS, Joining
from gpushift.ops.contrast import LINK_GAIN
from gpushift.ops.mean_shift_filter import MAX_CODE, Window
from gpushift.segmentation.coding import choose_coding
from gpushift.segmentation.cues import RELIEF_ONE, Plan
from gpushift.segmentation.filtering import as_color_radius, window_reach
from gpushift.segmentation.honeycomb import Honeycomb
from gpushift.segmentation.planes import as_volume
from gpushift.segmentation.speckle import MAX_SPECK
from gpushift.segmentation.survey import Survey

_PHOTO_PIXELS = 481 * 321  # The size at which the defaults were chosen.
_SPATIAL_RADIUS = {1: 7, 2: 7, 3: 2}
_CELL_SIDE = {axes: round(MAX_CELL_PIXELS ** (1 / axes)) for axes in (1, 2, 3)}
_FRAGMENT_PIXELS = (4, 20, 64)  # The least, that of a photo, the most.
_SUPERPIXELS = 250  # From this many regions on, they are wanted of like size and shape.
_WALL_LEVELS, _WALL_RELIEF = 20, 0.3  # The edge that the honeycomb's walls then pass for.


class Request(NamedTuple):
    """The user's choices, checked."""

    scale: float
    n_regions: int | None
    min_size: int
    keeps_specks: bool  # Whether they asked for regions as small as impulsive noise.
    reach: tuple[tuple[int, int], ...]
    color_radius: float | None
    color_space: str
    shape: tuple[int, ...]  # Of the spatial axes.

    @property
    def regularity(self) -> float:
        """From 0, where regions follow the content alone, to 1 for superpixels."""
        return min(1, (self.n_regions or 0) / _SUPERPIXELS)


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
        n_regions = as_integer(n_regions, "n_regions", 1, pixels)
        if scale != 1:
            raise ValueError("pass scale or n_regions, not both")
    size = (
        _fragment_pixels(pixels, scale, n_regions) if _is_auto(min_size) else as_integer(min_size, "min_size")
    )
    return Request(
        scale,
        n_regions,
        size,
        size <= MAX_SPECK and not _is_auto(min_size),
        window_reach(_SPATIAL_RADIUS[len(shape)] if _is_auto(spatial_radius) else spatial_radius, shape),
        None if _is_auto(color_radius) else as_color_radius(color_radius),
        as_choice(color_space, "color_space", ("auto", "rgb", "bands")),
        shape,
    )


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def growth(pixels: int) -> float:
    """A larger image holds larger things, and more of them too: regions grow with the root of its area."""
    return math.sqrt(pixels / _PHOTO_PIXELS)


def _fragment_pixels(pixels: int, scale: float, n_regions: int | None) -> int:
    least, usual, most = _FRAGMENT_PIXELS
    size = max(least, min(round(usual * growth(pixels) * min(scale, 1) ** 0.5), most))
    return size if n_regions is None else max(1, min(size, pixels // (8 * n_regions)))


def make_plan(request: Request, found: Survey, dtype: str, pixels: int) -> Plan:
    """`pixels` counts those that are not missing."""
    axes, count = len(request.shape), request.n_regions
    coding = choose_coding(found, dtype, request.color_space, request.color_radius)
    limit = float(round(min(coding.radius, MAX_CODE) ** 2))
    window = Window(request.reach, limit, 5, True, coding.white is not None, (0, 0, 0))

    size = min(request.min_size, _fragment_pixels(math.prod(request.shape), request.scale, count))
    side, level = _CELL_SIDE[axes], LINK_GAIN * coding.unit
    honeycomb, wall_margin = None, round(12 * level)
    if count is not None:  # Even a flat image must have that many fragments.
        size = min(size, pixels // (8 * count))
        while side > 1 and math.prod(min(side, n) for n in request.shape) * count > pixels:
            side //= 2
        step = int(level * max(1, _WALL_LEVELS * request.regularity)) + 1
        relief = round(RELIEF_ONE * _WALL_RELIEF * request.regularity)
        honeycomb = Honeycomb.fitted(as_volume(request.shape, 1), pixels / count, step, relief)
        wall_margin = 0  # The tip of a hexagon that a cell cuts off must not join the next hexagon.
    joining = Joining(int(level), max(size, 1), as_volume((side,) * axes, 1), wall_margin, (0, 0, 0))
    return Plan(axes, coding, window, joining, honeycomb, () if request.keeps_specks else coding.long_tailed)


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
