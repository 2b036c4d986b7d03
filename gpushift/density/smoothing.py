"""From bins to the density on a grid: convolve on the lattice, then pick or interpolate the grid's nodes."""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, detached, moved_like, namespace, needs_gradient, zeros
from gpushift.backend.libraries import Array
from gpushift.backend.settings import worker_limit
from gpushift.density.bandwidth import Bandwidth
from gpushift.density.domain import Domain
from gpushift.density.grid import COARSEST, MOST_NODES, Grid, check_size, lattice_for
from gpushift.density.mixture import Mixture
from gpushift.density.source import Bins, Source
from gpushift.ops import band
from gpushift.ops.binning.portable import Lattice, cubic
from gpushift.ops.borders import source_index

_LEVELS_PER_OCTAVE = 6
_BOX_PASSES = 4
_FEW_ROWS = 4096
_FINE_FOR_ANY_DATA = 11.5  # Nodes a bandwidth at which linear binning is within 0.2% on three axes together.


def binned_density(mixture: Mixture, grid: Grid, method: str, *, refine: bool = True) -> Array:
    """Bin and smooth. A variable bandwidth is a sum over a ladder of fixed ones."""
    total = mixture.source.total
    if mixture.factors is None:
        return _smoothed(mixture, grid, method, refine, total)
    points, weights = mixture.source.rows()
    xp, (least, most) = namespace(points), mixture.factor_range
    rungs, values = xp.log2(mixture.factors) * _LEVELS_PER_OCTAVE, 0
    for rung in range(
        math.floor(math.log2(least) * _LEVELS_PER_OCTAVE), math.ceil(math.log2(most) * _LEVELS_PER_OCTAVE) + 1
    ):
        near = xp.nonzero(xp.abs(detached(rungs) - rung) < 1)[0]  # synchronize
        if near.shape[0]:
            shares = 1 - xp.abs(xp.take(rungs, near) - rung)
            source = Source(
                xp.take(points, near, axis=0), shares if weights is None else shares * xp.take(weights, near)
            )
            bandwidth = mixture.bandwidth.scaled(2 ** (rung / _LEVELS_PER_OCTAVE))
            level = replace(mixture, source=source, bandwidth=bandwidth, factors=None)
            values = values + _smoothed(level, grid, method, refine, total)
    return values


def _smoothed(mixture: Mixture, grid: Grid, method: str, refine: bool, total: Array) -> Array:
    lattice = lattice_for(grid, mixture, refine and method != "box")
    fineness = min(mixture.widths / lattice.step)
    # On a coarse lattice the wider stencil blurs too much, and on a very fine one it is not needed.
    if mixture.kernel.is_gaussian and mixture.source.count <= _FEW_ROWS and 2 * COARSEST <= fineness < 24:
        return _smooth(mixture.source.bins(lattice, smoothly=True), mixture, grid, method, total)
    return smooth_checked(mixture.source.bins(lattice), mixture, grid, method, total)


def smooth_checked(bins: Bins, mixture: Mixture, grid: Grid, method: str, total: Array) -> Array:
    """The density from linear bins, or from smoother ones if the errors of these do not average out."""
    source, values = mixture.source, _smooth(bins, mixture, grid, method, total)
    is_promised = mixture.kernel.is_gaussian and method == "fft" and grid.resolution(mixture) > 3.9
    if not (is_promised and source.is_raw) or min(mixture.widths / bins.lattice.step) > _FINE_FOR_ANY_DATA:
        return values
    xp, count = namespace(values), source.count
    # In points a node: the fullest node, against what the estimate's peak and chance would put there.
    fullest = float(xp.max(detached(bins.counts)) / detached(total)) * count  # synchronize
    expected = float(xp.max(detached(values))) * math.prod(bins.lattice.step) * count  # synchronize
    is_lumpy = fullest > 1.2 * expected + 4 * math.sqrt(expected)
    if not (is_lumpy or (fullest > 1.1 * expected and source.survey.resolution.any())):
        return values
    return _smooth(source.bins(bins.lattice, smoothly=True), mixture, grid, method, total)


class _Targets(NamedTuple):
    """The lattice nodes at which an axis is convolved, and where among them the grid lies if not on them."""

    nodes: range
    positions: np.ndarray | None


