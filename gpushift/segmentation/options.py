"""The arguments of `segment`, checked. None stands for "auto"."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpushift.core.images import Layout
from gpushift.core.values import as_choice, as_integer, as_number, as_positive, per_axis
from gpushift.segmentation.despeckle import MAX_SPECK_PIXELS
from gpushift.segmentation.filtering import parse_color_radius, parse_spatial_radius
from gpushift.segmentation.planes import pad_to_zyx

ColorSpace = Literal["auto", "rgb", "bands"]
Spacing = float | Sequence[float] | None

_SPATIAL_RADIUS = {1: 7, 2: 7, 3: 2}  # By axes. A window has 225 pixels in an image, and 125 in a volume.


class SegmentOptions(NamedTuple):
    shape: tuple[int, ...]  # Of the spatial axes.
    spacing: tuple[float, ...] | None
    scale: float
    n_regions: int | None
    compactness: float | None
    min_size: int | None  # Of a region.
    radii: tuple[tuple[int, int], ...]  # As in `FilterWindow`.
    color_radius: float | None
    color_space: str

    @property
    def despeckles(self) -> bool:
        """False if the user asked for regions as small as impulsive noise."""
        return self.min_size is None or self.min_size > MAX_SPECK_PIXELS


def parse_options(
    layout: Layout,
    *,
    scale: float = 1.0,
    n_regions: int | None = None,
    has_markers: bool = False,
    compactness: float | Literal["auto"] = "auto",
    min_size: int | Literal["auto"] = "auto",
    spacing: Spacing = None,
    spatial_radius: float | Sequence[float] | Literal["auto"] = "auto",
    color_radius: float | Literal["auto"] = "auto",
    color_space: ColorSpace = "auto",
) -> SegmentOptions:
    shape, sides = layout.spatial_shape, parse_spacing(spacing, layout)
    scale = as_positive(scale, "scale")
    if n_regions is not None:
        n_regions = as_integer(n_regions, "n_regions", 1, math.prod(shape))
        if scale != 1:
            raise ValueError("pass scale or n_regions, not both")
    if has_markers and not (scale == 1 and n_regions is None and is_auto(min_size) and is_auto(compactness)):
        raise ValueError(
            "each marker becomes a region, so scale, n_regions, min_size and compactness do not apply"
        )
    if is_auto(spatial_radius):
        aspect = compute_aspect(sides, len(shape))[-len(shape) :]
        spatial_radius = [round(_SPATIAL_RADIUS[len(shape)] / side) for side in aspect]
    return SegmentOptions(
        shape=shape,
        spacing=sides,
        scale=scale,
        n_regions=n_regions,
        compactness=None if is_auto(compactness) else as_number(compactness, "compactness", 0, 1),
        min_size=None if is_auto(min_size) else as_integer(min_size, "min_size"),
        radii=parse_spatial_radius(spatial_radius, shape),
        color_radius=None if is_auto(color_radius) else parse_color_radius(color_radius),
        color_space=as_choice(color_space, "color_space", ("auto", "rgb", "bands")),
    )


def parse_spacing(spacing: Spacing, layout: Layout) -> tuple[float, ...] | None:
    """Also refuses an empty image."""
    if 0 in layout.shape:
        raise ValueError(f"cannot segment an empty image, of shape {layout.shape}")
    if spacing is None:
        return None
    return tuple(
        as_positive(side, "spacing") for side in per_axis(spacing, "spacing", len(layout.spatial_axes))
    )


def compute_aspect(spacing: tuple[float, ...] | None, axes: int) -> tuple[float, ...]:
    """A voxel's sides along z, y and x, in units of its shortest."""
    spacing = spacing or (1.0,) * axes
    return pad_to_zyx(tuple(side / min(spacing) for side in spacing), 1.0)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
