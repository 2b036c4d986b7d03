"""A large TIFF or GeoTIFF, read by windows and written by tiles."""

import os
import threading
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from gpushift.core.images import image_layout
from gpushift.distributed.graph import store
from gpushift.io.files import FileError, PathLike
from gpushift.io.image import Image, from_stack
from gpushift.io.rasters import (
    as_colors,
    created,
    creation_options,
    details_of,
    gdal,
    gdal_errors,
    read_page,
    storable,
)
from gpushift.io.tiled import TiledImage, check_tiled_size, read_tiles, tile_chunks

_BLOCK_SIDE = 512
_CACHE_BYTES = 2**26  # GDAL's default is a twentieth of the machine's memory.
_opening = threading.Lock()  # Warning filters belong to the whole process.


def read_by_windows(path: PathLike) -> TiledImage:
    """The first page as it is stored. Workers open the file themselves, by its absolute name."""
    name = os.path.abspath(path)
    with gdal(path, "is cut short or damaged"), rasterio.open(name, driver="GTiff") as dataset:
        details, has_mask = details_of(path, dataset)
        meta, has_alpha = as_colors(np.empty((0, 0, dataset.count), dataset.dtypes[0]), dataset)
        layout = image_layout((*dataset.shape, meta.shape[-1]), 2, -1)
        stored = (*dataset.block_shapes[0], layout.channels)
    check_tiled_size(path, layout, stored)
    chunks = tile_chunks(layout, meta.dtype, stored)
    pixels = read_tiles(partial(_read_window, path, name), chunks, meta.dtype)
    mask = read_tiles(partial(_read_window, path, name), chunks[:2], bool)
    return TiledImage.of(
        from_stack(pixels[None], has_alpha=has_alpha, stored_mask=mask if has_mask else None, **details)
    )


def _read_window(path: PathLike, name: str, index: tuple[slice, ...]) -> np.ndarray:
    """The pixels at an index of three axes, or the mask at one of two."""
    window = _window(index)
    if not os.path.isfile(name):
        raise FileError(path, f"a worker finds no {name}: workers must see the file under the same name")
    with gdal_errors(path, "is cut short or damaged"), rasterio.Env(GDAL_NUM_THREADS=1):
        with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            dataset = rasterio.open(name, driver="GTiff")
        with dataset:
            if len(index) == 2:
                return dataset.read_masks(1, window=window) != 0
            page = np.empty((window.height, window.width, dataset.count), dataset.dtypes[0])
            read_page(dataset, page, window)
            return as_colors(page, dataset)[0]


def write_by_tiles(path: Path, image: Image) -> None:
    """One page, as a tiled TIFF."""
    page = storable(image.stack)[0]
    # Whole blocks, so that none is compressed twice.
    sides = tuple(-(-side // _BLOCK_SIDE) * _BLOCK_SIDE for side in page.chunksize[:2])
    options = creation_options(image, "GTiff") | {
        "tiled": True,
        "blockxsize": _BLOCK_SIDE,
        "blockysize": _BLOCK_SIDE,
    }
    with gdal(path, "cannot be written"), rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
        with created(path, image, options) as out:
            store(
                page.rechunk((*sides, -1)),
                lambda at, block: out.write(np.moveaxis(block, -1, 0), window=_window(at)),
            )
            if image.stored_mask is not None:
                store(
                    da.asarray(image.stored_mask).rechunk(sides),
                    lambda at, block: out.write_mask(block, _window(at)),
                )
        _check_complete(path, 1 + (image.stored_mask is not None))


def _window(index: tuple[slice, ...]) -> Window:
    return Window.from_slices(*index[:2])


def _check_complete(path: Path, directories: int) -> None:
    """GDAL raises nothing when the disk fills as it closes a file, so see that every block is there."""
    size = path.stat().st_size
    for number in range(1, directories + 1):
        with rasterio.open(f"GTIFF_DIR:{number}:{path}", driver="GTiff") as written:
            for (row, column), _ in written.block_windows(1):
                tags = [
                    written.get_tag_item(f"BLOCK_{tag}_{column}_{row}", "TIFF", 1)
                    for tag in ("OFFSET", "SIZE")
                ]
                if not all(tags) or sum(map(int, tags)) > size:
                    raise FileError(path, "cannot be written (it was cut short: is the disk full?)")
