"""What `mean_shift` returns."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from gpushift.backend.arrays import as_numpy_view, cast, move_like, take_rows, to_host, working_float, zeros
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.clustering.default.labeler import NeighborLabeler, NeighborVote
from gpushift.clustering.inputs import ParsedInput, parse_points
from gpushift.clustering.model import ClusterModel, split_labels
from gpushift.clustering.variants.soft import RandomWalk
from gpushift.core.images import ChannelAxis
from gpushift.core.source import ArraySource, Transform, numeric_context
from gpushift.storage.state import State, Stored

if TYPE_CHECKING:
    from gpushift.plotting.clusters import Axes

_MAX_LISTED_SIZES = 6
_MAX_STORED_LAZY_LABELS = 1 << 27  # 1 GiB.


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Stored):
    """Clusters found by mean shift. Arrays are in the library and on the device of the points.

    Attributes
    ----------
    labels : array of int64
        The cluster of each point or pixel, from 0 for the heaviest. −1 is masked, or in a cluster
        below `min_size`. For a Dask array of points it is a Dask array.
    centers : array of shape (k, d)
        The modes.
    sizes : array of shape (k,)
        The number of points in each cluster.
    bandwidth : float or numpy.ndarray
        As given, which with `adaptive` is the geometric mean of the points' bandwidths. Without one, it is
        a fixed bandwidth that suits the typical cluster: one for each axis if the columns were standardized.
    persistence : array of shape (k,) or None
        The logarithm of each mode's density over that at its saddle. It is inf for a mode with no path to a
        higher one. None at a given bandwidth.
    threshold : float or None
        The persistence above which a mode is significant.
    columns : list of str or None
        The names of the points' columns, if they had any.
    converged : bool
        Whether every seed stopped.
    n_iter, unconverged : int
        The most steps that a seed took, and how many seeds were still moving.
    """

    labels: Array
    centers: Array
    sizes: Array
    bandwidth: float | np.ndarray
    converged: bool
    n_iter: int
    unconverged: int
    _model: ClusterModel

    columns: ClassVar[list[str] | None] = None  # Not a field: a labelled result has its own.

    @classmethod
    def _from_model(
        cls, model: ClusterModel, labels: Array, centers: Array, sizes: Array, like: Array
    ) -> Self:
        centers, sizes = move_like(centers, like), move_like(sizes, like)
        summary = model.bandwidth, not model.unconverged, model.n_iter, model.unconverged
        return cls(labels, centers, sizes, *summary, model)

    @property
    def persistence(self) -> Array | None:
        found = self._model.persistence
        return None if found is None else move_like(found.of_modes, self.sizes)

    @property
    def threshold(self) -> float | None:
        return None if self._model.persistence is None else self._model.persistence.threshold

    def __repr__(self) -> str:
        sizes = to_host(self.sizes)  # synchronize
        listed = ", ".join(f"{size:,}" for size in sizes[:_MAX_LISTED_SIZES]) + ", …" * (
            len(sizes) > _MAX_LISTED_SIZES
        )
        parts = [
            f"{len(sizes):,} cluster{'s' * (len(sizes) != 1)}" + f" of {listed} points" * bool(len(sizes))
        ]
        if self.threshold is None:
            shown = np.array2string(
                np.asarray(self.bandwidth), separator=", ", threshold=6, formatter={"all": "{:.3g}".format}
            )
            parts.append(f"{self._model.kernel} bandwidth {' '.join(shown.split())}")
        else:
            parts.append(f"persistence above {self.threshold:.3g} is significant")
            parts += ["columns standardized"] * (self._model.space.whitening is not None)
        return f"<Clustering: {'; '.join(parts + ['not converged'] * (not self.converged))}>"

    def predict(
        self, points: Array, *, mask: Array | None = None, channel_axis: ChannelAxis = "auto", ndim: int = 2
    ) -> Array:
        """Label points or an image by the rule that gave `labels`, which the fitted points get again.

        Under ``labels="basin"`` a new point gets the label of the mode that it climbs to. Without a given
        bandwidth, its first step is to the nearest fitted point.

        Parameters
        ----------
        points : array_like
            Of shape (n, d), or an image, on any device.
        mask : array_like of bool, optional
            True for the points or pixels to label. The others get −1.
        channel_axis : int, None or "auto"
            As for `mean_shift`.
        ndim : int
            As for `mean_shift`.

        Returns
        -------
        array of int64
            One for each point or pixel, where the points are. A Dask array gives a Dask array.

        Examples
        --------
        >>> import gpushift as gs
        >>> gs.mean_shift([0.0, 0.1, 0.2, 5.0, 5.1], 1.0).predict([4.0, -1.0])
        array([1, 0])
        """
        return predict_labels(points, mask, channel_axis, ndim, self._model)

    def memberships(
        self, points: Array, *, mask: Array | None = None, channel_axis: ChannelAxis = "auto", ndim: int = 2
    ) -> Array:
        """How much each point belongs to each cluster.

        A row holds each cluster's share of the point's neighborhood. At a given bandwidth, it holds the
        probabilities that a random walk over the data reaches each mode first (Chen, Genovese and
        Wasserman 2016).

        Parameters
        ----------
        points : array_like
            Of shape (n, d), or an image, on any device.
        mask : array_like of bool, optional
            True for the points or pixels that count. The others get zeros.
        channel_axis : int, None or "auto"
            As for `mean_shift`.
        ndim : int
            As for `mean_shift`.

        Returns
        -------
        array of shape (n, k)
            Rows that sum to 1, or one for each pixel, where the points are. A Dask array gives a Dask array.

        Examples
        --------
        >>> import gpushift as gs
        >>> found = gs.mean_shift([0.0, 0.1, 4.0, 4.1], 1.0)
        >>> found.memberships([0.0, 2.05]).round(2)
        array([[1. , 0. ],
               [0.5, 0.5]])
        """
        return predict_memberships(points, mask, channel_axis, ndim, self._model, self._share)

    def plot(self, points: Array, ax: "Axes | None" = None) -> "Axes":
        """Draw points in their clusters' colours, with the centres.

        Parameters
        ----------
        points : array_like
            Of shape (n, d), or an image. More than two dimensions are projected on their principal axes.
        ax : matplotlib Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib Axes
            Those that were drawn on.
        """
        from gpushift.plotting.clusters import plot_clusters

        model, (parsed, source) = self._model, _parse_queries(points, None, "auto", 2, self._model)
        host = to_host(source.points).astype(np.float64, copy=False)  # synchronize
        if model.space.metric == "cosine":
            host = model.space.embed(host)
        with numeric_context():
            labels = to_host(parsed.to_result(model.label(source))).ravel()
        if model.space.metric == "haversine":
            places, centers, names = (
                np.degrees(host),
                np.degrees(to_host(self.centers)),
                ["latitude (°)", "longitude (°)"],
            )
            return plot_clusters(places, labels, centers, ax, names, is_on_sphere=True)
        return plot_clusters(host, labels, to_host(self.centers), ax, bandwidth=model.bandwidth)

    def plot_persistence(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each mode's persistence beside the threshold, for the clusters and the modes that were merged.

        A wide gap between two bars suggests a value for `n_clusters`.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib Axes
            Those that were drawn on.
        """
        from gpushift.plotting.clusters import plot_persistence

        if (found := self._model.persistence) is None:
            raise ValueError("modes have a persistence only where mean_shift ran without a bandwidth")
        return plot_persistence(to_host(found.of_modes), found.of_merged, found.threshold, ax)

    @cached_property
    def _share(self) -> Transform | None:
        labeler, count = self._model.labeler, self.centers.shape[0]
        if not count:
            return None
        with numeric_context():
            if isinstance(labeler, NeighborLabeler):
                return NeighborVote.from_labeler(labeler, count)
            return RandomWalk.from_model(self._model)

    def _to_state(self) -> tuple[State, Array]:
        labels = self.labels
        if hasattr(labels, "dask"):
            labels = _compute_labels(labels)
        state = {
            "labels": labels,
            "centers": self.centers,
            "sizes": self.sizes,
            "model": self._model.to_state(),
        }
        return state, zeros((0,), None, self.centers)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        with numeric_context():
            model = ClusterModel.from_state(state["model"], as_numpy_view(like))
        labels = None if state["labels"] is None else move_like(state["labels"], like)
        return cls._from_model(model, labels, state["centers"], state["sizes"], like)


