"""TIFF, GeoTIFF, JPEG 2000 and 16-bit PNG, through rasterio."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from PIL import ExifTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from gpushift.backend.settings import worker_limit
from gpushift.io.files import FileError, PathLike, blaming
from gpushift.io.image import Image, check_size, from_stack, upright

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_CMYK = (ColorInterp.cyan, ColorInterp.magenta, ColorInterp.yellow, ColorInterp.black)


def gdal_errors(path: PathLike, failure: str) -> AbstractContextManager[None]:
    return blaming(path, failure, RasterioError, CPLE_BaseError)


@contextmanager
def gdal(path: PathLike, failure: str) -> Iterator[None]:
    with (
        gdal_errors(path, failure),
        # GDAL's shortcut for whole PNG files does not report a file that is cut short.
        rasterio.Env(GDAL_NUM_THREADS=worker_limit(), GDAL_PNG_WHOLE_IMAGE_OPTIM=False),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
    ):
        yield


def read_raster(path: PathLike, driver: str) -> Image:
    # An absolute name is never a URL, and a fixed driver never follows a file's links to others.
    with gdal(path, "is cut short or damaged"), rasterio.open(os.path.abspath(path), driver=driver) as first:
        check_size(path, first.shape, first.count)
        details, has_mask = details_of(path, first)
        later = [name for name in first.subdatasets[1:] if _is_like(first, name, driver)]
        if left_out := len(first.subdatasets[1:]) - len(later):
            warnings.warn(f"left out {left_out} of its pages, which differ in size or type", stacklevel=3)
        check_size(path, (1 + len(later), *first.shape), first.count)
        stack = np.empty((1 + len(later), *first.shape, first.count), first.dtypes[0])
        read_page(first, stack[0])
        for name, page in zip(later, stack[1:], strict=True):
            with rasterio.open(name, driver=driver) as dataset:
                read_page(dataset, page)
        stack, has_alpha = as_colors(stack, first)
        mask = first.read_masks(1) != 0 if has_mask else None
    orientation = _tiff_orientations(path)[0] if driver == "GTiff" else 1
    if not details["geo"] and mask is None:  # Map coordinates refer to the pixels as stored.
        stack = upright(stack, orientation)
    return from_stack(stack, has_alpha=has_alpha, stored_mask=mask, **details)


def details_of(path: PathLike, dataset: Any) -> tuple[dict[str, Any], bool]:
    """An `Image`'s nodata and geo, and whether the file has a mask of its own."""
    if "complex" in dataset.dtypes[0]:
        raise FileError(path, "holds complex numbers: save their magnitude first")
    nodata = None if dataset.colorinterp[0] == ColorInterp.palette else dataset.nodata
    has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
    return {"nodata": nodata, "geo": map_coordinates(dataset)}, has_mask


def pixels_by_windows(path: PathLike) -> int:
    """How many pixels a TIFF has, or 0 if windows will not do: it has several pages, or must be turned."""
    with gdal(path, "is cut short or damaged"), rasterio.open(os.path.abspath(path), driver="GTiff") as first:
        if any(_is_like(first, name, "GTiff") for name in first.subdatasets[1:]):
            return 0
        details, has_mask = details_of(path, first)
        return (
            first.width * first.height * bool(_tiff_orientations(path)[0] == 1 or details["geo"] or has_mask)
        )


def _is_like(first: Any, name: str, driver: str) -> bool:
    with rasterio.open(name, driver=driver) as page:
        return (page.shape, page.dtypes) == (first.shape, first.dtypes)


def read_page(dataset: Any, page: np.ndarray, window: Any = None) -> None:
    """Read into (H, W, bands), with red, green and blue in that order and transparency last."""
    roles = dataset.colorinterp
    order = list(range(dataset.count))
    if set(roles) - {ColorInterp.alpha} == set(_RGB):
        order.sort(key=lambda band: roles[band].value)
    order.sort(key=lambda band: roles[band] == ColorInterp.alpha)
    dataset.read([band + 1 for band in order], out=np.moveaxis(page, -1, 0), window=window)


