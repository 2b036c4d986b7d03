"""From seeds to the local maxima above them."""

import itertools
import warnings
from collections.abc import Callable

import numpy as np

from gpushift.backend.arrays import detach, move_like, namespace, take_rows, to_host
from gpushift.density.mixture import Mixture
from gpushift.ops.mean_shift import ShiftParams, iterate_shifts, portable, shift_to_convergence
from gpushift.ops.neighbors import nearest_neighbor
from gpushift.ops.spatial_index import build_index

LogDensity = Callable[[np.ndarray], np.ndarray]

MAX_SEEDS = 512  # That are rows of the data.
_FAR_SEEDS = 128  # More, at the points farthest from those, so that no small group is missed.
# Lengths are in widths of the kernel.
DIFFERENCE_STEP = 1 / 16
_MAX_STEPS, _MAX_SHIFT_STEPS = 500, 2000
_SHIFT_TOLERANCE = 1e-5
_STEP_HALVINGS = 5
_MIN_LOG_DENSITY = -1e6  # Stands for the −inf beyond a compact kernel.
_MIN_GAIN = 1e-10  # In the log density, for a step to count.
_MAX_LOG_DIFFERENCE, _MIN_CURVATURE = 10, 1e-6  # They keep a Newton step finite.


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


def ascend_by_newton(points: np.ndarray, logpdf: LogDensity, mixture: Mixture) -> np.ndarray:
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


def ascend_by_mean_shift(mixture: Mixture) -> np.ndarray:
    """Mean shift from rows spread through the data, with the slope of any kernel as its weight."""
    rows, kernel, bandwidth = mixture.data.subsample.rows, mixture.kernel, mixture.bandwidth
    seeds = move_like(rows[:: -(-len(rows) // MAX_SEEDS)].copy(), mixture.data.like)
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
    if points.shape[0] > seeds.shape[0]:
        whitened = detach(bandwidth.whiten(points - center))
        seed_index = build_index(seeds)
        offsets = whitened - take_rows(seed_index.points, nearest_neighbor(whitened, seed_index)[0])
        distances = xp.where(heights > 0, xp.sum(offsets * offsets, axis=1), xp.zeros_like(heights) - 1)
        farthest = xp.argsort(-distances)[: min(_FAR_SEEDS, points.shape[0])]
        seeds = xp.concat([seeds, take_rows(whitened, farthest)])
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


def ascend_by_gradient(points: np.ndarray, logpdf: LogDensity, mixture: Mixture) -> np.ndarray:
    """L-BFGS on central differences, for a few points in too many dimensions for Newton's stencil."""
    from scipy.optimize import minimize

    dimensions = mixture.dimensions
    stencil = np.r_[np.zeros((1, dimensions)), np.eye(dimensions), -np.eye(dimensions)] * DIFFERENCE_STEP

    def place(offsets: np.ndarray) -> np.ndarray:
        moved = points[:, None] + offsets * mixture.widths
        return mixture.domain.map_inside(moved.reshape(-1, dimensions))

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        heights = np.maximum(logpdf(place(flat.reshape(-1, 1, dimensions) + stencil)), _MIN_LOG_DENSITY)
        here, after, before = np.split(heights.reshape(len(points), -1), [1, 1 + dimensions], axis=1)
        return -here.sum(), (before - after).ravel() / (2 * DIFFERENCE_STEP)

    found = minimize(cost, np.zeros(points.size), jac=True, method="L-BFGS-B", tol=_SHIFT_TOLERANCE**1.5)
    return place(found.x.reshape(-1, 1, dimensions))
