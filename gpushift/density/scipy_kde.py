"""A replacement for SciPy's `gaussian_kde`."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Self

import numpy as np
from scipy import linalg, stats

from gpushift.backend.arrays import (
    cast,
    detach,
    is_device_array,
    move_like,
    namespace,
    to_host,
    widest_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.kernels import KERNELS
from gpushift.core.points import check_finite, check_weights
from gpushift.core.source import numeric_context
from gpushift.core.values import as_array
from gpushift.density.point_values import PointValues
from gpushift.storage.state import State, Stored

BandwidthMethod = str | float | Callable[["gaussian_kde"], float] | None


def _run_on_host(method: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy's own method. For data on a device it is given a copy, and its result goes to the device."""

    @wraps(method)
    def call(self: "gaussian_kde", *args: Any, **options: Any) -> Any:
        args = tuple(map(_to_host, args))
        found = method(_to_host(self), *args, **{name: _to_host(value) for name, value in options.items()})
        return move_like(np.asarray(found), self.dataset) if is_device_array(self.dataset) else found

    return call


def _to_host(value: Any) -> Any:
    if isinstance(value, gaussian_kde) and is_device_array(value.dataset):
        return stats.gaussian_kde(to_host(value.dataset), value.factor, to_host(value.weights))  # synchronize
    return to_host(value) if is_device_array(value) else value  # synchronize


class gaussian_kde(Stored, stats.gaussian_kde):
    """A Gaussian kernel density estimate with SciPy's parameters, attributes and results.

    It also takes CuPy arrays and tensors, and then gives its results on their device. Large jobs in up to
    three dimensions are read from a grid, within 0.2% wherever the density is above a thousandth of its peak.

    Parameters
    ----------
    dataset : array_like of shape (d, n) or (n,)
        Each column is a point.
    bw_method : {"scott", "silverman"}, float or callable, optional
        The factor by which the data's standard deviations are multiplied. None is ``"scott"``.
    weights : array_like of shape (n,), optional
        Only their ratios matter, as in SciPy.

    Examples
    --------
    >>> import gpushift as gs
    >>> gs.gaussian_kde([0, 1, 2, 3, 4])([0, 2]).round(3).tolist()
    [0.135, 0.195]
    """

    dataset: Array
    factor: float
    cho_cov: np.ndarray

    def __init__(
        self, dataset: Array, bw_method: BandwidthMethod = None, weights: Array | None = None
    ) -> None:
        if not is_device_array(dataset):
            super().__init__(dataset, bw_method, _to_host(weights))
            return
        xp, dataset = namespace(dataset), as_array(dataset, "dataset")
        self.dataset = dataset if dataset.ndim > 1 else xp.reshape(dataset, (1, -1))
        self.d, self.n = self.dataset.shape
        if self.n < max(self.d, 2):
            raise ValueError(f"`dataset` has {self.n} points in {self.d} dimensions: each column is a point")
        check_finite(self.dataset.T, "dataset")
        ones = xp.ones_like(self.dataset[0, :], dtype=widest_float(dataset))
        masses = ones if weights is None else cast(move_like(as_array(weights, "weights"), ones), ones.dtype)
        if tuple(masses.shape) != (self.n,):
            raise ValueError(f"`weights` must have shape ({self.n},), not {tuple(masses.shape)}")
        check_weights(masses)
        self._weights = masses / xp.sum(masses)
        self._neff = 1 / float(xp.sum(detach(self._weights) ** 2))  # synchronize
        self.set_bandwidth(bw_method)

    def _compute_covariance(self) -> None:
        if is_device_array(self.dataset) and not hasattr(self, "_data_cho_cov"):
            # SciPy computes these two on the host unless it finds them.
            weights = detach(self.weights)
            points = cast(detach(self.dataset), weights.dtype)
            offsets = points - namespace(points).sum(points * weights, axis=1, keepdims=True)
            self._data_covariance = to_host((offsets * weights) @ offsets.T) / (
                1 - 1 / self.neff
            )  # synchronize
            self._data_cho_cov = linalg.cholesky(self._data_covariance, lower=True)
        super()._compute_covariance()
        self._values: PointValues | None = None

    @property
    def inv_cov(self) -> np.ndarray:
        return linalg.inv(self.covariance) if is_device_array(self.dataset) else super().inv_cov

    def evaluate(self, points: Array) -> Array:
        """The density.

        Parameters
        ----------
        points : array_like of shape (d, m)
            Or (d,) for one point, or (m,) in one dimension.

        Returns
        -------
        array of shape (m,)
            On the device of `dataset`.
        """
        logs = self.logpdf(points)
        return namespace(logs).exp(logs)

    __call__ = evaluate

    def logpdf(self, x: Array) -> Array:
        """The logarithm of the density.

        Parameters
        ----------
        x : array_like of shape (d, m)
            Or (d,) for one point, or (m,) in one dimension.

        Returns
        -------
        array of shape (m,)
            On the device of `dataset`.
        """
        queries = as_array(x, "points")
        xp = namespace(queries)
        queries = queries if queries.ndim > 1 else xp.reshape(queries, (1, -1))
        if tuple(queries.shape) != (1, self.d):
            if queries.ndim != 2 or queries.shape[0] != self.d:
                raise ValueError(f"points have dimension {queries.shape[0]}, dataset has dimension {self.d}")
            queries = queries.T
        check_finite(queries)
        with numeric_context():
            if self._values is None:
                check_weights(self.weights)
                bandwidth = Bandwidth(self.cho_cov @ self.cho_cov.T, self.cho_cov)
                points = as_array(self.dataset, "dataset").T
                self._values = PointValues(points, self.weights, KERNELS["gaussian"], bandwidth)
            logs = self._values.logpdf(queries)
        if is_device_array(self.dataset):
            return logs
        return logs.astype(np.result_type(self.covariance, logs), copy=False)

    def marginal(self, dimensions: int | Sequence[int]) -> "gaussian_kde":
        """The estimate of some axes alone.

        Parameters
        ----------
        dimensions : int or sequence of int
            Those to keep.

        Returns
        -------
        gaussian_kde
            With the same factor.
        """
        found = stats.gaussian_kde.marginal(_to_host(self), dimensions)
        return gaussian_kde(move_like(found.dataset, self.dataset), found.factor, self.weights)

    integrate_box = _run_on_host(stats.gaussian_kde.integrate_box)
    integrate_box_1d = _run_on_host(stats.gaussian_kde.integrate_box_1d)
    integrate_gaussian = _run_on_host(stats.gaussian_kde.integrate_gaussian)
    integrate_kde = _run_on_host(stats.gaussian_kde.integrate_kde)
    resample = _run_on_host(stats.gaussian_kde.resample)

    def _to_state(self) -> tuple[State, Array]:
        state = {"dataset": self.dataset, "weights": self.weights, "factor": float(self.factor)}
        return state, zeros((0,), None, self.dataset)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        restored = cls.__new__(cls)
        gaussian_kde.__init__(restored, move_like(state["dataset"], like), state["factor"], state["weights"])
        return restored
