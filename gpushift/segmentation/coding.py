"""From an image's own values to codes: whole numbers on the scale of an 8-bit photo.

Everything after this step is integer arithmetic with fixed constants, which is why one set of defaults
serves every kind of image, and why every device gives the same labels.
"""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, is_floating, move_like, namespace, working_float, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.lab import SHADES, lab_codes
from gpushift.ops.mean_shift_filter import MAX_CODE
from gpushift.segmentation.survey import Survey

_SPREAD_CODES = 255  # What a band's bulk spans, unless it is noisy.
_NOISE_CODES = 10  # The most that neighbours typically differ by.
_NOISE_LEVELS = 35  # The same in levels. With more, noise alone would be cut into regions.
_NOISE_RADIUS = 1.5  # The least colour radius, in such differences.
_GAP_CODES = 256  # What a wide empty range of values shrinks to.
_TAIL_CODES = 512  # The room for rare values beyond the bulk.
_MAX_GAPS = 7
_MAX_TAIL = 3  # How much finer a step may get by leaving out the tails.
_QUANTILES = 256
_MOSTLY_NOISE = 1.25  # Photos of grass or fur stay below this.
_MIN_UNIT = 1 / 8
_MAX_CHROMA = 5  # A step in a or b marks an object's end more surely than one in lightness.

COLOR_RADIUS = 12  # In levels.
COLOR_GAIN = 16  # Fixed point for `weighted_colors`.


class Band(NamedTuple):
    """A code is the length of the `ranges` that lies below the value, in `step`s.

    All are in the image's units. A constant band has no ranges.
    """

    step: float
    ranges: tuple[tuple[float, float], ...]
    level: float  # What matters as much as one level of a photo. In noise, less than a step.
    noise: float  # The typical difference between neighbours.


class Coding(NamedTuple):
    white: float | None  # For RGB, the value of white. None for other data.
    bands: tuple[Band, ...] = ()  # For other data.
    unit: float = 1.0  # The distance in codes that matters as much as one level of a photo.
    radius: float = COLOR_RADIUS  # The filter's, in codes.
    chroma: int = _MAX_CHROMA  # How much more a change of hue counts than one of brightness.

    @property
    def long_tailed(self) -> tuple[int, ...]:
        """The planes of codes in which some values lie far beyond the rest. Lab has no room for that."""
        spans = (
            sum(high - low for low, high in band.ranges) / band.step for band in self.bands if band.ranges
        )
        return tuple(k for k, span in enumerate(spans) if span > 1.25 * _SPREAD_CODES)


def choose_coding(found: Survey, dtype: str, color_space: str, radius: float | None) -> Coding:
    """`radius` is the user's colour radius, if there is one."""
    white = _white(found, dtype, color_space)
    return _band_coding(found, radius) if white is None else _lab_coding(found, white, radius)


def _lab_coding(found: Survey, white: float, radius: float | None) -> Coding:
    """A dull, smooth photo has finer levels."""
    unit = _MIN_UNIT if found.pairs.size else 1.0
    for pairs in _lab_codes(found.few_pairs.swapaxes(0, 1), white).astype(float):
        if unit < 1:
            unit = min(1.0, max(unit, 2 * _measure(pairs, pairs.min(), pairs.max()).step))
    return Coding(white, (), unit, radius or COLOR_RADIUS * unit)


