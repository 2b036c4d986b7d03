"""`gpushift track`"""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from gpushift.cli import options
from gpushift.cli.jobs import Batch
from gpushift.cli.options import option
from gpushift.io.files import hide_secrets, list_files
from gpushift.io.formats import IMAGE_SUFFIXES


def track(
    video: Annotated[
        str,
        typer.Argument(
            metavar="VIDEO",
            help="A video, a TIFF stack, a folder of frames, a stream's URL, or camera, camera:1 ...",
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
    boxes: Annotated[
        Path | None, option("A table of targets: x, y, width, height, and maybe name, frame and id.", "FILE")
    ] = None,
    detections: Annotated[
        Path | None,
        option(
            "A detector's boxes, which start, correct and retire targets: MOTChallenge or a table.", "FILE"
        ),
    ] = None,
    min_confidence: Annotated[
        float, option("The least at which a detection starts a target.", "N", min=0.1, max=1)
    ] = 0.6,
    patience: Annotated[
        int, option("Frames without a detection until a target is retired.", "N", min=0)
    ] = 30,
    start: Annotated[int, option("The frame that the boxes are on, from 0.", "FRAME", min=0)] = 0,
    end: Annotated[int | None, option("The last frame to track.", "FRAME", min=0)] = None,
    preview: Annotated[
        bool, option("Only write the start frame, with a pixel grid and any boxes.", None, "--preview")
    ] = False,
    no_video: Annotated[bool, option("Write no tracks.mp4, which is quicker.", None, "--no-video")] = False,
    mot: Annotated[bool, option("Also write tracks.txt, in MOTChallenge's format.", None, "--mot")] = False,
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
      gpushift track clip.mp4 --detections det.txt --mot -o out
    """
    if not (box or boxes or detections or preview):
        raise typer.BadParameter(
            "give a --box X,Y,W,H, --boxes or --detections. To pick a box, --preview draws a grid"
        )
    if end is not None and end < start:
        raise typer.BadParameter(f"{end} is before --start {start}", param_hint="--end")
    given = [_parse_box(text, start, end) for text in box or ()]

    from gpushift.cli import track_job
    from gpushift.cli.track_inputs import Request, Target

    targets = [Target(*parts) for parts in given]
    request = Request(
        video, targets, boxes, detections, start, end, fps, min_confidence, patience, not no_video, mot
    )
    batch = Batch("track", [hide_secrets(video)], output, device, overwrite, as_json)
    frames = list_files(video, IMAGE_SUFFIXES) if os.path.isdir(video) else []
    if preview and frames and output.exists() and output.samefile(video):
        raise typer.BadParameter("the preview would become one of the frames", param_hint="-o")
    work = track_job.write_preview if preview else track_job.track
    batch.run(lambda job: work(job, request), [*frames, *filter(None, (boxes, detections))])


def _parse_box(text: str, start: int, end: int | None) -> tuple[str, list[float], int]:
    """A target's name, box and first frame."""
    parts = re.fullmatch(r"(?:(.*)[=:])?(.*?)(?:@(\d+))?", text, re.DOTALL)
    assert parts
    name, box, frame = parts[1], options.parse_numbers(parts[2], "--box", (4,)), int(parts[3] or start)
    if frame < start or (end is not None and frame > end):
        raise typer.BadParameter(f"frame {frame} is not between --start and --end", param_hint="--box")
    return (name or "").strip(), box, frame
