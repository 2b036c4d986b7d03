"""Merging the regions of an adjacency graph. The graph is small, so this runs on the host for every device.

Every device gets the same labels because the costs always come from one kernel. `portable.compute_costs`
states what that kernel computes, and the tests hold the two together.
"""

from typing import TYPE_CHECKING

import numpy as np

from gpushift.ops.region_merge.portable import (
    MEASUREMENT,
    PHOTO,
    PHOTO_SIZE_EXPONENT,
    VOLUME,
    MergeCostParams,
    make_cost_key,
    tabulate_regions,
)

if TYPE_CHECKING:
    from gpushift.ops.region_merge.cpu import RegionForest as RegionForest

__all__ = [
    "MEASUREMENT",
    "PHOTO",
    "PHOTO_SIZE_EXPONENT",
    "VOLUME",
    "MergeCostParams",
    "make_cost_key",
    "make_forest",
    "number_components",
    "tabulate_regions",
]


def make_forest(
    sums: np.ndarray, borders: np.ndarray, markers: np.ndarray, params: MergeCostParams, min_size: int
) -> "RegionForest":
    from gpushift.ops.region_merge.cpu import RegionForest  # Numba loads on first use.

    return RegionForest(sums, borders, markers, params, min_size)


def number_components(edges: np.ndarray, nodes: int) -> np.ndarray:
    """Each node's connected component under int32 (m, 2) edges, in the order of their first nodes."""
    from gpushift.ops.region_merge import cpu_graph

    labels = np.arange(nodes, dtype=np.int32)
    cpu_graph.number_components(np.ascontiguousarray(edges), labels)
    return labels