def as_colors(stack: np.ndarray, dataset: Any) -> tuple[np.ndarray, bool]:
    """Palette entries and inks as colours, and whether the last band is transparency."""
    roles, structure = dataset.colorinterp, dataset.tags(ns="IMAGE_STRUCTURE")
    has_alpha = ColorInterp.alpha in roles and len(roles) > 1
    if structure.get("MINISWHITE") == "YES" and stack.dtype.kind == "u" and stack.itemsize > 1:
        return ~stack, has_alpha
    if roles == (ColorInterp.palette,):
        entries = dataset.colormap(1)
        palette = np.array([entries[index] for index in range(len(entries))], np.uint8)
        has_alpha = bool((palette[:, 3] < 255).any())
        grey = bool((palette[:, :3] == palette[:, :1]).all())
        bands = ([0] if grey else [0, 1, 2]) + ([3] if has_alpha else [])
        return palette[:, bands].take(stack[..., 0], axis=0, mode="clip"), has_alpha
    if structure.get("SOURCE_COLOR_SPACE") in ("CMYK", "CIELAB") and has_alpha:
        return stack[..., :3], False  # GDAL has converted them, and added an opaque band.
    if roles[:4] == _CMYK and stack.dtype.kind == "u":
        paper = 1 - stack[..., 3:4] / np.float32(np.iinfo(stack.dtype).max)
        colors = np.rint(~stack[..., :3] * paper).astype(stack.dtype)
        return np.concatenate([colors, stack[..., 4:]], axis=-1), has_alpha
    return stack, has_alpha


def map_coordinates(dataset: Any) -> dict[str, Any]:
    """The keywords that give a new raster the same place on the map."""
    points, points_crs = dataset.gcps
    geo = {"gcps": points, "crs": points_crs} if points else {}
    if dataset.crs or not dataset.transform.is_identity:
        geo = {"crs": dataset.crs, "transform": dataset.transform}
    return geo | ({"rpcs": dataset.rpcs} if dataset.rpcs else {})


def _tiff_orientations(path: PathLike) -> list[int]:
    """Each page's. GDAL does not show this tag, and takes a file that is cut between pages as whole."""
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        header = file.read(16)
        if header.startswith(b"MM\0+"):  # Pillow has no big-endian BigTIFF.
            return [1]
        tags = ImageFileDirectory_v2(header if header.startswith(b"II+") else header[:8])
        by_offset: dict[int, int] = {}
        while (offset := tags.next) and offset not in by_offset:
            file.seek(offset)
            tags.load(file)
            if tags.next == offset and by_offset:  # Pillow stops where the tags do, and keeps its place.
                raise FileError(path, f"is cut short after page {len(by_offset)}")
            by_offset[offset] = tags.get(ExifTags.Base.Orientation, 1)
        return list(by_offset.values())


def storable(stack: Any) -> Any:
    """In a type that GDAL has."""
    return stack.astype(
        {"bool": np.uint8, "float16": np.float32}.get(stack.dtype.name, stack.dtype), copy=False
    )


def creation_options(image: Image, driver: str) -> dict[str, Any]:
    stack = storable(image.stack[:0])
    _, height, width, count = stack.shape
    options = {"driver": driver, "width": width, "height": height, "count": count, "dtype": stack.dtype}
    options["nodata"] = image.nodata
    if driver == "GTiff":
        is_color = count - image.has_alpha == 3 and stack.dtype.kind == "u"
        options |= {"photometric": "RGB" if is_color else "MINISBLACK", "bigtiff": "IF_SAFER", **image.geo}
        if stack.dtype.kind != "f":  # Floats shrink too little to be worth the time.
            options |= {"compress": "deflate", "zlevel": 1, "predictor": 2}
        if min(height, width) > 1024:
            options["tiled"] = True
    else:
        options["zlevel"] = 1
    return options


@contextmanager
def created(name: PathLike, image: Image, options: dict[str, Any]) -> Iterator[Any]:
    with rasterio.open(name, "w", **options) as out:
        if image.has_alpha and options["driver"] == "GTiff":
            out.colorinterp = (*out.colorinterp[:-1], ColorInterp.alpha)
        yield out


def write_raster(path: Path, image: Image, driver: str) -> None:
    stack, options = storable(image.stack), creation_options(image, driver)
    # In memory first, because GDAL raises nothing when the disk fills as it closes a file.
    with gdal(path, "cannot be written"), rasterio.MemoryFile() as memory:
        for page in stack:
            with created(memory.name, image, options) as out:
                out.write(np.moveaxis(page, -1, 0))
                if image.stored_mask is not None:
                    out.write_mask(image.stored_mask)
            options["append_subdataset"] = True
        path.write_bytes(memory.getbuffer())
