"""Principal curves and surfaces, as ridges of the density."""

from typing import Any

from gpushift.backend.arrays import move_like, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.clustering.inputs import read
from gpushift.clustering.modes import GAUSSIAN, flat_equivalent, warn_if_unsettled
from gpushift.clustering.settings import MAX_ITER, Settings
from gpushift.clustering.summary import summarise
from gpushift.clustering.table import Table, computing
from gpushift.core.values import as_integer
from gpushift.ops.mean_shift import outer_products, shift_to_convergence
from gpushift.ops.spatial_index import build_index

_MAX_DIMENSIONS = 64  # Each point carries d²/2 products.


def ridges(
    points: Any,
    bandwidth: Any,
    *,
    dimension: int = 1,
    weights: Any = None,
    seeds: Any = None,
    max_iter: int = MAX_ITER,
    tol: float = 1e-3,
) -> Array:
    """Move points onto the ridges of their density, by subspace-constrained mean shift.

    Each step is a Gaussian mean-shift step, less its part along the ridge (Ozertem and Erdogmus 2011).

    Parameters
    ----------
    points
        Shape (n, d), with d from 2 to 64.
    bandwidth
        The Gaussian's standard deviation: a number, one number an axis, or a covariance matrix.
    dimension
        Of the ridge: 1 for curves, 2 for surfaces, and so on up to d − 1.
    weights
        One for each point, 0 or more.
    seeds
        Other points to move in place of `points`. Those over six bandwidths from the data stay put.
    max_iter, tol
        A point stops after a step of at most `tol` bandwidths. It warns if `max_iter` steps are too few.

    Returns
    -------
    array
        The moved points, in their order. Masked rows give NaN.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> x = np.linspace(0, 10, 400)
    >>> band = np.c_[x, np.resize([-0.2, 0.2], 400)]
    >>> bool(abs(gs.ridges(band, 0.5)[:, 1]).max() < 0.02)
    True
    """
    settings, given = (
        Settings.checked("gaussian", max_iter=max_iter, tol=tol),
        read(points, weights, images=False),
    )
    dimensions = given.table.points.shape[1]
    if not 2 <= dimensions <= _MAX_DIMENSIONS:
        raise ValueError(f"ridges need points of 2 to {_MAX_DIMENSIONS} dimensions, not {dimensions}")
    dimension = as_integer(dimension, "dimension", 1, dimensions - 1)
    starts = given if seeds is None else read(seeds, dimensions=dimensions, images=False, name="seeds")
    unsettled = []
    with computing():
        table, space = given.table.placed()
        space, radius = space.with_bandwidth(bandwidth)
        summary = summarise(table, space, radius * flat_equivalent(GAUSSIAN), sample=False)
        cloud = build_index(
            summary.points, summary.weights, scale=radius, payload=outer_products(summary.points)
        )
        rule = settings.rule(radius)._replace(ridge_dimension=dimension)

        def onto_ridge(coordinates: Array) -> Array:
            ends = shift_to_convergence(coordinates, cloud, rule)
            unsettled.append(int(namespace(coordinates).count_nonzero(~ends.converged)))  # synchronize
            return space.restore(ends.positions)

        moving = Table(move_like(starts.table.points, table.points))
        moved = moving.map(space, onto_ridge, (dimensions,), working_float(moving.points))
    warn_if_unsettled(sum(unsettled), settings.max_iter)
    return starts._replace(like=given.like).returned(starts.without_masked(moved, float("nan")))
