"""Bandwidths that are too narrow for the points' neighborhoods.

The least squared error is decided where the density is highest. Elsewhere each point may then stand alone.
"""

import numpy as np

from gpushift.density.selectors.criteria import normal_reference
from gpushift.density.subsample import Subsample

_PROBES = 32  # Neighborhoods that are measured.
_MIN_NEIGHBORS = 10  # For a usable covariance.
_NEIGHBOR_FRACTION = 1 / 4  # Of n^(4/5), the rate at which a kernel's points grow in one dimension.
# On a line or a plane, the nearest third of the neighbors reach between these fractions of the radius.
_MIN_INNER_RADIUS, _MAX_INNER_RADIUS = 0.15, 0.7
# A neighborhood's least standard deviation over its greatest. From a curve to a band, widening fades out.
_CURVE_THICKNESS, _BAND_THICKNESS = 0.06, 0.15
# This fraction of the points must have so many neighbors within so many bandwidths.
_COVERED_FRACTION, _SPARSE_NEIGHBORS, _SPARSE_REACH = 0.95, 5, 2.0
_SPARSE_PROBES = 256
_MAX_SPARSE_WIDTH = 0.5  # Of the normal reference. From there on, the squared error has seen the tails.


def widen_for_sparse_points(widths: np.ndarray, subsample: Subsample) -> np.ndarray:
    """These bandwidths, scaled up until the 95% region is no longer made of single points' kernels."""
    size, dimensions = subsample.effective_size, len(widths)
    spread = np.where(subsample.deviation > 0, subsample.deviation, widths)
    limit = (
        _MAX_SPARSE_WIDTH * normal_reference(size, dimensions) * np.prod(spread / widths) ** (1 / dimensions)
    )
    if limit <= 1:
        return widths
    # Points in one cell are within reach of each other, so few cells leave room for few sparse points.
    cells = np.ptp(subsample.inliers.rows, axis=0) / widths * (dimensions**0.5 / _SPARSE_REACH) + 1
    if _SPARSE_NEIGHBORS * cells.prod() < (1 - _COVERED_FRACTION) * size:
        return widths
    from scipy.spatial import KDTree

    rows = subsample.inliers.draw_rows(len(subsample.rows)) / widths
    if len(rows) <= _SPARSE_NEIGHBORS:
        return widths
    tree = KDTree(rows, 32, balanced_tree=False, compact_nodes=False)
    distances = np.sort(tree.query(rows[:_SPARSE_PROBES], [_SPARSE_NEIGHBORS + 1])[0][:, 0])
    # In all the data, the neighbors are nearer than in the subsample.
    reach = distances[int(_COVERED_FRACTION * len(distances))] * (len(rows) / size) ** (1 / dimensions)
    return widths * min(max(reach / _SPARSE_REACH, 1), limit)


def widen_for_curves(widths: np.ndarray, subsample: Subsample) -> np.ndarray:
    """These bandwidths, scaled up to the length of a neighborhood if most neighborhoods are thin.

    Along a curve, such as a GPS track, the squared error is least for a kernel as narrow as the curve is
    thick. What can be estimated is the density along it, and that needs a kernel that holds many points.
    """
    count = min(len(subsample.rows), round(subsample.effective_size))
    neighbors = round(count * subsample.effective_size ** (-1 / 5) * _NEIGHBOR_FRACTION)
    if neighbors < _MIN_NEIGHBORS:
        return widths
    running = subsample.weights.cumsum()
    picks = np.searchsorted(running, (np.arange(count) + 0.5) * (running[-1] / count))
    rows = subsample.rows.take(picks, axis=0) / widths
    probes = rows[np.random.default_rng(0).permutation(count)[:_PROBES]]
    squared = sum(np.square(axis - at[:, None]) for axis, at in zip(rows.T.copy(), probes.T, strict=True))
    nearest = np.argpartition(squared, neighbors)[:, :neighbors]
    distances = np.sqrt(np.take_along_axis(squared, nearest, 1))
    offsets = rows.take(np.take_along_axis(nearest, distances.argsort(), 1), axis=0) - probes[:, None]
    distances.sort()

    sizes = [neighbors]  # Curves that cross are thin only at smaller scales.
    while (fewer := sizes[-1] * 2 // 3) >= _MIN_NEIGHBORS:
        sizes.append(fewer)
    counts = np.array(sizes)
    means = offsets.cumsum(axis=1)[:, counts - 1] / counts[:, None]
    products = np.stack([offsets[:, :size].mT @ offsets[:, :size] / size for size in sizes], axis=1)
    variances = np.linalg.eigvalsh(products - means[..., None] * means[..., None, :])
    deviations = np.sqrt(np.maximum(variances, 0))
    # Two clusters also lie on a line, but do not fill it.
    inner, outer = distances[:, counts // 3], distances[:, counts - 1]
    is_filled = (inner > _MIN_INNER_RADIUS * outer) & (inner < _MAX_INNER_RADIUS * outer)
    ratios = np.where(is_filled, deviations[..., 0] / (deviations[..., -1] + 1e-300), 1)
    thickness, length = np.median([ratios, deviations[..., -1]], axis=1)
    return widths * max(1.0, *length * np.interp(thickness, [_CURVE_THICKNESS, _BAND_THICKNESS], [1, 0]))
