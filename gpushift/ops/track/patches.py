"""Resampling, binning and correlating a batch of patches on the array API.

Places and sizes are (n, 2) arrays of x and y. Patches are (n, channels, rows, columns).
"""

import numpy as np

from gpushift.backend.arrays import arange, cast, device, gather, namespace, scatter, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.track.config import BINS, LEVELS, STAGGER, TINY


def centered_range(count: int, like: Array) -> Array:
    """The places along a side of a patch, counted from its middle."""
    xp = namespace(like)
    return xp.arange((1 - count) / 2, count / 2, dtype=xp.float32, device=device(like))


def sample(pixels: Array, centers: Array, pitches: Array, shape: tuple[int, int]) -> Array:
    """Colour patches of (columns, rows), with the frame's edge repeated outside it.

    A sample blends four pixels, which spread out as the pitch grows, to lessen aliasing.
    """
    xp, (columns, rows) = namespace(pixels), shape
    gaps = xp.clip(xp.floor(pitches / 2 + 0.5), 1.0, None)[..., None]
    steps = xp.stack([centered_range(max(shape), pixels) + (max(shape) - count) / 2 for count in shape])
    positions = centers[..., None] + steps * pitches[..., None] - gaps / 2
    first = xp.floor(positions)
    fractions, taps = (positions - first + (gaps - 1) / 2) / gaps, xp.stack([first, first + gaps], axis=2)
    x, y = (
        cast(xp.clip(taps[:, axis, :, :count], 0.0, pixels.shape[1 - axis] - 1.0), xp.int64)
        for axis, count in enumerate(shape)
    )
    planes, channels = xp.permute_dims(pixels, (2, 0, 1)), arange(pixels.shape[2], pixels)[:, None, None]
    with np.errstate(all="ignore"):
        corners = gather(planes, channels, y[:, :, None, None, :, None], x[:, None, :, None, None, :])
        corners = cast(corners, xp.float32)  # (n, upper or lower, left or right, channel, row, column)
        sides = _blend(corners, fractions[:, 1, None, None, :rows, None])
        values = _blend(sides, fractions[:, 0, None, None, :columns])
    return xp.broadcast_to(values, (values.shape[0], 3, rows, columns))


def _blend(pairs: Array, fraction: Array) -> Array:
    first = pairs[:, 0, ...]
    result = pairs[:, 1, ...] - first
    result *= fraction
    result += first
    return result


def mask_in_frame(pixels: Array, centers: Array, pitches: Array, side: int) -> Array:
    """For square patches: 1 where a sample lies inside the frame, else 0."""
    xp, places = namespace(pixels), centers[..., None] + centered_range(side, pixels) * pitches[..., None]
    across, down = (
        cast((places[:, axis, :] >= 0) & (places[:, axis, :] <= pixels.shape[1 - axis]), xp.float32)
        for axis in (0, 1)
    )
    return across[:, None, :] * down[:, :, None]


def normalize(patches: Array, low: Array, gain: Array, headroom: float) -> Array:
    """Values from 0 to 1, give or take the headroom. NaN becomes the lowest."""
    xp = namespace(patches)
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = xp.clip(
            (patches - low[:, None, None, None]) * gain[:, None, None, None], -headroom, 1 + headroom
        )
    return _replace_nan(scaled, -headroom)


def _replace_nan(values: Array, instead: float) -> Array:
    xp = namespace(values)
    quick = getattr(xp, "nan_to_num", None)  # Not in the standard, but torch's takes a tenth of the time.
    return quick(values, nan=instead) if quick else xp.where(xp.isnan(values), instead, values)


def bin_colors(patches: Array) -> Array:
    """Each sample's bin."""
    xp, levels = namespace(patches), patches * LEVELS
    levels[:, 1, ...] += STAGGER
    levels = xp.floor(xp.clip(levels, 0.0, LEVELS - 1.0))
    return cast((levels[:, 2, ...] * LEVELS + levels[:, 1, ...]) * LEVELS + levels[:, 0, ...], xp.int64)


def compute_histograms(bins: Array, votes: Array) -> Array:
    """(n, BINS), each summing to 1, or to 0 if it has no votes."""
    xp, count = namespace(bins), bins.shape[0]
    places, votes = bins + BINS * arange(count, bins)[:, None, None], xp.broadcast_to(votes, bins.shape)
    counts = scatter(
        zeros((count * BINS,), xp.float32, bins), *(xp.reshape(a, (-1,)) for a in (places, votes))
    )
    counts = xp.reshape(counts, (count, BINS))
    return counts / xp.clip(xp.sum(counts, axis=1, keepdims=True), TINY, None)


def look_up(tables: Array, bins: Array) -> Array:
    """Back-projection: each sample's entry in its target's (n, BINS) table."""
    return gather(tables, arange(bins.shape[0], bins)[:, None, None], bins)


def pool(patches: Array, size: int) -> Array:
    """The means of `size` x `size` blocks of the last two axes."""
    rows = sum((patches[..., first::size, :] for first in range(1, size)), patches[..., ::size, :])
    return sum((rows[..., first::size] for first in range(1, size)), rows[..., ::size]) / size**2


def transform(images: Array, shape: tuple[int, int]) -> Array:
    """The Fourier transform of the last two axes, padded to `shape`."""
    return namespace(images).fft.rfftn(images, s=shape, axes=(-2, -1))


def correlate(transformed: Array, shape: tuple[int, int], kernels: Array) -> Array:
    """Slide each kernel over its image, given by its `transform` to this shape, wherever it fits.

    The result is summed over the kernels' channels, unless they have only one.
    """
    xp = namespace(kernels)
    product = transformed * xp.conj(transform(kernels, shape))
    full = xp.fft.irfftn(xp.sum(product, axis=1) if kernels.shape[1] > 1 else product, s=shape, axes=(-2, -1))
    return full[..., : shape[0] - kernels.shape[2] + 1, : shape[1] - kernels.shape[3] + 1]
