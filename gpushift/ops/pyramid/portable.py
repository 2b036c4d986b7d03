"""The contracts of the pyramid's steps, in array code.

An image is int16 (z, y, x), and not negative. Beyond its ends, its outermost pixels repeat.
"""

from functools import reduce

from gpushift.backend.arrays import arange, cast, namespace
from gpushift.backend.libraries import Array
from gpushift.ops.borders import extend_axis

RING_RADIUS = 2  # In pixels of a level.


def halve_shape(shape: tuple[int, ...], halved: tuple[bool, ...]) -> tuple[int, ...]:
    return tuple((length + flag) >> flag for length, flag in zip(shape, halved, strict=True))


def halve(image: Array, halved: tuple[bool, ...]) -> Array:
    """Along the flagged axes, pixel i becomes the mean of 2i - 1 to 2i + 2 with weights 1, 3, 3, 1."""
    xp = namespace(image)
    sums, bits = cast(image, xp.int32), 3 * sum(halved)
    for axis, length in enumerate(halve_shape(tuple(image.shape), halved)):
        if halved[axis]:
            padded = extend_axis(sums, axis, -1, 2 * length + 1, "nearest")
            parts = (slice(k, k + 2 * length - 1, 2) for k in range(4))
            a, b, c, d = (padded[(slice(None),) * axis + (part, ...)] for part in parts)
            sums = a + d + 3 * (b + c)
    return cast((sums + 2**bits // 2) >> bits, xp.int16)


def upsample(coarse: Array, levels: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Linear interpolation that undoes `levels[axis]` halvings. It rounds after each axis, from z to x."""
    xp = namespace(coarse)
    values = cast(coarse, xp.int32)
    for axis, (level, length) in enumerate(zip(levels, shape, strict=True)):
        factor = 2**level
        place = 2 * arange(length, coarse) + 1 + factor  # In 1 / (2 × factor), from coarse pixel -1.
        weight = xp.reshape(cast(place % (2 * factor), xp.int32), (-1,) + (1,) * (2 - axis))
        low, high = (
            xp.take(values, xp.clip(place // (2 * factor) + k, 0, values.shape[axis] - 1), axis=axis)
            for k in (-1, 0)
        )
        values = low + ((high - low) * weight + factor >> level + 1)
    return cast(values, xp.int16)


def measure_blobs(image: Array, axes: tuple[bool, ...], margin: int, core: tuple[slice, ...]) -> Array:
    """Int64 (2, 2): for bright blobs and for dark ones, the sum of the response and of its square in `core`.

    The ring is the pixels RING_RADIUS to either side along the flagged axes. The response is how far a pixel
    lies beyond the whole ring by more than `margin`, so an edge or a ramp has none.
    """
    xp = namespace(image)
    ring = [
        extend_axis(image, axis, step, image.shape[axis] + step, "nearest")[core]
        for axis in range(3)
        for step in (-RING_RADIUS, RING_RADIUS)
        if axes[axis]
    ]
    sums = []
    for beyond in image[core] - reduce(xp.maximum, ring), reduce(xp.minimum, ring) - image[core]:
        response = xp.clip(cast(beyond, xp.int64) - margin, 0, None)
        sums += [xp.sum(response), xp.sum(response * response)]
    return xp.reshape(xp.stack(sums), (2, 2))
