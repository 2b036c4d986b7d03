"""A density of data that comes in chunks, in the memory of its grid."""

import math
from typing import Literal, Self

import numpy as np

from gpushift.backend.arrays import move_like, namespace, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import BandwidthLike
from gpushift.core.kernels import KernelName
from gpushift.core.points import as_table
from gpushift.core.source import ArraySource
from gpushift.density.binned import BinnedData, BinnedSample, find_outliers
from gpushift.density.dataset import Dataset
from gpushift.density.domain import BoundaryLike, BoundsLike, as_domain
from gpushift.density.estimate import KdeMethod, estimate_density
from gpushift.density.grid import MAX_GRID_AXES, Grid, ShapeLike, as_shape
from gpushift.density.lattice import make_aligned_lattice
from gpushift.density.result import Density
from gpushift.density.selectors.select import SelectorName
from gpushift.density.state import (
    binned_from_state,
    binned_to_state,
    grid_to_state,
    precision_from_state,
    precision_to_state,
)
from gpushift.density.transform import TransformLike
from gpushift.storage.state import State, Stored

_DEFAULT_LENGTH = {1: 4096, 2: 512, 3: 128}  # By dimension.
_MAX_SURPLUS_OUTLIERS = 1 << 16  # Outliers are pooled once they outnumber the nodes by this many.
# An outlier at a distance D reaches the grid only under a kernel of about D / 4, so a cell of D / 16 blurs
# it little.
_DISTANCE_PER_POOL_CELL = 16


