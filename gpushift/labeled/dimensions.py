"""Which of a DataArray's dimensions are space, channels and batch."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import xarray as xr

from gpushift.core.images import CHANNEL_NAMES, image_layout
from gpushift.core.values import as_integer

_ROLES = {
    "x": {"x", "lon", "longitude", "easting", "rlon", "col", "column", "width"},
    "y": {"y", "lat", "latitude", "northing", "rlat", "row", "height"},
    "z": {"z"},
    "channel": CHANNEL_NAMES,
    "batch": {"t", "time", "date", "frame", "batch", "sample", "member"},
}


class Dimensions(NamedTuple):
    """`order` has the batch first, and then the others as they came."""

    order: tuple[Hashable, ...]
    space: tuple[Hashable, ...]
    channel: Hashable | None

    @property
    def pixels(self) -> tuple[Hashable, ...]:
        return tuple(name for name in self.order if name != self.channel)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that say the same of an array in this order."""
        channel_axis = None if self.channel is None else self.order.index(self.channel)
        return {"ndim": len(self.space), "channel_axis": channel_axis}


def find_role(array: xr.DataArray, name: Hashable) -> str | None:
    """By the dimension's name, or by its coordinate's `axis` attribute, as the CF conventions have it."""
    axis = array.coords[name].attrs.get("axis") if name in array.coords else None
    if role := {"X": "x", "Y": "y", "T": "batch"}.get(str(axis)):
        return role
    return next((role for role, names in _ROLES.items() if str(name).lower() in names), None)


def is_image(array: xr.DataArray) -> bool:
    return array.ndim > 2 or {find_role(array, name) for name in array.dims} == {"x", "y"}


def find_dimensions(
    array: xr.DataArray, ndim: int | None, channel_axis: Any, widths: Any = None, *, mixes_channels: bool
) -> Dimensions:
    """`widths` names the spatial dimensions if it is a mapping.

    A function that `mixes_channels` must know them from a batch. To the others they are alike.
    """
    roles = {name: find_role(array, name) for name in array.dims}
    chosen = [_find_dimension(array, name) for name in widths] if isinstance(widths, Mapping) else []
    if is_automatic := isinstance(channel_axis, str) and channel_axis == "auto":
        channel = next((name for name in roles if roles[name] == "channel" and name not in chosen), None)
    else:
        channel = None if channel_axis is None else _find_dimension(array, channel_axis)
    others = [name for name in reversed(array.dims) if name != channel]
    seeks_channel = is_automatic and channel is None
    if chosen or {"x", "y"} <= {roles[name] for name in others}:
        ranked = sorted(others, key=lambda name: {"x": 0, "y": 0, "z": 1}.get(roles[name] or "", 2))
        count = (
            2 + ("z" in roles.values()) if ndim is None else as_integer(ndim, "ndim", 1, min(len(others), 3))
        )
        space = chosen or ranked[:count]
        unknown = [name for name in others if name not in space and roles[name] is None]
        if seeks_channel and mixes_channels and unknown:
            raise ValueError(
                f"cannot tell what the dimension {unknown[0]!r} is: pass channel_axis={unknown[0]!r} for "
                "bands, channel_axis=None for a stack, or ndim=3 for a volume"
            )
    else:  # The rule for plain arrays, after the batch has been set aside.
        count = min(2, len(others)) if ndim is None else as_integer(ndim, "ndim", 1, 3)
        rest = [name for name in reversed(others) if roles[name] != "batch"]
        rest = rest if len(rest) >= count else others[::-1]
        layout = image_layout(
            tuple(array.sizes[name] for name in rest), count, "auto" if seeks_channel else None
        )
        space = [rest[axis] for axis in layout.spatial_axes]
        channel = channel if layout.channel_axis is None else rest[layout.channel_axis]
    order = tuple(sorted(array.dims, key=lambda name: name in space or name == channel))
    return Dimensions(order, tuple(name for name in order if name in space), channel)


def _find_dimension(array: xr.DataArray, key: Any) -> Hashable:
    if key in array.dims:
        return key
    if isinstance(key, str):
        raise ValueError(f"there is no dimension {key!r} among {array.dims}")
    return array.dims[as_integer(key, "channel_axis", -array.ndim, array.ndim - 1)]
