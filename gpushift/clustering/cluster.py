"""Clustering by mean shift."""

from dataclasses import replace
from typing import Literal

from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.clustering.fit import fit_model
from gpushift.clustering.inputs import parse_points
from gpushift.clustering.metrics import Metric, prepare_source
from gpushift.clustering.modes import warn_if_unconverged
from gpushift.clustering.options import MAX_ITER, MeanShiftOptions
from gpushift.clustering.result import Clustering, build_clustering, label_and_rank
from gpushift.core.bandwidth import BandwidthLike
from gpushift.core.images import ChannelAxis
from gpushift.core.kernels import ShiftKernelName
from gpushift.core.saddle_test import SIGNIFICANCE
from gpushift.core.source import numeric_context


@entry_point
def mean_shift(
    points: Array,
    bandwidth: BandwidthLike | Literal["auto"] = "auto",
    *,
    n_clusters: int | None = None,
    significance: float = SIGNIFICANCE,
    kernel: ShiftKernelName = "epanechnikov",
    weights: Array | None = None,
    metric: Metric = "euclidean",
    adaptive: bool | Literal["neighbors", "pilot"] = False,
    min_size: int = 1,
    seeds: Literal["auto", "all"] | Array = "auto",
    labels: Literal["basin", "nearest"] = "basin",
    blurring: bool | Literal["exact", "grid", "evolving"] = False,
    max_iter: int = MAX_ITER,
    tol: float = 1e-3,
    mask: Array | None = None,
    channel_axis: ChannelAxis = "auto",
    ndim: int = 2,
) -> Clustering:
    """Cluster points by the modes of their density.

    Without a bandwidth, points climb a nearest-neighbor density, and the modes that stand significantly
    above their saddles are the clusters. With one, they climb the kernel density of that bandwidth.

    Parameters
    ----------
    points : array_like of shape (n, d) or (n,)
        With more axes, an image such as (H, W, D) or (D, H, W) whose pixels are the points.
    bandwidth : float, array_like of shape (d,) or (d, d), or "auto"
        A Gaussian's standard deviation or a compact kernel's radius: a number, one number an axis,
        or a matrix. Under ``"auto"`` each point's bandwidth is the distance to its neighbors.
    n_clusters : int, optional
        Without a bandwidth, keep this many modes, the most persistent, in place of the significant ones.
    significance : float
        Without a bandwidth, about the chance of a false cluster. A higher level finds more.
    kernel : {"epanechnikov", "gaussian", "biweight"}
        The density's kernel. The Epanechnikov kernel gives a flat window.
    weights : array_like of shape (n,), optional
        One for each point, 0 or more.
    metric : {"euclidean", "cosine", "haversine", "poincare"}
        Under ``"cosine"`` and ``"haversine"``, whose points are (latitude, longitude) in radians,
        the bandwidth is an angle in radians. ``"poincare"`` is hyperbolic distance in the unit ball.
    adaptive : bool or {"neighbors", "pilot"}
        Vary the bandwidth from point to point: by the distance to its neighbors (True), as is done
        anyway without a bandwidth, or by a pilot density as `kde` does (``"pilot"``).
    min_size : int
        Clusters of fewer points are dropped, and their points labelled −1.
    seeds : {"auto", "all"} or array_like of shape (m, d)
        ``"auto"`` starts from every point of small data. For large data it runs on weighted points
        that stand for the rest. ``"all"`` starts from every point at any size. An array gives
        the places to find modes from.
    labels : {"basin", "nearest"}
        ``"basin"`` is the mode that a point converges to, and ``"nearest"`` the nearest mode.
    blurring : bool or {"exact", "grid", "evolving"}
        Move the points themselves, which takes fewer steps and merges more. ``"grid"`` moves whole
        cells, in up to six dimensions. ``"evolving"`` moves the least stable points first.
    max_iter : int
        The most steps of a seed. It warns if they are too few.
    tol : float
        A seed stops after a step of at most this many bandwidths.
    mask : array_like of bool, optional
        True for the points or pixels that count. The others are labelled −1, even if that is all.
    channel_axis : int, None or "auto"
        The axis of an image that holds a pixel's values. The shape of `mask` can tell it.
    ndim : int
        The number of spatial axes of an image.

    Returns
    -------
    Clustering
        `labels`, `centers`, `sizes`, `persistence` and `bandwidth`, with `predict`, `memberships` and `plot`.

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
    options = MeanShiftOptions.from_arguments(
        kernel, metric, adaptive, blurring, seeds, labels, min_size, max_iter, tol, n_clusters, significance
    )
    parsed = parse_points(points, weights, mask, channel_axis, ndim, allow_all_masked=True)
    if parsed.is_all_masked:  # Given seeds would miss the placeholder.
        options = replace(options, seeds="auto")
    with numeric_context():
        model = fit_model(*prepare_source(parsed.source, metric), bandwidth, options)
        model, row_labels, sizes = label_and_rank(model, parsed, options.min_size)
        found = build_clustering(
            model, parsed.to_result(row_labels), sizes, parsed.source.points, parsed.like
        )
    warn_if_unconverged(found.unconverged, options.max_iter, stacklevel=4)
    return found
