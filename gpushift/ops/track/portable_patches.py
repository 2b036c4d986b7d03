"""Resampling, describing and correlating a batch of patches on the array API.

Places and sizes are (n, 2) arrays of x and y. Patches are (n, rows, columns, channels).
"""

import math

import numpy as np

from gpushift.backend.arrays import arange, cast, namespace, scatter, zeros
from gpushift.backend.libraries import Array, is_tensor
from gpushift.ops.track.recipe import BINS, CELL, LEVELS, Tables, Tuning

_COS_45 = math.sqrt(0.5)


def offsets(count: int, like: Array) -> Array:
    """The places along a side of a patch, counted from its middle."""
    return cast(arange(count, like), namespace(like).float32) - (count - 1) / 2


def sample(pixels: Array, centres: Array, pitches: Array, shape: tuple[int, int]) -> Array:
    """Colour patches of (columns, rows), with the frame's edge repeated outside it.

    A sample blends four pixels, which spread out as the pitch grows, to lessen aliasing.
    """
    xp = namespace(pixels)
    if is_tensor(pixels) and pixels.dtype == xp.uint16:  # torch cannot index these on a GPU.
        pixels = cast(pixels, xp.float32)

    def taps(axis: int) -> tuple[Array, Array, Array]:
        pitch, last = pitches[:, axis, None], pixels.shape[1 - axis] - 1
        gap = xp.clip(xp.floor(pitch / 2 + 0.5), 1.0, None)
        position = centres[:, axis, None] + offsets(shape[axis], pixels) * pitch - gap / 2
        first = xp.floor(position)
        low, high = (cast(xp.clip(tap, 0.0, float(last)), xp.int64) for tap in (first, first + gap))
        spread = (-1, 1, shape[0], 1) if axis == 0 else (-1, shape[1], 1, 1)
        blend = (position - first + (gap - 1) / 2) / gap
        return xp.reshape(low, spread), xp.reshape(high, spread), xp.reshape(blend, spread)

    (left, right, across), (upper, lower, down) = taps(0), taps(1)
    channels = arange(3, pixels) % pixels.shape[2]

    def along(rows: Array) -> Array:
        first, second = (cast(pixels[rows, columns, channels], xp.float32) for columns in (left, right))
        return first + (second - first) * across

    with np.errstate(all="ignore"):
        top = along(upper)
        return top + (along(lower) - top) * down


def in_frame(pixels: Array, centres: Array, pitches: Array, side: int) -> Array:
    """For square patches: 1 where a sample lies inside the frame, else 0."""
    places = centres[..., None] + offsets(side, pixels) * pitches[..., None]
    across, down = (
        (places[:, axis, :] >= 0) & (places[:, axis, :] <= pixels.shape[1 - axis]) for axis in (0, 1)
    )
    return cast(across[:, None, :] & down[:, :, None], namespace(pixels).float32)


def normalised(patches: Array, low: Array, gain: Array, headroom: float) -> Array:
    """Values from 0 to 1, give or take the headroom. NaN becomes the lowest."""
    xp = namespace(patches)
    with np.errstate(over="ignore"):
        scaled = (patches - low[:, None, None, None]) * gain[:, None, None, None]
    return xp.where(scaled > -headroom, xp.clip(scaled, None, 1 + headroom), -headroom)


def colour_bins(patches: Array) -> Array:
    """Each sample's bin. Green's levels are staggered by a half, which gives greys twice as many bins."""
    xp = namespace(patches)
    red, green, blue = (
        cast(xp.clip(patches[..., channel] * LEVELS + channel % 2 / 2, 0.0, LEVELS - 1.0), xp.int64)
        for channel in range(3)
    )
    return (blue * LEVELS + green) * LEVELS + red


def _in_all(bins: Array) -> Array:
    """Bins as indices into all the targets' histograms, laid end to end."""
    return namespace(bins).reshape(bins + BINS * arange(bins.shape[0], bins)[:, None, None], (-1,))


def histograms(bins: Array, votes: Array) -> Array:
    """(n, BINS), each summing to 1, or to 0 if it has no votes."""
    xp = namespace(bins)
    votes = xp.reshape(xp.broadcast_to(votes, bins.shape), (-1,))
    counts = scatter(zeros((bins.shape[0] * BINS,), xp.float32, bins), _in_all(bins), votes)
    counts = xp.reshape(counts, (bins.shape[0], BINS))
    total = xp.sum(counts, axis=1, keepdims=True)
    return counts / xp.where(total > 0, total, 1.0)


def looked_up(tables: Array, bins: Array) -> Array:
    """Back-projection: each sample's entry in its target's (n, BINS) table."""
    xp = namespace(bins)
    return xp.reshape(xp.take(xp.reshape(tables, (-1,)), _in_all(bins)), bins.shape)


def pooled(patches: Array, size: int) -> Array:
    """The means of `size` x `size` blocks."""
    rows: Array = sum(patches[:, first::size, ...] for first in range(size))
    return sum(rows[:, :, first::size, ...] for first in range(size)) / size**2


def describe(patches: Array, tables: Tables, tuning: Tuning) -> Array:
    """Cells of edge strength by direction, over the contrast around them, and of colour."""
    xp = namespace(patches)
    brightness = xp.mean(patches, axis=-1, keepdims=True)
    dx = brightness[:, 1:-1, 2:, :] - brightness[:, 1:-1, :-2, :]
    dy = brightness[:, 2:, 1:-1, :] - brightness[:, :-2, 1:-1, :]
    along = dx * tables.directions[0, :] + dy * tables.directions[1, :]
    edges = pooled(xp.clip(along - _COS_45 * xp.sqrt(dx * dx + dy * dy), 0.0, None), CELL) / (1 - _COS_45)
    around = xp.sum(edges * edges, axis=-1)
    for _ in range(2):
        padded = xp.concat([around[:, :1, :], around, around[:, -1:, :]], axis=1)
        around = xp.matrix_transpose(padded[:, :-2, :] + 2 * around + padded[:, 2:, :]) / 4
    colour = pooled(patches[:, 1:-1, 1:-1, :], CELL)
    grey = xp.mean(colour, axis=-1, keepdims=True)
    edges = edges / xp.sqrt(around + tuning.faint_edge**2)[..., None]
    return xp.concat([edges, (colour - grey) * tuning.colour_gain, grey * tuning.brightness_gain], axis=-1)


def correlate(images: Array, kernels: Array) -> Array:
    """Slide each kernel over its image, channel by channel, wherever it fits."""
    xp, (rows, columns) = namespace(images), images.shape[1:3]
    first, second = (xp.fft.rfftn(array, s=(rows, columns), axes=(1, 2)) for array in (images, kernels))
    full = xp.fft.irfftn(first * xp.conj(second), s=(rows, columns), axes=(1, 2))
    return full[:, : rows - kernels.shape[1] + 1, : columns - kernels.shape[2] + 1, :]
