"""Reading a table of points, or an image whose pixels are the points."""

import math
from typing import Any, NamedTuple

from gpushift.backend.arrays import (
    arange,
    as_numpy_view,
    cast,
    detach,
    move_like,
    namespace,
    working_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.clustering.table import Table
from gpushift.core.images import ChannelAxis, Layout, image_layout, valid_values
from gpushift.core.points import cast_wide_unsigned
from gpushift.core.values import as_array, as_array_like, as_integer, get_mask


class Given(NamedTuple):
    table: Table  # Masked rows are copies of an unmasked one, with no weight.
    valid: Array | None
    shape: tuple[int, ...]  # Of the labels.
    like: Array  # An empty array of the caller's library, on the caller's device.
    all_masked: bool = False  # The table then holds copies of a stand-in, of which the first has weight.

    def without_masked(self, per_row: Array, fill: float = -1) -> Array:
        if self.valid is None:
            return per_row
        xp, valid = namespace(per_row), move_like(self.valid, per_row)
        return xp.where(
            valid if per_row.ndim == 1 else valid[:, None], per_row, xp.full_like(per_row[:1, ...], fill)
        )

    def returned(self, per_row: Array) -> Array:
        """A value or a row for each point, in the caller's shape and library."""
        return move_like(namespace(per_row).reshape(per_row, (*self.shape, *per_row.shape[1:])), self.like)


def read(
    points: Any,
    weights: Any = None,
    mask: Any = None,
    channel_axis: ChannelAxis = "auto",
    ndim: int = 2,
    dimensions: int | None = None,
    *,
    images: bool = True,
    name: str = "points",
    first_row: int = 0,
    needs_a_point: bool = True,
) -> Given:
    """`dimensions` marks queries against points of that many dimensions. Those may all be masked."""
    original = detach(as_array(points, name))
    like = zeros((0,), None, original)
    array, xp = as_numpy_view(original), namespace(as_numpy_view(original))
    if images and array.ndim > 2:
        layout = pixel_layout(tuple(array.shape), ndim, channel_axis, mask, dimensions)
        shape, count = layout.pixel_shape, math.prod(layout.pixel_shape)
        if (valid := valid_values(points, mask, layout, array)) is not None:
            valid = xp.reshape(
                xp.all(layout.stacked(xp.broadcast_to(valid, layout.shape)), axis=-1), (count,)
            )
        array = xp.reshape(layout.stacked(array), (count, layout.channels))
        if weights is not None and tuple(as_array(weights, "weights").shape) == shape:
            weights = xp.reshape(as_array_like(detach(weights), "weights", array), (count,))
    else:
        shape, valid = None, _valid_rows(array, points, mask)
    if valid is not None and array.shape[0]:
        if not bool(xp.any(valid)):  # synchronize
            if needs_a_point and dimensions is None:
                raise ValueError("every point is masked")
            return Given(_stand_in(array, name, dimensions), valid, shape or (array.shape[0],), like, True)
        array = _filled(array, valid)
    table = Table.read(
        array, weights if valid is None else _masked(weights, valid), name, dimensions, first_row
    )
    return Given(table, valid, shape or (table.count,), like)


def pixel_layout(
    shape: tuple[int, ...], ndim: int, channel_axis: ChannelAxis, mask: Any, dimensions: int | None
) -> Layout:
    """The axes of one image. Only the mask's shape is read."""
    if channel_axis == "auto":
        channel_axis = _channel_axis(shape, as_integer(ndim, "ndim", 1, 3), mask, dimensions)
    layout = image_layout(shape, ndim, channel_axis)
    if layout.batch_size > 1:
        raise ValueError(
            f"points of shape {shape} are a batch of images: cluster each by itself, reshape "
            "them to (n, d) to pool them, or pass ndim=3 for a volume"
        )
    return layout


def _channel_axis(shape: tuple[int, ...], ndim: int, mask: Any, dimensions: int | None) -> ChannelAxis:
    """Embeddings have too many channels for the usual rule, but a mask or a fitted model tells."""
    axes = [axis for axis in (len(shape) - 1, len(shape) - 1 - ndim) if axis >= 0]
    if dimensions is not None:
        axes = [axis for axis in axes if shape[axis] == dimensions]
    if mask is not None:
        space = tuple((mask if hasattr(mask, "shape") else as_array(mask, "mask")).shape)[-ndim:]
        axes = [axis for axis in axes if (shape[:axis] + shape[axis + 1 :])[-ndim:] == space]
    if len(axes) == 1 and (mask is not None or dimensions is not None):
        return axes[0]
    if len(axes) < 2:
        return "auto"
    try:
        return image_layout(shape, ndim).channel_axis
    except ValueError:  # It would also suggest a stack, which is never clustered.
        raise ValueError(
            f"cannot tell which axis of shape {shape} holds a pixel's values: pass channel_axis=-1 for "
            f"(H, W, D), or channel_axis={axes[1]} for (D, H, W)"
        ) from None


def _valid_rows(array: Array, points: Any, mask: Any) -> Array | None:
    valid = None
    if mask is not None:
        valid = cast(as_array_like(mask, "mask", array), namespace(array).bool)
        if tuple(valid.shape) != tuple(array.shape[:1]):
            raise ValueError(
                f"mask must have shape {tuple(array.shape[:1])}, one a row, not {tuple(valid.shape)}"
            )
    if (missing := get_mask(points)) is not None and missing.any():
        present = ~missing.reshape(len(missing), -1).any(axis=1)
        valid = present if valid is None else valid & present
    return valid


def _filled(array: Array, valid: Array) -> Array:
    xp = namespace(array)
    array = cast_wide_unsigned(array)
    first = int(xp.argmax(cast(valid, xp.uint8)))
    return xp.where(valid if array.ndim == 1 else valid[:, None], array, array[first, ...])


def _stand_in(array: Array, name: str, dimensions: int | None) -> Table:
    """As many rows as `array` has, at a place that is inside the space of every metric."""
    place = zeros((), working_float(array), array) + 0.5 / max(math.prod(array.shape[1:]), 1)
    points = namespace(array).broadcast_to(place, tuple(array.shape))
    return Table.read(points, arange(array.shape[0], array) == 0, name, dimensions)


def _masked(weights: Any, valid: Array) -> Array:
    xp = namespace(valid)
    if weights is None:
        return cast(valid, xp.float32)
    given = cast_wide_unsigned(as_array_like(detach(weights), "weights", valid))
    if tuple(given.shape) != tuple(valid.shape):
        raise ValueError(f"weights must be one number for each point, not shape {tuple(given.shape)}")
    if (missing := get_mask(weights)) is not None:
        valid = valid & as_array_like(~missing, "weights", valid)
    return xp.where(valid, given, xp.zeros_like(given))
