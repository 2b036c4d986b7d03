"""The few statistics of a whole image on which its scale of contrast is chosen."""

import math
from functools import lru_cache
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
    present = None if present is None else xp.reshape(present, (-1,))
    samples, extremes = [], []
    for band in xp.unstack(values):
        band = band if dtype_name(band) == "uint8" else cast(band, working_float(band))
        samples.append(xp.take(band, pixels))
        band = band if present is None else band[present]  # synchronize
        extremes += [xp.min(band), xp.max(band)]
    found = to_host(xp.concat([xp.stack(extremes), *samples])).astype(float)  # synchronize
    low, high = found[: 2 * channels].reshape(-1, 2).T
    pairs = found[2 * channels :].reshape(channels, 2, -1).swapaxes(0, 1)
    if present is not None:
        pairs = pairs[..., to_host(xp.take(present, pixels)).reshape(2, -1).all(axis=0)]  # synchronize
    return Survey(pairs, low, high)


@lru_cache(maxsize=8)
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
