"""Trees for the CUDA kernels, and their arguments."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, contiguous, empty, namespace, to_host
from gpushift.backend.declarations import Struct, declare_enum
from gpushift.backend.launcher import WARP, CudaKernel, Module, ceil_div, limits
from gpushift.backend.libraries import Array
from gpushift.ops.profiles import PROFILES
from gpushift.ops.spatial_index.portable import BRANCHING, SpatialIndex, Tree, build_tree, iter_split_sizes

BLOCK = 64
_WARPS_PER_MULTIPROCESSOR = 16  # Queries are spread over at least this many before a warp takes several.
_MAX_AXES = 8  # Above this, matrix products are faster.
_MAX_SUMMANDS = 14  # A thread keeps two sums of each in registers.
_MIN_QUERIES = 64  # Fewer do not pay for the sorts that build a tree.
_MIN_SINGLE_PAIRS = 2**22  # Of a query and a point. Fewer take less time in float64 than the copy would.
_SUM_BITS = 61  # Leaves an int64 room for each term's rounding.
_SINGLE_RANGE = 1e20  # Weights within this factor of 1 can be multiplied and added in float32.

_TREE_SHAPE = Struct("TreeShape", root="i4", leaf_rows="i4", curvature="i4")
_QUANTA = Struct("Quanta", coordinate="f8", weight="f8", per_coordinate="f8", per_weight="f8")
WINDOW = Struct("WindowParams", profile="i4", sq_radius="f8", inv_sq_bandwidth="f8")
WINDOW_DECLARATIONS = declare_enum("Profile", PROFILES), WINDOW  # What window.cuh needs.


def tree_module(file: str, *declarations: str | Struct, **constants: int) -> Module:
    """A file that includes tree.cuh or single_tree.cuh."""
    return Module(file, _TREE_SHAPE, _QUANTA, *declarations, BLOCK=BLOCK, **constants)


_BUILD = tree_module("build_tree.cu")


class SingleTree(NamedTuple):
    """A Euclidean tree's copy in float32 and fixed point, which kernels/single_tree.cuh describes."""

    arguments: tuple[Any, ...]  # What `SINGLE_TREE_PARAMETERS` takes.
    extent: float  # The largest magnitude of a coordinate.
    total_weight: float
    min_weight: float  # Of those above 0.
    coordinate_quantum: float  # The unit of the integers that stand for weight × coordinate.
    weight_quantum: float


NO_SINGLE_TREE = (None,) * 4 + (_QUANTA(coordinate=1, weight=1, per_coordinate=1, per_weight=1),)


