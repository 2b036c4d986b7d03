"""Box blur, and the Gaussian blur that iterated boxes approximate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    dtype_name,
    move_like,
    namespace,
    needs_gradient,
    supports_autograd,
    to_host,
)
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, Layout, image_layout, valid_values
from gpushift.core.values import as_array, as_choice, as_integer, as_number, cache_scalars, get_mask, per_axis
from gpushift.filters.linear import LinearBlur
from gpushift.filters.means import blur_masked, blur_unmasked
from gpushift.filters.passes import AxisPasses
from gpushift.filters.sigmas import as_sigma_table
from gpushift.filters.widths import METHODS, BlurMethod, make_gaussian_boxes, make_plain_boxes
from gpushift.ops.borders import MODES, BorderMode
from gpushift.ops.box import Box

MAX_RADIUS = 100_000_000  # Also the largest sigma. A box's width then still fits in 32 bits.
MAX_PASSES = 1000  # Time grows with the passes, and more than about ten change nothing visible.

_BlurPlan = tuple[Layout, LinearBlur | None]  # None leaves the image as it is.


@entry_point
def box_blur(
    image: Array,
    radius: int | Sequence[int],
    *,
    passes: int = 1,
    mode: BorderMode = "reflect",
    mask: Array | None = None,
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Replace each value by the mean of the box around it, at a cost that does not grow with the box.

    Parameters
    ----------
    image : array
        A signal, image or volume, with or without channels and batch axes.
    radius : int or sequence of int
        The box is ``2 * radius + 1`` wide. One integer, or one for each spatial axis.
    passes : int
        How many times to apply the box.
    mode : {"reflect", "mirror", "nearest", "wrap", "constant"}
        What lies beyond the edge at each pass, as in `scipy.ndimage`. The constant is 0.
    mask : array of bool, optional
        True where a pixel counts. The others carry no weight, and take the mean of the pixels that
        count in their window, or keep their value if there are none.
    ndim : {2, 1, 3}
        The number of spatial axes: 3 for a volume, 1 for a batch of signals.
    channel_axis : int, None or "auto"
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
    return _run_plan(image, array, mask, *plan_box_blur(array, radius, passes, mode, ndim, channel_axis))


@entry_point
def blur(
    image: Array,
    sigma: float | Sequence[float] | Array,
    *,
    method: BlurMethod = "extended",
    passes: int = 3,
    mode: BorderMode = "reflect",
    mask: Array | None = None,
    ndim: int = 2,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Approximate a Gaussian blur by iterated boxes, at a cost that does not grow with sigma.

    Parameters
    ----------
    image : array
        A signal, image or volume, with or without channels and batch axes.
    sigma : float, sequence of float or array
        The standard deviation in pixels. One number, or one for each spatial axis. For a batch of n
        images, an array of shape (n,), (n, 1) or (n, ndim) gives each its own. A tensor gets a gradient.
    method : {"extended", "two-width", "equal"}
        ``"extended"`` boxes have fractional end taps and give the variance exactly. ``"two-width"``
        mixes two odd widths, and ``"equal"`` uses the nearest single one.
    passes : int
        More passes come closer to a Gaussian.
    mode : {"reflect", "mirror", "nearest", "wrap", "constant"}
        What lies beyond the edge at each pass, as in `scipy.ndimage`. The constant is 0.
    mask : array of bool, optional
        True where a pixel counts. The others are filled in, as in `box_blur`.
    ndim : {2, 1, 3}
        The number of spatial axes: 3 for a volume, 1 for a batch of signals.
    channel_axis : int, None or "auto"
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
    return _run_plan(image, array, mask, *plan_blur(array, sigma, passes, method, mode, ndim, channel_axis))


def parse_radius(layout: Layout, radius: Any, passes: int) -> list[tuple[Box, ...]]:
    """Check `box_blur`'s arguments, and return the boxes along each spatial axis."""
    passes = as_integer(passes, "passes", 1, MAX_PASSES)
    radii = per_axis(radius, "radius", len(layout.spatial_axes))
    return [make_plain_boxes(as_integer(each, "radius", 0, MAX_RADIUS), passes) for each in radii]


def parse_sigma(layout: Layout, sigma: Any, passes: int, method: str) -> list[tuple[Box, ...]]:
    """Check `blur`'s arguments, and return the boxes along each spatial axis."""
    passes, method = as_integer(passes, "passes", 1, MAX_PASSES), as_choice(method, "method", METHODS)
    sigmas = per_axis(sigma, "sigma", len(layout.spatial_axes))
    return [make_gaussian_boxes(as_number(each, "sigma", 0, MAX_RADIUS), passes, method) for each in sigmas]


