"""Frames from a video file, a folder of images or a camera."""

import itertools
import os
import re
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter

from gpushift.core.values import as_integer, as_positive
from gpushift.io.files import IMAGE_SUFFIXES, FileError, PathLike, blaming, first_bytes
from gpushift.io.image import check_size
from gpushift.io.images import read_image

_USUAL_RATE = 30.0
_NOT_VIDEO = ("tty", "image2", "jpeg_pipe", "png_pipe", "tiff_pipe", "webp_pipe", "bmp_pipe")


class Frame(NamedTuple):
    """One frame of a `Video`."""

    number: int  # Counted from 0.
    time: float  # In seconds, as a player shows it.
    pixels: np.ndarray  # Upright (H, W, 3) RGB or (H, W) grey. uint16 if the video has over 8 bits.


class Video(ABC):
    """What `open_video` returns: iterate over it, or over `frames`, once.

    Attributes
    ----------
    rate
        The mean frames a second.
    expected_frames
        How many frames the file says that it has, or None. It may be wrong, and only serves to show progress.
    live
        Whether it is a camera.
    """

    rate: float
    expected_frames: int | None
    live = False

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """The frames from number `start` up to, and without, `stop`."""
        return self._frames(as_integer(start, "start"), stop and as_integer(stop, "stop"))

    @abstractmethod
    def _frames(self, start: int, stop: int | None) -> Iterator[Frame]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def open_video(source: PathLike, *, fps: float | None = None, full_depth: bool = True) -> Video:
    """Open a video, to read its frames one at a time.

    Parameters
    ----------
    source
        A local video file; a folder of images, taken in the natural order of their names; or
        ``"camera"``, ``"camera:1"`` and so on (``"camera:NAME"`` on Windows).
    fps
        The frames a second of a folder (default 30), or to ask of a camera. A file has its own times.
    full_depth
        False gives 10- and 12-bit colour video as uint8, which is quicker.

    Raises
    ------
    FileError
        If the source is missing or is no video and, while reading, if it is cut short or damaged.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with io.VideoWriter(f"{folder}/clip.mp4") as clip:
    ...         for time in (0, 0.1, 0.5):
    ...             clip.write(np.zeros((33, 45, 3), np.uint8), time)
    ...     with io.open_video(f"{folder}/clip.mp4") as video:
    ...         [(frame.time, frame.pixels.shape) for frame in video][-1]
    (0.5, (33, 45, 3))
    """
    fps = None if fps is None else as_positive(fps, "fps", 10**6)
    if os.path.isdir(source):
        return _Folder(Path(source), fps or _USUAL_RATE)
    if not os.path.isfile(source) and (camera := camera_name(source)):
        with blaming(source, "cannot open the camera", av.FFmpegError, ValueError):
            device, driver = _camera_input(camera)
            options = {"framerate": f"{fps or _USUAL_RATE:g}"} if fps or driver == "avfoundation" else {}
            return _Decoded(source, av.open(device, format=driver, options=options), full_depth, live=True)
    first_bytes(source, 1)
    with blaming(source, "is not a video, or is cut short", av.FFmpegError):
        # Neither the name nor a playlist inside the file may lead FFmpeg to the network.
        local = {"protocol_whitelist": "file"}
        container = av.open(
            f"file:{os.path.abspath(source)}", container_options=local, metadata_errors="replace"
        )
    return _Decoded(source, container, full_depth, live=False)


def camera_name(source: PathLike) -> str | None:
    found = re.fullmatch(r"camera(?::(.+))?|(?:/dev/video)?(\d)", os.fspath(source))
    return found and (found[1] or found[2] or "0")


def _camera_input(name: str) -> tuple[str, str]:
    """The device and FFmpeg's driver for it."""
    if sys.platform == "darwin":
        return name, "avfoundation"
    if sys.platform == "win32":
        return f"video={name}", "dshow"
    return f"/dev/video{name}", "v4l2"


class _Folder(Video):
    def __init__(self, folder: Path, rate: float) -> None:
        self.paths, self.rate = frame_files(folder), rate
        self.expected_frames = len(self.paths)
        if not self.paths:
            raise FileError(folder, "the folder holds no images")

    def _frames(self, start: int, stop: int | None) -> Iterator[Frame]:
        first_kind = None
        for number, path in enumerate(self.paths[start:stop], start):
            colors = read_image(path).colors
            pixels = np.array(colors[0, ..., 0] if colors.shape[-1] == 1 else colors[0])
            kind = f"{pixels.dtype} with shape {pixels.shape}"
            if kind != (first_kind := first_kind or kind):
                raise FileError(path, f"is {kind}, but the frames before it are {first_kind}")
            yield Frame(number, number / self.rate, pixels)

    def close(self) -> None:
        """No file stays open."""


def frame_files(folder: Path) -> list[Path]:
    """A folder's images, with frame2 before frame10."""

    def natural(path: Path) -> list[Any]:
        return [int(part) if part.isdecimal() else part.casefold() for part in re.split(r"(\d+)", path.name)]

    images = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted((path for path in images if not path.name.startswith(".")), key=natural)


