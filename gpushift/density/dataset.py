"""The points of an estimate, and what passes over them find: a subsample, their extent and their bins."""

import copy
import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from gpushift.backend.arrays import move_like, namespace, needs_gradient, working_float
from gpushift.backend.libraries import Array
from gpushift.core.points import Chunk, as_table
from gpushift.core.source import ArraySource, PointSource, Transform, add_all, take_weighted_rows
from gpushift.density.domain import Box, Domain
from gpushift.density.subsample import Subsample, draw_subsample
from gpushift.ops import binning
from gpushift.ops.binning import Lattice

MAX_COPIED_NUMBERS = 1 << 18  # Copying this many costs little beside the rest of a call.


class Bins(NamedTuple):
    counts: Array  # The weight at each node.
    lattice: Lattice
    variance: np.ndarray  # What binning added along each axis, in the data's units.
    missed: int  # Rows that fell off the lattice.


def bin_chunk(points: Array, weights: Array | None, lattice: Lattice, quadratic: bool = False) -> Bins:
    """Linear binning adds a variance of step² / 6, but only on average.

    The `quadratic` B-spline is slower, and adds step² / 4 to every point.
    """
    if needs_gradient(points) or needs_gradient(weights):
        bin_points = binning.portable.bin_quadratic if quadratic else binning.bin_linear_with_gradient
    else:
        bin_points = binning.bin_quadratic if quadratic else binning.bin_linear
    counts, missed = bin_points(points, weights, lattice)
    return Bins(counts, lattice, np.square(lattice.step) / (4 if quadratic else 6), missed)


def _bin_part(part: ArraySource, lattice: Lattice, quadratic: bool) -> Bins:
    """It also checks the points, for free if none misses: a row that is not finite would."""
    bins = part.fold(partial(bin_chunk, lattice=lattice, quadratic=quadratic), _add_bins)
    if bins.missed:
        part.check()
    return bins


def _add_bins(parts: list[Bins]) -> Bins:
    return parts[0]._replace(
        counts=add_all([part.counts for part in parts]), missed=sum(part.missed for part in parts)
    )


