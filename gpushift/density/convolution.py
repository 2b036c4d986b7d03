"""From bins to the density on a grid: convolve on the lattice, then pick or interpolate the grid's nodes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, detach, move_like, namespace, needs_gradient, take_rows, to_host
from gpushift.backend.dispatch import choose_path
from gpushift.backend.libraries import Array, library
from gpushift.backend.memory import require_memory
from gpushift.core.bandwidth import Bandwidth
from gpushift.core.source import ArraySource
from gpushift.density.dataset import Bins, Dataset
from gpushift.density.domain import Domain
from gpushift.density.grid import HIGH_RESOLUTION, MIN_RESOLUTION, Grid
from gpushift.density.lattice import check_padded_size, choose_lattice
from gpushift.density.mixture import Mixture
from gpushift.density.padding import pad_bins
from gpushift.filters import blur
from gpushift.ops import banded
from gpushift.ops.binning import Lattice, cubic_stencil

_LEVELS_PER_OCTAVE = 6  # Of the fixed bandwidths whose sum stands for a variable one.
_MIN_COARSENED_LENGTH = 16
_BOX_PASSES = 4  # Within 2% of a Gaussian.
# The errors of linear binning do not average out over so few rows, so those take the quadratic spline. It
# blurs too much below the first resolution, and is not needed from the second.
_MAX_QUADRATIC_ROWS, _QUADRATIC_RESOLUTIONS = 4096, (2 * MIN_RESOLUTION, 24)
_SAFE_LINEAR_RESOLUTION = 11.5  # At which linear binning of any data is within 0.2% on three axes together.
# Points pile up at a node if it holds this many times what the peak gives it, and these deviations more.
_PILE_RATIO, _PILE_DEVIATIONS = 1.2, 4
_ROUNDED_PILE_RATIO = 1.1  # For data that is known to be rounded.
_ALIGNMENT_TOLERANCE = 1e-4  # In steps, between a grid's node and the lattice node that stands for it.
FFT_NOISE = 16  # In units of rounding of the fullest bin. Smaller values are set to 0.
_MIN_FLOAT32_NODES = 2**17  # Fewer take less time in float64 than the two casts.
_MAX_FLOAT32_LENGTH = 2**23  # `apply_band` keeps its indices in the array's type.
_FLOAT32_RANGE = 1e15  # Sums and densities within this factor of 1 leave float32 room for the tails.


def compute_binned_density(mixture: Mixture, grid: Grid, method: str, *, refine: bool = True) -> Array:
    """Bin and convolve. A variable bandwidth is a sum over a geometric series of fixed ones."""
    if mixture.factors is None:
        return _bin_and_convolve(mixture, grid, method, refine, mixture.data)
    values = 0
    for shape, levels in itertools.groupby(_split_by_factor(mixture), partial(_coarsen_shape, grid, method)):
        part = sum(
            _bin_and_convolve(level, replace(grid, shape=shape), method, refine, mixture.data)
            for level in levels
        )
        ends = zip(shape, grid.shape, strict=True)
        places = [None if have == want else np.linspace(0, have - 1, want) for have, want in ends]
        values = values + interpolate_axes(part, places)
    return values


def _split_by_factor(mixture: Mixture) -> Iterator[Mixture]:
    """Mixtures of fixed bandwidths. Each point's weight is shared between the two nearest to its own."""
    points, weights = mixture.data.gather()
    xp = namespace(points)
    exponents = xp.log2(mixture.factors) * _LEVELS_PER_OCTAVE
    below = cast(xp.floor(detach(exponents)), xp.int16)
    order = xp.argsort(below, stable=True)
    points, exponents, below = (take_rows(array, order) for array in (points, exponents, below))
    weights = xp.ones_like(exponents) if weights is None else take_rows(weights, order)
    levels = np.arange(int(below[0]) - 1, int(below[-1]) + 3, dtype=np.int16)  # synchronize
    starts = to_host(xp.searchsorted(below, move_like(levels, below))).tolist()  # synchronize
    for level, start, stop in zip(levels[1:].tolist(), starts, starts[2:], strict=False):
        masses = (1 - xp.abs(exponents[start:stop] - level)) * weights[start:stop]
        if xp.any(masses > 0):  # synchronize
            bandwidth = mixture.bandwidth.scale(2 ** (level / _LEVELS_PER_OCTAVE))
            yield replace(
                mixture,
                data=Dataset(ArraySource(points[start:stop, :], masses)),
                bandwidth=bandwidth,
                factors=None,
            )


