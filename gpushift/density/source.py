"""The data as everything else sees it: pure steps on chunks, whose results combine.

Data that is not one array in memory overrides `Source.fold`, `rows` and `check`, and inherits the rest.
"""

import copy
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    is_floating,
    move_like,
    namespace,
    needs_gradient,
    take_rows,
    widest_float,
    working_float,
)
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.core.points import as_table, check_values, weight_range
from gpushift.density.domain import Domain
from gpushift.density.survey import Survey, survey_of
from gpushift.ops import binning
from gpushift.ops.binning import Lattice

Result = TypeVar("Result")
Chunk = tuple[Array, Array | None]
Box = tuple[np.ndarray, np.ndarray]

_CACHED_NUMBERS, _MOVED_NUMBERS = 1 << 16, 1 << 19
MAX_COPIED_NUMBERS = 1 << 18


class Bins(NamedTuple):
    counts: Array
    lattice: Lattice
    variance: np.ndarray  # What binning added along each axis, in the data's units.
    missed: int  # Rows that fell off the lattice.

    def plus(self, other: "Bins") -> "Bins":
        return self._replace(counts=self.counts + other.counts, missed=self.missed + other.missed)


def bin_chunk(points: Array, weights: Array | None, lattice: Lattice, smoothly: bool = False) -> Bins:
    """Linear binning adds a variance of step² / 6 only on average.

    `smoothly` takes the quadratic B-spline, which is slower but adds the same to every point.
    """
    if not (needs_gradient(points) or needs_gradient(weights)):
        counts, missed = (binning.bin_quadratic if smoothly else binning.bin_linear)(points, weights, lattice)
    elif smoothly:
        counts, missed = binning.portable.bin_quadratic(points, weights, lattice)
    else:
        counts, missed = binning.bin_linear_with_gradient(points, weights, lattice)
    return Bins(counts, lattice, np.square(lattice.step) / (4 if smoothly else 6), missed)


def _columns(points: Array, axes: list[int]) -> Array:
    return namespace(points).stack([points[:, axis] for axis in axes], axis=1)


