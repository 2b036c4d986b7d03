"""`gpushift segment`"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal

from gpushift import io
from gpushift.cli import options
from gpushift.cli.jobs import Batch, Job
from gpushift.cli.options import option
from gpushift.io.files import is_store

_DRAWN_PIXELS, _DRAWN_PAGES = 2**24, 256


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
        "spatial_radius": options.word_or_numbers(spatial_radius, "--spatial-radius"),
        "color_radius": options.word_or_numbers(color_radius, "--color-radius"),
        "color_space": color_space,
    }
    axis = options.channel_axis_of(channel_axis)
    Batch("segment", images, output, device, overwrite, as_json, scheduler).run(
        lambda job: _segment(job, axis, 2 + volume, settings)
    )


def _segment(job: Job, channel_axis: Any, ndim: int, settings: dict[str, Any]) -> None:
    from gpushift import segmentation
    from gpushift.cli.inputs import image_for
    from gpushift.io.image import from_stack

    name = "labels.zarr" if is_store(job.source) else "labels.tif"
    with job.writing(job.folder, name, "regions.csv", "overlay.png") as stage:
        image = image_for(job, channel_axis)
        job.progress.step("segmenting")
        colors, valid = job.on_device(image.colors), job.on_device(image.valid)
        found = segmentation.segment(colors, mask=valid, ndim=ndim, channel_axis=-1, **settings)
        job.progress.step("writing")
        job.note("parameters", **settings | found.parameters)
        overlay = _contact_sheet(
            job.on_host((_shrunk(found, colors, ndim) if image.is_tiled else found).overlay())
        )
        with ThreadPoolExecutor(1) as thread:  # Compressing the picture takes as long as the rest.
            picture = thread.submit(io.write_image, stage / "overlay.png", overlay)
            labels, table = job.on_host(found.labels), found.table()
            pages = table.pop("image", None)
            table = ({"page": pages} if pages is not None and len(colors) > 1 else {}) | table
            io.write_image(stage / name, from_stack(labels[..., None], nodata=-1, geo=image.geo))
            io.write_table(stage / "regions.csv", table | _on_the_map(table, image.geo.get("transform")))
            picture.result()
        job.note("found", regions=len(table["label"]))


def _shrunk(found: Any, colors: Any, ndim: int) -> Any:
    """A tiled image's regions in memory, at every so many pixels and pages: enough for a picture."""
    import dask

    from gpushift.core.images import image_layout
    from gpushift.segmentation.result import Segmentation

    pages = slice(None, None, math.ceil(len(colors) / _DRAWN_PAGES))
    step = math.ceil(math.sqrt(found.labels[pages].size / _DRAWN_PIXELS))
    labels, colors = dask.compute(*(array[pages, ::step, ::step] for array in (found.labels, colors)))
    layout = image_layout(colors.shape, ndim, -1)
    return Segmentation(labels, [0] * layout.batch_size, {}, colors, layout)


def _on_the_map(table: dict[str, Any], transform: Any) -> dict[str, Any]:
    """Each region's centroid and area in the units of the map."""
    if transform is None:
        return {}
    x, y = table["centroid_x"] + 0.5, table["centroid_y"] + 0.5  # The transform starts at a pixel's corner.
    return {
        "map_x": transform.a * x + transform.b * y + transform.c,
        "map_y": transform.d * x + transform.e * y + transform.f,
        "map_area": table["area"] * abs(transform.determinant),
    }


def _contact_sheet(pages: Any) -> Any:
    """(pages, H, W, 3) as one picture, in rows."""
    import numpy as np

    count, height, width, _ = pages.shape
    across = math.ceil(math.sqrt(count))
    pages = np.pad(pages, [(0, -count % across), (0, 0), (0, 0), (0, 0)]) if count % across else pages
    return pages.reshape(-1, across, height, width, 3).swapaxes(1, 2).reshape(-1, across * width, 3)
