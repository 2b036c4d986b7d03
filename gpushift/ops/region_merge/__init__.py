"""Merging the regions of an adjacency graph. The graph is small, so this runs on the host for every device.

Every device gets the same labels because the costs always come from one kernel. `portable.compute_costs`
states what that kernel computes, and the tests hold the two together.
"""

from typing import TYPE_CHECKING

import numpy as np

from gpushift.ops.region_merge.portable import SIZE_EXPONENT, MergeCostParams, make_cost_key, tabulate_regions

if TYPE_CHECKING:
    from gpushift.ops.region_merge.cpu import RegionForest as RegionForest

__all__ = ["SIZE_EXPONENT", "MergeCostParams", "make_cost_key", "make_forest", "tabulate_regions"]


def make_forest(sums: np.ndarray, borders: np.ndarray, params: MergeCostParams) -> "RegionForest":
    from gpushift.ops.region_merge.cpu import RegionForest  # Numba loads on first use.

    return RegionForest(sums, borders, params)
