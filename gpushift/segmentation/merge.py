"""Which fragments merge, and when merging stops. `ops/region_merge/portable.py` states the cost."""

import math
from typing import TYPE_CHECKING

import numpy as np

from gpushift.ops.contrast import LINK_GAIN
from gpushift.ops.region_merge import (
    SIZE_EXPONENT,
    MergeCostParams,
    make_cost_key,
    make_forest,
    tabulate_regions,
)
from gpushift.segmentation.features import GRADIENT_GAIN, STRENGTH_GAIN
from gpushift.segmentation.options import SegmentOptions, compute_extent_factor
from gpushift.segmentation.quantize import COLOR_GAIN, Quantizer, weight_colors
from gpushift.segmentation.region_graph import RegionGraph

if TYPE_CHECKING:
    from gpushift.ops.region_merge import RegionForest

_MAX_COST = 23_000.0  # At scale 1 in the reference photo. It was chosen on BSDS500, with the cost.
_FRACTION_PER_ROUND = 0.25  # Of the borders. With more there are fewer rounds, and a less exact order.
_MIN_WARD_SIZE = 0.5  # That of two single pixels, so as `min_area` it discounts nothing.
_MEAN_AREA_PER_MIN_AREA = 30  # With `n_regions`, a speck this far below the mean area should not be one.


def merge_fragments(
    graph: RegionGraph, quantizer: Quantizer, options: SegmentOptions
) -> tuple[np.ndarray, int]:
    """Each fragment's region, numbered largest first, and how many there are. It overwrites the borders.

    Borders are removed cheapest first, up to a cost that `scale` sets or else down to `n_regions`. So are
    those of regions below `min_size`.
    """
    forest = build_forest(graph, quantizer, options)
    if options.n_regions is None:
        max_cost = _MAX_COST * options.scale * compute_extent_factor(options.shape) ** SIZE_EXPONENT
        _merge_in_rounds(forest, max_cost=max_cost)
        _merge_in_rounds(forest, smaller_than=options.min_size)
    else:
        _merge_in_rounds(forest, smaller_than=options.min_size)
        _merge_in_rounds(forest, min_count=options.n_regions)
    return forest.label_fragments(), forest.count


def build_forest(graph: RegionGraph, quantizer: Quantizer, options: SegmentOptions) -> "RegionForest":
    """A region for each fragment, with its sums converted from fixed point to levels."""
    (area, edge_strength, texture), level = graph.sums[:3], quantizer.steps_per_level
    colors = weight_colors(graph.sums[3:], quantizer) / (COLOR_GAIN * level)
    sums = tabulate_regions(
        area, edge_strength / STRENGTH_GAIN, texture / (GRADIENT_GAIN * level), colors, graph.borders
    )
    min_area, max_area = _MIN_WARD_SIZE, math.inf
    if options.n_regions is not None:
        mean_area = float(area.sum()) / options.n_regions
        min_area, max_area = mean_area / _MEAN_AREA_PER_MIN_AREA, mean_area / options.compactness
    strength_scale = 1 / (2 * STRENGTH_GAIN)  # A link adds the strengths of both its pixels.
    params = MergeCostParams(strength_scale, 1 / (LINK_GAIN * level), min_area, max_area)
    return make_forest(sums, graph.borders, params)


def _merge_in_rounds(
    forest: "RegionForest", *, max_cost: float = math.inf, smaller_than: int | None = None, min_count: int = 1
) -> None:
    """A priority queue would update all of a large region's borders at each of its merges."""
    max_key = make_cost_key(max_cost)
    while forest.count > min_count:
        keys = forest.compute_cost_keys()
        quota = int(len(keys) * _FRACTION_PER_ROUND) + 1
        if smaller_than is not None:
            keys = keys[forest.find_smaller_areas() < smaller_than]
        if quota < len(keys):
            keys.partition(quota)
        keys = np.sort(keys[:quota])
        keys = keys[: keys.searchsorted(max_key)]
        if not len(keys):
            return
        forest.merge(keys, forest.count - min_count)
