"""Blurring mean shift, in which the points themselves move and fuse (Fukunaga and Hostetler 1975)."""

from gpushift.backend.arrays import arange, take_rows
from gpushift.clustering.modes import Modes, flat_equivalent
from gpushift.clustering.space import Space
from gpushift.clustering.summary import Summary, bins_and_groups, cell_summary
from gpushift.clustering.table import Source
from gpushift.ops.cells import blur_cells
from gpushift.ops.mean_shift import ShiftParams, shift_to_convergence
from gpushift.ops.neighbors import radius_nms
from gpushift.ops.spatial_index import SpatialIndex, build_index, project_to_manifold

_FUSED = 0.02  # In bandwidths.
_NEARLY = 0.8  # Of the window, at whose very edge a smooth kernel hardly pulls.
_MAX_GRID_AXES = 6
_GRID_SIDE = 2 / 3  # Of the radius, so that three cells span the window.


def blurred_modes(cloud: SpatialIndex, rule: ShiftParams) -> Modes:
    """Stop once no point has another in its window: a Gaussian would go on to fuse them all."""
    curvature, window = cloud.curvature, rule.bandwidth * flat_equivalent(rule.kernel)
    labels = arange(cloud.points.shape[0], cloud.points)
    for step in range(1, rule.max_steps + 1):
        moved = shift_to_convergence(cloud.points, cloud, rule._replace(max_steps=1)).positions
        bins, groups = bins_and_groups(moved, cloud.weights, _FUSED * rule.bandwidth)
        points, labels = (
            project_to_manifold(bins.centroids, curvature, bins.centroids),
            take_rows(groups, labels),
        )
        crowded = points.shape[0] - radius_nms(points, _NEARLY * window, curvature)[0].shape[0]
        if not crowded:
            return Modes(points, labels, step, 0)
        cloud = build_index(points, bins.weights, scale=rule.bandwidth, curvature=curvature)
    return Modes(points, labels, step, crowded)


def grid_summary(source: Source, space: Space, window: float) -> Summary:
    """Cells a third as wide as those that will move, which they tile exactly."""
    if space.dimensions > _MAX_GRID_AXES:
        raise ValueError(
            f"blurring='grid' takes up to {_MAX_GRID_AXES} dimensions, not {space.dimensions}: "
            "use blurring=True"
        )
    return cell_summary(source, space, window * _GRID_SIDE / 3)


def grid_modes(cloud: SpatialIndex, rule: ShiftParams) -> Modes:
    """Each cell moves to the mean of the 3ᵈ cells around it, as in MeanShift++ and GridShift."""
    side = rule.bandwidth * flat_equivalent(rule.kernel) * _GRID_SIDE
    return Modes(*blur_cells(cloud.points, cloud.weights, side, rule.sq_tolerance, rule.max_steps))
