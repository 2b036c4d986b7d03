"""From bins to the density on a grid: convolve on the lattice, then pick or interpolate the grid's nodes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, detach, move_like, namespace, needs_gradient, take_rows, to_host
from gpushift.backend.dispatch import choose_path
from gpushift.backend.libraries import Array
from gpushift.backend.settings import worker_limit
from gpushift.core.bandwidth import Bandwidth
from gpushift.density.domain import Domain
from gpushift.density.grid import COARSEST, GOOD, MAX_NODES, Grid, check_size, lattice_for
from gpushift.density.mixture import Mixture
from gpushift.density.source import Bins, Source
from gpushift.density.walls import window
from gpushift.ops import banded
from gpushift.ops.binning import Lattice, cubic_stencil

_RUNGS_PER_OCTAVE = 6
_BOX_PASSES = 4
_FEW_ROWS = 4096
_MIN_FLOAT32_NODES = 2**17  # Fewer take less time in float64 than the two casts.
_MAX_FLOAT32_LENGTH = 2**23  # `apply_band` keeps its indices in the array's type.
_FLOAT32_RANGE = 1e15  # Sums and densities within this factor of 1 leave float32 room for the tails.
_FINE_FOR_ANY_DATA = 11.5  # Nodes a bandwidth at which linear binning is within 0.2% on three axes together.


def binned_density(mixture: Mixture, grid: Grid, method: str, *, refine: bool = True) -> Array:
    """Bin and smooth. A variable bandwidth is a sum over a ladder of fixed ones."""
    total = mixture.source.total
    if mixture.factors is None:
        return _smoothed(mixture, grid, method, refine, total)
    values = 0
    for shape, rungs in itertools.groupby(_ladder(mixture), partial(_shape_for, grid, method)):
        part = sum(_smoothed(rung, replace(grid, shape=shape), method, refine, total) for rung in rungs)
        ends = zip(shape, grid.shape, strict=True)
        places = [None if have == want else np.linspace(0, have - 1, want) for have, want in ends]
        values = values + _interpolated(part, places)
    return values


def _ladder(mixture: Mixture) -> Iterator[Mixture]:
    """Mixtures of fixed bandwidths. Each point's weight is shared between the two nearest to its own."""
    points, weights = mixture.source.rows()
    xp = namespace(points)
    heights = xp.log2(mixture.factors) * _RUNGS_PER_OCTAVE
    below = cast(xp.floor(detach(heights)), xp.int16)
    order = xp.argsort(below, stable=True)
    points, heights, below = (take_rows(array, order) for array in (points, heights, below))
    weights = xp.ones_like(heights) if weights is None else take_rows(weights, order)
    rungs = np.arange(int(below[0]) - 1, int(below[-1]) + 3, dtype=np.int16)  # synchronize
    starts = to_host(xp.searchsorted(below, move_like(rungs, below))).tolist()  # synchronize
    for rung, start, stop in zip(rungs[1:].tolist(), starts, starts[2:], strict=False):
        shares = (1 - xp.abs(heights[start:stop] - rung)) * weights[start:stop]
        if xp.any(shares > 0):  # synchronize
            bandwidth = mixture.bandwidth.scaled(2 ** (rung / _RUNGS_PER_OCTAVE))
            yield replace(
                mixture, source=Source(points[start:stop, :], shares), bandwidth=bandwidth, factors=None
            )


def _shape_for(grid: Grid, method: str, mixture: Mixture) -> tuple[int, ...]:
    """The grid's shape, halved as often as still leaves this mixture good to interpolate."""
    spare = grid.resolution(mixture) / GOOD if mixture.kernel.is_gaussian and method == "fft" else 1
    stride = 2 ** max(math.floor(math.log2(spare)), 0)
    return tuple(max(math.ceil((length - 1) / stride) + 1, min(length, 16)) for length in grid.shape)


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
    fullest = float(xp.max(detach(bins.counts)) / detach(total)) * count  # synchronize
    expected = float(xp.max(detach(values))) * math.prod(bins.lattice.step) * count  # synchronize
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
    low, high = float(grid.low[axis]), float(grid.high[axis])
    first, stride = (low - lattice.origin[axis]) / step, (high - low) / (length - 1) / step
    slack = 1e-4 + 4 * math.ulp(abs(low) + abs(high)) / step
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
    elif mixture.is_product:
        values = _axis_by_axis(bins, mixture, bandwidth, targets, scale)
    else:
        values = _by_fft(bins, mixture, bandwidth, targets) * scale
    return _interpolated(values, [positions for _, positions in targets])


