"""A whole image's extremes and a fixed sample of its pixels, from which its contrast and noise are judged."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, reshape, to_host
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.borders import source_index
from gpushift.segmentation.planes import as_comparable

BULK_QUANTILES = (0.005, 0.995)  # The range of a sample, less its outliers.

_PIXELS_PER_PAIR = 16  # Sorting the sample then costs little beside the rest of the work.
_MIN_PAIRS, _MAX_PAIRS = 2**10, 2**13  # At least 4 and at most 32 for each quantile of a band.
_THIN_SAMPLE = 2**11  # Enough for a mean. A thinned sample has under twice this many.
_VALUES_PER_CHUNK = 2**19
_MIN_LINE = 512  # A CPU is slow to reduce shorter lines one by one.
_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2


class ImageStats(NamedTuple):
    """As float64, on the host. No sample holds a missing pixel."""

    pairs: np.ndarray  # (2, channels, n): pixels, and a neighbor of each.
    patches: np.ndarray  # (9, channels, m): 3 × 3 neighborhoods, of a thinned sample.
    low: np.ndarray  # Each channel's minimum,
    high: np.ndarray  # and its maximum.

    @classmethod
    def from_sample(
        cls, shape: tuple[int, ...], values: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> Self:
        """From the (channels, n) values at `choose_sample(shape)`, which are NaN where missing."""
        parts = np.split(values, [2 * _count_pairs(shape)], axis=1)
        pairs, patches = (
            part.reshape(len(values), k, -1).swapaxes(0, 1) for part, k in zip(parts, (2, 9), strict=True)
        )
        if np.isnan(values[0]).any():
            pairs, patches = (part[..., ~np.isnan(part[:, 0]).any(axis=0)] for part in (pairs, patches))
        return cls(pairs, patches, low, high)

    @property
    def is_in_color(self) -> bool:
        """False if the first three channels are equal or constant, as in a micrograph saved as RGB."""
        varying = self.thinned_pairs[0, :3][self.low[:3] < self.high[:3]]
        return bool((varying != varying[:1]).any())

    @property
    def thinned_pairs(self) -> np.ndarray:
        return _thin(self.pairs)


def measure_image(planes: Array, present: Array | None) -> ImageStats:
    """For (channels, ...) planes of which some pixel is present."""
    xp, channels, shape = namespace(planes), planes.shape[0], tuple(planes.shape[1:])
    values, pixels = reshape(planes, (channels, -1)), move_like(choose_sample(shape), planes)
    present = None if present is None else reshape(present, (-1,))
    first_present = None if present is None else xp.argmax(cast(present, xp.uint8), keepdims=True)

    def measure(some: slice) -> np.ndarray:
        bands = as_comparable(values[some, :])
        sample = xp.take(bands, pixels, axis=1)
        bands = bands if present is None else xp.where(present, bands, xp.take(bands, first_present, axis=1))
        # In two steps, since a GPU is slow to reduce along an axis to a few values.
        lines = reshape(bands, (bands.shape[0], -1, shape[-1] if shape[-1] >= _MIN_LINE else bands.shape[1]))
        extremes = [reduce(reduce(lines, axis=2), axis=1, keepdims=True) for reduce in (xp.min, xp.max)]
        return to_host(xp.concat([*extremes, sample], axis=1))  # synchronize

    chunks = iter_slices(channels, max(1, chunk_size(_VALUES_PER_CHUNK, planes) // values.shape[1]))
    on_host = np.concatenate(list(map(measure, chunks)), dtype=float)
    sample = on_host[:, 2:]
    if present is not None:
        sample[:, ~to_host(xp.take(present, pixels))] = np.nan  # synchronize
    return ImageStats.from_sample(shape, sample, on_host[:, 0], on_host[:, 1])


@lru_cache(maxsize=8)
def choose_sample(shape: tuple[int, ...]) -> np.ndarray:
    """Flat indices of pairs along the longest axis, and then of 3 × 3 patches in the last two axes.

    The sample is stratified. Golden-ratio offsets within the strata cannot alias with rows or stripes.
    """
    strata, longest = np.arange(_count_pairs(shape)), int(np.argmax(shape))
    first = ((strata + strata * _GOLDEN_FRACTION % 1) * (math.prod(shape) / len(strata))).astype(np.int64)

    def shift(pixels: np.ndarray, axis: int, by: int) -> np.ndarray:
        stride, length = math.prod(shape[axis + 1 :]), shape[axis] if axis >= 0 else 1
        coordinate = pixels // stride % length
        return pixels + (source_index(coordinate + by, length, "mirror") - coordinate) * stride

    rows = [shift(_thin(first), len(shape) - 2, by) for by in (-1, 0, 1)]
    patches = [shift(row, len(shape) - 1, by) for row in rows for by in (-1, 0, 1)]
    return np.concatenate([first, shift(first, longest, 1), *patches])


def _count_pairs(shape: tuple[int, ...]) -> int:
    size = math.prod(shape)
    return min(size, max(_MIN_PAIRS, size // _PIXELS_PER_PAIR), _MAX_PAIRS)


def _thin(samples: np.ndarray) -> np.ndarray:
    return samples[..., :: max(1, samples.shape[-1] // _THIN_SAMPLE)]
