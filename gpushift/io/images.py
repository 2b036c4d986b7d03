"""Reading and writing an image, whatever its format."""

import warnings
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.core.images import ChannelAxis
from gpushift.core.values import as_array
from gpushift.io.arrays import mapped_array
from gpushift.io.files import NPY_SIGNATURE, FileError, PathLike, first_bytes, is_store, suffix_of
from gpushift.io.image import MAX_PIXELS, Image, array_layout, check_size, from_stack
from gpushift.io.outputs import staged_file

WRITTEN_FORMATS = {
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".npy": "NPY",
    ".zarr": "ZARR",
}

_GDAL_DRIVERS = {
    b"II*\0": "GTiff",
    b"MM\0*": "GTiff",
    b"II+\0": "GTiff",
    b"MM\0+": "GTiff",
    b"\0\0\0\x0cjP  ": "JP2OpenJPEG",
}
_MAX_SIDES = {"JPEG": 65_500, "WEBP": 16_383}
_MAX_PIXELS_AT_ONCE = 2**26


def read_image(path: PathLike, *, channel_axis: ChannelAxis = "auto") -> Image:
    """Read an image upright, at full depth and with every band. Palettes and CMYK become colours.

    Parameters
    ----------
    path
        A local JPEG, PNG, WebP, GIF, BMP, AVIF, TIFF, GeoTIFF, JPEG 2000 or .npy file. Its contents
        tell the format, not its name.
    channel_axis
        The axis of a .npy array's bands, or None for a stack of grey pages.

    Raises
    ------
    FileError
        If the file is missing, damaged, of another kind or too large.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_image(f"{folder}/deep.png", np.full((4, 6, 3), 1000, np.uint16))
    ...     image = io.read_image(f"{folder}/deep.png")
    >>> image.pixels.shape, int(image.pixels.max())
    ((4, 6, 3), 1000)
    """
    head = first_bytes(path, 8)
    if head.startswith(NPY_SIGNATURE):
        return _read_array(path, channel_axis)
    if driver := _GDAL_DRIVERS.get(head[:4]) or _GDAL_DRIVERS.get(head):
        from gpushift.io.rasters import read_raster

        return read_raster(path, driver)
    from gpushift.io.photos import read_photo

    return read_photo(path)


def open_image(path: PathLike, *, channel_axis: ChannelAxis = "auto", tiled: bool = False) -> Image:
    """`read_image`, but a Zarr store or a large TIFF is read only as it is used: its pixels are a Dask array.

    Parameters
    ----------
    path, channel_axis
        As for `read_image`. The path may also be a Zarr array, an OME-Zarr image or a group of one image.
    tiled
        Give a Dask array whatever the file's size and format.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_image(f"{folder}/small.tif", np.zeros((4, 6), np.uint8))
    ...     io.open_image(f"{folder}/small.tif").is_tiled
    False
    """
    if is_store(path):
        from gpushift.io.stores import read_store

        return read_store(path, channel_axis)
    if _GDAL_DRIVERS.get(first_bytes(path, 4)) == "GTiff":
        from gpushift.io.rasters import pixels_by_windows

        # Without Dask, a file is read whole for as long as it can be.
        most = 0 if tiled else _MAX_PIXELS_AT_ONCE if find_spec("dask") else MAX_PIXELS
        if pixels_by_windows(path) > most:
            from gpushift.io.windows import read_by_windows

            return read_by_windows(path)
    image = read_image(path, channel_axis=channel_axis)
    if not tiled:
        return image
    from gpushift.io.tiled import TiledImage

    return TiledImage.of(image)


def _read_array(path: PathLike, channel_axis: ChannelAxis) -> Image:
    array = mapped_array(path)
    layout = array_layout(path, array, channel_axis)
    check_size(path, layout.pixel_shape, layout.channels)
    return Image(np.array(as_array(array, "the array"), order="C"), layout.channel_axis)


