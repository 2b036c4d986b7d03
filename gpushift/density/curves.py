"""Points along curves or surfaces, such as GPS tracks.

The squared error is least for a kernel as narrow as the curve is thick, which breaks the curve into beads.
What can be estimated is the density along it, and that needs a kernel that holds many points.
"""

import numpy as np

from gpushift.density.survey import Survey

_PLACES = 32
_LEAST_NEIGHBOURS = 10
# A neighbourhood's least standard deviation over its greatest. From a curve to a band, widening fades out.
_CURVE, _BAND = 0.06, 0.15


def widened_for_curves(widths: np.ndarray, survey: Survey) -> np.ndarray:
    """These bandwidths, scaled up to the length of a neighbourhood if most neighbourhoods are thin."""
    count = min(len(survey.rows), round(survey.size))
    # The share of the points under a kernel falls as it does in one dimension.
    neighbours = round(count * survey.size**-0.2 / 4)
    if neighbours < _LEAST_NEIGHBOURS:
        return widths
    running = survey.weights.cumsum()
    rows = survey.rows[np.searchsorted(running, (np.arange(count) + 0.5) * (running[-1] / count))]
    places = rows[np.random.default_rng(0).permutation(count)[:_PLACES]]
    squared = sum(
        np.square(axis - at[:, None])
        for axis, at in zip((rows / widths).T.copy(), (places / widths).T, strict=True)
    )
    offsets = (rows[np.argpartition(squared, neighbours)[:, :neighbours]] - places[:, None]) / widths
    distances = np.linalg.norm(offsets, axis=2)
    offsets, distances = np.take_along_axis(offsets, distances.argsort()[..., None], 1), np.sort(distances)
    factor = 1.0
    while neighbours >= _LEAST_NEIGHBOURS:  # A tangle of curves is thin only at smaller scales.
        some = offsets[:, :neighbours]
        deviations = np.linalg.svd(some - some.mean(axis=1, keepdims=True), compute_uv=False)
        # Two clusters also lie on a line, but do not fill it.
        inner, outer = distances[:, neighbours // 3], distances[:, neighbours - 1]
        is_filled = (inner > 0.15 * outer) & (inner < 0.7 * outer)
        thickness = np.median(np.where(is_filled, deviations[:, -1] / (deviations[:, 0] + 1e-300), 1))
        length = np.median(deviations[:, 0]) / np.sqrt(neighbours)
        factor = max(factor, length * np.interp(thickness, [_CURVE, _BAND], [1, 0]))
        neighbours = neighbours * 2 // 3
    return widths * factor
