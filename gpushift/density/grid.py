"""The grid on which a density is reported.

A resolution is the number of nodes in a standard deviation of the kernel.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpushift.core.values import as_integer, per_axis
from gpushift.density.domain import Box, finite_or
from gpushift.density.mixture import Mixture
from gpushift.ops.binning import Lattice

ShapeLike = int | Sequence[int] | None

MAX_NODES = 1 << 27  # 1 GiB of float64.
MAX_GRID_AXES = 3  # In more, there is no binning, and values on a grid are exact sums.
MIN_RESOLUTION = 0.75  # Below this, values at the nodes no longer add up to the mass.
LOW_RESOLUTION = 2.0  # Enough for cubic interpolation.
MEDIUM_RESOLUTION = 3.0
HIGH_RESOLUTION = 4.0  # Linear binning is then within 0.2% of the peak.
TOO_COARSE = "the grid is too coarse for the bandwidth"
COARSE_ADVICE = "Pass a larger shape, tighter bounds or a wider bandwidth"

# An automatic grid lowers its resolution to keep to the first size, and trims tails to keep to the second.
PREFERRED_NODES, _MAX_AUTOMATIC_NODES = 1 << 21, 1 << 24
_ROUNDING_ALLOWANCE = 1.5  # By which whole and minimum lengths may take a grid past that.
_TRIMMED_TAILS = (0.001, 0.005, 0.02)
# Outliers are a group if they hold this much of the weight and so many points. The grid stretches by at most
# this factor to show one.
_MIN_GROUP_FRACTION, _MIN_GROUP_SIZE, _MAX_GROUP_STRETCH = 0.01, 10, 20
_MIN_AUTOMATIC_LENGTH = {1: 512, 2: 128, 3: 32}  # By dimension, for a smooth picture.
_EXACT_NODES, _MIN_EXACT_LENGTH = 1 << 16, 8  # Above `MAX_GRID_AXES`, where each node costs a sum.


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

    def marginal(self, axes: list[int]) -> "Grid":
        return Grid(self.low[axes], self.high[axes], tuple(self.shape[axis] for axis in axes))

    def resolution(self, mixture: Mixture) -> float:
        """On the coarsest axis."""
        return min((mixture.widths / self.step).tolist())


def as_shape(shape: ShapeLike, dimensions: int) -> tuple[int, ...] | None:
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
    low, high = (domain.low, domain.high) if domain.is_bounded else _add_margins(choose_box(mixture), mixture)
    if shape is not None:
        return _add_outer_cells(Grid(low, high, shape), mixture)
    if dimensions > MAX_GRID_AXES:
        return Grid(low, high, (max(int(_EXACT_NODES ** (1 / dimensions)), _MIN_EXACT_LENGTH),) * dimensions)

    if not domain.is_bounded and _resolution_of((low, high), widths, PREFERRED_NODES) < LOW_RESOLUTION:
        low, high = _trim_tails((low, high), mixture)
    return _add_outer_cells(Grid(low, high, choose_lengths((low, high), widths)), mixture)


def choose_lengths(box: Box, widths: np.ndarray, wanted: float = HIGH_RESOLUTION) -> tuple[int, ...]:
    """The nodes along each axis, for kernels of these standard deviations."""
    dimensions = len(widths)
    resolution = min(wanted, max(LOW_RESOLUTION, _resolution_of(box, widths, PREFERRED_NODES)))
    lengths = np.maximum(
        np.ceil((box[1] - box[0]) / widths * resolution) + 1, _MIN_AUTOMATIC_LENGTH[dimensions]
    )
    if lengths.prod() > _ROUNDING_ALLOWANCE * _MAX_AUTOMATIC_NODES:  # It will be too coarse at any size.
        lengths = np.minimum(lengths, int(PREFERRED_NODES ** (1 / dimensions)))
    return tuple(map(int, lengths))


def choose_box(mixture: Mixture) -> Box:
    """The data without its outliers, unless those are a group that the grid can afford to show."""
    data = mixture.data
    box, subsample = data.box, data.subsample
    fraction = 1 - subsample.inliers.weights.sum() / subsample.weights.sum()
    if fraction < max(_MIN_GROUP_FRACTION, _MIN_GROUP_SIZE / subsample.effective_size):
        return box
    if (data.span[1] - data.span[0] > _MAX_GROUP_STRETCH * (box[1] - box[0] + mixture.margins)).any():
        return box
    whole = data.span[0] - mixture.margins, data.span[1] + mixture.margins
    return data.span if _resolution_of(whole, mixture.widths, PREFERRED_NODES) >= LOW_RESOLUTION else box


def _resolution_of(box: Box, widths: np.ndarray, nodes: int) -> float:
    """The resolution that so many nodes give over the box."""
    return math.exp((math.log(nodes) - sum(np.log((box[1] - box[0]) / widths))) / len(widths))


def _trim_tails(box: Box, mixture: Mixture) -> Box:
    """The widest box that a grid can resolve. That grid is smaller if outliers hold much weight anyway."""
    subsample = mixture.data.subsample
    inliers = subsample.inliers
    has_many_outliers = inliers.weights.sum() < (1 - _TRIMMED_TAILS[-1]) * subsample.weights.sum()
    nodes = PREFERRED_NODES if has_many_outliers else _MAX_AUTOMATIC_NODES
    trimmed = (_add_margins(tuple(inliers.quantiles([tail, 1 - tail])), mixture) for tail in _TRIMMED_TAILS)
    boxes = itertools.chain([box], trimmed)
    return next(
        (ends for ends in boxes if _resolution_of(ends, mixture.widths, nodes) >= LOW_RESOLUTION), box
    )


def _add_outer_cells(grid: Grid, mixture: Mixture) -> Grid:
    """Where a step is longer than the kernel's tail, the outermost points need a whole cell beyond them."""
    if all(grid.step <= mixture.margins):
        return grid
    cell = (grid.step > mixture.margins) * (grid.high - grid.low) / np.maximum(np.array(grid.shape) - 3, 1)
    domain = mixture.domain
    return Grid(grid.low - cell * np.isinf(domain.low), grid.high + cell * np.isinf(domain.high), grid.shape)


