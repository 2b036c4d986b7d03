"""`gpushift track`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from gpushift.cli import options
from gpushift.cli.jobs import Batch
from gpushift.cli.options import option
from gpushift.io.files import list_files
from gpushift.io.formats import IMAGE_SUFFIXES


def track(
    video: Annotated[
        str,
        typer.Argument(
            metavar="VIDEO", help="A video, a TIFF stack, a folder of frames, or camera, camera:1 ..."
        ),
    ],
    output: options.Folder = options.RESULTS,
    box: Annotated[
        list[str] | None,
        option(
            "A target's left, top, width and height in pixels. Repeat it for more targets. "
            "End it with @FRAME for one that comes in later.",
            "[NAME=]X,Y,W,H",
        ),
    ] = None,
    start: Annotated[int, option("The frame that the boxes are on, from 0.", "FRAME", min=0)] = 0,
    end: Annotated[int | None, option("The last frame to track.", "FRAME", min=0)] = None,
    preview: Annotated[
        bool, option("Only write the start frame, with a pixel grid and any boxes.", None, "--preview")
    ] = False,
    no_video: Annotated[bool, option("Write only tracks.csv, which is quicker.", None, "--no-video")] = False,
    fps: Annotated[
        float | None, option("Frames a second. [default: the file's own times, or 30]", "N")
    ] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Follow targets through a video.

    Writes tracks.csv and tracks.mp4. If the video is cut short or the run is stopped, all that was
    tracked is kept.

    \b
    Examples:
      gpushift track clip.mp4 --preview -o out
      gpushift track clip.mp4 --box dog=120,80,60,40 --box ball=300,200,20,20 -o out
    """
    if not box and not preview:
        raise typer.BadParameter("give a --box X,Y,W,H. To pick one, --preview draws the frame with a grid")
    if end is not None and end < start:
        raise typer.BadParameter(f"{end} is before --start {start}", param_hint="--end")
    given = sorted((_parse_box(text, start, end) for text in box or ()), key=lambda parts: parts[-1])

    from gpushift.cli import track_job

    targets = [
        track_job.Target(name or f"target {number}", place, frame)
        for number, (name, place, frame) in enumerate(given)
    ]
    batch = Batch("track", [video], output, device, overwrite, as_json)
    frames = list_files(video, IMAGE_SUFFIXES) if Path(video).is_dir() else []
    if preview and frames and output.exists() and output.samefile(video):
        raise typer.BadParameter("the preview would become one of the frames", param_hint="-o")
    if preview:
        batch.run(lambda job: track_job.write_preview(job, targets, start, fps), frames)
    else:
        batch.run(lambda job: track_job.track(job, targets, start, end, fps, annotated=not no_video), frames)


def _parse_box(text: str, start: int, end: int | None) -> tuple[str, list[float], int]:
    """A target's name, box and first frame."""
    parts = re.fullmatch(r"(?:(.*)[=:])?(.*?)(?:@(\d+))?", text, re.DOTALL)
    assert parts
    name, box, frame = parts[1], options.parse_numbers(parts[2], "--box", (4,)), int(parts[3] or start)
    if frame < start or (end is not None and frame > end):
        raise typer.BadParameter(f"frame {frame} is not between --start and --end", param_hint="--box")
    return (name or "").strip(), box, frame
