"""The layout of a cloud and its tree, and squared distances in tiles."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, contiguous, move_like, namespace
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array, library

FAN = 32  # Points in a leaf and children of a node: a warp, or a few vector registers.
_MAX_AXES_BY_DIFFERENCES = 4
_MAX_CARRIED, _MIN_FOR_A_TREE = 4, 512


class Tree(NamedTuple):
    """A tree of boxes in which every node has `FAN` children, stored across the last axis.

    Nodes come level by level from the bottom, so the root is the last. Unused children have no
    weight and a box from +inf to −inf. Unused places in the last leaf repeat a point with no weight.
    """

    order: Array  # (leaves × FAN,) the point at each place.
    leaves: Array  # (leaves, carried + 2, FAN): coordinates, payload, weight and sharpness.
    sums: Array  # (nodes, carried + 1, FAN): each child's weighted coordinates and payload, and weight.
    lows: Array  # (nodes, d + 1, FAN): each child's least coordinates and sharpness.
    highs: Array
    firsts: Array  # (nodes,) the first child: a node's number, or ~leaf on the bottom level.


class Products(NamedTuple):
    """With q = query − centre, a squared distance is [q, |q|², 1] · key."""

    centre: Array
    keys: Array  # (n, d + 2), in the narrowest float that is precise enough.

    @classmethod
    def of(cls, points: Array, centre: Array, dtype: Any, curvature: int) -> "Products":
        xp, offsets = namespace(points), cast(points - centre, dtype)
        norms = squared_norms(offsets, curvature)[:, None]
        last = offsets[:, -1:] * (2 if curvature < 0 else -2)
        return cls(centre, xp.concat([-2 * offsets[:, :-1], last, xp.ones_like(norms), norms], axis=1))


class Cloud(NamedTuple):
    points: Array  # (n, d)
    weights: Array | None
    sharpness: Array | None  # A factor on each point's squared distances: its own bandwidth⁻².
    payload: Array | None  # (n, p) values that window sums carry beside the coordinates.
    # 1 on the unit sphere. −1 on the hyperboloid, where the last axis counts against the distance.
    curvature: int
    products: Products | None
    tree: Tree | None

    @property
    def carried(self) -> Array:
        """The coordinates and the payload, side by side."""
        if self.payload is None:
            return self.points
        return namespace(self.points).concat([self.points, self.payload], axis=1)

    def rows(self, index: Array) -> "Cloud":
        """Some of the points, without a tree."""
        xp, products = namespace(index), self.products
        columns = (part if part is None else xp.take(part, index, axis=0) for part in self[:4])
        products = products and products._replace(keys=xp.take(products.keys, index, axis=0))
        return Cloud._make([*columns, self.curvature, products, None])

    def alike(self, points: Array) -> "Cloud":
        """Other points of the same region, whose distances are taken the same way."""
        own = self.products
        products = own and Products.of(points, own.centre, own.keys.dtype, self.curvature)
        return Cloud(points, None, None, None, self.curvature, products, None)


def squared_norms(vectors: Array, curvature: int = 0) -> Array:
    each, axes = vectors * vectors, vectors.shape[-1]
    if axes <= _MAX_AXES_BY_DIFFERENCES:  # Libraries reduce short rows slowly.
        squares = sum((each[..., axis] for axis in range(1, axes)), each[..., 0])
    else:
        squares = namespace(vectors).sum(each, axis=-1)
    return squares - 2 * each[..., -1] if curvature < 0 else squares


def spread_rows(array: Array, most: int) -> Array:
    """At most `most` rows, at even steps."""
    return array[:: -(-array.shape[0] // most), ...]


def middle(points: Array) -> Array:
    """A median of each column that is one of its values, so that whole numbers stay whole about it."""
    few = spread_rows(points, 255)
    return namespace(points).sort(few, axis=0, stable=False)[few.shape[0] // 2, :]


def prepare_products(points: Array, curvature: int, scale: float | None, rough: bool) -> Products | None:
    """None where differences are cheaper, or where products would cancel too many digits."""
    if points.shape[1] <= _MAX_AXES_BY_DIFFERENCES:
        return None
    xp, centre = namespace(points), middle(points)
    extent = float(xp.max(squared_norms(points - centre)))  # synchronize
    resolution = _squared_gap(points) if scale is None else scale**2
    rough = rough and not library(points).has_low_precision_matmul(points)
    for dtype in (xp.float32, points.dtype) if rough else (points.dtype,):
        limits, allowed = xp.finfo(dtype), 1e-3 if dtype == xp.float32 else 1e-5
        in_range = limits.smallest_normal**0.5 < resolution < limits.max**0.5
        if in_range and 4 * float(limits.eps) * extent <= allowed * resolution:
            return Products.of(points, centre, dtype, curvature)
    return None


def _squared_gap(points: Array) -> float:
    """The typical squared distance from a point to the nearest different one, among a few."""
    xp, few = namespace(points), spread_rows(points, 256)
    squared = squared_norms(spread_rows(few, 8)[:, None, :] - few)
    nearest = xp.min(xp.where(squared > 0, squared, xp.full_like(squared, math.inf)), axis=1)
    return float(middle(nearest[:, None])[0])  # synchronize


def tile_shape(queries: Array, cloud: Cloud, whole_rows: bool = False) -> tuple[int, int]:
    """Rows and columns of a tile: one that stays in cache on a CPU, and that fills any other device."""
    elements = 1 << 17 if library(queries).hardware(queries) == "cpu" else 1 << 24
    count = cloud.points.shape[0]
    if whole_rows:
        return max(1, 8 * elements // count), count
    columns = min(count, elements // max(1, min(queries.shape[0], 128)))
    return elements // columns, columns


def distance_tiles(queries: Array, cloud: Cloud, columns: int) -> Iterator[tuple[slice, Array]]:
    """Squared distances from all the queries to each span of the cloud, without sharpness."""
    xp, (count, axes) = namespace(queries), cloud.points.shape
    if cloud.products is not None:
        centre, keys = cloud.products
        offsets = cast(queries - centre, keys.dtype)
        norms = squared_norms(offsets, cloud.curvature)[:, None]
        lifted = xp.concat([offsets, norms, xp.ones_like(norms)], axis=1)
        for span in iter_slices(count, columns):
            yield span, lifted @ keys[span, :].T
        return
    for span in iter_slices(count, columns):
        across = contiguous(cloud.points[span, :].T)
        squared = queries[:, :1] - across[:1, :]
        squared *= squared
        for axis in range(1, axes):
            gaps = queries[:, axis : axis + 1] - across[axis : axis + 1, :]
            gaps *= gaps
            if cloud.curvature < 0 and axis == axes - 1:
                squared -= gaps
            else:
                squared += gaps
        yield span, squared


def split_sizes(count: int) -> Iterator[int]:
    """The lengths of the runs that each level of a k-d order sorts."""
    size = 1 << (count - 1).bit_length()
    while size > FAN:
        yield size
        size //= 4 if size > 8 * FAN else 2  # A sort serves two splits, except where boxes must be tight.


def spatial_order(points: Array) -> Array:
    """An order in which each aligned run of FAN × 2ᵏ points is compact: that of a k-d tree."""
    xp, count = namespace(points), points.shape[0]
    order = arange(count, points)
    for size in split_sizes(count):
        places = arange(-(-count // size) * size, points)
        padded = xp.take(order, xp.clip(places, None, count - 1))
        runs = xp.reshape(xp.take(points, padded, axis=0), (-1, size, points.shape[1]))
        few = runs[:, :: max(1, size // 256), :]  # CuPy gives each long reduction one block of threads.
        widest = xp.argmax(xp.max(few, axis=1) - xp.min(few, axis=1), axis=1)
        keys = xp.take_along_axis(runs, xp.broadcast_to(widest[:, None, None], (*runs.shape[:2], 1)), axis=2)
        places = xp.reshape(places, (-1, size))
        keys = xp.where(places < count, keys[:, :, 0], xp.full_like(keys[:, :, 0], math.inf))
        order = xp.take(padded, xp.reshape(xp.argsort(keys, axis=1) + places[:, :1], (-1,))[:count])
    return order


def plant(points: Array, cloud: Cloud, queries: float) -> Tree | None:
    """The tree that this device's code walks. Array code gains from one only in few dimensions."""
    few_columns = cloud.products is None and cloud.carried.shape[1] <= _MAX_CARRIED
    if not few_columns or min(points.shape[0], queries) < _MIN_FOR_A_TREE:
        return None
    return build_tree(cloud, spatial_order(points))


