"""`gpushift segment`"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpushift import io
from gpushift.cli import options
from gpushift.cli.jobs import Batch, Job
from gpushift.cli.options import option
from gpushift.io.files import get_suffix, is_store

_DRAWN_PIXELS, _DRAWN_PAGES = 2**24, 256
_OWN_LABEL_FORMATS = (".zarr", ".nii", ".nii.gz")  # A TIFF would lose their chunks or their orientation.


def segment(
    images: options.Images,
    output: options.Folder = options.RESULTS,
    scale: Annotated[float, option("Above 1 gives coarser regions, below 1 finer.", "S")] = 1.0,
    regions: Annotated[
        int | None, option("How many regions, in place of --scale.", "N", "--regions", "--n-regions")
    ] = None,
    markers: Annotated[
        Path | None, option("An image of numbered seeds, each of which becomes a region.", "FILE")
    ] = None,
    compactness: Annotated[
        float | None, option("From 0 for content alone to 1 for regular cells. [default: auto]", "C")
    ] = None,
    min_size: Annotated[int | None, option("The fewest pixels in a region. [default: auto]", "N")] = None,
    spatial_radius: Annotated[str, option("The filter's radius in pixels, or one an axis.", "R")] = "auto",
    color_radius: Annotated[str, option("Its radius in Lab, or in the bands' units.", "R")] = "auto",
    color_space: Annotated[Literal["auto", "rgb", "bands"], option("rgb goes through Lab.")] = "auto",
    objects: Annotated[bool, option("Find separate objects on a background.", None, "--objects")] = False,
    diameter: Annotated[
        float | None, option("That of a typical object, in pixels. [default: auto]", "D")
    ] = None,
    polarity: Annotated[
        Literal["auto", "bright", "dark"], option("The objects, against the background.")
    ] = "auto",
    channel: Annotated[
        str | None, option("The band with the objects: a name, or a number from 0. [default: all]", "BAND")
    ] = None,
    spacing: Annotated[
        str | None, option("A voxel's sides, as z,y,x or y,x. Default: the file's.", "SIDES")
    ] = None,
    volume: options.Volume = False,
    channel_axis: options.ChannelAxis = "auto",
    alpha: options.Alpha = None,
    bands: options.Bands = False,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Divide images into regions, or find the objects in them.

    Writes labels.tif, regions.csv, neighbors.csv and overlay.png, and for a map regions.gpkg.
    Each of several images gets a folder of its own.

    \b
    Examples:
      gpushift segment scene.tif -o out
      gpushift segment photos/*.jpg --regions 200 -o out
      gpushift segment nuclei.tif --objects -o out
    """
    for_regions: dict[str, Any] = {
        "scale": scale,
        "n_regions": regions,
        "markers": markers,
        "compactness": "auto" if compactness is None else compactness,
        "min_size": "auto" if min_size is None else min_size,
        "spatial_radius": options.parse_word_or_numbers(spatial_radius, "--spatial-radius"),
        "color_radius": options.parse_word_or_numbers(color_radius, "--color-radius"),
        "color_space": color_space,
    }
    for_objects = {
        "diameter": "auto" if diameter is None else diameter,
        "polarity": polarity,
        "channel": channel,
    }
    settings, unused = (for_objects, for_regions) if objects else (for_regions, for_objects)
    for name, value in unused.items():
        if value not in ((1,) if name == "scale" else ("auto", None)):
            problem = "does not apply to --objects" if objects else "needs --objects"
            raise typer.BadParameter(problem, param_hint=f"--{name.removeprefix('n_').replace('_', '-')}")
    ndim = 2 + volume
    sides = None if spacing is None else tuple(options.parse_numbers(spacing, "--spacing", (ndim,)))
    reading = {"channel_axis": options.parse_channel_axis(channel_axis), "alpha": alpha}
    Batch("segment", images, output, device, overwrite, as_json, scheduler, bands).run(
        lambda job: _segment(job, reading, ndim, sides, settings), also_read=[markers] if markers else []
    )


