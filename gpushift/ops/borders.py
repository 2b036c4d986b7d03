"""What lies beyond an image's edge, by SciPy's names. kernels/borders.cuh has the device's twin."""

from typing import Literal, get_args

import numpy as np

from gpushift.backend.arrays import arange, is_floating, namespace
from gpushift.backend.declarations import declare_enum
from gpushift.backend.libraries import Array

BorderMode = Literal["reflect", "mirror", "nearest", "wrap", "constant"]
MODES = get_args(BorderMode)
BORDER_ENUM = declare_enum("Border", MODES)
# A symmetric filter preserves these extensions, so extending once equals extending before each pass.
SYMMETRIC_MODES = ("reflect", "mirror", "wrap")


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

    def take_slice(first: int, last: int) -> Array:
        return array[(slice(None),) * (axis % array.ndim) + (slice(first, last), ...)]

    if 0 <= start <= stop <= length:
        return take_slice(start, stop)
    before, after = max(-start, 0), max(stop - length, 0)
    reflects_once = max(before, after, start, length - stop) < length
    # Slices cost far less than an index, but torch cannot flip every integer type.
    if reflects_once and mode in ("reflect", "mirror") and is_floating(array):
        ends = take_slice(skip, skip + before), take_slice(length - skip - after, length - skip)
        head, tail = (xp.flip(end, axis=axis) for end in ends)
        return xp.concat([head, take_slice(start + before, stop - after), tail], axis=axis)
    index = source_index(arange(stop - start, array) + start, length, mode)
    if mode != "constant":
        return xp.take(array, index, axis=axis)
    taken = xp.take(array, xp.clip(index, 0, None), axis=axis)
    inside = xp.reshape(index >= 0, (-1,) + (1,) * (array.ndim - 1 - axis % array.ndim))
    return xp.where(inside, taken, xp.zeros_like(taken))


def tabulate_border(length: int, count: int, mode: str) -> np.ndarray:
    """(2, count): `source_index` of the positions before a line, and of those after it, going outward."""
    steps = np.arange(count)
    return source_index(np.stack([-1 - steps, length + steps]), length, mode)
