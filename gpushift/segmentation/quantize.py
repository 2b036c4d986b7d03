"""From an image's own values to integers on the scale of an 8-bit photo: Lab for RGB, or else each band.

All later steps are integer arithmetic with fixed constants. That is why one set of defaults serves every
kind of image, and why every device gives the same labels. A *step* is one unit of the quantized image. A
*level* is the difference that counts as much as 1 in a well-exposed 8-bit photo.
"""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, is_floating, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.ops.lab import SRGB_WHITE, convert_to_lab
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE
from gpushift.segmentation.bands import BandQuantizer, apply_bands, fit_band
from gpushift.segmentation.stats import BULK_QUANTILES, ImageStats

COLOR_GAIN = 16  # Weighted colors keep four bits of fraction, for smoothing.

_COLOR_RADIUS = 12  # The filter's default, in levels.
_MIN_RADIUS_PER_NOISE = 1.5  # The filter's window must hold a pixel's noisy neighbors.
_MIN_STEPS_PER_LEVEL = 1 / 8  # With fewer, rounding would pass for edges.
_FULL_CONTRAST_FRACTION = 0.5  # A photo that spans less of Lab's range has finer levels.
_MAX_CHROMA_GAIN = 5  # A change in a or b marks an object's border more surely than one in lightness.
_MIN_CHROMA_NOISE = 0.01  # In steps. It avoids a division by 0 where all bands are equal.
_USUAL_STEP_QUANTILE = 0.9

# Telling a photo from other data of three or four bands.
_WHITES = (1.0, 255.0, 65535.0)
_OVERSHOOT = 0.1  # Resampling leaves values this fraction beyond black and white.
_MIN_PHOTO_RANGE = 1 / 3  # Of white.
_MIN_PHOTO_STEP = 1 / 255 / 16  # Of white. Lab's 8 bits would lose a detail that is all finer than this.
_MAX_PHOTO_ROUGHNESS = 1.25  # See `_is_mostly_noise`. Photos of grass or fur stay below it.
_CHROMA_ROUGHNESS_GAIN = 3  # Noise changes the hue from pixel to pixel, and a photo's texture hardly does.


class Quantizer(NamedTuple):
    white: float | None  # For RGB, the value of white. None for other data,
    bands: tuple[BandQuantizer, ...]  # which has one of these for each channel.
    steps_per_level: float
    color_radius: float  # The filter's, in steps.
    chroma_gain: int  # How much more a change of hue counts than one of brightness.

    @property
    def is_rgb(self) -> bool:
        return self.white is not None

    @property
    def channels(self) -> int:
        """Those that vary, taking RGB as three."""
        return 3 if self.is_rgb else sum(bool(band.ranges) for band in self.bands)

    @property
    def outlier_channels(self) -> tuple[int, ...]:
        """The quantized channels in which some values lie far beyond the rest. Lab has none."""
        varying = (band for band in self.bands if band.ranges)
        return tuple(k for k, band in enumerate(varying) if band.has_outliers)


def fit_quantizer(stats: ImageStats, dtype: str, color_space: str, color_radius: float | None) -> Quantizer:
    """`color_radius` is the user's, if there is one."""
    white = _find_white(stats, dtype, color_space)
    return _fit_bands(stats, color_radius) if white is None else _fit_lab(stats, white, color_radius)


def quantize(planes: Array, present: Array | None, quantizer: Quantizer) -> Array:
    """(channels, z, y, x) planes as int16, without constant bands. Missing pixels get arbitrary values."""
    if quantizer.white is not None:
        return _quantize_rgb(_fill_missing(planes, present), quantizer.white)
    return apply_bands(planes, quantizer.bands)


def measure_usual_step(stats: ImageStats, quantizer: Quantizer) -> float:
    """The distance between quantized neighbors that few pairs exceed."""
    if not stats.pairs.size:
        return 0.0
    changes = np.diff(quantize(stats.thinned_pairs.swapaxes(0, 1), None, quantizer).astype(float), axis=1)
    return float(np.quantile(np.linalg.norm(changes, axis=0), _USUAL_STEP_QUANTILE))


def weight_colors(quantized: Array, quantizer: Quantizer) -> Array:
    """Colors times COLOR_GAIN, and their chroma times its gain too: int32 from int16, or floats from sums.

    The chroma of bands is their difference from their mean.
    """
    xp, channels, gain = namespace(quantized), quantized.shape[0], quantizer.chroma_gain
    colors = xp.astype(quantized, quantized.dtype if is_floating(quantized) else xp.int32)
    colors *= COLOR_GAIN
    if quantizer.is_rgb:
        colors[1:3, ...] *= gain
    elif gain > 1:
        shared = xp.sum(colors, axis=0, dtype=colors.dtype) // channels * (gain - 1)
        colors *= gain
        colors -= shared
    return colors


