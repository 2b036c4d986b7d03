"""The contract of the component labelling, in array code."""

import math
from typing import Any, NamedTuple

from gpushift.backend.arrays import arange, cast, namespace, scatter
from gpushift.backend.libraries import Array

NO_LINK = 2**15 - 1  # The weight towards a missing pixel, or out of the image.
MAX_CELL_PIXELS = 4096  # What a block of a GPU can label in its shared memory.


class Joining(NamedTuple):
    """Which links join pixels. Axes are z, y and x."""

    tolerance: int  # Links up to this weight always join.
    size: int  # Smaller components join a neighbour.
    cell: tuple[int, ...]  # No component crosses the walls of a grid of these, of MAX_CELL_PIXELS at most.
    wall_margin: int  # How much lighter a link through a wall must be to hold a component back.
    origin: tuple[int, ...]  # The first pixel's coordinates on that grid.

    @property
    def rounds(self) -> int:
        """Enough for a single pixel to reach `size` by doubling."""
        return (self.size - 1).bit_length()

    def cells_over(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """For each axis, how much of the first cell lies before the image, and how many cells there are."""
        before = tuple(first % side for first, side in zip(self.origin, self.cell, strict=True))
        grid = tuple(-(-(n + extra) // side) for n, extra, side in zip(shape, before, self.cell, strict=True))
        return before, grid


def link_ends(axis: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Indices of the pixels at the near and the far end of each link along a negative axis."""
    after = (slice(None),) * (-1 - axis)
    return (..., slice(None, -1), *after), (..., slice(1, None), *after)


def component_roots(weights: Array, rule: Joining) -> Array:
    """The flat index of the first pixel of each pixel's component, as int32 (z, y, x).

    `weights[k]` is int16 (z, y, x): the link from each pixel to the next along the k-th of the last
    `len(weights)` axes. After the links within the tolerance, in each round every small component
    takes its lightest link within its cell, the first by pixel and then axis among equals. It does
    not if it has a link through a wall that is lighter by more than the margin, since it is then
    the tip of something in the next cell.
    """
    xp = namespace(weights)
    axes, *shape = weights.shape
    pixel = arange(math.prod(shape), weights)
    strides = (shape[1] * shape[2], shape[2], 1)
    ends, walls = [], []
    for axis in range(3 - axes, 3):
        ends.append(pixel + strides[axis])
        walls.append((pixel // strides[axis] % shape[axis] + rule.origin[axis] + 1) % rule.cell[axis] == 0)
    weight = xp.reshape(xp.moveaxis(weights, 0, -1), (-1,))
    link = xp.nonzero(weight != NO_LINK)[0]  # synchronize
    weight, start = cast(xp.take(weight, link), link.dtype), link // axes
    end, wall = (xp.take(xp.reshape(xp.stack(parts, axis=1), (-1,)), link) for parts in (ends, walls))

    held = xp.full_like(pixel, 2 * NO_LINK)  # Each pixel's lightest link through a wall, plus the margin.
    for side in (start, end):
        held = scatter(held, side[wall], weight[wall] + rule.wall_margin, "minimum")
    weight, start, end = weight[~wall], start[~wall], end[~wall]
    root = _joined(pixel, start[weight <= rule.tolerance], end[weight <= rule.tolerance])
    for _ in range(rule.rounds):
        start, end = xp.take(root, start), xp.take(root, end)
        weight, start, end = (column[start != end] for column in (weight, start, end))
        small = scatter(xp.zeros_like(pixel), root, xp.ones_like(pixel)) < rule.size
        heaviest = scatter(xp.full_like(pixel, NO_LINK), root, held, "minimum")
        key = weight << 34 | arange(weight.shape[0], weights)
        best = xp.where(small, (heaviest + 1) << 34, 0) - 1
        for side in (start, end):
            best = scatter(best, side, key, "minimum")
        taken = (xp.take(best, start) == key) | (xp.take(best, end) == key)
        root = _joined(root, start[taken], end[taken])
    return xp.reshape(cast(root, xp.int32), tuple(shape))


def _joined(root: Array, start: Array, end: Array) -> Array:
    """Hook the higher root of each link under the lower, and flatten, until no link has two."""
    xp = namespace(root)
    while start.shape[0]:
        root = scatter(xp.asarray(root, copy=True), xp.maximum(start, end), xp.minimum(start, end), "minimum")
        while xp.any((above := xp.take(root, root)) != root):  # synchronize
            root = above
        start, end = xp.take(root, start), xp.take(root, end)
        start, end = start[start != end], end[start != end]
    return root
