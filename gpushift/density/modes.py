"""The local maxima of a density: seeds from the grid, a climb from each, and one survivor a hill."""

import itertools
import warnings
from collections.abc import Callable

import numpy as np

from gpushift.backend.arrays import detached, moved_like, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.density.grid import COARSEST, Grid
from gpushift.density.mixture import Mixture
from gpushift.ops.kernel_sum.portable import squared_distances
from gpushift.ops.shift.portable import Rule, iterate

LogDensity = Callable[[np.ndarray], np.ndarray]

_RIPPLE = 1e-6  # Relative differences below this come from cutting the kernel's tails or from rounding.
PROBE = 1 / 16  # The finite differences' step, in widths of the kernel.
_LEAST_RESOLUTION = 0.25
_MOST_STEPS = 500
_MOST_SEEDS = 512
_TILE = 1024


def find_modes(
    mixture: Mixture, grid: Grid, values: np.ndarray | None, log: LogDensity, min_height: float
) -> np.ndarray:
    """Modes of shape (k, d), highest first. Without `values`, the seeds are rows of the data."""
    if values is None:
        tops = _shifted(mixture)
    elif grid.resolution(mixture) < COARSEST and mixture.source.count <= _MOST_SEEDS:
        tops = _climbed(mixture.source.survey.rows, log, mixture)
    elif grid.resolution(mixture) < _LEAST_RESOLUTION:  # Each cell holds many modes, so it stands for them.
        return _grid_peaks(values, grid, mixture, min_height)
    else:
        tops = _climbed(_grid_peaks(values, grid, mixture, min_height / 4), log, mixture)
    if not len(tops):
        return tops
    heights = log(tops)
    order = np.argsort(-heights, kind="stable")
    order = order[heights[order] >= heights.max(initial=-np.inf) + np.log(min_height)]
    return _one_for_each_hill(tops[order], heights[order], log, mixture)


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
        terms = np.nan_to_num(np.maximum(heights - heights[:, len(stencil) // 2, None], -10)) @ fit.T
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
    for _ in range(_MOST_STEPS):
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
    warnings.warn(f"{active.size} modes did not converge in {_MOST_STEPS} steps", stacklevel=4)
    return points


def _shifted(mixture: Mixture) -> np.ndarray:
    """Mean shift from rows spread through the data, with the slope of any kernel as its weight."""
    rows, kernel, bandwidth = mixture.source.survey.rows, mixture.kernel, mixture.bandwidth
    seeds = moved_like(rows[:: -(-len(rows) // _MOST_SEEDS)].copy(), mixture.source.points)
    xp, centre = namespace(seeds), mixture.centre(seeds)
    shares, sharpness = map(detached, mixture.terms(seeds))
    copies = [detached(copy) for copy in mixture.whitened_copies(centre)]

    def sums_at(positions: Array) -> Array:
        total, count = 0, shares.shape[0]
        for points, start in itertools.product(copies, range(0, count, _TILE)):
            some = slice(start, min(start + _TILE, count))
            squared = squared_distances(positions, points[some, :]) * sharpness[some]
            pull = kernel.profile(squared) - (
                0 if kernel.name == "uniform" else kernel.profile(squared + 1e-4)
            )
            carried = xp.concat([points[some, :], xp.ones_like(points[some, :1])], axis=1)
            total = total + (pull * (shares[some] * sharpness[some])) @ carried
        return total

    rule = Rule(kernel, float(np.min(mixture.widths / bandwidth.widths)), 1e-5, 4 * _MOST_STEPS)
    climbed = iterate(detached(bandwidth.whiten(seeds - centre)), sums_at, 0, rule)
    if unsettled := int(xp.count_nonzero(~climbed.settled)):  # synchronize
        warnings.warn(f"{unsettled} modes did not converge in {rule.max_steps} steps", stacklevel=4)
    return to_host(mixture.domain.folded(bandwidth.unwhiten(climbed.positions) + centre))


def _one_for_each_hill(
    tops: np.ndarray, heights: np.ndarray, log: LogDensity, mixture: Mixture
) -> np.ndarray:
    """Drop each top from which a straight path leads to a higher one nearby without crossing a valley."""
    from scipy.spatial import cKDTree

    if len(tops) < 2:
        return tops
    domain = mixture.domain
    periods = np.where([name == "periodic" for name in domain.boundaries], domain.high - domain.low, 0.0)
    scaled, box = (tops - tops.min(axis=0)) / mixture.widths, periods / mixture.widths
    scaled = np.where(box > 0, scaled % np.where(box > 0, box, 1), scaled)
    distinct = np.ones(len(tops), bool)  # Many seeds reach the same top.
    distinct[cKDTree(scaled, boxsize=box).query_pairs(0.25, output_type="ndarray").max(axis=1)] = False
    tops, heights, scaled = tops[distinct], heights[distinct], scaled[distinct]
    if len(tops) < 2:
        return tops
    neighbours = cKDTree(scaled, boxsize=box).query(scaled, min(len(tops), 6))[1]
    lower, higher = np.repeat(np.arange(len(tops)), neighbours.shape[1]), neighbours.ravel()
    lower, higher = lower[higher < lower], higher[higher < lower]
    offsets = tops[higher] - tops[lower]
    offsets -= periods * np.round(offsets / np.where(periods > 0, periods, np.inf))
    lengths = np.linalg.norm(offsets / mixture.widths, axis=1)
    # The first stop is close by, where a true mode must dip however far away the other is.
    fractions = np.c_[
        np.minimum(0.5 / lengths, 0.1),
        np.tile(np.linspace(0.05, 0.95, 10), (len(lengths), 1)),
    ]
    path = tops[lower, None] + fractions[..., None] * offsets[:, None]
    lowest = log(domain.folded(path.reshape(-1, tops.shape[1]))).reshape(len(lower), -1).min(axis=1)
    return np.delete(tops, lower[lowest >= heights[lower] - _RIPPLE], axis=0)
