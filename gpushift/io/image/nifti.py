"""NIfTI volumes, through NiBabel. Needs the ``nifti`` extra."""

import gzip
import math
import os
import zlib
from pathlib import Path

import nibabel
import numpy as np

from gpushift.io.files import FileError, PathLike, get_suffix, open_output, read_head, translate_errors
from gpushift.io.image.model import Image, check_size, from_stack, normalize_unit

_SECONDS_PER_UNIT = {"msec": 1e-3, "usec": 1e-6}
_UNIT_NAMES = {"m": "meter", "mm": "mm", "µm": "micron"}
_NIFTI2_HEADER_BYTES = 540


def read_nifti(path: PathLike) -> Image:
    """The voxels as stored, with the file's x, y, z, time and components as (T, Z, Y, X, bands)."""
    damaged = OSError, EOFError, ValueError, zlib.error, nibabel.spatialimages.HeaderDataError
    opener = gzip.open if read_head(path, 2) == b"\x1f\x8b" else open
    with (
        translate_errors(path, "is cut short or damaged", *damaged, nibabel.wrapstruct.WrapStructError),
        opener(os.path.abspath(path), "rb") as file,
    ):
        is_second = nibabel.Nifti2Header.may_contain_header(file.read(_NIFTI2_HEADER_BYTES))
        file.seek(0)
        kind = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
        volume = kind.from_file_map(kind.make_file_map({"image": file}), mmap=False)
        if len(volume.shape) > 5 or volume.get_data_dtype().kind == "c":
            raise FileError(
                path, f"holds {volume.get_data_dtype()} with shape {volume.shape}, which is no image"
            )
        width, height, depth, frames, bands = (*volume.shape, 1, 1, 1, 1)[:5]
        check_size(path, (frames, depth, height, width), bands)
        voxels = volume.dataobj.get_unscaled().reshape(width, height, depth, frames, bands)
    if voxels.dtype.names:  # RGB.
        voxels = np.concatenate([voxels[name] for name in voxels.dtype.names], axis=-1)
    stack = np.ascontiguousarray(voxels.transpose(3, 2, 1, 0, 4), voxels.dtype.newbyteorder("="))
    pages = {letter: length for letter, length in (("T", frames), ("Z", depth)) if length > 1}
    header, scale, offset = volume.header, float(volume.dataobj.slope), float(volume.dataobj.inter)
    zooms = [float(f"{zoom:.7g}") for zoom in (*header.get_zooms(), 1, 1, 1)]
    space, time = header.get_xyzt_units()
    count = stack.shape[-1] * ((scale, offset) != (1, 0))
    return from_stack(
        stack.reshape(-1, *stack.shape[2:]),
        tuple(pages.values()),
        page_axes="".join(pages),
        voxel_size=tuple(zooms[: 2 + (depth > 1)][::-1]),
        voxel_unit=None if space == "unknown" else normalize_unit(space),
        frame_interval=zooms[3] * _SECONDS_PER_UNIT.get(time, 1) if frames > 1 else None,
        scales=(scale,) * count,
        offsets=(offset,) * count,
        metadata={"nifti": header},
    )


def write_nifti(path: Path, image: Image, stack: np.ndarray) -> None:
    """With the orientation and the rest of the header, if the image came from a NIfTI file."""
    depth = 1 if image.page_axes == "T" else math.prod(image.page_shape[-1:])
    voxels = stack.reshape(-1, depth, *stack.shape[1:]).transpose(3, 2, 1, 0, 4)
    while voxels.ndim > 3 and voxels.shape[-1] == 1:
        voxels = voxels[..., 0]
    header = image.metadata.get("nifti")
    is_second = isinstance(header, nibabel.Nifti2Header) or max(voxels.shape) >= 2**15
    kind = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
    if header is not None:
        volume = kind(voxels, None, header, dtype=voxels.dtype)
    else:
        zooms = [*(image.voxel_size or ())[::-1], 1, 1, 1][:3]
        volume = kind(voxels, np.diag([*zooms, 1]), dtype=voxels.dtype)
        volume.header.set_zooms([*zooms, image.frame_interval or 1, 1][: voxels.ndim])
        volume.header.set_xyzt_units(_UNIT_NAMES.get(image.voxel_unit or ""), "sec")
    volume.header.set_slope_inter(*(image.scales[:1] or [1]), *(image.offsets[:1] or [0]))
    with open_output(path) as file:
        if get_suffix(path) == ".nii":
            volume.to_stream(file)
        else:
            with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=1, mtime=0) as packed:
                volume.to_stream(packed)
