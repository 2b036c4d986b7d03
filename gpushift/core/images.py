"""How every function reads an image's axes and its mask."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array_like, as_integer, get_mask

ChannelAxis: TypeAlias = int | Literal["auto"] | None

CHANNEL_NAMES = {"c", "channel", "channels", "band", "bands", "rgb", "rgba", "wavelength", "variable"}
FILL_ATTRIBUTES = (
    "_FillValue",
    "missing_value",
    "nodata",
    "nodatavals",
)  # Of the CF conventions and rasterio.

_MAX_AUTO_CHANNELS = 4  # RGBA. A longer axis could as well be space or a batch.


class Layout(NamedTuple):
    """An image's spatial axes and its channel axis. The other axes are a batch."""

    shape: tuple[int, ...]
    spatial_axes: tuple[int, ...]
    channel_axis: int | None

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.spatial_axes)

    @property
    def pixel_shape(self) -> tuple[int, ...]:
        """The shape without the channel axis: that of a mask or a label image."""
        return tuple(length for axis, length in enumerate(self.shape) if axis != self.channel_axis)

    @property
    def batch_size(self) -> int:
        return math.prod(self.pixel_shape[: -len(self.spatial_axes)])

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    def to_stack(self, image: Array) -> Array:
        """The image as (batch, *spatial, channels), a view where strides allow."""
        xp = namespace(image)
        if self.channel_axis is not None:
            image = xp.moveaxis(image, self.channel_axis, -1)
        return xp.reshape(image, (self.batch_size, *self.spatial_shape, self.channels))

    def from_stack(self, stack: Array) -> Array:
        """The inverse of `to_stack`."""
        xp = namespace(stack)
        if self.channel_axis is None:
            return xp.reshape(stack, self.shape)
        return xp.moveaxis(xp.reshape(stack, (*self.pixel_shape, self.channels)), -1, self.channel_axis)


def image_layout(shape: tuple[int, ...], ndim: int = 2, channel_axis: ChannelAxis = "auto") -> Layout:
    """Take the last `ndim` axes, skipping the channel axis, as space. A 1-D array is a signal."""
    shape, rank = tuple(shape), len(shape)
    ndim = as_integer(ndim, "ndim", 1, 3)
    if rank == 1 and ndim == 2:
        ndim = 1
    if channel_axis == "auto":
        channel_axis = _find_channel_axis(shape, ndim)
    elif channel_axis is not None:
        channel_axis = as_integer(channel_axis, "channel_axis", -rank, rank - 1) % rank
    others = tuple(axis for axis in range(rank) if axis != channel_axis)
    if len(others) < ndim:
        besides = "" if channel_axis is None else " besides its channel axis"
        raise ValueError(f"an image of shape {shape} has fewer than ndim={ndim} axes{besides}")
    return Layout(shape, others[-ndim:], channel_axis)


def _find_channel_axis(shape: tuple[int, ...], ndim: int) -> int | None:
    if len(shape) <= ndim:
        return None
    last, before = len(shape) - 1, len(shape) - 1 - ndim
    # Feature maps such as (8, 64, 4, 4) end in a short axis that is no channel axis.
    if (
        ndim > 1
        and before > 0
        and shape[last] <= _MAX_AUTO_CHANNELS
        and 0 < min(shape[before:last]) <= _MAX_AUTO_CHANNELS
    ):
        raise ValueError(
            f"the shape {shape} can be read two ways: pass channel_axis={before} if the channels come "
            "before the spatial axes, or channel_axis=-1 if they come last"
        )
    for axis in (last, before):
        if shape[axis] <= _MAX_AUTO_CHANNELS:
            return axis
    raise ValueError(
        f"cannot tell what the axes of shape {shape} are: pass channel_axis=-1 (or its place) for bands, "
        "channel_axis=None for a stack, or ndim=3 for a volume"
    )


def valid_values(given: Any, mask: Any, layout: Layout, like: Array) -> Array | None:
    """Which values count, as booleans that broadcast against the image, or None if all do.

    `given` is the image as the user passed it, perhaps a masked array. `mask` is true where a pixel
    counts, and has the image's shape, that shape without channels, or the spatial shape.
    """
    xp, valid = namespace(like), None
    if mask is not None:
        valid = cast(as_array_like(mask, "mask", like), xp.bool)
        shape = tuple(valid.shape)
        if shape == layout.pixel_shape and layout.channel_axis is not None:
            valid = xp.expand_dims(valid, axis=layout.channel_axis)
        elif shape == layout.spatial_shape:
            spread = [n if axis in layout.spatial_axes else 1 for axis, n in enumerate(layout.shape)]
            valid = xp.reshape(valid, tuple(spread))
        elif len(shape) != len(layout.shape) or any(
            have not in (1, want) for have, want in zip(shape, layout.shape, strict=True)
        ):
            raise ValueError(
                f"mask has shape {shape}, but the image's pixels have shape {layout.pixel_shape}"
            )
    if (missing := get_mask(given)) is not None:
        valid = ~missing if valid is None else valid & ~missing
    return valid


def find_fill_values(attrs: Mapping[Any, Any], dtype: np.dtype) -> list[Any]:
    """The values that attributes declare missing, but for NaN and those that the type cannot hold."""
    given = [fill for key in FILL_ATTRIBUTES for fill in np.ravel(attrs.get(key, ())).tolist()]
    with np.errstate(all="ignore"):
        pairs = [(fill, np.array(fill).astype(dtype)[()]) for fill in given if isinstance(fill, Real)]
    held = (value for fill, value in pairs if value == fill or (dtype.kind == "f" and np.isfinite(value)))
    return list(dict.fromkeys(held))
