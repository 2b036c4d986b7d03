"""Histogram back-projection."""

import math
from collections.abc import Sequence

import numpy as np

from gpushift.backend.arrays import (
    arange,
    cast,
    dtype_name,
    move_like,
    namespace,
    scatter,
    to_host,
    working_float,
    zeros,
)
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, Layout, image_layout, valid_values
from gpushift.core.values import as_array, as_integer
from gpushift.ops import back_project as ops
from gpushift.tracking.exposure import MAX_VALID, find_extremes
from gpushift.tracking.inputs import as_image

BinBounds = Sequence[float] | Sequence[Sequence[float]] | np.ndarray

MAX_BINS = 1 << 24  # float32 numbers the bins exactly up to here.


@entry_point
def back_project(
    image: Array,
    sample: Array,
    bins: int = 16,
    *,
    mask: Array | None = None,
    bounds: BinBounds | None = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """For each pixel, how common its colour is in a sample of the target.

    Parameters
    ----------
    image : array
        An image or a batch of them.
    sample : array
        A picture of the target, such as a crop of an earlier frame, with the image's channels.
    bins : int
        How many along each channel.
    mask : array of bool, optional
        True for the pixels of `sample` that count.
    bounds : (float, float) or a sequence of them, optional
        The (low, high) that the bins span, or one pair a channel. By default (0, 256) for uint8, and
        otherwise the range of the image's values. A pixel outside them, or NaN, gives 0.
    channel_axis : int, None or "auto"
        By default the last axis, else the one before the spatial axes, if its length is at peak 4.

    Returns
    -------
    array
        float32, of the image's shape without its channels. The sample's commonest colour gives 1.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> image = np.array([[10, 10, 90, 200]], np.uint8)
    >>> gs.back_project(image, image[:, :3])
    array([[1. , 1. , 0.5, 0. ]], dtype=float32)
    """
    original = as_array(image, "image")
    array = as_image(original, "image")
    xp, layout = namespace(array), image_layout(array.shape, 2, channel_axis)
    example = move_like(as_image(sample, "sample"), array)
    channels, axis = layout.channels, layout.channel_axis
    if axis is not None and example.ndim < 3:
        raise ValueError(f"sample has shape {tuple(example.shape)}, but the image has {channels} channels")
    example_layout = image_layout(example.shape, 2, None if axis is None else axis - array.ndim)
    if example_layout.channels != channels or (axis is None and example.ndim > array.ndim):
        raise ValueError(f"sample has shape {tuple(example.shape)}, but the image has {channels} channels")
    bins = as_integer(bins, "bins", 1)
    if bins**channels > MAX_BINS:
        raise ValueError(f"{bins} bins along {channels} channels make more than {MAX_BINS:,}: use fewer")
    if 0 in array.shape:
        return move_like(zeros(layout.pixel_shape, xp.float32, array), original)
    pixels = _as_rows(array, layout)
    low, high = _find_bounds(pixels, bounds)
    axes, entries = (low, _compute_scale(low, high, bins), bins), bins**channels + 1
    # Looking the sample up in a table of the entries' own numbers gives its bins.
    numbers = cast(arange(entries, pixels), xp.float32)
    places = cast(ops.back_project(_as_rows(example, example_layout), *axes, numbers), xp.int64)
    if (valid := valid_values(sample, mask, example_layout, example)) is not None:
        valid = xp.all(example_layout.to_stack(xp.broadcast_to(valid, example.shape)), axis=-1)
        places = xp.where(xp.reshape(valid, (-1,)), places, 0)
    table = cast(scatter(zeros((entries,), xp.int64, pixels), places, xp.ones_like(places)), xp.float32)
    table[0] = 0.0
    if not (peak := xp.max(table)):  # synchronize
        raise ValueError("no pixel of sample lies within the bounds and the mask: has it the image's range?")
    found = ops.back_project(pixels, *axes, table / peak)
    return move_like(xp.reshape(found, layout.pixel_shape), original)


def _as_rows(image: Array, layout: Layout) -> Array:
    pixels = namespace(image).reshape(layout.to_stack(image), (-1, layout.channels))
    return pixels if dtype_name(pixels) in ("uint8", "uint16") else cast(pixels, working_float(pixels))


def _compute_scale(low: Array, high: Array, bins: int) -> Array:
    """Bins a unit, rounded so that `high` stays within the last bin."""
    xp = namespace(low)
    span = xp.where(high > low, high - low, 1.0)
    scale = xp.full_like(span, bins) / span  # Torch divides a number by way of the reciprocal.
    return xp.where(span * scale > bins, scale * (1 - xp.finfo(span.dtype).eps), scale)


def _find_bounds(pixels: Array, bounds: BinBounds | None) -> tuple[Array, Array]:
    xp, real, channels = namespace(pixels), working_float(pixels), pixels.shape[1]
    if bounds is None and dtype_name(pixels) != "uint8":
        values = cast(pixels, real)[None, ...]
        low, high = xp.min(values, axis=(1, 2)), xp.max(values, axis=(1, 2))
        if not xp.maximum(-low, high)[0] < MAX_VALID:  # synchronize
            low, high = find_extremes(values)  # Five times the work.
        return xp.tile(low, (channels,)), xp.tile(high, (channels,))
    pairs = to_host(as_array((0, 256) if bounds is None else bounds, "bounds")).astype(float)  # synchronize
    rows = pairs.reshape(-1, 2).tolist() if pairs.shape in ((2,), (channels, 2)) else []
    if not rows or not all(-math.inf < low < high < math.inf for low, high in rows):
        raise ValueError(
            f"bounds must be a finite (low, high), or one for each of {channels} channels: {bounds!r}"
        )
    sides = cast(move_like(np.full((channels, 2), pairs).T.copy(), pixels), real)
    return sides[0, :], sides[1, :]
