"""Images as the segmentation ops take them: (batch, channels, z, y, x)."""

from typing import Any

from gpushift.backend.arrays import contiguous, detached, is_floating, namespace, unwrapped
from gpushift.backend.libraries import Array
from gpushift.inputs.images import ChannelAxis, Layout, image_layout, valid_values
from gpushift.inputs.values import as_array


def read_image(given: Any, mask: Any, ndim: int, channel_axis: ChannelAxis) -> tuple[Array, Layout, Array]:
    """The user's image as an array, its layout, and its unmasked pixels as (batch, z, y, x), or None."""
    array = detached(as_array(given, "image"))
    layout = image_layout(array.shape, ndim, channel_axis)
    valid = valid_values(given, mask, layout, array)
    if valid is not None:
        valid = unwrapped(valid)
        xp = namespace(valid)
        valid = contiguous(xp.all(to_planes(xp.broadcast_to(valid, layout.shape), layout), axis=1))
    return array, layout, valid


def as_volume(per_axis: tuple[Any, ...], filler: Any) -> tuple[Any, ...]:
    """Values for the spatial axes, as values for z, y and x."""
    return (filler,) * (3 - len(per_axis)) + per_axis


def to_planes(image: Array, layout: Layout) -> Array:
    """A view where strides allow."""
    xp = namespace(image)
    shape = (layout.batch_size, layout.channels, *as_volume(layout.spatial_shape, 1))
    return xp.reshape(xp.moveaxis(layout.stacked(image), -1, 1), shape)


def from_planes(planes: Array, layout: Layout) -> Array:
    xp = namespace(planes)
    stack = xp.reshape(planes, (layout.batch_size, layout.channels, *layout.spatial_shape))
    if layout.channel_axis == len(layout.shape) - 1 and 0 < layout.channels <= 4:
        stack = xp.stack(xp.unstack(stack, axis=1), axis=-1)  # Much faster than copying the view below.
    else:
        stack = xp.moveaxis(stack, 1, -1)
    return contiguous(layout.unstacked(stack))


def present_pixels(planes: Array, valid: Array | None) -> Array | None:
    """Where (channels, ...) planes are unmasked and finite, or None if their type says everywhere."""
    xp = namespace(planes)
    for plane in xp.unstack(planes) if is_floating(planes) else ():
        valid = xp.isfinite(plane) if valid is None else valid & xp.isfinite(plane)
    return None if valid is None else contiguous(valid)
