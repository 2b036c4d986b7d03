"""Writing H.264 video with each frame's own time."""

from contextlib import ExitStack
from fractions import Fraction
from typing import Any, Self

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from gpushift.core.values import as_positive
from gpushift.io.files import PathLike, stage_file, translate_errors

_TICK = Fraction(1, 90_000)
_MIN_RATE = Fraction(1, 1000)
_BT709 = 1


class VideoWriter:
    """Write an MP4 file inside a `with` block. It appears only if the block succeeds.

    Parameters
    ----------
    path : str or path
        The file's name.
    rate : float
        The nominal frames a second, which sets how long the last frame shows.
    pixel_aspect : float
        The width over the height at which players show a pixel.
    overwrite : bool
        Whether to replace an existing file.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder, io.VideoWriter(f"{folder}/clip.mp4") as clip:
    ...     clip.write(np.zeros((32, 48, 3), np.uint8), time=0.0)
    """

    def __init__(
        self, path: PathLike, *, rate: float = 30, pixel_aspect: float = 1, overwrite: bool = False
    ) -> None:
        self._path, self._overwrite = path, overwrite
        self._rate = max(Fraction(as_positive(rate, "rate", 10**6)).limit_denominator(1001), _MIN_RATE)
        self._pixel_aspect = Fraction(as_positive(pixel_aspect, "pixel_aspect", 100)).limit_denominator(1000)
        self._reformatter = VideoReformatter()
        self._stream: Any = None
        self._last_tick = -1
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            draft = stack.enter_context(stage_file(self._path, overwrite=self._overwrite))
            stack.enter_context(translate_errors(self._path, "cannot be written", av.FFmpegError))
            self._container = stack.enter_context(av.open(f"file:{draft}", "w", format="mp4"))
            stack.push(self._finish)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._exit.__exit__(*error)

    def write(self, pixels: np.ndarray, time: float) -> None:
        """Add a frame.

        Parameters
        ----------
        pixels : numpy.ndarray
            (H, W, 3) uint8 RGB.
        time : float
            The second from which it shows.
        """
        stream = self._stream = self._stream or self._add_stream(*pixels.shape[:2])
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "rgb24"),
            format=stream.codec_context.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            interpolation="POINT",
            threads=1,
        )
        self._last_tick = max(round(time / _TICK), self._last_tick + 1)  # MP4 needs rising times.
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._mux(frame)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        """Encode and write a frame, or with None those that are left."""
        if self._failure:  # FFmpeg crashes if it is given more after it failed to write.
            raise self._failure
        try:
            self._container.mux(self._stream.encode(frame))
        except av.FFmpegError as error:
            self._failure = error
            raise

    def _add_stream(self, height: int, width: int) -> Any:
        # Encoding is most of the time of a tracking job, and slower presets only make the file smaller.
        options = {"preset": "ultrafast", "crf": "23"}
        stream = self._container.add_stream("libx264", self._rate, options, time_base=_TICK)
        codec = stream.codec_context
        codec.width, codec.height = width, height
        codec.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"  # 4:2:0 needs even sides.
        codec.time_base, codec.thread_type = _TICK, "FRAME"
        codec.colorspace, codec.color_range = _BT709, ColorRange.MPEG
        codec.sample_aspect_ratio = self._pixel_aspect
        return stream

    def _finish(self, failure: object, *_: object) -> None:
        if failure is None and self._stream is None:
            raise ValueError("a video needs at least one frame")
        if failure is None:
            self._mux(None)
