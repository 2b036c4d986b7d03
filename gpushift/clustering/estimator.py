"""Estimators for scikit-learn, and a replacement for its `estimate_bandwidth`. Only this file imports it."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    dtype_name,
    is_device_array,
    is_floating,
    move_like,
    namespace,
    take_rows,
    widest_float,
    zeros,
)
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.backend.settings import config
from gpushift.clustering.cluster import mean_shift
from gpushift.clustering.inputs import ParsedInput, parse_points
from gpushift.clustering.metrics import Metric, MetricSpace
from gpushift.clustering.result import Clustering
from gpushift.clustering.sklearn_rules import as_counts, bin_seeds, find_centers, mean_neighbor_distance
from gpushift.core.saddle_test import SIGNIFICANCE
from gpushift.core.source import ArraySource, numeric_context
from gpushift.core.values import as_array, as_number
from gpushift.ops.neighbors import nearest_neighbor
from gpushift.ops.spatial_index import SpatialIndex, build_index, squared_norms
from gpushift.storage.state import State, Stored, reduce_to_state

try:
    import sklearn.cluster
except ModuleNotFoundError as error:
    raise ImportError(
        "this needs scikit-learn: install gpushift's `sklearn` extra, or use gpushift.mean_shift"
    ) from error
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

_DEFAULT_QUANTILE = 0.3  # scikit-learn's.
# For an estimate of 0, in the space's unit. It holds a point's copies, and their mean despite its rounding.
_RADIUS_OF_COPIES = 1e-11


class _StoredEstimator(Stored):
    """An estimator's state is its parameters, its fitted attributes and its request for weights."""

    _parameters: tuple[str, ...]
    _fitted: tuple[str, ...]

    def _to_state(self: Any) -> tuple[State, Array]:
        state = {name: getattr(self, name, None) for name in (*self._parameters, *self._fitted)}
        if state["feature_names_in_"] is not None:
            state["feature_names_in_"] = state["feature_names_in_"].tolist()
        state["sample_weight_request"] = self.get_metadata_routing().fit.requests.get("sample_weight")
        centers = getattr(self, "cluster_centers_", None)
        return state, np.zeros(0) if centers is None else zeros((0,), None, centers)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        estimator: Any = cls.__new__(cls)
        vars(estimator).update({name: state[name] for name in cls._parameters})
        vars(estimator).update({name: state[name] for name in cls._fitted if state[name] is not None})
        for name in {"cluster_centers_", "labels_"} & vars(estimator).keys():
            setattr(estimator, name, move_like(state[name], like))
        if state["feature_names_in_"] is not None:
            estimator.feature_names_in_ = np.array(state["feature_names_in_"], object)
        if state["sample_weight_request"] is not None:
            with sklearn.config_context(enable_metadata_routing=True):
                estimator.set_fit_request(sample_weight=state["sample_weight_request"])
        return estimator

    def __reduce__(self) -> tuple[Any, ...]:
        """As scikit-learn's estimators do, it also keeps the attributes that others have set on it."""
        own = (*self._parameters, *self._fitted)
        others = {name: value for name, value in vars(self).items() if name not in own}
        return *reduce_to_state(self)[:2], others or None


