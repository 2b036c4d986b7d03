"""Reading TIFF files: tifffile finds the pages and their axes, and GDAL decodes them."""

import logging
import math
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import tifffile

from gpushift.backend.threads import parallel
from gpushift.core.images import ChannelAxis
from gpushift.io.files import FileError, PathLike, translate_errors
from gpushift.io.image import microscopy
from gpushift.io.image.gdal import gdal_context, open_checked, open_local
from gpushift.io.image.model import UNKNOWN_AXIS, Image, apply_orientation, check_size, from_stack
from gpushift.io.image.rasters import Raster

_ORIENTATION_TAG = 274
_ESSENTIAL_TAGS = {270: "description", 320: "palette", 34735: "map grid", 42112: "metadata", 42113: "nodata"}
_ASSOCIATED_ALPHA = tifffile.EXTRASAMPLE.ASSOCALPHA
_PLAIN_COLORS = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
_NANOSECONDS_PER_BYTE = 5

# What tifffile logs is raised here as an error, or does not matter. Without a handler, Python prints it.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffStack:
    """An open TIFF file, as pages of (H, W, bands) that are read on demand.

    Attributes
    ----------
    planes
        For each page and channel, the number of the plane in the file, as (*page_shape, channels).
    details
        The attributes of an `Image`, other than its pixels and its mask.
    """

    def __init__(self, path: PathLike, channel_axis: ChannelAxis = "auto", alpha: bool | None = None) -> None:
        self.path = path
        with ExitStack() as stack, self._context():
            self.first = Raster(path, stack.enter_context(open_local(path)))
            self.file = stack.enter_context(tifffile.TiffFile(os.path.abspath(path)))
            key: Any = self.file.pages.first
            self._key = key
            if self.file.is_dng or key.photometric in (
                tifffile.PHOTOMETRIC.CFA,
                tifffile.PHOTOMETRIC.LINEAR_RAW,
            ):
                raise FileError(
                    path, "is a camera's raw photo, not an image that gpushift reads: develop it first"
                )
            self._series, self._pages, axes, shape = self._find_planes()
            self.planes, page_axes = _arrange_planes(axes, shape, channel_axis)
            # Pixels that are stored as they are shown need no decoder, which is many times quicker.
            is_plain = key.photometric in _PLAIN_COLORS or (self.file.is_imagej and key.bitspersample >= 8)
            is_whole = key.dtype is not None and key.bitspersample == 8 * key.dtype.itemsize
            self._is_raw = is_plain and is_whole and key.compression == 1 and self.planes.size > 1
            self.dtype = key.dtype.newbyteorder("=") if self._is_raw else self.first.dtype
            self._samples = key.samplesperpixel if self._is_raw else self.first.bands
            self.shape = (*self.first.dataset.shape, self.planes.shape[-1] * self._samples)
            self.details = self._describe(page_axes, alpha)
            # Map coordinates and masks refer to the pixels as stored.
            is_fixed = self.details["geo"] or self.first.has_mask
            self._orientation = 1 if is_fixed else int(key.tags.valueof(_ORIENTATION_TAG, 1))
            self._is_premultiplied = self.details["has_alpha"] and _ASSOCIATED_ALPHA in key.extrasamples
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _context(self, **options: Any) -> Iterator[None]:
        damaged = ValueError, IndexError, KeyError, RuntimeError, OSError, SyntaxError, struct.error
        with (
            translate_errors(self.path, "is cut short or damaged", *damaged),
            gdal_context(self.path, **options),
        ):
            yield

    @property
    def page_shape(self) -> tuple[int, ...]:
        return self.planes.shape[:-1]

    @property
    def is_as_stored(self) -> bool:
        """Whether the image is `first` as GDAL gives it, so that it can be read by windows."""
        return self.planes.size == 1 and self._orientation == 1 and not self._is_premultiplied

    def _find_planes(self) -> tuple[Any, Any, str, tuple[int, ...]]:
        """The series that is read, if there is one, its pages, and the axes that they lie along."""
        file, key = self.file, self._key
        self._check_directories()
        series = file.series[0]
        described = int((file.imagej_metadata or {}).get("images", 1))
        if series.kind != "generic" and (len(file.series) == 1 or series.kind != "shaped"):
            if len(file.series) > 1:
                warnings.warn(
                    f"read the first of its {len(file.series)} images, and left out the rest", stacklevel=2
                )
            axes, shape = series.get_axes(False), series.get_shape(False)
            count = series.size // key.size
            # The axes in front of a page's own.
            rank = next(rank for rank in range(len(shape) + 1) if math.prod(shape[:rank]) == count)
            if series.dataoffset is None and (len(series) < count or any(page is None for page in series)):
                raise FileError(
                    self.path, f"lacks some of its {count} planes: is it cut short, or is a file missing?"
                )
            if series.keyframe.shape == key.shape and count >= described:
                return series, series, axes[:rank], shape[:rank]

        # Any other file is a plain sequence of pages, among which may be previews and masks.
        pages = [page.aspage() for page in file.pages]
        pages = [key, *(page for page in pages[1:] if not (page.is_reduced or page.is_mask))]
        alike = [page for page in pages if (page.shape, page.dtype) == (key.shape, key.dtype)]
        if described > len(pages) and file.filehandle.size > key.dataoffsets[0] + key.nbytes * (
            len(pages) + 0.5
        ):
            raise FileError(self.path, f"is cut short: it describes {described} planes")
        if left_out := len(pages) - len(alike):
            warnings.warn(f"left out {left_out} of its pages, which differ in size or type", stacklevel=2)
        return None, alike, UNKNOWN_AXIS, (len(alike),)

    def _check_directories(self) -> None:
        """Both libraries take a file as whole if it is cut between pages, or in its tags."""
        file, key = self.file, self._key
        file.filehandle.seek(key.offset)
        (tag_count,) = struct.unpack(file.tiff.tagnoformat, file.filehandle.read(file.tiff.tagnosize))
        codes = [file.filehandle.read(file.tiff.tagsize)[:2] for _ in range(tag_count)]
        for code, name in _ESSENTIAL_TAGS.items():
            if struct.pack(f"{file.byteorder}H", code) in codes and code not in key.tags:
                raise FileError(self.path, f"is cut short: its {name} is missing")
        count = len(file.pages)
        file.filehandle.seek(file.pages.next_page_offset or 0)
        pointer = file.filehandle.read(file.tiff.offsetsize).ljust(file.tiff.offsetsize, b"\xff")
        if struct.unpack(file.tiff.offsetformat, pointer)[0] > file.filehandle.size - file.tiff.tagsize:
            raise FileError(self.path, f"is cut short after page {count}")

    def _describe(self, page_axes: str, alpha: bool | None) -> dict[str, Any]:
        channels = self.planes.shape[-1]
        details = self.first.describe(alpha if channels == 1 else False)
        details["page_axes"] = page_axes
        details["has_alpha"] &= self._samples > 1
        if channels > 1:
            details["metadata"]["band_tags"] = []
            details |= {
                name: details.get(name, ()) * channels for name in ("band_units", "scales", "offsets")
            }
            details["band_names"] = ()
        details["metadata"]["is_rgb"] = channels == 1 and self._samples >= 3
        if self._is_raw and self._key.photometric == tifffile.PHOTOMETRIC.PALETTE:  # ImageJ's lookup table.
            details["metadata"]["colormap"] = self._key.colormap
        if self.file.flags & {"ome", "imagej", "shaped"}:
            details["metadata"]["tags"].pop("TIFFTAG_IMAGEDESCRIPTION", None)
        if (
            profile := self._key.iccprofile if self._key.photometric == 1 else None
        ):  # GDAL gives only colour's.
            details["icc_profile"] = profile
        found = microscopy.read_calibration(self.file, "Z" in page_axes, self.shape[-1])
        return details | found | {"metadata": details["metadata"] | found.get("metadata", {})}

    def read(self, planes: np.ndarray) -> Image:
        """The pages of a part of `planes`, upright."""
        height, width, bands = self.shape
        page_shape, numbers = planes.shape[:-1], planes.reshape(-1, planes.shape[-1])
        check_size(self.path, (len(numbers), height, width), bands)
        stack = np.empty((len(numbers), height, width, numbers.shape[1], self._samples), self.dtype)
        places = list(np.ndenumerate(numbers))
        with self._context():
            if self._is_raw:
                for (page, channel), number in places:
                    self._read_raw(number, stack[page, :, :, channel])
            else:
                self._decode(
                    [(self._pages[number], stack[page, :, :, channel]) for (page, channel), number in places]
                )
            mask = self.first.read_mask() if self.first.has_mask else None
        stack = stack.reshape(len(numbers), height, width, bands)
        if self._is_premultiplied:
            _unpremultiply(stack)
        image = from_stack(stack, page_shape, stored_mask=mask, **self.details)
        if len(page_shape) < len(self.page_shape):
            image = replace(image, page_axes=image.page_axes[len(self.page_shape) - len(page_shape) :])
        return apply_orientation(image, self._orientation)

    def _read_raw(self, number: int, out: np.ndarray) -> None:
        key, start = self._key, self._series and self._series.dataoffset
        if start:  # ImageJ writes one directory for a whole stack of over 4 GB.
            self.file.filehandle.seek(start + int(number) * key.nbytes)
            plane = self.file.filehandle.read_array(self.file.byteorder + key.dtype.char, key.size)
        elif (page := self._pages[number]).keyframe.hash != key.hash or page.parent is not self.file:
            return self._decode([(page, out)])
        else:
            plane = page.asarray()
        separate, _, *shape = key.shaped
        out[...] = np.moveaxis(plane.reshape(separate, *shape), 0, -1).reshape(out.shape)
        return None

    def _decode(self, pages: list[tuple[Any, np.ndarray]]) -> None:
        def decode(first: int, last: int) -> None:
            with self._context(GDAL_NUM_THREADS=1):
                for page, out in pages[first:last]:
                    name = f"GTIFF_DIR:off:{page.offset}:{page.parent.filehandle.path}"
                    with open_checked(name, "GTiff") as dataset:
                        raster = Raster(self.path, dataset)
                        if raster.bands not in (1, self._samples):
                            raise FileError(self.path, "has grey pages before coloured ones: save them apart")
                        out[...] = raster.read()

        if self.planes.size == 1:
            self.first.read(out=pages[0][1])
        else:
            parallel(decode, len(pages), _NANOSECONDS_PER_BYTE * len(pages) * pages[0][1].nbytes)