class Source:
    """Points of shape (n, d) with their weights, which are checked. The points are checked when needed."""

    is_raw = True  # False where the rows are the nodes of a lattice that summarises the data.
    mixture_type: Any = None  # A kind of `Mixture`, for data whose rows cannot be had all at once.

    is_borrowed = False  # Whether the arrays are the caller's, and so may change once the call returns.
    _has_zeros = False
    _moves: tuple[Callable[[Array], Array], ...] = ()

    def __init__(self, points: Array, weights: Array | None, has_zeros: bool = True) -> None:
        self.points, self.weights, self._has_zeros = points, weights, has_zeros and weights is not None
        self.like = points  # An array of the rows' library and device, even where they are not at hand.
        self.count, self.dimensions = points.shape
        self._checked = False

    def fold(
        self, step: Callable[..., Result], combine: Callable[[Result, Result], Result], small: bool = False
    ) -> Result:
        """Combine `step(points, weights)` over the chunks, small ones if the step makes temporaries."""
        count, columns = self.points.shape
        few = max(chunk_size(_CACHED_NUMBERS if small else _MOVED_NUMBERS, self.points) // columns, 1)
        parts = iter_slices(count, few if small or self._moves else count)
        return reduce(combine, (step(*self._chunk(part)) for part in parts))

    def _moved(self, points: Array) -> Array:
        return reduce(lambda moved, move: move(moved), self._moves, points)

    def _chunk(self, part: slice) -> Chunk:
        return self._moved(self.points[part, :]), None if self.weights is None else self.weights[part]

    def rows(self) -> Chunk:
        """All the points and weights in the widest float, for exact sums."""
        self.check()
        (points, weights), wide = self._chunk(slice(None)), widest_float(self.points)
        return cast(points, wide), None if weights is None else cast(weights, wide)

    def mapped(self, move: Callable[[Array], Array], dimensions: int) -> "Source":
        """The same data with `move` applied to each chunk of points."""
        self.check()
        moved = copy.copy(self)
        moved._moves, moved.dimensions = (*self._moves, move), dimensions
        vars(moved).pop("box", None)
        if known := vars(moved).pop("survey", None):
            moved.survey = replace(known, rows=move(known.rows))
        return moved

    def along(self, axes: list[int]) -> "Source":
        if axes == list(range(self.dimensions)):
            return self
        chosen = self.mapped(partial(_columns, axes=axes), len(axes))
        chosen.survey = self.survey.along(axes)
        return chosen

    def within(self, domain: Domain) -> tuple["Source", Domain]:
        """The data folded inside the walls, which are at its ends where an axis reflects with no bounds."""
        if not domain.has_walls:
            return self, domain
        far = Domain.open(self.dimensions)
        least, most = self.extent(far.low, far.high)
        unbounded = np.isinf(domain.low) & np.isinf(domain.high) & list(map(bool, domain.boundaries))
        if unbounded.any():  # An end held by a stray stays open.
            low = np.where(unbounded & (least == self.box[0]) & (least < most), least, domain.low)
            high = np.where(unbounded & (most == self.box[1]) & (least < most), most, domain.high)
            domain = replace(domain, low=low, high=high)
        walls = domain.walls_only
        if (least >= walls.low).all() and (most <= walls.high).all():
            return self, domain
        return self.mapped(domain.folded, self.dimensions), domain

    def check(self) -> None:
        if not self._checked:
            check_values(self.points)
            self._checked = True

    @property
    def is_large(self) -> bool:
        """Whether the data is too much to copy, or to read again, without need."""
        return self.count * self.like.shape[1] > MAX_COPIED_NUMBERS

    @property
    def is_single(self) -> bool:
        """Whether the data, and so the result, has no more precision than float32."""
        return working_float(self.like) == namespace(self.like).float32

    def copied(self) -> "Source":
        own = copy.copy(self)
        own.points, own.weights = self.points * 1, None if self.weights is None else self.weights * 1
        own.like, own.is_borrowed = own.points, False
        return own

    @property
    def size(self) -> float:
        """The effective number of points."""
        return self.count if self.weights is None else self.survey.size

    @cached_property
    def total(self) -> Array:
        """The sum of the weights, with its gradient."""
        if self.weights is None:
            return float(self.count)
        if "survey" in vars(self) and not needs_gradient(self.weights):
            return self.survey.total
        return self.fold(
            lambda _, weights: namespace(weights).sum(weights, dtype=widest_float(weights)), operator.add
        )

    @cached_property
    def survey(self) -> Survey:
        def merged(one: Survey | None, other: Survey | None) -> Survey | None:
            return one.merged(other) if one and other else one or other

        survey: Any = self.fold(survey_of, merged)
        if not np.isfinite(survey.rows).all():
            self.check()
        return survey

    @cached_property
    def box(self) -> Box:
        """The extent of the data without its strays."""
        return self.extent(*self.survey.fences)

    def extent(self, low: np.ndarray, high: np.ndarray) -> Box:
        """The least and greatest coordinates from `low` to `high`, among the points that have weight."""
        if self.is_raw and "survey" in vars(self) and len(self.survey.rows) == self.count:
            return self.survey.extent(low, high)
        has_zeros = self._has_zeros  # A step may be sent to another process, so it must not hold the source.

        def step(points: Array, weights: Array | None) -> Box:
            if has_zeros and weights is not None:
                points = take_rows(detach(points), namespace(points).nonzero(weights)[0])  # synchronize
            if not points.shape[0]:
                return np.full(len(low), np.inf), np.full(len(low), -np.inf)
            least, most = binning.extent(points, low.tolist(), high.tolist())
            return np.array(least), np.array(most)

        return self.fold(step, lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])), has_zeros)

    def bins(self, lattice: Lattice, smoothly: bool = False) -> Bins:
        bins = self.fold(partial(bin_chunk, lattice=lattice, smoothly=smoothly), Bins.plus)
        if bins.missed:
            self.check()
        return bins


def as_source(points: Any, weights: Any, like: Array | None = None) -> Source:
    """Check the user's data. It moves to `like` if that is a tensor whose gradient must reach the result."""
    points, weights = as_table(points, weights)
    if needs_gradient(like) and not needs_gradient(points) and not needs_gradient(weights):
        points, weights = move_like(points, like), None if weights is None else move_like(weights, like)
    if weights is None:
        return Source(points, None)
    weights = weights if is_floating(weights) else cast(weights, working_float(weights))
    least, most = weight_range(weights)
    if not 1e-30 < most < 1e30:  # Likelihoods often are this extreme, and their products would not fit.
        weights = cast(weights, widest_float(weights)) / most
    return Source(points, weights, has_zeros=least == 0)