def _band_coding(found: Survey, radius: float | None) -> Coding:
    bands = [_measure(found.pairs[:, k], found.low[k], found.high[k]) for k in range(len(found.low))]
    if radius is not None:  # It is a distance in the image's units: one step, and no gaps.
        spans = [((band.ranges[0][0], band.ranges[-1][1]),) if band.ranges else () for band in bands]
        step = min(radius / COLOR_RADIUS, max(band.step for band in bands) or math.inf)
        step = max([step] + [(high - low) / MAX_CODE for span in spans for low, high in span])
        bands = [band._replace(step=step, ranges=span) for band, span in zip(bands, spans, strict=True)]
    varying = [band for band in bands if band.ranges]
    unit = max(_MIN_UNIT, math.hypot(*(band.level / band.step for band in varying)))
    noise = _NOISE_RADIUS * math.hypot(*(band.noise / band.step for band in varying))
    radius = max(COLOR_RADIUS * unit, noise) if radius is None else radius / bands[0].step
    coding = Coding(None, tuple(bands), unit, radius, 1)
    return coding._replace(chroma=_chroma(found, coding)) if len(varying) > 1 and found.pairs.size else coding


def _chroma(found: Survey, coding: Coding) -> int:
    """Shade, haze and cloud move all bands together, and would drown the differences between them.

    Those count for more, as a photo's hue does, until they are as rough as what the bands share.
    """
    changes = np.diff(encode(found.few_pairs.swapaxes(0, 1), None, coding), axis=1)
    shared = changes.mean(axis=0)
    return int(np.clip(np.abs(shared).mean() / (np.abs(changes - shared).mean() + 0.01), 1, _MAX_CHROMA))


def weighted_colors(codes: Array, coding: Coding) -> Array:
    """The colours that are compared, as a new array: int32 from int16 codes, or floats from their sums."""
    xp, channels = namespace(codes), codes.shape[0]
    colors = xp.astype(codes, codes.dtype if is_floating(codes) else xp.int32)
    colors *= COLOR_GAIN
    if coding.white is not None:
        colors[1:3, ...] *= coding.chroma
    elif coding.chroma > 1:
        shared = xp.sum(colors, axis=0, dtype=colors.dtype) // channels * (coding.chroma - 1)
        colors *= coding.chroma
        colors -= shared
    return colors


def _white(found: Survey, dtype: str, color_space: str) -> float | None:
    """The value of white, if the image is to be taken as RGB."""
    channels = len(found.low)
    if color_space == "rgb" and channels not in (3, 4):
        raise ValueError(f"color_space='rgb' needs 3 channels, or 4 with alpha, not {channels}")
    if color_space == "bands" or channels not in (3, 4):
        return None
    if color_space == "auto" and found.pairs.size and _is_mostly_noise(found):
        return None
    if dtype == "uint8":
        return 255.0
    low, high = found.low[:3].min(), found.high[:3].max()
    # Resampling overshoots a little.
    white = next((top for top in (1.0, 255.0, 65535.0) if high <= 1.1 * top), high)
    if color_space == "rgb":
        return white
    bulk = np.ptp(np.quantile(found.pairs[0, :3], [0.005, 0.995])) if found.pairs.size else 0
    if high > 1.1 * 65535 or low < -0.1 * white or bulk < white / 3:
        return None
    # Lab has 8 bits, too few where all the detail is far finer.
    steps = [_measure(found.pairs[:, k], found.low[k], found.high[k]).step for k in range(3)]
    return white if max(steps) > white / 255 / 16 else None


def _is_mostly_noise(found: Survey) -> bool:
    """Whether neighbours differ almost as strangers do. In Lab, the noise in hue would hide faint edges."""
    own, beside = found.few_pairs[:, :3]
    changes = own - beside
    in_hue = changes - changes.mean(axis=0)  # Noise has much of this, and a photo's texture little.
    roughness = np.abs(changes).sum() + 3 * np.abs(in_hue).sum()
    return bool(roughness > _MOSTLY_NOISE * np.abs(own - own.mean(axis=1)[:, None]).sum())


