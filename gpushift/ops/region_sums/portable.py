"""The contracts of the region and border sums, in array code.

`labels` is contiguous int32 (z, y, x), from 0 to `count` - 1, or -1 for no region.
"""

from gpushift.backend.arrays import cast, is_floating, namespace, scatter, widest_float, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.components import NO_LINK, link_ends


def region_sums(labels: Array, planes: Array, count: int) -> Array:
    """Each region's area, then its sum in each of the (channels, z, y, x) planes: (1 + channels, count).

    The planes are int32, float32 or float64. Sums of integers are exact, in int64 or float64.
    """
    xp = namespace(labels)
    dtype = widest_float(planes) if is_floating(planes) else xp.int64
    slots = xp.reshape(labels, (-1,)) + 1

    def summed(values: Array) -> Array:
        return scatter(zeros((count + 1,), dtype, labels), slots, cast(xp.reshape(values, (-1,)), dtype))[1:]

    return xp.stack([summed(plane) for plane in (xp.ones_like(labels), *xp.unstack(planes))])


def border_key(low: Array, high: Array) -> Array:
    xp = namespace(low)
    return cast(low, xp.int64) << 32 | cast(high, xp.int64)


def border_ends(keys: Array) -> tuple[Array, Array]:
    return keys >> 32, keys & 0xFFFFFFFF


def border_sums(labels: Array, relief: Array, weights: Array, count: int) -> Array:
    """Int64 rows of (`border_key`, links, their relief, their weight).

    The links are those of `weights`, as `link_weights` gives them, that join two regions. A link's relief
    is the sum of the int32 `relief` at its two pixels. Rows come in any order, and a border may be split
    among several.
    """
    xp = namespace(labels)
    keys, sums = [], []
    for axis in range(-weights.shape[0], 0):
        near, far = link_ends(axis)
        low, high = xp.minimum(labels[near], labels[far]), xp.maximum(labels[near], labels[far])
        between = (low != high) & (low >= 0) & (weights[(axis, *near)] != NO_LINK)
        keys.append(border_key(low[between], high[between]))  # synchronize
        columns = (xp.ones_like(low), relief[near] + relief[far], weights[(axis, *near)])
        sums.append(xp.stack([cast(column[between], xp.int64) for column in columns], axis=1))
    distinct, row = xp.unique_inverse(xp.concat(keys))
    totals = scatter(zeros((distinct.shape[0], 3), xp.int64, labels), row, xp.concat(sums))
    return xp.concat([distinct[:, None], totals], axis=1)
