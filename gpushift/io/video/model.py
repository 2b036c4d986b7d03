"""What every kind of video offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from gpushift.core.values import as_integer

DEFAULT_RATE = 30.0


class Frame(NamedTuple):
    """One frame of a `Video`."""

    number: int  # The file's own, from 0. A damaged frame leaves a gap.
    time: float  # In seconds, as a player shows it. Times rise.
    pixels: np.ndarray  # Upright (H, W, 3) RGB or (H, W) grey. uint16 if the video has over 8 bits.


class Video(ABC):
    """What `open_video` returns: iterate over it, or over `frames`, once.

    Attributes
    ----------
    rate : float
        The mean frames a second.
    expected_frames : int or None
        How many frames the file says that it has. It may be wrong, and only serves to show progress.
    pixel_aspect : float
        The width over the height at which a player shows an upright pixel. Known from the first frame on.
    live : bool
        Whether it is a camera, or a stream without a stated end.
    is_time_lapse : bool
        Whether the times are those of a microscope's recording, and not of playback.
    """

    rate: float
    expected_frames: int | None
    pixel_aspect = 1.0
    live = False
    is_time_lapse = False

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        """The frames from number `start` up to, and without, `stop`.

        Parameters
        ----------
        start : int
            The first frame's number.
        stop : int, optional
            The default reads to the end.

        Returns
        -------
        iterator of Frame
            If the video is cut short, it raises `FileError` after the last frame that can be read.
        """
        return self._read_frames(as_integer(start, "start"), stop and as_integer(stop, "stop"))

    @abstractmethod
    def _read_frames(self, start: int, stop: int | None) -> Iterator[Frame]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