def _coarsen_shape(grid: Grid, method: str, mixture: Mixture) -> tuple[int, ...]:
    """The grid's shape, halved as often as still leaves this mixture good to interpolate."""
    spare = (
        grid.resolution(mixture) / HIGH_RESOLUTION if mixture.kernel.is_gaussian and method == "fft" else 1
    )
    stride = 2 ** max(math.floor(math.log2(spare)), 0)
    return tuple(
        max(math.ceil((length - 1) / stride) + 1, min(length, _MIN_COARSENED_LENGTH)) for length in grid.shape
    )


def _bin_and_convolve(mixture: Mixture, grid: Grid, method: str, refine: bool, whole: Dataset) -> Array:
    """The part of the density of `whole` that comes from the mixture's data."""
    lattice, (low, high) = choose_lattice(grid, mixture, refine and method != "box"), _QUADRATIC_RESOLUTIONS
    is_small = mixture.kernel.is_gaussian and mixture.data.count <= _MAX_QUADRATIC_ROWS
    quadratic = is_small and low <= min(mixture.widths / lattice.step) < high
    bins = mixture.data.bin(lattice, quadratic)
    return (convolve_bins if quadratic else convolve_or_rebin)(
        bins, mixture, grid, method, whole.total_weight
    )


def convolve_or_rebin(bins: Bins, mixture: Mixture, grid: Grid, method: str, total: Array) -> Array:
    """The density from linear bins, or from quadratic ones if piles of points would spoil its accuracy."""
    data, values = mixture.data, convolve_bins(bins, mixture, grid, method, total)
    # The accuracy that the manual states is for a Gaussian at this resolution, give or take rounding.
    is_accurate = (
        mixture.kernel.is_gaussian and method == "fft" and grid.resolution(mixture) > HIGH_RESOLUTION - 0.1
    )
    if not is_accurate or data.is_binned or min(mixture.widths / bins.lattice.step) > _SAFE_LINEAR_RESOLUTION:
        return values
    xp, count = namespace(values), data.count
    fullest = float(xp.max(detach(bins.counts)) / detach(total)) * count  # synchronize
    expected = float(xp.max(detach(values))) * math.prod(bins.lattice.step) * count  # synchronize
    has_pile = fullest > _PILE_RATIO * expected + _PILE_DEVIATIONS * math.sqrt(expected)
    if not (has_pile or (fullest > _ROUNDED_PILE_RATIO * expected and data.subsample.rounding_step.any())):
        return values
    return convolve_bins(data.bin(bins.lattice, quadratic=True), mixture, grid, method, total)


class _Targets(NamedTuple):
    """The lattice nodes at which an axis is convolved, and where among them the grid lies if not on them."""

    nodes: range
    positions: np.ndarray | None


def find_targets(lattice: Lattice, grid: Grid, axis: int) -> _Targets:
    step, length = lattice.step[axis], grid.shape[axis]
    low, high = float(grid.low[axis]), float(grid.high[axis])
    first, stride = (low - lattice.origin[axis]) / step, (high - low) / (length - 1) / step
    slack = _ALIGNMENT_TOLERANCE + 4 * math.ulp(abs(low) + abs(high)) / step
    if round(stride) and abs(first - round(first)) + length * abs(stride - round(stride)) < slack:
        return _Targets(range(round(first), round(first) + length * round(stride), round(stride)), None)
    positions, start = first + stride * np.arange(length), math.floor(first) - 1
    return _Targets(range(start, math.floor(positions[-1]) + 3), positions - start)


