"""The height whose modes are objects: a pixel's depth within the foreground, plus its relative brightness.

The foreground is what rises above the local background by a fraction of the nearest peak. Every step
is local and in integers, so devices agree, and so does a tile with `compute_halo` pixels around it.
"""

import math
from functools import reduce
from typing import NamedTuple

from gpushift.backend.arrays import cast, device, namespace
from gpushift.backend.libraries import Array
from gpushift.filters import blur
from gpushift.ops.morphology import CURVATURE_BITS, MAX_VALUE, Erosion, combine_heights, erode
from gpushift.ops.pyramid import halve, upsample
from gpushift.segmentation.objects.gray import GrayParams
from gpushift.segmentation.objects.scale import Blobs, choose_halved, choose_plane, count_halvings

# Lengths, in radii of the typical object.
_MIN_SMOOTHING, _MAX_SMOOTHING = (
    0.06,
    0.22,
)  # The sigma before the threshold. In noise it rises between these.
_COARSE_SMOOTHING = 0.25  # The sigma before the background and the peaks are found.
_BACKGROUND_REACH = 2.0  # Of the opening. An object twice as wide as the typical one still stands on it.
_OVERHANG = 1.0  # Its window may be centered this far outside, or a slope would rise above it at the edge.
_BACKGROUND_SMOOTHING = 1.0
_PEAK_REACH, _PEAK_SMOOTHING = 0.6, 0.3  # The threshold at an object's rim must see its peak.
_HOLE_REACH = 0.5  # A hole this narrow, such as a nucleolus, is filled.
_MAX_DEPTH = 2.0  # Deeper pixels are ranked by brightness alone.
_HEIGHT_SMOOTHING = 0.17  # With the sigma above in quadrature, since noise roughens the outline.

_MIN_SIGMA = 0.8  # In pixels.
_MIN_COARSE_RADIUS = 2.1  # In pixels of the level at which the background is found.
_MAX_NOISE_FRACTION = 0.085  # Of the contrast. Smoothing aims to leave no more noise than this.
_PEAK_FRACTION = 0.44  # The threshold. People draw outlines a little outside the half maximum.
_MIN_THRESHOLD_FRACTION = 0.25  # Of the contrast,
_MIN_THRESHOLD_PER_NOISE = 2.0  # and in the noise that smoothing leaves.
_OPENING_BIAS = 1.5  # The opening lies this many times its input's noise below the background's mean.
_BRIGHTNESS_WEIGHT = 0.5  # An object's peak brightness counts as this many radii of depth.
_DEPTH_GAIN = 16  # The height has 4 bits more than the depth, whose square must fit MAX_VALUE.
_BALL_PER_BOX = {1: 1, 2: math.pi / 4, 3: math.pi / 6}
_GAUSSIAN_WIDTH = 2 * math.sqrt(math.pi)  # A Gaussian averages noise as a box of this many sigmas does.


class HeightParams(NamedTuple):
    axes: int
    aspect: tuple[float, ...]
    plane: list[int]  # The axes in which holes are filled.
    blobs: Blobs
    typical_size: float  # In pixels: a ball's, as far as it fits the image.
    sigma: float  # In the voxel's shortest side.
    level: int  # Of the pyramid, for the background and the peaks.
    peak_fraction: float  # The threshold.
    bias: int  # These two are in steps.
    min_threshold: int

    @property
    def halvings(self) -> tuple[int, ...]:
        return count_halvings(self.level, self.aspect, self.axes)

    @property
    def height_smoothing(self) -> float:
        return math.hypot(_HEIGHT_SMOOTHING, self.sigma / self.blobs.radius)

    def to_pixels(self, radii: float, *, is_coarse: bool = False) -> list[float]:
        """A length along z, y and x, which is 0 for the axes that the image lacks."""
        sides = (side * 2 ** (n * is_coarse) for side, n in zip(self.aspect, self.halvings, strict=True))
        return [radii * self.blobs.radius / side * (k >= 3 - self.axes) for k, side in enumerate(sides)]


def choose_height_params(
    gray: GrayParams, blobs: Blobs, shape: tuple[int, ...], aspect: tuple[float, ...], axes: int
) -> HeightParams:
    radius = blobs.radius
    averaged = (gray.peak_noise[blobs.is_dark] / max(blobs.contrast, 1) / _MAX_NOISE_FRACTION) ** 2  # Pixels.
    sigma = (averaged * math.prod(aspect)) ** (1 / axes) / _GAUSSIAN_WIDTH
    sigma = max(min(sigma, _MAX_SMOOTHING * radius), _MIN_SMOOTHING * radius, _MIN_SIGMA)
    level = max(0, math.floor(math.log2(radius / _MIN_COARSE_RADIUS)))

    def compute_noise(sigma: float) -> float:
        return gray.noise / math.sqrt(
            math.prod(max(_GAUSSIAN_WIDTH * sigma / side, 1) for side in aspect[-axes:])
        )

    bias = _OPENING_BIAS * compute_noise(math.hypot(_COARSE_SMOOTHING * radius, 2**level / 2))
    floor = max(_MIN_THRESHOLD_FRACTION * blobs.contrast, _MIN_THRESHOLD_PER_NOISE * compute_noise(sigma), 1)
    # Smoothing shrinks a ball: the value at its rim falls in proportion to sigma and to the curvature.
    fraction = _PEAK_FRACTION - (axes - 1) * min(sigma / radius, _MAX_SMOOTHING) / math.sqrt(2 * math.pi)
    widths = [min(max(2 * radius / side, 1), length) for side, length in zip(aspect, shape, strict=True)]
    size = _BALL_PER_BOX[axes] * math.prod(widths)
    plane = choose_plane(shape, aspect, axes)
    return HeightParams(axes, aspect, plane, blobs, size, sigma, level, fraction, round(bias), round(floor))


