"""Writing rasters through GDAL."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.io import DatasetWriter

from gpushift.backend.libraries import Array
from gpushift.io.files import PathLike
from gpushift.io.image.gdal import gdal_context, ignore_missing_coordinates
from gpushift.io.image.model import METERS_PER_UNIT, Image
from gpushift.io.image.rasters import ALPHA_TAG

_MIN_TILED_SIDE = 1025


def make_creation_options(image: Image, stack: Array, driver: str) -> dict[str, Any]:
    _, height, width, count = stack.shape
    options = {"driver": driver, "width": width, "height": height, "count": count, "dtype": stack.dtype}
    if driver != "GTiff":
        return options | ({"zlevel": 1} if driver == "PNG" else {})
    is_color = count - image.has_alpha == 3 and stack.dtype.kind == "u"
    options |= {"photometric": "RGB" if is_color else "MINISBLACK", "bigtiff": "IF_SAFER", **image.geo}
    options |= {"nodata": image.nodata, "tiled": min(height, width) >= _MIN_TILED_SIDE}
    if stack.dtype.kind != "f":
        options |= {"compress": "deflate", "zlevel": 1, "predictor": 2}
    elif isinstance(stack, np.ndarray) and (stack[:, ::16] == 0).mean() > 0.5:
        options |= {
            "compress": "deflate",
            "zlevel": 1,
        }  # Other floats shrink too little to be worth the time.
    if image.icc_profile:
        options["source_icc_profile"] = base64.b64encode(image.icc_profile).decode()
    return options


@contextmanager
def create_raster(name: PathLike, image: Image, options: dict[str, Any]) -> Iterator[DatasetWriter]:
    """A dataset that has the image's metadata, and waits for its pixels."""
    with ignore_missing_coordinates():
        out = rasterio.open(name, "w", **options)
    try:
        if options["driver"] == "GTiff":
            _write_metadata(out, image)
        yield out
    finally:
        with ignore_missing_coordinates():
            out.close()


def _write_metadata(out: DatasetWriter, image: Image) -> None:
    tags, dpi = dict(image.metadata.get("tags", {})), image.dpi
    if image.voxel_size and image.voxel_unit in METERS_PER_UNIT:
        inch = METERS_PER_UNIT["in"] / METERS_PER_UNIT[image.voxel_unit]
        dpi = inch / image.voxel_size[-1], inch / image.voxel_size[-2]
    if dpi:
        tags |= {"TIFFTAG_XRESOLUTION": dpi[0], "TIFFTAG_YRESOLUTION": dpi[1], "TIFFTAG_RESOLUTIONUNIT": 2}
    if image.has_alpha:
        out.colorinterp = (*out.colorinterp[:-1], ColorInterp.alpha)
        tags |= {ALPHA_TAG: "YES"} if image.geo else {}
    for band, each in enumerate([tags, *image.metadata.get("band_tags", ())][: out.count + 1]):
        out.update_tags(band, **{key: value for key, value in each.items() if key not in ("bidx", "ns")})
    described = {"descriptions": image.band_names, "units": image.band_units}
    for name, values in (described | {"scales": image.scales, "offsets": image.offsets}).items():
        if values:
            setattr(out, name, (*values, *getattr(out, name)[len(values) :]))


def encode_raster(path: PathLike, image: Image, stack: np.ndarray, driver: str) -> bytes:
    """The file's bytes. GDAL raises nothing when the disk fills as it closes a file, so it writes none."""
    options = make_creation_options(image, stack, driver)
    suffix = {"PNM": ".pgm" if stack.shape[-1] == 1 else ".ppm"}.get(driver, ".tif")
    with gdal_context(path, "cannot be written"), rasterio.MemoryFile(ext=suffix) as memory:
        for page in stack:
            with create_raster(memory.name, image, options) as out:
                out.write(np.moveaxis(page, -1, 0))
                if image.stored_mask is not None:
                    out.write_mask(image.stored_mask)
            options["append_subdataset"] = True
        return bytes(memory.getbuffer())
