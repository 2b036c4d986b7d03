"""The contracts of the neighbor distances and of the smoothing, in array code.

`planes` is contiguous (channels, z, y, x), of which the last `axes` axes count.
"""

from gpushift.backend.arrays import arange, cast, namespace, widest_float, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.borders import extend_axis
from gpushift.ops.components import NO_LINK

LINK_GAIN = 4  # A link's weight is its distance times this, which keeps two bits of fraction.
MAX_GRADIENT = 2**18  # Far past any real edge, and small enough to be smoothed in int32.
AXIS_WEIGHT = 256  # That of an axis of unit spacing.


def measure_links(planes: Array, axes: int) -> Array:
    """The weight of the link from each pixel of int16 planes to the next, as int16 (axes, z, y, x).

    It is LINK_GAIN times their Euclidean distance, rounded down, or NO_LINK if the next pixel is outside.
    """
    xp = namespace(planes)
    weights = []
    for axis in range(-axes, 0):
        squares = _sum_squared_differences(planes, _shift_axis(planes, axis, 1))
        weight = xp.clip(_floor_sqrt(squares * LINK_GAIN**2), None, NO_LINK - 1)
        length = planes.shape[axis]
        linked = xp.reshape(arange(length, planes) < length - 1, (-1,) + (1,) * (-1 - axis))
        weights.append(cast(xp.where(linked, weight, NO_LINK), xp.int16))
    return xp.stack(weights)


def measure_gradient(planes: Array, axes: int, weights: tuple[int, ...] = (AXIS_WEIGHT,) * 3) -> Array:
    """The norm of the central differences I[p + 1] - I[p - 1] over channels and axes, rounded down.

    `planes` and the result, (z, y, x), are int32, and the result stops at MAX_GRADIENT. A pixel stands
    in for a neighbor that is outside. The squares along z, y and x count `weights` / AXIS_WEIGHT times.
    """
    sides = ((_shift_axis(planes, axis, -1), _shift_axis(planes, axis, 1)) for axis in range(-axes, 0))
    squares = sum(w * _sum_squared_differences(*pair) for w, pair in zip(weights[-axes:], sides, strict=True))
    return namespace(planes).clip(_floor_sqrt(squares // AXIS_WEIGHT), None, MAX_GRADIENT)


def convolve_tent(lines: Array, width: int, divisor: int) -> Array:
    """Convolve the middle axis of int32 (outer, length, inner) with the tent `width` - |offset|.

    That is a box of odd `width`, applied twice. The ends are reflected. The sums must fit int32, and are
    divided by an odd `divisor` and rounded.
    """
    xp = namespace(lines)
    sums = cast(extend_axis(lines, 1, -width - 1, lines.shape[1] + width - 1, "reflect"), xp.int64)
    for _ in range(2):
        sums = xp.cumulative_sum(sums, axis=1)
        sums = sums[:, width:, :] - sums[:, :-width, :]
    return cast((sums + divisor // 2) // divisor, xp.int32)


def _shift_axis(array: Array, axis: int, step: int) -> Array:
    return extend_axis(array, axis % array.ndim, step, array.shape[axis] + step, "nearest")


def _sum_squared_differences(first: Array, second: Array) -> Array:
    xp = namespace(first)
    squares = zeros(tuple(first.shape[1:]), xp.int64, first)
    for channel in range(first.shape[0]):
        difference = cast(first[channel, ...] - second[channel, ...], xp.int64)
        squares += difference * difference
    return squares


def _floor_sqrt(squares: Array) -> Array:
    # Adding 0.5 keeps the root of a perfect square from being rounded to just below its integer.
    xp = namespace(squares)
    return cast(xp.sqrt(cast(squares, widest_float(squares)) + 0.5), xp.int32)
