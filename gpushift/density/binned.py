"""Bins in place of the data: what a result keeps of a large array, and an accumulator of a stream."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    move_like,
    namespace,
    needs_gradient,
    take_rows,
    widest_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.core.points import Chunk
from gpushift.core.source import ArraySource, Transform, add_all
from gpushift.density import dataset
from gpushift.density.dataset import Bins, Dataset
from gpushift.density.domain import Domain
from gpushift.density.grid import HIGH_RESOLUTION, LOW_RESOLUTION, MIN_RESOLUTION
from gpushift.density.lattice import MARGIN_NODES, make_aligned_lattice
from gpushift.density.mixture import Mixture
from gpushift.density.subsample import Subsample
from gpushift.ops import binning
from gpushift.ops.binning import Lattice

_KINKED_1D_RESOLUTION = 16.0  # On a line, no other axis averages out the error at a kernel's kink.
_MIN_COMPRESSION = 4  # Numbers of data for each node, for bins to be worth a pass of their own.
_SAME_STEP = 1.001  # Lattices whose steps are within this ratio are the same but for rounding.


class BinnedSample(NamedTuple):
    """Points as linear bins, without loss of weight."""

    counts: Array
    lattice: Lattice
    outliers: Array  # (k, d + 1): the points that miss the lattice, and their weights.
    subsample: Subsample
    n_rows: int


class BinnedData(Dataset):
    """A dataset whose rows are the nodes that hold weight, and then the outliers. The weights sum to 1."""

    is_binned, is_lazy = True, False

    def __init__(self, sample: BinnedSample) -> None:
        self.sample, self.like = sample, sample.outliers[:0, :-1]
        self.count, self.dimensions = sample.n_rows, sample.counts.ndim
        self.axes = list(range(self.dimensions))  # Those of the lattice that a marginal has kept.
        self._transforms: tuple[Transform, ...] = ()
        raw, total = sample.subsample, sample.subsample.total_weight
        self.subsample = Subsample(
            raw.rows, raw.weights / total, 1.0, raw.weight_norm / total, np.array(sample.lattice.step)
        )
        self.pooled_size = raw.effective_size

    @cached_property
    def source(self) -> ArraySource:  # type: ignore[override]
        counts, _, outliers, subsample, _ = self.sample
        weights = namespace(counts).concat([self._neighbor_counts(0, 0), outliers[:, -1]])
        nodes = self._append_outliers([cast(at, counts.dtype) for at in self._occupied])
        source = ArraySource(nodes, weights / subsample.total_weight)
        source.transforms, source.dimensions = self._transforms, self.dimensions
        source.is_checked, source.may_have_zero_weights = True, False
        return source

    def _add_transform(self, function: Transform, dimensions: int, keeps_nan: bool) -> None:
        self._transforms += (function,)
        if "source" in vars(self):  # Otherwise the nodes are listed only if a pass needs them.
            self.source = self.source.transform(function, dimensions)

    def marginal(self, axes: list[int]) -> Self:
        other = super().marginal(axes)
        other.axes = [self.axes[axis] for axis in axes]
        return other

    def restrict_to(self, domain: Domain) -> tuple[Dataset, Domain]:
        """The points were mapped inside before they were binned."""
        return self, domain

    def as_points(self) -> Dataset:
        """The points themselves if the subsample has them all, and else the nodes as weighted points."""
        subsample = self.subsample
        if subsample.is_complete:
            rows, weights = (move_like(part, self.like) for part in (subsample.rows, subsample.weights))
            return Dataset(ArraySource(rows, weights), self.pooled_size).with_subsample(
                replace(subsample, bin_step=0.0)
            )
        return Dataset(ArraySource(*self.gather()), self.pooled_size).with_subsample(subsample)

    def gather(self) -> Chunk:
        return self.source.apply_transforms(self._unbinned_points), self.source.weights

    def bin(self, lattice: Lattice, quadratic: bool = False) -> Bins:
        bins, own_step = super().bin(lattice), np.asarray(self.subsample.bin_step)
        # On a lattice as fine as their own, the nodes land on nodes and spread no further.
        is_coarser = np.array(lattice.step) > _SAME_STEP * own_step
        return bins._replace(variance=own_step**2 / 6 + bins.variance * is_coarser)

    @cached_property
    def _occupied(self) -> tuple[Array, ...]:
        """For each axis, the index of each node that holds weight."""
        return namespace(self.sample.counts).nonzero(detach(self.sample.counts))  # synchronize

    def _append_outliers(self, positions: list[Array]) -> Array:
        """Points from positions on the lattice, one array an axis, followed by the outliers."""
        xp, (origins, steps, _) = namespace(self.like), self.sample.lattice
        columns = [at * step + origin for at, origin, step in zip(positions, origins, steps, strict=True)]
        return xp.concat([xp.stack(columns, axis=1), self.sample.outliers[:, :-1]])

    def _neighbor_counts(self, axis: int, offset: int) -> Array:
        """For each occupied node, the weight so many nodes further along an axis."""
        xp, counts, occupied = namespace(self.like), self.sample.counts, self._occupied
        wanted = occupied[axis] + offset
        index = [*occupied[:axis], xp.clip(wanted, 0, counts.shape[axis] - 1), *occupied[axis + 1 :]]
        found = counts[tuple(index)]
        return xp.where(index[axis] == wanted, found, xp.zeros_like(found))

    @cached_property
    def _unbinned_points(self) -> Array:
        """The nodes, moved back towards the points that gave them their weight.

        Two nodes on their own go to their centroid, which restores a lone point exactly. Among many,
        a twelfth of the slope of the log weight takes off the variance that binning added.
        """
        xp, positions = namespace(self.like), []
        for axis, at in enumerate(self._occupied):
            first, before, here, after, last = (self._neighbor_counts(axis, step) for step in range(-2, 3))
            is_pair = (before + last == 0) | (first + after == 0)
            weight = xp.where(is_pair, before + here + after, 4 * (before + 4 * here + after))
            positions.append(cast(at, weight.dtype) + (after - before) / weight)
        return self._append_outliers(positions)


def find_outliers(points: Array, weights: Array | None, lattice: Lattice) -> Array:
    """The rows that have weight and miss the lattice, each with its weight in a last column."""
    xp, wide, misses = namespace(points), widest_float(points), ~binning.covers(points, lattice)
    index = xp.nonzero(misses if weights is None else misses & (weights > 0))[0]  # synchronize
    rows = cast(take_rows(points, index), wide)
    masses = xp.ones_like(rows[:, 0]) if weights is None else cast(take_rows(weights, index), wide)
    return xp.concat([rows, masses[:, None]], axis=1)


def list_outliers(points: Array, weights: Array | None, lattice: Lattice) -> list[Array]:
    return [find_outliers(points, weights, lattice)]


def compress(mixture: Mixture, bins: Bins | None) -> Dataset:
    """The mixture's data in memory of its own: a copy, or bins and outliers where those take less.

    `bins` are those of the estimate, if it has any.
    """
    data = mixture.data
    if bins is None or needs_gradient(bins.counts):
        return data.copy()
    nodes, numbers = math.prod(bins.lattice.shape), data.count * data.dimensions
    is_fine = min(mixture.widths / bins.lattice.step) >= 0.99 * _min_resolution(mixture)  # But for rounding.
    if not is_fine or bins.missed * data.dimensions > max(nodes, dataset.MAX_COPIED_NUMBERS):
        bins = _bin_all(mixture, numbers // _MIN_COMPRESSION)
    if bins is None or math.prod(bins.lattice.shape) > numbers:
        return data.copy()
    parts = [zeros((0, data.dimensions + 1), bins.counts.dtype, bins.counts)]
    if bins.missed:
        parts += data.source.fold(partial(list_outliers, lattice=bins.lattice), add_all, small=True)
    outliers = namespace(bins.counts).concat(parts)
    return BinnedData(BinnedSample(bins.counts, bins.lattice, outliers, data.subsample, data.count))


def _min_resolution(mixture: Mixture) -> float:
    """At which a sum over nodes can stand for one over points."""
    if mixture.kernel.is_gaussian:
        return MIN_RESOLUTION
    return _KINKED_1D_RESOLUTION if mixture.dimensions == 1 else LOW_RESOLUTION


def _bin_all(mixture: Mixture, max_nodes: int) -> Bins | None:
    """Bins that cover the data and resolve the kernel, or None if that takes too many nodes."""
    low, high = box = mixture.data.box
    for resolution in (HIGH_RESOLUTION, LOW_RESOLUTION):
        step = mixture.widths / max(resolution, _min_resolution(mixture))
        if np.log((high - low) / step + 2 * (MARGIN_NODES + 1)).sum() < math.log(max_nodes):
            return mixture.data.bin(make_aligned_lattice(box, step, mixture.domain, low))
    return None
