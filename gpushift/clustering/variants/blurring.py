"""Blurring mean shift, in which the points themselves move and merge (Fukunaga and Hostetler 1975)."""

from collections.abc import Callable
from functools import partial

from gpushift.backend.arrays import arange, namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import Cells, Coreset, build_cell_coreset
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.modes import Modes, flat_equivalent
from gpushift.core.points import weights_or_ones
from gpushift.core.source import PointSource
from gpushift.ops.cells import blur_cells, cell_sums
from gpushift.ops.mean_shift import ShiftParams, shift_to_convergence
from gpushift.ops.neighbors import radius_nms
from gpushift.ops.spatial_index import SpatialIndex, build_index, project_to_manifold, squared_norms

_MERGE_DISTANCE = 0.02  # In bandwidths. Points so close become one.
_ACTIVE_RADIUS = 0.8  # Of the window. Beyond it a smooth kernel's weight is too small to matter.
_MOVING_FRACTION = 0.25  # Of the points, in each step of evolving mean shift.
_TRAILING_STEP = 0.4  # Of the window. A point with a longer step moves too, or its cluster would leave it.
_TIE = 1 - 1e-9  # Gains that differ by rounding move together.
_MAX_GRID_AXES = 6  # A cell has 3ᵈ neighbors.
_GRID_SIDE = 2 / 3  # Of the radius, so that three cells span the window.


def _shift_all(index: SpatialIndex, params: ShiftParams) -> Array:
    return shift_to_convergence(index.points, index, params._replace(max_steps=1)).positions


def _shift_most_unstable(index: SpatialIndex, params: ShiftParams) -> Array:
    """Evolving mean shift (Zhao, Yang, Xie and Shi 2009): only the points that most lower the energy move.

    The energy is the sum over pairs of w·w·(1 − kernel), which a point's step lowers by at least
    w × window's weight × step². The paper moves one point at a time. Any set of steps taken at once lowers it
    too, since twice a graph's degree matrix bounds its Laplacian.
    """
    xp, points = namespace(index.points), index.points
    ends = shift_to_convergence(points, index, params._replace(max_steps=1))
    sq_steps = squared_norms(ends.positions - points, index.curvature)
    gains = weights_or_ones(index.weights, points) * ends.mass * sq_steps
    least = xp.sort(gains)[int((1 - _MOVING_FRACTION) * gains.shape[0])]
    is_trailing = sq_steps > (_TRAILING_STEP * params.bandwidth * flat_equivalent(params.kernel)) ** 2
    return xp.where(((gains >= least * _TIE) | is_trailing)[:, None], ends.positions, points)


def _blur_points(shift: Callable[..., Array], index: SpatialIndex, params: ShiftParams) -> Modes:
    """Stop once no point has another in its window: a Gaussian would go on to merge them all."""
    curvature, window = index.curvature, params.bandwidth * flat_equivalent(params.kernel)
    labels = arange(index.points.shape[0], index.points)
    for step in range(1, params.max_steps + 1):
        moved = shift(index, params)
        keys, sums, groups = cell_sums(moved, index.weights, _MERGE_DISTANCE * params.bandwidth)
        cells = Cells(keys, sums)
        points = project_to_manifold(cells.centroids, curvature, cells.centroids)
        labels = take_rows(groups, labels)
        unconverged = points.shape[0] - radius_nms(points, _ACTIVE_RADIUS * window, curvature)[0].shape[0]
        if not unconverged:
            return Modes(points, labels, step, 0)
        index = build_index(points, cells.weights, scale=params.bandwidth, curvature=curvature)
    return Modes(points, labels, step, unconverged)


def build_grid_coreset(source: PointSource, space: MetricSpace, window: float) -> Coreset:
    """Cells a third as wide as those that will move, which they tile exactly."""
    if space.dimensions > _MAX_GRID_AXES:
        raise ValueError(
            f"blurring='grid' takes up to {_MAX_GRID_AXES} dimensions, not {space.dimensions}: "
            "use blurring=True"
        )
    return build_cell_coreset(source, space, window * _GRID_SIDE / 3)


def _blur_grid(index: SpatialIndex, params: ShiftParams) -> Modes:
    """Each cell moves to the mean of the 3ᵈ cells around it, as in MeanShift++ and GridShift."""
    side = params.bandwidth * flat_equivalent(params.kernel) * _GRID_SIDE
    return Modes(*blur_cells(index.points, index.weights, side, params.sq_tolerance, params.max_steps))


BLURRING: dict[str, Callable[[SpatialIndex, ShiftParams], Modes]] = {
    "exact": partial(_blur_points, _shift_all),
    "evolving": partial(_blur_points, _shift_most_unstable),
    "grid": _blur_grid,
}