def write_image(path: PathLike, image: Image | Any, *, overwrite: bool = False) -> None:
    """Write an image whole or not at all, in the format that the name's ending says.

    Parameters
    ----------
    path
        A name that ends in .tif, .png, .jpg, .webp, .npy or .zarr. Only TIFF keeps map coordinates.
    image
        An `Image`, or an array of shape (H, W) or (H, W, bands). In PNG and WebP, an array's second
        or fourth band is transparency. An `Image` of Dask arrays goes to .tif or .zarr by tiles.
    overwrite
        Whether to replace an existing file.

    Raises
    ------
    FileError
        If the format would lose depth, bands, pages or transparency.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_image(f"{folder}/bands.tif", np.zeros((4, 6, 7), np.float32))
    ...     io.read_image(f"{folder}/bands.tif").pixels.shape
    (4, 6, 7)
    """
    if not isinstance(image, Image):
        pixels = to_host(as_array(image, "image"))
        if pixels.ndim not in (2, 3):
            raise ValueError(f"image must have shape (H, W) or (H, W, bands), not {pixels.shape}")
        has_alpha = pixels.shape[2:] in ((2,), (4,)) and suffix_of(path) in (".png", ".webp")
        image = Image(pixels, -1 if pixels.ndim == 3 else None, has_alpha)
    if loss := format_loss(suffix_of(path), image):
        raise FileError(path, loss)
    kind = WRITTEN_FORMATS[suffix_of(path)]
    if kind != "TIFF" and image.geo:
        warnings.warn("only a .tif keeps the map coordinates", stacklevel=2)
    if image.is_tiled and kind != "ZARR" and (kind != "TIFF" or image.layout.batch_size > 1):
        from gpushift.io.tiled import in_memory

        image = in_memory(path, image)
    with staged_file(path, overwrite=overwrite) as draft:
        if kind == "ZARR":
            from gpushift.io.stores import write_store

            write_store(draft, image)
        elif image.is_tiled:
            from gpushift.io.windows import write_by_tiles

            write_by_tiles(draft, image)
        elif kind == "NPY":
            with draft.open("wb") as file:
                np.save(file, image.pixels)
        elif kind == "TIFF" or image.pixels.dtype == np.uint16:
            from gpushift.io.rasters import write_raster

            write_raster(draft, *((image, "GTiff") if kind == "TIFF" else (_with_alpha(image), "PNG")))
        else:
            from gpushift.io.photos import write_photo

            write_photo(draft, _with_alpha(image), kind)


def format_loss(suffix: str, image: Image) -> str | None:
    """Why the format with this ending cannot hold the image, or None if it can."""
    if (kind := WRITTEN_FORMATS.get(suffix)) is None:
        return f"an image's name must end in one of {', '.join(WRITTEN_FORMATS)}"
    if kind in ("TIFF", "NPY", "ZARR"):
        return None
    pages, height, width, bands = image.colors.shape
    depths = ("uint8", "uint16") if kind == "PNG" else ("uint8",)
    losses = {
        f"{image.pixels.dtype} values": image.pixels.dtype.name not in depths,
        f"{bands} bands": bands not in (1, 3),
        f"{pages} pages": pages > 1,
        f"{width} x {height} pixels": max(height, width) > _MAX_SIDES.get(kind, 2**31),
        "transparent or missing pixels": kind == "JPEG" and (image.has_alpha or image.valid is not None),
    }
    return next((f"{suffix} cannot hold {what}: write a .tif" for what, lost in losses.items() if lost), None)


def _with_alpha(image: Image) -> Image:
    """The image with its missing pixels transparent, for formats that have no other mask."""
    if image.has_alpha or image.valid is None:
        return replace(image, nodata=None, stored_mask=None)
    alpha = image.valid[..., None].astype(image.pixels.dtype) * np.iinfo(image.pixels.dtype).max
    return from_stack(np.concatenate([image.stack, alpha], axis=-1), has_alpha=True)
