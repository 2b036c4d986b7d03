"""An image that is read a tile at a time. Needs the ``dask`` extra."""

import itertools
import math
import uuid
from collections.abc import Callable
from dataclasses import fields
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from gpushift.core.images import Layout
from gpushift.distributed.graph import map_blocks
from gpushift.io.files import FileError, PathLike
from gpushift.io.image.model import Image, check_size

MAX_TILED_PIXELS = 2**38
TILE_PIXELS = 2048**2
_MAX_TILE_BYTES = 2**26


class TiledImage(Image):
    """An `Image` whose pixels and masks are Dask arrays."""

    @classmethod
    def from_image(cls, image: Image) -> "TiledImage":
        details = _get_fields(image)
        if isinstance(image.pixels, np.ndarray):
            details["pixels"] = da.from_array(image.pixels, choose_chunks(image.layout, image.pixels.dtype))
        return cls(**details)

    @cached_property
    def _valid(self) -> Any:
        stack: Any = self.stack
        stack, mask = stack.rechunk({-1: -1}), self.stored_mask
        if mask is not None:
            mask = da.broadcast_to(
                da.asarray(mask).rechunk(stack.chunks[1:3]), stack.shape[:3], stack.chunks[:3]
            )
        rule = partial(_find_valid, self.has_alpha, self.nodata)
        return map_blocks(rule, stack, mask, chunks=stack.chunks[:3], meta=np.empty(0, bool))

    @cached_property
    def missing_pixels(self) -> int:
        """This takes a pass, unless the file has no way to mark a pixel as missing."""
        marked = self.has_alpha or self.nodata is not None or self.stored_mask is not None
        return int((~self._valid).sum()) if marked or self.pixels.dtype.kind == "f" else 0

    @cached_property
    def valid(self) -> Any:
        return self._valid if self.missing_pixels else None


def _find_valid(
    has_alpha: bool, nodata: float | None, stack: np.ndarray, mask: np.ndarray | None
) -> np.ndarray:
    valid = Image(stack, -1, has_alpha, nodata, mask).valid
    return np.ones(stack.shape[:-1], bool) if valid is None else valid


def choose_chunks(layout: Layout, dtype: Any, stored: tuple[int, ...] | None = None) -> Any:
    """Tiles with every band, made of whole blocks of the shape that is `stored`."""
    wanted = tuple(-1 if axis == layout.channel_axis else "auto" for axis in range(len(layout.shape)))
    limit = min(TILE_PIXELS * layout.channels * np.dtype(dtype).itemsize, _MAX_TILE_BYTES)
    return da.core.normalize_chunks(wanted, layout.shape, limit, np.dtype(dtype), stored)


def read_tiles(read: Callable[[tuple[slice, ...]], np.ndarray], chunks: Any, dtype: Any) -> da.Array:
    """The array whose blocks are `read(index)`."""
    name = f"read-{uuid.uuid4().hex}"  # A cluster may still hold tiles of what the file was before.
    places = itertools.product(*(range(len(sizes)) for sizes in chunks))
    indices = da.core.slices_from_chunks(chunks)
    tasks = {(name, *place): (partial(read, index),) for place, index in zip(places, indices, strict=True)}
    return da.Array(tasks, name, chunks, dtype)


def check_tiled_size(path: PathLike, layout: Layout, stored: tuple[int, ...]) -> None:
    if (pixels := math.prod(layout.pixel_shape)) > MAX_TILED_PIXELS:
        raise FileError(path, f"has {pixels:,} pixels, and the limit is {MAX_TILED_PIXELS:,}")
    block = layout._replace(shape=stored)
    check_size(f"one block of {path}", block.pixel_shape, block.channels)


def load_into_memory(path: PathLike, image: Image) -> Image:
    """The image with NumPy arrays, for a format that cannot be written by tiles."""
    try:
        check_size(path, image.layout.pixel_shape, image.layout.channels)
    except FileError as error:
        raise FileError(path, f"{error.args[1]}: write a .zarr, or a .tif of one page") from None
    pixels, mask = da.compute(image.pixels, image.stored_mask)
    return Image(**_get_fields(image) | {"pixels": pixels, "stored_mask": mask})


def _get_fields(image: Image) -> dict[str, Any]:
    return {field.name: getattr(image, field.name) for field in fields(image)}
