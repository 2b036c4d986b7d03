"""What a DataArray has besides its values, and how results take that on."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from gpushift.backend.libraries import Array
from gpushift.core.images import FILL_ATTRIBUTES
from gpushift.labeled.dimensions import Dimensions, find_role
from gpushift.storage.state import State

# These describe the values, and would be false of labels or responses.
_VALUE_ATTRIBUTES = {
    *FILL_ATTRIBUTES,
    *("scale_factor", "add_offset", "scales", "offsets", "units", "long_name", "standard_name"),
    *("valid_range", "valid_min", "valid_max", "actual_range"),
}
_MAX_UNEVENNESS = 0.01  # Of a step. Coordinates are often stored in float32.


@dataclass(frozen=True)
class ImageLabels:
    template: xr.DataArray  # Its values take no memory.
    dimensions: Dimensions

    @classmethod
    def from_array(cls, array: xr.DataArray, dimensions: Dimensions) -> Self:
        return cls(array.copy(deep=False, data=np.broadcast_to(False, array.shape)), dimensions)

    def strip(self, array: xr.DataArray) -> Array:
        return array.variable.transpose(*self.dimensions.order).data

    def align(self, value: Any, name: str) -> xr.Variable:
        """A mask or the like with the image's dimensions, in which those that it lacks have one entry."""
        order = self.dimensions.order
        if isinstance(value, xr.DataArray):
            if not set(value.dims) <= set(order):
                raise ValueError(f"{name} has the dimensions {value.dims}, but the image has {order}")
            try:
                xr.align(self.template, value, join="exact", copy=False)
            except ValueError as error:
                raise ValueError(f"{name} is not on the image's grid: {error}") from None
            return value.variable.set_dims(order)
        sizes, shape = self.template.sizes, np.shape(value)
        pixels = [each for each in sizes if each != self.dimensions.channel]
        for names in (pixels, self.dimensions.space, list(sizes)):
            if len(names) == len(shape) and all(
                n in (1, sizes[each]) for each, n in zip(names, shape, strict=True)
            ):
                return xr.Variable(names, value).set_dims(order)
        raise ValueError(f"{name} has shape {shape}, but the image's dimensions are {dict(sizes)}")

    def match_bands(self, array: xr.DataArray) -> xr.DataArray:
        """Another image's bands in this one's order, if both have them by name."""
        channel = self.dimensions.channel
        if channel not in self.template.coords or channel not in array.indexes:
            return array
        wanted = self.template[channel].values
        if absent := [name for name in wanted.tolist() if name not in array.indexes[channel]]:
            raise ValueError(f"the image must have the {channel} {absent[0]!r}, like the data")
        return array.sel({channel: wanted})

    def label_image(self, values: Array) -> xr.DataArray:
        """Values of the image's own quantity."""
        ordered = xr.Variable(self.dimensions.order, values).transpose(*self.template.dims)
        return self.template.copy(deep=False, data=ordered.data)

    def label(
        self,
        values: Array,
        name: str,
        *,
        has_channels: bool = False,
        before: Mapping[str, Any] = {},
        after: Mapping[str, Any] = {},
        **attrs: Any,
    ) -> xr.DataArray:
        """Another quantity on the same grid, with the coordinates of any new dimensions around the others."""
        template, own = self.template, self.dimensions.order if has_channels else self.dimensions.pixels
        coords = {key: item.variable for key, item in template.coords.items() if set(item.dims) <= set(own)}
        kept = {key: item for key, item in template.attrs.items() if key not in _VALUE_ATTRIBUTES}
        if taken := {*before, *after} & set(own):
            raise ValueError(f"the result needs the dimension {taken.pop()!r}: rename the image's")
        result = xr.DataArray(
            values, {**coords, **before, **after}, [*before, *own, *after], name, kept | attrs
        )
        if "grid_mapping" in template.encoding:  # It names the coordinate that holds the CRS.
            result.encoding["grid_mapping"] = template.encoding["grid_mapping"]
        return result.transpose(*before, *(each for each in template.dims if each in own), *after)

    def find_grid(self, *, warn: bool = False) -> list[tuple[float, float]] | None:
        """The first coordinate and the step of each spatial dimension, if all have even ones."""
        grid = []
        for name in self.dimensions.space:
            places = self.template[name].values
            if name not in self.template.coords or places.dtype.kind not in "iuf" or len(places) < 2:
                return None
            even, step = np.linspace(float(places[0]), float(places[-1]), len(places), retstep=True)
            slack = _MAX_UNEVENNESS * abs(step) + np.spacing(abs(places).max())
            if not (step and abs(places - even).max() <= slack):
                if warn:
                    warnings.warn(
                        f"{name!r} is not evenly spaced, so sizes are in pixels: pass spacing", stacklevel=6
                    )
                return None
            grid.append((float(places[0]), float(step)))
        return grid

    def find_transform(self) -> list[float] | None:
        """From (column, row) at the pixels' corners to (x, y): an affine map's coefficients a to f."""
        if not (grid := self.find_grid()) or len(grid) != 2:
            return None
        (top, down), (left, across) = grid
        rows = [[across, 0, left - across / 2], [0, down, top - down / 2]]
        is_transposed = find_role(self.template, self.dimensions.space[0]) == "x"
        return [*rows[is_transposed], *rows[not is_transposed]]

    def find_band_names(self) -> list[str] | None:
        """The channels' coordinate, or for numbered bands the descriptions that rioxarray reads."""
        channel = self.dimensions.channel
        if channel not in self.template.coords:
            return None
        names, described = self.template[channel].values, self.template.attrs.get("long_name")
        is_described = (
            names.dtype.kind in "iu" and isinstance(described, list | tuple) and len(described) == len(names)
        )
        found = [str(name) for name in (described if is_described else names)]
        return found if len(set(found) - set("xyz")) == len(found) else None

    def to_state(self) -> State:
        template = self.template
        coords = [
            [str(name), [*map(str, item.dims)], _as_storable(item.values), _as_storable(item.attrs)]
            for name, item in template.coords.items()
        ]
        return {
            "kind": "image",
            "sizes": {str(name): size for name, size in template.sizes.items()},
            "coords": coords,
            **{key: _as_storable(getattr(template, key)) for key in ("name", "attrs")},
            "grid_mapping": template.encoding.get("grid_mapping"),
            "dimensions": _as_storable(self.dimensions),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        coords: dict[Hashable, Any] = {name: tuple(parts) for name, *parts in state["coords"]}
        sizes, (order, space, channel) = state["sizes"], state["dimensions"]
        values = np.broadcast_to(False, list(sizes.values()))
        template = xr.DataArray(values, coords, list(sizes), state["name"], state["attrs"])
        if state["grid_mapping"]:
            template.encoding["grid_mapping"] = state["grid_mapping"]
        return cls(template, Dimensions(tuple(order), tuple(space), channel))


def _as_storable(value: Any) -> Any:
    """Objects that a state cannot hold become text."""
    if isinstance(value, dict):
        return {str(key): _as_storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_storable, value)]
    if isinstance(value, np.ndarray):
        return value.astype(object).astype(str) if value.dtype.kind in "OT" else value
    return (
        value
        if value is None or isinstance(value, int | float | str | np.integer | np.floating)
        else str(value)
    )
