"""The grid on which a density is reported, and the lattice on which it is computed."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.core.values import as_integer, per_axis
from gpushift.density.domain import Domain
from gpushift.density.mixture import Mixture
from gpushift.density.source import Bins, Box, Source
from gpushift.ops.binning import Lattice

MAX_NODES = 1 << 27
# Resolutions are in nodes per standard deviation of the kernel.
COARSEST = 0.75  # Below this, values at the nodes no longer add up to the mass.
TOO_COARSE = "the grid is too coarse for the bandwidth"
COARSE_ADVICE = "Pass a larger shape, tighter bounds or a wider bandwidth"
RESOLVED = 2.0
_FAIR = 3.0
GOOD = 4.0
_COMFORTABLE_NODES = 1 << 21
_MAX_AUTOMATIC_NODES = 1 << 24
_MAX_REFINED_NODES = 1 << 18
_MAX_EXACT_NODES = 1 << 16
_MIN_AUTOMATIC_LENGTH = {1: 512, 2: 128, 3: 32}
_TRIMMED_TAILS = (0.001, 0.005, 0.02)
# Binning more finely than this gains nothing. Kernels with kinks need more.
_FINEST = {True: (32, 12, 8), False: (256, 24, 8)}
_MARGIN = 2  # Nodes beyond the outermost point, which its stencil may touch.


@dataclass(frozen=True)
class Grid:
    """Evenly spaced nodes from `low` to `high`, both included."""

    low: np.ndarray
    high: np.ndarray
    shape: tuple[int, ...]

    @cached_property
    def step(self) -> np.ndarray:
        return (self.high - self.low) / [length - 1.0 for length in self.shape]

    @property
    def axes(self) -> list[np.ndarray]:
        return [np.linspace(*axis) for axis in zip(self.low, self.high, self.shape, strict=True)]

    def along(self, axes: list[int]) -> "Grid":
        return Grid(self.low[axes], self.high[axes], tuple(self.shape[axis] for axis in axes))

    def resolution(self, mixture: Mixture) -> float:
        return min((mixture.widths / self.step).tolist())


def as_shape(shape: Any, dimensions: int) -> tuple[int, ...] | None:
    if shape is None:
        return None
    lengths = tuple(as_integer(length, "shape", 2) for length in per_axis(shape, "shape", dimensions))
    check_size(lengths)
    return lengths


def check_size(shape: tuple[int, ...], what: str = "a grid", limit: int = MAX_NODES) -> None:
    if (nodes := math.prod(shape)) > limit:
        size = (
            f"{nodes:,} nodes and takes {nodes * 8 / 2**30:,.1f} GiB" if nodes < 1e30 else "over 10³⁰ nodes"
        )
        lengths = " × ".join(map(str, shape)) if len(shape) < 9 else f"{len(shape)} axes"
        raise ValueError(
            f"{what} of {lengths} has {size}, and the limit is {limit:,} nodes: "
            "pass a smaller shape, or take a marginal or the values at chosen points"
        )


def choose_grid(mixture: Mixture, shape: tuple[int, ...] | None) -> Grid:
    """Fill in the bounds and the shape that the user left open."""
    domain, dimensions, widths = mixture.domain, mixture.dimensions, mixture.widths
    low, high = (domain.low, domain.high) if domain.is_bounded else _around(mixture.source.box, mixture)
    if shape is not None:
        return _with_spare_cells(Grid(low, high, shape), mixture)
    if dimensions > 3:
        return Grid(low, high, (max(int(_MAX_EXACT_NODES ** (1 / dimensions)), 8),) * dimensions)

    if not domain.is_bounded and _affordable((low, high), widths, _COMFORTABLE_NODES) < RESOLVED:
        low, high = _trimmed((low, high), mixture)
    resolution = min(GOOD, max(RESOLVED, _affordable((low, high), widths, _COMFORTABLE_NODES)))
    lengths = np.maximum(np.ceil((high - low) / widths * resolution) + 1, _MIN_AUTOMATIC_LENGTH[dimensions])
    if lengths.prod() > 1.5 * _MAX_AUTOMATIC_NODES:  # Too coarse in any case, so it need not be huge.
        lengths = np.minimum(lengths, int(_COMFORTABLE_NODES ** (1 / dimensions)))
    return _with_spare_cells(Grid(low, high, tuple(map(int, lengths))), mixture)


def _affordable(box: Box, widths: np.ndarray, nodes: int) -> float:
    """The resolution that so many nodes give."""
    return math.exp((math.log(nodes) - sum(np.log((box[1] - box[0]) / widths))) / len(widths))


def _trimmed(box: Box, mixture: Mixture) -> Box:
    """Long tails give way to keep the grid resolved, and sooner where much lies beyond it anyway."""
    survey = mixture.source.survey
    inner = survey.without_strays
    has_many_strays = inner.weights.sum() < (1 - _TRIMMED_TAILS[-1]) * survey.weights.sum()
    nodes = _COMFORTABLE_NODES if has_many_strays else _MAX_AUTOMATIC_NODES
    trimmed = (_around(tuple(inner.quantiles([tail, 1 - tail])), mixture) for tail in _TRIMMED_TAILS)
    boxes = itertools.chain([box], trimmed)
    return next((ends for ends in boxes if _affordable(ends, mixture.widths, nodes) >= RESOLVED), box)


def _with_spare_cells(grid: Grid, mixture: Mixture) -> Grid:
    """Where a step is longer than the kernel's tail, the outermost points need a whole cell beyond them."""
    if all(grid.step <= mixture.margins):
        return grid
    room = (grid.step > mixture.margins) * (grid.high - grid.low) / np.maximum(np.array(grid.shape) - 3, 1)
    domain = mixture.domain
    return Grid(grid.low - room * np.isinf(domain.low), grid.high + room * np.isinf(domain.high), grid.shape)