def _segment(
    job: Job, reading: dict[str, Any], ndim: int, spacing: tuple[float, ...] | None, settings: dict[str, Any]
) -> None:
    from gpushift.cli.inputs import read_input_image, split_volumes
    from gpushift.cli.region_tables import describe_neighbors, describe_regions

    suffix = ".zarr" if is_store(job.source) else get_suffix(job.source)
    name = f"labels{suffix if suffix in _OWN_LABEL_FORMATS else '.tif'}"
    folder, image = job.folder, read_input_image(job, **reading)
    if spacing is not None:
        image = replace(image, voxel_size=spacing, voxel_unit=None)
    transform = image.geo.get("transform") if ndim == 2 else None
    vectors = [] if transform is None else ["regions.gpkg"]
    with job.stage(folder, name, "regions.csv", "neighbors.csv", "overlay.png", *vectors) as stage:
        job.progress.step("segmenting")
        colors, valid = (
            job.to_device(split_volumes(image, each, ndim == 3)) for each in (image.colors, image.valid)
        )
        found = _find_regions(job, image, colors, valid, ndim, dict(settings))
        job.progress.step("writing")
        overlay = _make_contact_sheet(
            job.to_host((_subsample(found, colors, ndim) if image.is_tiled else found).overlay())
        )
        with ThreadPoolExecutor(1) as thread:  # Compressing the picture takes as long as the rest.
            picture = thread.submit(io.write_image, stage / "overlay.png", overlay)
            labels, columns = job.to_host(found.labels), describe_regions(found, image, ndim)
            io.write_image(
                stage / name, image.with_bands(labels.reshape(-1, *labels.shape[-2:], 1), nodata=-1)
            )
            io.write_table(stage / "regions.csv", columns)
            io.write_table(stage / "neighbors.csv", describe_neighbors(found, image, ndim))
            if vectors:
                from gpushift.io.vectors import write_polygons

                write_polygons(stage / vectors[0], found.polygons(transform), columns, image.geo.get("crs"))
            picture.result()
        job.note("found", regions=len(columns[0][1]))


def _find_regions(
    job: Job, image: "io.Image", colors: Any, valid: Any, ndim: int, settings: dict[str, Any]
) -> Any:
    from gpushift import segmentation
    from gpushift.cli.region_tables import find_spacing

    spacing = find_spacing(image, ndim)
    shared: dict[str, Any] = {"mask": valid, "spacing": spacing, "ndim": ndim, "channel_axis": -1}
    if "diameter" in settings:
        pixel, diameter = min(spacing or [1]), settings["diameter"]
        found = segmentation.segment_objects(
            colors,
            diameter if diameter == "auto" else diameter * pixel,
            polarity=settings["polarity"],
            channel=_find_band(image, settings["channel"]),
            **shared,
        )
        in_pixels = (
            {"diameter": found.parameters["diameter"] / pixel} if "diameter" in found.parameters else {}
        )
        job.note("parameters", **settings | found.parameters | in_pixels)
        return found
    markers = (
        None if (path := settings.pop("markers")) is None else _read_markers(path, colors.shape[:-1], ndim)
    )
    found = segmentation.segment(colors, markers=markers, **shared, **settings)
    job.note("parameters", **settings | found.parameters)
    return found


def _find_band(image: "io.Image", text: str | None) -> int | None:
    if text is None:
        return None
    names = [str(band) for band in range(image.colors.shape[-1])]
    for choices in image.band_names, names:
        if text in choices:
            return choices.index(text)
    raise ValueError(f"has no band {text!r} for --channel, only {', '.join([*image.band_names, *names])}")


def _read_markers(path: Path, shape: tuple[int, ...], ndim: int) -> Any:
    """For labels of this shape: one page or volume for all, or one for each."""
    stack = io.open_image(path, channel_axis=None).stack
    fitting = [own for own in (shape, shape[-ndim:]) if math.prod(own) == stack.size]
    if stack.shape[1:] != (*shape[-2:], 1) or not fitting:
        raise io.FileError(
            path, f"markers need one band of the image's size, {shape[-1]} × {shape[-2]}, and its pages"
        )
    return stack.reshape(fitting[0])


def _subsample(found: Any, colors: Any, ndim: int) -> Any:
    """A tiled image's regions in memory, at every so many pixels and pages: enough for a picture."""
    import dask

    from gpushift.core.images import image_layout
    from gpushift.segmentation.result import Segmentation

    slices = colors.shape[1:-3]  # Of each volume, if there are several.
    pages = [slice(None, None, math.ceil(len(colors) * math.prod(slices) / _DRAWN_PAGES))] * (1 + len(slices))
    step = math.ceil(math.sqrt(found.labels[*pages].size / _DRAWN_PIXELS))
    labels, colors = dask.compute(*(array[*pages, ::step, ::step] for array in (found.labels, colors)))
    layout = image_layout(colors.shape, ndim, -1)
    return Segmentation(labels, [0] * layout.batch_size, found.parameters, colors, layout)


def _make_contact_sheet(pages: Any) -> Any:
    """(..., H, W, 3) as one picture, in rows."""
    import numpy as np

    pages = pages.reshape(-1, *pages.shape[-3:])
    count, height, width, _ = pages.shape
    across = math.ceil(math.sqrt(count))
    pages = np.pad(pages, [(0, -count % across), (0, 0), (0, 0), (0, 0)]) if count % across else pages
    return pages.reshape(-1, across, height, width, 3).swapaxes(1, 2).reshape(-1, across * width, 3)
