"""The log density at given points: by exact sums, or from a fine grid where those would be slow."""

import math
from functools import cached_property

import numpy as np

from gpushift.backend.arrays import cast, move_like, needs_gradient, widest_float
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth, as_bandwidth
from gpushift.core.kernels import RadialKernel
from gpushift.core.source import ArraySource
from gpushift.density.convolution import convolve_bins
from gpushift.density.dataset import Dataset
from gpushift.density.domain import Domain
from gpushift.density.grid import MAX_GRID_AXES, Grid
from gpushift.density.grid_density import GridDensity
from gpushift.density.lattice import make_aligned_lattice
from gpushift.density.mixture import Mixture

_MAX_EXACT_PAIRS = 1 << 25  # Of a point and a query: some hundredths of a second.
# By dimension, nodes in a standard deviation. Quadratic bins are then within 0.1% of a lone kernel, down to
# a thousandth of its height.
_RESOLUTIONS = {1: 16, 2: 8, 3: 8}
_MAX_NODES, _PAIRS_PER_NODE = 1 << 24, 200  # A node costs about as much as so many pairs.
_TAILS = (0.0, 0.001, 0.01, 0.05)  # That a grid leaves to exact sums, if it cannot hold more.


class PointValues:
    """For checked points, which it keeps, and a bandwidth that is a number or a matrix."""

    def __init__(
        self, points: Array, weights: Array | None, kernel: RadialKernel, bandwidth: Bandwidth
    ) -> None:
        # Whitened, a tilted Gaussian is separable.
        points, dimensions = cast(points, widest_float(points)), points.shape[1]
        self._bandwidth, self._origin = (
            bandwidth,
            move_like(Dataset(ArraySource(points)).subsample.median, points),
        )
        data = Dataset(ArraySource(bandwidth.whiten(points - self._origin), weights))
        data.source.is_checked = True
        self._mixture = Mixture(data, Domain.unbounded(dimensions), kernel, as_bandwidth(1.0, dimensions))

    def logpdf(self, queries: Array) -> Array:
        """Of checked queries, on the points' device and in the widest float."""
        queries = cast(move_like(queries, self._origin), self._origin.dtype)
        if not queries.shape[0]:
            return queries[:, 0]
        queries, mixture = self._bandwidth.whiten(queries - self._origin), self._mixture
        pairs = queries.shape[0] * mixture.data.count
        is_slow = (
            pairs > _MAX_EXACT_PAIRS and not needs_gradient(queries) and not needs_gradient(mixture.data.like)
        )
        uses_grid = is_slow and self._grid and math.prod(self._grid.shape) * _PAIRS_PER_NODE < pairs
        return (self._estimate if uses_grid else mixture).logpdf(queries) - float(self._bandwidth.log_volume)

    @cached_property
    def _grid(self) -> Grid | None:
        mixture, data = self._mixture, self._mixture.data
        if not mixture.kernel.is_gaussian or mixture.dimensions > MAX_GRID_AXES:
            return None
        for tail in _TAILS:
            low, high = data.subsample.inliers.quantiles([tail, 1 - tail]) if tail else data.box
            low, lengths = (
                low - mixture.reach,
                np.ceil((high - low + 2 * mixture.reach) * _RESOLUTIONS[len(low)]),
            )
            if lengths.prod() <= _MAX_NODES:
                return Grid(
                    low, low + lengths / _RESOLUTIONS[len(low)], tuple(int(length) + 1 for length in lengths)
                )
        return None

    @cached_property
    def _estimate(self) -> GridDensity:
        mixture, grid = self._mixture, self._grid
        assert grid is not None
        box = mixture.data.extent(grid.low - mixture.reach, grid.high + mixture.reach)
        bins = mixture.data.bin(
            make_aligned_lattice(box, grid.step, mixture.domain, grid.low), quadratic=True
        )
        estimate = GridDensity(mixture, grid, "fft")
        estimate.values = convolve_bins(bins, mixture, grid, "fft", mixture.data.total_weight)
        return estimate
