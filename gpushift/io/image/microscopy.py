"""Voxel sizes, times and channel names in ImageJ and OME-TIFF files, and writing such stacks."""

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from gpushift.backend.settings import worker_limit
from gpushift.io.files import open_output, split_name
from gpushift.io.image.model import METERS_PER_UNIT, UNKNOWN_AXIS, Image, convert_lengths

_SECONDS_PER_UNIT = {"ns": 1e-9, "µs": 1e-6, "us": 1e-6, "ms": 1e-3, "msec": 1e-3, "min": 60, "d": 86_400}
_SECONDS_PER_UNIT |= dict.fromkeys(("h", "hr", "hour", "hours"), 3600) | {"minute": 60, "minutes": 60}
_IMAGEJ_DISPLAY = ("mode", "LUTs", "Ranges", "Labels", "Info", "min", "max")
_IMAGEJ_TYPES = ("uint8", "uint16", "float32")
_CLASSIC_TIFF_BYTES = 2**32 - 2**26  # With room for the directories.
_GDAL_METADATA_TAG, _GDAL_NODATA_TAG = 42112, 42113


def read_calibration(file: tifffile.TiffFile, has_depth: bool, bands: int) -> dict[str, Any]:
    """The attributes of an `Image` that an ImageJ or OME description gives."""
    lengths: list[tuple[Any, str]]
    if (
        file.is_ome
        and (pixels := ElementTree.fromstring(str(file.ome_metadata)).find(".//{*}Pixels")) is not None
    ):
        lengths = [
            (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX"
        ]
        interval = _to_seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
        names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
        details: dict[str, Any] = {"metadata": {"stack_format": "ome", "times": _read_times(pixels)}}
    elif info := file.imagej_metadata:
        unit, (x, y) = str(info.get("unit", "pixel")), file.pages.first.resolution
        lengths = [(info.get("spacing", 1), info.get("zunit", unit)), (y and 1 / y, info.get("yunit", unit))]
        lengths = [*lengths, (x and 1 / x, unit)] if "unit" in info or "spacing" in info else []
        interval = _to_seconds(info.get("finterval"), str(info.get("tunit", "s")))
        display = {key: info[key] for key in _IMAGEJ_DISPLAY if key in info}
        details = {"metadata": {"stack_format": "imagej", "imagej": display}}
        labels = list(info.get("Labels", ()))  # One for each plane. They name channels if they repeat so.
        names = (
            tuple(labels[:bands]) if bands > 1 and labels == labels[:bands] * (len(labels) // bands) else ()
        )
    else:
        return {}
    details |= {"band_names": names} if any(names) and len(names) == bands else {}
    return details | convert_lengths(lengths[not has_depth :]) | {"frame_interval": interval}


def _to_seconds(value: Any, unit: str) -> float | None:
    return None if value is None else float(value) * _SECONDS_PER_UNIT.get(unit, 1)


def _read_times(pixels: ElementTree.Element) -> list[float]:
    """The seconds at which each time point began, if every one is given."""
    times: dict[int, float] = {}
    for plane in pixels.iterfind("{*}Plane"):
        if (time := _to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s"))) is not None:
            point = int(plane.get("TheT", 0))
            times[point] = min(time, times.get(point, time))
    return [times[point] for point in sorted(times)] if len(times) == int(pixels.get("SizeT", 1)) else []


def write_stack(path: Path, image: Image, stack: np.ndarray) -> None:
    """Write `stack`, the image's pages, as ImageJ or OME-TIFF if its axes or voxels are known."""
    bands = stack.shape[-1]
    page_axes = image.axes.replace("C", "")[:-2]
    is_calibrated = bool(image.page_axes or image.voxel_size or "stack_format" in image.metadata)
    is_rgb = bands - image.has_alpha == 3 and stack.dtype.kind == "u"
    options: dict[str, Any] = {
        "photometric": "minisblack",
        "metadata": {},
        "extratags": _make_gdal_tags(image),
    }
    if image.dpi:
        options |= {"resolution": image.dpi, "resolutionunit": "inch"}

    if is_calibrated and not image.has_alpha and not (is_rgb and image.metadata.get("is_rgb")):
        planes, axes = np.moveaxis(stack, -1, 1), "CYX"
    else:
        planes, axes = stack, "YXS"
        extra = ["unspecified"] * (bands - (3 if is_rgb else 1) - image.has_alpha) + [
            "unassalpha"
        ] * image.has_alpha
        options |= {
            "photometric": "rgb" if is_rgb else "minisblack",
            "planarconfig": "contig",
            "extrasamples": extra,
        }
    if bands == 1:
        planes, axes = stack[..., 0], "YX"
        options = {
            key: value for key, value in options.items() if key not in ("planarconfig", "extrasamples")
        }
    planes, axes = planes.reshape(*image.page_shape, *planes.shape[1:]), page_axes + axes

    kind = None
    if (is_calibrated and UNKNOWN_AXIS not in axes) or split_name(path)[0].lower().endswith(".ome"):
        fits = stack.dtype.name in _IMAGEJ_TYPES and ("S" not in axes or (is_rgb and stack.dtype == np.uint8))
        is_imagej = image.metadata.get("stack_format") == "imagej" and ".ome." not in path.name.lower()
        kind = "imagej" if is_imagej and fits and not image.has_alpha else "ome"
        axes = axes if UNKNOWN_AXIS not in axes else "TZ"[2 - len(page_axes) :] + axes[len(page_axes) :]
        options |= _describe_for_imagej(image) if kind == "imagej" else _describe_for_ome(image, axes)
    options["metadata"]["axes"] = axes
    if kind != "imagej" and stack.dtype.kind != "f":  # ImageJ maps its own stacks, and floats shrink little.
        options |= {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": stack.itemsize < 8}
    is_large = stack.nbytes > _CLASSIC_TIFF_BYTES
    options["truncate"] = is_large and kind == "imagej"
    flavor: dict[str, Any] = {
        "imagej": kind == "imagej",
        "ome": kind == "ome",
        "bigtiff": is_large and kind != "imagej",
    }
    with open_output(path) as file, tifffile.TiffWriter(file, **flavor) as writer:
        writer.write(planes, iccprofile=image.icc_profile, maxworkers=worker_limit(), **options)


def _describe_for_imagej(image: Image) -> dict[str, Any]:
    metadata = dict(image.metadata.get("imagej", {}))
    options: dict[str, Any] = {}
    if len(image.band_names) > 1 and not image.metadata.get("is_rgb"):
        metadata.setdefault("Labels", list(image.band_names) * image.layout.batch_size)
    if image.frame_interval:
        metadata["finterval"] = image.frame_interval
    if size := image.voxel_size:
        metadata["unit"] = (image.voxel_unit or "pixel").replace("µ", "u").encode("unicode_escape").decode()
        metadata |= {"spacing": size[0]} if len(size) == 3 else {}
        options["resolution"] = 1 / size[-1], 1 / size[-2]
    if (colormap := image.metadata.get("colormap")) is not None and image.pixels.dtype == np.uint8:
        options |= {"colormap": colormap, "photometric": "palette"}
    return options | {"metadata": metadata}


def _describe_for_ome(image: Image, axes: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    unit = image.voxel_unit if image.voxel_unit in METERS_PER_UNIT else "pixel"
    for axis, length in zip("XYZ", (image.voxel_size or ())[::-1], strict=False):
        metadata |= {f"PhysicalSize{axis}": length, f"PhysicalSize{axis}Unit": unit}
    if image.frame_interval:
        metadata["TimeIncrement"] = image.frame_interval
    if image.band_names and "S" not in axes:
        metadata["Channel"] = {"Name": list(image.band_names)}
    if axes[0] == "T" and len(times := image.metadata.get("times", ())) == image.page_shape[0]:
        per_time = math.prod(image.page_shape[1:]) * (image.layout.channels if "C" in axes else 1)
        metadata["Plane"] = {"DeltaT": np.repeat(times, per_time).tolist()}
    return {"metadata": metadata}


def _make_gdal_tags(image: Image) -> list[tuple[Any, ...]]:
    """Nodata and the bands' descriptions, in the tags where GDAL keeps them."""
    root = ElementTree.Element("GDALMetadata")
    described = {"description": image.band_names, "unittype": image.band_units}
    for role, values in (described | {"scale": image.scales, "offset": image.offsets}).items():
        for band, value in enumerate(values):
            ElementTree.SubElement(root, "Item", name=role.upper(), sample=str(band), role=role).text = str(
                value
            )
    tags = {_GDAL_METADATA_TAG: ElementTree.tostring(root)} if len(root) else {}
    tags |= {} if image.nodata is None else {_GDAL_NODATA_TAG: repr(image.nodata).encode()}
    return [(code, "s", 0, text, False) for code, text in tags.items()]
