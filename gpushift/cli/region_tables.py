"""The columns of `gpushift segment`'s tables: under the bands' names, and in the file's physical units."""

import math
from typing import Any

import numpy as np

from gpushift import io

Columns = list[tuple[str, Any]]
_STATISTICS = ("mean", "std", "min", "max")


def find_spacing(image: "io.Image", ndim: int) -> tuple[float, ...] | None:
    """The voxel size, or a pixel's on the map. A scene placed by control points has none, and gets 1."""
    return (
        _get_voxel_size(image, ndim)
        or _find_map_spacing(image, ndim)
        or ((1.0,) * ndim if image.geo else None)
    )


def describe_regions(found: Any, image: "io.Image", ndim: int) -> Columns:
    """Plain columns are in pixels. Those in physical units follow, and have the unit in their names."""
    table = found.table(spacing=1)
    table["area"] = table.pop("pixels")
    for band, (scale, offset) in enumerate(zip(image.scales, image.offsets, strict=False)):
        mean, deviation, *ends = (table[f"{statistic}_{band}"] * scale for statistic in _STATISTICS)
        physical = mean + offset, np.abs(deviation), *np.sort(ends, axis=0) + offset
        table.update(zip((f"{statistic}_{band}" for statistic in _STATISTICS), physical, strict=True))
    columns = _describe_pages(table, image, ndim)
    for name, values in table.items():
        statistic, _, band = name.partition("_")
        if band.isdecimal() and image.band_names:
            name = f"{statistic}_{image.band_names[int(band)] or band}"
        columns.append((name, values))
    if size := _get_voxel_size(image, ndim):
        measured, unit = found.table(spacing=size), _name_unit(image)
        columns += [(f"{axis}_{unit}", measured[f"centroid_{axis}"]) for axis in "zyx"[-ndim:]]
        area, border = (
            (f"volume_{unit}3", f"surface_{unit}2") if ndim == 3 else (f"area_{unit}2", f"perimeter_{unit}")
        )
        columns += [(area, measured["area"]), (border, measured["perimeter"])]
        table["elongation"][:] = measured["elongation"]
    if (transform := image.geo.get("transform")) is not None:
        x, y = (
            table["centroid_x"] + 0.5,
            table["centroid_y"] + 0.5,
        )  # The transform starts at a pixel's corner.
        columns += [
            ("map_x", transform.a * x + transform.b * y + transform.c),
            ("map_y", transform.d * x + transform.e * y + transform.f),
            ("map_area", table["area"] * abs(transform.determinant)),
        ]
    if size := _find_map_spacing(image, ndim):
        measured = found.table(spacing=size)
        columns.append(("map_perimeter", measured["perimeter"]))
        table["elongation"][:] = measured["elongation"]
    return columns


def describe_neighbors(found: Any, image: "io.Image", ndim: int) -> Columns:
    table = found.neighbors(spacing=1)
    columns = [*_describe_pages(table, image, ndim), *table.items()]
    if size := _get_voxel_size(image, ndim):
        columns.append(
            (f"border_{_name_unit(image)}{'2' * (ndim == 3)}", found.neighbors(spacing=size)["border"])
        )
    if size := _find_map_spacing(image, ndim):
        columns.append(("map_border", found.neighbors(spacing=size)["border"]))
    return columns


def _describe_pages(table: dict[str, Any], image: "io.Image", ndim: int) -> Columns:
    """Takes the column ``image`` out of the table."""
    pages, batch = table.pop("image", None), image.page_shape[: len(image.page_shape) - ndim + 2]
    if pages is None or not batch:
        return []
    places = zip(image.page_axes.lower(), np.unravel_index(pages, batch), strict=False)
    return [("page", pages), *((axis, place) for axis, place in places if axis in "tz")]


def _get_voxel_size(image: "io.Image", ndim: int) -> tuple[float, ...] | None:
    return image.voxel_size[-ndim:] if image.voxel_size and len(image.voxel_size) >= ndim else None


def _find_map_spacing(image: "io.Image", ndim: int) -> tuple[float, ...] | None:
    if (transform := image.geo.get("transform")) is None or ndim != 2:
        return None
    return math.hypot(transform.b, transform.e), math.hypot(transform.a, transform.d)


def _name_unit(image: "io.Image") -> str:
    return (image.voxel_unit or "units").replace("µ", "u")