def _around(box: Box, mixture: Mixture) -> Box:
    low, high = mixture.domain.fitted(*box, mixture.margins)
    if not all(0 < span < math.inf for span in (high - low).tolist()):
        raise ValueError(
            f"a bandwidth of {mixture.bandwidth.value} is lost in the rounding of values near {low}"
        )
    return low, high


def bins_before_box(source: Source, cells_across: Callable[[float], float]) -> Bins | None:
    """In one dimension a lattice can afford to be far too wide, and then its bins show the data's extent.

    That sets `source.box` and saves a pass over the points. `cells_across` takes the data's rough width.
    """
    if source.count < 200_000:
        return None
    low, inner_low, inner_high, high = source.survey.quantiles([0, 0.05, 0.95, 1])
    width = (high - low).item()
    if not 1e-9 * abs(low) + 1e-100 < width < 3 * (inner_high - inner_low):  # Long tails would overrun it.
        return None
    if not 200 < (cells := cells_across(width)) < source.count / 32:
        return None
    step = width / cells
    bins = source.bins(aligned_lattice((low - width, high + width), [step], Domain.open(1), low))
    first, last = np.flatnonzero(to_host(bins.counts) > 0)[[0, -1]].tolist()  # synchronize
    held = bins.lattice.origin[0] + step * np.array([[first], [last]])
    if bins.missed and not (held[0] <= source.box[0] and source.box[1] <= held[1]):
        return None
    if not bins.missed:
        source.box = held[0], held[1]
    # A spare node at each end keeps the outermost points within the lattice.
    first, last = max(first - 1, 0), min(last + 1, bins.lattice.shape[0] - 1)
    lattice = Lattice((bins.lattice.origin[0] + step * first,), (step,), (last - first + 1,))
    return bins._replace(counts=bins.counts[first : last + 1], lattice=lattice)


