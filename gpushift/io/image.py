"""An image from a file, with what must be known to write it back."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpushift.core.images import ChannelAxis, Layout, image_layout
from gpushift.io.files import FileError, PathLike

MAX_PIXELS = 2**28
MAX_VALUES = 2**31


@dataclass(frozen=True)
class Image:
    """What `read_image` returns.

    Attributes
    ----------
    pixels
        Every band at the file's depth, upright: (H, W) or (H, W, bands), with an axis in front if
        there are several pages. Transparency is the last band. A .npy array keeps its own axes.
    channel_axis
        The axis of the bands, or None.
    has_alpha
        Whether the last band is transparency.
    nodata
        The value that marks a missing pixel, or None.
    stored_mask
        A TIFF's own mask, (H, W) and true where there is data, or None.
    geo
        Map coordinates, as rasterio's keywords: ``crs`` and ``transform``, ``gcps`` or ``rpcs``.
    icc_profile
        A photo's colour profile, or None.
    """

    pixels: np.ndarray
    channel_axis: int | None = None
    has_alpha: bool = False
    nodata: float | None = None
    stored_mask: np.ndarray | None = None
    geo: dict[str, Any] = field(default_factory=dict)
    icc_profile: bytes | None = field(default=None, repr=False)

    @property
    def layout(self) -> Layout:
        rank = self.pixels.ndim
        bands = None if self.channel_axis is None else self.channel_axis % rank
        return Layout(self.pixels.shape, tuple(axis for axis in range(rank) if axis != bands)[-2:], bands)

    @property
    def stack(self) -> np.ndarray:
        """The pixels as (pages, H, W, bands)."""
        return self.layout.stacked(self.pixels)

    @property
    def colors(self) -> np.ndarray:
        """`stack` without transparency."""
        return self.stack[..., :-1] if self.has_alpha else self.stack

    @cached_property
    def valid(self) -> np.ndarray | None:
        """(pages, H, W), false where a pixel is transparent, nodata or not finite. None if none is."""
        bands = np.moveaxis(self.colors, -1, 0)
        valid = np.ones(bands.shape[1:], bool)
        if self.has_alpha:
            valid &= self.stack[..., -1] != 0
        if self.stored_mask is not None:
            valid &= self.stored_mask
        if self.nodata is not None:
            # Black and white are real values in one band of a colour. A value like -9999 never is.
            ordinary = self.nodata == 0 or bands.dtype == np.uint8
            present = [band != self.nodata for band in bands]
            valid &= np.any(present, axis=0) if ordinary else np.all(present, axis=0)
        for band in bands if bands.dtype.kind == "f" else ():
            valid &= np.isfinite(band)
        return None if valid.all() else valid

    @cached_property
    def missing_pixels(self) -> int:
        return 0 if self.valid is None else self.valid.size - int(np.count_nonzero(self.valid))

    @property
    def is_tiled(self) -> bool:
        """Whether the pixels are a Dask array."""
        return not isinstance(self.pixels, np.ndarray)

    def with_colors(self, colors: np.ndarray) -> "Image":
        """This image with new `colors`. Transparency and missing pixels stay as they are."""
        if self.valid is not None:
            colors = np.where(self.valid[..., None], colors, self.colors)
        if self.has_alpha:
            colors = np.concatenate([colors, self.stack[..., -1:]], axis=-1)
        return replace(self, pixels=self.layout.unstacked(colors))


def from_stack(stack: np.ndarray, **details: Any) -> Image:
    """An image from (pages, H, W, bands), without the axis of a single page or band."""
    pixels = stack[0] if len(stack) == 1 else stack
    return Image(pixels[..., 0], None, **details) if stack.shape[-1] == 1 else Image(pixels, -1, **details)


def array_layout(path: PathLike, array: Any, channel_axis: ChannelAxis) -> Layout:
    """The axes of a file that holds a bare array."""
    if array.ndim < 2 or array.dtype.kind not in "biuf" or 0 in array.shape:
        raise FileError(path, f"an array of {array.dtype} with shape {array.shape} is not an image")
    try:
        return image_layout(array.shape, 2, channel_axis)
    except ValueError:
        fix = "pass --channel-axis -1 (or its place) for bands, or --channel-axis none for a stack"
        raise FileError(path, f"cannot tell the axes of shape {array.shape}: {fix}") from None


def check_size(path: PathLike, pixel_shape: tuple[int, ...], bands: int) -> None:
    pixels = math.prod(pixel_shape)
    if pixels > MAX_PIXELS:
        raise FileError(path, f"has {pixels:,} pixels, and the limit is {MAX_PIXELS:,}")
    if pixels * bands > MAX_VALUES:
        raise FileError(path, f"has {pixels * bands:,} values in all bands, and the limit is {MAX_VALUES:,}")


def upright(stack: np.ndarray, orientation: int) -> np.ndarray:
    """(pages, H, W, bands) turned as an EXIF orientation says."""
    if orientation in (5, 6, 7, 8):
        stack = stack.swapaxes(1, 2)
    flips = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}
    return np.ascontiguousarray(np.flip(stack, flips.get(orientation, ())))
