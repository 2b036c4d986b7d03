"""The objects' size, contrast and polarity, from the level of a pyramid at which blobs are strongest.

This is scale selection as in Lindeberg (1998), with a response that edges and ramps do not excite.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gpushift.ops.pyramid import RING_RADIUS, halve_shape

MAX_LEVEL = 14  # Interpolation from a coarser level would overflow.

_MARGIN_PER_NOISE = 4  # A blob must exceed its ring by this many times the noise that is left at its level.
_SMOOTHING_LEVELS = 0.7  # The taps of `halve` average as many pixels as this many more levels of plain means.
_FINE_PREFERENCE = 0.75  # Energy is divided by size to this power, or a clump would outweigh its objects.
_RING_PER_RADIUS = {1: 1.68, 2: 1.68, 3: 1.3}  # By axes. Where discs and balls respond most, as measured.
_MIN_SYMMETRY = 0.9  # Noise gives bright and dark blobs of about one strength.
_NOISE_RESPONSE = NormalDist(-1.03, 1.22)  # A unit normal, less the greatest of four others.
_MARGINS = np.geomspace(6, 0.01, 64)  # In deviations of the noise.


class Level(NamedTuple):
    halved: tuple[bool, ...]  # The axes along which it halves the level before.
    ring_axes: tuple[bool, ...]
    margin: int
    pixels: int
    noise_gain: float  # The fraction of white noise that is left.


class Blobs(NamedTuple):
    is_dark: bool
    radius: float  # In the voxel's shortest side.
    contrast: float  # In steps. 0 if nothing stands out from the noise.


def count_halvings(level: int, aspect: tuple[float, ...], axes: int) -> tuple[int, ...]:
    """Along z, y and x, for voxels of about 2 ** level. A long side waits for the others to catch up."""
    return tuple(max(0, level - round(math.log2(side))) * (k >= 3 - axes) for k, side in enumerate(aspect))


def choose_halved(level: int, aspect: tuple[float, ...], axes: int) -> tuple[bool, ...]:
    """The axes that are halved on the way from the level before."""
    before, after = (count_halvings(k, aspect, axes) for k in (level - 1, level))
    return tuple(a > b for a, b in zip(after, before, strict=True))


def choose_plane(shape: tuple[int, ...], aspect: tuple[float, ...], axes: int) -> list[int]:
    """The two axes of finest spacing. A stack may be too thin, or too coarse, to surround its objects."""
    longer = [axis for axis in range(3 - axes, 3) if shape[axis] > 1] or [2]
    return sorted(longer, key=lambda axis: (aspect[axis], -axis))[:2]


def plan_levels(shape: tuple[int, ...], aspect: tuple[float, ...], axes: int, noise: float) -> list[Level]:
    """Levels 1, 2, ... of a (z, y, x) shape, while a ring fits."""
    plane = choose_plane(shape, aspect, axes)
    levels: list[Level] = []
    while len(levels) < MAX_LEVEL:
        halved = choose_halved(len(levels) + 1, aspect, axes)
        shape = halve_shape(shape, halved)
        if min(shape[axis] for axis in plane) <= RING_RADIUS:
            break
        halvings = sum(n + _SMOOTHING_LEVELS for n in count_halvings(len(levels) + 1, aspect, axes) if n)
        gain = 2 ** (-halvings / 2)
        margin = math.ceil(_MARGIN_PER_NOISE * noise * gain)
        levels.append(
            Level(halved, tuple(axis in plane for axis in range(3)), margin, math.prod(shape), gain)
        )
    return levels


def measure_smooth_noise(sums: np.ndarray, levels: list[Level]) -> float:
    """The white noise that would respond as the two finest levels do, or 0 if they show more than noise.

    Noise that compression or resampling has smoothed is far stronger than neighbors' differences show.
    """
    if len(levels) < 2 or not levels[1].margin:
        return 0.0
    fine, coarse = (_infer_deviations(sums[k, :, 0] / levels[k].pixels, levels[k].margin) for k in (0, 1))
    # Averaging weakens noise, but brings out a pattern of packed objects.
    if fine.min() < _MIN_SYMMETRY * fine.max() or coarse.min() > fine.min():
        return 0.0
    is_noise = coarse.min() >= _MIN_SYMMETRY * coarse.max()
    return float(max(fine.min() / levels[0].noise_gain, is_noise * coarse.min() / levels[1].noise_gain))


def _infer_deviations(responses: np.ndarray, margin: int) -> np.ndarray:
    """Those of the normal noises that have these mean responses."""
    normal = _NOISE_RESPONSE
    means = [normal.variance * normal.pdf(t) + (normal.mean - t) * (1 - normal.cdf(t)) for t in _MARGINS]
    return np.interp(responses / margin, means / _MARGINS, margin / _MARGINS)


def choose_blobs(
    sums: np.ndarray, levels: list[Level], axes: int, radius: float | None, polarity: str
) -> Blobs:
    """From the (levels, 2, 2) sums of `measure_blobs`, and what the user gave."""
    sizes = 2.0 ** np.arange(1, len(levels) + 1)
    radii = RING_RADIUS * sizes / _RING_PER_RADIUS[axes]
    energy = sums[..., 1] / (sizes**_FINE_PREFERENCE * [level.pixels for level in levels])[:, None]
    energy *= [polarity != "dark", polarity != "bright"]
    if radius is not None:
        energy[np.abs(np.log2(radii / radius)) > 1] = 0
    if not energy.any():
        return Blobs(polarity == "dark", radius or RING_RADIUS, 0.0)
    best, is_dark = np.unravel_index(energy.argmax(), energy.shape)
    below, peak, above = np.pad(energy[:, is_dark], 1)[best : best + 3]
    centroid = radii[best] * 2 ** ((above - below) / (below + peak + above))
    total, squares = sums[best, is_dark]
    return Blobs(bool(is_dark), radius or float(centroid), float(squares / total))
