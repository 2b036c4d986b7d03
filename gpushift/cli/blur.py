"""`gpushift blur`"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import gpushift as gs
from gpushift import io
from gpushift.cli import options
from gpushift.cli.jobs import Batch, Job
from gpushift.cli.options import option
from gpushift.io.files import is_store


def blur(
    images: options.Images,
    output: options.FolderOrFile = options.RESULTS,
    sigma: Annotated[
        str | None, option("The Gaussian's standard deviation in pixels, or one an axis. [default: 2]", "S")
    ] = None,
    radius: Annotated[str | None, option("Average over a box 2R + 1 wide instead.", "R")] = None,
    passes: Annotated[int | None, option("How many boxes. [default: 3, or 1 with --radius]", "N")] = None,
    method: Annotated[
        Literal["extended", "two-width", "equal"], option("How boxes make up the Gaussian.")
    ] = "extended",
    mode: options.Mode = "reflect",
    volume: options.Volume = False,
    channel_axis: options.ChannelAxis = "auto",
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Blur images, keeping their depth, bands and map coordinates.

    Writes NAME-blur in the input's format. Missing pixels carry no weight, and stay missing.

    \b
    Examples:
      gpushift blur photo.jpg --sigma 8 -o soft.jpg
      gpushift blur tiles/*.tif --radius 5 -o smoothed
    """
    if sigma is not None and radius is not None:
        raise typer.BadParameter("give --sigma or --radius, not both")
    if radius is None:
        width = {"sigma": options.one_or_each(sigma or "2", "--sigma"), "method": method, "passes": 3}
    else:
        width = {"radius": options.one_or_each(radius, "--radius"), "passes": 1}
    settings = width | ({} if passes is None else {"passes": passes}) | {"mode": mode, "ndim": 2 + volume}
    axis = options.channel_axis_of(channel_axis)
    Batch("blur", images, output, device, overwrite, as_json, scheduler).run(
        lambda job: _blur(job, axis, settings)
    )


def _blur(job: Job, channel_axis: Any, settings: dict[str, Any]) -> None:
    from gpushift.cli.inputs import image_for
    from gpushift.io.images import format_loss

    image = image_for(job, channel_axis)
    own = ".zarr" if is_store(job.source) else Path(job.source).suffix.lower()
    suffixes = (own, ".png", ".tif") if own == ".npy" or not image.geo else (".tif",)
    target = job.image_target(next(suffix for suffix in suffixes if not format_loss(suffix, image)))
    if loss := format_loss(target.suffix.lower(), image):
        raise io.FileError(target, loss)
    job.note("parameters", **settings)
    with job.writing(target.parent, target.name) as stage:
        job.progress.step("blurring")
        blur = gs.blur if "sigma" in settings else gs.box_blur
        colors = blur(
            job.on_device(image.colors), mask=job.on_device(image.valid), channel_axis=-1, **settings
        )
        job.progress.step("writing")
        io.write_image(stage / target.name, image.with_colors(job.on_host(colors)))
