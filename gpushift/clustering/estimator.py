"""Replacements for scikit-learn's `MeanShift` and `estimate_bandwidth`. Only this file imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    dtype_name,
    is_floating,
    move_like,
    namespace,
    take_rows,
    widest_float,
)
from gpushift.backend.libraries import Array, library
from gpushift.backend.settings import config
from gpushift.clustering.flat_window import as_counts, bin_seeds, find_centres, mean_neighbor_distance
from gpushift.clustering.inputs import Given, read
from gpushift.clustering.space import Space
from gpushift.clustering.table import Table, computing
from gpushift.ops.neighbors import nearest_neighbor
from gpushift.ops.spatial_index import SpatialIndex, build_index, squared_norms

try:
    import sklearn.cluster
except ModuleNotFoundError as error:
    raise ImportError(
        "this needs scikit-learn: install gpushift's `sklearn` extra, or use gpushift.mean_shift"
    ) from error
from joblib import effective_n_jobs
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import validate_params
from sklearn.utils.validation import check_is_fitted, validate_data


class MeanShift(sklearn.cluster.MeanShift):
    """Mean-shift clustering with scikit-learn's parameters, attributes and results.

    It also takes CuPy arrays, tensors and sample weights. Fitted arrays are of the kind of `X`.

    Parameters
    ----------
    bandwidth
        The radius of the flat window. None uses `estimate_bandwidth`.
    seeds
        Where to climb from. None is every point, or the bins if `bin_seeding` is set.
    bin_seeding, min_bin_freq
        Climb from each multiple of the bandwidth that at least `min_bin_freq` points round to.
    cluster_all
        If False, points with no centre within the bandwidth are labelled −1.
    n_jobs
        The most CPU threads. None leaves that to `gpushift.config`.
    max_iter
        A seed stops after this many steps beyond its first.

    Attributes
    ----------
    cluster_centers_, labels_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import gpushift as gs
    >>> gs.MeanShift(bandwidth=2).fit([[0, 0], [1, 0], [0, 1], [8, 8], [9, 8]]).labels_
    array([0, 0, 0, 1, 1])
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "MeanShift":
        """Find the centres and label `X`. A whole `sample_weight` acts as that many repeats."""
        self._validate_params()
        given = _read(X, sample_weight, self)
        with _running(self.n_jobs):
            points, space, cloud = _prepare(given.table, self.bandwidth)
            bandwidth = self.bandwidth
            if bandwidth is None:
                bandwidth = np.float64(mean_neighbor_distance(cloud, 0.3) * space.unit)
            radius, seeds, spares = space.with_bandwidth(bandwidth)[1], cloud.points, None
            if self.seeds is not None:
                given_seeds = Table.read(self.seeds, name="seeds", dimensions=space.dimensions)
                seeds = space.embed(move_like(given_seeds.points, points))
            elif self.bin_seeding:
                seeds, spares = bin_seeds(points, cloud, space, bandwidth, self.min_bin_freq)
            centres, steps = find_centres(seeds, spares, cloud, radius, self.max_iter)
            if not centres.shape[0]:
                raise ValueError(
                    f"No point was within bandwidth={bandwidth:f} of any seed. "
                    "Widen the bandwidth, lower min_bin_freq or give other seeds."
                )
            narrow = is_floating(points) and dtype_name(points) != "float64"
            centres = cast(space.restore(centres), namespace(points).float32 if narrow else centres.dtype)
            self.labels_ = _label(given, centres, None if self.cluster_all else bandwidth)
        self.cluster_centers_, self.n_iter_ = move_like(centres, given.like), steps - 1
        return self

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row of `X`."""
        check_is_fitted(self)
        given = _read(X, None, self, reset=False)
        with _running(self.n_jobs):
            return _label(given, move_like(as_numpy_view(self.cluster_centers_), given.table.points), None)


@validate_params(
    sklearn.cluster.estimate_bandwidth._skl_parameter_constraints | {"sample_weight": ["array-like", None]},
    prefer_skip_nested_validation=True,
)
def estimate_bandwidth(
    X: Any,
    *,
    quantile: float = 0.3,
    n_samples: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    sample_weight: Any = None,
) -> float:
    """The mean distance from a point to its neighbour number n × `quantile`, as in scikit-learn.

    Far strays that would dominate the mean are left out of it, and the result is never 0.

    Parameters
    ----------
    X
        Shape (n, d), on any device.
    quantile
        From 0 to 1.
    n_samples, random_state
        Use this many points, drawn with this seed. None uses all.
    n_jobs
        The most CPU threads. None leaves that to `gpushift.config`.
    sample_weight
        One weight a point. A whole weight acts as that many repeats.

    Examples
    --------
    >>> import gpushift as gs
    >>> float(gs.estimate_bandwidth([[0], [1], [3], [7]], quantile=0.5))
    2.0
    """
    table, random = _read(X, sample_weight).table, check_random_state(random_state)
    if n_samples is not None:
        table = table if table.weights is None else Table(*as_counts(table.points, table.weights))
        rows = move_like(random.permutation(table.count)[:n_samples], table.points)
        table = Table(
            take_rows(table.points, rows), None if table.weights is None else take_rows(table.weights, rows)
        )
    with _running(n_jobs):
        _, space, cloud = _prepare(table, None)
        return np.float64(mean_neighbor_distance(cloud, quantile) * space.unit)


@contextmanager
def _running(n_jobs: int | None) -> Iterator[None]:
    workers = None if n_jobs is None else effective_n_jobs(n_jobs)
    with config(workers=workers), computing():
        yield


def _read(X: Any, weights: Any, estimator: MeanShift | None = None, reset: bool = True) -> Given:
    """scikit-learn checks what it knows, so that the errors are its own."""
    native = np.ma.is_masked(X) or (hasattr(X, "device") and library(X).xp is not np)
    if native and (X.ndim != 2 or not X.shape[0]):
        raise ValueError(f"Expected 2D array with at least one row, got shape {tuple(X.shape)} instead.")
    if estimator is not None:
        X = validate_data(estimator, X, reset=reset, skip_check_array=native)
    elif not native:
        X = check_array(X)
    return read(X, np.full(X.shape[0], weights) if isinstance(weights, Real) else weights)


def _prepare(table: Table, bandwidth: float | None) -> tuple[Array, Space, SpatialIndex]:
    weights = None if table.weights is None else cast(table.weights, widest_float(table.weights))
    points, weights = as_counts(table.points, weights)
    space = Space.around(points)
    return (
        points,
        space,
        build_index(space.embed(points), weights, scale=bandwidth and bandwidth / space.unit),
    )


def _label(given: Given, centres: Array, reach: float | None) -> Array:
    xp, space = namespace(centres), Space.around(centres)
    cloud = build_index(space.embed(centres))

    def label(coordinates: Array) -> Array:
        index = nearest_neighbor(coordinates, cloud)[0]
        if reach is None:
            return index
        distances = xp.sqrt(squared_norms(coordinates - take_rows(cloud.points, index)))
        return xp.where(distances <= float(reach) / space.unit, index, xp.full_like(index, -1))

    return given.returned(given.without_masked(given.table.map(space, label, (), xp.int64)))
