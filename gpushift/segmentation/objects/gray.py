"""The one band in which objects are sought: the sum of the channels, in integers."""

from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.segmentation.bands import BandQuantizer, apply_bands, fit_band
from gpushift.segmentation.stats import ImageStats

_GAIN = 4  # Steps are this much finer than those of `segment`, since smoothing leaves less noise.
_TAIL_STEPS = 1536  # Sparse objects are all in the tail. With this many, values still fit 14 bits.
_PEAK_FRACTION = 0.05  # Shot noise grows with the signal, so it is also measured in this part of the sample.


class GrayParams(NamedTuple):
    channels: slice
    band: BandQuantizer
    median: int  # It stands in for missing pixels. This and the noise are in steps.
    noise: float  # The typical difference between neighbors,
    peak_noise: tuple[float, float]  # and that among the brightest pixels and among the darkest.


def fit_gray(stats: ImageStats, channels: slice) -> GrayParams:
    pairs = stats.pairs[:, channels].sum(axis=1)
    band = fit_band(pairs, stats.low[channels].sum(), stats.high[channels].sum(), _TAIL_STEPS)
    if not band.ranges or not pairs.size:
        return GrayParams(channels, band._replace(step=band.step / _GAIN), 0, 0.0, (0.0, 0.0))
    band, count = band._replace(step=band.step / _GAIN), int(_PEAK_FRACTION * pairs.shape[1]) + 1
    sums, differences = pairs[0] + pairs[1], np.abs(pairs[0] - pairs[1])
    low, middle, high = np.sort(sums)[[count - 1, len(sums) // 2, -count]]
    bright, dark = (
        max(band.noise, float(np.median(differences[part]))) / band.step
        for part in (sums >= high, sums <= low)
    )
    median = int(apply_bands(np.array([[middle / 2]]), [band])[0, 0])
    return GrayParams(channels, band, median, band.noise / band.step, (bright, dark))


def make_gray(planes: Array, present: Array | None, params: GrayParams) -> Array:
    """From (channels, z, y, x) planes to int16 (z, y, x)."""
    planes = planes[params.channels, ...]
    xp, total = namespace(planes), planes[:1, ...]
    with np.errstate(over="ignore", invalid="ignore"):  # Missing pixels may hold the greatest float.
        for k in range(1, planes.shape[0]):
            total = cast(total, working_float(planes)) + cast(planes[k : k + 1, ...], working_float(planes))
    gray = apply_bands(total, [params.band])[0, ...]
    return gray if present is None else xp.where(present, gray, params.median)
