"""The edge-preserving mean-shift filter."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    contiguous,
    dtype_name,
    empty,
    is_floating,
    move_like,
    namespace,
)
from gpushift.backend.dispatch import choose_path
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis
from gpushift.core.values import as_integer, as_number, as_positive, get_mask, per_axis
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE, FilterWindow, shift_pixels
from gpushift.segmentation.planes import from_planes, pad_to_zyx, parse_image, to_planes

_MAX_RADIUS = 500  # A step then reads a million pixels.
_MAX_ITER = 10_000  # Far more than a pixel needs to converge.
_MAX_WINDOW_PIXELS = (2 * _MAX_RADIUS + 1) ** 2
_MAX_COLOR_RADIUS = 1e150  # Its square is finite.


class _FilterOptions(TypedDict, total=False):
    max_iter: int
    mask: Array | None
    ndim: int
    channel_axis: ChannelAxis
    origin: int | Sequence[int]


@overload
def mean_shift_filter(
    image: Array,
    spatial_radius: float | Sequence[float],
    color_radius: float,
    *,
    return_positions: Literal[True],
    **options: Unpack[_FilterOptions],
) -> tuple[Array, Array]: ...
@overload
def mean_shift_filter(
    image: Array,
    spatial_radius: float | Sequence[float],
    color_radius: float,
    *,
    return_positions: bool = False,
    **options: Unpack[_FilterOptions],
) -> Array: ...
@entry_point
def mean_shift_filter(
    image: Array,
    spatial_radius: float | Sequence[float],
    color_radius: float,
    *,
    max_iter: int = 5,
    mask: Array | None = None,
    return_positions: bool = False,
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
    origin: int | Sequence[int] = 0,
) -> Array | tuple[Array, Array]:
    """Flatten an image's texture and noise while keeping its edges.

    Each pixel moves to the mean position and colour of the pixels near it in both, until it converges,
    and takes the colour that it ends with. On 8-bit colour the result equals
    ``cv2.pyrMeanShiftFiltering(image, spatial_radius, color_radius, maxLevel=0)``.

    Parameters
    ----------
    image : array
        Any real type and any number of channels. A pixel that is masked or not finite in any channel
        carries no weight and is returned as it came.
    spatial_radius : float or sequence of float
        Half the side of the square window, in pixels: one number, or one an axis. At most 500.
    color_radius : float
        The largest Euclidean distance in colour, in the image's own units.
    max_iter : int
        The most steps that a pixel takes.
    mask : array of bool, optional
        True where a pixel counts.
    return_positions : bool
        Whether to return where each pixel converged as well.
    ndim : {1, 2, 3}
        How many axes are spatial.
    channel_axis : int, "auto" or None
        Which axis holds the channels. Axes that are neither spatial nor channels are a batch.
    origin : int or sequence of int
        For a tile, its first pixel's place in the whole image. As in OpenCV, a mean position that
        lies half-way between two pixels is rounded by its coordinate.

    Returns
    -------
    filtered : array
        Of the image's shape, type and device.
    positions : array
        If asked for: int32, with the image's shape less channels, and a last axis of coordinates.

    Examples
    --------
    >>> import numpy as np
    >>> import gpushift as gs
    >>> gs.mean_shift_filter(np.uint8([10, 14, 12, 200, 204, 202]), 3, 20)
    array([ 12,  12,  12, 202, 202, 202], dtype=uint8)
    """
    original, layout, valid = parse_image(image, mask, ndim, channel_axis, pixel_bytes=6, max_pixels=math.inf)
    array, axes = as_numpy_view(original), len(layout.spatial_axes)
    xp, is_integer = namespace(array), not is_floating(array)
    squared = parse_color_radius(color_radius) ** 2
    window = FilterWindow(
        radii=parse_spatial_radius(spatial_radius, layout.spatial_shape),
        max_sq_distance=float(round(squared)) if is_integer else squared,
        max_iter=as_integer(max_iter, "max_iter", 1, _MAX_ITER),
        is_integer=is_integer,
        is_8bit=dtype_name(array) in ("uint8", "bool"),
        origin=pad_to_zyx(
            tuple(as_integer(n, "origin", 0, 2**31) for n in per_axis(origin, "origin", axes)), 0
        ),
    )
    planes = to_planes(array, layout)
    if 0 in layout.shape:
        colors, positions = planes, empty((layout.batch_size, 3, *planes.shape[2:]), xp.int32, array)
    else:
        fits_int16 = window.is_8bit or _fits_int16(array)
        colors, positions = shift_pixels(planes, valid, window, return_positions, fits_int16)
    filtered = cast(move_like(from_planes(colors, layout), original), original.dtype)
    if (missing := get_mask(image)) is not None:
        filtered = np.ma.masked_array(filtered, missing.copy(), fill_value=image.fill_value)
    if not return_positions:
        return filtered
    positions = xp.reshape(xp.moveaxis(positions[:, 3 - axes :, ...], 1, -1), (*layout.pixel_shape, axes))
    return filtered, move_like(contiguous(positions), original)


def parse_color_radius(value: Any) -> float:
    return as_positive(value, "color_radius", _MAX_COLOR_RADIUS)


def parse_spatial_radius(spatial_radius: Any, shape: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """`FilterWindow.radii`. As in OpenCV the window's ends round half to even, so 2.5 is 2 or 3 by turns."""
    given = per_axis(spatial_radius, "spatial_radius", len(shape))
    radii = [as_number(radius, "spatial_radius", 0, _MAX_RADIUS) for radius in given]
    if max(radii) < 1:
        raise ValueError(f"spatial_radius must be at least 1 pixel, not {spatial_radius}")
    pairs = [(min(round(r), n), min(round(r + 1) - 1, n)) for r, n in zip(radii, shape, strict=True)]
    pixels = math.prod(min(2 * min(pair) + 1, n) for pair, n in zip(pairs, shape, strict=True))
    if pixels > _MAX_WINDOW_PIXELS:
        raise ValueError(
            f"spatial_radius={spatial_radius} gives a window of {pixels:,} pixels, "
            f"and the limit is {_MAX_WINDOW_PIXELS:,}"
        )
    return pad_to_zyx(tuple(pairs), (0, 0))


def _fits_int16(array: Array) -> bool:
    """Data of up to 14 bits is filtered in int16, with twice the lanes. The check pays only on a CPU."""
    if is_floating(array) or choose_path(array) != "cpu":
        return False
    return bool(array.min() >= 0 and array.max() <= MAX_INT16_VALUE)
