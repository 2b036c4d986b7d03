"""JPEG, PNG, WebP, GIF, BMP and AVIF, through Pillow."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageOps

from gpushift.io.files import FileError, PathLike, blaming
from gpushift.io.image import Image, check_size, from_stack, upright

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF")
_SAVE_OPTIONS = {
    "JPEG": {"quality": 95},
    "PNG": {"compress_level": 1},  # A fifth of the default's time, for a tenth more bytes.
    "WEBP": {"lossless": True, "exact": True, "quality": 0, "method": 0},
}
_pillow_limit = threading.Lock()


@contextmanager
def _opened(path: PathLike) -> Iterator[PIL.Image.Image]:
    # Pillow's limit is a global, and below a phone's 200 megapixels. `check_size` takes its place.
    with _pillow_limit:
        limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
        try:
            photo = PIL.Image.open(path, formats=_FORMATS)
        except PIL.UnidentifiedImageError:
            kinds = "JPEG, PNG, WebP, GIF, BMP, AVIF, TIFF, JPEG 2000 or .npy"
            raise FileError(path, f"is not an image that gpushift reads ({kinds})") from None
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit
    with photo:
        yield photo


def read_photo(path: PathLike) -> Image:
    damaged = OSError, ValueError, SyntaxError, EOFError, IndexError, PIL.Image.DecompressionBombError
    with blaming(path, "is cut short or damaged", *damaged), _opened(path) as photo:
        # A phone's JPEG may carry a thumbnail or a depth map as further frames.
        pages = 1 if photo.format == "MPO" else getattr(photo, "n_frames", 1)
        check_size(path, (pages, photo.height, photo.width), len(photo.getbands()))
        if photo.format == "PNG" and ";16" in str(getattr(photo, "tile", "")):
            return _read_deep_png(path, photo)
        grey = photo.mode in ("1", "L", "LA")
        mode = ("L" if grey else "RGB") + ("A" if photo.has_transparency_data else "")
        frames = []
        for page in range(pages):
            photo.seek(page)
            frame = photo if photo.mode == mode else photo.convert(mode)
            frame = frame if _orientation(photo) == 1 else ImageOps.exif_transpose(frame)
            frames.append(np.atleast_3d(np.asarray(frame)))
        profile = None if photo.mode == "CMYK" else photo.info.get("icc_profile")
        return from_stack(np.stack(frames), has_alpha=mode.endswith("A"), icc_profile=profile)


def _orientation(photo: PIL.Image.Image) -> int:
    return photo.getexif().get(ExifTags.Base.Orientation, 1)


def _read_deep_png(path: PathLike, photo: PIL.Image.Image) -> Image:
    """Pillow keeps only the top 8 bits of 16-bit colour."""
    from gpushift.io.rasters import read_raster

    image = read_raster(path, "PNG")
    return replace(image, pixels=from_stack(upright(image.stack, _orientation(photo))).pixels)


def write_photo(path: Path, image: Image, kind: str) -> None:
    """Write one 8-bit page of grey or colour, with or without transparency."""
    pixels = image.stack[0]
    photo = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    photo.save(path, kind, icc_profile=image.icc_profile, **_SAVE_OPTIONS[kind])
