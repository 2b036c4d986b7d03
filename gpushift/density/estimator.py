"""A replacement for scikit-learn's `KernelDensity`. In this package, only this file imports it."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    is_device_array,
    move_like,
    namespace,
    to_host,
    widest_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.kernels import KERNELS, RadialKernel
from gpushift.core.points import as_table, check_finite, check_weights
from gpushift.core.source import numeric_context
from gpushift.density.point_values import PointValues
from gpushift.density.sphere import to_unit_vectors
from gpushift.storage.state import State, Stored, reduce_to_state

try:
    import sklearn.neighbors
except ModuleNotFoundError as error:
    raise ImportError(
        "this needs scikit-learn: install gpushift's `sklearn` extra, or use gpushift.kde"
    ) from error
from sklearn.utils.validation import check_is_fitted, validate_data

_KERNEL_NAMES = {"tophat": "uniform", "linear": "triangular"}  # Where scikit-learn's differ.
_INSIDE = 1 - 1e-14  # Its flat kernel leaves out the points on its edge.
_FITTED = ("bandwidth_", "n_features_in_", "feature_names_in_", "_points", "_weights", "_like")
_CACHED = ("tree_", "_values")


class KernelDensity(Stored, sklearn.neighbors.KernelDensity):
    """Kernel density estimation with scikit-learn's parameters, attributes and results.

    It also takes CuPy arrays and tensors. Large Gaussian jobs in up to three dimensions are read from a grid,
    within 0.2% wherever the density is above a thousandth of its peak.

    Parameters
    ----------
    bandwidth : float or {"scott", "silverman"}
        As in scikit-learn, whose two rules take the data's standard deviation to be 1.
    algorithm : {"auto", "kd_tree", "ball_tree"}
        The tree for metrics other than the Euclidean and the haversine. scikit-learn sums those, on the host.
    kernel : {"gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"}
        All are radial.
    metric : str
        One of scikit-learn's.
    atol, rtol : float
        The tolerances of the tree.
    breadth_first : bool
        The order in which the tree is walked.
    leaf_size : int
        Of the tree.
    metric_params : dict, optional
        Of the metric.

    Attributes
    ----------
    bandwidth_, n_features_in_, feature_names_in_, tree_
        As in scikit-learn. The tree is built when it is first read.

    Examples
    --------
    >>> import gpushift as gs
    >>> gs.KernelDensity(bandwidth=0.5).fit([[0], [1]]).score_samples([[0.5]]).round(3)
    array([-0.726])
    """

    def fit(self, X: Array, y: object = None, sample_weight: Array | None = None) -> Self:
        """Keep a copy of the points.

        Parameters
        ----------
        X : array_like of shape (n, d)
            On any device.
        y : None
            Ignored.
        sample_weight : array_like of shape (n,), optional
            0 or more.

        Returns
        -------
        KernelDensity
            This estimator.
        """
        self._validate_params()
        self._choose_algorithm(self.algorithm, self.metric)
        X = self._validate(X, reset=True)
        if isinstance(sample_weight, int | float):
            sample_weight = np.full(X.shape[0], sample_weight)
        points, weights = as_table(X, sample_weight, name="X")
        (count, dimensions), wide = points.shape, widest_float(points)
        if self.metric == "haversine" and dimensions != 2:
            raise ValueError(f"haversine points are (latitude, longitude), not {dimensions} columns")
        if weights is not None:
            weights = cast(weights, wide) * 1
            check_weights(weights)
        self._points, self._weights, self._like = cast(points, wide) * 1, weights, zeros((0,), None, X)
        sizes = {"scott": count, "silverman": count * (dimensions + 2) / 4}
        self.bandwidth_ = (
            sizes[self.bandwidth] ** (-1 / (dimensions + 4)) if self.bandwidth in sizes else self.bandwidth
        )
        for name in _CACHED:
            self.__dict__.pop(name, None)
        return self

    def _validate(self, X: Any, reset: bool) -> Array:
        """scikit-learn checks the arrays that it knows, so that the errors are its own."""
        if not is_device_array(X):
            return validate_data(self, X, reset=reset, dtype=np.float64)
        if X.ndim != 2 or not X.shape[0]:
            raise ValueError(f"Expected 2D array with at least one row, got shape {tuple(X.shape)} instead.")
        check_finite(X, "X")
        return validate_data(self, X, reset=reset, skip_check_array=True)

    @cached_property
    def tree_(self) -> sklearn.neighbors.KDTree | sklearn.neighbors.BallTree:
        if not hasattr(self, "_points"):
            raise AttributeError("tree_ exists only after fit")
        weights = None if self._weights is None else to_host(self._weights)  # synchronize
        peer = sklearn.neighbors.KernelDensity(**{name: getattr(self, name) for name in _PARAMETERS})
        return peer.fit(to_host(self._points), sample_weight=weights).tree_  # synchronize

    @cached_property
    def _values(self) -> PointValues:
        kernel, points, bandwidth = self._kernel, self._points, self.bandwidth_
        if self.metric == "haversine":
            kernel, points = _bend_kernel(kernel, bandwidth), to_unit_vectors(points)
        bandwidth *= _INSIDE if self.kernel == "tophat" else 1
        return PointValues(points, self._weights, kernel, as_bandwidth(bandwidth, points.shape[1]))

    @property
    def _kernel(self) -> RadialKernel:
        return KERNELS[_KERNEL_NAMES.get(self.kernel) or self.kernel]

    def score_samples(self, X: Array) -> Array:
        """The log density at each row.

        Parameters
        ----------
        X : array_like of shape (m, d)
            On any device.

        Returns
        -------
        array of shape (m,)
            Of the kind of `X`.
        """
        check_is_fitted(self)
        is_euclidean = self.metric in ("euclidean", "l2", "minkowski", "p") and not self.metric_params
        if not (is_euclidean or self.metric == "haversine"):
            found = super().score_samples(to_host(X) if is_device_array(X) else X)  # synchronize
            return move_like(found, X) if is_device_array(X) else found
        X = self._validate(X, reset=False)
        queries = as_numpy_view(X)
        with numeric_context():
            if is_euclidean:
                return move_like(self._values.logpdf(queries), X)
            # The sums are over unit vectors, and scikit-learn gives its kernels the mass of flat ones.
            offset = math.log(self.bandwidth_) - self._kernel.log_mass(2)
            return move_like(self._values.logpdf(to_unit_vectors(queries)) + offset, X)

    def score(self, X: Array, y: object = None) -> float:
        """The log likelihood of the rows.

        Parameters
        ----------
        X : array_like of shape (m, d)
            On any device.
        y : None
            Ignored.

        Returns
        -------
        float
            The sum of `score_samples`.
        """
        logs = self.score_samples(X)
        return np.float64(float(namespace(logs).sum(logs)))  # synchronize

    def sample(self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None) -> Array:
        """scikit-learn's draws, for the Gaussian and the flat kernel. They are made on the host.

        Parameters
        ----------
        n_samples : int
            How many.
        random_state : int, numpy.random.RandomState or None
            The seed.

        Returns
        -------
        array of shape (n_samples, d)
            Of the kind that was fitted.
        """
        return move_like(super().sample(n_samples, random_state), self._like)

    def _to_state(self) -> tuple[State, Array]:
        names = getattr(self, "feature_names_in_", None)
        return {
            "parameters": {name: getattr(self, name) for name in _PARAMETERS},
            "bandwidth": getattr(self, "bandwidth_", None),
            "points": getattr(self, "_points", None),
            "weights": getattr(self, "_weights", None),
            "feature_names": None if names is None else names.tolist(),
        }, getattr(self, "_like", np.zeros(0))

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        estimator: Any = cls.__new__(cls)
        vars(estimator).update(state["parameters"])
        if state["points"] is not None:
            points = estimator._points = move_like(state["points"], as_numpy_view(like))
            estimator._weights = None if state["weights"] is None else move_like(state["weights"], points)
            estimator._like, estimator.bandwidth_, estimator.n_features_in_ = (
                like,
                state["bandwidth"],
                points.shape[1],
            )
        if state["feature_names"] is not None:
            estimator.feature_names_in_ = np.array(state["feature_names"], object)
        return estimator

    def __reduce__(self) -> tuple[Any, ...]:
        """As scikit-learn's estimators do, it also keeps the attributes that others have set on it."""
        others = {
            name: value
            for name, value in vars(self).items()
            if name not in (*_PARAMETERS, *_FITTED, *_CACHED)
        }
        return *reduce_to_state(self)[:2], others or None


_PARAMETERS = tuple(sklearn.neighbors.KernelDensity().get_params())


class _ArcKernel(RadialKernel):
    """A function of the arc, given the chord. It is not normalized."""

    def log_profile(self, squared: Array) -> Array:
        return self.shape(namespace(squared), squared)

    def log_mass(self, dimensions: int) -> float:
        return 0.0


def _bend_kernel(kernel: RadialKernel, bandwidth: float) -> RadialKernel:
    def log_profile(xp: Any, squared: Array) -> Array:
        arcs = xp.asin(xp.clip(xp.sqrt(squared) * (bandwidth / 2), None, 1.0)) * (2 / bandwidth)
        return kernel.log_profile(arcs * arcs)

    return _ArcKernel(f"{kernel.name} of the arc", log_profile, kernel.support, kernel.cutoff)
