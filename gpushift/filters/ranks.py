"""Ranklets: Haar wavelets on ranks (Smeraldi 2002)."""

import math
from collections.abc import Sequence
from typing import Any

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    detach,
    dtype_name,
    empty,
    is_device_array,
    is_floating,
    move_like,
    namespace,
    widest_float,
)
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.backend.memory import require_memory
from gpushift.core.images import ChannelAxis, image_layout
from gpushift.core.values import as_array, as_choice, as_integer, get_mask, is_sequence
from gpushift.ops.borders import MODES, BorderMode
from gpushift.ops.ranklets import as_comparable, compute_ranklets, propagate_nan

MAX_SIZE = 512  # Work and scratch memory grow with the window's area.


@entry_point
def ranklets(
    image: Array,
    size: int | Sequence[int],
    *,
    mode: BorderMode = "reflect",
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Vertical, horizontal and diagonal contrast around every pixel, from the order of the values alone.

    Each response is the `ranklet` of one half of a square window against the other half: left
    against right, top against bottom, and the top-left and bottom-right quadrants against the other
    two. A strictly increasing map of the values, such as a change of gamma, leaves it as it is.

    Parameters
    ----------
    image : array
        Of any real type. Channels and batches are filtered plane by plane, and a signal as an image
        of one row.
    size : int or sequence of int
        The window's side, an even number from 2 to 512. Pixel i's window runs from ``i - size // 2``
        to ``i + size // 2 - 1`` along both axes.
    mode : {"reflect", "mirror", "nearest", "wrap", "constant"}
        What lies beyond the edges, as in `scipy.ndimage`. The constant is 0.
    ndim : {2, 1}
        The number of spatial axes, counted from the end and skipping the channel axis.
    channel_axis : int, None or "auto"
        "auto" takes the last axis, else the one before the spatial axes, if its length is at most 4.

    Returns
    -------
    array
        float32 from -1 to 1, on the image's device, of shape ``(3, *image.shape)``, or
        ``(len(size), 3, *image.shape)`` for a sequence of sizes. NaN where the window holds a NaN
        or a masked value.

    Examples
    --------
    >>> import gpushift as gs
    >>> vertical, horizontal, diagonal = gs.ranklets([[9, 9, 9, 1, 1, 1]] * 4, 4)
    >>> vertical[0].tolist()
    [0.0, 0.0, 0.5, 1.0, 0.5, 0.0]
    """
    original = as_array(image, "image")
    sizes = window_sizes(size)
    as_choice(mode, "mode", MODES)
    layout = image_layout(original.shape, ndim, channel_axis)
    if len(layout.spatial_axes) == 3:
        raise ValueError(
            "ranklets are two-dimensional: pass channel_axis=None, not ndim=3, to filter each slice"
        )
    values = as_numpy_view(detach(original))
    xp = namespace(values)
    leading = (len(sizes), 3) if is_sequence(size) else (3,)
    if 0 in layout.shape:
        return move_like(empty((*leading, *layout.shape), xp.float32, values), original)
    require_memory(12 * len(sizes) * math.prod(layout.shape), values, "the result")

    # Channels join the batch. Negative axes mean the same in the image and in the result.
    channels = None if layout.channel_axis is None else layout.channel_axis - values.ndim
    front = -values.ndim

    def as_planes(array: Array) -> Array:
        array = array if channels is None else xp.moveaxis(array, channels, front)
        return xp.reshape(array, (-1, *(1, *layout.spatial_shape)[-2:]))

    result = compute_ranklets(as_planes(values), sizes, mode)
    if (masked := get_mask(image)) is not None:
        result = propagate_nan(result, as_planes(masked), sizes, mode)
    if channels is None:
        return move_like(xp.reshape(result, (*leading, *layout.shape)), original)
    result = xp.reshape(result, (*leading, layout.channels, *layout.pixel_shape))
    return move_like(xp.moveaxis(result, front, channels), original)


def window_sizes(size: Any) -> tuple[int, ...]:
    """The checked sizes. A window reaches `size // 2` pixels back and one fewer forward."""
    sizes = tuple(as_integer(one, "size", 2, MAX_SIZE) for one in (size if is_sequence(size) else [size]))
    if not sizes:
        raise ValueError("size must hold at least one window size")
    for one in sizes:
        if one % 2:
            raise ValueError(f"size must be even, so that the window has halves: try {one - 1} or {one + 1}")
    return sizes


@entry_point
def ranklet(treatment: Array, control: Array) -> Array:
    """How far one sample lies above another: the mean of sign(t - c) over all pairs.

    This is the Mann-Whitney statistic scaled to run from -1 to 1, with ties at their mean rank.

    Parameters
    ----------
    treatment, control : array
        The two samples, of any shapes. Masked values are left out.

    Returns
    -------
    scalar
        A float64 on the samples' device (float32 where it has none). NaN if either sample holds one.

    Examples
    --------
    >>> import gpushift as gs
    >>> float(gs.ranklet([5, 9, 1, 10, 15], [20, 4, 7, 13, 19, 11]))
    -0.4
    """
    first, second = _as_sample(treatment, "treatment"), _as_sample(control, "control")
    like = first if is_device_array(first) else second
    first, second = (as_numpy_view(move_like(sample, like)) for sample in (first, second))
    xp, real = namespace(first), widest_float(first)
    if first.dtype != second.dtype:
        fit_int64 = not any(is_floating(one) or dtype_name(one) == "uint64" for one in (first, second))
        first, second = (cast(sample, xp.int64 if fit_int64 else real) for sample in (first, second))
    # Σ sign(t − c) = #(c < t) − #(c > t). Sorted queries run through memory in order.
    first, second = (xp.sort(as_comparable(sample), stable=False) for sample in (first, second))
    below, not_above = (xp.searchsorted(second, first, side=side) for side in ("left", "right"))
    signs = cast(xp.sum(below + not_above - second.shape[0], keepdims=True), real)
    result = signs / xp.full_like(signs, float(first.shape[0] * second.shape[0]))
    if is_floating(first):
        has_nan = xp.any(xp.isnan(first)) | xp.any(xp.isnan(second))
        result = xp.where(has_nan, xp.full_like(result, math.nan), result)
    return move_like(result, like)[0]


def _as_sample(given: Any, name: str) -> Array:
    sample = detach(as_array(given, name))
    if (masked := get_mask(given)) is not None:
        sample = sample[~masked]
    if 0 in sample.shape:
        raise ValueError(f"{name} has no values")
    return namespace(sample).reshape(sample, (-1,))
