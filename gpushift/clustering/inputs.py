"""Reading a table of points, or an image whose pixels are the points."""

import math
from typing import Any, NamedTuple

from gpushift.backend.arrays import (
    arange,
    as_numpy_view,
    detach,
    move_like,
    namespace,
    working_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, Layout, image_layout, valid_values
from gpushift.core.points import Chunk, fill_masked_rows, find_valid_rows, reshape_to_rows
from gpushift.core.source import ArraySource
from gpushift.core.values import as_array, as_array_like, as_integer


class ParsedInput(NamedTuple):
    source: ArraySource  # Checked. Masked rows are copies of an unmasked one, with no weight.
    valid: Array | None  # The rows that are not masked, unless that is all.
    shape: tuple[int, ...]  # Of the labels.
    like: Array  # An empty array of the caller's library, on the caller's device.
    is_all_masked: bool = (
        False  # The source then holds copies of a placeholder, of which the first has weight.
    )

    def to_result(self, per_row: Array, fill: float = -1) -> Array:
        """A value or a row for each point, in the caller's shape and library, with `fill` where masked."""
        xp = namespace(per_row)
        if self.valid is not None:
            valid, filler = move_like(self.valid, per_row), xp.full_like(per_row[:1, ...], fill)
            per_row = xp.where(valid if per_row.ndim == 1 else valid[:, None], per_row, filler)
        return move_like(xp.reshape(per_row, (*self.shape, *per_row.shape[1:])), self.like)


def parse_points(
    points: Any,
    weights: Any = None,
    mask: Any = None,
    channel_axis: ChannelAxis = "auto",
    ndim: int = 2,
    dimensions: int | None = None,
    *,
    images: bool = True,
    name: str = "points",
    allow_all_masked: bool = False,
) -> ParsedInput:
    """`dimensions` marks queries against points of that many dimensions. Those may all be masked."""
    original = detach(as_array(points, name))
    array, like, shape = as_numpy_view(original), zeros((0,), None, original), None
    row_weights, masked_arrays = detach(weights), [points, weights]
    if images and array.ndim > 2:
        layout = pixel_layout(tuple(array.shape), ndim, channel_axis, mask, dimensions)
        xp, shape, count = namespace(array), layout.pixel_shape, math.prod(layout.pixel_shape)
        if (mask := valid_values(points, mask, layout, array)) is not None:
            mask = xp.reshape(xp.all(layout.to_stack(xp.broadcast_to(mask, layout.shape)), axis=-1), (count,))
        array, masked_arrays = xp.reshape(layout.to_stack(array), (count, layout.channels)), [weights]
        if weights is not None and tuple(as_array(weights, "weights").shape) == shape:
            row_weights = xp.reshape(as_array_like(row_weights, "weights", array), (count,))
    table, row_weights = reshape_to_rows(array, row_weights, name=name, dimensions=dimensions)
    valid = find_valid_rows(table, mask, *masked_arrays)
    is_all_masked = False
    if valid is not None and table.shape[0]:
        is_all_masked = not bool(namespace(valid).any(valid))  # synchronize
    if is_all_masked and not allow_all_masked and dimensions is None:
        raise ValueError("every point is masked")
    chunk = _make_placeholder(table) if is_all_masked else fill_masked_rows(table, row_weights, valid, name)
    source = ArraySource.from_table(*chunk)
    source.check(name)
    return ParsedInput(source, valid, shape or (source.count,), like, is_all_masked)


def _make_placeholder(table: Array) -> Chunk:
    """As many rows as the table has, at a point that is inside the space of every metric."""
    coordinate = zeros((), working_float(table), table) + 0.5 / table.shape[1]
    return namespace(table).broadcast_to(coordinate, tuple(table.shape)), arange(table.shape[0], table) == 0


def pixel_layout(
    shape: tuple[int, ...], ndim: int, channel_axis: ChannelAxis, mask: Any, dimensions: int | None
) -> Layout:
    """The axes of one image. Only the mask's shape is read."""
    if channel_axis == "auto":
        channel_axis = _infer_channel_axis(shape, as_integer(ndim, "ndim", 1, 3), mask, dimensions)
    layout = image_layout(shape, ndim, channel_axis)
    if layout.batch_size > 1:
        raise ValueError(
            f"points of shape {shape} are a batch of images: cluster each by itself, reshape "
            "them to (n, d) to pool them, or pass ndim=3 for a volume"
        )
    return layout


def _infer_channel_axis(shape: tuple[int, ...], ndim: int, mask: Any, dimensions: int | None) -> ChannelAxis:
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
