"""Box blur, and the Gaussian blur that iterated boxes approximate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    dtype_name,
    move_like,
    namespace,
)
from gpushift.backend.dispatch import accepts_dask
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, Layout, image_layout, valid_values
from gpushift.core.values import as_array, as_choice, as_integer, as_number, cache_scalars, get_mask, per_axis
from gpushift.filters.means import masked_mean, plain_mean
from gpushift.filters.sweeps import Sweep
from gpushift.filters.widths import METHODS, gaussian_boxes, plain_boxes
from gpushift.ops.borders import MODES
from gpushift.ops.box import Box

MAX_WIDTH = 100_000_000
MAX_PASSES = 1000

_Plan = tuple[Layout, tuple[Sweep, ...], str]


@accepts_dask
def box_blur(
    image: Array,
    radius: int | Sequence[int],
    *,
    passes: int = 1,
    mode: str = "reflect",
    mask: Array | None = None,
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Replace each value by the mean of the box around it, at a cost that does not grow with the box.

    Parameters
    ----------
    image
        A signal, image or volume, with or without channels and batch axes.
    radius
        The box is ``2 * radius + 1`` wide. One whole number, or one for each spatial axis.
    passes
        How many times to apply the box.
    mode
        What lies beyond the edge at each pass, as in SciPy: ``"reflect"``, ``"mirror"``,
        ``"nearest"``, ``"wrap"`` or ``"constant"`` (zeros).
    mask
        True where a pixel counts. The others carry no weight, and take the mean of the pixels that
        count in their window, or keep their value if there are none.
    ndim
        The number of spatial axes: 3 for a volume, 1 for a batch of signals.
    channel_axis
        ``"auto"`` takes the last axis, else the one before the spatial axes, if it has at most 4
        entries. None means that every axis before the spatial ones is a batch.

    Returns
    -------
    array
        The image's shape, type and device. Integers are rounded at the end; booleans give float32.

    Examples
    --------
    >>> import gpushift as gs
    >>> gs.box_blur([0.0, 0.0, 3.0, 0.0, 0.0], 1)
    array([0., 1., 1., 1., 0.])
    """
    array = as_array(image, "image")
    plan = _box_plan(radius, passes, mode, ndim, channel_axis, *array.shape)
    return _blurred(image, array, mask, *plan)


@accepts_dask
def blur(
    image: Array,
    sigma: float | Sequence[float],
    *,
    method: str = "extended",
    passes: int = 3,
    mode: str = "reflect",
    mask: Array | None = None,
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Approximate a Gaussian blur by iterated boxes, at a cost that does not grow with sigma.

    Parameters
    ----------
    image
        A signal, image or volume, with or without channels and batch axes.
    sigma
        The standard deviation in pixels. One number, or one for each spatial axis.
    method
        ``"extended"`` boxes have fractional end taps and give the variance exactly. ``"two-width"``
        mixes two whole widths, and ``"equal"`` uses the nearest single one.
    passes
        More passes come closer to a Gaussian.
    mode, mask, ndim, channel_axis
        As in `box_blur`.

    Returns
    -------
    array
        The image's shape, type and device. Integers are rounded at the end; booleans give float32.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> x = np.arange(-20, 21)
    >>> response = gs.blur(np.where(x == 0, 1.0, 0.0), 2.5)
    >>> print(f"{np.sqrt(response @ x**2):.6f}")
    2.500000
    """
    array = as_array(image, "image")
    plan = _gaussian_plan(sigma, passes, method, mode, ndim, channel_axis, *array.shape)
    return _blurred(image, array, mask, *plan)


def boxes_for_radius(layout: Layout, radius: Any, passes: int) -> list[tuple[Box, ...]]:
    """The boxes along each spatial axis."""
    passes = as_integer(passes, "passes", 1, MAX_PASSES)
    radii = per_axis(radius, "radius", len(layout.spatial_axes))
    return [plain_boxes(as_integer(each, "radius", 0, MAX_WIDTH), passes) for each in radii]


def boxes_for_sigma(layout: Layout, sigma: Any, passes: int, method: str) -> list[tuple[Box, ...]]:
    """The boxes along each spatial axis."""
    passes, method = as_integer(passes, "passes", 1, MAX_PASSES), as_choice(method, "method", METHODS)
    sigmas = per_axis(sigma, "sigma", len(layout.spatial_axes))
    return [gaussian_boxes(as_number(each, "sigma", 0, MAX_WIDTH), passes, method) for each in sigmas]


@cache_scalars
def _box_plan(
    radius: Any, passes: int, mode: str, ndim: int, channel_axis: ChannelAxis, *shape: int
) -> _Plan:
    layout = image_layout(shape, ndim, channel_axis)
    return _plan(layout, boxes_for_radius(layout, radius, passes), mode)


@cache_scalars
def _gaussian_plan(
    sigma: Any, passes: int, method: str, mode: str, ndim: int, channel_axis: ChannelAxis, *shape: int
) -> _Plan:
    layout = image_layout(shape, ndim, channel_axis)
    return _plan(layout, boxes_for_sigma(layout, sigma, passes, method), mode)


def _plan(layout: Layout, boxes: list[tuple[Box, ...]], mode: str) -> _Plan:
    # The last axis first: it reads and writes memory in order, which suits a fresh array.
    sweeps = tuple(Sweep(*pair) for pair in zip(layout.spatial_axes, boxes, strict=True) if pair[1])[::-1]
    return layout, sweeps, as_choice(mode, "mode", MODES)


def _blurred(
    given: Any, array: Array, mask: Any, layout: Layout, sweeps: tuple[Sweep, ...], mode: str
) -> Array:
    image = as_numpy_view(array)
    missing = get_mask(given)
    # A small patch has no time to spare for the call.
    valid = None if mask is None and missing is None else valid_values(given, mask, layout, image)
    if not sweeps or 0 in layout.shape:
        xp = namespace(image)
        result = xp.astype(image, xp.float32 if image.dtype == xp.bool else image.dtype)
    else:
        result = plain_mean(image, sweeps, mode) if valid is None else masked_mean(image, valid, sweeps, mode)
    if missing is not None:
        return np.ma.masked_array(result, missing.copy(), fill_value=given.fill_value)
    if image is array:
        return result
    result = move_like(result, array)
    return cast(result, array.dtype) if dtype_name(array) == "bfloat16" else result  # NumPy lacks the type.
