"""Points along curves or surfaces, such as GPS tracks.

The squared error is least for a kernel as narrow as the curve is thick, which breaks the curve into beads.
What can be estimated is the density along it, and that needs a kernel that holds many points.
"""

import numpy as np

from gpushift.density.survey import Survey

_PLACES = 32
_MIN_NEIGHBOURS = 10
# A neighbourhood's least standard deviation over its greatest. From a curve to a band, widening fades out.
_CURVE, _BAND = 0.06, 0.15


def widened_for_curves(widths: np.ndarray, survey: Survey) -> np.ndarray:
    """These bandwidths, scaled up to the length of a neighbourhood if most neighbourhoods are thin."""
    count = min(len(survey.rows), round(survey.size))
    # The share of the points under a kernel falls as it does in one dimension.
    neighbours = round(count * survey.size**-0.2 / 4)
    if neighbours < _MIN_NEIGHBOURS:
        return widths
    running = survey.weights.cumsum()
    picks = np.searchsorted(running, (np.arange(count) + 0.5) * (running[-1] / count))
    rows = survey.rows.take(picks, axis=0) / widths
    places = rows[np.random.default_rng(0).permutation(count)[:_PLACES]]
    squared = sum(np.square(axis - at[:, None]) for axis, at in zip(rows.T.copy(), places.T, strict=True))
    nearest = np.argpartition(squared, neighbours)[:, :neighbours]
    distances = np.sqrt(np.take_along_axis(squared, nearest, 1))
    offsets = rows.take(np.take_along_axis(nearest, distances.argsort(), 1), axis=0) - places[:, None]
    distances.sort()

    sizes = [neighbours]  # A tangle of curves is thin only at smaller scales.
    while (fewer := sizes[-1] * 2 // 3) >= _MIN_NEIGHBOURS:
        sizes.append(fewer)
    counts = np.array(sizes)
    means = offsets.cumsum(axis=1)[:, counts - 1] / counts[:, None]
    products = np.stack([offsets[:, :size].mT @ offsets[:, :size] / size for size in sizes], axis=1)
    variances = np.linalg.eigvalsh(products - means[..., None] * means[..., None, :])
    deviations = np.sqrt(np.maximum(variances, 0))
    # Two clusters also lie on a line, but do not fill it.
    inner, outer = distances[:, counts // 3], distances[:, counts - 1]
    is_filled = (inner > 0.15 * outer) & (inner < 0.7 * outer)
    ratios = np.where(is_filled, deviations[..., 0] / (deviations[..., -1] + 1e-300), 1)
    thickness, length = np.median([ratios, deviations[..., -1]], axis=1)
    return widths * max(1.0, *length * np.interp(thickness, [_CURVE, _BAND], [1, 0]))