def first_children(leaves: int) -> np.ndarray:
    """`Tree.firsts` for this many leaves."""
    levels, start = [np.arange(~0, ~leaves, -FAN)], 0
    while (below := len(levels[-1])) > 1:
        levels.append(start + np.arange(0, below, FAN))
        start += below
    return np.concatenate(levels)


def build_tree(cloud: Cloud, order: Array) -> Tree:
    """The tree over points taken in this order."""
    xp, (count, axes) = namespace(order), cloud.points.shape
    ones = xp.ones_like(cloud.points[:, 0])
    weights, sharpness = (ones if column is None else column for column in (cloud.weights, cloud.sharpness))
    places = arange(-(-count // FAN) * FAN, order)
    order = xp.take(order, xp.clip(places, None, count - 1))
    carried = xp.take(cloud.carried, order, axis=0)
    weights = (xp.take(weights, order) * cast(places < count, ones.dtype))[:, None]
    sharpness = xp.take(sharpness, order)[:, None]

    leaves = _in_blocks(xp.concat([carried, weights, sharpness], axis=1), 0)
    sums = [_in_blocks(xp.concat([carried * weights, weights], axis=1), 0)]
    lows = [_in_blocks(xp.concat([carried[:, :axes], sharpness], axis=1), 0)]
    highs = lows[:]
    while len(sums) == 1 or sums[-1].shape[0] > 1:
        sums.append(_in_blocks(xp.sum(sums[-1], axis=2), 0))
        lows.append(_in_blocks(xp.min(lows[-1], axis=2), math.inf))
        highs.append(_in_blocks(xp.max(highs[-1], axis=2), -math.inf))
    nodes = (contiguous(xp.concat(levels[1:])) for levels in (sums, lows, highs))
    firsts = move_like(first_children(leaves.shape[0]), order)
    return Tree._make([order, contiguous(leaves), *nodes, firsts])


def _in_blocks(rows: Array, fill: float) -> Array:
    """(n, c) as (⌈n / FAN⌉, c, FAN)."""
    xp, (count, columns) = namespace(rows), rows.shape
    if missing := -count % FAN:
        rows = xp.concat([rows, xp.broadcast_to(xp.full_like(rows[:1, :], fill), (missing, columns))])
    return xp.permute_dims(xp.reshape(rows, (-1, FAN, columns)), (0, 2, 1))
