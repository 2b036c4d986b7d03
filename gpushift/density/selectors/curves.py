"""Points along curves or surfaces, such as GPS tracks.

The squared error is least for a kernel as narrow as the curve is thick, which gives a mode at each point.
What can be estimated is the density along it, and that needs a kernel that holds many points.
"""

import numpy as np

from gpushift.density.subsample import Subsample

_PROBES = 32  # Neighborhoods that are measured.
_MIN_NEIGHBORS = 10  # For a usable covariance.
_NEIGHBOR_FRACTION = 1 / 4  # Of n^(4/5), the rate at which a kernel's points grow in one dimension.
# On a line or a plane, the nearest third of the neighbors reach between these fractions of the radius.
_MIN_INNER_RADIUS, _MAX_INNER_RADIUS = 0.15, 0.7
# A neighborhood's least standard deviation over its greatest. From a curve to a band, widening fades out.
_CURVE_THICKNESS, _BAND_THICKNESS = 0.06, 0.15


def widen_for_curves(widths: np.ndarray, subsample: Subsample) -> np.ndarray:
    """These bandwidths, scaled up to the length of a neighborhood if most neighborhoods are thin."""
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
