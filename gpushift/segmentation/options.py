"""The arguments of `segment`, checked, with the defaults that follow from the image's shape alone."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gpushift.core.images import Layout
from gpushift.core.values import as_choice, as_integer, as_positive
from gpushift.segmentation.despeckle import MAX_SPECK_PIXELS
from gpushift.segmentation.filtering import parse_color_radius, parse_spatial_radius

ColorSpace = Literal["auto", "rgb", "bands"]

MIN_FRAGMENTS_PER_REGION = 8  # With `n_regions`, so that the merge has borders to choose from.

_REFERENCE_PIXELS = 481 * 321  # A photo of BSDS500, on which the defaults were chosen.
_SPATIAL_RADIUS = {1: 7, 2: 7, 3: 2}  # By axes. A window has 225 pixels in an image, and 125 in a volume.
_REFERENCE_FRAGMENT_SIZE = 20
_MIN_FRAGMENT_SIZE = 4  # Smaller ones have no texture to compare.
_MAX_FRAGMENT_SIZE = 64  # Larger ones would swallow small objects.
_SUPERPIXEL_COUNT = 250  # Users who ask for this many regions want superpixels, of like size and shape.


class SegmentOptions(NamedTuple):
    shape: tuple[int, ...]  # Of the spatial axes.
    scale: float
    n_regions: int | None
    min_size: int  # Of a region.
    fragment_size: int  # Smaller fragments are absorbed by a neighbor.
    despeckles: bool  # False if the user asked for regions as small as impulsive noise.
    radii: tuple[tuple[int, int], ...]  # As in `FilterWindow`.
    color_radius: float | None
    color_space: str

    @property
    def compactness(self) -> float:
        """From 0, where regions follow the content alone, to 1 for superpixels."""
        return min(1, (self.n_regions or 0) / _SUPERPIXEL_COUNT)


def parse_options(
    layout: Layout,
    scale: float,
    n_regions: int | None,
    min_size: int | Literal["auto"],
    spatial_radius: float | Sequence[float] | Literal["auto"],
    color_radius: float | Literal["auto"],
    color_space: ColorSpace,
) -> SegmentOptions:
    if 0 in layout.shape:
        raise ValueError(f"cannot segment an empty image, of shape {layout.shape}")
    shape, scale = layout.spatial_shape, as_positive(scale, "scale")
    if n_regions is not None:
        n_regions = as_integer(n_regions, "n_regions", 1, math.prod(shape))
        if scale != 1:
            raise ValueError("pass scale or n_regions, not both")
    fragment_size = _choose_fragment_size(shape, scale, n_regions)
    size = fragment_size if _is_auto(min_size) else as_integer(min_size, "min_size")
    radius = _SPATIAL_RADIUS[len(shape)] if _is_auto(spatial_radius) else spatial_radius
    return SegmentOptions(
        shape=shape,
        scale=scale,
        n_regions=n_regions,
        min_size=size,
        fragment_size=min(size, fragment_size),
        despeckles=_is_auto(min_size) or size > MAX_SPECK_PIXELS,
        radii=parse_spatial_radius(radius, shape),
        color_radius=None if _is_auto(color_radius) else parse_color_radius(color_radius),
        color_space=as_choice(color_space, "color_space", ("auto", "rgb", "bands")),
    )


def compute_extent_factor(shape: tuple[int, ...]) -> float:
    """How much larger regions are than in the reference photo.

    A larger image holds both larger objects and more of them, so their area grows as the root of its own.
    """
    return math.sqrt(math.prod(shape) / _REFERENCE_PIXELS)


def _choose_fragment_size(shape: tuple[int, ...], scale: float, n_regions: int | None) -> int:
    size = round(_REFERENCE_FRAGMENT_SIZE * compute_extent_factor(shape) * min(scale, 1) ** 0.5)
    size = max(_MIN_FRAGMENT_SIZE, min(size, _MAX_FRAGMENT_SIZE))
    if n_regions is None:
        return size
    return max(1, min(size, math.prod(shape) // (MIN_FRAGMENTS_PER_REGION * n_regions)))


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