def convolve_bins(bins: Bins, mixture: Mixture, grid: Grid, method: str, total: Array) -> Array:
    """The density on the grid, from bins of data whose whole weight is `total`."""
    targets = [find_targets(bins.lattice, grid, axis) for axis in range(mixture.dimensions)]
    bandwidth = mixture.bandwidth
    if mixture.kernel.is_gaussian:  # Binning has done a little of the smoothing already.
        bandwidth = bandwidth.subtract_variances(
            np.minimum(bins.variance, mixture.widths**2 / (2 * mixture.dimensions))
        )
    total = total if needs_gradient(total) else float(total)  # synchronize
    scale = 1 / math.prod(bins.lattice.step) / total
    if method == "box":
        values = _convolve_by_boxes(bins, mixture, bandwidth, targets) * scale
    elif mixture.is_separable:
        values = _convolve_separable(bins, mixture, bandwidth, targets, scale)
    else:
        values = _convolve_by_fft(bins, mixture, bandwidth, targets) * scale
    return interpolate_axes(values, [positions for _, positions in targets])


def interpolate_axes(values: Array, places: list[np.ndarray | None]) -> Array:
    """Cubics at each axis's places, or its nodes for None. The last axis is slowest, so it goes first."""
    xp, found = namespace(values), values
    for axis, positions in reversed(list(enumerate(places))):
        if positions is not None:
            starts, taps = cubic_stencil(positions, values.shape[axis])
            found = _apply_band(found, axis, starts.astype(np.int64), np.stack(taps, axis=1))
    return values if found is values else xp.maximum(found, xp.zeros_like(found[(0,) * found.ndim]))


def _apply_band(array: Array, axis: int, starts: np.ndarray, taps: Array) -> Array:
    tracked = needs_gradient(array) or needs_gradient(taps)
    return (banded.portable if tracked else banded).apply_band(array, axis, starts, taps)


def _convolve_separable(
    bins: Bins, mixture: Mixture, bandwidth: Bandwidth, targets: list[_Targets], scale: Array
) -> Array:
    """Axis by axis. Short sums are faster than an FFT, and never negative."""
    values, root = bins.counts, bandwidth.root
    if needs_gradient(scale):
        values, scale = values * scale, 1.0
    elif _convolves_in_float32(bins, mixture, scale):
        values = cast(values, namespace(values).float32)
    for axis, (nodes, _) in enumerate(targets):
        step = bins.lattice.step[axis]
        radius = math.ceil(mixture.reach[axis] / step)
        offsets = move_like(np.arange(-radius, radius + 1) * step, root)
        taps = mixture.kernel.profile((offsets / root[axis]) ** 2)
        taps = taps * ((1.0 if axis else scale) / namespace(taps).sum(taps))
        start = nodes.start - radius
        if mixture.domain.conditions[axis]:
            values = pad_bins(values, bins.lattice, mixture.domain, axis, start, nodes[-1] + radius + 1)
            start = 0
        values = _apply_band(
            values, axis, np.arange(start, start + nodes.step * len(nodes), nodes.step), taps[None, :]
        )
    return cast(values, bins.counts.dtype)


def _convolves_in_float32(bins: Bins, mixture: Mixture, scale: float) -> bool:
    """For float32 data on a GPU, since most run float64 at 1/32 to 1/64 of the rate."""
    counts, data = bins.counts, mixture.data
    if choose_path(counts) != "cuda" or needs_gradient(counts) or needs_gradient(mixture.bandwidth.root):
        return False
    is_large = math.prod(counts.shape) >= _MIN_FLOAT32_NODES and max(counts.shape) < _MAX_FLOAT32_LENGTH
    total = float(data.total_weight)
    sizes = total, scale, scale * total
    return is_large and data.is_single and all(1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE for size in sizes)


