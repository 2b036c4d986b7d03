"""Each public job at any size, for the benchmarks that compare gpushift with itself."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gpushift as gs
from bench import points
from bench.images import wide_shape


class Job(NamedTuple):
    name: str
    size: int  # A usual number of pixels or points.
    make: Callable[[int], np.ndarray]
    # Given the input on its device, returns the call to time, which takes an input and gives an array.
    prepare: Callable[[Any], Callable[[Any], Any]]


def photo(pixels: int) -> np.ndarray:
    """A photo mirrored out to about this many pixels, so that its detail stays the same."""
    from skimage import data

    height, width = wide_shape(pixels)
    return np.pad(data.chelsea(), [(0, height), (0, width), (0, 0)], "symmetric")[:height, :width].copy()


def grey(pixels: int) -> np.ndarray:
    return photo(pixels)[..., 1].copy()


blobs = partial(points.blobs, clusters=6, reach=20)


def _plain(call: Callable[[Any], Any]) -> Callable[[Any], Callable[[Any], Any]]:
    return lambda _: call


def _tracking(first: Any) -> Callable[[Any], Any]:
    tracker = gs.Tracker(first, [[20, 20, 30, 30]])
    return lambda frame: tracker.update(frame).boxes


JOBS = [
    Job("blur", 2_000_000, lambda n: grey(n).astype("f4"), _plain(lambda x: gs.blur(x, 10))),
    Job("ranklets", 500_000, grey, _plain(lambda x: gs.ranklets(x, 8))),
    Job("kde", 1_000_000, blobs, _plain(lambda x: gs.kde(x, 0.3, shape=512).values)),
    Job("mean_shift_filter", 200_000, photo, _plain(lambda x: gs.mean_shift_filter(x, 7, 20))),
    Job("segment", 200_000, photo, _plain(lambda x: gs.segment(x).labels)),
    Job("mean_shift", 200_000, partial(blobs, dimensions=3), _plain(lambda x: gs.mean_shift(x).labels)),
    Job("Tracker.update", 2_000_000, photo, _tracking),
]
