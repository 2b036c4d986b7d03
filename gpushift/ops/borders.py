"""What lies beyond an image's edge, by SciPy's names. kernels/borders.cuh has the device's twin."""

import numpy as np

from gpushift.backend.arrays import arange, is_floating, namespace
from gpushift.backend.declarations import declare_enum
from gpushift.backend.libraries import Array

MODES = ("reflect", "mirror", "nearest", "wrap", "constant")
BORDER_ENUM = declare_enum("Border", MODES)
SYMMETRIC_MODES = ("reflect", "mirror", "wrap")  # A blur keeps these, so one border serves all its passes.


def source_index(position: Array, length: int, mode: str) -> Array:
    """Which of `length` elements stands at each position. Outside, "constant" gives -1."""
    xp = namespace(position)
    if mode == "constant":
        return xp.where((position >= 0) & (position < length), position, xp.full_like(position, -1))
    if mode == "nearest" or length == 1:
        return xp.clip(position, 0, length - 1)
    if mode == "wrap":
        return position % length
    repeated = int(mode == "reflect")  # Whether the edge element appears twice.
    period = 2 * (length - 1 + repeated)
    phase = position % period
    return xp.minimum(phase, period - repeated - phase)


def extend_axis(array: Array, axis: int, start: int, stop: int, mode: str) -> Array:
    """Positions `start` to `stop` along an axis, which may lie beyond its ends. The constant is 0.

    The result may be a view.
    """
    xp, length, skip = namespace(array), array.shape[axis], int(mode == "mirror")

    def part(first: int, last: int) -> Array:
        return array[(slice(None),) * (axis % array.ndim) + (slice(first, last), ...)]

    if 0 <= start <= stop <= length:
        return part(start, stop)
    before, after = max(-start, 0), max(stop - length, 0)
    near = max(before, after, start, length - stop) < length
    # Slices cost far less than an index, but torch cannot flip every integer type.
    if near and mode in ("reflect", "mirror") and is_floating(array):
        ends = part(skip, skip + before), part(length - skip - after, length - skip)
        head, tail = (xp.flip(end, axis=axis) for end in ends)
        return xp.concat([head, part(start + before, stop - after), tail], axis=axis)
    index = source_index(arange(stop - start, array) + start, length, mode)
    if mode != "constant":
        return xp.take(array, index, axis=axis)
    taken = xp.take(array, xp.clip(index, 0, None), axis=axis)
    inside = xp.reshape(index >= 0, (-1,) + (1,) * (array.ndim - 1 - axis % array.ndim))
    return xp.where(inside, taken, xp.zeros_like(taken))


def beyond_ends(length: int, count: int, mode: str) -> np.ndarray:
    """`source_index` of the `count` positions before a line, and of those after it, going outward."""
    steps = np.arange(count)
    return source_index(np.stack([-1 - steps, length + steps]), length, mode)