class Dataset:
    """A source whose points are checked only when a pass finds cause, with what the passes have found."""

    is_binned = False  # True where the rows are the nodes of a lattice that stands for the data.

    def __init__(self, source: PointSource, pooled_size: float | None = None) -> None:
        """Where each row stands for many points, `pooled_size` is their effective number."""
        self.pooled_size = pooled_size
        self.source, self.like, self.is_lazy = source, source.like, source.is_lazy
        self.count, self.dimensions = source.count, source.dimensions

    @property
    def is_large(self) -> bool:
        """Whether the data is too much to copy, or to read again, without need."""
        return self.count * self.like.shape[1] > MAX_COPIED_NUMBERS

    @property
    def is_single(self) -> bool:
        """Whether the data, and so the result, has no more precision than float32."""
        return working_float(self.like) == namespace(self.like).float32

    @property
    def effective_size(self) -> float:
        return self.pooled_size or (self.subsample.effective_size if self.source.is_weighted else self.count)

    @property
    def has_counts(self) -> bool:
        """Whether each row's weight is in proportion to the points that it stands for."""
        if self.pooled_size or not self.source.is_weighted:
            return True
        return math.isclose(self.subsample.effective_size, self.subsample.total_weight, rel_tol=1e-12)

    @cached_property
    def total_weight(self) -> Array:
        """With its gradient."""
        if "subsample" in vars(self) and not self.source.has_weight_gradient:
            return self.subsample.total_weight
        return self.source.total_weight

    @cached_property
    def subsample(self) -> Subsample:
        return draw_subsample(self.source)

    def with_subsample(self, subsample: Subsample) -> Self:
        other = copy.copy(self)
        other.subsample = subsample
        return other

    @cached_property
    def span(self) -> Box:
        """The extent of all the data."""
        everywhere = Domain.unbounded(self.dimensions)
        return self.extent(everywhere.low, everywhere.high)

    @cached_property
    def box(self) -> Box:
        """The extent of the data without its outliers."""
        return self.extent(*self.subsample.outlier_bounds)

    def extent(self, low: np.ndarray, high: np.ndarray) -> Box:
        """The least and greatest coordinates from `low` to `high`, among the points that have weight."""
        if "span" in vars(self) and (low <= self.span[0]).all() and (self.span[1] <= high).all():
            return self.span
        if not self.is_binned and "subsample" in vars(self) and self.subsample.is_complete:
            return self.subsample.extent(low, high)
        has_zeros = self.source.may_have_zero_weights
        step = partial(_chunk_extent, low=low, high=high, has_zeros=has_zeros)
        return self.source.fold(step, _join_extents, small=has_zeros and self.source.is_weighted)

    def bin(self, lattice: Lattice, quadratic: bool = False) -> Bins:
        bins = self.source.fold_parts(partial(_bin_part, lattice=lattice, quadratic=quadratic), _add_bins)
        self.source.is_checked = True
        return bins

    def gather(self) -> Chunk:
        """All the points and weights in the widest float, for exact sums."""
        return self.source.gather("a search without a grid")

    def copy(self) -> "Dataset":
        """The same points in memory of their own."""
        if not isinstance(self.source, ArraySource):
            return Dataset(ArraySource(*self.source.gather("storing this density")))
        own = copy.copy(self)
        own.source = self.source.copy()
        own.like = own.source.like
        return own

    def transform(self, function: Transform, dimensions: int, keeps_nan: bool = False) -> Self:
        """The same data with `function` applied to its points, as in `PointSource.transform`."""
        other = copy.copy(self)
        other._add_transform(function, dimensions, keeps_nan)
        other.dimensions = dimensions
        for name in ("box", "span"):
            vars(other).pop(name, None)
        if "subsample" in vars(self):
            other.subsample = replace(self.subsample, rows=function(self.subsample.rows))
        return other

    def _add_transform(self, function: Transform, dimensions: int, keeps_nan: bool) -> None:
        self.source = self.source.transform(function, dimensions, keeps_nan)

    def marginal(self, axes: list[int]) -> Self:
        if axes == list(range(self.dimensions)):
            return self
        other = self.transform(partial(_take_columns, axes=axes), len(axes))
        other.subsample = self.subsample.marginal(axes)
        return other

    def restrict_to(self, domain: Domain) -> tuple["Dataset", Domain]:
        """The data mapped inside the boundaries, and the domain with those that had no bounds at its ends."""
        if not domain.has_boundary:
            return self, domain
        first, last = self.span
        is_free = np.isinf(domain.low) & np.isinf(domain.high) & list(map(bool, domain.conditions))
        if is_free.any():  # An end at an outlier gets no boundary.
            low = np.where(is_free & (first == self.box[0]) & (first < last), first, domain.low)
            high = np.where(is_free & (last == self.box[1]) & (first < last), last, domain.high)
            domain = replace(domain, low=low, high=high)
        if (first >= domain.support.low).all() and (last <= domain.support.high).all():
            return self, domain
        return self.transform(domain.map_inside, self.dimensions), domain


def _take_columns(points: Array, axes: list[int]) -> Array:
    return namespace(points).stack([points[:, axis] for axis in axes], axis=1)


def _chunk_extent(
    points: Array, weights: Array | None, low: np.ndarray, high: np.ndarray, has_zeros: bool
) -> Box:
    if has_zeros and weights is not None:
        points = take_weighted_rows(points, weights)[0]
    if not points.shape[0]:
        return np.full(len(low), np.inf), np.full(len(low), -np.inf)
    first, last = binning.extent(points, low.tolist(), high.tolist())
    return np.array(first), np.array(last)


def _join_extents(boxes: list[Box]) -> Box:
    lows, highs = zip(*boxes, strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)


def as_dataset(points: Any, weights: Any, like: Array | None = None) -> Dataset:
    """From the user's arrays. They move to `like` if that is a tensor whose gradient is wanted."""
    points, weights = as_table(points, weights)
    if needs_gradient(like) and not needs_gradient(points) and not needs_gradient(weights):
        points, weights = move_like(points, like), None if weights is None else move_like(weights, like)
    return Dataset(ArraySource.from_table(points, weights).rescale_weights())
