"""The contracts of the regions' measures, in array code.

`labels` is contiguous int32 (z, y, x), from 0 to `count` - 1, or -1 for no region. The results are in the
widest float. A maximum is given as the minimum of the negated values, so that one reduction serves both.
"""

import itertools
import math

from gpushift.backend.arrays import arange, cast, namespace, scatter, widest_float, zeros
from gpushift.backend.libraries import Array, Reduction
from gpushift.ops.components import slice_links

# The rows of `measure_shapes` begin with the sums of these products of (1, z, y, x).
PRODUCTS = tuple(itertools.combinations_with_replacement(range(4), 2))
ENDS = len(PRODUCTS)  # Then for z, y and x, the pixels that are not followed by one of their own region.
BOUNDS = ENDS + 3  # Then the minima of z, y, x, -z, -y and -x.
SHAPE_ROWS = BOUNDS + 6


def measure_shapes(labels: Array, count: int, stop: tuple[int, ...]) -> Array:
    """(SHAPE_ROWS, count), of the pixels before `stop` on each axis. The others are only neighbors."""
    xp, dtype, core = namespace(labels), widest_float(labels), tuple(map(slice, stop))
    own = labels[core]
    places = [xp.reshape(cast(arange(n, labels), dtype), (-1,) + (1,) * (2 - k)) for k, n in enumerate(stop)]
    factors = [xp.ones_like(places[2]), *places]
    rows = [_reduce(own, factors[a] * factors[b], count, "add") for a, b in PRODUCTS]
    for axis in range(-3, 0):
        (near, far), is_end = slice_links(axis), xp.ones_like(labels, dtype=xp.bool)
        if labels.shape[axis] > 1:
            is_end[near] = labels[near] != labels[far]
        rows.append(_reduce(own, is_end[core], count, "add"))
    return xp.stack(rows + [_reduce(own, sign * p, count, "minimum") for sign in (1, -1) for p in places])


def measure_values(labels: Array, planes: Array, means: Array) -> Array:
    """(3, channels, count): the sum of squares about the (channels, count) `means`, and the two minima.

    `planes` is (channels, z, y, x) of float32 or float64, and finite within the regions.
    """
    xp, count, rows = namespace(labels), means.shape[1], []
    regions = xp.reshape(xp.clip(labels, 0, None), (-1,))
    for plane, own in zip(xp.unstack(planes), xp.unstack(means), strict=True):
        plane = xp.where(labels >= 0, plane, 0.0)
        squares = (plane - xp.reshape(xp.take(own, regions), tuple(labels.shape))) ** 2
        minima = [_reduce(labels, values, count, "minimum") for values in (plane, -plane)]
        rows.append(xp.stack([_reduce(labels, squares, count, "add"), *minima]))
    return xp.stack(rows, axis=1)


def _reduce(labels: Array, values: Array, count: int, reduction: Reduction) -> Array:
    xp, dtype = namespace(labels), widest_float(labels)
    values = xp.reshape(xp.broadcast_to(cast(values, dtype), tuple(labels.shape)), (-1,))
    initial = zeros((count + 1,), dtype, labels) + (0 if reduction == "add" else math.inf)
    return scatter(initial, xp.reshape(labels, (-1,)) + 1, values, reduction)[1:]
