"""Gaussian estimates of many small sets at once: one binning, and then a matrix product an axis."""

import math
import warnings

import numpy as np

from gpushift.backend.arrays import (
    arange,
    cast,
    detach,
    move_like,
    namespace,
    running_sum,
    take_rows,
    to_host,
)
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.core.kernels import KERNELS
from gpushift.density.dataset import bin_chunk
from gpushift.density.domain import BoundsLike, Box, as_domain
from gpushift.density.grid import (
    COARSE_ADVICE,
    HIGH_RESOLUTION,
    LOW_RESOLUTION,
    MIN_RESOLUTION,
    TOO_COARSE,
    check_size,
)
from gpushift.density.selectors.rules import rule_of_thumb
from gpushift.density.subsample import find_outlier_bounds, weighted_quantile
from gpushift.ops.binning import Lattice

# Nodes along an axis of a grid or a lattice, by dimension.
_MIN_LENGTH = {1: 256, 2: 48, 3: 24}
_MAX_LENGTH = {1: 2048, 2: 256, 3: 96}
_NUMBERS_PER_CHUNK = 1 << 19
_MARGIN = 4  # Of a grid beyond its points, in bandwidths.
_MIN_LATTICE_RESOLUTION = 3.5
_NEGLIGIBLE_TAIL = 1e-6  # Of the weight. A grid need not cover it, and so leaves out padding.
_MIN_RELATIVE_SPREAD = 1e-14  # Less is rounding.
_MIN_STEPS_PER_WIDTH = 0.6  # A narrower kernel would lose mass between the nodes.
_MAX_SQUARED = 400.0  # In bandwidths. It keeps exp above the denormal numbers, which are slow.


