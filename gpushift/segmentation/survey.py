"""The few statistics of a whole image on which its scale of contrast is chosen."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, moved_like, namespace, to_host, working_float
from gpushift.backend.libraries import Array

_SAMPLE_PIXELS = 2**13


class Survey(NamedTuple):
    """As float64, on the host."""

    pairs: np.ndarray  # (2, channels, n): pixels and their neighbours, none of them missing.
    low: np.ndarray  # Of each channel.
    high: np.ndarray


def survey(planes: Array, present: Array | None) -> Survey:
    """Sample (channels, ...) planes of which some pixel is present, and find their extremes."""
    xp, (channels, *shape) = namespace(planes), planes.shape
    values = xp.reshape(planes, (channels, -1))
    pixels = moved_like(sample_pixels(tuple(shape)).reshape(-1), planes)
    if dtype_name(planes) != "uint8":
        values = cast(values, working_float(values))
    sample = to_host(xp.take(values, pixels, axis=1)).astype(float)  # synchronize
    pairs = sample.reshape(channels, 2, -1).swapaxes(0, 1)
    if present is not None:
        present = xp.reshape(present, (-1,))
        pairs = pairs[..., to_host(xp.take(present, pixels)).reshape(2, -1).all(axis=0)]  # synchronize
    bands = [band if present is None else band[present] for band in xp.unstack(values)]
    extremes = xp.stack([extreme(band) for extreme in (xp.min, xp.max) for band in bands])
    low, high = to_host(extremes).astype(float).reshape(2, -1)  # synchronize
    return Survey(pairs, low, high)


def sample_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Flat indices, (2, n): well-spread pixels, and a neighbour of each along the longest axis."""
    size, axis = math.prod(shape), int(np.argmax(shape))
    if size <= _SAMPLE_PIXELS:
        first = np.arange(size)
    else:  # A golden-ratio offset within each stretch cannot fall in step with rows or stripes.
        turns = np.arange(_SAMPLE_PIXELS)
        first = ((turns + turns * (math.sqrt(5) - 1) / 2 % 1) * (size / _SAMPLE_PIXELS)).astype(np.int64)
    stride = math.prod(shape[axis + 1 :]) * (size > 1)
    last = first // max(stride, 1) % shape[axis] == shape[axis] - 1
    return np.stack([first, first + np.where(last, -stride, stride)])
