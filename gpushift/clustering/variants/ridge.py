"""Principal curves and surfaces, as ridges of the density."""

from typing import Literal

from gpushift.backend.arrays import move_like, namespace, working_float
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import build_coreset
from gpushift.clustering.inputs import parse_points
from gpushift.clustering.metrics import prepare_source
from gpushift.clustering.modes import GAUSSIAN, flat_equivalent, warn_if_unconverged
from gpushift.clustering.options import MAX_ITER, MeanShiftOptions
from gpushift.core.bandwidth import BandwidthLike
from gpushift.core.source import numeric_context
from gpushift.core.values import as_choice, as_integer
from gpushift.density.selectors.select import select_for_derivative
from gpushift.ops.mean_shift import outer_products, shift_to_convergence
from gpushift.ops.spatial_index import build_index

_MAX_DIMENSIONS = 64  # Each point carries d²/2 products.


@entry_point
def ridges(
    points: Array,
    bandwidth: BandwidthLike | Literal["auto"] = "auto",
    *,
    dimension: int = 1,
    weights: Array | None = None,
    seeds: Array | None = None,
    max_iter: int = MAX_ITER,
    tol: float = 1e-3,
) -> Array:
    """Move points onto the ridges of their density, by subspace-constrained mean shift.

    Each step is a Gaussian mean-shift step, less its part along the ridge (Ozertem and Erdogmus 2011).

    Parameters
    ----------
    points : array_like of shape (n, d)
        With d from 2 to 64.
    bandwidth : float, or array_like of shape (d,) or (d, d), or "auto"
        The Gaussian's standard deviation: a number, one number an axis, or a covariance matrix. The default
        is chosen for each axis, to suit the second derivatives that define a ridge.
    dimension : int
        Of the ridge: 1 for curves, 2 for surfaces, and so on up to d − 1.
    weights : array_like of shape (n,), optional
        0 or more.
    seeds : array_like of shape (m, d), optional
        Other points to move in place of `points`. Those over six bandwidths from the data stay put.
    max_iter : int
        The most steps of a point. It warns if they are too few.
    tol : float
        A point stops after a step of at most this many bandwidths.

    Returns
    -------
    array of shape (n, d) or (m, d)
        The moved points, in their order. Masked rows give NaN.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> x = np.linspace(0, 10, 400)
    >>> band = np.c_[x, np.resize([-0.2, 0.2], 400)]
    >>> bool(abs(gs.ridges(band, 0.5)[:, 1]).max() < 0.02)
    True
    """
    options = MeanShiftOptions.from_arguments("gaussian", max_iter=max_iter, tol=tol)
    parsed = parse_points(points, weights, images=False)
    dimensions = parsed.source.points.shape[1]
    if not 2 <= dimensions <= _MAX_DIMENSIONS:
        raise ValueError(f"ridges need points of 2 to {_MAX_DIMENSIONS} dimensions, not {dimensions}")
    dimension = as_integer(dimension, "dimension", 1, dimensions - 1)
    starts = (
        parsed if seeds is None else parse_points(seeds, dimensions=dimensions, images=False, name="seeds")
    )
    unconverged = []
    with numeric_context():
        if isinstance(bandwidth, str):
            as_choice(bandwidth, "bandwidth", ["auto"])
            bandwidth = select_for_derivative(parsed.source, 2)
        source, space = prepare_source(parsed.source)
        space, radius = space.with_bandwidth(bandwidth)
        coreset = build_coreset(source, space, radius * flat_equivalent(GAUSSIAN), may_sample=False)
        index = build_index(
            coreset.points, coreset.weights, scale=radius, payload=outer_products(coreset.points)
        )
        params = options.shift_params(radius)._replace(ridge_dimension=dimension)

        def move_to_ridge(coordinates: Array) -> Array:
            ends = shift_to_convergence(coordinates, index, params)
            unconverged.append(int(namespace(coordinates).count_nonzero(~ends.converged)))  # synchronize
            return space.restore(ends.positions)

        moving = starts.source.with_arrays(move_like(starts.source.points, source.points), None)
        moved = space.embed_source(moving).map_rows(
            move_to_ridge, (dimensions,), working_float(moving.points)
        )
    warn_if_unconverged(sum(unconverged), options.max_iter)
    return starts._replace(like=parsed.like).to_result(moved, float("nan"))
