"""Bins continued beyond their lattice: with zeros, or with the images of the data that boundaries make."""

import math

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, zeros
from gpushift.backend.libraries import Array
from gpushift.density.domain import Domain
from gpushift.ops.binning import Lattice
from gpushift.ops.borders import source_index

_MIN_RUN = 256  # Shorter runs of nodes, on average, are quicker to take by an index.


def pad_bins(
    counts: Array, lattice: Lattice, domain: Domain, axis: int, start: int, stop: int, sign: int = 0
) -> Array:
    """Nodes `start` to `stop` of an axis, with the images of the data that its boundaries make.

    A `sign` of 1 keeps only the images that are not mirrored, and −1 only the mirrored ones.
    """
    boundaries, length = domain.boundaries(axis), counts.shape[axis]
    if not any(map(math.isfinite, boundaries)):
        first, last = (min(max(end, 0), length) for end in (start, stop))
        before = min(max(-start, 0), stop - start)
        gaps = (before, stop - start - before - (last - first))
        empty = [
            zeros((*counts.shape[:axis], gap, *counts.shape[axis + 1 :]), counts.dtype, counts)
            for gap in gaps
        ]
        kept = counts[(slice(None),) * axis + (slice(first, last) if first < last else slice(0), ...)]
        return namespace(counts).concat([empty[0], kept, empty[1]], axis=axis)
    places = [(end - lattice.origin[axis]) / lattice.step[axis] for end in boundaries]
    far = 4 * (
        length + abs(start) + abs(stop) + max(abs(round(place)) for place in places if math.isfinite(place))
    )
    low, high = (round(min(max(place, -far), far)) for place in places)  # An open end is a distant boundary.
    nodes = np.arange(start, stop) - low
    if domain.conditions[axis] == "periodic":
        inside = low + source_index(nodes, high - low, "wrap")
        sources = [inside, inside - (high - low), inside + (high - low)]
    else:
        inside = low + source_index(nodes, high - low + 1, "mirror")
        sources = [inside, 2 * low - inside, 2 * high - inside]
        if sign:
            is_wanted = nodes // (high - low) % 2 == (sign < 0)
            sources = [np.where(is_wanted == (rank == 0), index, -1) for rank, index in enumerate(sources)]
    return _sum_nodes(counts, axis, np.array(sources))


def _sum_nodes(counts: Array, axis: int, sources: np.ndarray) -> Array:
    """For each column of indices, the sum of those nodes that exist.

    The lattice overhangs the boundaries, so up to three nodes map to the same one. Most have one source.
    """
    xp, length = namespace(counts), counts.shape[axis]
    sources = np.where((sources >= 0) & (sources < length), sources, -1)
    is_irregular, column = (sources >= 0).sum(axis=0) != 1, (-1,) + (1,) * (counts.ndim - 1 - axis)
    sums = sum(
        xp.take(counts, move_like(np.maximum(index, 0), counts), axis=axis)
        * cast(move_like((index >= 0).reshape(column), counts), counts.dtype)
        for index in sources[:, is_irregular]
    )
    places = np.where(is_irregular, length - 1 + is_irregular.cumsum(), sources.max(axis=0))
    return _take_runs(xp.concat([counts, sums], axis=axis), axis, places)


def _take_runs(array: Array, axis: int, places: np.ndarray) -> Array:
    """`take`, by slices where the places are long runs up or down, so that a device needs no index."""
    xp, steps = namespace(array), np.diff(places)
    starts = np.flatnonzero(np.r_[True, (abs(steps) != 1) | np.r_[False, steps[1:] == -steps[:-1]]])
    if len(places) < _MIN_RUN * len(starts):
        return xp.take(array, move_like(places, array), axis=axis)
    parts = []
    for first, last in zip(places[starts].tolist(), places[np.r_[starts[1:], 0] - 1].tolist(), strict=True):
        part = array[(slice(None),) * axis + (slice(min(first, last), max(first, last) + 1), ...)]
        parts.append(part if first <= last else xp.flip(part, axis=axis))
    return xp.concat(parts, axis=axis)
