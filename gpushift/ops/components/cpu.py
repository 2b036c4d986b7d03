"""Component labeling on the CPU: a cell at a time, so that its union-find stays in the cache.

A node is a pixel's index in its cell. A link is one int64 of four 16-bit fields, from the highest: its
weight, its rank among equal weights, and its two nodes. To append to a list without a branch, the loops
always write the item, and add the condition to the list's length.
"""

import math

import numpy as np

from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.components.portable import NO_LINK, LabelingParams
from gpushift.ops.cpu_scalars import smaller

_NONE = 2**63 - 1  # Heavier than any link.
_NANOSECONDS_PER_PIXEL = 25
# Rows of `nodes`. _MAX_WEIGHT is that of the lightest link out of the cell, and _ROOTS lists the roots.
_PARENT, _SIZE, _MAX_WEIGHT, _ROOTS, _PIXEL = range(5)
# Rows of `links`: those between two components, those to join next, and each component's lightest.
_OPEN, _CHOSEN, _BEST = range(3)


def label_components(weights: np.ndarray, params: LabelingParams) -> np.ndarray:
    axes, *shape = weights.shape
    roots, flat = np.empty(shape, np.int32), as_read_only(weights).reshape(-1)
    before, grid = params.locate_cells(tuple(shape))
    corners = np.indices(grid).reshape(3, -1).T * params.cell - before
    lows = np.maximum(corners, 0)
    cells = np.hstack([lows, np.minimum(corners + params.cell, shape) - lows])
    max_nodes = math.prod(map(min, shape, params.cell))
    geometry = (axes, shape[1] * shape[2], shape[2])
    scalars: tuple[int, ...] = (
        *geometry,
        params.tolerance,
        params.min_size,
        params.boundary_margin,
        params.rounds,
    )
    scalars += (params.distinct_size, params.distinct_weight)

    def label(start: int, stop: int) -> None:
        nodes, links = np.empty((5, max_nodes), np.uint32), np.empty((3, axes * max_nodes + 1), np.int64)
        _label_cells(flat, cells[start:stop].copy(), scalars, nodes, links, roots.reshape(-1))

    parallel(label, len(cells), _NANOSECONDS_PER_PIXEL * roots.size, pieces_per_worker=4)
    return roots


@inline
def _find(nodes: np.ndarray, node: np.uint32) -> np.uint32:
    """The root, with path halving."""
    while nodes[_PARENT, node] != node:
        nodes[_PARENT, node] = nodes[_PARENT, nodes[_PARENT, node]]
        node = nodes[_PARENT, node]
    return node


