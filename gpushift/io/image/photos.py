"""JPEG, PNG, WebP, GIF, BMP, AVIF and HEIC, through Pillow."""

import io
import os
import struct
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL import ExifTags

from gpushift.io.files import FileError, PathLike, open_output, translate_errors
from gpushift.io.image.model import METERS_PER_UNIT, Image, apply_orientation, check_size, from_stack

_PILLOW_FORMATS = {name: name.upper() for name in ("jpeg", "png", "gif", "bmp", "webp", "avif")}
_PILLOW_FORMATS["plain pnm"] = "PPM"

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "PNG": {"compress_level": 1},  # A fifth of the default's time, for a tenth more bytes.
    "WEBP": {"lossless": True, "exact": True, "quality": 0, "method": 0},
}
_PNG_HEADER_BYTES = 33  # The signature and the IHDR chunk.
_pillow_limit = threading.Lock()


@contextmanager
def _open_photo(path: PathLike, kind: str) -> Iterator[PIL.Image.Image]:
    # Pillow's limit is a global, and below a phone's 200 megapixels. `check_size` takes its place.
    with _pillow_limit:
        limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
        try:
            photo = PIL.Image.open(path, formats=[_PILLOW_FORMATS[kind]])
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit
    with photo:
        yield photo


def read_photo(path: PathLike, kind: str) -> Image:
    damaged = OSError, ValueError, SyntaxError, EOFError, IndexError, PIL.Image.DecompressionBombError
    try:
        with translate_errors(path, "is cut short or damaged", *damaged), _open_photo(path, kind) as photo:
            # A phone's JPEG may carry a thumbnail or a depth map as further frames.
            pages = 1 if photo.format == "MPO" else getattr(photo, "n_frames", 1)
            check_size(path, (pages, photo.height, photo.width), len(photo.getbands()))
            is_deep = photo.format == "PNG" and ";16" in str(
                getattr(photo, "tile", "")
            )  # Pillow keeps 8 bits.
            image = _read_with_gdal(path) if is_deep else _read_pages(path, photo, pages)
            dpi = tuple(round(float(value), 1) for value in photo.info.get("dpi", (0, 0)))
            profile = None if photo.mode == "CMYK" else photo.info.get("icc_profile") or None
            image = replace(image, icc_profile=profile, dpi=(dpi[0], dpi[1]) if min(dpi) > 1 else None)
            orientation = photo.getexif().get(ExifTags.Base.Orientation, 1)
    except FileError as error:
        if kind != "jpeg" or not isinstance(error.__cause__, PIL.UnidentifiedImageError):
            raise
        return _read_with_gdal(path)  # Pillow has no 12-bit JPEG.
    if geo := image.geo or _read_world_file(path):
        return replace(image, geo=geo)  # Map coordinates refer to the pixels as stored.
    return apply_orientation(image, orientation)


def _read_pages(path: PathLike, photo: PIL.Image.Image, pages: int) -> Image:
    if photo.format == "PPM" and photo.mode != "1" and (top := getattr(photo, "tile", [])[0].args[-1]) > 255:
        if photo.mode != "I":
            raise FileError(
                path, "is a 16-bit PPM in plain text, which gpushift does not read: save it as binary"
            )
        return Image(np.rint(np.asarray(photo) * (top / 65_535)).astype(np.uint16))  # Pillow has scaled them.
    mode = ("L" if photo.mode in ("1", "L", "LA") else "RGB") + ("A" if photo.has_transparency_data else "")
    frames = []
    for page in range(pages):
        photo.seek(page)
        frames.append(np.atleast_3d(np.asarray(photo if photo.mode == mode else photo.convert(mode))))
    return from_stack(np.stack(frames), has_alpha=mode.endswith("A"))


def _read_with_gdal(path: PathLike) -> Image:
    from gpushift.io.image.gdal import gdal_context, open_local
    from gpushift.io.image.rasters import Raster, read_page

    with gdal_context(path), open_local(path) as dataset:
        return read_page(Raster(path, dataset), None)


def _read_world_file(path: PathLike) -> dict[str, Any]:
    """Map coordinates from a file beside the photo, such as map.pgw for map.png."""
    stem, suffix = os.path.splitext(path)
    endings = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", f"{suffix}.aux.xml")
    if suffix.lower() == ".avif" or not any(os.path.isfile(stem + ending) for ending in endings):
        return {}
    from gpushift.io.image.gdal import gdal_context, open_local
    from gpushift.io.image.rasters import get_map_coordinates

    with gdal_context(path), open_local(path) as dataset:
        return get_map_coordinates(dataset)


def read_heic(path: PathLike) -> Image:
    """The primary image, which libheif turns upright. Needs the ``heic`` extra."""
    import pillow_heif

    with translate_errors(path, "is cut short or damaged", ValueError, EOFError, RuntimeError, SyntaxError):
        photos = pillow_heif.open_heif(os.path.abspath(path), convert_hdr_to_8bit=False)
        check_size(path, photos.size, 4)
        if len(photos) > 1:
            warnings.warn(
                f"read the primary one of its {len(photos)} images, and left out the rest", stacklevel=2
            )
        pixels = np.atleast_3d(np.array(photos))
    return from_stack(pixels[None], has_alpha=photos.has_alpha, icc_profile=photos.info.get("icc_profile"))


def write_photo(path: Path, image: Image, kind: str) -> None:
    """Write one 8-bit page of grey or colour, with or without transparency."""
    pixels = image.stack[0]
    photo = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    options = _SAVE_OPTIONS[kind] | ({"dpi": image.dpi} if image.dpi else {})
    with open_output(path) as file:
        photo.save(file, kind, icc_profile=image.icc_profile, **options)


def add_png_metadata(png: bytes, image: Image) -> bytes:
    """The PNG file with the image's colour profile and resolution."""
    from PIL.PngImagePlugin import putchunk

    chunks = io.BytesIO()
    if image.icc_profile:
        putchunk(chunks, b"iCCP", b"ICC Profile\0\0" + zlib.compress(image.icc_profile))
    if image.dpi:
        putchunk(
            chunks, b"pHYs", struct.pack(">IIB", *(round(n / METERS_PER_UNIT["in"]) for n in image.dpi), 1)
        )
    return png[:_PNG_HEADER_BYTES] + chunks.getvalue() + png[_PNG_HEADER_BYTES:]
