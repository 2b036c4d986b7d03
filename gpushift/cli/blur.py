"""`gpushift blur`"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

import gpushift as gs
from gpushift import io
from gpushift.cli import options
from gpushift.cli.jobs import Batch, Job
from gpushift.cli.options import option
from gpushift.io.files import get_suffix, is_store

_ALPHA_UNIT = 2**16  # 255 × 255 × this fits in uint32.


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
    alpha: options.Alpha = None,
    bands: options.Bands = False,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Blur images, keeping their depth, bands, axes and metadata.

    Writes NAME-blur in the input's format. Missing pixels carry no weight, and stay missing.
    Transparency is blurred too.

    \b
    Examples:
      gpushift blur photo.jpg --sigma 8 -o soft.jpg
      gpushift blur tiles/*.tif --radius 5 -o smoothed
    """
    if sigma is not None and radius is not None:
        raise typer.BadParameter("give --sigma or --radius, not both")
    if radius is None:
        width = {"sigma": options.parse_one_or_each(sigma or "2", "--sigma"), "method": method, "passes": 3}
    else:
        width = {"radius": options.parse_one_or_each(radius, "--radius"), "passes": 1}
    settings = width | ({} if passes is None else {"passes": passes}) | {"mode": mode, "ndim": 2 + volume}
    reading = {"channel_axis": options.parse_channel_axis(channel_axis), "alpha": alpha}
    Batch("blur", images, output, device, overwrite, as_json, scheduler, bands).run(
        lambda job: _blur(job, reading, settings)
    )


def _blur(job: Job, reading: dict[str, Any], settings: dict[str, Any]) -> None:
    from gpushift.cli.inputs import read_input_image, split_volumes
    from gpushift.io.image.write import find_pixel_loss

    image = read_input_image(job, **reading)
    target = job.choose_image_target(_choose_suffix(job.source, image))
    if loss := find_pixel_loss(get_suffix(target), image):
        raise io.FileError(target, loss)
    job.note("parameters", **settings)

    def blur_stack(stack: Any) -> Any:
        values, mask = (split_volumes(image, each, settings["ndim"] == 3) for each in (stack, has_data))
        blur = gs.blur if "sigma" in settings else gs.box_blur
        blurred = blur(job.to_device(values), mask=job.to_device(mask), channel_axis=-1, **settings)
        return job.to_host(blurred).reshape(stack.shape)

    with job.stage(target.parent, target.name) as stage:
        job.progress.step("blurring")
        has_data = image.without_alpha().valid
        result = _blur_premultiplied(image, blur_stack) if image.has_alpha else [blur_stack(image.colors)]
        job.progress.step("writing")
        io.write_image(stage / target.name, image.with_colors(*result))


def _choose_suffix(source: str, image: "io.Image") -> str:
    """The input's own format if that loses nothing, else PNG or TIFF."""
    from gpushift.io.image.write import find_metadata_loss, find_pixel_loss

    own = ".zarr" if is_store(source) else get_suffix(source)
    for suffix in own, ".png":
        if not find_pixel_loss(suffix, image) and not find_metadata_loss(suffix, image):
            return suffix
    return ".tif"


def _blur_premultiplied(image: "io.Image", blur_stack: Callable[[Any], Any]) -> list[Any]:
    """The colours, as blur(alpha * color) / blur(alpha), and the blurred alpha (Porter and Duff 1984)."""
    import numpy as np

    dtype, alpha = image.pixels.dtype, image.stack[..., -1:]
    if not image.is_tiled and alpha.min() == alpha.max():  # Equal weights cancel.
        blurred = blur_stack(image.stack)
        if blurred[..., -1].min() == alpha.max():
            return [blurred[..., :-1], blurred[..., -1:]]
    # 8-bit images stay in integers, which give the same result on every device and in any tiling.
    unit = (
        np.uint32(_ALPHA_UNIT)
        if dtype == np.uint8
        else np.float32(1)
        if dtype == np.float32
        else np.float64(1)
    )
    weights = alpha * unit
    sums = blur_stack(np.concatenate([np.where(alpha > 0, image.colors, 0) * weights, weights], axis=-1))
    sums = sums.astype(np.float32) if dtype == np.uint8 else sums
    weights = sums[..., -1:]
    colors = np.where(weights > 0, sums[..., :-1] / np.where(weights > 0, weights, 1), image.colors)
    if dtype.kind == "f":
        return [colors.astype(dtype), weights.astype(dtype)]
    limits = np.iinfo(dtype)
    return [
        np.rint(part).clip(limits.min, limits.max).astype(dtype) for part in (colors, weights / float(unit))
    ]
