"""Quantizing one band of any offset, unit and depth, by its own spread and noise."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import namespace, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.quantize import quantize_bands

_SPREAD_STEPS = 255  # A band's spread is given the range of an 8-bit photo, unless it is noisy.
_MAX_NOISE_STEPS = 10  # Noise spans at most this many steps, so that the filter can average it out,
_MAX_NOISE_LEVELS = 35  # and this many levels. With more, noise alone would be cut into regions.
_NOISE_PERCENTILE = 90  # Larger differences between neighbors are edges, and are clipped to this one.
_QUANTILES = 256  # An interval between two holds 0.4% of the pixels.
_MAX_GAPS = 7  # Enough for eight classes of values that lie far apart.
_GAP_STEPS = 256  # A gap shrinks to this, which is still the strongest edge of a photo.
_TAIL_STEPS = 512  # Rare values beyond the quantiles are clipped this far out.
_TAIL_FRACTION = 1 / 8  # Of the pixels, at each end. The spread is at most twice the range of the others,
_MAX_TAIL_GAIN = 3  # but leaving out the tails makes a step at most this many times finer.
_MAX_USUAL_STEPS = 1.25 * _SPREAD_STEPS  # A band that spans more has outliers.
_FLOAT32_EPSILON = 1e-7  # Smaller relative differences are rounding.


class BandQuantizer(NamedTuple):
    """A value becomes the length of the `ranges` that lies below it, in steps.

    All fields are in the image's units. A constant band has no ranges.
    """

    step: float
    ranges: tuple[tuple[float, float], ...]
    level: float  # The difference that counts as one level of a photo. In noise it is less than a step.
    noise: float  # The typical difference between neighbors.

    @property
    def has_outliers(self) -> bool:
        return sum(high - low for low, high in self.ranges) / self.step > _MAX_USUAL_STEPS


def apply_bands(planes: Array, bands: Sequence[BandQuantizer]) -> Array:
    """(channels, ...) planes as int16, without the constant bands, or one plane of zeros if all are."""
    varying = [(k, band) for k, band in enumerate(bands) if band.ranges]
    if not varying:
        return zeros((1, *planes.shape[1:]), namespace(planes).int16, planes)
    width = max(len(band.ranges) for _, band in varying)
    rows = [(k, b.step, *chain(*b.ranges), *[0.0, 0.0] * (width - len(b.ranges))) for k, b in varying]
    return quantize_bands(planes, np.array(rows))


def fit_band(pairs: np.ndarray, low: float, high: float, tail_steps: int = _TAIL_STEPS) -> BandQuantizer:
    """From (2, n) sampled pixels and their neighbors, and the band's extremes.

    Gaps in the histogram, as beside a no-data value, and long tails, as of clouds, are left out of the
    spread. They would make the step so coarse as to hide every faint edge.
    """
    if low == high:
        return BandQuantizer(0.0, (), 0.0, 0.0)
    quantiles, noise = np.array([low, high]), 0.0
    if pairs.size:
        values, differences = np.sort(pairs[0]), np.sort(np.abs(pairs[0] - pairs[1]))
        noise = np.minimum(differences, differences[len(differences) * _NOISE_PERCENTILE // 100]).mean()
        sampled = values[np.arange(1, _QUANTILES) * len(values) // _QUANTILES]
        quantiles = sampled if sampled[0] < sampled[-1] else quantiles

    # A gap is an interval between quantiles that is wider than all the narrower ones together.
    widths = np.diff(quantiles)
    order = np.argsort(-widths, kind="stable")
    rest = np.cumsum(widths[order][::-1])[::-1]  # The range without the k widest intervals.
    rounding = _FLOAT32_EPSILON * min(rest[0], abs(quantiles[len(quantiles) // 2]))
    candidates = range(1, min(_MAX_GAPS + 1, len(rest)))
    n_gaps = max((k for k in candidates if widths[order[k - 1]] > rest[k] > rounding), default=0)

    kept, tail = np.where(widths > widths[order[n_gaps]], 0, widths), int(len(widths) * _TAIL_FRACTION)
    spread = np.clip(2 * kept[tail : len(kept) - tail].sum(), rest[n_gaps] / _MAX_TAIL_GAIN, rest[n_gaps])
    step = max(spread / _SPREAD_STEPS, noise / _MAX_NOISE_STEPS)
    level = max(spread / _SPREAD_STEPS, noise / _MAX_NOISE_LEVELS)

    ends = [max(low, quantiles[0] - tail_steps * step)]
    for gap in sorted(order[:n_gaps]):
        if widths[gap] > _GAP_STEPS * step:
            ends += [quantiles[gap] + _GAP_STEPS / 2 * step, quantiles[gap + 1] - _GAP_STEPS / 2 * step]
    ends.append(min(high, quantiles[-1] + tail_steps * step))
    ranges = tuple(zip(map(float, ends[::2]), map(float, ends[1::2]), strict=True))
    return BandQuantizer(float(step), ranges, float(level), float(noise))
