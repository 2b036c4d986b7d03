"""The local maxima of a density: seeds from the grid, a climb from each, and one survivor a hill."""

import itertools
import warnings
from collections.abc import Callable

import numpy as np

from gpushift.backend.arrays import detach, move_like, namespace, to_host
from gpushift.density.grid import COARSEST, Grid
from gpushift.density.mixture import Mixture
from gpushift.ops.mean_shift import ShiftParams, iterate_shifts, shift_to_convergence, window_sums
from gpushift.ops.spatial_index import build_index

LogDensity = Callable[[np.ndarray], np.ndarray]

_RIPPLE = 1e-6  # Relative differences below this come from cutting the kernel's tails or from rounding.
_BINNING_RIPPLE = 1e-3  # Evenly spaced points beat against the lattice.
_MIN_HEIGHT = 1e-7
_TAIL_HEIGHT = 0.1  # Below this share of the peak, a mode must stand out from the sampling noise,
_MIN_RISE = 2.0  # by this much in the root of the number of points under the kernel,
_HANDFUL = 20  # unless the points are so few that each matters.
PROBE = 1 / 16  # The finite differences' step, in widths of the kernel.
_MIN_RESOLUTION = 0.25
_MAX_STEPS = 500
_MAX_SEEDS = 512


def find_modes(
    mixture: Mixture,
    grid: Grid,
    values: np.ndarray | None,
    log: LogDensity,
    min_height: float | None,
    is_binned: bool,
) -> np.ndarray:
    """Modes of shape (k, d), highest first. Without `values`, the seeds are rows of the data."""
    least, count = max(min_height or 0.0, _MIN_HEIGHT), mixture.source.count
    wants_all = min_height is not None or count <= _HANDFUL
    if values is None:
        tops = _shifted(mixture)
    elif grid.resolution(mixture) < _MIN_RESOLUTION and count > _MAX_SEEDS:
        return _grid_peaks(values, grid, mixture, least)  # Each cell holds many modes, so it stands for them.
    else:
        seeds = _grid_peaks(values, grid, mixture, least / 4)
        # A maximum may lie between nodes: on a coarse grid, on a shoulder, or among a kernel's kinks.
        if count <= _MAX_SEEDS and (wants_all or grid.resolution(mixture) < COARSEST):
            seeds = np.r_[seeds, mixture.source.survey.rows]
        tops = _climbed(seeds, log, mixture)
    if not len(tops):
        return tops
    heights = log(tops)
    order = np.argsort(-heights, kind="stable")
    order = order[heights[order] >= heights.max() + np.log(least)]
    tops, heights = tops[order], heights[order]
    passes = _passes(tops, log, mixture)
    kept = passes < heights - (_BINNING_RIPPLE if is_binned else _RIPPLE)
    if not wants_all:
        unit = mixture.log_point_height
        # The root of a count has a standard error of at most 1/2, whatever the count.
        rise = np.exp((heights - unit) / 2) - np.exp((passes - unit) / 2)
        kept &= (rise > _MIN_RISE) | (heights > heights[0] + np.log(_TAIL_HEIGHT))
    return tops[kept]


def _grid_peaks(values: np.ndarray, grid: Grid, mixture: Mixture, min_height: float) -> np.ndarray:
    from scipy import ndimage

    borders = ["wrap" if name == "periodic" else "nearest" for name in mixture.domain.boundaries]
    distinct = values[tuple(slice(-1 if border == "wrap" else None) for border in borders)]
    around = ndimage.maximum_filter(distinct, 3, mode=borders)
    # A plateau is one patch of nodes that are as high as their neighbours but for ripples.
    is_level = (distinct >= around * (1 - _RIPPLE)) & (distinct > distinct.max() * min_height)
    patches = ndimage.label(is_level, np.ones((3,) * values.ndim))[0]
    nodes = np.nonzero(is_level & (distinct == around))
    first = np.unique(patches[nodes], return_index=True)[1]
    first = first[np.argsort(-distinct[nodes][first], kind="stable")]
    return grid.low + np.stack(nodes, axis=1)[first] * grid.step


def neighbourhood(dimensions: int) -> np.ndarray:
    """The offsets of a node and its neighbours. The node itself is in the middle."""
    return np.array(list(itertools.product((-1, 0, 1), repeat=dimensions)))


