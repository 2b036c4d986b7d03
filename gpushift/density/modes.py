"""The local maxima of a density: seeds from the grid, an ascent from each, and a test against saddles."""

import itertools
import warnings
from collections.abc import Callable

import numpy as np

from gpushift.backend.arrays import detach, move_like, namespace, to_host
from gpushift.density.grid import MIN_RESOLUTION, Grid
from gpushift.density.mixture import Mixture
from gpushift.ops.mean_shift import ShiftParams, iterate_shifts, portable, shift_to_convergence
from gpushift.ops.spatial_index import build_index

LogDensity = Callable[[np.ndarray], np.ndarray]

_RIPPLE = 1e-6  # Relative differences below this come from cutting the kernel's tails or from rounding.
_BINNING_RIPPLE = 1e-3  # Evenly spaced points beat against the lattice.
_MIN_HEIGHT = 1e-7  # Of the highest mode. Lower ones lie where kernels are cut off.
_SEED_HEIGHT_FRACTION = 1 / 4  # A node may be this much lower than the mode beside it.
_TAIL_HEIGHT = 0.1  # Below this fraction of the peak, a mode must stand out from the sampling noise,
_MIN_RISE = 2.0  # by this much in the root of the number of points under the kernel,
_FEW_POINTS = 20  # unless the points are so few that each matters.
_MIN_ASCENT_RESOLUTION = 0.25
_MAX_SEEDS = 512  # That are rows of the data.
# The ascent. Lengths are in widths of the kernel.
DIFFERENCE_STEP = 1 / 16
_MAX_STEPS, _MAX_SHIFT_STEPS = 500, 2000
_SHIFT_TOLERANCE = 1e-5
_STEP_HALVINGS = 5
_MIN_GAIN = 1e-10  # In the log density, for a step to count.
_MAX_LOG_DIFFERENCE, _MIN_CURVATURE = 10, 1e-6  # They keep a Newton step finite.
# The search for saddles.
_SAME_PEAK = 0.25
_HIGHER_PEAKS = 5  # The nearest, to which paths are tried.
_PATH_STOPS = np.linspace(0.05, 0.95, 15)


def find_modes(
    mixture: Mixture,
    grid: Grid,
    values: np.ndarray | None,
    logpdf: LogDensity,
    min_height: float | None,
    is_binned: bool,
) -> np.ndarray:
    """Modes of shape (k, d), highest first. Without `values`, the seeds are rows of the data."""
    lowest, count = max(min_height or 0.0, _MIN_HEIGHT), mixture.data.count
    wants_all = min_height is not None or count <= _FEW_POINTS
    if values is None:
        peaks = _ascend_by_mean_shift(mixture)
    elif grid.resolution(mixture) < _MIN_ASCENT_RESOLUTION and count > _MAX_SEEDS:
        return _find_grid_peaks(values, grid, mixture, lowest)  # Each cell holds many modes.
    else:
        seeds = _find_grid_peaks(values, grid, mixture, lowest * _SEED_HEIGHT_FRACTION)
        # A maximum may lie between nodes: on a coarse grid, on a shoulder, or among a kernel's kinks.
        if count <= _MAX_SEEDS and (wants_all or grid.resolution(mixture) < MIN_RESOLUTION):
            seeds = np.r_[seeds, mixture.data.subsample.rows]
        peaks = _ascend_by_newton(seeds, logpdf, mixture)
    if not len(peaks):
        return peaks
    heights = logpdf(peaks)
    order = np.argsort(-heights, kind="stable")
    order = order[heights[order] >= heights.max() + np.log(lowest)]
    peaks, heights = peaks[order], heights[order]
    saddles = _find_saddle_heights(peaks, logpdf, mixture)
    kept = saddles < heights - (_BINNING_RIPPLE if is_binned else _RIPPLE)
    if not wants_all:
        unit = mixture.log_point_height
        # The root of a count has a standard error of at most 1/2, whatever the count.
        rise = np.exp((heights - unit) / 2) - np.exp((saddles - unit) / 2)
        kept &= (rise > _MIN_RISE) | (heights > heights[0] + np.log(_TAIL_HEIGHT))
    return peaks[kept]


