"""The layout of an index and its tree, and squared distances in tiles."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, contiguous, move_like, namespace
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array, library
from gpushift.ops.spatial_index.geometry import approximate_median, squared_norms, take_evenly

BRANCHING = 32  # Points in a leaf and children of a node: a warp, or a few vector registers.
_MAX_AXES_BY_DIFFERENCES = 4  # With more, distances by matrix products are faster.
# The rounding error allowed in a squared distance from products, as a fraction of the smallest that matters.
_FLOAT32_TOLERANCE, _FLOAT64_TOLERANCE = 1e-3, 1e-5
_GAP_PROBES, _GAP_CANDIDATES = 8, 256  # The rows that estimate the distance between neighbors.
_CPU_TILE, _DEVICE_TILE = 1 << 17, 1 << 24  # Distances: few enough to stay in cache, or enough to fill a GPU.
_WHOLE_ROWS_TILES = 8  # Tiles of whole rows may be this much larger, since their passes are few.
_MIN_TILE_ROWS = 128  # Matrix products with fewer rows are slow.
_SPLIT_SAMPLE = 256  # Points of a run that choose its widest axis.


class Tree(NamedTuple):
    """A bounding volume hierarchy in k-d order, whose nodes have `BRANCHING` children on the last axis.

    Nodes come level by level from the bottom, so the root is the last. Unused children have no
    weight and a box from +inf to −inf. Unused places in the last leaf repeat a point with no weight.
    """

    order: Array  # (leaves × BRANCHING,) the point at each place.
    leaves: Array  # (leaves, summands + 2, BRANCHING): coordinates, payload, weight, inv_sq_factor.
    sums: Array  # (nodes, summands + 1, BRANCHING): each child's Σ w·[coordinates, payload, 1].
    lows: Array  # (nodes, d + 1, BRANCHING): each child's least coordinates and inv_sq_factor.
    highs: Array
    firsts: Array  # (nodes,) the first child: a node's number, or ~leaf on the bottom level.


class LiftedPoints(NamedTuple):
    """Distances as one matrix product. With q = query − center, |q − p|² = [q, |q|², 1] · [−2p, 1, |p|²]."""

    center: Array
    keys: Array  # (n, d + 2): the second factor, in the narrowest float that is precise enough.

    @classmethod
    def from_points(cls, points: Array, center: Array, dtype: Any, curvature: int) -> "LiftedPoints":
        xp, offsets = namespace(points), cast(points - center, dtype)
        norms = squared_norms(offsets, curvature)[:, None]
        last = offsets[:, -1:] * (2 if curvature < 0 else -2)
        return cls(center, xp.concat([-2 * offsets[:, :-1], last, xp.ones_like(norms), norms], axis=1))


class SpatialIndex(NamedTuple):
    points: Array  # (n, d)
    weights: Array | None
    inv_sq_factor: Array | None  # (n,): 1 / λ², where a point's own bandwidth is λ times the common one.
    payload: Array | None  # (n, p) values that window sums add up beside the coordinates.
    curvature: int  # See geometry.py.
    lifted: LiftedPoints | None
    tree: Tree | None

    @property
    def summands(self) -> Array:
        """The coordinates and the payload, side by side."""
        if self.payload is None:
            return self.points
        return namespace(self.points).concat([self.points, self.payload], axis=1)

    def take(self, rows: Array) -> "SpatialIndex":
        """Some of the points, without a tree."""
        xp, lifted = namespace(rows), self.lifted
        columns = (part if part is None else xp.take(part, rows, axis=0) for part in self[:4])
        lifted = lifted and lifted._replace(keys=xp.take(lifted.keys, rows, axis=0))
        return SpatialIndex._make([*columns, self.curvature, lifted, None])

    def with_points(self, points: Array) -> "SpatialIndex":
        """Other points of the same region, whose distances are taken the same way."""
        own = self.lifted
        lifted = own and LiftedPoints.from_points(points, own.center, own.keys.dtype, self.curvature)
        return SpatialIndex(points, None, None, None, self.curvature, lifted, None)


def maybe_lift(points: Array, curvature: int, scale: float | None, approximate: bool) -> LiftedPoints | None:
    """None where differences are cheaper, or where products would cancel too many digits."""
    if points.shape[1] <= _MAX_AXES_BY_DIFFERENCES:
        return None
    xp, center = namespace(points), approximate_median(points)
    extent = float(xp.max(squared_norms(points - center)))  # synchronize
    resolution = _estimate_sq_gap(points) if scale is None else scale**2
    approximate = approximate and not library(points).has_low_precision_matmul(points)
    for dtype in (xp.float32, points.dtype) if approximate else (points.dtype,):
        limits, tolerance = xp.finfo(dtype), _FLOAT32_TOLERANCE if dtype == xp.float32 else _FLOAT64_TOLERANCE
        in_range = limits.smallest_normal**0.5 < resolution < limits.max**0.5
        if in_range and 4 * float(limits.eps) * extent <= tolerance * resolution:
            return LiftedPoints.from_points(points, center, dtype, curvature)
    return None


def _estimate_sq_gap(points: Array) -> float:
    """The median squared distance from a point to the nearest different one, among a few."""
    xp, few = namespace(points), take_evenly(points, _GAP_CANDIDATES)
    squared = squared_norms(take_evenly(few, _GAP_PROBES)[:, None, :] - few)
    nearest = xp.min(xp.where(squared > 0, squared, xp.full_like(squared, math.inf)), axis=1)
    return float(approximate_median(nearest[:, None])[0])  # synchronize


def tile_shape(queries: Array, index: SpatialIndex, whole_rows: bool = False) -> tuple[int, int]:
    """The numbers of queries and of points in a tile of distances. `whole_rows` takes all the points."""
    elements = _CPU_TILE if library(queries).hardware(queries) == "cpu" else _DEVICE_TILE
    count = index.points.shape[0]
    if whole_rows:
        return max(1, _WHOLE_ROWS_TILES * elements // count), count
    columns = min(count, elements // max(1, min(queries.shape[0], _MIN_TILE_ROWS)))
    return elements // columns, columns


def iter_distance_tiles(queries: Array, index: SpatialIndex, columns: int) -> Iterator[tuple[slice, Array]]:
    """Squared distances from all the queries to each span of points, without `inv_sq_factor`."""
    xp, (count, axes) = namespace(queries), index.points.shape
    if index.lifted is not None:
        center, keys = index.lifted
        offsets = cast(queries - center, keys.dtype)
        norms = squared_norms(offsets, index.curvature)[:, None]
        lifted = xp.concat([offsets, norms, xp.ones_like(norms)], axis=1)
        for span in iter_slices(count, columns):
            yield span, lifted @ keys[span, :].T
        return
    for span in iter_slices(count, columns):
        by_axis = contiguous(index.points[span, :].T)
        squared = queries[:, :1] - by_axis[:1, :]
        squared *= squared
        for axis in range(1, axes):
            gaps = queries[:, axis : axis + 1] - by_axis[axis : axis + 1, :]
            gaps *= gaps
            if index.curvature < 0 and axis == axes - 1:
                squared -= gaps
            else:
                squared += gaps
        yield span, squared


def iter_split_sizes(count: int) -> Iterator[int]:
    """The lengths of the runs that each level of a k-d order sorts."""
    size = 1 << (count - 1).bit_length()
    while size > BRANCHING:
        yield size
        size //= 4 if size > 8 * BRANCHING else 2  # Near the leaves, a sort serves one split, not two.


def spatial_order(points: Array) -> Array:
    """An order in which each aligned run of BRANCHING × 2ᵏ points is compact: that of a k-d tree."""
    xp, count = namespace(points), points.shape[0]
    order = arange(count, points)
    for size in iter_split_sizes(count):
        places = arange(-(-count // size) * size, points)
        padded = xp.take(order, xp.clip(places, None, count - 1))
        runs = xp.reshape(xp.take(points, padded, axis=0), (-1, size, points.shape[1]))
        few = runs[
            :, :: max(1, size // _SPLIT_SAMPLE), :
        ]  # CuPy gives each long reduction one block of threads.
        widest = xp.argmax(xp.max(few, axis=1) - xp.min(few, axis=1), axis=1)
        keys = xp.take_along_axis(runs, xp.broadcast_to(widest[:, None, None], (*runs.shape[:2], 1)), axis=2)
        places = xp.reshape(places, (-1, size))
        keys = xp.where(places < count, keys[:, :, 0], xp.full_like(keys[:, :, 0], math.inf))
        order = xp.take(padded, xp.reshape(xp.argsort(keys, axis=1) + places[:, :1], (-1,))[:count])
    return order


def maybe_build_tree(points: Array, index: SpatialIndex, n_queries: float) -> Tree | None:
    """The tree that the device's kernels walk, where one pays. Array code uses none."""
    return None


