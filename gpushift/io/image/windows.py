"""A large raster, read by windows and written by tiles."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from rasterio.errors import RasterioError
from rasterio.windows import Window

from gpushift.core.images import image_layout
from gpushift.distributed.graph import store
from gpushift.io.files import FileError, PathLike
from gpushift.io.image.gdal import gdal_context, open_checked
from gpushift.io.image.model import Image, from_stack
from gpushift.io.image.raster_writer import create_raster, make_creation_options
from gpushift.io.image.rasters import Raster
from gpushift.io.image.tiled import TiledImage, check_tiled_size, choose_chunks, read_tiles

_BLOCK_SIDE = 512
_CACHE_BYTES = 2**26  # GDAL's default is a twentieth of the machine's memory.


def read_by_windows(raster: Raster, details: dict[str, Any]) -> TiledImage:
    """The page as it is stored. Workers open the file themselves, by its absolute name."""
    path, dataset = raster.path, raster.dataset
    layout = image_layout((*dataset.shape, raster.bands), 2, -1)
    stored = (*dataset.block_shapes[0], layout.channels)
    check_tiled_size(path, layout, stored)
    chunks = choose_chunks(layout, raster.dtype, stored)
    read = partial(_read_window, path, os.path.abspath(path), dataset.driver)
    with gdal_context(path):
        mask = read_tiles(read, chunks[:2], bool) if raster.has_mask else None
    pixels = read_tiles(read, chunks, raster.dtype)
    return TiledImage.from_image(from_stack(pixels[None], stored_mask=mask, **details))


def _read_window(path: PathLike, name: str, driver: str, index: tuple[slice, ...]) -> np.ndarray:
    """The pixels at an index of three axes, or the mask at one of two."""
    if not os.path.isfile(name):
        raise FileError(path, f"a worker finds no {name}: workers must see the file under the same name")
    with gdal_context(path, GDAL_NUM_THREADS=1), open_checked(name, driver) as dataset:
        raster, window = Raster(path, dataset), _to_window(index)
        return raster.read_mask(window) if len(index) == 2 else raster.read(window)


def write_by_tiles(path: Path, image: Image, stack: da.Array) -> None:
    """One page, as a tiled TIFF."""
    page = stack[0]
    # Whole blocks, so that none is compressed twice.
    sides = tuple(-(-side // _BLOCK_SIDE) * _BLOCK_SIDE for side in page.chunksize[:2])
    options = make_creation_options(image, stack, "GTiff")
    options |= {"tiled": True, "blockxsize": _BLOCK_SIDE, "blockysize": _BLOCK_SIDE}
    with gdal_context(path, "cannot be written", GDAL_CACHEMAX=_CACHE_BYTES):
        with create_raster(path, image, options) as out:
            store(
                page.rechunk((*sides, -1)),
                lambda at, block: out.write(np.moveaxis(block, -1, 0), window=_to_window(at)),
            )
            if image.stored_mask is not None:
                store(
                    da.asarray(image.stored_mask).rechunk(sides),
                    lambda at, block: out.write_mask(block, _to_window(at)),
                )
        if not _is_complete(path, 1 + (image.stored_mask is not None)):
            raise FileError(path, "cannot be written (it was cut short: is the disk full?)")


def _to_window(index: tuple[slice, ...]) -> Window:
    return Window.from_slices(*index[:2])


def _is_complete(path: Path, directories: int) -> bool:
    """GDAL raises nothing when the disk fills as it closes a file, so see that every block is there."""
    size = path.stat().st_size
    for number in range(1, directories + 1):
        try:
            written = open_checked(f"GTIFF_DIR:{number}:{path}", "GTiff")
        except RasterioError:
            return False
        with written:
            for (row, column), _ in written.block_windows(1):
                tags = [
                    written.get_tag_item(f"BLOCK_{tag}_{column}_{row}", "TIFF", 1)
                    for tag in ("OFFSET", "SIZE")
                ]
                if not all(tags) or sum(map(int, tags)) > size:
                    return False
    return True
