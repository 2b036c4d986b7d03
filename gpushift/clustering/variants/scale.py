"""The scale of the inliers among residuals that may be mostly outliers."""

import math

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import sum_cells
from gpushift.clustering.inputs import parse_points
from gpushift.clustering.metrics import MAX_RADIUS, MetricSpace, prepare_source
from gpushift.clustering.modes import GAUSSIAN
from gpushift.core.points import weights_or_ones
from gpushift.core.source import PointSource, numeric_context
from gpushift.ops.mean_shift import ShiftParams, shift_to_convergence
from gpushift.ops.spatial_index import SpatialIndex, build_index

# The first bandwidth is this many times this quantile of the absolute residuals of a sample.
_FIRST_BANDWIDTH, _FIRST_QUANTILE, _SAMPLE_ROWS = 0.6, 0.2, 1_000
# Later ones are this many times the scale, and at least this many times the gap between values.
_BANDWIDTH_PER_SCALE, _BANDWIDTH_PER_GAP = 0.4, 0.6
_ENOUGH_POINTS, _MAX_WIDENING = 2_000, 3  # Fewer points get a wider kernel, or chance would make valleys.
_MAX_ROUNDS, _SCALE_TOLERANCE, _PEAK_TOLERANCE = 40, 0.02, 0.01
_BINS_PER_BANDWIDTH, _MIN_BINS_PER_BANDWIDTH = 16, 4
# The density is probed at even steps on each side of the peak.
_PROBES, _PROBES_PER_BANDWIDTH = 160, 4
_TAP_RADIUS = int(GAUSSIAN.cutoff) * _PROBES_PER_BANDWIDTH
_TAP_OFFSETS = np.arange(-_TAP_RADIUS, _TAP_RADIUS + 1) / _PROBES_PER_BANDWIDTH
_TAPS = GAUSSIAN.shift_weight(_TAP_OFFSETS**2)
# Heights are fractions of the peak's. A valley is where the mean shift toward the peak has fallen to a
# fraction of its maximum, below a height; or has turned away, below another; or the height is out of range.
_LEVEL_SHIFT, _LEVEL_HEIGHT, _TURN_HEIGHT, _HEIGHT_RANGE = 0.25, 0.6, 0.85, (1e-6, 1.5)
# The floor runs on to this multiple of the valley's distance, while its height is between these lines
# (slope, intercept) in the valley's height. The kernel feels a change this many bandwidths ahead.
_MAX_FLOOR_LENGTH, _FLOOR_BELOW, _FLOOR_ABOVE, _FLOOR_MARGIN = 2.5, (0.5, -0.05), (1.5, 0.15), 2
_MAX_EM_STEPS, _EM_TOLERANCE, _FIRST_INLIER_FRACTION = 200, 1e-3, 0.7
_MAX_EXPONENT = 600  # Its exponential fits float64.


@entry_point
def robust_scale(residuals: Array, *, weights: Array | None = None) -> float:
    """The standard deviation of the inliers, even where most residuals are outliers.

    This is the two-step estimator of Wang and Suter (2004). Mean shift from zero finds the peak of the
    residuals' density, and the valley on each side bounds the inliers. A Gaussian is then fitted
    between the valleys, above the level floor that outliers leave there.

    Parameters
    ----------
    residuals : array_like of shape (n,)
        Signed or absolute, on any device.
    weights : array_like of shape (n,), optional
        0 or more.

    Returns
    -------
    float
        0 if the residuals are all the same.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> rng = np.random.default_rng(0)
    >>> residuals = np.r_[rng.normal(0, 2, 3000), rng.uniform(-100, 100, 7000)]
    >>> round(gs.robust_scale(residuals), 1)
    2.0
    """
    given = parse_points(residuals, weights, images=False, name="residuals").source
    if given.dimensions != 1:
        raise ValueError(f"residuals must have shape (n,), not {tuple(given.points.shape)}")
    with numeric_context():
        source, space = prepare_source(given)
        space = MetricSpace("euclidean", 1, unit=space.unit)  # The search starts at zero, so that must stay.
        values = space.embed_source(source)
        quantile, gap, is_absolute = _describe_sample(*values.sample(_SAMPLE_ROWS))
        if not gap:
            return 0.0
        bandwidth = min(max(_FIRST_BANDWIDTH * quantile * _widening(values.count), gap), MAX_RADIUS)
        peak, scale, side = 0.0, math.inf, math.inf
        for _ in range(_MAX_ROUNDS):
            if side > bandwidth / _MIN_BINS_PER_BANDWIDTH:
                side = bandwidth / _BINS_PER_BANDWIDTH
                histogram = _build_histogram(values, side, is_absolute)
            params = ShiftParams(GAUSSIAN, bandwidth, _PEAK_TOLERANCE)
            peak = float(shift_to_convergence(np.full((1, 1), peak), histogram, params).positions[0, 0])
            offsets, masses = histogram.points[:, 0] - peak, np.asarray(histogram.weights)
            below, above = _find_valleys(offsets / bandwidth, masses) * bandwidth
            inside, previous = (offsets >= -below) & (offsets <= above), scale
            guess = scale if scale < math.inf else bandwidth
            scale, inliers = _fit_gaussian(offsets[inside], masses[inside], below, above, guess, side)
            bandwidth = scale * _BANDWIDTH_PER_SCALE * _widening(values.count * inliers)
            bandwidth = max(bandwidth, _BANDWIDTH_PER_GAP * gap)
            if abs(scale - previous) <= _SCALE_TOLERANCE * scale:
                break
    return scale * space.unit


