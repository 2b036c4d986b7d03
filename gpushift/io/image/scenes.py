"""A scene that comes as one file a band."""

import functools
import operator
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpushift.io.files import FileError, PathLike, find_shared_prefix, split_name
from gpushift.io.image.model import Image, check_size, from_stack, name_bands

_MAX_DRIFT_PIXELS = 0.01


def name_by_file(paths: Sequence[PathLike]) -> list[str]:
    """What tells the files apart: B2 and B3 for scene_B2.tif and scene_B3.tif."""
    shared = find_shared_prefix(paths)
    return [split_name(path)[0].removeprefix(shared) for path in paths]


def check_same_grid(path: PathLike, image: Image, first_path: PathLike, first: Image) -> None:
    def describe(each: Image) -> str:
        return " x ".join(map(str, each.layout.pixel_shape[::-1]))

    if describe(image) != describe(first):
        sizes = f"has {describe(image)} pixels, but {os.fspath(first_path)} has {describe(first)}"
        raise FileError(path, f"{sizes}: give only the bands of one grid")
    here, there = image.geo.get("transform"), first.geo.get("transform")
    is_aligned = here == there
    if here and there:  # Each coefficient's error, as it grows across the image, is far below a pixel.
        height, width = image.layout.spatial_shape
        drift = np.subtract(here[:6], there[:6]) * ([width, height, 1] * 2)
        is_aligned = np.abs(drift).max() <= _MAX_DRIFT_PIXELS * abs(there.determinant) ** 0.5
    if not is_aligned or image.geo.get("crs") != first.geo.get("crs"):
        raise FileError(path, f"does not lie on the same map grid as {os.fspath(first_path)}")


def join_bands(path: PathLike, parts: list[Image], names: Sequence[str] = ()) -> Image:
    """One image with the bands of all. A pixel that is missing in any of them is missing."""
    first, counts = parts[0], [part.colors.shape[-1] for part in parts]
    if not any(part.is_tiled for part in parts):
        check_size(path, first.layout.pixel_shape, sum(counts))

    def gather(attribute: str, default: Any) -> tuple[Any, ...]:
        found = [getattr(part, attribute) for part in parts]
        filled = (each or (default,) * count for each, count in zip(found, counts, strict=True))
        return sum(filled, ()) if any(found) else ()

    band_names = gather("band_names", "")
    if names and (not all(band_names) or len(set(band_names)) < sum(counts)):
        band_names = sum(map(name_bands, names, counts), ())
    masks = [part.valid for part in parts if part.valid is not None]
    # A stored mask is one page. In a stack, nodata and NaN still mark their pixels.
    mask = functools.reduce(operator.and_, masks)[0] if masks and not first.page_shape else None
    joined = from_stack(np.concatenate([part.colors for part in parts], axis=-1), first.page_shape)
    kept = {
        key: value for key, value in first.metadata.items() if key not in ("band_tags", "imagej", "is_rgb")
    }
    return replace(
        first,
        pixels=joined.pixels,
        channel_axis=joined.channel_axis,
        has_alpha=False,
        nodata=first.nodata if len({str(part.nodata) for part in parts}) == 1 else None,
        stored_mask=mask,
        icc_profile=None,
        band_names=band_names,
        band_units=gather("band_units", ""),
        scales=gather("scales", 1.0),
        offsets=gather("offsets", 0.0),
        metadata=kept | {"files": [name for part in parts for name in part.metadata.get("files", ())]},
    )