@jit
def _label_cells(
    weights: np.ndarray,
    cells: np.ndarray,
    scalars: tuple[int, ...],
    nodes: np.ndarray,
    links: np.ndarray,
    roots: np.ndarray,
) -> None:
    """A row of `cells` is a first pixel's z, y and x, and then the cell's shape."""
    axes, layer, width, tolerance, min_size, margin, rounds, distinct_size, distinct_weight = scalars
    for cell in range(len(cells)):
        count = np.intp(0)
        for z in range(cells[cell, 0], cells[cell, 0] + cells[cell, 3]):
            for y in range(cells[cell, 1], cells[cell, 1] + cells[cell, 4]):
                for x in range(cells[cell, 2], cells[cell, 2] + cells[cell, 5]):
                    at = np.uintp(count)
                    nodes[_PARENT, at], nodes[_ROOTS, at], nodes[_SIZE, at] = count, count, 1
                    nodes[_MAX_WEIGHT, at], nodes[_PIXEL, at] = NO_LINK - 1, z * layer + y * width + x
                    count += 1
        n_open, n_chosen, step = np.intp(0), np.intp(0), np.intp(1)
        for axis in range(2, 2 - axes, -1):
            plane, stride = (axis + axes - 3) * len(roots), 1 if axis == 2 else width if axis else layer
            # phase = node % period, which is below `step` on the cell's first face along this axis.
            period, phase, follows_cell = step * cells[cell, 3 + axis], 0, cells[cell, axis] > 0
            for node in range(count):
                at = np.uintp(plane + nodes[_PIXEL, node])
                weight = np.int64(weights[at])
                if follows_cell & (phase < step):
                    backward = weights[at - np.uintp(stride)] + margin
                    nodes[_MAX_WEIGHT, node] = smaller(np.int64(nodes[_MAX_WEIGHT, node]), backward)
                if phase >= period - step:
                    nodes[_MAX_WEIGHT, node] = smaller(np.int64(nodes[_MAX_WEIGHT, node]), weight + margin)
                else:
                    link = weight << 48 | (4 * node + axis) << 32 | node << 16 | node + step
                    links[_OPEN, np.uintp(n_open)] = links[_CHOSEN, np.uintp(n_chosen)] = link
                    n_open += (weight > tolerance) & (weight != NO_LINK)
                    n_chosen += weight <= tolerance
                phase = (phase + 1) * (phase + 1 < period)
            step = period
        _absorb_small(
            nodes, links, count, n_open, n_chosen, (min_size, distinct_size, distinct_weight), rounds
        )
        for node in range(count):  # A parent precedes its children, so it already points to the root.
            root = nodes[_PARENT, node] = nodes[_PARENT, nodes[_PARENT, node]]
            roots[nodes[_PIXEL, node]] = nodes[_PIXEL, root]


@inline
def _absorb_small(
    nodes: np.ndarray,
    links: np.ndarray,
    n_roots: int,
    n_open: int,
    n_chosen: int,
    limits: tuple[int, ...],
    rounds: int,
) -> None:
    """Join the chosen links. A round then drops the nodes and links inside components, and chooses anew."""
    min_size, distinct_size, distinct_weight = limits
    while True:
        for k in range(n_chosen):
            link = links[_CHOSEN, k]
            first = _find(nodes, np.uint32(link >> 16 & 0xFFFF))
            second = _find(nodes, np.uint32(link & 0xFFFF))
            low = smaller(np.int64(first), np.int64(second))
            nodes[_PARENT, np.uintp(first ^ second ^ low)] = low
        if not rounds:
            return
        rounds, kept = rounds - 1, 0
        for k in range(n_roots):
            node = nodes[_ROOTS, k]
            root = nodes[_PARENT, node] = nodes[_PARENT, nodes[_PARENT, node]]
            nodes[_SIZE, root] += nodes[_SIZE, node] * (root != node)
            nodes[_MAX_WEIGHT, root] = smaller(
                np.int64(nodes[_MAX_WEIGHT, root]), np.int64(nodes[_MAX_WEIGHT, node])
            )
            links[_BEST, node], nodes[_ROOTS, np.uintp(kept)] = _NONE, node
            kept += root == node
        n_roots, kept = kept, 0
        for k in range(n_open):
            link = links[_OPEN, k]
            first, second = nodes[_PARENT, np.uint16(link >> 16)], nodes[_PARENT, np.uint16(link)]
            link = links[_OPEN, np.uintp(kept)] = link >> 32 << 32 | np.int64(first) << 16 | np.int64(second)
            link |= _NONE * (first == second)
            links[_BEST, first] = smaller(links[_BEST, first], link)
            links[_BEST, second] = smaller(links[_BEST, second], link)
            kept += first != second
        n_open, n_chosen = kept, 0
        for k in range(n_roots):
            node = nodes[_ROOTS, k]
            link = links[_CHOSEN, np.uintp(n_chosen)] = links[_BEST, node]
            size, weight = nodes[_SIZE, node], link >> 48
            is_faint = (size < distinct_size) | (weight <= distinct_weight)
            n_chosen += (size < min_size) & is_faint & (weight <= nodes[_MAX_WEIGHT, node])
