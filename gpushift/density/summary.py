"""Bins in place of the data: what a result keeps of a large array, and an accumulator of a stream."""

import math
import operator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpushift.backend.arrays import cast, detach, namespace, needs_gradient, take_rows, widest_float, zeros
from gpushift.backend.libraries import Array
from gpushift.density.grid import COARSEST, GOOD, RESOLVED, aligned_lattice
from gpushift.density.mixture import Mixture
from gpushift.density.source import MAX_COPIED_NUMBERS, Bins, Chunk, Source
from gpushift.density.survey import Survey
from gpushift.ops import binning
from gpushift.ops.binning import Lattice

_FINE_ON_PER_LINE = 16.0


class Summary(Source):
    """The nodes that hold weight, and the strays that miss the lattice, as the rows of a source."""

    is_raw = False

    def __init__(self, counts: Array, lattice: Lattice, strays: Array, survey: Survey, count: int) -> None:
        self._counts, self._lattice, self._strays, self._unit = counts, lattice, strays, survey.total
        self.count, self.dimensions, self.like, self._checked = count, counts.ndim, strays[:0, :-1], True
        weights, norm = survey.weights / survey.total, survey.norm / survey.total
        self.survey = replace(survey, weights=weights, total=1.0, norm=norm, grain=np.array(lattice.step))

    @cached_property
    def _index(self) -> tuple[Array, ...]:
        return namespace(self._counts).nonzero(detach(self._counts))  # synchronize

    @cached_property
    def points(self) -> Array:
        return self._with_strays([cast(at, self._counts.dtype) for at in self._index])

    @cached_property
    def weights(self) -> Array:  # type: ignore[override]
        return namespace(self._counts).concat([self._beside(0, 0), self._strays[:, -1]]) / self._unit

    @property
    def size(self) -> float:
        return self.survey.size

    def _with_strays(self, places: list[Array]) -> Array:
        xp, (origins, steps, _) = namespace(self._counts), self._lattice
        columns = [place * step + origin for place, origin, step in zip(places, origins, steps, strict=True)]
        return xp.concat([xp.stack(columns, axis=1), self._strays[:, :-1]])

    def _beside(self, axis: int, offset: int) -> Array:
        """For each node that holds weight, the weight so many nodes further along an axis."""
        xp, shape = namespace(self._counts), self._lattice.shape
        wanted = self._index[axis] + offset
        index = [*self._index[:axis], xp.clip(wanted, 0, shape[axis] - 1), *self._index[axis + 1 :]]
        found = self._counts[tuple(index)]
        return xp.where(index[axis] == wanted, found, xp.zeros_like(found))

    @cached_property
    def _unbinned(self) -> Array:
        """The nodes, moved back towards the points that gave them their weight.

        Two nodes on their own go to their centroid, which restores a lone point exactly. Among many,
        a twelfth of the slope of the log weight takes off the variance that binning added.
        """
        xp, places = namespace(self._counts), []
        for axis, at in enumerate(self._index):
            first, before, here, after, last = (self._beside(axis, offset) for offset in range(-2, 3))
            is_pair = (before + last == 0) | (first + after == 0)
            weight = xp.where(is_pair, before + here + after, 4 * (before + 4 * here + after))
            places.append(cast(at, weight.dtype) + (after - before) / weight)
        return self._with_strays(places)

    def rows(self) -> Chunk:
        return self._moved(self._unbinned), self.weights

    def bins(self, lattice: Lattice, smoothly: bool = False) -> Bins:
        bins, grain = super().bins(lattice), np.asarray(self.survey.grain)
        # On a lattice as fine as their own, the nodes land on nodes and spread no further.
        return bins._replace(variance=grain**2 / 6 + bins.variance * (np.array(lattice.step) > 1.001 * grain))


def strays_of(points: Array, weights: Array | None, lattice: Lattice) -> Array:
    """The rows that have weight and miss the lattice, each with its weight in a last column."""
    xp, wide, misses = namespace(points), widest_float(points), ~binning.covers(points, lattice)
    index = xp.nonzero(misses if weights is None else misses & (weights > 0))[0]  # synchronize
    rows = cast(take_rows(points, index), wide)
    masses = xp.ones_like(rows[:, 0]) if weights is None else cast(take_rows(weights, index), wide)
    return xp.concat([rows, masses[:, None]], axis=1)


def snapshot(mixture: Mixture, bins: Bins | None) -> Source:
    """The mixture's data in memory of its own: a copy, or bins and strays where those take less.

    `bins` are those of the estimate, if it has any.
    """
    source = mixture.source
    if bins is None or needs_gradient(bins.counts):
        return source.copied()
    nodes, numbers = math.prod(bins.lattice.shape), source.count * source.dimensions
    is_fine = min(mixture.widths / bins.lattice.step) >= 0.99 * _least_resolution(mixture)
    if not is_fine or bins.missed * source.dimensions > max(nodes, MAX_COPIED_NUMBERS):
        bins = _bins_of_all(mixture, numbers // 4)
    if bins is None or math.prod(bins.lattice.shape) > numbers:
        return source.copied()
    xp, parts = namespace(bins.counts), [zeros((0, source.dimensions + 1), bins.counts.dtype, bins.counts)]
    if bins.missed:
        parts += source.fold(
            lambda points, weights: [strays_of(points, weights, bins.lattice)], operator.add, small=True
        )
    return Summary(bins.counts, bins.lattice, xp.concat(parts), source.survey, source.count)


def _least_resolution(mixture: Mixture) -> float:
    """At which a sum over nodes can stand for one over points. Kinks need more, above all on a line."""
    if mixture.kernel.is_gaussian:
        return COARSEST
    return _FINE_ON_PER_LINE if mixture.dimensions == 1 else RESOLVED


def _bins_of_all(mixture: Mixture, most_nodes: int) -> Bins | None:
    """Bins that cover the data and resolve the kernel, or None if that takes too many nodes."""
    low, high = box = mixture.source.box
    for resolution in (GOOD, RESOLVED):
        step = mixture.widths / max(resolution, _least_resolution(mixture))
        if np.log((high - low) / step + 6).sum() < math.log(most_nodes):
            return mixture.source.bins(aligned_lattice(box, step, mixture.domain, low))
    return None
