"""The few statistics of a whole image on which its scale of contrast is chosen."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, moved_like, namespace, to_host, working_float
from gpushift.backend.libraries import Array

_SAMPLE_PIXELS = (2**10, 2**13)  # The least and the most. Between them, one in 16.
_FEW_PIXELS = 2**11


class Survey(NamedTuple):
    """As float64, on the host."""

    samples: np.ndarray  # (3, channels, n): pixels and their two neighbours along an axis, none missing.
    low: np.ndarray  # Of each channel.
    high: np.ndarray

    @property
    def few(self) -> np.ndarray:
        """Some of the samples, for figures that may be rough."""
        return self.samples[..., :: max(1, self.samples.shape[-1] // _FEW_PIXELS)]


def comparable(plane: Array) -> Array:
    """The values in a type that every library can order."""
    return plane if dtype_name(plane) == "uint8" else cast(plane, working_float(plane))


def survey(planes: Array, present: Array | None) -> Survey:
    """Sample (channels, ...) planes of which some pixel is present, and find their extremes."""
    xp, (channels, *shape) = namespace(planes), planes.shape
    values = xp.reshape(planes, (channels, -1))
    pixels = moved_like(sample_pixels(tuple(shape)).reshape(-1), planes)
    present = None if present is None else xp.reshape(present, (-1,))
    stand_in = None if present is None else xp.argmax(cast(present, xp.uint8), keepdims=True)
    samples, extremes = [], []
    for k in range(channels):  # A GPU is slow to reduce along an axis to a few values.
        band = comparable(values[k, :])
        samples.append(xp.take(band, pixels))
        band = band if present is None else xp.where(present, band, xp.take(band, stand_in))
        extremes += [xp.min(band), xp.max(band)]
    found = to_host(xp.concat([xp.stack(extremes), *samples])).astype(float)  # synchronize
    low, high = found[: 2 * channels].reshape(-1, 2).T
    sample = found[2 * channels :].reshape(channels, 3, -1).swapaxes(0, 1)
    if present is not None:
        sample = sample[..., to_host(xp.take(present, pixels)).reshape(3, -1).all(axis=0)]  # synchronize
    return Survey(sample, low, high)


@lru_cache(maxsize=8)
def sample_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Flat indices, (3, n): well-spread pixels, and their neighbours along the longest axis."""
    size, axis = math.prod(shape), int(np.argmax(shape))
    turns = np.arange(min(size, np.clip(size // 16, *_SAMPLE_PIXELS)))
    # A golden-ratio offset within each stretch cannot fall in step with rows or stripes.
    first = ((turns + turns * (math.sqrt(5) - 1) / 2 % 1) * (size / len(turns))).astype(np.int64)
    stride = math.prod(shape[axis + 1 :]) * (size > 1)
    place = first // max(stride, 1) % shape[axis]
    after, before = np.where(place == shape[axis] - 1, -stride, stride), np.where(place, -stride, stride)
    return np.stack([first, first + after, first + before])
