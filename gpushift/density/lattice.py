"""The lattice on which points are binned: the grid's nodes, more or fewer, out to the kernel's reach."""

import math
import operator
from collections.abc import Iterable

import numpy as np

from gpushift.density.domain import Box, Domain
from gpushift.density.grid import (
    HIGH_RESOLUTION,
    LOW_RESOLUTION,
    MAX_GRID_AXES,
    MAX_NODES,
    MEDIUM_RESOLUTION,
    MIN_RESOLUTION,
    Grid,
    check_size,
)
from gpushift.density.mixture import Mixture
from gpushift.ops.binning import Lattice

MARGIN_NODES = 2  # Beyond the outermost point, which its stencil may touch.
_MAX_PADDED_NODES = 4 * MAX_NODES
# By dimension, the resolution past which binning gains nothing. Other kernels have kinks, and need more.
_MAX_GAUSSIAN_RESOLUTION, _MAX_OTHER_RESOLUTION = (32, 12, 8), (256, 24, 8)
# Binning errors average out, so from these numbers of points on a medium and a low resolution are enough.
_MIN_ROWS_FOR_MEDIUM, _MIN_ROWS_FOR_LOW = 20_000, 100_000
_MAX_REFINED_NODES = 1 << 18  # For the resolution that is needed.
# A resolution above the need gets only the nodes that cost little: for a Gaussian one a point and this many,
_FREE_GAUSSIAN_NODES = 1 << 13
# and for another kernel, which takes an FFT, this many unless the points are few.
_FREE_OTHER_NODES, _FEW_ROWS = 1 << 15, 10_000
_REFINEMENT_RATIO = 1.5  # Between the resolutions that are tried.
# A pass for the data's extent costs as much as smoothing this many nodes, and one more for so many numbers.
_NODES_PER_PASS, _NUMBERS_PER_NODE = 1000, 8
_ROUNDING = 1e-6  # Keeps a ratio that is an integer but for rounding from going up to the next.


def choose_lattice(grid: Grid, mixture: Mixture, refine: bool) -> Lattice:
    """A lattice around every point that can reach the grid. With `refine`, it may subdivide the grid."""
    domain, data, support = mixture.domain, mixture.data, mixture.domain.support
    by_dimension = _MAX_GAUSSIAN_RESOLUTION if mixture.kernel.is_gaussian else _MAX_OTHER_RESOLUTION
    finest = by_dimension[min(mixture.dimensions, MAX_GRID_AXES) - 1]
    resolutions, spans = (mixture.widths / grid.step).tolist(), (grid.high - grid.low).tolist()
    parts = _subdivide(grid.shape, resolutions, mixture, finest) if refine else [1] * len(spans)
    if data.is_binned and not mixture.kernel.is_gaussian:
        # Bins on a finer lattice leave empty nodes between them, and a kinked kernel then loses mass.
        parts = np.minimum(parts, np.ceil(grid.step / data.subsample.bin_step - _ROUNDING).clip(1)).tolist()
    steps = []
    for axis, span in enumerate(spans):
        step = span / (grid.shape[axis] - 1) / parts[axis] * max(resolutions[axis] // finest, 1)
        is_closed = all(map(math.isfinite, domain.boundaries(axis)))
        steps.append(span / max(math.ceil(span / step - _ROUNDING), 2 * MARGIN_NODES) if is_closed else step)

    low = np.maximum(grid.low - mixture.reach, support.low)
    high = np.minimum(grid.high + mixture.reach, support.high)
    padding = math.prod((high - low) / steps) - math.prod(map(operator.truediv, spans, steps))
    if padding > _NODES_PER_PASS + data.count * data.dimensions / _NUMBERS_PER_NODE:
        first, last = data.extent(low, high)
        low, high = np.where(first <= last, (first, last), (low, high))
    return make_aligned_lattice((low, high), steps, domain, grid.low)


def _subdivide(
    shape: tuple[int, ...], resolutions: list[float], mixture: Mixture, wanted: float
) -> list[int]:
    """Into how many parts to cut the grid's steps, for a resolution as near `wanted` as costs little."""
    count = mixture.data.count
    needed = HIGH_RESOLUTION if count < _MIN_ROWS_FOR_MEDIUM else MEDIUM_RESOLUTION
    needed = needed if count < _MIN_ROWS_FOR_LOW else LOW_RESOLUTION
    if mixture.kernel.is_gaussian:
        free_nodes = min(count + _FREE_GAUSSIAN_NODES, _MAX_REFINED_NODES)
    else:
        free_nodes = _MAX_REFINED_NODES if count < _FEW_ROWS else _FREE_OTHER_NODES
    while True:
        parts = [
            1 if resolution < MIN_RESOLUTION else max(math.ceil(wanted / resolution - _ROUNDING), 1)
            for resolution in resolutions
        ]
        budget = _MAX_REFINED_NODES if wanted <= needed else free_nodes
        if max(parts) == 1 or math.prod(parts) * math.prod(shape) <= budget:
            return parts
        wanted = needed if needed < wanted < _REFINEMENT_RATIO * needed else wanted / _REFINEMENT_RATIO


def make_aligned_lattice(box: Box, steps: Iterable[float], domain: Domain, anchors: np.ndarray) -> Lattice:
    """A lattice around the box, with a node on each boundary, or else on the axis's anchor."""
    axes = []
    for axis, step in enumerate(map(float, steps)):
        anchor = next(filter(math.isfinite, domain.boundaries(axis)), float(anchors[axis]))
        first = math.floor((box[0][axis] - anchor) / step) - MARGIN_NODES
        last = math.ceil((box[1][axis] - anchor) / step) + MARGIN_NODES
        axes.append((anchor + first * step, step, last - first + 1))
    lattice = Lattice(*zip(*axes, strict=True))
    check_padded_size(lattice.shape)
    return lattice


def check_padded_size(shape: tuple[int, ...]) -> None:
    check_size(shape, "with room for the kernel, a grid", _MAX_PADDED_NODES)
