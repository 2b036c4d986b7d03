"""Which fragments merge, and when merging stops. `ops/region_merge/portable.py` states the cost."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpushift.ops.contrast import LINK_GAIN
from gpushift.ops.region_merge import (
    MEASUREMENT,
    PHOTO,
    PHOTO_SIZE_EXPONENT,
    VOLUME,
    MergeCostParams,
    make_cost_key,
    make_forest,
    tabulate_regions,
)
from gpushift.segmentation.features import GRADIENT_GAIN, STRENGTH_GAIN
from gpushift.segmentation.hierarchy import MergeTree, number_by_area
from gpushift.segmentation.options import SegmentOptions
from gpushift.segmentation.params import SegmentParams, compute_extent_factor
from gpushift.segmentation.quantize import COLOR_GAIN, weight_colors
from gpushift.segmentation.region_graph import RegionGraph

if TYPE_CHECKING:
    from gpushift.ops.region_merge import RegionForest

_PHOTO_COST = 23_000.0  # Of scale 1 in the reference photo. It was chosen on BSDS500, with the cost.
# Of scale 1 in one band, by axes. Noise alone stays below it, and a dim nucleus above.
_MEASUREMENT_COST = {1: 600.0, 2: 600.0, 3: 2000.0}
_BANDS_DISCOUNT = 3  # A level is a mean over the bands, and most edges show in only some of them.
_FRACTION_PER_ROUND = 0.25  # Of the borders. With more there are fewer rounds, and a less exact order.
_MIN_WARD_SIZE = 0.5  # That of two single pixels, so as `min_area` it discounts nothing.
_MEAN_AREA_PER_MIN_AREA = 30  # With `n_regions`, a speck this far below the mean area should not be one.


def merge_fragments(
    graph: RegionGraph, params: SegmentParams, options: SegmentOptions
) -> tuple[np.ndarray, Callable[[], MergeTree]]:
    """Each fragment's region, largest first, and a function that merges on and gives the whole tree.

    Borders are removed cheapest first, up to a cost that `scale` sets or else down to `n_regions`. So are
    those of regions below `min_size`. It overwrites the graph's borders.
    """
    forest, unit = build_forest(graph, params, options), _choose_unit_cost(params, options)
    if options.n_regions is None:
        _merge_in_rounds(forest, max_cost=unit * options.scale)
        _merge_in_rounds(forest, smaller_than=params.min_size)
    else:
        _merge_in_rounds(forest, smaller_than=params.min_size)
        _merge_in_rounds(forest, min_count=options.n_regions)
    tree = MergeTree(graph.sums[0].copy(), *forest.list_merges(), unit)
    floor = tree.levels.max(initial=0) if options.n_regions else min(unit * options.scale, 1e38)
    forest.restart(forest.params._replace(min_area=_MIN_WARD_SIZE, max_area=math.inf))
    return tree.join(slice(None)), partial(_finish_tree, forest, tree, np.float32(floor))


def grow_markers(
    graph: RegionGraph, params: SegmentParams, options: SegmentOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Each fragment's region, or -1 if no marker reaches it, and each region's marker.

    Borders are removed cheapest first, except those between different markers.
    """
    assert graph.markers is not None
    forest, areas = build_forest(graph, params, options), graph.sums[0]
    _merge_in_rounds(forest, keeps_markers_apart=True)
    components = MergeTree(areas, *forest.list_merges(), 1.0).join(slice(None))
    marked = np.flatnonzero(graph.markers)
    values, groups = np.unique(graph.markers[marked], return_inverse=True)
    group_of_component = np.full(forest.count, -1)
    group_of_component[components[marked]] = groups
    regions, markers = number_by_area(group_of_component[components], areas), np.empty_like(values)
    markers[regions[marked]] = graph.markers[marked]
    return regions, markers


def build_forest(graph: RegionGraph, params: SegmentParams, options: SegmentOptions) -> "RegionForest":
    """A region for each fragment, with its sums converted from fixed point to levels."""
    (area, edge_strength, texture), level = graph.sums[:3], params.quantizer.steps_per_level
    colors = weight_colors(graph.sums[3:], params.quantizer) / (COLOR_GAIN * level)
    sums = tabulate_regions(
        area, edge_strength / STRENGTH_GAIN, texture / (GRADIENT_GAIN * level), colors, graph.borders
    )
    min_area, max_area = _MIN_WARD_SIZE, math.inf
    if options.n_regions is not None:
        mean_area = float(area.sum()) / options.n_regions
        min_area = mean_area / _MEAN_AREA_PER_MIN_AREA
        max_area = mean_area / min(params.grid_weight, 1) if params.grid_weight else math.inf
    strength_scale = 1 / (2 * STRENGTH_GAIN)  # A link adds the strengths of both its pixels.
    model = PHOTO if params.is_photo else VOLUME if params.axes == 3 else MEASUREMENT
    cost = MergeCostParams(strength_scale, 1 / (LINK_GAIN * level), min_area, max_area, model)
    markers = np.zeros(len(area), np.int32) if graph.markers is None else graph.markers.copy()
    return make_forest(sums, graph.borders, markers, cost, params.min_size)


def _choose_unit_cost(params: SegmentParams, options: SegmentOptions) -> float:
    if params.is_photo:
        return _PHOTO_COST * compute_extent_factor(options.shape) ** PHOTO_SIZE_EXPONENT
    discount = _BANDS_DISCOUNT if params.quantizer.channels > 1 else 1
    gain = params.quantizer.chroma_gain  # It is in every contrast.
    return _MEASUREMENT_COST[params.axes] * gain / discount


def _finish_tree(forest: "RegionForest", start: MergeTree, floor: np.float32) -> MergeTree:
    """Later merges lie at or above the `floor`, so that the first cut is one of the tree's."""
    _merge_in_rounds(forest)
    edges, levels = forest.list_merges()
    levels[len(start.levels) :] = np.maximum(levels[len(start.levels) :], floor)
    return start._replace(edges=edges, levels=levels)


def _merge_in_rounds(
    forest: "RegionForest",
    *,
    max_cost: float = math.inf,
    smaller_than: int | None = None,
    min_count: int = 1,
    keeps_markers_apart: bool = False,
) -> None:
    """A priority queue would update all of a large region's borders at each of its merges."""
    max_key = make_cost_key(max_cost)
    while forest.count > min_count:
        keys = forest.compute_cost_keys()
        if keeps_markers_apart:
            keys = keys[forest.find_removable()]
        quota = int(len(keys) * _FRACTION_PER_ROUND) + 1
        if smaller_than is not None:
            keys = keys[forest.find_smaller_areas() < smaller_than]
        if quota < len(keys):
            keys.partition(quota)
        keys = keys[:quota]
        keys.sort()
        keys = keys[: keys.searchsorted(max_key)]
        if not len(keys):
            return
        forest.merge(keys, forest.count - min_count)