class DensityAccumulator(Stored):
    """Bins chunks of points as they come, and gives their `Density` at any bandwidth.

    Accumulators with the same grid add up with ``+`` or `merge`. Points beyond the bounds are kept aside,
    and still count.

    Parameters
    ----------
    bounds : (low, high) or sequence of them
        One for each of up to three axes.
    shape : int or sequence of int, optional
        The number of nodes, for all axes or for each. The step should be a quarter of the least bandwidth.
    boundary : {"reflect", "periodic"} or sequence of them, optional
        As for `kde`.

    Attributes
    ----------
    count : int
        The rows added so far.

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

    def __init__(self, bounds: BoundsLike, shape: ShapeLike = None, *, boundary: BoundaryLike = None) -> None:
        ends = np.shape(to_host(bounds) if hasattr(bounds, "device") else np.array(bounds, object))
        dimensions = ends[0] if len(ends) == 2 else np.size(shape) if np.ndim(shape) else 1  # type: ignore[arg-type]
        self._domain = as_domain(bounds, boundary, dimensions)
        low, high = self._domain.low, self._domain.high
        if dimensions > MAX_GRID_AXES or not np.isfinite(high - low).all():
            raise ValueError(
                f"an accumulator needs one finite (low, high) for each of 1 to 3 axes, not {bounds!r}"
            )
        self._grid = Grid(
            low, high, as_shape(shape, dimensions) or (_DEFAULT_LENGTH[dimensions],) * dimensions
        )
        self._lattice = make_aligned_lattice((low, high), self._grid.step, self._domain, low)
        self.count = 0
        self._sample: BinnedSample | None = (
            None  # Its arrays are replaced and never changed, so may be shared.
        )
        self._like: Array = None  # Of the first chunk's library, device and type.

    def __repr__(self) -> str:
        return f"<DensityAccumulator of {self.count:,} points on {' × '.join(map(str, self._grid.shape))}>"

    def add(self, points: Array, weights: Array | None = None) -> Self:
        """Add a chunk in place. A chunk that is refused changes nothing.

        Parameters
        ----------
        points : array_like of shape (n, d) or (n,)
            On any device.
        weights : array_like of shape (n,), optional
            In the same unit for every chunk. Whole numbers are counts. The default is 1.

        Returns
        -------
        DensityAccumulator
            This one.
        """
        dimensions = len(self._grid.shape)
        if np.ma.isMA(points) and np.ma.getmaskarray(points).all():
            return self
        table, weights = as_table(points, weights, dimensions=dimensions)
        is_weightless = weights is not None and not namespace(weights).any(weights != 0)  # synchronize
        if is_weightless or not table.shape[0]:
            self.count += table.shape[0]
            return self
        data = Dataset(ArraySource.from_table(table, weights)).restrict_to(self._domain)[0]
        bins = data.bin(self._lattice)
        outliers = zeros((0, dimensions + 1), bins.counts.dtype, bins.counts)
        if bins.missed:
            outliers = data.source.fold(self._find_outliers, self._join_outliers, small=True)
        like = zeros((0,), table.dtype, table)
        sample = BinnedSample(bins.counts, self._lattice, outliers, data.subsample, data.count)
        self._add_sample(sample, move_like(like, points) if hasattr(points, "device") else like)
        self.count += data.count
        return self

    def merge(self, other: "DensityAccumulator") -> Self:
        """Add all that another accumulator holds, in place.

        Parameters
        ----------
        other : DensityAccumulator
            With the same bounds, shape and boundary, on any device.

        Returns
        -------
        DensityAccumulator
            This one.
        """
        if not isinstance(other, DensityAccumulator):
            raise TypeError(
                f"only another accumulator can be merged, not {type(other).__name__}: use add for points"
            )
        if (self._lattice, self._domain.conditions) != (other._lattice, other._domain.conditions):
            raise ValueError(
                "accumulators can only be merged if their bounds, shape and boundary are the same"
            )
        if other._sample is not None:
            self._add_sample(other._sample, other._like)
        self.count += other.count
        return self

    def __add__(self, other: "DensityAccumulator") -> Self:
        total = object.__new__(type(self))  # `copy.copy` would take the bins through the host.
        vars(total).update(vars(self))
        return total.merge(other)

    def _add_sample(self, new: BinnedSample, like: Array) -> None:
        if (old := self._sample) is None:
            self._sample, self._like = new, like
            return
        self._sample = BinnedSample(
            old.counts + move_like(new.counts, old.counts),
            self._lattice,
            self._join_outliers([old.outliers, move_like(new.outliers, old.outliers)]),
            old.subsample.merge(new.subsample),
            old.n_rows + new.n_rows,
        )

    def _find_outliers(self, points: Array, weights: Array | None) -> Array:
        return find_outliers(points, weights, self._lattice)

    def _join_outliers(self, parts: list[Array]) -> Array:
        filled = [part for part in parts if part.shape[0]] or parts[:1]
        outliers = namespace(parts[0]).concat(filled) if len(filled) > 1 else filled[0]
        limit = _MAX_SURPLUS_OUTLIERS + math.prod(self._grid.shape)
        if outliers.shape[0] <= limit:
            return outliers
        return move_like(_pool_outliers(to_host(outliers), self._grid, limit // 2), outliers)  # synchronize

    @property
    def counts(self) -> Array:
        """The weight that linear binning has put on each node of the grid."""
        counts = self._require_sample().counts
        for axis, length in enumerate(self._grid.shape):
            first = round((self._grid.low[axis] - self._lattice.origin[axis]) / self._lattice.step[axis])
            counts = counts[(slice(None),) * axis + (slice(first, first + length), ...)]
        return move_like(counts * 1, self._like)

    def _require_sample(self) -> BinnedSample:
        if self._sample is None:
            raise ValueError("the accumulator is empty: add points that have weight first")
        return self._sample

    def density(
        self,
        bandwidth: BandwidthLike | SelectorName = "auto",
        *,
        kernel: KernelName = "gaussian",
        method: KdeMethod = "fft",
        adaptive: bool | float = False,
        transform: TransformLike | Literal["default"] = "default",
    ) -> Density:
        """The density of all that has been added so far.

        Parameters
        ----------
        bandwidth : float, array_like of shape (d,) or (d, d), or str
            As for `kde`.
        kernel, method : str
            As for `kde`.
        adaptive : bool or float
            As for `kde`.
        transform : {"auto", "log", "asinh", None} or sequence of them
            As for `kde`.

        Returns
        -------
        Density
            On the accumulator's grid, and on the device of its first chunk.
        """
        grid = self._grid
        return estimate_density(
            BinnedData(self._require_sample()._replace(n_rows=self.count)),
            bandwidth,
            self._like,
            kernel=kernel,
            shape=grid.shape,
            bounds=np.c_[grid.low, grid.high],
            boundary=self._domain.conditions,
            method=method,
            adaptive=adaptive,
            transform=transform,
            metric="euclidean",
            is_flat=len(grid.shape) == 1,
        )

    def _to_state(self) -> tuple[State, Array]:
        like = np.zeros(0) if self._sample is None else self._like
        return {
            "grid": grid_to_state(self._grid),
            "boundary": self._domain.conditions,
            "count": self.count,
            "precision": precision_to_state(like),
            "bins": None if self._sample is None else binned_to_state(self._sample),
        }, like

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        restored, grid = cls.__new__(cls), state["grid"]
        bounds = np.c_[grid["low"], grid["high"]]
        DensityAccumulator.__init__(restored, bounds, grid["shape"], boundary=state["boundary"])
        restored.count = state["count"]
        if state["bins"] is not None:
            restored._sample = binned_from_state(state["bins"], like)
            restored._lattice = restored._sample.lattice
            restored._like = precision_from_state(state["precision"], like)
        return restored


def _pool_outliers(outliers: np.ndarray, grid: Grid, max_rows: int) -> np.ndarray:
    """Centroids of cells that grow with the distance from the grid, and double until they are few enough."""
    positions, weights = (outliers[:, :-1] - grid.low) / grid.step, outliers[:, -1]
    distance = np.maximum(-positions, positions - (np.array(grid.shape) - 1)).max(axis=1)
    octaves = np.floor(np.log2(np.maximum(distance / _DISTANCE_PER_POOL_CELL, 1)))[:, None]
    while True:
        keys = np.c_[octaves, np.floor(positions / 2**octaves)]
        order = np.lexsort(keys.T)
        starts = np.flatnonzero(np.r_[True, np.diff(keys[order], axis=0).any(axis=1)])
        if len(starts) <= max_rows:
            break
        octaves = octaves + 1
    sums = np.add.reduceat((np.c_[positions, np.ones(len(weights))] * weights[:, None])[order], starts)
    return np.c_[grid.low + sums[:, :-1] / sums[:, -1:] * grid.step, sums[:, -1]]