@cache_scalars
def _plan_box_blur(
    radius: Any, passes: int, mode: str, ndim: int, channel_axis: ChannelAxis, *shape: int
) -> _BlurPlan:
    layout = image_layout(shape, ndim, channel_axis)
    return _make_plan(layout, [parse_radius(layout, radius, passes)], mode)


@cache_scalars
def _plan_gaussian_blur(
    sigma: Any, passes: int, method: str, mode: str, ndim: int, channel_axis: ChannelAxis, *shape: int
) -> _BlurPlan:
    layout = image_layout(shape, ndim, channel_axis)
    return _make_plan(layout, [parse_sigma(layout, sigma, passes, method)], mode)


def plan_box_blur(
    image: Array, radius: Any, passes: int, mode: str, ndim: int, channel_axis: ChannelAxis
) -> _BlurPlan:
    return _plan_box_blur(radius, passes, mode, ndim, channel_axis, *image.shape)


def plan_blur(
    image: Array, sigma: Any, passes: int, method: str, mode: str, ndim: int, channel_axis: ChannelAxis
) -> _BlurPlan:
    if isinstance(sigma, (int, float)):
        return _plan_gaussian_blur(sigma, passes, method, mode, ndim, channel_axis, *image.shape)
    layout = image_layout(image.shape, ndim, channel_axis)
    is_plain = isinstance(sigma, (list, tuple)) and {int, float}.issuperset(map(type, sigma))
    if is_plain and len(sigma) == len(layout.spatial_axes):  # It saves 10 µs of array calls.
        return _make_plan(layout, [parse_sigma(layout, sigma, passes, method)], mode)
    table = as_sigma_table(sigma, layout)
    boxes = [parse_sigma(layout, row, passes, method) for row in to_host(table).tolist()]  # synchronize
    if not (needs_gradient(table) and supports_autograd(image)) or "int" in dtype_name(image):
        return _make_plan(layout, boxes, mode)
    if method != "extended":
        raise ValueError(f"method={method!r} moves in steps, so sigma has no gradient: use 'extended'")
    tracked = namespace(table).flip(move_like(table, image), axis=1)
    return layout, _make_blur(layout, boxes, mode).with_gradient(tracked, int(passes))


def _make_plan(layout: Layout, boxes: list[list[tuple[Box, ...]]], mode: str) -> _BlurPlan:
    blur = _make_blur(layout, boxes, mode)
    return layout, blur if any(map(any, boxes)) else None


def _make_blur(layout: Layout, boxes: list[list[tuple[Box, ...]]], mode: str) -> LinearBlur:
    """`boxes` has an entry for all images or for each, and in that one for each spatial axis."""
    # The last axis goes first: it writes memory in order, which is fastest for a newly allocated array.
    batch = (tuple(map(AxisPasses, layout.spatial_axes[::-1], own[::-1])) for own in boxes)
    return LinearBlur(tuple(batch), as_choice(mode, "mode", MODES))


def run_transpose(gradient: Array, plan: _BlurPlan) -> Array:
    """The gradient of an unmasked image, from that of its blur."""
    layout, blur = plan
    return _run_plan(gradient, gradient, None, layout, blur and replace(blur, is_transposed=True))


def _run_plan(given: Any, array: Array, mask: Any, layout: Layout, blur: LinearBlur | None) -> Array:
    """`given` is the image as the user passed it, perhaps a masked array, and `array` its values."""
    image, missing = (
        as_numpy_view(array) if blur is None or blur.parameters is None else array,
        get_mask(given),
    )
    valid = None if mask is None and missing is None else valid_values(given, mask, layout, image)
    if blur is None or 0 in layout.shape:
        xp = namespace(image)
        result = xp.astype(image, xp.float32 if image.dtype == xp.bool else image.dtype)
    elif valid is None:
        result = blur_unmasked(image, blur)
    else:
        result = blur_masked(image, valid, blur)
    if missing is not None:
        return np.ma.masked_array(result, missing.copy(), fill_value=given.fill_value)
    if image is array:
        return result
    result = move_like(result, array)
    return cast(result, array.dtype) if dtype_name(array) == "bfloat16" else result  # NumPy lacks the type.