class _CudaTree(Tree):
    weights: Array | None

    @cached_property
    def single(self) -> SingleTree | None:
        """None if the weights do not fit float32."""
        xp, leaves, nodes = namespace(self.leaves), self.leaves.shape[0], self.firsts.shape[0]
        axes = self.lows.shape[1] - 1
        root = to_host(xp.concat([self.lows[-1], self.highs[-1], self.sums[-1]]))  # synchronize
        lows, highs, sums = np.split(root, [axes + 1, 2 * axes + 2])
        extent, total, least = max(-lows[:-1].min(), highs[:-1].max()), sums[-1].sum(), 1.0
        if self.weights is not None:
            least = float(xp.min(xp.where(self.weights > 0, self.weights, math.inf)))  # synchronize
        if not (1 / _SINGLE_RANGE < least <= total < _SINGLE_RANGE and 1e-200 < extent < 1e200):
            return None
        coordinate = _quantum(total * extent)
        weight = 1.0 if self.weights is None else _quantum(total)
        quanta = _QUANTA(
            coordinate=coordinate, weight=weight, per_coordinate=1 / coordinate, per_weight=1 / weight
        )
        copies = (
            empty((leaves, 2 * axes + 1, BRANCHING), xp.float32, self.leaves),
            empty((nodes, 2 * axes, BRANCHING), xp.float32, self.leaves),
            empty((leaves, axes + 1, BRANCHING), xp.int64, self.leaves),
            empty((nodes, axes + 1, BRANCHING), xp.int64, self.leaves),
        )
        arguments = *_arguments(self, 0), np.int64(leaves), np.int32(axes), quanta, *copies
        _BUILD.kernel("make_single_tree")(ceil_div(leaves + nodes, BLOCK // WARP), BLOCK, *arguments)
        return SingleTree((*copies, quanta), float(extent), float(total), least, coordinate, weight)


def _quantum(largest_sum: float) -> float:
    return math.ldexp(1, math.frexp(largest_sum)[1] - _SUM_BITS)


def single_tree(index: SpatialIndex, n_queries: int, skips_payload: bool = False) -> SingleTree | None:
    """The copy, made at the first call, for a plain Euclidean index with enough work to pay for it.

    It holds no payload, so an index with one has it only for a kernel that `skips_payload`.
    """
    is_plain = (
        (skips_payload or index.payload is None) and index.inv_sq_factor is None and index.curvature >= 0
    )
    if not (is_plain and isinstance(index.tree, _CudaTree)):
        return None
    return index.tree.single if n_queries * index.points.shape[0] >= _MIN_SINGLE_PAIRS else None


def spatial_order(points: Array) -> Array:
    xp, (count, axes), points = namespace(points), points.shape, contiguous(points)
    order: Array = None
    permutation: Array = None
    for size in iter_split_sizes(count):
        previous, order, keys = order, empty((count,), xp.int64, points), empty((count,), xp.int64, points)
        bits = map(np.int32, (axes, size.bit_length() - 1, ((count - 1) // size).bit_length()))
        arguments = points, previous, permutation, np.int64(count), *bits, order, keys
        _BUILD.kernel("split_keys")(ceil_div(count, 4 * BLOCK), 4 * BLOCK, *arguments)
        permutation = xp.argsort(keys)
    return arange(count, points) if order is None else xp.take(order, permutation)


def maybe_build_tree(points: Array, index: SpatialIndex, n_queries: float) -> Tree | None:
    summands = points.shape[1] + (0 if index.payload is None else index.payload.shape[1])
    if points.shape[1] > _MAX_AXES or summands > _MAX_SUMMANDS or n_queries < _MIN_QUERIES:
        return None
    tree = _CudaTree._make(build_tree(index, spatial_order(points)))
    tree.weights = index.weights
    return tree


def tree_arguments(index: SpatialIndex) -> tuple[Any, ...]:
    """What `TREE_PARAMETERS` in tree.cuh takes."""
    assert index.tree is not None
    return _arguments(index.tree, index.curvature)


def _arguments(tree: Tree, curvature: int) -> tuple[Any, ...]:
    shape = _TREE_SHAPE(root=tree.firsts.shape[0] - 1, leaf_rows=tree.leaves.shape[1], curvature=curvature)
    return tree.leaves, tree.sums, tree.lows, tree.highs, tree.firsts, shape


class WarpQueries:
    """The launch of a kernel that begins with `load_query`. Few queries leave warps partly filled."""

    def __init__(self, queries: Array, index: SpatialIndex) -> None:
        count, warps = queries.shape[0], _WARPS_PER_MULTIPROCESSOR * limits(queries).multiprocessors
        per_warp, order = min(WARP, ceil_div(max(count, 1), warps)), None
        if per_warp > 1:
            order = index.tree.order if index.tree and queries is index.points else spatial_order(queries)
        self._blocks = ceil_div(ceil_div(count, per_warp), BLOCK // WARP)
        self._arguments = contiguous(queries), order, np.int64(count), np.int32(per_warp)

    def launch(self, kernel: CudaKernel, *arguments: Any, shared: int = 0) -> None:
        kernel(self._blocks, BLOCK, *self._arguments, *arguments, shared=shared)