def _measure(pairs: np.ndarray, low: float, high: float) -> Band:
    """Choose a band's step from its spread and its noise. A constant band's is 0."""
    if low == high:
        return Band(0.0, (), 0.0, 0.0)
    levels, noise = np.array([low, high]), 0.0
    if pairs.size:
        values, differences = np.sort(pairs[0]), np.sort(np.abs(pairs[0] - pairs[1]))
        noise = np.minimum(differences, differences[len(differences) * 9 // 10]).mean()
        quantiles = values[np.arange(1, _QUANTILES) * len(values) // _QUANTILES]
        levels = quantiles if quantiles[0] < quantiles[-1] else levels
    # A jump that is wider than all the rest of the spread would hide every faint edge: leave it out.
    widths = np.diff(levels)
    order = np.argsort(-widths, kind="stable")
    rest = np.cumsum(widths[order][::-1])[::-1]
    rounding = 1e-7 * min(rest[0], abs(levels[len(levels) // 2]))
    gaps = max(
        k for k in range(min(_MAX_GAPS + 1, len(rest))) if k == 0 or widths[order[k - 1]] > rest[k] > rounding
    )
    # So would a long tail, such as that of clouds.
    kept = np.where(widths > widths[order[gaps]], 0, widths)
    middle = kept[len(kept) // 8 : len(kept) - len(kept) // 8].sum()
    spread = np.clip(2 * middle, rest[gaps] / _MAX_TAIL, rest[gaps])
    step = max(spread / _SPREAD_CODES, noise / _NOISE_CODES)
    ends = [max(low, levels[0] - _TAIL_CODES * step)]
    for gap in sorted(order[:gaps]):
        if widths[gap] > _GAP_CODES * step:
            ends += [levels[gap] + _GAP_CODES / 2 * step, levels[gap + 1] - _GAP_CODES / 2 * step]
    ends.append(min(high, levels[-1] + _TAIL_CODES * step))
    ranges = tuple(zip(map(float, ends[::2]), map(float, ends[1::2]), strict=True))
    return Band(float(step), ranges, float(max(spread / _SPREAD_CODES, noise / _NOISE_LEVELS)), float(noise))


def encode(planes: Array, present: Array | None, coding: Coding) -> Array:
    """(channels, z, y, x) planes as int16 codes. Those of missing pixels mean nothing."""
    xp = namespace(planes)
    if coding.white is not None:
        return _lab_codes(_filled(planes, present), coding.white)
    varying = [k for k, band in enumerate(coding.bands) if band.ranges]
    codes = zeros((max(len(varying), 1), *planes.shape[1:]), xp.int16, planes)
    for row, k in enumerate(varying):
        codes[row, ...] = _band_codes(_filled(planes[k, ...], present), coding.bands[k])
    return codes


def _filled(values: Array, present: Array | None) -> Array:
    return (
        namespace(values).where(present, values, 0.0)
        if present is not None and is_floating(values)
        else values
    )


def _band_codes(plane: Array, band: Band) -> Array:
    xp = namespace(plane)
    plane = cast(plane, working_float(plane))
    # Rounded to the plane's type here, so that no library rounds them in a way of its own.
    ranges = np.array(band.ranges, dtype_name(plane)).tolist()
    plane = sum(xp.clip(plane, low, high) - low for low, high in ranges)
    plane /= move_like(np.array([band.step], dtype_name(plane)), plane)
    return cast(xp.round(xp.clip(plane, 0, MAX_CODE)), xp.int16)


def _lab_codes(planes: Array, white: float) -> Array:
    """8-bit CIELAB: 2.55 L, a + 128 and b + 128. A fourth channel follows them, from 0 to 255."""
    xp, channels = namespace(planes), planes.shape[0]
    rows = xp.reshape(planes, (channels, -1))
    if dtype_name(planes) == "uint8":
        shades = cast(rows, xp.int16)
        shades *= SHADES // 255
    else:
        scaled = xp.clip(cast(rows, working_float(rows)), 0, white)
        scaled *= SHADES / white
        shades = cast(xp.round(scaled), xp.int16)
    codes = lab_codes(shades[:3, :])
    if channels > 3:
        codes = xp.concat([codes, shades[3:, :] // (SHADES // 255)])
    return xp.reshape(codes, tuple(planes.shape))