def step_uphill(stencil: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """For each row of log heights on the stencil, a short step towards the top of their quadratic."""
    dimensions = stencil.shape[1]
    rows, columns = np.triu_indices(dimensions)
    fit = np.linalg.pinv(np.c_[np.ones(len(stencil)), stencil, stencil[:, rows] * stencil[:, columns]])
    with np.errstate(invalid="ignore"):  # A compact kernel leaves places of no density.
        terms = np.nan_to_num(np.clip(heights - heights[:, len(stencil) // 2, None], -10, 10)) @ fit.T
    curvature = np.zeros((len(heights), dimensions, dimensions))
    curvature[:, rows, columns] = terms[:, 1 + dimensions :]
    bends, directions = np.linalg.eigh(curvature + curvature.swapaxes(1, 2))
    along = np.einsum("kij,ki->kj", directions, terms[:, 1 : 1 + dimensions]) / np.maximum(abs(bends), 1e-6)
    return np.einsum("kij,kj->ki", directions, np.clip(along, -1, 1))


def _climbed(points: np.ndarray, log: LogDensity, mixture: Mixture) -> np.ndarray:
    """Newton's method on the log density, with steps that are kept only if they go uphill."""
    dimensions, widths, domain = mixture.dimensions, mixture.widths, mixture.domain
    stencil, fractions = neighbourhood(dimensions) * PROBE, 0.5 ** np.arange(5)

    def heights_near(centres: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        near = domain.folded((centres[:, None] + offsets * widths).reshape(-1, dimensions))
        return near.reshape(len(centres), -1, dimensions), log(near).reshape(len(centres), -1)

    points, active = points.copy(), np.arange(len(points))
    for _ in range(_MAX_STEPS):
        if not active.size:
            return points
        heights = heights_near(points[active], stencil)[1]
        here = heights[:, len(stencil) // 2]
        move = step_uphill(stencil, heights)
        # The stencil is tried too: it finds the way off a saddle, and over a kernel's kinks.
        tries = np.concatenate(
            [move[:, None] * fractions[:, None], np.tile(stencil, (len(active), 1, 1))], axis=1
        )
        near, heights = heights_near(points[active], tries)
        best = (np.arange(len(active)), heights.argmax(axis=1))
        rises = heights[best] > here + 1e-10
        points[active[rises]] = near[best][rises]
        active = active[rises]
    warnings.warn(f"{active.size} modes did not converge in {_MAX_STEPS} steps", stacklevel=5)
    return points


def _shifted(mixture: Mixture) -> np.ndarray:
    """Mean shift from rows spread through the data, with the slope of any kernel as its weight."""
    rows, kernel, bandwidth = mixture.source.survey.rows, mixture.kernel, mixture.bandwidth
    seeds = move_like(rows[:: -(-len(rows) // _MAX_SEEDS)].copy(), mixture.source.like)
    xp, centre = namespace(seeds), mixture.centre(seeds)
    shares, inv_sq_factor = map(detach, mixture.terms(seeds))
    images = list(mixture.images_of(mixture.source.rows()[0]))
    cloud = build_index(
        detach(bandwidth.whiten(xp.concat(images) - centre)),
        xp.concat([shares * inv_sq_factor] * len(images)),
        scale=1.0,
        inv_sq_factor=None if mixture.factors is None else xp.concat([inv_sq_factor] * len(images)),
    )
    seeds, rule = detach(bandwidth.whiten(seeds - centre)), ShiftParams(kernel, 1.0, 1e-5, 4 * _MAX_STEPS)
    if kernel.shadow_of:
        climbed = shift_to_convergence(seeds, cloud, rule)
    else:
        climbed = iterate_shifts(seeds, lambda positions: window_sums(positions, cloud, rule), 0, rule)
    if unsettled := int(xp.count_nonzero(~climbed.converged)):  # synchronize
        warnings.warn(f"{unsettled} modes did not converge in {rule.max_steps} steps", stacklevel=5)
    return to_host(mixture.domain.folded(bandwidth.unwhiten(climbed.positions) + centre))


def _passes(tops: np.ndarray, log: LogDensity, mixture: Mixture) -> np.ndarray:
    """For tops in falling order, the log height of the best straight path to a higher one nearby."""
    from scipy.spatial import cKDTree

    domain = mixture.domain
    periods = np.where([name == "periodic" for name in domain.boundaries], domain.high - domain.low, 0.0)
    scaled, box = (tops - tops.min(axis=0)) / mixture.widths, periods / mixture.widths
    scaled = np.where(box > 0, scaled % np.where(box > 0, box, 1), scaled)
    passes = np.full(len(tops), -np.inf)
    repeats = cKDTree(scaled, boxsize=box).query_pairs(0.25, output_type="ndarray").max(axis=1)
    passes[repeats] = np.inf  # Many seeds reach the same top.
    distinct = np.flatnonzero(passes < 0)
    tree, lower, wanted = cKDTree(scaled[distinct], boxsize=box), distinct[1:], 6
    while lower.size:
        near = distinct[tree.query(scaled[lower], min(len(distinct), wanted))[1]]
        is_higher = near < lower[:, None]
        rows, columns = np.nonzero(is_higher & (is_higher.cumsum(axis=1) <= 5))
        starts = tops[lower[rows]]
        offsets = tops[near[rows, columns]] - starts
        offsets -= periods * np.round(offsets / np.where(periods > 0, periods, np.inf))
        # The first stop is close by, where a true mode must dip however far away the other is.
        first = np.minimum(1 / np.linalg.norm(offsets / mixture.widths, axis=1), 0.025)
        fractions = np.c_[first, np.tile(np.linspace(0.05, 0.95, 15), (len(rows), 1))]
        path = domain.folded(
            (starts[:, None] + fractions[..., None] * offsets[:, None]).reshape(-1, len(box))
        )
        np.maximum.at(passes, lower[rows], log(path).reshape(fractions.shape).min(axis=1))
        lower, wanted = lower[~is_higher.any(axis=1)], 4 * wanted
    return passes