def first_children(leaves: int) -> np.ndarray:
    """`Tree.firsts` for this many leaves."""
    levels, start = [np.arange(~0, ~leaves, -BRANCHING)], 0
    while (below := len(levels[-1])) > 1:
        levels.append(start + np.arange(0, below, BRANCHING))
        start += below
    return np.concatenate(levels)


def build_tree(index: SpatialIndex, order: Array) -> Tree:
    """The tree over points taken in this order."""
    xp, (count, axes) = namespace(order), index.points.shape
    ones = xp.ones_like(index.points[:, 0])
    weights, inv_sq_factor = (
        ones if column is None else column for column in (index.weights, index.inv_sq_factor)
    )
    places = arange(-(-count // BRANCHING) * BRANCHING, order)
    order = xp.take(order, xp.clip(places, None, count - 1))
    summands = xp.take(index.summands, order, axis=0)
    weights = (xp.take(weights, order) * cast(places < count, ones.dtype))[:, None]
    inv_sq_factor = xp.take(inv_sq_factor, order)[:, None]

    leaves = _to_blocks(xp.concat([summands, weights, inv_sq_factor], axis=1), 0)
    sums = [_to_blocks(xp.concat([summands * weights, weights], axis=1), 0)]
    lows = [_to_blocks(xp.concat([summands[:, :axes], inv_sq_factor], axis=1), 0)]
    highs = lows[:]
    while len(sums) == 1 or sums[-1].shape[0] > 1:
        sums.append(_to_blocks(xp.sum(sums[-1], axis=2), 0))
        lows.append(_to_blocks(xp.min(lows[-1], axis=2), math.inf))
        highs.append(_to_blocks(xp.max(highs[-1], axis=2), -math.inf))
    nodes = (contiguous(xp.concat(levels[1:])) for levels in (sums, lows, highs))
    firsts = move_like(first_children(leaves.shape[0]), order)
    return Tree._make([order, contiguous(leaves), *nodes, firsts])


def _to_blocks(rows: Array, fill: float) -> Array:
    """(n, c) as (⌈n / BRANCHING⌉, c, BRANCHING)."""
    xp, (count, columns) = namespace(rows), rows.shape
    if missing := -count % BRANCHING:
        rows = xp.concat([rows, xp.broadcast_to(xp.full_like(rows[:1, :], fill), (missing, columns))])
    return xp.permute_dims(xp.reshape(rows, (-1, BRANCHING, columns)), (0, 2, 1))