def _build_histogram(values: PointSource, side: float, mirror: bool) -> SpatialIndex:
    """The bins' centroids, with weights that sum to 1, on the host."""
    sums = to_host(sum_cells(values, side).sums).astype(float)  # synchronize
    if mirror:
        sums = np.concatenate([sums, sums * [-1, 1]])
    return build_index(sums[:, :1] / sums[:, 1:], sums[:, 1] / sums[:, 1].sum(), n_queries=1)


def _widening(count: float) -> float:
    return min(max((_ENOUGH_POINTS / count) ** (1 / 4), 1), _MAX_WIDENING)


def _describe_sample(values: Array, weights: Array | None) -> tuple[float, float, bool]:
    """A low quantile of |residual|, the median gap between values, and whether they look absolute."""
    host, masses = to_host(values)[:, 0], to_host(weights_or_ones(weights, values))  # synchronize
    order = np.argsort(abs(host))
    running = np.cumsum(masses[order])
    size = float(abs(host[order[np.searchsorted(running, _FIRST_QUANTILE * running[-1])]]))
    gaps = np.diff(np.unique(host))
    return (
        size,
        float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 0.0,
        bool(0 <= host.min() <= size / 2),
    )


def _find_valleys(offsets: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """How many bandwidths below and above the peak the valleys' floors extend."""
    reach = _PROBES + _TAP_RADIUS
    at = np.clip(offsets * _PROBES_PER_BANDWIDTH + reach + 1, 0, 2 * reach + 2)
    cells = at.astype(int)
    upper_counts = np.bincount(cells + 1, masses * (at - cells), 2 * reach + 4)
    counts = (np.bincount(cells, masses * (cells + 1 - at), 2 * reach + 4) + upper_counts)[1:-2]
    density, moments = (np.correlate(counts, taps) for taps in (_TAPS, _TAPS * _TAP_OFFSETS))
    shifts, heights = moments / np.maximum(density, 1e-30), density / density[_PROBES]
    ends = [_find_floor_end(-side * shifts[_PROBES::side], heights[_PROBES::side]) for side in (-1, 1)]
    return np.array(ends) / _PROBES_PER_BANDWIDTH


def _find_floor_end(shifts: np.ndarray, heights: np.ndarray) -> int:
    """The last probe of the level floor beyond the first valley. `shifts` are toward the peak."""
    level = (shifts <= _LEVEL_SHIFT * np.maximum.accumulate(shifts)) & (heights < _LEVEL_HEIGHT)
    turns = (shifts < 0) & (heights < _TURN_HEIGHT)  # Toward another peak close by.
    is_extreme = (heights < _HEIGHT_RANGE[0]) | (heights > _HEIGHT_RANGE[1])
    valley = int(np.argmax(np.append((level | turns | is_extreme)[:-1], True)))
    floor = heights[valley : int(_MAX_FLOOR_LENGTH * valley) + 1]
    ends = (floor > np.polyval(_FLOOR_ABOVE, floor[0])) | (floor < np.polyval(_FLOOR_BELOW, floor[0]))
    return valley + (
        max(int(np.argmax(ends)) - _FLOOR_MARGIN * _PROBES_PER_BANDWIDTH, 0) if ends.any() else len(floor) - 1
    )


def _fit_gaussian(
    offsets: np.ndarray, masses: np.ndarray, below: float, above: float, scale: float, min_scale: float
) -> tuple[float, float]:
    """A Gaussian's deviation and mass, over a uniform floor on each side, by expectation-maximization."""
    right, powers = offsets > 0, np.stack([offsets <= 0, offsets > 0, offsets, offsets**2]) * masses
    left_total, right_total = powers[:2].sum(axis=1).tolist()
    total = left_total + right_total
    center = 0.0
    inliers = _FIRST_INLIER_FRACTION * total
    floors = ((1 - _FIRST_INLIER_FRACTION) * total / (below + above),) * 2
    for _ in range(_MAX_EM_STEPS):
        odds = np.exp(np.minimum(((offsets - center) / scale) ** 2 / 2, _MAX_EXPONENT))
        odds *= np.where(right, floors[1], floors[0]) * (scale * math.sqrt(2 * math.pi) / inliers)
        on_left, on_right, first, second = (powers @ (1 / (1 + odds))).tolist()
        floors = max(left_total - on_left, 0) / below, max(right_total - on_right, 0) / above
        inliers = on_left + on_right
        center, previous = first / inliers, scale
        scale = math.sqrt(max(second / inliers - center**2, min_scale**2))
        if abs(scale - previous) < _EM_TOLERANCE * scale:
            break
    return scale, inliers
