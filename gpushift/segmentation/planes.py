"""Images as the segmentation ops take them: planes of (batch, channels, z, y, x)."""

import math
from typing import TypeVar

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    contiguous,
    detach,
    dtype_name,
    is_floating,
    namespace,
    reshape,
    working_float,
)
from gpushift.backend.libraries import Array
from gpushift.backend.memory import require_memory
from gpushift.core.images import ChannelAxis, Layout, image_layout, valid_values
from gpushift.core.values import as_array

_Value = TypeVar("_Value")


def parse_image(
    given: Array,
    mask: Array | None,
    ndim: int,
    channel_axis: ChannelAxis,
    pixel_bytes: int = 0,
    max_pixels: float = 2**31 - 1,
) -> tuple[Array, Layout, Array | None]:
    """The user's image as an array, its layout, and its unmasked pixels as (batch, z, y, x), or None.

    `pixel_bytes` is the least memory that the job takes for each pixel of one image. The default
    `max_pixels` lets a pixel's index be int32.
    """
    array = detach(as_array(given, "image"))
    layout = image_layout(array.shape, ndim, channel_axis)
    if (pixels := math.prod(layout.spatial_shape)) > max_pixels:
        raise ValueError(f"an image of shape {layout.spatial_shape} has more than {max_pixels:,} pixels")
    require_memory(pixel_bytes * pixels, array, f"an image of shape {layout.shape}")
    valid = valid_values(given, mask, layout, array)
    if valid is not None:
        valid = as_numpy_view(valid)
        xp = namespace(valid)
        valid = contiguous(xp.all(to_planes(xp.broadcast_to(valid, layout.shape), layout), axis=1))
    return array, layout, valid


def pad_to_zyx(per_axis: tuple[_Value, ...], filler: _Value) -> tuple[_Value, ...]:
    """Values for the spatial axes, as values for z, y and x."""
    return (filler,) * (3 - len(per_axis)) + per_axis


def to_planes(image: Array, layout: Layout) -> Array:
    """A view where strides allow."""
    shape = (layout.batch_size, *pad_to_zyx(layout.spatial_shape, 1), layout.channels)
    return namespace(image).permute_dims(reshape(layout.to_stack(image), shape), (0, 4, 1, 2, 3))


def from_planes(planes: Array, layout: Layout) -> Array:
    stack = namespace(planes).permute_dims(planes, (0, 2, 3, 4, 1))
    return contiguous(layout.from_stack(stack))


def find_present(planes: Array, valid: Array | None) -> Array | None:
    """Where (channels, ...) planes are unmasked and finite. None for integers without a mask."""
    xp = namespace(planes)
    for plane in xp.unstack(planes) if is_floating(planes) else ():
        valid = xp.isfinite(plane) if valid is None else valid & xp.isfinite(plane)
    return None if valid is None else contiguous(valid)


def as_comparable(plane: Array) -> Array:
    """As uint8 or floats, since torch cannot compare wider unsigned integers."""
    return plane if dtype_name(plane) == "uint8" else cast(plane, working_float(plane))
