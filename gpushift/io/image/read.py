"""Reading an image, whatever its format."""

import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np

from gpushift.core.images import ChannelAxis
from gpushift.core.values import as_array
from gpushift.io.files import FileError, PathLike, get_suffix, is_store, list_files, map_array
from gpushift.io.formats import RASTER_SUFFIXES, identify
from gpushift.io.image import scenes
from gpushift.io.image.model import MAX_PIXELS, Image, check_size, find_array_layout

_MAX_PIXELS_AT_ONCE = 2**26
_PHOTO_FORMATS = ("jpeg", "png", "gif", "bmp", "webp", "avif", "plain pnm", "heic")
_ENVI_SUFFIXES = ("", ".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin", ".flt")


def read_image(
    path: PathLike | Sequence[PathLike], *, channel_axis: ChannelAxis = "auto", alpha: bool | None = None
) -> Image:
    """Read an image upright, at full depth and with every band. Palettes and CMYK become colours.

    Parameters
    ----------
    path : str or path, or a sequence of them
        A local photo, TIFF, ImageJ or OME stack, GDAL raster, NIfTI volume or .npy array. Its contents
        tell the format, not its name. Several files, or a folder of georeferenced ones, are the bands
        of one scene.
    channel_axis : int, None or "auto"
        The axis of the bands in an array or TIFF stack that does not name its axes. None means a stack
        of grey pages.
    alpha : bool, optional
        Whether the last band is transparency. The default follows the file, except that on a map the
        band must also be mostly opaque.

    Returns
    -------
    Image
        The pixels, with their axes, coordinates and other metadata.

    Raises
    ------
    FileError
        If the file is missing, damaged, of another kind or too large, or refers to a URL.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_image(f"{folder}/deep.png", np.full((4, 6, 3), 1000, np.uint16))
    ...     image = io.read_image(f"{folder}/deep.png")
    >>> image.pixels.shape, image.axes, int(image.pixels.max())
    ((4, 6, 3), 'YXC', 1000)
    """
    return _read_scene(path, partial(_read_file, channel_axis=channel_axis, alpha=alpha))


def open_image(
    path: PathLike | Sequence[PathLike],
    *,
    channel_axis: ChannelAxis = "auto",
    alpha: bool | None = None,
    tiled: bool = False,
) -> Image:
    """`read_image`, but a Zarr store or a large raster is read only as it is used, as a Dask array.

    Parameters
    ----------
    path : str or path, or a sequence of them
        As for `read_image`, or a Zarr array, an OME-Zarr image or a group of one image.
    channel_axis : int, None or "auto"
        As for `read_image`.
    alpha : bool, optional
        As for `read_image`.
    tiled : bool
        Give a Dask array whatever the file's size and format.

    Returns
    -------
    Image
        Its `is_tiled` tells whether the pixels are a Dask array.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_image(f"{folder}/small.tif", np.zeros((4, 6), np.uint8))
    ...     io.open_image(f"{folder}/small.tif").is_tiled
    False
    """
    # Without Dask, a file is read whole for as long as it can be.
    limit = 0 if tiled else _MAX_PIXELS_AT_ONCE if find_spec("dask") else MAX_PIXELS
    image = _read_scene(path, partial(_read_file, channel_axis=channel_axis, alpha=alpha, whole_up_to=limit))
    if not tiled and not image.is_tiled:
        return image
    from gpushift.io.image.tiled import TiledImage

    return TiledImage.from_image(image)


def _read_scene(path: PathLike | Sequence[PathLike], read: Callable[[PathLike], Image]) -> Image:
    if not isinstance(path, str | os.PathLike):
        paths, folder = list(path), None
    elif os.path.isdir(path) and not is_store(path) and (found := list_files(path, RASTER_SUFFIXES)):
        paths, folder = list(found), path
    else:
        return read(path)
    if not paths:
        raise ValueError("a scene needs at least one file")
    parts = [read(paths[0])]
    if folder is not None and not parts[0].geo:  # They could as well be slices, frames or separate images.
        raise FileError(folder, "is a folder whose images are not on a map, so not one scene: name the files")
    for each in paths[1:]:
        parts.append(read(each))
        scenes.check_same_grid(each, parts[-1], paths[0], parts[0])
        if not parts[-1].is_tiled:
            check_size(each, parts[0].layout.pixel_shape, len(paths))
    return parts[0] if len(parts) == 1 else scenes.join_bands(paths[0], parts, scenes.name_by_file(paths))


def _read_file(
    path: PathLike, channel_axis: ChannelAxis, alpha: bool | None, whole_up_to: int | None = None
) -> Image:
    """A raster of one page with more pixels than `whole_up_to` is read by windows. With None, none is."""
    if is_store(path):
        if whole_up_to is None:
            raise FileError(path, "is a Zarr store, which `open_image` reads")
        from gpushift.io.image.stores import read_store

        return read_store(path, channel_axis)
    path = _find_raw_file(path)
    kind = identify(path).name
    if kind == "npy":
        image = _read_array(path, channel_axis)
    elif kind == "nifti":
        from gpushift.io.image.nifti import read_nifti

        image = read_nifti(path)
    elif kind in _PHOTO_FORMATS:
        from gpushift.io.image.photos import read_heic, read_photo

        image = read_heic(path) if kind == "heic" else read_photo(path, kind)
    elif kind == "tiff":
        return _read_tiff(path, channel_axis, alpha, whole_up_to)
    else:
        return _read_raster(path, alpha, whole_up_to)
    return image if alpha is None else replace(image, has_alpha=alpha and image.layout.channels > 1)


def _find_raw_file(path: PathLike) -> PathLike:
    """For the header of an ENVI or ESRI raster, the file that holds its pixels."""
    if get_suffix(path) != ".hdr" or not os.path.isfile(path):
        return path
    stem = os.path.splitext(path)[0]
    beside = (name for name in sorted(glob.glob(f"{glob.escape(stem)}*")) if os.path.isfile(name))
    return next((name for name in beside if name[len(stem) :].lower() in _ENVI_SUFFIXES), path)


def _read_array(path: PathLike, channel_axis: ChannelAxis) -> Image:
    array = map_array(path)
    layout = find_array_layout(path, array, channel_axis)
    check_size(path, layout.pixel_shape, layout.channels)
    return Image(np.array(as_array(array, "the array"), order="C"), layout.channel_axis)


def _read_tiff(
    path: PathLike, channel_axis: ChannelAxis, alpha: bool | None, whole_up_to: int | None
) -> Image:
    from gpushift.io.image.tiff import TiffStack

    with TiffStack(path, channel_axis, alpha) as stack:
        if whole_up_to is None or stack.shape[0] * stack.shape[1] <= whole_up_to or not stack.is_as_stored:
            return stack.read(stack.planes)
        from gpushift.io.image.windows import read_by_windows

        return read_by_windows(stack.first, stack.details)


def _read_raster(path: PathLike, alpha: bool | None, whole_up_to: int | None) -> Image:
    from gpushift.io.image import rasters
    from gpushift.io.image.gdal import gdal_context, open_local

    with gdal_context(path), open_local(path) as dataset:
        if not dataset.count:
            return scenes.join_bands(path, rasters.read_variables(path, dataset))
        raster = rasters.Raster(path, dataset)
        if whole_up_to is None or dataset.width * dataset.height <= whole_up_to:
            return rasters.read_page(raster, alpha)
        from gpushift.io.image.windows import read_by_windows

        return read_by_windows(raster, raster.describe(alpha))
