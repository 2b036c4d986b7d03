"""The basins of the height's modes, and which of them are objects."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, namespace, reshape, to_host
from gpushift.backend.libraries import Array
from gpushift.ops.labels import number_roots
from gpushift.ops.morphology import find_basins
from gpushift.ops.persistence import build_merge_tree, merge_modes
from gpushift.ops.region_sums import KEY, find_saddles, sum_regions, unpack_keys
from gpushift.ops.voxels import WHOLE
from gpushift.segmentation.hierarchy import number_by_area
from gpushift.segmentation.objects.height import HeightParams

_MIN_PERSISTENCE = 0.035  # In log height: a mode must stand 3.5% above its saddle.
_MIN_SIZE_FRACTION = 1 / 8  # Of the typical object. A smaller part joins a neighbor, or is dropped.
_MIN_SIGNIFICANCE = 8.0  # An object's mean contrast times the root of its area, in units of the noise,
_MIN_SIGNIFICANCE_FRACTION = 0.125  # and as a fraction of the typical object's, which leaves out debris.


class BasinGraph(NamedTuple):
    """Basins in the order of their modes' pixels, on the host."""

    peaks: np.ndarray  # The modes' heights.
    sums: np.ndarray  # (2, basins): area and contrast.
    saddles: np.ndarray  # As `find_saddles` gives them.


def build_basins(
    height: Array, contrast: Array, core: tuple[slice, ...] = WHOLE
) -> tuple[Array, Array, BasinGraph]:
    """Each pixel's basin or -1, the modes' flat indices, and the graph.

    A pixel of the foreground outside `core` counts as a mode. The sums are over `core` alone.
    """
    xp = namespace(height)
    labels, modes = number_roots(find_basins(height, core), height > 0)
    count = modes.shape[0]
    sums = sum_regions(labels[core], cast(contrast[core], xp.int32)[None, ...], count)
    parts = xp.take(reshape(height, (-1,)), modes), sums, find_saddles(labels, height, count)
    return labels, modes, BasinGraph(*map(to_host, parts))  # synchronize


def select_objects(graph: BasinGraph, params: HeightParams, noise: float) -> np.ndarray:
    """Each basin's object, largest first, or -1. Modes merge by persistence, and then by size."""
    (areas, contrasts), count = graph.sums, len(graph.peaks)
    saddles = graph.saddles[np.argsort(graph.saddles[:, KEY])]  # So that ties fall alike on every device.
    tree = build_merge_tree(graph.peaks, np.stack(unpack_keys(saddles[:, KEY]), axis=1), saddles[:, 1])
    modes = merge_modes(tree, tree.heights > tree.saddles * math.exp(_MIN_PERSISTENCE))
    modes = merge_modes(tree, np.bincount(modes, areas, count) > _MIN_SIZE_FRACTION * params.typical_size)

    area, contrast = (np.bincount(modes + 1, values, count + 1)[1:] for values in (areas, contrasts))
    found = np.flatnonzero(contrast > 0)
    is_object = np.zeros(count + 1, bool)
    if len(found):
        significance = contrast[found] / np.sqrt(area[found])
        median = np.quantile(significance, 0.5, weights=contrast[found], method="inverted_cdf")
        is_object[found] = significance > max(_MIN_SIGNIFICANCE * noise, _MIN_SIGNIFICANCE_FRACTION * median)
    return number_by_area(np.where(is_object[modes], modes, -1), areas)