def _targets(lattice: Lattice, grid: Grid, axis: int) -> _Targets:
    step, length = lattice.step[axis], grid.shape[axis]
    first, stride = (grid.low[axis] - lattice.origin[axis]) / step, grid.step[axis] / step
    slack = 1e-4 + 4 * np.spacing(abs(grid.low[axis]) + abs(grid.high[axis])) / step
    if round(stride) and abs(first - round(first)) + length * abs(stride - round(stride)) < slack:
        return _Targets(range(round(first), round(first) + length * round(stride), round(stride)), None)
    positions, start = first + stride * np.arange(length), math.floor(first) - 1
    return _Targets(range(start, math.floor(positions[-1]) + 3), positions - start)


def _smooth(bins: Bins, mixture: Mixture, grid: Grid, method: str, total: Array) -> Array:
    """The density on the grid, from bins of data whose whole weight is `total`."""
    targets = [_targets(bins.lattice, grid, axis) for axis in range(mixture.dimensions)]
    bandwidth = mixture.bandwidth
    if mixture.kernel.is_gaussian:  # Binning has done a little of the smoothing already.
        bandwidth = bandwidth.narrowed(
            np.minimum(bins.variance, mixture.widths**2 / (2 * mixture.dimensions))
        )
    total = total if needs_gradient(total) else float(total)  # synchronize
    scale = 1 / math.prod(bins.lattice.step) / total
    if method == "box":
        values = _by_boxes(bins, mixture, bandwidth, targets) * scale
    elif mixture.kernel.is_gaussian and bandwidth.is_diagonal:
        values = _axis_by_axis(bins, mixture, bandwidth, targets, scale)
    else:
        values = _by_fft(bins, mixture, bandwidth, targets) * scale
    for axis, (nodes, positions) in enumerate(targets):
        if positions is not None:
            starts, taps = cubic(positions, len(nodes))
            values = _not_negative(_banded(values, axis, starts.astype(np.int64), np.stack(taps, axis=1)))
    return values


def _not_negative(values: Array) -> Array:
    xp = namespace(values)
    return xp.maximum(values, xp.zeros_like(values[(0,) * values.ndim]))


def _banded(array: Array, axis: int, starts: np.ndarray, taps: Array) -> Array:
    tracked = needs_gradient(array) or needs_gradient(taps)
    return (band.portable.apply_band if tracked else band.apply_band)(array, axis, starts, taps)


def _axis_by_axis(
    bins: Bins, mixture: Mixture, bandwidth: Bandwidth, targets: list[_Targets], scale: Array
) -> Array:
    """A Gaussian with no tilt is a product, and short sums are faster than an FFT and never negative."""
    values, root = bins.counts, bandwidth.root
    if needs_gradient(scale):
        values, scale = values * scale, 1.0
    for axis, (nodes, _) in enumerate(targets):
        step = bins.lattice.step[axis]
        radius = math.ceil(mixture.reach[axis] / step)
        offsets = moved_like(np.arange(-radius, radius + 1) * step, root)
        taps = mixture.kernel.profile((offsets / root[axis]) ** 2)
        taps = taps * ((1.0 if axis else scale) / namespace(taps).sum(taps))
        start = nodes.start - radius
        if mixture.domain.boundaries[axis]:
            values, start = (
                window(values, bins.lattice, mixture.domain, axis, start, nodes[-1] + radius + 1),
                0,
            )
        values = _banded(values, axis, start + nodes.step * np.arange(len(nodes)), taps[None, :])
    return values


def _padded(
    bins: Bins, domain: Domain, targets: list[_Targets], radii: list[int], signs: tuple[int, ...]
) -> Array:
    spans = [
        (nodes.start - radius, nodes[-1] + radius + 1)
        for (nodes, _), radius in zip(targets, radii, strict=True)
    ]
    check_size(
        tuple(stop - start for start, stop in spans), "with room for the kernel, a grid", 4 * MOST_NODES
    )
    values = bins.counts
    for axis, span in enumerate(spans):
        values = window(values, bins.lattice, domain, axis, *span, signs[axis])
    return values


def _picked(values: Array, targets: list[_Targets], starts: list[int]) -> Array:
    pairs = zip(targets, starts, strict=True)
    return values[tuple(slice(at, at + nodes[-1] - nodes.start + 1, nodes.step) for (nodes, _), at in pairs)]


def _by_boxes(bins: Bins, mixture: Mixture, bandwidth: Bandwidth, targets: list[_Targets]) -> Array:
    from gpushift.filters import blur

    sigmas = bandwidth.scales / bins.lattice.step
    radii = [math.ceil(math.sqrt(3 * _BOX_PASSES) * sigma) + _BOX_PASSES for sigma in sigmas]
    values = _padded(bins, mixture.domain, targets, radii, (0,) * len(radii))
    values = blur(
        values, sigmas.tolist(), passes=_BOX_PASSES, mode="constant", ndim=values.ndim, channel_axis=None
    )
    return _picked(values, targets, radii)