def _find_grid_peaks(values: np.ndarray, grid: Grid, mixture: Mixture, min_height: float) -> np.ndarray:
    from scipy import ndimage

    borders = ["wrap" if name == "periodic" else "nearest" for name in mixture.domain.conditions]
    distinct = values[tuple(slice(-1 if border == "wrap" else None) for border in borders)]
    around = ndimage.maximum_filter(distinct, 3, mode=borders)
    # A plateau is one patch of nodes that are as high as their neighbors but for ripples.
    is_level = (distinct >= around * (1 - _RIPPLE)) & (distinct > distinct.max() * min_height)
    patches = ndimage.label(is_level, np.ones((3,) * values.ndim))[0]
    nodes = np.nonzero(is_level & (distinct == around))
    first = np.unique(patches[nodes], return_index=True)[1]
    first = first[np.argsort(-distinct[nodes][first], kind="stable")]
    return grid.low + np.stack(nodes, axis=1)[first] * grid.step


def neighbor_offsets(dimensions: int) -> np.ndarray:
    """The offsets of a node and its neighbors. The node itself is in the middle."""
    return np.array(list(itertools.product((-1, 0, 1), repeat=dimensions)))


def newton_step(stencil: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """For each row of log heights on the stencil, a Newton step of at most 1 along each eigenvector."""
    dimensions = stencil.shape[1]
    rows, columns = np.triu_indices(dimensions)
    fit = np.linalg.pinv(np.c_[np.ones(len(stencil)), stencil, stencil[:, rows] * stencil[:, columns]])
    with np.errstate(invalid="ignore"):  # A compact kernel leaves places of no density.
        differences = heights - heights[:, len(stencil) // 2, None]
        terms = np.nan_to_num(np.clip(differences, -_MAX_LOG_DIFFERENCE, _MAX_LOG_DIFFERENCE)) @ fit.T
    hessian = np.zeros((len(heights), dimensions, dimensions))
    hessian[:, rows, columns] = terms[:, 1 + dimensions :]
    curvatures, directions = np.linalg.eigh(hessian + hessian.swapaxes(1, 2))
    along = np.einsum("kij,ki->kj", directions, terms[:, 1 : 1 + dimensions]) / np.maximum(
        abs(curvatures), _MIN_CURVATURE
    )
    return np.einsum("kij,kj->ki", directions, np.clip(along, -1, 1))


def _ascend_by_newton(points: np.ndarray, logpdf: LogDensity, mixture: Mixture) -> np.ndarray:
    """Newton's method on the log density, with steps that are kept only if they go uphill."""
    dimensions, widths, domain = mixture.dimensions, mixture.widths, mixture.domain
    stencil, fractions = neighbor_offsets(dimensions) * DIFFERENCE_STEP, 0.5 ** np.arange(_STEP_HALVINGS)

    def heights_near(centers: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        near = domain.map_inside((centers[:, None] + offsets * widths).reshape(-1, dimensions))
        return near.reshape(len(centers), -1, dimensions), logpdf(near).reshape(len(centers), -1)

    points, active = points.copy(), np.arange(len(points))
    for _ in range(_MAX_STEPS):
        if not active.size:
            return points
        heights = heights_near(points[active], stencil)[1]
        here = heights[:, len(stencil) // 2]
        move = newton_step(stencil, heights)
        # The stencil is tried too: it finds the way off a saddle, and over a kernel's kinks.
        tries = np.concatenate(
            [move[:, None] * fractions[:, None], np.tile(stencil, (len(active), 1, 1))], axis=1
        )
        near, heights = heights_near(points[active], tries)
        best = (np.arange(len(active)), heights.argmax(axis=1))
        rises = heights[best] > here + _MIN_GAIN
        points[active[rises]] = near[best][rises]
        active = active[rises]
    warnings.warn(f"{active.size} modes did not converge in {_MAX_STEPS} steps", stacklevel=5)
    return points


def _ascend_by_mean_shift(mixture: Mixture) -> np.ndarray:
    """Mean shift from rows spread through the data, with the slope of any kernel as its weight."""
    rows, kernel, bandwidth = mixture.data.subsample.rows, mixture.kernel, mixture.bandwidth
    seeds = move_like(rows[:: -(-len(rows) // _MAX_SEEDS)].copy(), mixture.data.like)
    xp, center = namespace(seeds), mixture.center(seeds)
    points, heights, inv_sq_factor = map(detach, mixture.gather_terms(seeds))
    images = list(mixture.iter_images(points))
    index = build_index(
        detach(bandwidth.whiten(xp.concat(images) - center)),
        xp.concat([heights * inv_sq_factor] * len(images)),
        scale=1.0,
        inv_sq_factor=None if mixture.factors is None else xp.concat([inv_sq_factor] * len(images)),
    )
    seeds = detach(bandwidth.whiten(seeds - center))
    params = ShiftParams(kernel, 1.0, _SHIFT_TOLERANCE, _MAX_SHIFT_STEPS)
    if kernel.shadow_of:
        ends = shift_to_convergence(seeds, index, params)
    else:  # Only array code has this kernel's slope.
        ends = iterate_shifts(
            seeds, lambda positions: portable.window_sums(positions, index, params), 0, params
        )
    if unconverged := int(xp.count_nonzero(~ends.converged)):  # synchronize
        warnings.warn(f"{unconverged} modes did not converge in {params.max_steps} steps", stacklevel=5)
    return to_host(mixture.domain.map_inside(bandwidth.unwhiten(ends.positions) + center))


def _find_saddle_heights(peaks: np.ndarray, logpdf: LogDensity, mixture: Mixture) -> np.ndarray:
    """For peaks in falling order, the least log density on the best straight path to a nearby higher one."""
    from scipy.spatial import KDTree

    domain = mixture.domain
    periods = np.where([name == "periodic" for name in domain.conditions], domain.high - domain.low, 0.0)
    scaled, box = (peaks - peaks.min(axis=0)) / mixture.widths, periods / mixture.widths
    scaled = np.where(box > 0, scaled % np.where(box > 0, box, 1), scaled)
    saddles = np.full(len(peaks), -np.inf)
    repeats = KDTree(scaled, boxsize=box).query_pairs(_SAME_PEAK, output_type="ndarray").max(axis=1)
    saddles[repeats] = np.inf  # Many seeds reach the same peak.
    distinct = np.flatnonzero(saddles < 0)
    tree, lower, wanted = KDTree(scaled[distinct], boxsize=box), distinct[1:], _HIGHER_PEAKS + 1
    while lower.size:
        near = distinct[tree.query(scaled[lower], min(len(distinct), wanted))[1]]
        is_higher = near < lower[:, None]
        rows, columns = np.nonzero(is_higher & (is_higher.cumsum(axis=1) <= _HIGHER_PEAKS))
        starts = peaks[lower[rows]]
        offsets = peaks[near[rows, columns]] - starts
        offsets -= periods * np.round(offsets / np.where(periods > 0, periods, np.inf))
        # The first stop is close by, where a true mode must dip however far away the other is.
        first = np.minimum(1 / np.linalg.norm(offsets / mixture.widths, axis=1), _PATH_STOPS[0] / 2)
        fractions = np.c_[first, np.tile(_PATH_STOPS, (len(rows), 1))]
        path = domain.map_inside(
            (starts[:, None] + fractions[..., None] * offsets[:, None]).reshape(-1, len(box))
        )
        np.maximum.at(saddles, lower[rows], logpdf(path).reshape(fractions.shape).min(axis=1))
        lower, wanted = lower[~is_higher.any(axis=1)], 4 * wanted
    return saddles