def _add_margins(box: Box, mixture: Mixture) -> Box:
    low, high = mixture.domain.fit_around(*box, mixture.margins)
    if not all(0 < span < math.inf for span in (high - low).tolist()):
        raise ValueError(
            f"a bandwidth of {mixture.bandwidth.value} is lost in the rounding of values near {low}"
        )
    return low, high


def choose_grid_on(lattice: Lattice, mixture: Mixture) -> Grid | None:
    """An automatic grid whose nodes are on a lattice that covers the data, if that is fine enough."""
    origin, step, shape = map(np.array, lattice)
    resolutions = mixture.widths / step
    if resolutions.min() < (LOW_RESOLUTION if mixture.dimensions == MAX_GRID_AXES else MEDIUM_RESOLUTION):
        return None
    min_length = _MIN_AUTOMATIC_LENGTH[mixture.dimensions]
    stride = np.maximum(np.minimum(resolutions // HIGH_RESOLUTION, shape // min_length), 1)
    margin, support = np.ceil(mixture.margins / step), mixture.domain.support
    # In nodes of the lattice, which has one on each boundary.
    first = finite_or(np.round((support.low - origin) / step), -margin)
    last = finite_or(np.round((support.high - origin) / step), shape - 1 + margin)
    has_low, has_high = np.isfinite(support.low), np.isfinite(support.high)
    stride = np.where(has_low & has_high, np.gcd(stride.astype(int), (last - first).astype(int)), stride)
    intervals = np.ceil((last - first) / stride)
    first = np.where(has_high, last - intervals * stride, first)
    low, high = origin + first * step, origin + (first + intervals * stride) * step
    return Grid(
        finite_or(support.low, low),
        finite_or(support.high, high),
        tuple(int(count) + 1 for count in intervals),
    )
