"""Writing an image, in a format that can hold it."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.backend.libraries import Array
from gpushift.core.values import as_array
from gpushift.io.files import FileError, PathLike, get_suffix, open_output, stage_file
from gpushift.io.image.model import Image, from_stack

_FORMATS = {
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".pgm": "PNM",
    ".ppm": "PNM",
    ".nii": "NIFTI",
    ".nii.gz": "NIFTI",
    ".npy": "NPY",
    ".zarr": "ZARR",
}
_MAX_SIDES = {"JPEG": 65_500, "WEBP": 16_383}
_STORED_TYPES = {"bool": np.uint8, "float16": np.float32}  # GDAL, ImageJ and NIfTI lack these.


def write_image(path: PathLike, image: Image | Array, *, overwrite: bool = False) -> None:
    """Write an image whole or not at all, in the format that the name's ending says.

    Parameters
    ----------
    path : str or path
        A name that ends in .tif, .png, .jpg, .webp, .pgm, .ppm, .nii, .nii.gz, .npy or .zarr. Only TIFF
        keeps all metadata. A stack with named axes becomes OME-TIFF, unless it came from ImageJ.
    image : Image or array
        An array has shape (H, W) or (H, W, bands), and in PNG and WebP its second or fourth band is
        transparency. An `Image` of Dask arrays goes to .tif or .zarr by tiles.
    overwrite : bool
        Whether to replace an existing file, and remove GDAL's overviews and metadata beside it.

    Raises
    ------
    FileError
        If the format would lose depth, bands, pages or transparency, or if the disk is full.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_image(f"{folder}/bands.tif", np.zeros((4, 6, 7), np.float32))
    ...     io.read_image(f"{folder}/bands.tif").pixels.shape
    (4, 6, 7)
    """
    suffix = get_suffix(path)
    if not isinstance(image, Image):
        pixels = to_host(as_array(image, "image"))
        if pixels.ndim not in (2, 3):
            raise ValueError(f"image must have shape (H, W) or (H, W, bands), not {pixels.shape}")
        has_alpha = pixels.shape[2:] in ((2,), (4,)) and suffix in (".png", ".webp")
        image = Image(pixels, -1 if pixels.ndim == 3 else None, has_alpha)
    if loss := find_pixel_loss(suffix, image):
        raise FileError(path, loss)
    if lost := find_metadata_loss(suffix, image):
        warnings.warn(f"only a .tif keeps the {' and the '.join(lost)}", stacklevel=2)
    kind = _FORMATS[suffix]
    if image.is_tiled and kind != "ZARR" and (kind != "TIFF" or image.layout.batch_size > 1):
        from gpushift.io.image.tiled import load_into_memory

        image = load_into_memory(path, image)
    with stage_file(path, overwrite=overwrite) as draft:
        _write_file(draft, image, kind)


def _write_file(path: Path, image: Image, kind: str) -> None:
    if kind == "ZARR":
        from gpushift.io.image.stores import write_store

        write_store(path, image)
    elif kind == "NPY":
        with open_output(path) as file:
            np.save(file, image.pixels)
    elif kind == "NIFTI":
        from gpushift.io.image.nifti import write_nifti

        write_nifti(path, image, _get_storable_stack(image))
    elif kind == "TIFF":
        _write_tiff(path, image, _get_storable_stack(image))
    elif kind == "PNM" or image.pixels.dtype == np.uint16:
        from gpushift.io.image.photos import add_png_metadata
        from gpushift.io.image.raster_writer import encode_raster

        image = _mask_to_alpha(image)
        encoded = encode_raster(path, image, image.stack, kind)
        path.write_bytes(add_png_metadata(encoded, image) if kind == "PNG" else encoded)
    else:
        from gpushift.io.image.photos import write_photo

        write_photo(path, _mask_to_alpha(image), kind)


def _write_tiff(path: Path, image: Image, stack: Any) -> None:
    is_stack = len(stack) > 1 or image.voxel_size or "stack_format" in image.metadata or ".ome." in path.name
    if image.is_tiled:
        from gpushift.io.image.windows import write_by_tiles

        write_by_tiles(path, image, stack)
    elif is_stack and not image.geo and image.stored_mask is None:
        from gpushift.io.image.microscopy import write_stack

        write_stack(path, image, stack)
    else:
        from gpushift.io.image.raster_writer import encode_raster

        path.write_bytes(encode_raster(path, image, stack, "GTiff"))


def _get_storable_stack(image: Image) -> Any:
    return image.stack.astype(_STORED_TYPES.get(image.pixels.dtype.name, image.pixels.dtype), copy=False)


def find_pixel_loss(suffix: str, image: Image) -> str | None:
    """Why the format with this ending cannot hold the image's pixels, or None if it can."""
    if (kind := _FORMATS.get(suffix)) is None:
        return f"an image's name must end in one of {', '.join(_FORMATS)}"
    if kind in ("TIFF", "NIFTI", "NPY", "ZARR"):
        return None
    pages, height, width, bands = image.colors.shape
    depths = ("uint8", "uint16") if kind in ("PNG", "PNM") else ("uint8",)
    is_opaque = kind in ("JPEG", "PNM")
    losses = {
        f"{image.pixels.dtype} values": image.pixels.dtype.name not in depths,
        f"{bands} band{'s' * (bands > 1)}": bands not in {".pgm": (1,), ".ppm": (3,)}.get(suffix, (1, 3)),
        f"{pages} pages": pages > 1,
        f"{width} x {height} pixels": max(height, width) > _MAX_SIDES.get(kind, 2**31),
        "transparent or missing pixels": is_opaque and (image.has_alpha or image.valid is not None),
    }
    return next((f"{suffix} cannot hold {what}: write a .tif" for what, lost in losses.items() if lost), None)


def find_metadata_loss(suffix: str, image: Image) -> list[str]:
    """What the format with this ending would drop, of that which gives the pixels their meaning."""
    kind = _FORMATS[suffix]
    if kind == "TIFF":
        return []
    is_one_scale = len(set(image.scales)) == len(set(image.offsets)) == 1
    # NaN, and a label of -1, speak for themselves.
    has_marks = image.stored_mask is not None or str(image.nodata) not in ("None", "nan", "-1")
    losses = {
        "map coordinates": image.geo,
        "voxel size": image.voxel_size and kind not in ("NIFTI", "ZARR"),
        "scale and offset": image.scales and not (kind == "NIFTI" and is_one_scale),
        "marks of missing pixels": kind in ("NIFTI", "NPY", "ZARR") and has_marks,
    }
    return [what for what, lost in losses.items() if lost]


def _mask_to_alpha(image: Image) -> Image:
    """The image with its missing pixels transparent, for formats that have no other mask."""
    if not image.has_alpha and image.valid is not None:
        alpha = image.valid[..., None].astype(image.pixels.dtype) * np.iinfo(image.pixels.dtype).max
        pixels = from_stack(np.concatenate([image.stack, alpha], axis=-1)).pixels
        image = replace(image, pixels=pixels, channel_axis=-1, has_alpha=True)
    return replace(image, nodata=None, stored_mask=None)