class MeanShift(_StoredEstimator, sklearn.cluster.MeanShift):
    """Mean-shift clustering with scikit-learn's parameters, attributes and results.

    It also takes CuPy arrays, tensors and sample weights. Fitted arrays are of the kind of `X`.

    Parameters
    ----------
    bandwidth : float, optional
        The radius of the flat window. None uses `estimate_bandwidth`.
    seeds : array_like of shape (m, d), optional
        Where to start from. None is every point, or the bins if `bin_seeding` is set.
    bin_seeding : bool
        Start from each multiple of the bandwidth that enough points round to.
    min_bin_freq : int
        How many points are enough.
    cluster_all : bool
        If False, points with no centre within the bandwidth are labelled −1.
    n_jobs : int, optional
        The most CPU threads. None leaves that to `gpushift.config`.
    max_iter : int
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

    _parameters = ("bandwidth", "seeds", "bin_seeding", "min_bin_freq", "cluster_all", "n_jobs", "max_iter")
    _fitted = ("cluster_centers_", "labels_", "n_iter_", "n_features_in_", "feature_names_in_")

    def fit(self, X: Array, y: object = None, sample_weight: Array | float | None = None) -> Self:
        """Find the centres and label `X`.

        Parameters
        ----------
        X : array_like of shape (n, d)
            On any device.
        y : None
            Ignored.
        sample_weight : array_like of shape (n,) or float, optional
            An integer weight acts as that many repeats.

        Returns
        -------
        MeanShift
            This estimator.
        """
        self._check_parameters()
        parsed = parse_points(*_validate(X, sample_weight, self))
        with _use_jobs(self.n_jobs):
            points, space, index = _index_points(parsed.source, self.bandwidth)
            bandwidth = self.bandwidth
            if bandwidth is None:
                bandwidth = np.float64(mean_neighbor_distance(index, _DEFAULT_QUANTILE) * space.unit)
            radius = space.with_bandwidth(bandwidth)[1] if bandwidth else _RADIUS_OF_COPIES
            seeds, fallbacks = index.points, None
            if self.seeds is not None:
                given = parse_points(self.seeds, dimensions=space.dimensions, images=False, name="seeds")
                seeds = space.embed(move_like(given.source.points, points))
            elif self.bin_seeding and bandwidth:
                seeds, fallbacks = bin_seeds(points, index, space, bandwidth, self.min_bin_freq)
            centers, steps = find_centers(seeds, fallbacks, index, radius, self.max_iter)
            if not centers.shape[0]:
                raise ValueError(
                    f"No point was within bandwidth={bandwidth:f} of any seed. "
                    "Widen the bandwidth, lower min_bin_freq or give other seeds."
                )
            narrow = is_floating(points) and dtype_name(points) != "float64"
            centers = cast(space.restore(centers), namespace(points).float32 if narrow else centers.dtype)
            self.labels_ = _label(parsed, centers, None if self.cluster_all else bandwidth)
        self.cluster_centers_, self.n_iter_ = move_like(centers, parsed.like), steps - 1
        return self

    def predict(self, X: Array) -> Array:
        """The nearest centre of each row of `X`.

        Parameters
        ----------
        X : array_like of shape (n, d)
            On any device.

        Returns
        -------
        array of shape (n,)
            Of the kind of `X`.
        """
        check_is_fitted(self)
        parsed = parse_points(*_validate(X, None, self, reset=False))
        with _use_jobs(self.n_jobs):
            return _label(parsed, move_like(as_numpy_view(self.cluster_centers_), parsed.source.points), None)

    def _check_parameters(self) -> None:
        if self.bandwidth is not None:
            check_scalar(self.bandwidth, "bandwidth", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.min_bin_freq, "min_bin_freq", Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=0)
        for name in ("bin_seeding", "cluster_all"):
            check_scalar(getattr(self, name), name, (bool, np.bool_))

    def _to_state(self) -> tuple[State, Array]:
        state, like = super()._to_state()
        if isinstance(self.bandwidth, np.generic):  # Its type sets that of the bin seeds.
            state["bandwidth"] = np.asarray(self.bandwidth)
        if self.seeds is not None:
            state["seeds"] = as_array(self.seeds, "seeds")
        return state, like

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        estimator = super()._from_state(state, like)
        if isinstance(estimator.bandwidth, np.ndarray):
            estimator.bandwidth = estimator.bandwidth[()]
        return estimator


class AdaptiveMeanShift(_StoredEstimator, ClusterMixin, BaseEstimator):
    """What `mean_shift` does without a bandwidth, as a scikit-learn estimator.

    Points climb a nearest-neighbor density, and the modes that stand out from their saddles are the clusters.
    It also takes CuPy arrays and tensors. Fitted arrays are of the kind of `X`.

    Parameters
    ----------
    n_clusters : int, optional
        Keep this many modes, the most persistent. None keeps the significant ones.
    significance : float
        About the chance of a false cluster. A higher level finds more.
    metric : {"euclidean", "cosine", "haversine", "poincare"}
        As for `mean_shift`.
    min_size : int
        Clusters of fewer points are dropped, and their points labelled −1.
    n_jobs : int, optional
        The most CPU threads. None leaves that to `gpushift.config`.

    Attributes
    ----------
    labels_, cluster_centers_, persistence_ : arrays
        The `labels`, `centers` and `persistence` of `clustering_`.
    clustering_ : Clustering
        The whole result, which can also plot.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import gpushift as gs
    >>> from sklearn.datasets import make_moons
    >>> moons, truth = make_moons(300, noise=0.05, random_state=0)
    >>> len(gs.AdaptiveMeanShift().fit(moons).cluster_centers_)
    2
    """

    _parameters = ("n_clusters", "significance", "metric", "min_size", "n_jobs")
    _fitted = ("clustering_", "n_features_in_", "feature_names_in_")

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        significance: float = SIGNIFICANCE,
        metric: Metric = "euclidean",
        min_size: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters, self.significance, self.metric = n_clusters, significance, metric
        self.min_size, self.n_jobs = min_size, n_jobs

    @property
    def labels_(self) -> Array:
        return self.clustering_.labels

    @property
    def cluster_centers_(self) -> Array:
        return self.clustering_.centers

    @property
    def persistence_(self) -> Array:
        return self.clustering_.persistence

    def fit(self, X: Array, y: object = None, sample_weight: Array | float | None = None) -> Self:
        """Find the clusters of `X`.

        Parameters
        ----------
        X : array_like of shape (n, d)
            On any device.
        y : None
            Ignored.
        sample_weight : array_like of shape (n,) or float, optional
            An integer weight acts as that many repeats.

        Returns
        -------
        AdaptiveMeanShift
            This estimator.
        """
        points, weights = _validate(X, sample_weight, self)
        options = {name: getattr(self, name) for name in self._parameters if name != "n_jobs"}
        with _use_jobs(self.n_jobs):
            self.clustering_ = mean_shift(points, weights=weights, **options)
        return self

    def predict(self, X: Array) -> Array:
        """The cluster of each row of `X`.

        Parameters
        ----------
        X : array_like of shape (n, d)
            On any device.

        Returns
        -------
        array of shape (n,)
            Of the kind of `X`.
        """
        check_is_fitted(self)
        with _use_jobs(self.n_jobs):
            return self.clustering_.predict(_validate(X, None, self, reset=False)[0])

    def _to_state(self) -> tuple[State, Array]:
        state, like = super()._to_state()
        return state | {"clustering_": state["clustering_"] and self.clustering_._to_state()[0]}, like

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        found = state["clustering_"] and Clustering._from_state(state["clustering_"], like)
        return super()._from_state(state | {"clustering_": found}, like)


@entry_point
def estimate_bandwidth(
    X: Array,
    *,
    quantile: float = _DEFAULT_QUANTILE,
    n_samples: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    n_jobs: int | None = None,
    sample_weight: Array | None = None,
) -> float:
    """The mean distance from a point to its neighbour number n × `quantile`, as in scikit-learn.

    Parameters
    ----------
    X : array_like of shape (n, d)
        On any device.
    quantile : float
        From 0 to 1.
    n_samples : int, optional
        Use this many points. None uses all.
    random_state : int, numpy.random.RandomState or None
        The seed with which those are drawn.
    n_jobs : int, optional
        The most CPU threads. None leaves that to `gpushift.config`.
    sample_weight : array_like of shape (n,), optional
        An integer weight acts as that many repeats.

    Returns
    -------
    float
        It is 0 for a few points or many copies. Far outliers that would dominate the mean are left out of it.

    Examples
    --------
    >>> import gpushift as gs
    >>> float(gs.estimate_bandwidth([[0], [1], [3], [7]], quantile=0.5))
    2.0
    """
    quantile = as_number(quantile, "quantile", 0, 1)
    source, random = parse_points(*_validate(X, sample_weight)).source, check_random_state(random_state)
    if n_samples is not None:
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        source = ArraySource(*as_counts(source.points, source.weights))
        source = ArraySource(*source.read(random.permutation(source.count)[:n_samples]))
    with _use_jobs(n_jobs):
        _, space, index = _index_points(source, None)
        return np.float64(mean_neighbor_distance(index, quantile) * space.unit)


@contextmanager
def _use_jobs(n_jobs: int | None) -> Iterator[None]:
    workers = None if n_jobs is None else effective_n_jobs(check_scalar(n_jobs, "n_jobs", Integral))
    with config(workers=workers), numeric_context():
        yield


def _validate(X: Any, weights: Any, estimator: Any = None, reset: bool = True) -> tuple[Array, Any]:
    """scikit-learn checks the arrays that it knows, so that the errors are its own."""
    native = np.ma.is_masked(X) or is_device_array(X)
    if native and (X.ndim != 2 or not X.shape[0]):
        raise ValueError(f"Expected 2D array with at least one row, got shape {tuple(X.shape)} instead.")
    if estimator is not None:
        X = validate_data(estimator, X, reset=reset, skip_check_array=native)
    elif not native:
        X = check_array(X)
    return X, np.full(X.shape[0], weights) if isinstance(weights, Real) else weights


def _index_points(source: ArraySource, bandwidth: float | None) -> tuple[Array, MetricSpace, SpatialIndex]:
    """The points that have weight, their space, and the index of their coordinates."""
    weights = None if source.weights is None else cast(source.weights, widest_float(source.weights))
    points, weights = as_counts(source.points, weights)
    space = MetricSpace.around(points)
    scale = bandwidth and bandwidth / space.unit
    return points, space, build_index(space.embed(points), weights, scale=scale)


def _label(parsed: ParsedInput, centers: Array, max_distance: float | None) -> Array:
    xp, space = namespace(centers), MetricSpace.around(centers)
    index = build_index(space.embed(centers))

    def label_chunk(coordinates: Array) -> Array:
        labels = nearest_neighbor(coordinates, index)[0]
        if max_distance is None:
            return labels
        distances = xp.sqrt(squared_norms(coordinates - take_rows(index.points, labels)))
        return xp.where(distances <= float(max_distance) / space.unit, labels, xp.full_like(labels, -1))

    return parsed.to_result(space.embed_source(parsed.source).map_rows(label_chunk, (), xp.int64))