def _pad_for_kernel(
    bins: Bins, domain: Domain, targets: list[_Targets], radii: list[int], signs: tuple[int, ...]
) -> Array:
    spans = [
        (nodes.start - radius, nodes[-1] + radius + 1)
        for (nodes, _), radius in zip(targets, radii, strict=True)
    ]
    check_padded_size(shape := tuple(stop - start for start, stop in spans))
    # The padded bins, the result, and two spectra.
    least_bytes = 4 * namespace(bins.counts).finfo(bins.counts.dtype).bits // 8 * math.prod(shape)
    require_memory(least_bytes, bins.counts, "with room for the kernel, the grid", "pass a smaller `shape`")
    values = bins.counts
    for axis, span in enumerate(spans):
        values = pad_bins(values, bins.lattice, domain, axis, *span, signs[axis])
    return values


def _take_targets(values: Array, targets: list[_Targets], starts: list[int]) -> Array:
    pairs = zip(targets, starts, strict=True)
    return values[tuple(slice(at, at + nodes[-1] - nodes.start + 1, nodes.step) for (nodes, _), at in pairs)]


def _convolve_by_boxes(bins: Bins, mixture: Mixture, bandwidth: Bandwidth, targets: list[_Targets]) -> Array:
    sigmas = bandwidth.scales / bins.lattice.step
    radii = [math.ceil(math.sqrt(3 * _BOX_PASSES) * sigma) + _BOX_PASSES for sigma in sigmas]
    values = _pad_for_kernel(bins, mixture.domain, targets, radii, (0,) * len(radii))
    values = blur(
        values, sigmas.tolist(), passes=_BOX_PASSES, mode="constant", ndim=values.ndim, channel_axis=None
    )
    return _take_targets(values, targets, radii)


def _convolve_by_fft(bins: Bins, mixture: Mixture, bandwidth: Bandwidth, targets: list[_Targets]) -> Array:
    from scipy import fft

    steps = bins.lattice.step
    radii = [math.ceil(reach / step) for reach, step in zip(mixture.reach, steps, strict=True)]
    xp, domain = namespace(bins.counts), mixture.domain
    # A mirror image takes the mirrored kernel, which differs only if its axes are correlated.
    choices = [
        (1, -1) if name == "reflect" and not bandwidth.is_diagonal else (0,) for name in domain.conditions
    ]
    images = {
        signs: _pad_for_kernel(bins, domain, targets, radii, signs) for signs in itertools.product(*choices)
    }
    values = next(iter(images.values()))
    axes = [
        move_like(np.arange(-radius, radius + 1) * step, values)
        for radius, step in zip(radii, steps, strict=True)
    ]
    squared = xp.sum(bandwidth.whiten(xp.stack(xp.meshgrid(*axes, indexing="ij"), axis=-1)) ** 2, axis=-1)
    if mixture.kernel.name == "uniform":  # A node counts for the fraction of its cell inside the edge.
        cell = float(np.mean(steps / bandwidth.widths))
        taps = xp.clip((1 - xp.sqrt(squared + 1e-30)) / min(cell, 1.0) + 0.5, 0.0, 1.0)
    else:
        taps = mixture.kernel.profile(squared)
    module, options = library(values).get_fft()
    options |= {
        "s": [fft.next_fast_len(length, real=True) for length in values.shape],
        "axes": list(range(values.ndim)),
    }
    taps, spectrum = taps / xp.sum(taps), 0
    for signs, image in images.items():
        mirrored = xp.flip(taps, axis=tuple(axis for axis, sign in enumerate(signs) if sign < 0))
        spectrum = spectrum + module.rfftn(image, **options) * module.rfftn(mirrored, **options)
    values = _take_targets(module.irfftn(spectrum, **options), targets, [2 * radius for radius in radii])
    noise = FFT_NOISE * xp.finfo(values.dtype).eps * xp.max(detach(bins.counts))
    return xp.where(values > noise, values, xp.zeros_like(values))
