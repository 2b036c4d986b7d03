"""What `mean_shift` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, take_rows, to_host, working_float, zeros
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.clustering.fit import Model
from gpushift.clustering.groups import totals
from gpushift.clustering.inputs import Given, read
from gpushift.clustering.soft import Walk
from gpushift.clustering.table import Table, computing
from gpushift.core.images import ChannelAxis


@dataclass(frozen=True, eq=False)
class Clustering:
    """Clusters found by mean shift. Arrays are in the library and on the device of the points.

    Attributes
    ----------
    labels
        The cluster of each point or pixel, from 0 for the heaviest. −1 is masked, or in a cluster
        below `min_size`.
    centers
        (k, d): the modes.
    sizes
        (k,): the number of points in each cluster.
    bandwidth
        As given or chosen. With `adaptive`, the geometric mean of the points' bandwidths.
    converged, n_iter, unconverged
        Whether every seed stopped, the most steps that one took, and how many were still moving.
    """

    labels: Array = field(repr=False)
    centers: Array
    sizes: Array
    bandwidth: float | np.ndarray
    converged: bool
    n_iter: int
    unconverged: int
    model: Model = field(repr=False)

    @classmethod
    def of(cls, model: Model, labels: Array, sizes: Array, dtype: Any, like: Array) -> "Clustering":
        centers, sizes = (
            move_like(part, like) for part in (cast(model.space.restore(model.modes), dtype), sizes)
        )
        return cls(
            labels, centers, sizes, model.bandwidth, not model.unsettled, model.steps, model.unsettled, model
        )

    def predict(
        self, points: Any, *, mask: Any = None, channel_axis: ChannelAxis = "auto", ndim: int = 2
    ) -> Array:
        """Label points or an image by the rule that gave `labels`, which the fitted points get again.

        Under ``labels="basin"`` a new point takes the basin of the nearest fitted point.

        Examples
        --------
        >>> import gpushift as gs
        >>> gs.mean_shift([0.0, 0.1, 0.2, 5.0, 5.1], 1.0).predict([4.0, -1.0])
        array([1, 0])
        """
        given, table = self._queries(points, mask, channel_axis, ndim)
        with computing():
            return given.returned(given.without_masked(label(self.model, table)))

    def memberships(
        self, points: Any, *, mask: Any = None, channel_axis: ChannelAxis = "auto", ndim: int = 2
    ) -> Array:
        """How much each point belongs to each cluster: shape (n, k), in rows that sum to 1.

        A row holds the chances that a random walk over the data, from that point, reaches each
        mode first (Chen, Genovese and Wasserman 2016). Masked points get zeros.

        Examples
        --------
        >>> import gpushift as gs
        >>> found = gs.mean_shift([0.0, 0.1, 4.0, 4.1], 1.0)
        >>> found.memberships([0.0, 2.05]).round(2)
        array([[1. , 0. ],
               [0.5, 0.5]])
        """
        given, table = self._queries(points, mask, channel_axis, ndim)
        count, dtype = self.centers.shape[0], working_float(table.points)
        if not count:
            return given.returned(zeros((table.count, 0), dtype, table.points))
        with computing():
            shares = table.map(self.model.space, self._walk, (count,), dtype)
        return given.returned(given.without_masked(shares, 0))

    def plot(self, points: Any, ax: Any = None) -> Any:
        """Draw points in their clusters' colours, with the centres, and return the Matplotlib axes."""
        from gpushift.plotting.clusters import plot_clusters

        table = self._queries(points, None, "auto", 2)[1]
        host = to_host(table.points).astype(np.float64, copy=False)  # synchronize
        if self.model.space.metric == "cosine":
            host = self.model.space.embed(host)
        return plot_clusters(host, to_host(self.predict(points)).ravel(), to_host(self.centers), ax=ax)

    @cached_property
    def _walk(self) -> Walk:
        return Walk.over(self.model)

    def _queries(self, points: Any, mask: Any, channel_axis: ChannelAxis, ndim: int) -> tuple[Given, Table]:
        given = read(points, None, mask, channel_axis, ndim, self.model.space.dimensions)
        given.table.check(self.model.space)
        return given, Table(move_like(given.table.points, self.model.modes))


def label(model: Model, table: Table) -> Array:
    # Each chunk indexes the cells afresh, so it should not be much smaller than they are many.
    least_rows = 0 if model.labeller.keys is None else model.labeller.keys.shape[0]
    return table.map(model.space, model.labeller, (), namespace(table.points).int64, least_rows)


def clustering_of(model: Model, given: Given, min_size: int) -> Clustering:
    """Label every point, then number the clusters by weight."""
    table, count = given.table, model.modes.shape[0]
    xp, labels = namespace(table.points), label(model, table)
    chunks = list(iter_slices(table.count, max(1 << 17, count, table.count // 64)))
    sizes = weights = 0
    for span in chunks:
        counted = xp.ones_like(labels[span]) if given.valid is None else cast(given.valid[span], xp.int64)
        sizes = sizes + totals(labels[span], count, counted)
        if table.weights is not None:
            weights = weights + totals(labels[span], count, cast(table.weights[span], model.modes.dtype))
    model, renamed = model.ranked(
        sizes, cast(sizes, model.modes.dtype) if table.weights is None else weights, min_size
    )
    for span in chunks:
        labels[span] = take_rows(renamed, labels[span])
    sizes = take_rows(sizes, xp.argsort(renamed))[count - model.modes.shape[0] :]
    labels = given.returned(given.without_masked(labels))
    return Clustering.of(model, labels, sizes, working_float(table.points), given.like)
