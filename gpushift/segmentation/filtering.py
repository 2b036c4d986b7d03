"""The edge-preserving mean-shift filter."""

import math
from collections.abc import Sequence
from typing import Any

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
from gpushift.backend.dispatch import accepts_dask, choose_path
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis
from gpushift.core.values import as_integer, as_number, as_positive, get_mask, per_axis
from gpushift.ops.mean_shift_filter import MAX_CODE, Window, joint_shift
from gpushift.segmentation.planes import as_volume, from_planes, read_image, to_planes

_MAX_RADIUS = 500
_MAX_WINDOW_PIXELS = (2 * _MAX_RADIUS + 1) ** 2
_MAX_COLOR_RADIUS = 1e150  # Its square is finite.


@accepts_dask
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
) -> Any:
    """Flatten an image's texture and noise while keeping its edges.

    Each pixel moves to the mean position and colour of the pixels near it in both, until it settles,
    and takes the colour that it ends with. On 8-bit colour the result equals
    ``cv2.pyrMeanShiftFiltering(image, spatial_radius, color_radius, maxLevel=0)``.

    Parameters
    ----------
    image
        Any real type and any number of channels. A pixel that is masked or not finite in any channel
        carries no weight and is returned as it came.
    spatial_radius
        Half the side of the square window, in pixels: one number, or one an axis. At most 500.
    color_radius
        The largest Euclidean distance in colour, in the image's own units.
    max_iter
        The most steps that a pixel takes.
    mask
        True where a pixel counts.
    return_positions
        Whether to return where each pixel settled as well.
    ndim, channel_axis
        How many axes are space, and which holds the channels. Other axes are a batch.
    origin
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
    original, layout, valid = read_image(image, mask, ndim, channel_axis)
    array, axes = as_numpy_view(original), len(layout.spatial_axes)
    xp, whole = namespace(array), not is_floating(array)
    squared = as_color_radius(color_radius) ** 2
    window = Window(
        reach=window_reach(spatial_radius, layout.spatial_shape),
        limit=float(round(squared)) if whole else squared,
        max_iter=as_integer(max_iter, "max_iter", 1, 10_000),
        whole=whole,
        bytes_only=dtype_name(array) in ("uint8", "bool"),
        origin=as_volume(
            tuple(as_integer(n, "origin", 0, 2**31) for n in per_axis(origin, "origin", axes)), 0
        ),
    )
    planes = to_planes(array, layout)
    if 0 in layout.shape:
        colors, positions = planes, empty((layout.batch_size, 3, *planes.shape[2:]), xp.int32, array)
    else:
        small = window.bytes_only or _are_codes(array)
        colors, positions = joint_shift(planes, valid, window, return_positions, small)
    filtered = cast(move_like(from_planes(colors, layout), original), original.dtype)
    if (missing := get_mask(image)) is not None:
        filtered = np.ma.masked_array(filtered, missing.copy(), fill_value=image.fill_value)
    if not return_positions:
        return filtered
    positions = xp.reshape(xp.moveaxis(positions[:, 3 - axes :, ...], 1, -1), (*layout.pixel_shape, axes))
    return filtered, move_like(contiguous(positions), original)


def as_color_radius(value: Any) -> float:
    return as_positive(value, "color_radius", _MAX_COLOR_RADIUS)


def window_reach(spatial_radius: Any, shape: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """`Window.reach`. The window's ends are rounded half to even, so a radius of 2.5 is 2 or 3 by turns."""
    given = per_axis(spatial_radius, "spatial_radius", len(shape))
    radii = [as_number(radius, "spatial_radius", 0, _MAX_RADIUS) for radius in given]
    if max(radii) < 1:
        raise ValueError(f"spatial_radius must be at least 1 pixel, not {spatial_radius}")
    reach = [(min(round(r), n), min(round(r + 1) - 1, n)) for r, n in zip(radii, shape, strict=True)]
    pixels = math.prod(min(2 * min(pair) + 1, n) for pair, n in zip(reach, shape, strict=True))
    if pixels > _MAX_WINDOW_PIXELS:
        raise ValueError(
            f"spatial_radius={spatial_radius} gives a window of {pixels:,} pixels, "
            f"and the limit is {_MAX_WINDOW_PIXELS:,}"
        )
    return as_volume(tuple(reach), (0, 0))


def _are_codes(array: Array) -> bool:
    """A camera's 12 or 14 bits take twice the lanes of floats. Only the CPU gains enough to look."""
    if is_floating(array) or choose_path(array) != "cpu":
        return False
    return bool(array.min() >= 0 and array.max() <= MAX_CODE)