def _find_white(stats: ImageStats, dtype: str, color_space: str) -> float | None:
    """The value of white, if the image is to be taken as RGB."""
    channels = len(stats.low)
    if color_space == "rgb" and channels not in (3, 4):
        raise ValueError(f"color_space='rgb' needs 3 channels, or 4 with alpha, not {channels}")
    if color_space == "bands" or channels not in (3, 4):
        return None
    if color_space == "auto" and stats.pairs.size and (_has_fourth_band(stats) or _is_mostly_noise(stats)):
        return None
    if dtype == "uint8":
        return 255.0
    low, high = stats.low[:3].min(), stats.high[:3].max()
    white = next((top for top in _WHITES if high <= (1 + _OVERSHOOT) * top), high)
    if color_space == "rgb":
        return white
    bulk = np.ptp(np.quantile(stats.pairs[0, :3], BULK_QUANTILES)) if stats.pairs.size else 0
    if white not in _WHITES or low < -_OVERSHOOT * white or bulk < _MIN_PHOTO_RANGE * white:
        return None
    steps = [fit_band(stats.pairs[:, k], stats.low[k], stats.high[k]).step for k in range(3)]
    return white if max(steps) > _MIN_PHOTO_STEP * white else None


def _has_fourth_band(stats: ImageStats) -> bool:
    """Such as infrared. Transparency, by contrast, lies mostly at its two extremes."""
    fourth = stats.thinned_pairs[0, 3:]
    return bool(
        2 * np.count_nonzero((fourth > stats.low[3:, None]) & (fourth < stats.high[3:, None])) > fourth.size
    )


def _is_mostly_noise(stats: ImageStats) -> bool:
    """Whether neighbors differ as much as pixels and their mean do. In Lab, such noise hides edges."""
    pixels, neighbors = stats.thinned_pairs[:, :3]
    changes = pixels - neighbors
    in_chroma = changes - changes.mean(axis=0)
    roughness = np.abs(changes).sum() + _CHROMA_ROUGHNESS_GAIN * np.abs(in_chroma).sum()
    return bool(roughness > _MAX_PHOTO_ROUGHNESS * np.abs(pixels - pixels.mean(axis=1)[:, None]).sum())


def _fit_lab(stats: ImageStats, white: float, color_radius: float | None) -> Quantizer:
    """A level is one step of Lab, or less if every channel has low contrast and little noise."""
    per_level = _MIN_STEPS_PER_LEVEL if stats.pairs.size else 1.0
    for pairs in _quantize_rgb(stats.thinned_pairs.swapaxes(0, 1), white).astype(float):
        if per_level < 1:
            step = fit_band(pairs, pairs.min(), pairs.max()).step
            per_level = min(1.0, max(per_level, step / _FULL_CONTRAST_FRACTION))
    return Quantizer(white, (), per_level, color_radius or _COLOR_RADIUS * per_level, _MAX_CHROMA_GAIN)


def _fit_bands(stats: ImageStats, color_radius: float | None) -> Quantizer:
    bands = [fit_band(stats.pairs[:, k], stats.low[k], stats.high[k]) for k in range(len(stats.low))]
    if color_radius is not None:  # A distance in the image's units needs one step for all, and no gaps.
        spans = [((band.ranges[0][0], band.ranges[-1][1]),) if band.ranges else () for band in bands]
        step = min(color_radius / _COLOR_RADIUS, max(band.step for band in bands) or math.inf)
        step = max([step] + [(high - low) / MAX_INT16_VALUE for span in spans for low, high in span])
        bands = [band._replace(step=step, ranges=span) for band, span in zip(bands, spans, strict=True)]
    varying = [band for band in bands if band.ranges]
    per_level = max(_MIN_STEPS_PER_LEVEL, math.hypot(*(band.level / band.step for band in varying)))
    if color_radius is None:
        noise = math.hypot(*(band.noise / band.step for band in varying))
        radius = max(_COLOR_RADIUS * per_level, _MIN_RADIUS_PER_NOISE * noise)
    else:
        radius = color_radius / bands[0].step
    quantizer = Quantizer(None, tuple(bands), per_level, radius, 1)
    if len(varying) > 1 and stats.pairs.size:
        return quantizer._replace(chroma_gain=_fit_chroma_gain(stats, quantizer))
    return quantizer


def _fit_chroma_gain(stats: ImageStats, quantizer: Quantizer) -> int:
    """The gain at which chroma varies between neighbors as much as the bands' mean does.

    Shade, haze and cloud move all bands together, and would hide the differences between them.
    """
    changes = np.diff(quantize(stats.thinned_pairs.swapaxes(0, 1), None, quantizer), axis=1)
    shared = changes.mean(axis=0)
    gain = np.abs(shared).mean() / (np.abs(changes - shared).mean() + _MIN_CHROMA_NOISE)
    return int(np.clip(gain, 1, _MAX_CHROMA_GAIN))


def _fill_missing(values: Array, present: Array | None) -> Array:
    """NaN has no integer."""
    if present is None or not is_floating(values):
        return values
    return namespace(values).where(present, values, 0.0)


def _quantize_rgb(planes: Array, white: float) -> Array:
    """8-bit CIELAB: 2.55 L, a + 128 and b + 128. A fourth channel follows them, from 0 to 255."""
    xp, channels = namespace(planes), planes.shape[0]
    rows = xp.reshape(planes, (channels, -1))
    if dtype_name(planes) == "uint8":
        rgb = cast(rows, xp.int16)
        rgb *= SRGB_WHITE // 255
    else:
        scaled = xp.clip(cast(rows, working_float(rows)), 0, white)
        scaled *= SRGB_WHITE / white
        rgb = cast(xp.round(scaled), xp.int16)
    lab = convert_to_lab(rgb[:3, :])
    if channels > 3:
        lab = xp.concat([lab, rgb[3:, :] // (SRGB_WHITE // 255)])
    return xp.reshape(lab, tuple(planes.shape))
