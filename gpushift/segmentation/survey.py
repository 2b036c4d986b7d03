"""The few statistics of a whole image on which its scale of contrast is chosen."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, move_like, namespace, to_host, working_float
from gpushift.backend.libraries import Array
from gpushift.ops.borders import source_index

_PAIRS = (2**10, 2**13)  # The least and the most. Between them, one for each 16 pixels.
_FEW = 2**11


class Survey(NamedTuple):
    """As float64, on the host. No sample holds a missing pixel."""

    pairs: np.ndarray  # (2, channels, n): pixels, and a neighbour of each.
    patches: np.ndarray  # (9, channels, fewer): 3 × 3 pixels.
    low: np.ndarray  # Of each channel.
    high: np.ndarray

    @classmethod
    def of(cls, shape: tuple[int, ...], values: np.ndarray, low: np.ndarray, high: np.ndarray) -> "Survey":
        """From the (channels, n) values at `sample_pixels`, which are NaN where missing."""
        parts = np.split(values, [2 * _pair_count(shape)], axis=1)
        pairs, patches = (
            part.reshape(len(values), k, -1).swapaxes(0, 1) for part, k in zip(parts, (2, 9), strict=True)
        )
        if np.isnan(values[0]).any():
            pairs, patches = (part[..., ~np.isnan(part[:, 0]).any(axis=0)] for part in (pairs, patches))
        return cls(pairs, patches, low, high)

    @property
    def few_pairs(self) -> np.ndarray:
        """For figures that may be rough."""
        return _few(self.pairs)


def comparable(plane: Array) -> Array:
    """The values in a type that every library can order."""
    return plane if dtype_name(plane) == "uint8" else cast(plane, working_float(plane))


def survey(planes: Array, present: Array | None) -> Survey:
    """Sample (channels, ...) planes of which some pixel is present, and find their extremes."""
    xp, channels, shape = namespace(planes), planes.shape[0], tuple(planes.shape[1:])
    values, pixels = xp.reshape(planes, (channels, -1)), move_like(sample_pixels(shape), planes)
    present = None if present is None else xp.reshape(present, (-1,))
    stand_in = None if present is None else xp.argmax(cast(present, xp.uint8), keepdims=True)
    samples, extremes = [], []
    for k in range(channels):  # A GPU is slow to reduce along an axis to a few values.
        band = comparable(values[k, :])
        samples.append(xp.take(band, pixels))
        band = band if present is None else xp.where(present, band, xp.take(band, stand_in))
        extremes += [xp.min(band), xp.max(band)]
    found = to_host(xp.concat([xp.stack(extremes), *samples])).astype(float)  # synchronize
    sample = found[2 * channels :].reshape(channels, -1)
    if present is not None:
        sample[:, ~to_host(xp.take(present, pixels))] = np.nan  # synchronize
    return Survey.of(shape, sample, *found[: 2 * channels].reshape(-1, 2).T)


@lru_cache(maxsize=8)
def sample_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Flat indices of well-spread pairs along the longest axis, and then of patches in the last two."""
    turns, axis = np.arange(_pair_count(shape)), int(np.argmax(shape))
    # A golden-ratio offset within each stretch cannot fall in step with rows or stripes.
    first = ((turns + turns * (math.sqrt(5) - 1) / 2 % 1) * (math.prod(shape) / len(turns))).astype(np.int64)

    def step(pixels: np.ndarray, axis: int, by: int) -> np.ndarray:
        stride, length = math.prod(shape[axis + 1 :]), shape[axis] if axis >= 0 else 1
        place = pixels // stride % length
        return pixels + (source_index(place + by, length, "mirror") - place) * stride

    rows = [step(_few(first), len(shape) - 2, by) for by in (-1, 0, 1)]
    return np.concatenate(
        [first, step(first, axis, 1), *(step(row, len(shape) - 1, by) for row in rows for by in (-1, 0, 1))]
    )


def _pair_count(shape: tuple[int, ...]) -> int:
    size = math.prod(shape)
    return min(size, max(_PAIRS[0], size // 16), _PAIRS[1])


def _few(samples: np.ndarray) -> np.ndarray:
    return samples[..., :: max(1, samples.shape[-1] // _FEW)]