def _arrange_planes(axes: str, shape: tuple[int, ...], channel_axis: ChannelAxis) -> tuple[np.ndarray, str]:
    """The planes' numbers as (..., T, Z, channels), and the letters of all axes but the last."""
    kept = [
        (letter if letter in "TZC" else UNKNOWN_AXIS, n)
        for letter, n in zip(axes, shape, strict=True)
        if n > 1
    ]
    letters = [letter for letter, _ in kept]
    planes = np.arange(math.prod(shape)).reshape([length for _, length in kept])
    if "C" not in letters and isinstance(channel_axis, int):
        axis = channel_axis % (len(letters) + 2)
        if axis < len(letters) and letters[axis] == UNKNOWN_AXIS:
            letters[axis] = "C"
    if "C" not in letters:
        planes, letters = planes[..., None], [*letters, "C"]
    order = sorted(range(len(letters)), key=lambda axis: f"{UNKNOWN_AXIS}TZC".index(letters[axis]))
    page_axes = "".join(letters[axis] for axis in order[:-1])
    return planes.transpose(order), page_axes if page_axes.strip(UNKNOWN_AXIS) else ""


def _unpremultiply(stack: np.ndarray) -> None:
    opaque = np.iinfo(stack.dtype).max if stack.dtype.kind in "iu" else 1
    for page in stack:
        alpha = page[..., -1:]
        colors = page[..., :-1] * np.divide(opaque, alpha, where=alpha > 0, out=np.zeros(alpha.shape))
        page[..., :-1] = colors if opaque == 1 else np.rint(colors).clip(None, opaque)