def _by_fft(bins: Bins, mixture: Mixture, bandwidth: Bandwidth, targets: list[_Targets]) -> Array:
    from scipy import fft

    steps = bins.lattice.step
    radii = [math.ceil(reach / step) for reach, step in zip(mixture.reach, steps, strict=True)]
    xp, domain = namespace(bins.counts), mixture.domain
    # A mirror image takes the mirrored kernel, which differs only if it is tilted.
    choices = [
        (1, -1) if name == "reflect" and not bandwidth.is_diagonal else (0,) for name in domain.boundaries
    ]
    copies = {signs: _padded(bins, domain, targets, radii, signs) for signs in itertools.product(*choices)}
    values = next(iter(copies.values()))
    axes = [
        moved_like(np.arange(-radius, radius + 1) * step, values)
        for radius, step in zip(radii, steps, strict=True)
    ]
    squared = xp.sum(bandwidth.whiten(xp.stack(xp.meshgrid(*axes, indexing="ij"), axis=-1)) ** 2, axis=-1)
    if mixture.kernel.name == "uniform":  # A node counts for the share of its cell inside the edge.
        cell = float(np.mean(steps / bandwidth.widths))
        taps = xp.clip((1 - xp.sqrt(squared + 1e-30)) / min(cell, 1.0) + 0.5, 0.0, 1.0)
    else:
        taps = mixture.kernel.profile(squared)
    module = fft if xp is np else xp.fft
    options: dict[str, Any] = {"workers": worker_limit()} if xp is np else {}
    options |= {
        "s": [fft.next_fast_len(length, real=True) for length in values.shape],
        "axes": list(range(values.ndim)),
    }
    taps, spectrum = taps / xp.sum(taps), 0
    for signs, copy in copies.items():
        mirrored = xp.flip(taps, axis=tuple(axis for axis, sign in enumerate(signs) if sign < 0))
        spectrum = spectrum + module.rfftn(copy, **options) * module.rfftn(mirrored, **options)
    values = _picked(module.irfftn(spectrum, **options), targets, [2 * radius for radius in radii])
    noise = 16 * xp.finfo(values.dtype).eps * xp.max(detached(bins.counts))
    return xp.where(values > noise, values, xp.zeros_like(values))


def window(
    counts: Array, lattice: Lattice, domain: Domain, axis: int, start: int, stop: int, sign: int = 0
) -> Array:
    """Nodes `start` to `stop` of an axis, with the copies of the data that its walls make.

    A `sign` of 1 keeps only the upright copies, and −1 only the mirrored ones.
    """
    walls, length = domain.walls(axis), counts.shape[axis]
    if not any(map(math.isfinite, walls)):
        first, last = (min(max(end, 0), length) for end in (start, stop))
        before = min(max(-start, 0), stop - start)
        gaps = (before, stop - start - before - (last - first))
        empty = [
            zeros((*counts.shape[:axis], gap, *counts.shape[axis + 1 :]), counts.dtype, counts)
            for gap in gaps
        ]
        kept = counts[(slice(None),) * axis + (slice(first, last) if first < last else slice(0), ...)]
        return namespace(counts).concat([empty[0], kept, empty[1]], axis=axis)
    places = [(wall - lattice.origin[axis]) / lattice.step[axis] for wall in walls]
    far = 4 * (
        length + abs(start) + abs(stop) + max(abs(round(place)) for place in places if math.isfinite(place))
    )
    low, high = (round(min(max(place, -far), far)) for place in places)  # An open end is a wall out of reach.
    nodes = np.arange(start, stop) - low
    if domain.boundaries[axis] == "periodic":
        inside = low + source_index(nodes, high - low, "wrap")
        sources = [inside, inside - (high - low), inside + (high - low)]
    else:
        inside = low + source_index(nodes, high - low + 1, "mirror")
        sources = [inside, 2 * low - inside, 2 * high - inside]
        if sign:
            is_wanted = nodes // (high - low) % 2 == (sign < 0)
            sources = [np.where(is_wanted == (rank == 0), index, -1) for rank, index in enumerate(sources)]
    # The lattice overhangs the walls, so up to three of its nodes stand for the same place.
    xp, column = namespace(counts), (-1,) + (1,) * (counts.ndim - 1 - axis)
    return sum(
        xp.take(counts, moved_like(index.clip(0, length - 1), counts), axis=axis)
        * cast(moved_like(((index >= 0) & (index < length)).reshape(column), counts), counts.dtype)
        for index in sources
    )