def grid_on(lattice: Lattice, mixture: Mixture) -> Grid | None:
    """An automatic grid whose nodes are on a lattice that covers the data, if that is fine enough."""
    origin, step, shape = map(np.array, lattice)
    fineness = mixture.widths / step
    if fineness.min() < (RESOLVED if mixture.dimensions == 3 else _FAIR):
        return None
    least = _MIN_AUTOMATIC_LENGTH[mixture.dimensions]
    stride = np.maximum(np.minimum(fineness // GOOD, shape // least), 1)
    room = np.ceil(mixture.margins / step)
    intervals = np.ceil((shape - 1 + 2 * room) / stride)
    return Grid(
        origin - room * step,
        origin + (intervals * stride - room) * step,
        tuple(int(n) + 1 for n in intervals),
    )


def lattice_for(grid: Grid, mixture: Mixture, refine: bool) -> Lattice:
    """Where to bin: around every point that can reach the grid, as finely as the kernel needs.

    That is on the grid's own nodes, on a subdivision of them, or under a wide kernel on fewer.
    """
    domain, source, walls = mixture.domain, mixture.source, mixture.domain.walls_only
    finest = _FINEST[mixture.kernel.is_gaussian][min(mixture.dimensions, 3) - 1]
    fineness, spans = (mixture.widths / grid.step).tolist(), (grid.high - grid.low).tolist()
    parts = _subdivision(grid.shape, fineness, mixture, finest) if refine else [1] * len(spans)
    if not (source.is_raw or mixture.kernel.is_gaussian):
        # On a lattice finer than their own, bins are a comb, which does not add up a kinked kernel's mass.
        parts = np.minimum(parts, np.ceil(grid.step / source.survey.grain - 1e-6).clip(1)).tolist()
    steps = []
    for axis, span in enumerate(spans):
        step = span / (grid.shape[axis] - 1) / parts[axis] * max(fineness[axis] // finest, 1)
        is_closed = all(map(math.isfinite, domain.walls(axis)))
        steps.append(span / max(math.ceil(span / step - 1e-6), 2 * _MARGIN) if is_closed else step)

    low = np.maximum(grid.low - mixture.reach, walls.low)
    high = np.minimum(grid.high + mixture.reach, walls.high)
    padding = math.prod((high - low) / steps) - math.prod(map(operator.truediv, spans, steps))
    if padding > 1000 + source.count * source.dimensions / 8:  # Then a pass over the points costs less.
        least, most = source.extent(low, high)
        low, high = np.where(least <= most, (least, most), (low, high))
    return aligned_lattice((low, high), steps, domain, grid.low)


def _subdivision(shape: tuple[int, ...], fineness: list[float], mixture: Mixture, wanted: float) -> list[int]:
    """Into how many parts to cut each step of a grid that is small enough for that to cost little."""
    count = mixture.source.count
    # Errors average out over many points.
    needed = GOOD if count < 20_000 else _FAIR if count < 100_000 else RESOLVED
    if mixture.kernel.is_gaussian:
        spare = min(count + (1 << 13), _MAX_REFINED_NODES)
    else:
        spare = _MAX_REFINED_NODES if count < 10_000 else 1 << 15
    while True:
        parts = [1 if nodes < COARSEST else max(math.ceil(wanted / nodes - 1e-6), 1) for nodes in fineness]
        budget = _MAX_REFINED_NODES if wanted <= needed else spare
        if max(parts) == 1 or math.prod(parts) * math.prod(shape) <= budget:
            return parts
        wanted = needed if needed < wanted < 1.5 * needed else wanted / 1.5


def aligned_lattice(box: Box, steps: Iterable[float], domain: Domain, anchors: np.ndarray) -> Lattice:
    """A lattice around the box, with a node on each wall, or else on the axis's anchor."""
    axes = []
    for axis, step in enumerate(map(float, steps)):
        anchor = next(filter(math.isfinite, domain.walls(axis)), float(anchors[axis]))
        first = math.floor((box[0][axis] - anchor) / step) - _MARGIN
        last = math.ceil((box[1][axis] - anchor) / step) + _MARGIN
        axes.append((anchor + first * step, step, last - first + 1))
    lattice = Lattice(*zip(*axes, strict=True))
    check_size(lattice.shape, "with room for the kernel, a grid", 4 * MAX_NODES)
    return lattice
