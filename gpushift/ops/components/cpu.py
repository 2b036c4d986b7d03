"""Component labelling on the CPU: a cell at a time, so that its union-find stays in the cache.

A link is one int64 of four 16-bit fields: its weight, its place in the order of equals, and its two ends.
"""

import math

import numpy as np

from gpushift.backend.jit import as_read_only, inline_no_alloc, jit
from gpushift.backend.threads import parallel
from gpushift.ops.components.portable import NO_LINK, Joining
from gpushift.ops.cpu_scalars import smaller

_NONE = 2**63 - 1  # Heavier than any link.
_PARENT, _SIZE, _HEAVIEST, _ALIVE, _PIXEL = range(5)  # Rows of the nodes.
_OPEN, _CHOSEN, _BEST = range(3)  # Rows of the links. The last has each component's lightest.


def component_roots(weights: np.ndarray, rule: Joining) -> np.ndarray:
    axes, *shape = weights.shape
    roots, flat = np.empty(shape, np.int32), as_read_only(weights).reshape(-1)
    before, grid = rule.cells_over(tuple(shape))
    corners = np.indices(grid).reshape(3, -1).T * rule.cell - before
    lows = np.maximum(corners, 0)
    cells = np.hstack([lows, np.minimum(corners + rule.cell, shape) - lows])
    most = math.prod(map(min, shape, rule.cell))
    numbers = (axes, shape[1] * shape[2], shape[2], rule.tolerance, rule.size, rule.wall_margin, rule.rounds)

    def label(start: int, stop: int) -> None:
        nodes, links = np.empty((5, most), np.uint32), np.empty((3, axes * most + 1), np.int64)
        _label_cells(flat, cells[start:stop].copy(), numbers, nodes, links, roots.reshape(-1))

    parallel(label, len(cells), 25 * roots.size, pieces_per_worker=4)
    return roots


@inline_no_alloc
def _find(nodes, node):  # type: ignore[no-untyped-def]
    while nodes[_PARENT, node] != node:
        nodes[_PARENT, node] = nodes[_PARENT, nodes[_PARENT, node]]
        node = nodes[_PARENT, node]
    return node


@jit(_nrt=False)
def _label_cells(weights, cells, numbers, nodes, links, roots):  # type: ignore[no-untyped-def]
    axes, layer, width, tolerance, least_size, wall_margin, rounds = numbers
    for cell in range(len(cells)):
        count = np.intp(0)
        for z in range(cells[cell, 0], cells[cell, 0] + cells[cell, 3]):
            for y in range(cells[cell, 1], cells[cell, 1] + cells[cell, 4]):
                for x in range(cells[cell, 2], cells[cell, 2] + cells[cell, 5]):
                    at = np.uintp(count)
                    nodes[_PARENT, at], nodes[_ALIVE, at], nodes[_SIZE, at] = count, count, 1
                    nodes[_HEAVIEST, at], nodes[_PIXEL, at] = NO_LINK - 1, z * layer + y * width + x
                    count += 1
        open_links, chosen, step = np.intp(0), np.intp(0), np.intp(1)
        for axis in range(2, 2 - axes, -1):
            plane, stride = (axis + axes - 3) * len(roots), 1 if axis == 2 else width if axis else layer
            period, phase, has_wall = step * cells[cell, 3 + axis], 0, cells[cell, axis] > 0
            for node in range(count):
                at = np.uintp(plane + nodes[_PIXEL, node])
                weight = np.int64(weights[at])
                if has_wall & (phase < step):
                    through = weights[at - np.uintp(stride)] + wall_margin
                    nodes[_HEAVIEST, node] = smaller(np.int64(nodes[_HEAVIEST, node]), through)
                if phase >= period - step:
                    nodes[_HEAVIEST, node] = smaller(np.int64(nodes[_HEAVIEST, node]), weight + wall_margin)
                else:
                    link = weight << 48 | (4 * node + axis) << 32 | node << 16 | node + step
                    links[_OPEN, np.uintp(open_links)] = links[_CHOSEN, np.uintp(chosen)] = link
                    open_links += (weight > tolerance) & (weight != NO_LINK)
                    chosen += weight <= tolerance
                phase = (phase + 1) * (phase + 1 < period)
            step = period
        _absorb(nodes, links, count, open_links, chosen, least_size, rounds)
        for node in range(count):  # A parent comes first, so it is already a root's child.
            root = nodes[_PARENT, node] = nodes[_PARENT, nodes[_PARENT, node]]
            roots[nodes[_PIXEL, node]] = nodes[_PIXEL, root]


@inline_no_alloc
def _absorb(nodes, links, alive, open_links, chosen, least_size, rounds):  # type: ignore[no-untyped-def]
    """Join the chosen links. A round then drops the nodes and links inside components, and chooses anew."""
    while True:
        for turn in range(chosen):
            link = links[_CHOSEN, turn]
            first, second = (
                _find(nodes, np.uint32(link >> 16 & 0xFFFF)),
                _find(nodes, np.uint32(link & 0xFFFF)),
            )
            low = smaller(np.int64(first), np.int64(second))
            nodes[_PARENT, np.uintp(first ^ second ^ low)] = low
        if not rounds:
            return
        rounds, kept = rounds - 1, 0
        for turn in range(alive):
            node = nodes[_ALIVE, turn]
            root = nodes[_PARENT, node] = nodes[_PARENT, nodes[_PARENT, node]]
            nodes[_SIZE, root] += nodes[_SIZE, node] * (root != node)
            nodes[_HEAVIEST, root] = smaller(
                np.int64(nodes[_HEAVIEST, root]), np.int64(nodes[_HEAVIEST, node])
            )
            links[_BEST, node], nodes[_ALIVE, np.uintp(kept)] = _NONE, node
            kept += root == node
        alive, kept = kept, 0
        for turn in range(open_links):
            link = links[_OPEN, turn]
            first, second = nodes[_PARENT, np.uint16(link >> 16)], nodes[_PARENT, np.uint16(link)]
            link = links[_OPEN, np.uintp(kept)] = link >> 32 << 32 | np.int64(first) << 16 | np.int64(second)
            link |= _NONE * (first == second)
            links[_BEST, first] = smaller(links[_BEST, first], link)
            links[_BEST, second] = smaller(links[_BEST, second], link)
            kept += first != second
        open_links, chosen = kept, 0
        for turn in range(alive):
            node = nodes[_ALIVE, turn]
            link = links[_CHOSEN, np.uintp(chosen)] = links[_BEST, node]
            chosen += (nodes[_SIZE, node] < least_size) & (link >> 48 <= nodes[_HEAVIEST, node])
