"""A density of data that comes in chunks, in the memory of its grid."""

import copy
import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import move_like, namespace, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.core.points import as_table, weight_range
from gpushift.density.domain import as_domain
from gpushift.density.estimate import estimate
from gpushift.density.grid import Grid, aligned_lattice, as_shape
from gpushift.density.result import Density
from gpushift.density.source import Source
from gpushift.density.summary import Summary, strays_of
from gpushift.density.survey import Survey

_DEFAULT_LENGTH = {1: 4096, 2: 512, 3: 128}
_MAX_EXACT_STRAYS = 1 << 16


class DensityAccumulator:
    """Bins chunks of points as they come, and gives their `Density` at any bandwidth.

    Accumulators with the same grid add up with ``+`` or `merge`, and can be pickled. Points beyond the
    bounds are kept aside, and still count.

    Parameters
    ----------
    bounds
        One (low, high) for each of up to three axes.
    shape
        The number of nodes, for all axes or for each. The step should be a quarter of the least bandwidth.
    boundary
        As for `kde`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpushift as gs
    >>> rng, stream = np.random.default_rng(0), gs.DensityAccumulator([(-5, 9)])
    >>> for _ in range(10):
    ...     stream = stream.add(rng.normal(2, 1, 10_000))
    >>> stream.count, stream.density(0.5).modes().round(1).tolist()
    (100000, [[2.0]])
    """

    def __init__(self, bounds: Any, shape: Any = None, *, boundary: Any = None) -> None:
        ends = np.shape(to_host(bounds) if hasattr(bounds, "device") else np.array(bounds, object))
        dimensions = ends[0] if len(ends) == 2 else len(shape) if np.ndim(shape) else 1
        self._domain = as_domain(bounds, boundary, dimensions)
        low, high = self._domain.low, self._domain.high
        if dimensions > 3 or not np.isfinite(high - low).all():
            raise ValueError(
                f"an accumulator needs one finite (low, high) for each of 1 to 3 axes, not {bounds!r}"
            )
        self._grid = Grid(
            low, high, as_shape(shape, dimensions) or (_DEFAULT_LENGTH[dimensions],) * dimensions
        )
        self._lattice = aligned_lattice((low, high), self._grid.step, self._domain, low)
        self.count = 0  # The rows added so far.
        self._counts: Array = None
        self._strays: Array = None  # Rows of coordinates and then a weight.
        self._survey: Survey | None = None
        self._like: Array = None

    def add(self, points: Any, weights: Any = None) -> "DensityAccumulator":
        """Add a chunk in place, and return the accumulator. A chunk that is refused changes nothing."""
        dimensions = len(self._grid.shape)
        if np.ma.isMA(points) and np.ma.getmaskarray(points).all():
            return self
        table, weights = as_table(points, weights, dimensions=dimensions)
        is_weightless = weights is not None and not namespace(weights).any(weights != 0)  # synchronize
        if is_weightless or not table.shape[0]:
            self.count += table.shape[0]
            return self
        source = Source(table, weights, weights is not None and weight_range(weights)[0] == 0).within(
            self._domain
        )[0]
        bins, part = source.bins(self._lattice), copy.copy(self)
        part.count, part._counts, part._survey = table.shape[0], bins.counts, source.survey
        part._strays = zeros((0, dimensions + 1), bins.counts.dtype, bins.counts)
        if bins.missed:
            part._strays = source.fold(self._strays_in, self._joined, small=True)
        part._like = zeros((0,), table.dtype, table)
        part._like = move_like(part._like, points) if hasattr(points, "device") else part._like
        return self.merge(part)

    def merge(self, other: "DensityAccumulator") -> "DensityAccumulator":
        """Add all that another accumulator holds, in place, and return this one."""
        if not isinstance(other, DensityAccumulator):
            raise TypeError(
                f"only another accumulator can be merged, not {type(other).__name__}: use add for points"
            )
        if (self._lattice, self._domain.boundaries) != (other._lattice, other._domain.boundaries):
            raise ValueError(
                "accumulators can only be merged if their bounds, shape and boundary are the same"
            )
        if self._survey is None:
            self._counts, self._strays, self._survey, self._like = (
                other._counts,
                other._strays,
                other._survey,
                other._like,
            )
        elif other._survey is not None:  # Arrays are replaced and never changed, so they may be shared.
            self._strays = self._joined(self._strays, move_like(other._strays, self._strays))
            self._counts = self._counts + move_like(other._counts, self._counts)
            self._survey = self._survey.merged(other._survey)
        self.count += other.count
        return self

    def __add__(self, other: "DensityAccumulator") -> "DensityAccumulator":
        return copy.copy(self).merge(other)

    def _strays_in(self, points: Array, weights: Array | None) -> Array:
        strays = strays_of(points, weights, self._lattice)
        return self._joined(strays[:0, :], strays)

    def _joined(self, strays: Array, more: Array) -> Array:
        if not more.shape[0]:
            return strays
        strays = namespace(strays).concat([strays, more])
        if strays.shape[0] <= _MAX_EXACT_STRAYS + math.prod(self._grid.shape):
            return strays
        return move_like(_pooled(to_host(strays), self._grid), strays)  # synchronize

    @property
    def counts(self) -> Array:
        """The weight that linear binning has put on each node of the grid."""
        counts = self._require_data()[0]
        for axis, length in enumerate(self._grid.shape):
            first = round((self._grid.low[axis] - self._lattice.origin[axis]) / self._lattice.step[axis])
            counts = counts[(slice(None),) * axis + (slice(first, first + length), ...)]
        return move_like(counts * 1, self._like)

    def _require_data(self) -> tuple[Array, Survey]:
        if self._survey is None:
            raise ValueError("the accumulator is empty: add points that have weight first")
        return self._counts, self._survey

    def density(
        self,
        bandwidth: Any = "auto",
        *,
        kernel: str = "gaussian",
        method: str = "fft",
        adaptive: bool | float = False,
    ) -> Density:
        """The density of all that has been added so far, with the arguments of `kde`."""
        grid, (counts, survey) = self._grid, self._require_data()
        source = Summary(counts, self._lattice, self._strays, survey, self.count)
        return estimate(
            source,
            bandwidth,
            self._like,
            kernel=kernel,
            shape=grid.shape,
            bounds=np.c_[grid.low, grid.high],
            boundary=self._domain.boundaries,
            method=method,
            adaptive=adaptive,
            flat=len(grid.shape) == 1,
        )


def _pooled(strays: np.ndarray, grid: Grid) -> np.ndarray:
    """Strays merged into centroids. One at a distance D only reaches the grid under a kernel of about D / 4,
    so cells grow with the distance, and then as much as it takes to halve the number."""
    positions, weights = (strays[:, :-1] - grid.low) / grid.step, strays[:, -1]
    distance = np.maximum(-positions, positions - (np.array(grid.shape) - 1)).max(axis=1)
    octaves = np.floor(np.log2(np.maximum(distance / 16, 1)))[:, None]
    while True:
        keys = np.c_[octaves, np.floor(positions / 2**octaves)]
        order = np.lexsort(keys.T)
        starts = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(axis=1)])
        if len(starts) <= (_MAX_EXACT_STRAYS + math.prod(grid.shape)) // 2:
            break
        octaves = octaves + 1
    sums = np.add.reduceat((np.c_[positions, np.ones(len(weights))] * weights[:, None])[order], starts)
    return np.c_[grid.low + sums[:, :-1] / sums[:, -1:] * grid.step, sums[:, -1]]