def batched_gaussian_kde(
    sets: Array, weights: Array, bandwidth: str | Array, shape: tuple[int, ...] | None, bounds: BoundsLike
) -> tuple[Array, Box, np.ndarray]:
    """The values, the ends of the grids and the bandwidths of checked sets, whose weights sum to 1."""
    xp, (count, _, dimensions) = namespace(sets), sets.shape
    columns = xp.stack([cast(sets[..., axis], weights.dtype) for axis in range(dimensions)], axis=1)
    domain = as_domain(bounds, None, dimensions)
    low, high = (np.tile(end, (count, 1)) for end in (domain.low, domain.high))
    is_bounded = np.isfinite(high - low).all()
    if isinstance(bandwidth, str) or not is_bounded:
        order = xp.argsort(detach(columns), axis=2, stable=False)
        ordered = xp.take_along_axis(detach(columns), order, axis=2)
        masses = xp.take_along_axis(xp.broadcast_to(detach(weights)[:, None, :], order.shape), order, axis=2)
        cumulative = running_sum(masses)
    if isinstance(bandwidth, str):
        bandwidth = _apply_rule(bandwidth, ordered, masses, cumulative)
    widths = to_host(bandwidth)  # synchronize
    if not is_bounded:
        low, high = domain.fit_around(*_inlier_extent(ordered, cumulative), _MARGIN * widths)
    shape = shape or _choose_lengths(high - low, widths / LOW_RESOLUTION, _MIN_LENGTH[dimensions])
    check_size((count, *shape))
    steps = (high - low) / (np.array(shape) - 1)
    if (coarse := np.flatnonzero((widths < MIN_RESOLUTION * steps).any(axis=1))).size:
        warnings.warn(
            f"{TOO_COARSE} in {coarse.size} sets, from set {coarse[0]} on, so their values are averages "
            f"over cells. {COARSE_ADVICE}",
            stacklevel=4,
        )
    reach = KERNELS["gaussian"].cutoff * np.maximum(widths, steps)
    least, most = _extent(columns, low - reach, high + reach)
    # Integer ratios to the grid keep the lattice still under small changes, as gradients assume.
    cells = (
        steps
        * np.maximum(widths / steps // HIGH_RESOLUTION, 1)
        / np.ceil(_MIN_LATTICE_RESOLUTION * steps / widths)
    )
    cells *= np.maximum(np.ceil((most - least) / cells / (_MAX_LENGTH[dimensions] - 2)), 1)
    least = low + np.floor((least - low) / cells - 1e-9) * cells
    lengths = _choose_lengths(most - least, cells, 1)
    # On a line each weight of a matrix would be used once, so only those within a node's reach are made.
    band = 2 * int(max((reach / cells).max(), KERNELS["gaussian"].cutoff)) + 3
    taps = band if dimensions == 1 else max(lengths)
    numbers = math.prod(map(max, lengths, shape)) + taps * max(shape) + sets.shape[1]
    size = max(chunk_size(_NUMBERS_PER_CHUNK, sets) // numbers, 1)
    parts = []
    for part in iter_slices(count, size):
        values = _bin_sets(columns[part, ...], weights[part, :], least[part], cells[part], lengths)
        for axis, length in enumerate(shape):
            nodes = (low - least)[part, axis, None] + steps[part, axis, None] * np.arange(length)
            values = _convolve_axis(
                values, nodes, cells[part, axis], bandwidth[part, axis], steps[part, axis], taps
            )
        parts.append(values)
    return xp.concat(parts), (low, high), widths


def _choose_lengths(extents: np.ndarray, steps: np.ndarray, least: int) -> tuple[int, ...]:
    lengths = np.clip(np.ceil((extents / steps).max(axis=0)) + 1, least, _MAX_LENGTH[extents.shape[1]])
    return tuple(map(int, lengths))


def _apply_rule(name: str, ordered: Array, masses: Array, cumulative: Array) -> Array:
    xp = namespace(ordered)
    size = 1 / xp.sum(masses**2, axis=2)
    offsets = ordered - xp.sum(masses * ordered, axis=2, keepdims=True)
    deviation = xp.sqrt(xp.sum(masses * offsets**2, axis=2) / xp.clip(1 - 1 / size, 1e-9, None))
    low, high = (
        weighted_quantile(ordered, cumulative, probability, size[..., None]) for probability in (0.25, 0.75)
    )
    widths = rule_of_thumb(name, deviation, high - low, size, ordered.shape[1])
    if (flat := np.argwhere(to_host(widths <= _MIN_RELATIVE_SPREAD * xp.abs(low)))).size:  # synchronize
        raise ValueError(f"set {flat[0, 0]} has no spread on axis {flat[0, 1]}: pass a bandwidth")
    return widths


def _inlier_extent(ordered: Array, cumulative: Array) -> Box:
    xp = namespace(ordered)

    def quantiles(probabilities: list[float]) -> np.ndarray:
        places = xp.stack(
            [
                xp.count_nonzero(cumulative[..., :-1] < float(probability), axis=2)
                for probability in probabilities
            ],
            axis=2,
        )
        return np.moveaxis(to_host(xp.take_along_axis(ordered, places, axis=2)), 2, 0)  # synchronize

    low, high = find_outlier_bounds(quantiles)
    first, last = quantiles([_NEGLIGIBLE_TAIL, 1 - _NEGLIGIBLE_TAIL])
    return _extent(ordered, np.maximum(low, first), np.minimum(high, last))


def _extent(columns: Array, low: np.ndarray, high: np.ndarray) -> Box:
    """Each set's least and greatest coordinates from `low` to `high`, or `low` if there are none."""
    xp, columns = namespace(columns), detach(columns)
    floor, ceiling = (move_like(end[..., None], columns) for end in (low, high))
    least = xp.min(xp.where(columns >= floor, columns, ceiling), axis=2)
    most = xp.max(xp.where(columns <= ceiling, columns, floor), axis=2)
    least, most = to_host(least), to_host(most)  # synchronize
    return np.where(least <= most, least, low), np.where(least <= most, most, low)


def _bin_sets(
    columns: Array, weights: Array, origins: np.ndarray, cells: np.ndarray, lengths: tuple[int, ...]
) -> Array:
    """The sets' lattices lie end to end along the first axis, so that one pass bins them all."""
    xp, count = namespace(columns), columns.shape[0]
    positions = (columns - move_like(origins[..., None], columns)) / move_like(cells[..., None], columns)
    first, shape = positions[:, 0, :], [length + 1 for length in lengths]
    places = first + cast(arange(count, columns)[:, None] * shape[0], first.dtype)
    places = xp.where((first >= 0) & (first < lengths[0]), places, xp.full_like(first, -1))
    table = xp.stack([places, *(positions[:, axis, :] for axis in range(1, len(shape)))], axis=2)
    lattice = Lattice((0.0,) * len(shape), (1.0,) * len(shape), (count * shape[0], *shape[1:]))
    bins = bin_chunk(xp.reshape(table, (-1, len(shape))), xp.reshape(weights, (-1,)), lattice)
    return xp.reshape(bins.counts, (count, *shape))


def _convolve_axis(
    values: Array, nodes: np.ndarray, cells: np.ndarray, widths: Array, steps: np.ndarray, taps: int
) -> Array:
    """Take each set's first axis from its lattice to its grid's `nodes`, and put that axis last.

    With fewer `taps` than cells, each node of a line reads so many cells around it.
    """
    xp, (count, length, *others) = namespace(values), values.shape
    # Binning has done a little of the smoothing.
    floor = move_like((_MIN_STEPS_PER_WIDTH * np.maximum(steps, cells)) ** 2, values)
    variances = xp.maximum(widths**2 - move_like(cells**2 / 6, values), floor)[:, None, None]
    taps = length if others else min(taps, length)
    firsts = np.clip(np.rint(nodes / cells[:, None]) - taps // 2, 0, length - taps)
    offsets = (
        move_like(cells[:, None] * np.arange(taps), values)[:, :, None]
        - move_like(nodes - firsts * cells[:, None], values)[:, None, :]
    )
    matrices = KERNELS["gaussian"].profile(xp.clip(offsets**2 / variances, None, _MAX_SQUARED)) / xp.sqrt(
        2 * math.pi * variances
    )
    if taps < length:
        starts = move_like(firsts.astype(np.int64) + length * np.arange(count)[:, None], values)
        near = xp.reshape(starts[:, None, :] + arange(taps, values)[:, None], (-1,))
        return xp.sum(
            xp.reshape(take_rows(xp.reshape(values, (-1,)), near), matrices.shape) * matrices, axis=1
        )
    return xp.reshape(
        xp.matrix_transpose(xp.reshape(values, (count, length, -1))) @ matrices, (count, *others, -1)
    )
