"""A set of points made ready for distance queries: by a tree, matrix products or plain differences."""

import math

from gpushift.backend.dispatch import op
from gpushift.backend.libraries import Array
from gpushift.ops.spatial_index import portable
from gpushift.ops.spatial_index.geometry import (
    MEDIAN_ROWS,
    approximate_median,
    project_to_manifold,
    squared_norms,
    take_evenly,
)
from gpushift.ops.spatial_index.portable import BRANCHING, SpatialIndex, Tree, iter_distance_tiles, tile_shape

__all__ = [
    "BRANCHING",
    "MEDIAN_ROWS",
    "SpatialIndex",
    "Tree",
    "approximate_median",
    "build_index",
    "iter_distance_tiles",
    "project_to_manifold",
    "spatial_order",
    "squared_norms",
    "take_evenly",
    "tile_shape",
]

spatial_order = op(portable.spatial_order)
maybe_build_tree = op(portable.maybe_build_tree)


def build_index(
    points: Array,
    weights: Array | None = None,
    *,
    scale: float | None = None,
    curvature: int = 0,
    inv_sq_factor: Array | None = None,
    payload: Array | None = None,
    approximate: bool = False,
    n_queries: float = math.inf,
) -> SpatialIndex:
    """Index points of the device's widest float type. See `SpatialIndex` for the fields.

    `scale` is the smallest distance that matters, and `approximate` allows errors of a thousandth of its
    square. `n_queries` is the expected number of queries, which may be too few to pay for a tree. With 0
    there is no tree, and the index serves `iter_distance_tiles`.
    """
    lifted = portable.maybe_lift(points, curvature, scale, approximate)
    index = SpatialIndex(points, weights, inv_sq_factor, payload, curvature, lifted, None)
    return index._replace(tree=maybe_build_tree(points, index, n_queries)) if n_queries else index
