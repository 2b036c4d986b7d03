"""Videos that are made of images: a folder of frames, or a time-lapse TIFF."""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np

from gpushift.io.files import FileError, PathLike, list_files
from gpushift.io.formats import IMAGE_SUFFIXES
from gpushift.io.image.read import read_image
from gpushift.io.video.model import DEFAULT_RATE, Frame, Video


def _drop_single_band(page: np.ndarray) -> np.ndarray:
    return np.array(page[..., 0] if page.shape[-1] == 1 else page)


class FolderVideo(Video):
    def __init__(self, folder: PathLike, fps: float | None) -> None:
        self._paths, self.rate = list_files(folder, IMAGE_SUFFIXES), fps or DEFAULT_RATE
        self.expected_frames = len(self._paths)
        if not self._paths:
            raise FileError(folder, "the folder holds no images")

    def _read_frames(self, start: int, stop: int | None) -> Iterator[Frame]:
        first_kind = None
        for number, path in enumerate(self._paths[start:stop], start):
            colors = read_image(path).colors
            if len(colors) > 1:
                raise FileError(path, f"has {len(colors)} pages, but a frame is one")
            pixels = _drop_single_band(colors[0])
            kind = f"{pixels.dtype} with shape {pixels.shape}"
            if kind != (first_kind := first_kind or kind):
                raise FileError(path, f"is {kind}, but the frames before it are {first_kind}")
            yield Frame(number, number / self.rate, pixels)

    def close(self) -> None:
        """No file stays open."""


class TiffVideo(Video):
    """The first axis of a stack is time. Depth within a time point becomes its maximum projection."""

    def __init__(self, path: PathLike, fps: float | None) -> None:
        from gpushift.io.image.tiff import TiffStack

        self._stack = stack = TiffStack(path)
        shape, details = stack.page_shape, stack.details
        if not shape or (len(shape) > 1 and details["page_axes"] != "TZ"):
            stack.close()
            what = f"a TIFF stack of shape {shape} with no axis of time" if shape else "a single TIFF image"
            raise FileError(path, f"is {what}, not a video")
        if len(shape) > 1:
            warnings.warn(f"each frame is the maximum over its {shape[1]} slices", stacklevel=3)
        self.expected_frames = count = shape[0]
        times, interval = details["metadata"].get("times", ()), details.get("frame_interval")
        if fps or len(times) != count or not all(a < b for a, b in itertools.pairwise(times)):
            times = np.arange(count) * (1 / fps if fps else interval or 1 / DEFAULT_RATE)
        self._times = np.round(np.subtract(times, times[0]), 9).tolist()
        self.rate, self.is_time_lapse = (count - 1) / self._times[-1], not fps
        if size := details.get("voxel_size"):
            self.pixel_aspect = size[-1] / size[-2]

    def _read_frames(self, start: int, stop: int | None) -> Iterator[Frame]:
        for number in range(len(self._times))[start:stop]:
            slices = self._stack.read(self._stack.planes[number]).colors
            yield Frame(number, self._times[number], _drop_single_band(slices.max(axis=0)))

    def close(self) -> None:
        self._stack.close()
