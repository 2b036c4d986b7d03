"""The frames that `gpushift track` follows its targets through."""

import threading
import warnings
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any, Self

import numpy as np

from gpushift import io
from gpushift.cli.track_inputs import Request

FRAMES_IN_FLIGHT = 4
_CLOSE_SECONDS = 1.0


class Reader:
    """Opens and decodes on another thread, since FFmpeg heeds no signal while it waits for a stream."""

    video: "io.Video"
    failure: "io.FileError | None" = None

    def __init__(self, request: Request) -> None:
        self._queue: SimpleQueue[Any] = SimpleQueue()  # The video, its frames, and then None or an error.
        self._room, self._is_closed = threading.Semaphore(FRAMES_IN_FLIGHT), False
        self._thread = threading.Thread(target=self._read, args=[request], daemon=True)
        self._start, self._stop = request.start, None if request.end is None else request.end + 1

    def __enter__(self) -> Self:
        self._thread.start()
        self.video = self._take()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_closed = True
        self._room.release()
        self._thread.join(_CLOSE_SECONDS)

    def __iter__(self) -> Iterator["io.Frame"]:
        """An error in the file ends the frames, and becomes the `failure`."""
        try:
            while frame := self._take():
                self._room.release()
                yield _limit_channels(frame)
        except io.FileError as error:
            self.failure = error

    def count_frames(self) -> int | None:
        """How many to expect, if the video or --end says."""
        stop = min(filter(None, (self.video.expected_frames, self._stop)), default=None)
        return stop and stop - self._start

    def stop_waiting(self) -> None:
        """End the frames after those that are ready. A signal's handler may call this."""
        self._queue.put(None)

    def _take(self) -> Any:
        if isinstance(item := self._queue.get(), Exception):
            raise item
        return item

    def _read(self, request: Request) -> None:
        try:
            with io.open_video(request.video, fps=request.fps, full_depth=False, allow_url=True) as video:
                self._queue.put(video)
                for frame in video.frames(self._start, self._stop):
                    self._queue.put(frame)
                    self._room.acquire()
                    if self._is_closed:
                        break
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)


def _limit_channels(frame: "io.Frame") -> "io.Frame":
    """The tracker takes one channel or three, and would take a second or a fourth for transparency."""
    channels = np.atleast_3d(frame.pixels).shape[-1]
    if channels == 2:
        return frame._replace(pixels=np.pad(frame.pixels, [(0, 0), (0, 0), (0, 1)]))
    if channels > 3:
        warnings.warn(f"tracked on the first 3 of its {channels} channels", stacklevel=1)
        return frame._replace(pixels=np.ascontiguousarray(frame.pixels[..., :3]))
    return frame