def compute_halo(params: HeightParams) -> tuple[int, ...]:
    """How far along z, y and x the height depends on other pixels, if tiles begin on the coarse grid."""

    def reach_of_blur(sigma: float) -> int:
        return 3 * (math.floor(sigma) + 1)

    halo = []
    for axis, halvings in enumerate(params.halvings):
        coarse, fine = (params.to_pixels(1, is_coarse=flag)[axis] for flag in (True, False))
        blurs = (_COARSE_SMOOTHING, _BACKGROUND_SMOOTHING, _PEAK_SMOOTHING)
        cells = sum(reach_of_blur(radii * coarse) for radii in blurs) + 3  # With halving and upsampling.
        cells += 2 * round(_BACKGROUND_REACH * coarse) + round(_PEAK_REACH * coarse)
        pixels = max(cells << halvings, reach_of_blur(params.sigma / params.aspect[axis]))
        pixels += (
            round(_HOLE_REACH * fine)
            + math.floor(_MAX_DEPTH * fine)
            + reach_of_blur(params.height_smoothing * fine)
        )
        halo.append(pixels)
    return tuple(halo)


def compute_height(gray: Array, present: Array | None, params: HeightParams) -> tuple[Array, Array]:
    """Int16 (z, y, x): the height, which is positive just in the foreground, and the contrast."""
    xp, shape = namespace(gray), tuple(gray.shape)
    gray = MAX_VALUE - gray if params.blobs.is_dark else gray
    background, threshold = _estimate_surroundings(gray, params)
    contrast = _smooth(gray, params.to_pixels(params.sigma / params.blobs.radius))
    contrast -= upsample(background, params.halvings, shape)
    threshold = upsample(threshold, params.halvings, shape)
    is_foreground = _fill_holes(contrast <= threshold, params)
    is_foreground = is_foreground if present is None else is_foreground & present
    inside = cast(is_foreground, xp.int16)

    sq_depth = inside * MAX_VALUE  # That is _MAX_DEPTH, squared.
    for axis, reach in enumerate(params.to_pixels(_MAX_DEPTH)):
        if reach >= 1:
            curvature = int((MAX_VALUE << CURVATURE_BITS) / reach**2)
            sq_depth = erode(sq_depth, Erosion(axis, int(reach), int(reach), curvature))
    per_radius = _DEPTH_GAIN * math.sqrt(MAX_VALUE) / _MAX_DEPTH
    gains = _DEPTH_GAIN, round(_BRIGHTNESS_WEIGHT * params.peak_fraction * per_radius)
    height = _smooth(
        combine_heights(sq_depth, contrast, threshold, gains), params.to_pixels(params.height_smoothing)
    )
    height += 1
    height *= inside
    return height, contrast


def _estimate_surroundings(gray: Array, params: HeightParams) -> tuple[Array, Array]:
    """On the coarse grid: the background, which is a smoothed opening, and the threshold above it."""
    xp = namespace(gray)

    def smooth(image: Array, radii: float) -> Array:
        return _smooth(image, params.to_pixels(radii, is_coarse=True))

    def filter_minimum(image: Array, radii: float) -> Array:
        reaches = enumerate(map(round, params.to_pixels(radii, is_coarse=True)))
        return reduce(erode, (Erosion(axis, reach, reach) for axis, reach in reaches if reach), image)

    for level in range(1, params.level + 1):
        gray = halve(gray, choose_halved(level, params.aspect, params.axes))
    gray = smooth(gray, _COARSE_SMOOTHING)
    margins = [
        round(margin) * (axis in params.plane)
        for axis, margin in enumerate(params.to_pixels(_OVERHANG, is_coarse=True))
    ]
    inside = tuple(slice(margin, margin + length) for margin, length in zip(margins, gray.shape, strict=True))
    padded = xp.full(
        tuple(part.start + part.stop for part in inside), MAX_VALUE, dtype=xp.int16, device=device(gray)
    )
    padded[inside] = gray
    negated = filter_minimum(MAX_VALUE - filter_minimum(padded, _BACKGROUND_REACH), _BACKGROUND_REACH)
    background = MAX_VALUE + params.bias - smooth(negated, _BACKGROUND_SMOOTHING)[inside]
    shortfall = xp.clip(MAX_VALUE - gray + background, None, MAX_VALUE)
    shortfall = smooth(filter_minimum(shortfall, _PEAK_REACH), _PEAK_SMOOTHING)
    threshold = cast(MAX_VALUE - shortfall, xp.float32) * params.peak_fraction
    return background, cast(xp.clip(threshold, params.min_threshold, None), xp.int16)


def _fill_holes(is_background: Array, params: HeightParams) -> Array:
    """The foreground, with the pixels that have some of it near on all four sides."""
    xp, reaches = namespace(is_background), [round(reach) for reach in params.to_pixels(_HOLE_REACH)]
    outside = cast(is_background, xp.int16)
    windows = [(axis, *ends) for axis in params.plane for ends in ((reaches[axis], 0), (0, reaches[axis]))]
    is_open = reduce(xp.maximum, (erode(outside, Erosion(*window)) for window in windows))
    return is_open == 0


def _smooth(image: Array, sigmas: list[float]) -> Array:
    return blur(image, tuple(sigmas), ndim=3, channel_axis=None)