class _Decoded(Video):
    def __init__(self, source: PathLike, container: Any, full_depth: bool, live: bool) -> None:
        self.source, self.container, self.full_depth, self.live = source, container, full_depth, live
        stream = container.streams.best("video")
        try:
            if stream is None or container.format.name in _NOT_VIDEO:
                raise FileError(source, "is not a video: give a video file, a folder of frames or a camera")
            if stream.codec_context is None:
                raise FileError(source, "holds video in a coding that FFmpeg cannot read")
            check_size(source, (stream.height, stream.width), 3)
        except FileError:
            container.close()
            raise
        self.stream = stream
        stream.thread_type = "SLICE" if live else "AUTO"  # Frame threads would delay a camera.
        self.rate = float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
        from_duration = round((container.duration or 0) / av.time_base * self.rate)
        self.expected_frames = None if live else stream.frames or from_duration or None

    def _frames(self, start: int, stop: int | None) -> Iterator[Frame]:
        entries = self.stream.index_entries
        if stop is None and not self.live and len(entries):
            size = os.path.getsize(self.source)
            if entries[-1].pos + entries[-1].size > size:
                raise self._cut_short(sum(entry.pos + entry.size <= size for entry in entries))
        origin = None if self.live else (self.container.start_time or 0) / av.time_base
        time, convert = -1 / self.rate, None
        for number, frame in enumerate(itertools.islice(self._decoded(), stop)):
            if frame.pts is None:  # A bare stream has no times.
                time += 1 / self.rate
            else:
                origin = frame.time if origin is None else origin
                time = round(frame.time - origin, 6) + 0.0
            convert = convert or _Converter(frame, self.full_depth)
            if number >= start:
                yield Frame(number, time, convert(frame))

    def _decoded(self) -> Iterator[Any]:
        count, reached, ends_torn = 0, 0.0, False
        for packet in self._packets():
            if packet.pts is not None:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            ends_torn = packet.is_corrupt if packet.size else ends_torn
            try:
                frames = packet.decode() if packet.stream is self.stream else []
            except av.FFmpegError:  # Players go on too.
                warnings.warn("left out frames that are damaged", stacklevel=2)
                continue
            yield from frames
            count += len(frames)
        # Matroska lists no frames, but states its length.
        stated = (
            (self.container.duration or 0) / av.time_base if "matroska" in self.container.format.name else 0
        )
        if not count or (ends_torn and not self.live) or reached < stated - max(0.25, 3 / self.rate):
            raise self._cut_short(count)

    def _packets(self) -> Iterator[Any]:
        try:
            yield from self.container.demux()
        except av.FFmpegError as error:
            if not self.live:
                raise FileError(self.source, f"is cut short or damaged ({error.strerror})") from error
            # What a camera saw cannot be read again, so its end must not fail the job.
            warnings.warn(f"the camera stopped ({error.strerror})", stacklevel=2)

    def _cut_short(self, whole: int) -> FileError:
        # The last frames may depend on lost ones.
        usable = f": --end {whole - 17} takes the part before that" if whole > 18 else ""
        return FileError(self.source, f"is cut short after about {whole} frames{usable}")

    def close(self) -> None:
        self.container.close()


class _Converter:
    """Turns decoded frames into upright arrays with the first one's size and depth."""

    def __init__(self, first: Any, full_depth: bool) -> None:
        components = first.format.components
        grey = len(components) <= 2 and not first.format.has_palette
        deep = components[0].bits > (8 if grey or full_depth else 12)
        self.format = (("rgb24", "rgb48le"), ("gray", "gray16le"))[grey][deep]
        self.stored = first.width, first.height, first.format.name
        self.resizer, self.reformatter = VideoReformatter(), VideoReformatter()
        self.graph = None
        if steps := _turning_filters(first):
            self.graph = av.filter.Graph()
            nodes = [self.graph.add(*step) for step in (*steps, ("buffersink",))]
            size = f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:time_base=1/1"
            colors = f"colorspace={first.colorspace}:range={first.color_range}"
            self.graph.link_nodes(self.graph.add("buffer", f"{size}:{colors}"), *nodes).configure()

    def __call__(self, frame: Any) -> np.ndarray:
        frame = self.resizer.reformat(frame, *self.stored)  # Calls and screen recordings change size.
        if self.graph:
            self.graph.push(frame)
            frame = self.graph.pull()
        untouched = frame.format.name == self.format  # Then the decoder still owns the memory.
        pixels = self.reformatter.reformat(frame, format=self.format, threads=1).to_ndarray()
        return pixels.copy() if untouched else np.ascontiguousarray(pixels)


def _turning_filters(frame: Any) -> list[tuple[str, ...]]:
    """The FFmpeg filters that apply a frame's display matrix, mirroring included."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    (x_to_x, x_to_y), (y_to_x, y_to_y) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(x_to_y) > abs(x_to_x):
        ways = (("cclock_flip", "cclock"), ("clock", "clock_flip"))
        return [("transpose", ways[y_to_x < 0][x_to_y < 0])]
    return [(flip,) for flip, factor in (("hflip", x_to_x), ("vflip", y_to_y)) if factor < 0]
