"""Blurring mean shift, in which the points themselves move and fuse (Fukunaga and Hostetler 1975)."""

import itertools

import numpy as np

from gpushift.backend.arrays import arange, moved_like, namespace
from gpushift.clustering.groups import rows_of
from gpushift.clustering.modes import Modes, flat_equivalent
from gpushift.clustering.space import Space
from gpushift.clustering.summary import Bins, Summary, bins_and_groups, cell_summary
from gpushift.clustering.table import Source
from gpushift.ops.cells import neighborhood_sums
from gpushift.ops.cells.portable import key_steps
from gpushift.ops.cloud import make_cloud
from gpushift.ops.cloud.portable import Cloud, squared_norms
from gpushift.ops.neighbors import thin
from gpushift.ops.shift import climb
from gpushift.ops.shift.portable import Rule, onto_surface

_FUSED = 0.02  # In bandwidths.
_NEARLY = 0.8  # Of the window, at whose very edge a smooth kernel hardly pulls.
_MOST_GRID_AXES = 6
_GRID_SIDE = 2 / 3  # Of the radius, so that three cells span the window.


def blurred_modes(cloud: Cloud, rule: Rule) -> Modes:
    """Stop once no point has another in its window: a Gaussian would go on to fuse them all."""
    curvature, window = cloud.curvature, rule.bandwidth * flat_equivalent(rule.kernel)
    labels = arange(cloud.points.shape[0], cloud.points)
    for step in range(1, rule.max_steps + 1):
        moved = climb(cloud.points, cloud, rule._replace(max_steps=1)).positions
        bins, groups = bins_and_groups(moved, cloud.weights, _FUSED * rule.bandwidth)
        points, labels = onto_surface(bins.centroids, curvature, bins.centroids), rows_of(groups, labels)
        crowded = points.shape[0] - thin(points, _NEARLY * window, curvature).shape[0]
        if not crowded:
            return Modes(points, labels, step, 0)
        cloud = make_cloud(points, bins.weights, scale=rule.bandwidth, curvature=curvature)
    return Modes(points, labels, step, crowded)


def grid_summary(source: Source, space: Space, window: float) -> Summary:
    """Cells a third as wide as those that will move, which they tile exactly."""
    if space.dimensions > _MOST_GRID_AXES:
        raise ValueError(
            f"blurring='grid' takes up to {_MOST_GRID_AXES} dimensions, not {space.dimensions}: "
            "use blurring=True"
        )
    return cell_summary(source, space, window * _GRID_SIDE / 3)


def grid_modes(cloud: Cloud, rule: Rule) -> Modes:
    """Each cell moves to the mean of the 3ᵈ cells around it, as in MeanShift++ and GridShift."""
    xp, axes = namespace(cloud.points), cloud.points.shape[1]
    side = rule.bandwidth * flat_equivalent(rule.kernel) * _GRID_SIDE
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=axes))) @ key_steps(axes)
    offsets = moved_like(offsets, cloud.points)
    bins, labels = bins_and_groups(cloud.points, cloud.weights, side)
    for step in range(1, rule.max_steps + 1):
        means = Bins(bins.keys, neighborhood_sums(*bins, offsets)).centroids
        moving = squared_norms(means - bins.centroids) > rule.least_step
        if not (unsettled := int(xp.count_nonzero(moving))):  # synchronize
            return Modes(bins.centroids, labels, step, 0)
        bins, groups = bins_and_groups(means, bins.weights, side)
        labels = rows_of(groups, labels)
    return Modes(bins.centroids, labels, step, unsettled)
