"""Zarr stores in local folders."""

from functools import partial
from pathlib import Path
from typing import Any

import zarr

from gpushift.core.images import CHANNEL_NAMES, ChannelAxis
from gpushift.distributed.graph import store
from gpushift.io.files import FileError, PathLike
from gpushift.io.image.model import UNKNOWN_AXIS, Image, convert_lengths, find_array_layout
from gpushift.io.image.tiled import TiledImage, check_tiled_size, choose_chunks, read_tiles
from gpushift.io.zarr_arrays import (
    describe_nodata,
    find_nodata,
    get_dimension_names,
    open_store,
    read_block,
    translate_store_errors,
)


def read_store(path: PathLike, channel_axis: ChannelAxis) -> TiledImage:
    with translate_store_errors(path):
        array, names, sizes = _find_image(path, open_store(path))
        nodata = next((value.item() for value in find_nodata(array)), None)
    if channel_axis == "auto" and names:
        named = [axis for axis, name in enumerate(names) if str(name).lower() in CHANNEL_NAMES]
        channel_axis = named[0] if named else None if list(names[-2:]) == ["y", "x"] else "auto"
    layout = find_array_layout(path, array, channel_axis)
    check_tiled_size(path, layout, array.chunks)
    dtype = array.dtype.newbyteorder("=")
    pixels = read_tiles(partial(read_block, path, array), choose_chunks(layout, dtype, array.chunks), dtype)
    letters = [str(name).upper() for axis, name in enumerate(names or ()) if axis != layout.channel_axis]
    page_axes = "".join(letters[:-2]) if letters[:-2] in (["T"], ["Z"], ["T", "Z"]) else ""
    return TiledImage(pixels, layout.channel_axis, nodata=nodata, page_axes=page_axes, **sizes)


def _find_image(path: PathLike, node: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The array, a group's only image or an OME-Zarr's finest level, its axes' names, and its voxel size."""
    if isinstance(node, zarr.Array):
        names = get_dimension_names(node)
        size: Any = node.attrs.get("voxel_size")
        return (
            node,
            names,
            {"voxel_size": tuple(size), "voxel_unit": node.attrs.get("voxel_unit")} if size else {},
        )
    if scales := node.attrs.get("ome", node.attrs).get("multiscales"):
        names = [axis["name"] if isinstance(axis, dict) else axis for axis in scales[0].get("axes", ())]
        return node[scales[0]["datasets"][0]["path"]], names, _read_voxel_size(scales[0])
    images = sorted(name for name, array in node.arrays() if array.ndim >= 2)
    if len(images) != 1:
        example = f": name one, such as {Path(path) / images[0]}" if images else ": name an array inside it"
        raise FileError(path, f"is a group of {len(images)} images{example}")
    return _find_image(path, node[images[0]])


def _read_voxel_size(multiscale: dict[str, Any]) -> dict[str, Any]:
    steps = multiscale["datasets"][0].get("coordinateTransformations", [{}])[0].get("scale", ())
    axes = zip(multiscale.get("axes", ()), steps, strict=False)
    return convert_lengths(
        [(step, axis["unit"]) for axis, step in axes if axis.get("type") == "space" and "unit" in axis]
    )


def write_store(path: Path, image: Image) -> None:
    pixels: Any = TiledImage.from_image(image).pixels
    pixels = pixels.rechunk(pixels.chunksize)
    names = [None if letter == UNKNOWN_AXIS else letter.lower() for letter in image.axes]
    sizes: dict[str, Any] = {"voxel_size": image.voxel_size, "voxel_unit": image.voxel_unit}
    array = zarr.create_array(
        zarr.storage.LocalStore(path),
        shape=pixels.shape,
        chunks=pixels.chunksize,
        dtype=pixels.dtype,
        dimension_names=names,
        attributes=(sizes if image.voxel_size else {}) | describe_nodata(image.nodata, pixels.dtype),
    )
    store(pixels, array.__setitem__)
