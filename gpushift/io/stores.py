"""Zarr stores in local folders."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpushift.core.images import ChannelAxis
from gpushift.distributed.graph import store
from gpushift.io.files import FileError, PathLike, blaming
from gpushift.io.image import Image, array_layout
from gpushift.io.tiled import TiledImage, check_tiled_size, read_tiles, tile_chunks

_CHANNEL_NAMES = {"c", "channel", "channels", "band", "bands"}


def read_store(path: PathLike, channel_axis: ChannelAxis) -> TiledImage:
    with blaming(path, "is a damaged Zarr store", ValueError, KeyError, TypeError, IndexError, OSError):
        array, names = _image_in(
            path, zarr.open(zarr.storage.LocalStore(os.path.abspath(path), read_only=True), mode="r")
        )
    if channel_axis == "auto" and names:
        named = [axis for axis, name in enumerate(names) if str(name).lower() in _CHANNEL_NAMES]
        channel_axis = named[0] if named else None if list(names[-2:]) == ["y", "x"] else "auto"
    layout = array_layout(path, array, channel_axis)
    check_tiled_size(path, layout, array.chunks)
    dtype = array.dtype.newbyteorder("=")
    pixels = read_tiles(partial(_read_tile, path, array), tile_chunks(layout, dtype, array.chunks), dtype)
    return TiledImage(pixels, layout.channel_axis)


def _image_in(path: PathLike, node: Any) -> tuple[Any, Any]:
    """The array, a group's only image or an OME-Zarr's finest level, and any names that its axes have."""
    if isinstance(node, zarr.Array):
        return node, getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    if scales := node.attrs.get("ome", node.attrs).get("multiscales"):
        names = [axis["name"] if isinstance(axis, dict) else axis for axis in scales[0].get("axes", ())]
        return node[scales[0]["datasets"][0]["path"]], names
    images = sorted(name for name, array in node.arrays() if array.ndim >= 2)
    if len(images) != 1:
        example = f": name one, such as {Path(path) / images[0]}" if images else ": name an array inside it"
        raise FileError(path, f"is a group of {len(images)} images{example}")
    return _image_in(path, node[images[0]])


def _read_tile(path: PathLike, array: Any, index: tuple[slice, ...]) -> np.ndarray:
    if not array.store.root.is_dir():  # Zarr would take every chunk for a blank one.
        raise FileError(
            path, f"a worker finds no {array.store.root}: workers must see it under the same name"
        )
    with blaming(path, "has a damaged chunk", Exception):
        return array[index].astype(array.dtype.newbyteorder("="), copy=False)


def write_store(path: Path, image: Image) -> None:
    pixels: Any = TiledImage.of(image).pixels
    pixels = pixels.rechunk(pixels.chunksize)
    names: list[str | None] = [None] * pixels.ndim
    for axis, name in zip((*image.layout.spatial_axes, image.layout.channel_axis), "yxc", strict=True):
        if axis is not None:
            names[axis] = name
    array = zarr.create_array(
        zarr.storage.LocalStore(path),
        shape=pixels.shape,
        chunks=pixels.chunksize,
        dtype=pixels.dtype,
        dimension_names=names,
    )
    store(pixels, array.__setitem__)