def _compute_labels(lazy: Any) -> Array | None:
    if (count := math.prod(lazy.shape)) <= _MAX_STORED_LAZY_LABELS:
        return lazy.compute()
    warnings.warn(
        f"{count:,} labels are too many to store with a clustering, so its `labels` will be None: "
        "`predict` gives them again from the same points",
        stacklevel=4,
    )
    return None


def build_clustering(
    model: ClusterModel, labels: Array, sizes: Array, points: Array, like: Array
) -> Clustering:
    """The result for a ranked model. Its centers have the precision of `points`."""
    centers = cast(model.space.restore(model.modes), working_float(points))
    return Clustering._from_model(model, labels, centers, sizes, like)


def label_and_rank(
    model: ClusterModel, parsed: ParsedInput, min_size: int
) -> tuple[ClusterModel, Array, Array]:
    """Label every row, and number the clusters by weight. Returns the new model, its labels and its sizes."""
    labels = model.row_anchors
    if labels is None or labels.shape[0] != parsed.source.count:
        labels = model.label(parsed.source)
    else:
        _relabel(labels, model.labeler.anchor_labels)
    members = model.count_members(labels, parsed.valid, parsed.source.rescale_weights().weights)
    model, sizes, new_labels = model.rank(*members, min_size)
    _relabel(labels, new_labels)
    return model, labels, sizes


def _relabel(labels: Array, new_labels: Array) -> None:
    for span in split_labels(labels, new_labels.shape[0]):
        labels[span] = take_rows(new_labels, labels[span])


def _parse_queries(
    points: Array, mask: Array | None, channel_axis: ChannelAxis, ndim: int, model: ClusterModel
) -> tuple[ParsedInput, ArraySource]:
    """The queries as they were given, and on the model's device."""
    parsed = parse_points(points, None, mask, channel_axis, ndim, model.space.dimensions)
    model.space.check(parsed.source)
    return parsed, parsed.source.with_arrays(move_like(parsed.source.points, model.modes), None)


@entry_point
def predict_labels(
    points: Array, mask: Array | None, channel_axis: ChannelAxis, ndim: int, model: ClusterModel
) -> Array:
    parsed, source = _parse_queries(points, mask, channel_axis, ndim, model)
    with numeric_context():
        return parsed.to_result(model.label(source))


@entry_point
def predict_memberships(
    points: Array,
    mask: Array | None,
    channel_axis: ChannelAxis,
    ndim: int,
    model: ClusterModel,
    share: Transform | None,
) -> Array:
    """`share` maps coordinates to memberships, and is None where there are no clusters."""
    parsed, source = _parse_queries(points, mask, channel_axis, ndim, model)
    count, dtype = model.modes.shape[0], working_float(source.points)
    if share is None:
        return parsed.to_result(zeros((source.count, 0), dtype, source.points), 0)
    with numeric_context():
        return parsed.to_result(model.space.embed_source(source).map_rows(share, (count,), dtype), 0)
