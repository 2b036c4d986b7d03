"""`gpushift ranklets`"""

from typing import Annotated, Any

import gpushift as gs
from gpushift import io
from gpushift.cli import options
from gpushift.cli.jobs import Batch, Job
from gpushift.cli.options import option
from gpushift.io.files import is_store

_DRAWN_SIDE = 2048
_ORIENTATIONS = ("vertical", "horizontal", "diagonal")


def ranklets(
    images: options.Images,
    output: options.FolderOrFile = options.RESULTS,
    size: Annotated[str, option("The window's side: an even number up to 512, or several.", "N")] = "8",
    mode: options.Mode = "reflect",
    channel_axis: options.ChannelAxis = "auto",
    alpha: options.Alpha = None,
    bands: options.Bands = False,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure contrast in a way that ignores brightness and gamma.

    Writes the vertical, horizontal and diagonal responses as NAME-ranklets.tif, and draws them in
    NAME-ranklets.png. If -o names a .tif, .npy, .zarr or .png, it writes only that.

    \b
    Example:
      gpushift ranklets xray.png --size 4,16 -o out
    """
    sizes = options.parse_numbers(size, "--size")
    reading = {"channel_axis": options.parse_channel_axis(channel_axis), "alpha": alpha}
    Batch("ranklets", images, output, device, overwrite, as_json, scheduler, bands).run(
        lambda job: _ranklets(job, reading, sizes, mode)
    )


def _ranklets(job: Job, reading: dict[str, Any], given_sizes: list[float], mode: options.Mode) -> None:
    import numpy as np

    from gpushift.cli.inputs import read_input_image
    from gpushift.filters.ranks import window_sizes
    from gpushift.io.image.model import check_size

    sizes = list(window_sizes([int(size) if size.is_integer() else size for size in given_sizes]))
    target = job.choose_image_target(".zarr" if is_store(job.source) else ".tif")
    names = [target.name] if target == job.batch.output else [target.name, f"{target.stem}.png"]
    if target.suffix.lower() not in (".tif", ".tiff", ".npy", ".zarr", ".png"):
        raise io.FileError(target, "ranklets go to a .tif, .npy or .zarr file, or to a .png picture")
    image = read_input_image(job, **reading)
    colors = image.colors
    if not image.is_tiled:
        check_size(target, colors.shape[:-1], len(sizes) * 3 * colors.shape[-1])
    job.note("parameters", size=sizes, mode=mode)
    with job.stage(target.parent, *names) as stage:
        job.progress.step("ranking")
        if image.valid is not None:  # NaN is the mask that every device has.
            colors = np.where(image.valid[..., None], colors, np.float32("nan"))
        responses = job.to_host(gs.ranklets(job.to_device(colors), sizes, mode=mode, channel_axis=-1))
        job.progress.step("writing")
        for path in (stage / name for name in names):
            if path.suffix.lower() == ".png":
                from gpushift.cli.pictures import save_figure
                from gpushift.plotting.responses import plot_responses

                drawn, corner = responses[:, :, 0], [0, 0]
                if image.is_tiled:  # Drawing it all would compute it all again.
                    corner = [max(length - _DRAWN_SIDE, 0) // 2 for length in colors.shape[1:3]]
                    drawn = drawn[:, :, *(slice(at, at + _DRAWN_SIDE) for at in corner)].compute()
                save_figure(plot_responses(drawn, sizes, corner), path)
            elif path.suffix.lower() in (".npy", ".zarr"):
                single = [axis for axis in (0, 2, 5) if responses.shape[axis] == 1]
                channels = None if 5 in single else -1
                io.write_image(path, io.Image(responses.squeeze(tuple(single)), channels, geo=image.geo))
            else:
                bands = np.moveaxis(responses, (2, 5), (0, 3))  # Pages, sizes, orientations, bands, H, W.
                bands = np.moveaxis(bands.reshape(len(colors), -1, *colors.shape[1:3]), 1, -1)
                own = image.band_names or range(colors.shape[-1])
                described = (
                    f"{way} {size} of {band}" for size in sizes for way in _ORIENTATIONS for band in own
                )
                io.write_image(path, image.with_bands(bands, nodata=np.nan, band_names=tuple(described)))
