"""Video files, streams and cameras, through FFmpeg."""

import errno
import os
import warnings
from collections.abc import Iterator
from typing import Any

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter

from gpushift.io.files import FileError, PathLike, get_url_scheme
from gpushift.io.image.model import check_size
from gpushift.io.video.model import DEFAULT_RATE, Frame, Video
from gpushift.io.video.timeline import Timeline, is_cut_short

_END_TOLERANCE_SECONDS, _END_TOLERANCE_FRAMES = 0.25, 3  # By which a stated length may be too long.
_MAX_PACKET_HEADER = 32  # Bytes.


class DecodedVideo(Video):
    def __init__(
        self, source: PathLike, container: Any, stream: Any, fps: float | None, full_depth: bool, live: bool
    ) -> None:
        if (codec := stream.codec_context) is None:
            raise FileError(source, "holds video in a coding that FFmpeg cannot read")
        check_size(source, (codec.height, codec.width), 3)
        self._source, self._container, self._stream = source, container, stream
        self._fps, self._full_depth, self.live = fps, full_depth, live
        self._is_url = get_url_scheme(source) is not None
        self._is_file = not (live or self._is_url)
        codec.thread_type = "SLICE" if live else "AUTO"  # Frame threads would delay a camera.
        is_bare = container.format.flags & av.format.Flags.no_timestamps.value  # Its average is always 25.
        stated_rate = codec.framerate if is_bare else None
        self._own_rate = float(stated_rate or stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
        self.rate = self._fps or self._own_rate
        from_duration = round((container.duration or 0) / av.time_base * self._own_rate)
        self.expected_frames = None if live else stream.frames or from_duration or None

    def _read_frames(self, start: int, stop: int | None) -> Iterator[Frame]:
        timeline, convert = Timeline(self._container, self._stream, self._own_rate, self.live), None
        number = -1
        try:
            for frame in self._decode(timeline) if stop != 0 else ():
                if (place := timeline.place(frame)) is None:
                    continue
                previous, (number, time) = number, place
                if number > previous + 1 and number > start:
                    lost = (
                        f"frame {number - 1}"
                        if number == previous + 2
                        else f"frames {previous + 1} to {number - 1}"
                    )
                    warnings.warn(f"left out damaged {lost}", stacklevel=2)
                if convert is None:
                    convert = _Converter(frame, self._full_depth)
                    aspect = float(self._stream.sample_aspect_ratio or 1)
                    self.pixel_aspect = 1 / aspect if convert.is_transposed else aspect
                if number >= start and (stop is None or number < stop):
                    yield Frame(number, number / self._fps if self._fps else time, convert(frame))
                if stop is not None and number + 1 >= stop:
                    break
        except EOFError as error:
            where = f"after frame {number}" if number >= 0 else "before its first frame"
            raise FileError(self._source, f"{error} {where}") from error
        if timeline.is_damaged:
            warnings.warn("is damaged, so some frames may show errors", stacklevel=2)

    def _decode(self, timeline: Timeline) -> Iterator[Any]:
        """Every frame that can be read. If the video ends early, it then raises `EOFError`."""
        container, failure = self._container, None
        is_cut = self._is_file and is_cut_short(self._source, container, self._stream)
        reached, ends_torn, has_frames = 0.0, False, False
        packets = container.demux()
        while failure is None:
            try:
                packet = next(packets)
            except StopIteration:
                break
            except av.FFmpegError as error:
                if self._is_url and error.errno == errno.EIO and (container.size or 0) <= 0:
                    packets = iter([None])  # Without a stated length, closing is how a server ends it.
                    continue
                cause = "no more data came" if isinstance(error, av.error.ExitError) else error.strerror
                device = "stream" if self._is_url else "camera"
                failure = f"{'is damaged' if self._is_file else f'the {device} stopped'} ({cause})"
                packet = None  # Flushes the decoder.
            if packet is not None:
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                ends_torn = packet.is_corrupt if packet.size else ends_torn
                timeline.add_packet(packet)
                # An error in the last packet would cost the frames that the decoder's threads still hold.
                if packet.stream is not self._stream or (packet.is_corrupt and self._ends_file(packet)):
                    continue
                if not packet.size and (is_cut or ends_torn):
                    timeline.add_cut()
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:  # Players go on too.
                timeline.add_damage(lost_frame=True)
                continue
            has_frames |= bool(frames)
            yield from frames
        # These list no frames, but state their length.
        has_length = any(name in container.format.name for name in ("matroska", "flv"))
        tolerance = max(_END_TOLERANCE_SECONDS, _END_TOLERANCE_FRAMES / self._own_rate)
        ends_early = has_length and reached < (container.duration or 0) / av.time_base - tolerance
        if failure or is_cut or ends_early or not has_frames or (ends_torn and not self.live):
            raise EOFError(failure or "is cut short")

    def _ends_file(self, packet: Any) -> bool:
        return self._is_file and (packet.pos or 0) + packet.size + _MAX_PACKET_HEADER >= os.path.getsize(
            self._source
        )

    def close(self) -> None:
        self._container.close()


class _Converter:
    """Turns decoded frames into upright arrays with the first one's size and depth."""

    def __init__(self, first: Any, full_depth: bool) -> None:
        components = first.format.components
        is_gray = len(components) <= 2 and not first.format.has_palette
        is_deep = components[0].bits > (8 if is_gray or full_depth else 12)
        self.format = (("rgb24", "rgb48le"), ("gray", "gray16le"))[is_gray][is_deep]
        self.stored = first.width, first.height, first.format.name
        self.resizer, self.reformatter = VideoReformatter(), VideoReformatter()
        self.graph = None
        steps = _list_turning_filters(first)
        self.is_transposed = any(step[0] == "transpose" for step in steps)
        if steps:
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


def _list_turning_filters(frame: Any) -> list[tuple[str, ...]]:
    """The FFmpeg filters that apply a frame's display matrix, mirroring included."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    (x_to_x, x_to_y), (y_to_x, y_to_y) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(x_to_y) > abs(x_to_x):
        ways = (("cclock_flip", "cclock"), ("clock", "clock_flip"))
        return [("transpose", ways[y_to_x < 0][x_to_y < 0])]
    return [(flip,) for flip, factor in (("hflip", x_to_x), ("vflip", y_to_y)) if factor < 0]
