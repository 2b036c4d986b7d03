"""The contract of the component labeling, in array code.

A link is an edge of the pixel grid: it joins a pixel to the next one along an axis, and has a weight. The
image is divided into a grid of cells, and no component crosses a cell's boundary. Cells can therefore be
labeled independently: in a GPU's shared memory, in a CPU's cache, or in different tiles.
"""

import math
from typing import Any, NamedTuple

from gpushift.backend.arrays import arange, cast, namespace, scatter
from gpushift.backend.libraries import Array

NO_LINK = 2**15 - 1  # The weight towards a missing pixel, or out of the image.
MAX_CELL_PIXELS = 4096  # What a block of a GPU can label in its shared memory.

_INDEX_BITS = 34  # A link's key is its weight above its index, and there are under 3 × 2³¹ links.


class LabelingParams(NamedTuple):
    """Which links join pixels. Axes are z, y and x."""

    tolerance: int  # Links up to this weight always join.
    min_size: int  # A smaller component joins a neighbor.
    cell: tuple[int, ...]  # A cell's shape, of MAX_CELL_PIXELS at most.
    boundary_margin: int  # Added to the weight of a link that leaves the cell.
    origin: tuple[int, ...]  # The first pixel's coordinates on the grid of cells.
    distinct_size: int = MAX_CELL_PIXELS  # A component of this size stays, though it is below `min_size`,
    distinct_weight: int = 0  # if its lightest link is heavier than this.

    @property
    def rounds(self) -> int:
        """Enough for a single pixel to reach `min_size` by doubling."""
        return (self.min_size - 1).bit_length()

    def locate_cells(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """For each axis, how much of the first cell lies before the image, and how many cells there are."""
        before = tuple(first % side for first, side in zip(self.origin, self.cell, strict=True))
        grid = tuple(-(-(n + extra) // side) for n, extra, side in zip(shape, before, self.cell, strict=True))
        return before, grid


def slice_links(axis: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Indices of the first and the second pixel of each link along a negative axis."""
    after = (slice(None),) * (-1 - axis)
    return (..., slice(None, -1), *after), (..., slice(1, None), *after)


def label_components(weights: Array, params: LabelingParams) -> Array:
    """Each pixel's root, the flat index of its component's first pixel, as int32 (z, y, x).

    `weights[k]` is int16 (z, y, x): the links along the k-th of the last `len(weights)` axes.

    Links within the tolerance join first. Borůvka rounds follow, in which each small component takes its
    lightest link within its cell. Ties go to the first pixel, and then to the first axis. A component
    takes none if a link that leaves the cell is lighter, margin included: it then belongs with a region
    of the next cell.
    """
    xp = namespace(weights)
    axes, *shape = weights.shape
    pixel = arange(math.prod(shape), weights)
    strides = (shape[1] * shape[2], shape[2], 1)
    ends, exits = [], []
    for axis in range(3 - axes, 3):
        coordinate = pixel // strides[axis] % shape[axis] + params.origin[axis]
        ends.append(pixel + strides[axis])
        exits.append((coordinate + 1) % params.cell[axis] == 0)
    weight = xp.reshape(xp.moveaxis(weights, 0, -1), (-1,))
    link = xp.nonzero(weight != NO_LINK)[0]  # synchronize
    weight, start = cast(xp.take(weight, link), link.dtype), link // axes
    end, is_exit = (xp.take(xp.reshape(xp.stack(parts, axis=1), (-1,)), link) for parts in (ends, exits))

    exit_weight = xp.full_like(pixel, 2 * NO_LINK)  # Each pixel's lightest link out of its cell.
    for side in (start, end):
        exit_weight = scatter(exit_weight, side[is_exit], weight[is_exit] + params.boundary_margin, "minimum")
    weight, start, end = weight[~is_exit], start[~is_exit], end[~is_exit]
    root = _unite(pixel, start[weight <= params.tolerance], end[weight <= params.tolerance])
    for _ in range(params.rounds):
        start, end = xp.take(root, start), xp.take(root, end)
        weight, start, end = (column[start != end] for column in (weight, start, end))
        size = scatter(xp.zeros_like(pixel), root, xp.ones_like(pixel))
        is_small = size < params.min_size
        max_weight = xp.where(
            size < params.distinct_size, xp.full_like(pixel, NO_LINK), params.distinct_weight
        )
        max_weight = scatter(max_weight, root, exit_weight, "minimum")
        key = weight << _INDEX_BITS | arange(weight.shape[0], weights)
        best = xp.where(is_small, (max_weight + 1) << _INDEX_BITS, 0) - 1
        for side in (start, end):
            best = scatter(best, side, key, "minimum")
        taken = (xp.take(best, start) == key) | (xp.take(best, end) == key)
        root = _unite(root, start[taken], end[taken])
    return xp.reshape(cast(root, xp.int32), tuple(shape))


def _unite(root: Array, start: Array, end: Array) -> Array:
    """Hook each link's higher root under its lower one and compress the paths, until its ends share one."""
    xp = namespace(root)
    while start.shape[0]:
        root = scatter(xp.asarray(root, copy=True), xp.maximum(start, end), xp.minimum(start, end), "minimum")
        while xp.any((above := xp.take(root, root)) != root):  # synchronize
            root = above
        start, end = xp.take(root, start), xp.take(root, end)
        start, end = start[start != end], end[start != end]
    return root