def _interpolated(values: Array, places: list[np.ndarray | None]) -> Array:
    """Cubics at each axis's places, or its nodes for None. The slowest axis goes while there are fewest."""
    xp, found = namespace(values), values
    for axis, positions in reversed(list(enumerate(places))):
        if positions is not None:
            starts, taps = cubic_stencil(positions, values.shape[axis])
            found = _banded(found, axis, starts.astype(np.int64), np.stack(taps, axis=1))
    return values if found is values else xp.maximum(found, xp.zeros_like(found[(0,) * found.ndim]))


def _banded(array: Array, axis: int, starts: np.ndarray, taps: Array) -> Array:
    tracked = needs_gradient(array) or needs_gradient(taps)
    return (banded.portable if tracked else banded).apply_band(array, axis, starts, taps)


def _axis_by_axis(
    bins: Bins, mixture: Mixture, bandwidth: Bandwidth, targets: list[_Targets], scale: Array
) -> Array:
    """A Gaussian with no tilt is a product, and short sums are faster than an FFT and never negative."""
    values, root = bins.counts, bandwidth.root
    if needs_gradient(scale):
        values, scale = values * scale, 1.0
    elif _smooths_in_float32(bins, mixture, scale):
        values = cast(values, namespace(values).float32)
    for axis, (nodes, _) in enumerate(targets):
        step = bins.lattice.step[axis]
        radius = math.ceil(mixture.reach[axis] / step)
        offsets = move_like(np.arange(-radius, radius + 1) * step, root)
        taps = mixture.kernel.profile((offsets / root[axis]) ** 2)
        taps = taps * ((1.0 if axis else scale) / namespace(taps).sum(taps))
        start = nodes.start - radius
        if mixture.domain.boundaries[axis]:
            values, start = (
                window(values, bins.lattice, mixture.domain, axis, start, nodes[-1] + radius + 1),
                0,
            )
        values = _banded(
            values, axis, np.arange(start, start + nodes.step * len(nodes), nodes.step), taps[None, :]
        )
    return cast(values, bins.counts.dtype)


def _smooths_in_float32(bins: Bins, mixture: Mixture, scale: float) -> bool:
    """For float32 data on a GPU, since most run float64 at 1/32 to 1/64 of the rate."""
    counts, source = bins.counts, mixture.source
    if choose_path(counts) != "cuda" or needs_gradient(counts) or needs_gradient(mixture.bandwidth.root):
        return False
    is_large = math.prod(counts.shape) >= _MIN_FLOAT32_NODES and max(counts.shape) < _MAX_FLOAT32_LENGTH
    total = float(source.total)
    sizes = total, scale, scale * total
    return is_large and source.is_single and all(1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE for size in sizes)


def _padded(
    bins: Bins, domain: Domain, targets: list[_Targets], radii: list[int], signs: tuple[int, ...]
) -> Array:
    spans = [
        (nodes.start - radius, nodes[-1] + radius + 1)
        for (nodes, _), radius in zip(targets, radii, strict=True)
    ]
    check_size(
        tuple(stop - start for start, stop in spans), "with room for the kernel, a grid", 4 * MAX_NODES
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
        move_like(np.arange(-radius, radius + 1) * step, values)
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
    noise = 16 * xp.finfo(values.dtype).eps * xp.max(detach(bins.counts))
    return xp.where(values > noise, values, xp.zeros_like(values))
