"""Calls on images that are DataArrays, and on the results of those."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from gpushift.backend.arrays import move_like
from gpushift.backend.libraries import Array
from gpushift.core.values import is_sequence
from gpushift.labeled.calls import Call, is_a, with_labeling
from gpushift.labeled.dimensions import find_dimensions, is_image
from gpushift.labeled.image_labels import ImageLabels
from gpushift.labeled.missing import find_valid, restore_missing, with_nan

_BY_DIMENSION = ("sigma", "radius", "spatial_radius", "spacing")  # These arguments may be mappings.
_ORIENTATIONS = ["vertical", "horizontal", "diagonal"]


def run(call: Call) -> Any:
    """NotImplemented if the call is not about an image."""
    if call.first == "image" and call.name in _FUNCTIONS:
        return _FUNCTIONS[call.name](call)
    is_clustering = call.name == "mean_shift" or is_a(call.owner, "Clustering")
    if is_clustering and isinstance(call.data, xr.DataArray) and is_image(call.data):
        return _cluster(call)
    if isinstance(call.labeling, ImageLabels) and not is_clustering:
        return _run_segmentation_method(call, call.labeling)
    return NotImplemented


def attach(result: Any, labels: ImageLabels) -> Any:
    """A segmentation or a clustering whose `labels` are a DataArray."""
    pixels = None if result.labels is None else labels.label(result.labels, "label", _FillValue=-1)
    return with_labeling(result, labels, labels=pixels)


def _read(call: Call, *, mixes_channels: bool, max_ndim: int = 3) -> tuple[ImageLabels, Array, Array | None]:
    """The image's labels, its values and which are valid. Mappings among the arguments become lists."""
    array, given = call.data, call.arguments
    mappings = [name for name in _BY_DIMENSION if isinstance(given.get(name), Mapping)]
    ndim = given.get("ndim", min(array.ndim, max_ndim) if max_ndim < 3 and is_image(array) else None)
    widths = given[mappings[0]] if mappings else None
    dimensions = find_dimensions(
        array, ndim, given.get("channel_axis", "auto"), widths, mixes_channels=mixes_channels
    )
    for name in mappings:
        if set(given[name]) != set(dimensions.space):
            raise ValueError(f"{name} must name the dimensions {dimensions.space}, not {tuple(given[name])}")
        given[name] = [given[name][each] for each in dimensions.space]
    labels = ImageLabels.from_array(array, dimensions)
    data = labels.strip(array)
    return labels, data, find_valid(data, array.attrs)


def _combine_masks(call: Call, labels: ImageLabels, valid: Array | None) -> Array | None:
    if call.arguments.get("mask") is None:
        return valid
    mask = labels.align(call.arguments["mask"], "mask").data.astype(bool)
    if not (hasattr(mask, "dask") or call.data.chunks):
        mask = move_like(mask, call.data.data)
    return mask if valid is None else valid & mask


def _blur(call: Call) -> xr.DataArray:
    """Missing values carry no weight and stay missing, unless `mask` leaves them out to be filled."""
    labels, data, valid = _read(call, mixes_channels=False)
    given = _combine_masks(call, labels, None)
    result = call.run(image=data, mask=_combine_masks(call, labels, valid), **labels.dimensions.options)
    missing = None if valid is None else ~valid if given is None else ~valid & given
    return labels.label_image(restore_missing(result, data, missing, call.data.attrs))


def _compute_ranklets(call: Call) -> xr.DataArray:
    labels, data, valid = _read(call, mixes_channels=False, max_ndim=2)
    result, size = call.run(image=with_nan(data, valid), **labels.dimensions.options), call.arguments["size"]
    new = ({"size": [*map(int, size)]} if is_sequence(size) else {}) | {"orientation": _ORIENTATIONS}
    return labels.label(result, "ranklet", has_channels=True, before=new)


def _filter(call: Call) -> Any:
    labels, data, valid = _read(call, mixes_channels=True)
    found = call.run(image=data, mask=_combine_masks(call, labels, valid), **labels.dimensions.options)
    colors, *positions = found if isinstance(found, tuple) else [found]
    filtered = labels.label_image(restore_missing(colors, data, None, call.data.attrs))
    axes = {"axis": [*map(str, labels.dimensions.space)]}
    return (filtered, labels.label(positions[0], "position", after=axes)) if positions else filtered


