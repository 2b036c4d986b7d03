"""The oversegmentation into small connected fragments, and its region adjacency graph.

No fragment crosses the boundary of a cell, so a tile made of whole cells has the whole image's fragments.
"""

from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import empty, namespace, reshape, to_host
from gpushift.backend.libraries import Array
from gpushift.ops.components import label_components
from gpushift.ops.labels import number_roots
from gpushift.ops.region_sums import KEY, sum_borders, sum_regions
from gpushift.segmentation.features import PixelFeatures, compute_features
from gpushift.segmentation.markers import split_at_markers
from gpushift.segmentation.params import SegmentParams


class RegionGraph(NamedTuple):
    """Fragments in the order of their first pixels, and their borders, on the host.

    All sums are integers, so they do not depend on how the image was divided among threads or tiles.
    """

    sums: np.ndarray  # (3 + channels, fragments): area, edge strength, texture, quantized colors
    borders: np.ndarray  # As `sum_borders` gives them, but sorted, so that ties fall alike on every device.
    markers: np.ndarray | None  # int32: each fragment's, or 0.


class Fragments(NamedTuple):
    """The oversegmentation of a block, on its device."""

    features: PixelFeatures
    labels: Array  # int32 (z, y, x): from 0 in the graph's order, and -1 for pixels that are left out
    first_pixels: Array  # Each fragment's, as a flat index.
    graph: RegionGraph


def find_fragments(
    quantized: Array,
    present: Array | None,
    params: SegmentParams,
    origin: tuple[int, ...],
    kept: Array | None,
    markers: Array | None = None,
) -> Fragments:
    """For a block at `origin`. Only `kept` pixels are labeled: those that are present, and not in a halo."""
    features = compute_features(quantized, present, params, origin)
    labeling = params.labeling._replace(origin=origin)
    roots = label_components(features.weights, labeling)
    roots = roots if markers is None else split_at_markers(roots, markers, labeling, params.axes)
    labels, first = number_roots(roots, kept)
    own = (
        None if markers is None else to_host(namespace(first).take(reshape(markers, (-1,)), first))
    )  # synchronize
    return Fragments(
        features, labels, first, RegionGraph(*_sum_fragments(labels, first.shape[0], features), own)
    )


def sort_borders(borders: Array) -> Array:
    xp = namespace(borders)
    return xp.take(borders, xp.argsort(borders[:, KEY], stable=False), axis=0)


def _sum_fragments(labels: Array, count: int, features: PixelFeatures) -> tuple[np.ndarray, np.ndarray]:
    planes = empty((2 + features.quantized.shape[0], *labels.shape), namespace(labels).int32, labels)
    planes[0, ...], planes[1, ...], planes[2:, ...] = (
        features.edge_strength,
        features.texture,
        features.quantized,
    )
    sums = sum_regions(labels, planes, count)
    del planes
    borders = sort_borders(sum_borders(labels, features.edge_strength, features.weights, count))
    return to_host(sums).astype(float, copy=False), to_host(borders)  # synchronize
