"""The contracts of the region and border sums, in array code.

`labels` is contiguous int32 (z, y, x), from 0 to `count` - 1, or -1 for no region.
"""

from gpushift.backend.arrays import cast, is_floating, namespace, scatter, widest_float, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.components import NO_LINK, slice_links

KEY, LENGTH, STRENGTH, WEIGHT = range(4)  # The columns of `sum_borders`.


def sum_regions(labels: Array, planes: Array, count: int) -> Array:
    """Each region's area, then its sum in each of the (channels, z, y, x) planes: (1 + channels, count).

    The planes are int32, float32 or float64. Sums of integers are exact, in int64 or float64.
    """
    xp = namespace(labels)
    dtype = widest_float(planes) if is_floating(planes) else xp.int64
    slots = xp.reshape(labels, (-1,)) + 1

    def sum_plane(values: Array) -> Array:
        return scatter(zeros((count + 1,), dtype, labels), slots, cast(xp.reshape(values, (-1,)), dtype))[1:]

    return xp.stack([sum_plane(plane) for plane in (xp.ones_like(labels), *xp.unstack(planes))])


def pack_keys(low: Array, high: Array) -> Array:
    """A border's key is its lower label above its higher one, so no key is 0."""
    xp = namespace(low)
    return cast(low, xp.int64) << 32 | cast(high, xp.int64)


def unpack_keys(keys: Array) -> tuple[Array, Array]:
    return keys >> 32, keys & 0xFFFFFFFF


def sum_borders(labels: Array, edge_strength: Array, weights: Array, count: int) -> Array:
    """Int64 rows of a border's key, its length in links, and its links' sums of strength and of weight.

    A border is the links of `weights`, as `measure_links` gives them, that join the same two regions. A
    link's strength is the sum of the int32 `edge_strength` at its two pixels. Rows come in any order, and
    a border may be split among several.
    """
    xp = namespace(labels)
    keys, sums = [], []
    for axis in range(-weights.shape[0], 0):
        near, far = slice_links(axis)
        low, high = xp.minimum(labels[near], labels[far]), xp.maximum(labels[near], labels[far])
        between = (low != high) & (low >= 0) & (weights[(axis, *near)] != NO_LINK)
        keys.append(pack_keys(low[between], high[between]))  # synchronize
        columns = (xp.ones_like(low), edge_strength[near] + edge_strength[far], weights[(axis, *near)])
        sums.append(xp.stack([cast(column[between], xp.int64) for column in columns], axis=1))
    distinct, row = xp.unique_inverse(xp.concat(keys))
    totals = scatter(zeros((distinct.shape[0], 3), xp.int64, labels), row, xp.concat(sums))
    return xp.concat([distinct[:, None], totals], axis=1)


def find_saddles(labels: Array, height: Array, count: int) -> Array:
    """Int64 rows of a border's key and its saddle: the most, over its links, of the lower int16 `height`.

    Heights are positive. Rows come in any order, and a border may have several.
    """
    xp, rows = namespace(labels), []
    for near, far in map(slice_links, range(-3, 0)):
        low, high = xp.minimum(labels[near], labels[far]), xp.maximum(labels[near], labels[far])
        between = (low != high) & (low >= 0)
        saddles = cast(xp.minimum(height[near], height[far])[between], xp.int64)  # synchronize
        rows.append(xp.stack([pack_keys(low[between], high[between]), saddles], axis=1))
    return xp.concat(rows)


def size_hash_table(regions: int) -> int:
    """A first guess at the rows that the kernels' table of borders needs: a power of two.

    A planar graph has under three borders a region, so it fills at most half of them.
    """
    return 2 ** (6 * regions + 64).bit_length()