def _project(call: Call) -> xr.DataArray:
    labels, data, valid = _read(call, mixes_channels=True, max_ndim=2)
    sample, mask, dimensions = (call.arguments["sample"], call.arguments.get("mask"), labels.dimensions)
    if isinstance(sample, xr.DataArray):
        order = tuple(name for name in dimensions.order if name in sample.dims)
        own = ImageLabels.from_array(sample, dimensions._replace(order=order))
        mask, sample = (
            _combine_masks(call, own, find_valid(own.strip(sample), sample.attrs)),
            own.strip(sample),
        )
    if valid is not None and data.dtype == np.uint8 and call.arguments.get("bounds") is None:
        call.arguments["bounds"] = (0, 256)  # As floats, they would be binned over their range.
    axis = dimensions.options["channel_axis"]
    found = call.run(image=with_nan(data, valid), sample=sample, mask=mask, channel_axis=axis)
    return labels.label(found, "probability")


def _segment(call: Call) -> Any:
    (labels, data, valid), given = _read(call, mixes_channels=True), call.arguments
    if "spacing" not in given and (grid := labels.find_grid(warn=True)):
        steps = [abs(step) for _, step in grid]
        given["spacing"] = None if set(steps) == {1} else steps
    if isinstance(given.get("markers"), xr.DataArray):
        markers = labels.align(given["markers"], "markers")
        given["markers"] = markers.isel({labels.dimensions.channel: 0}, missing_dims="ignore").data
    if isinstance(channel := given.get("channel"), str):
        if channel not in (names := labels.find_band_names() or []):
            raise ValueError(f"there is no channel {channel!r} among {names}")
        given["channel"] = names.index(channel)
    return attach(
        call.run(image=data, mask=_combine_masks(call, labels, valid), **labels.dimensions.options), labels
    )


def _run_segmentation_method(call: Call, labels: ImageLabels) -> Any:
    if call.name == "table":
        return _tabulate(call, labels)
    if call.name == "polygons" and call.data is None:
        return call.run(transform=labels.find_transform())
    found = call.run()
    if call.name == "mean_image":
        return labels.label_image(found)
    if call.name == "overlay":
        return labels.label(found, "overlay", after={"rgb": ["red", "green", "blue"]})
    return attach(found, labels) if isinstance(found, type(call.owner)) else found


def _tabulate(call: Call, labels: ImageLabels) -> dict[str, np.ndarray]:
    """Bands and axes go by their names, and centroids are coordinates."""
    space, grid = labels.dimensions.space, labels.find_grid()
    table = call.run(band_names=labels.find_band_names() if call.data is None else call.data)
    spacing = call.arguments.get("spacing")
    spacing = np.broadcast_to(
        call.owner.parameters.get("spacing", 1) if spacing is None else spacing, len(space)
    )
    renamed: dict[str, str] = {}
    for axis, (letter, name) in enumerate(zip("zyx"[-len(space) :], space, strict=True)):
        renamed |= {f"{kind}_{letter}": f"{kind}_{name}" for kind in ("centroid", "min", "max")}
        if grid:
            table[f"centroid_{letter}"] = (
                grid[axis][0] + table[f"centroid_{letter}"] / spacing[axis] * grid[axis][1]
            )
    return {renamed.get(name, name): column for name, column in table.items()}


def _cluster(call: Call) -> Any:
    """`mean_shift`, or a method of its result, on an image's pixels."""
    if isinstance(fitted := call.labeling, ImageLabels):
        call.data = fitted.match_bands(call.data)
    labels, data, valid = _read(call, mixes_channels=True)
    mask, channel_axis = _combine_masks(call, labels, valid), labels.dimensions.options["channel_axis"]

    def move_channels_last(array: Array) -> Array:
        return array[..., None] if channel_axis is None else np.moveaxis(array, channel_axis, -1)

    pixels = move_channels_last(data)
    if mask is not None:
        mask = np.broadcast_to(move_channels_last(mask).all(axis=-1), pixels.shape[:-1])
    if call.name == "plot":
        return call.run(
            points=np.ma.masked_array(
                pixels, mask is not None and np.broadcast_to(~mask[..., None], pixels.shape)
            )
        )
    if isinstance(call.arguments.get("weights"), xr.DataArray):
        weights = move_channels_last(labels.align(call.arguments["weights"], "weights").data)
        call.arguments["weights"] = np.broadcast_to(weights[..., 0], pixels.shape[:-1])
    found = call.run(points=pixels, mask=mask, channel_axis=-1, ndim=len(labels.dimensions.space))
    if call.name == "memberships":
        return labels.label(found, "membership", after={"cluster": np.arange(found.shape[-1])})
    return labels.label(found, "label", _FillValue=-1) if call.owner else attach(found, labels)


_FUNCTIONS = {
    "blur": _blur,
    "box_blur": _blur,
    "ranklets": _compute_ranklets,
    "mean_shift_filter": _filter,
    "back_project": _project,
    "segment": _segment,
    "segment_objects": _segment,
}
