"""An image from a file, with what must be known to write it back."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, Layout, image_layout
from gpushift.io.files import FileError, PathLike

MAX_PIXELS = 2**28
MAX_VALUES = 2**31

UNKNOWN_AXIS = "Q"  # As in tifffile.
METERS_PER_UNIT = {
    "m": 1,
    "cm": 1e-2,
    "mm": 1e-3,
    "µm": 1e-6,
    "nm": 1e-9,
    "Å": 1e-10,
    "pm": 1e-12,
    "in": 0.0254,
}

_NODATA_MARGIN = 2**-20  # GDAL takes floats within a few ulps of nodata, relatively, for nodata.


@dataclass(frozen=True)
class Image:
    """What `read_image` returns.

    Attributes
    ----------
    pixels : numpy.ndarray
        Every band as the file stores it, upright: (H, W) or (H, W, bands), with axes in front for
        time, depth or pages. Transparency is the last band. A .npy array keeps its own axes.
    channel_axis : int or None
        The axis of the bands.
    has_alpha : bool
        Whether the last band is transparency. The colours are not premultiplied by it.
    nodata : float or None
        The value that marks a missing pixel.
    stored_mask : numpy.ndarray or None
        A raster's own mask, (H, W) and true where there is data.
    geo : dict
        Map coordinates, as rasterio's keywords: ``crs`` and ``transform``, ``gcps`` or ``rpcs``.
    icc_profile : bytes or None
        The colour profile.
    page_axes : str
        The axes in front of (H, W), where the file names them: "T", "Z" or "TZ".
    voxel_size : tuple of float or None
        The distances between voxels, as (y, x) or (z, y, x), in `voxel_unit`.
    voxel_unit : str or None
        Such as "µm" or "mm".
    frame_interval : float or None
        The seconds between time points.
    dpi : tuple of float or None
        The print resolution, as (x, y).
    band_names, band_units : tuple of str
        One for each band of `colors`, or empty.
    scales, offsets : tuple of float
        One for each band of `colors`, or empty. A physical value is ``pixel * scale + offset``.
    metadata : dict
        What else is written back, by format: GDAL's tags, ImageJ's display settings, a NIfTI header.
    """

    pixels: np.ndarray
    channel_axis: int | None = None
    has_alpha: bool = False
    nodata: float | None = None
    stored_mask: np.ndarray | None = None
    geo: dict[str, Any] = field(default_factory=dict)
    icc_profile: bytes | None = field(default=None, repr=False)
    page_axes: str = ""
    voxel_size: tuple[float, ...] | None = None
    voxel_unit: str | None = None
    frame_interval: float | None = None
    dpi: tuple[float, float] | None = None
    band_names: tuple[str, ...] = ()
    band_units: tuple[str, ...] = ()
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def layout(self) -> Layout:
        rank = self.pixels.ndim
        bands = None if self.channel_axis is None else self.channel_axis % rank
        return Layout(self.pixels.shape, tuple(axis for axis in range(rank) if axis != bands)[-2:], bands)

    @property
    def page_shape(self) -> tuple[int, ...]:
        """The lengths of the axes in front of (H, W)."""
        return self.layout.pixel_shape[:-2]

    @property
    def axes(self) -> str:
        """A letter for each axis of `pixels`: T (time), Z (depth), Y, X, C (bands), or Q (unnamed)."""
        count = len(self.page_shape)
        letters = [*(self.page_axes if len(self.page_axes) == count else UNKNOWN_AXIS * count), "Y", "X"]
        if (bands := self.layout.channel_axis) is not None:
            letters.insert(bands, "C")
        return "".join(letters)

    @property
    def stack(self) -> np.ndarray:
        """The pixels as (pages, H, W, bands)."""
        return self.layout.to_stack(self.pixels)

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

    def without_alpha(self) -> "Image":
        """This image without its band of transparency.

        Returns
        -------
        Image
            In it, transparent pixels are no longer missing.
        """
        if not self.has_alpha:
            return self
        colors = self.colors.reshape(*self.page_shape, *self.colors.shape[1:])
        return replace(self, pixels=colors, channel_axis=-1, has_alpha=False)

    def with_colors(self, colors: Array, alpha: Array | None = None) -> "Image":
        """This image with new `colors`. Missing pixels stay missing, and no other pixel becomes so.

        Parameters
        ----------
        colors : array
            (pages, H, W, bands). A value that equals `nodata` moves one step towards the old value.
        alpha : array, optional
            New transparency, as (pages, H, W, 1). The default keeps the image's own.

        Returns
        -------
        Image
            With this one's axes, coordinates and other metadata.
        """
        old, valid = self.colors, self.valid
        if alpha is not None and valid is not None:  # Pixels that were only transparent may show now.
            valid = self.without_alpha().valid
        if self.nodata is not None and math.isfinite(self.nodata):
            colors = _avoid_nodata(colors, old, self.nodata)
        if valid is not None:
            colors = np.where(valid[..., None], colors, old)
        if self.has_alpha:
            colors = np.concatenate([colors, self.stack[..., -1:] if alpha is None else alpha], axis=-1)
        return replace(self, pixels=self.layout.from_stack(colors))

    def with_bands(self, stack: Array, **changes: object) -> "Image":
        """An image of other quantities, such as labels, on the same grid.

        Parameters
        ----------
        stack : array
            (pages, H, W, bands), with any number of bands.
        **changes : object
            Attributes of the new image, such as `nodata` and `band_names`.

        Returns
        -------
        Image
            With this one's axes, voxel size and coordinates, and nothing that describes its bands.
        """
        kept = {name: getattr(self, name) for name in _GRID_FIELDS}
        kept["metadata"] = {name: value for name, value in self.metadata.items() if name in _GRID_METADATA}
        return from_stack(stack, self.page_shape, **kept | changes)


_GRID_FIELDS = ("geo", "page_axes", "voxel_size", "voxel_unit", "frame_interval", "dpi")
_GRID_METADATA = ("nifti", "stack_format", "times")


def _avoid_nodata(colors: Array, old: Array, nodata: float) -> Array:
    if colors.dtype.kind == "f":
        step = max(abs(nodata) * _NODATA_MARGIN, float(np.finfo(colors.dtype).tiny))
        hits = (colors > nodata - step) & (colors < nodata + step) if abs(nodata) < 1e30 else colors == nodata
    else:
        step, hits = 1, colors == nodata
    if isinstance(hits, np.ndarray) and not hits.any():
        return colors
    for side, value in (old > nodata, nodata + step), (old < nodata, nodata - step):
        with np.errstate(all="ignore"):  # Past the type's range no old value lies, so it is not used.
            colors = np.where(hits & side, np.array(value).astype(colors.dtype), colors)
    return colors


def from_stack(stack: Array, page_shape: tuple[int, ...] | None = None, **details: Any) -> Image:
    """An image from (pages, H, W, bands), without the axis of a single page or band."""
    if page_shape is None:
        page_shape = stack.shape[:1] if len(stack) > 1 else ()
    pixels = stack.reshape(*page_shape, *stack.shape[1:])
    return Image(pixels[..., 0], None, **details) if stack.shape[-1] == 1 else Image(pixels, -1, **details)


def name_bands(name: str, count: int) -> tuple[str, ...]:
    return (name,) if count == 1 else tuple(f"{name}_{band}" for band in range(count))


def find_array_layout(path: PathLike, array: Any, channel_axis: ChannelAxis) -> Layout:
    """The axes of a file that holds a bare array."""
    if array.ndim < 2 or array.dtype.kind not in "biuf" or 0 in array.shape:
        raise FileError(path, f"an array of {array.dtype} with shape {array.shape} is not an image")
    try:
        return image_layout(array.shape, 2, channel_axis)
    except ValueError:
        fix = "pass `channel_axis=-1` (or its place) for bands, or `channel_axis=None` for a stack"
        raise FileError(path, f"cannot tell the axes of shape {array.shape}: {fix}") from None


def check_size(path: PathLike, pixel_shape: tuple[int, ...], bands: int) -> None:
    pixels = math.prod(pixel_shape)
    if pixels > MAX_PIXELS:
        raise FileError(path, f"has {pixels:,} pixels, and the limit is {MAX_PIXELS:,}")
    if pixels * bands > MAX_VALUES:
        raise FileError(path, f"has {pixels * bands:,} values in all bands, and the limit is {MAX_VALUES:,}")


def apply_orientation(image: Image, orientation: int) -> Image:
    """The image turned as an EXIF orientation says."""
    flips = {2: (2,), 3: (1, 2), 4: (1,), 5: (), 6: (2,), 7: (1, 2), 8: (1,)}
    if orientation not in flips:
        return image
    stack = image.stack
    if orientation >= 5:
        stack, size = stack.swapaxes(1, 2), image.voxel_size
        dpi = image.dpi and (image.dpi[1], image.dpi[0])
        image = replace(image, dpi=dpi, voxel_size=size and (*size[:-2], size[-1], size[-2]))
    turned = from_stack(np.ascontiguousarray(np.flip(stack, flips[orientation])), image.page_shape)
    return replace(image, pixels=turned.pixels)


def convert_lengths(lengths: list[tuple[Any, str]]) -> dict[str, Any]:
    """Lengths with their units, as a voxel size in the unit of x. Without a depth it is a pixel's size."""
    lengths = lengths[1:] if len(lengths) == 3 and not lengths[0][0] else lengths
    if len(lengths) < 2 or not all(value and float(value) > 0 for value, _ in lengths):
        return {}
    units = [normalize_unit(str(unit)) for _, unit in lengths]
    known = METERS_PER_UNIT.keys() >= set(units)
    factors = [METERS_PER_UNIT[unit] / METERS_PER_UNIT[units[-1]] if known else 1 for unit in units]
    size = tuple(
        float(f"{float(value) * factor:.9g}") for (value, _), factor in zip(lengths, factors, strict=True)
    )
    return {"voxel_size": size, "voxel_unit": units[-1], "dpi": None}


def normalize_unit(unit: str) -> str:
    """A unit of length in the spelling of `METERS_PER_UNIT`, if it is one of those."""
    spellings = {
        "µm": ("um", "μm", r"\u00b5m", "micron", "microns", "micrometer", "micrometre"),
        "nm": ("nanometer", "nanometre"),
        "mm": ("millimeter", "millimetre"),
        "m": ("meter", "metre"),
        "in": ("inch", "inches"),
    }
    return next((name for name, others in spellings.items() if unit.lower() in others), unit)
