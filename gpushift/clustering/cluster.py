"""Clustering by mean shift."""

from dataclasses import replace
from typing import Any, Literal

from gpushift.backend.dispatch import accepts_dask
from gpushift.clustering.fit import fit
from gpushift.clustering.inputs import read
from gpushift.clustering.modes import warn_if_unsettled
from gpushift.clustering.result import Clustering, clustering_of
from gpushift.clustering.settings import MAX_ITER, Settings
from gpushift.clustering.table import computing
from gpushift.core.images import ChannelAxis


@accepts_dask
def mean_shift(
    points: Any,
    bandwidth: Any = "auto",
    *,
    kernel: Literal["epanechnikov", "gaussian", "biweight"] = "epanechnikov",
    weights: Any = None,
    metric: Literal["euclidean", "cosine", "haversine", "poincare"] = "euclidean",
    adaptive: bool | Literal["neighbors", "pilot"] = False,
    min_size: int = 1,
    seeds: Any = "auto",
    labels: Literal["basin", "nearest"] = "basin",
    blurring: bool | Literal["exact", "grid"] = False,
    max_iter: int = MAX_ITER,
    tol: float = 1e-3,
    mask: Any = None,
    channel_axis: ChannelAxis = "auto",
    ndim: int = 2,
) -> Clustering:
    """Cluster points by the modes of their kernel density.

    Parameters
    ----------
    points
        Shape (n, d), or (n,) in one dimension. With more axes, an image such as (H, W, D) or
        (D, H, W) whose pixels are the points.
    bandwidth
        A Gaussian's standard deviation or a compact kernel's radius: a number, one number an axis,
        or a matrix. ``"auto"`` is the finest scale at which the clusters are stable.
    kernel
        The density's kernel. The Epanechnikov kernel gives a flat window.
    weights
        One for each point, 0 or more.
    metric
        Under ``"cosine"`` and ``"haversine"``, whose points are (latitude, longitude) in radians,
        the bandwidth is an angle in radians. ``"poincare"`` is hyperbolic distance in the unit ball.
    adaptive
        Give each point its own bandwidth: from the distance to its neighbours (True), or from a
        pilot density as `kde` does (``"pilot"``).
    min_size
        Clusters of fewer points are dropped, and their points labelled −1.
    seeds
        ``"auto"`` climbs from every point of small data. For large data it climbs on a summary, and
        refines the modes on all the points. ``"all"`` climbs from every point at any size. An array
        gives the places to find modes from.
    labels
        ``"basin"`` is the mode that a point climbs to, and ``"nearest"`` the nearest mode.
    blurring
        Move the points themselves, which takes fewer steps and merges more. ``"grid"`` moves whole
        cells, in up to six dimensions.
    max_iter, tol
        A seed stops after a step of at most `tol` bandwidths. It warns if `max_iter` steps are too few.
    mask
        True for the points or pixels that count. The others are labelled −1, even if that is all.
    channel_axis, ndim
        The axes of an image. The shape of `mask` tells which holds the channels.

    Returns
    -------
    Clustering
        `labels`, `centers`, `sizes`, `bandwidth` and `converged`, with `predict`, `memberships` and `plot`.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> rng = np.random.default_rng(0)
    >>> points = np.concatenate([rng.normal(2, 1, (500, 2)), rng.normal(10, 1, (200, 2))])
    >>> found = gs.mean_shift(points)
    >>> found.sizes, found.centers.round()
    (array([500, 200]), array([[ 2.,  2.],
           [10., 10.]]))
    """
    settings = Settings.checked(kernel, metric, adaptive, blurring, seeds, labels, min_size, max_iter, tol)
    given = read(points, weights, mask, channel_axis, ndim, needs_a_point=False)
    if given.all_masked:  # Given seeds would miss the stand-in.
        settings = replace(settings, seeds="auto")
    with computing():
        table, space = given.table.placed(metric)
        found = clustering_of(fit(table, space, bandwidth, settings), given, settings.min_size)
    warn_if_unsettled(found.unconverged, settings.max_iter, stacklevel=4)
    return found
