"""The contracts of the neighbour distances and of the smoothing, in array code.

`planes` is contiguous (channels, z, y, x), of which the last `axes` axes count.
"""

from gpushift.backend.arrays import arange, cast, namespace, widest_float, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.borders import extend_axis
from gpushift.ops.components import NO_LINK

LINK_GAIN = 4  # A link's weight counts quarters.
MAX_GRADIENT = 2**18  # Far past any real edge, and small enough to be smoothed in int32.


def link_weights(planes: Array, axes: int) -> Array:
    """The distance from each pixel of int16 planes to the next along each axis, as int16 (axes, z, y, x).

    It is rounded down, and is NO_LINK just where the next pixel is outside.
    """
    xp = namespace(planes)
    weights = []
    for axis in range(-axes, 0):
        squares = _squared_distance(planes, _neighbors(planes, axis, 1))
        weight = xp.clip(_root(squares * LINK_GAIN**2), None, NO_LINK - 1)
        length = planes.shape[axis]
        linked = xp.reshape(arange(length, planes) < length - 1, (-1,) + (1,) * (-1 - axis))
        weights.append(cast(xp.where(linked, weight, NO_LINK), xp.int16))
    return xp.stack(weights)


def gradient(planes: Array, axes: int) -> Array:
    """The length of the differences between each pixel's opposite neighbours, rounded down.

    `planes` and the result, (z, y, x), are int32, and the result stops at MAX_GRADIENT. A pixel stands
    in for a neighbour that is outside.
    """
    sides = ((_neighbors(planes, axis, -1), _neighbors(planes, axis, 1)) for axis in range(-axes, 0))
    return namespace(planes).clip(_root(sum(_squared_distance(*pair) for pair in sides)), None, MAX_GRADIENT)


def tent_sums(lines: Array, width: int, divisor: int) -> Array:
    """Sum a box of odd `width`, twice, along the middle axis of int32 (outer, length, inner).

    The ends are reflected. The sums must fit int32, and are divided by an odd `divisor` and rounded.
    """
    xp = namespace(lines)
    sums = cast(extend_axis(lines, 1, -width - 1, lines.shape[1] + width - 1, "reflect"), xp.int64)
    for _ in range(2):
        sums = xp.cumulative_sum(sums, axis=1)
        sums = sums[:, width:, :] - sums[:, :-width, :]
    return cast((sums + divisor // 2) // divisor, xp.int32)


def _neighbors(array: Array, axis: int, step: int) -> Array:
    return extend_axis(array, axis % array.ndim, step, array.shape[axis] + step, "nearest")


def _squared_distance(first: Array, second: Array) -> Array:
    xp = namespace(first)
    squares = zeros(tuple(first.shape[1:]), xp.int64, first)
    for channel in range(first.shape[0]):
        difference = cast(first[channel, ...] - second[channel, ...], xp.int64)
        squares += difference * difference
    return squares


def _root(squares: Array) -> Array:
    # The half keeps perfect squares clear of a library's last-digit error.
    xp = namespace(squares)
    return cast(xp.sqrt(cast(squares, widest_float(squares)) + 0.5), xp.int32)
