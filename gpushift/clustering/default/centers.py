"""Each cluster's center and width."""

import math

from gpushift.backend.arrays import arange, cast, namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.default.anchors import Anchors, find_anchors
from gpushift.clustering.default.merging import Clusters
from gpushift.clustering.groups import sum_by_group
from gpushift.ops.knn_graph import DensityGraph
from gpushift.ops.spatial_index import project_to_manifold, squared_norms

# A flat window that suits a Gaussian cluster is about this × e^(1/D) geometric mean distances from its peak.
_WINDOW_FACTOR = 1.2
_MIN_DISTANCE = 0.15  # Of that to the nearest anchor: the least that counts, so that copies get a width too.
_STEP_WIDTHS = (1, 1 / 2, 1 / 4)  # Of the Gaussian in each step, in windows.
_MAX_RADII_FROM_DATA = 2  # Of the peak's neighborhood.


def locate_centers(anchors: Anchors, clusters: Clusters, graph: DensityGraph) -> tuple[Array, Array, Array]:
    """Each cluster's center, the radius of a flat window that suits it, and its weight.

    The highest point is a noisy estimate of a mode, so it takes a few steps of mean shift over its own
    cluster. It stays where it was if those lead off the cluster, as they do into the middle of a ring.
    """
    index, weights, labels = anchors.places, anchors.weights, clusters.of_point
    xp, count, points = namespace(weights), clusters.peaks.shape[0], cast(index.points, weights.dtype)
    centers = peaks = take_rows(points, clusters.peaks)
    squared = squared_norms(points - take_rows(peaks, labels), index.curvature)
    logs = xp.log(xp.maximum(squared, (_MIN_DISTANCE * cast(graph.distances[:, 1], weights.dtype)) ** 2))
    masses = sum_by_group(labels, count, weights)
    windows = xp.exp(sum_by_group(labels, count, weights * logs) / (2 * masses))
    windows = windows * (_WINDOW_FACTOR * math.exp(1 / graph.dimension))
    precisions = take_rows(windows, labels) ** -2
    rows = xp.concat([points, xp.ones_like(points[:, :1])], axis=1)
    for step, width in enumerate(_STEP_WIDTHS):
        if step:
            squared = squared_norms(points - take_rows(centers, labels), index.curvature)
        pulls = weights * xp.exp(squared * precisions * (-0.5 / width**2))
        sums = sum_by_group(labels, count, rows * pulls[:, None])
        centers = sums[:, :-1] / (sums[:, -1:] + float(xp.finfo(sums.dtype).smallest_normal))
        if index.curvature < 0 or step == len(_STEP_WIDTHS) - 1:  # Inside a sphere, distances still serve.
            centers = project_to_manifold(centers, index.curvature, peaks)
    nearest, squared = find_anchors(centers, index, 1)
    is_inside = take_rows(labels, nearest[:, 0]) == arange(count, labels)
    is_inside &= cast(xp.sqrt(squared[:, 0]), xp.float32) <= _MAX_RADII_FROM_DATA * take_rows(
        graph.radii, clusters.peaks
    )
    return xp.where(is_inside[:, None], centers, peaks), windows, masses
