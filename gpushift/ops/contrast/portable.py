"""The contracts of the neighbour distances, in array code.

`planes` is contiguous (channels, z, y, x), of which the last `axes` axes count. `present` is boolean
(z, y, x), or None if no pixel is missing.
"""

from gpushift.backend.arrays import arange, cast, namespace, widest_float, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.borders import extended
from gpushift.ops.components import NO_LINK

LINK_GAIN = 4  # A link's weight counts quarters.


def link_weights(planes: Array, present: Array | None, axes: int) -> Array:
    """The distance from each pixel of int16 planes to the next along each axis, as int16 (axes, z, y, x).

    It is rounded down, and is NO_LINK just where either pixel is missing or outside.
    """
    xp = namespace(planes)
    weights = []
    for axis in range(-axes, 0):
        squares = _squared_distance(planes, _neighbors(planes, axis, 1))
        weight = xp.clip(_root(squares * LINK_GAIN**2), None, NO_LINK - 1)
        length = planes.shape[axis]
        linked = xp.reshape(arange(length, planes) < length - 1, (-1,) + (1,) * (-1 - axis))
        if present is not None:
            linked = linked & present & _neighbors(present, axis, 1)
        weights.append(cast(xp.where(linked, weight, NO_LINK), xp.int16))
    return xp.stack(weights)


def gradient(planes: Array, present: Array | None, axes: int) -> Array:
    """The length of the differences between each pixel's opposite neighbours, rounded down.

    `planes` and the result, (z, y, x), are int32. A pixel stands in for a neighbour that is missing or
    outside. The result at a missing pixel is 0.
    """
    xp = namespace(planes)

    def side(axis: int, step: int) -> Array:
        values = _neighbors(planes, axis, step)
        return values if present is None else xp.where(_neighbors(present, axis, step), values, planes)

    length = _root(sum(_squared_distance(side(axis, -1), side(axis, 1)) for axis in range(-axes, 0)))
    return length if present is None else xp.where(present, length, 0)


def _neighbors(array: Array, axis: int, step: int) -> Array:
    return extended(array, axis % array.ndim, step, array.shape[axis] + step, "nearest")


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
