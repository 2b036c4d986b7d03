"""`gpushift segment`"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal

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
    min_size: Annotated[int | None, option("The fewest pixels in a region. [default: auto]", "N")] = None,
    spatial_radius: Annotated[str, option("The filter's radius in pixels, or one an axis.", "R")] = "auto",
    color_radius: Annotated[str, option("Its radius in Lab, or in the bands' units.", "R")] = "auto",
    color_space: Annotated[Literal["auto", "rgb", "bands"], option("rgb goes through Lab.")] = "auto",
    volume: options.Volume = False,
    channel_axis: options.ChannelAxis = "auto",
    alpha: options.Alpha = None,
    bands: options.Bands = False,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Divide images into regions.

    Writes labels.tif, regions.csv and overlay.png. Each of several images gets a folder of its own.

    \b
    Examples:
      gpushift segment scene.tif -o out
      gpushift segment photos/*.jpg --regions 200 -o out
    """
    settings = {
        "scale": scale,
        "n_regions": regions,
        "min_size": "auto" if min_size is None else min_size,
        "spatial_radius": options.parse_word_or_numbers(spatial_radius, "--spatial-radius"),
        "color_radius": options.parse_word_or_numbers(color_radius, "--color-radius"),
        "color_space": color_space,
    }
    reading = {"channel_axis": options.parse_channel_axis(channel_axis), "alpha": alpha}
    Batch("segment", images, output, device, overwrite, as_json, scheduler, bands).run(
        lambda job: _segment(job, reading, 2 + volume, settings)
    )


def _segment(job: Job, reading: dict[str, Any], ndim: int, settings: dict[str, Any]) -> None:
    from gpushift import segmentation
    from gpushift.cli.inputs import read_input_image, split_volumes

    suffix = ".zarr" if is_store(job.source) else get_suffix(job.source)
    name = f"labels{suffix if suffix in _OWN_LABEL_FORMATS else '.tif'}"
    with job.stage(job.folder, name, "regions.csv", "overlay.png") as stage:
        image = read_input_image(job, **reading)
        job.progress.step("segmenting")
        colors, valid = (
            job.to_device(split_volumes(image, each, ndim == 3)) for each in (image.colors, image.valid)
        )
        found = segmentation.segment(colors, mask=valid, ndim=ndim, channel_axis=-1, **settings)
        job.progress.step("writing")
        job.note("parameters", **settings | found.parameters)
        overlay = _make_contact_sheet(
            job.to_host((_subsample(found, colors, ndim) if image.is_tiled else found).overlay())
        )
        with ThreadPoolExecutor(1) as thread:  # Compressing the picture takes as long as the rest.
            picture = thread.submit(io.write_image, stage / "overlay.png", overlay)
            labels, table = job.to_host(found.labels), found.table()
            io.write_image(
                stage / name, image.with_bands(labels.reshape(-1, *labels.shape[-2:], 1), nodata=-1)
            )
            io.write_table(stage / "regions.csv", _describe_regions(table, image, ndim))
            picture.result()
        job.note("found", regions=len(table["label"]))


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
    return Segmentation(labels, [0] * layout.batch_size, {}, colors, layout)


def _describe_regions(table: dict[str, Any], image: "io.Image", ndim: int) -> list[tuple[str, Any]]:
    """The columns of regions.csv: physical means under the bands' names, and places in physical units."""
    import numpy as np

    columns = []
    if (pages := table.get("image")) is not None and (
        batch := image.page_shape[: len(image.page_shape) - ndim + 2]
    ):
        columns.append(("page", pages))
        places = zip(image.page_axes.lower(), np.unravel_index(pages, batch), strict=False)
        columns += [(axis, place) for axis, place in places if axis in "tz"]
    for name, values in table.items():
        if name.startswith("mean_"):
            band = int(name.removeprefix("mean_"))
            name = f"mean_{image.band_names[band] or band}" if image.band_names else name
            values = values * image.scales[band] + image.offsets[band] if image.scales else values
        columns += [(name, values)] * (name != "image")
    if image.voxel_size and len(image.voxel_size) >= ndim:
        size, unit = image.voxel_size[-ndim:], (image.voxel_unit or "units").replace("µ", "u")
        columns += [
            (f"{axis}_{unit}", table[f"centroid_{axis}"] * step)
            for axis, step in zip("zyx"[-ndim:], size, strict=True)
        ]
        columns.append((f"{'volume' if ndim == 3 else 'area'}_{unit}{ndim}", table["area"] * math.prod(size)))
    return [*columns, *_locate_on_map(table, image.geo.get("transform")).items()]


def _locate_on_map(table: dict[str, Any], transform: Any) -> dict[str, Any]:
    """Each region's centroid and area in the units of the map."""
    if transform is None:
        return {}
    x, y = table["centroid_x"] + 0.5, table["centroid_y"] + 0.5  # The transform starts at a pixel's corner.
    return {
        "map_x": transform.a * x + transform.b * y + transform.c,
        "map_y": transform.d * x + transform.e * y + transform.f,
        "map_area": table["area"] * abs(transform.determinant),
    }


def _make_contact_sheet(pages: Any) -> Any:
    """(..., H, W, 3) as one picture, in rows."""
    import numpy as np

    pages = pages.reshape(-1, *pages.shape[-3:])
    count, height, width, _ = pages.shape
    across = math.ceil(math.sqrt(count))
    pages = np.pad(pages, [(0, -count % across), (0, 0), (0, 0), (0, 0)]) if count % across else pages
    return pages.reshape(-1, across, height, width, 3).swapaxes(1, 2).reshape(-1, across * width, 3)
