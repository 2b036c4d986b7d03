"""Component labelling on the CPU: a cell at a time, so that its union-find stays in the cache."""

import math

import numpy as np

from gpushift.backend.jit import inline, jit, read_only
from gpushift.backend.threads import parallel
from gpushift.ops.components.portable import NO_LINK, Joining

_INDEX_BITS = 32


def component_roots(weights: np.ndarray, rule: Joining) -> np.ndarray:
    shape = weights.shape[1:]
    roots = np.empty(shape, np.int32)
    before, grid = rule.cells_over(shape)
    most = math.prod(map(min, shape, rule.cell))
    numbers = (rule.tolerance, rule.size, rule.wall_margin, rule.rounds)
    flat = read_only(weights).reshape(len(weights), -1)

    def label(start: int, stop: int) -> None:
        nodes, links = np.empty((5, most), np.uint32), np.empty((len(weights) * most + 1, 3), np.uint32)
        scratch = (*nodes, np.empty(most, np.int64), links)
        _label_cells(flat, (shape, rule.cell, before, grid), numbers, scratch, roots.reshape(-1), start, stop)

    parallel(label, math.prod(grid), 50 * roots.size, pieces_per_worker=4)
    return roots


@inline
def _find(parent, node):  # type: ignore[no-untyped-def]
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@inline
def _join(parent, first, second):  # type: ignore[no-untyped-def]
    first, second = _find(parent, first), _find(parent, second)
    parent[max(first, second)] = min(first, second)


@inline
def _extent(index, side, before, length):  # type: ignore[no-untyped-def]
    low = index * side - before
    return max(low, 0), min(low + side, length)


@jit
def _label_cells(weights, geometry, numbers, scratch, roots, start, stop):  # type: ignore[no-untyped-def]
    (depth, height, width), sides, before, grid = geometry
    tolerance, least_size, wall_margin, rounds = numbers
    parent, size, heaviest, alive, pixels, _, links = scratch
    axes = len(weights)
    for cell in range(start, stop):
        front, back = _extent(cell // (grid[1] * grid[2]), sides[0], before[0], depth)
        top, bottom = _extent(cell // grid[2] % grid[1], sides[1], before[1], height)
        left, right = _extent(cell % grid[2], sides[2], before[2], width)
        nodes = (back - front) * (bottom - top) * (right - left)
        for node in range(nodes):
            parent[node], size[node], heaviest[node], alive[node] = node, 1, NO_LINK, node
        node = count = np.intp(0)  # A literal would compile `_absorb` twice.
        for z in range(front, back):
            for y in range(top, bottom):
                for x in range(left, right):
                    pixel = (z * height + y) * width + x
                    pixels[np.uintp(node)] = pixel
                    for axis in range(axes):
                        if axis == axes - 1:
                            place, low, high, stride, step = x, left, right, 1, 1
                        elif axis == axes - 2:
                            place, low, high, stride, step = y, top, bottom, width, right - left
                        else:
                            place, low, high, stride = z, front, back, height * width
                            step = (bottom - top) * (right - left)
                        weight = weights[axis, np.uintp(pixel)]
                        if place == low and low > 0:
                            heaviest[node] = min(heaviest[node], weights[axis, pixel - stride] + wall_margin)
                        if place == high - 1:
                            heaviest[node] = min(heaviest[node], weight + wall_margin)
                        elif weight <= tolerance:
                            _join(parent, np.uint32(node), np.uint32(node + step))
                        else:
                            at = np.uintp(count)
                            links[at, 0], links[at, 1], links[at, 2] = node, node + step, weight
                            count += weight != NO_LINK
                    node += 1
        _absorb(scratch, nodes, count, least_size, rounds)
        for node in range(nodes):
            parent[node] = parent[parent[node]]  # A parent comes first, so it is already a root's child.
            roots[pixels[node]] = pixels[parent[node]]


@inline
def _absorb(scratch, nodes, count, least_size, rounds):  # type: ignore[no-untyped-def]
    """The rounds. Each drops the links inside components, and the nodes that are no longer roots."""
    parent, size, heaviest, alive, _, best, links = scratch
    for _round in range(rounds):
        kept = 0
        for turn in range(nodes):
            node = alive[turn]
            root = parent[node] = parent[parent[node]]
            size[root] += size[node] * (root != node)
            heaviest[root] = min(heaviest[root], heaviest[node])
            best[node] = NO_LINK + 1 << _INDEX_BITS
            alive[np.uintp(kept)] = node
            kept += root == node
        nodes, kept = kept, 0
        for link in range(count):
            first, second, weight = parent[links[link, 0]], parent[links[link, 1]], links[link, 2]
            at = np.uintp(kept)
            links[at, 0], links[at, 1], links[at, 2] = first, second, weight
            key = np.int64(weight + NO_LINK * (first == second) * 2) << _INDEX_BITS | kept
            best[first], best[second] = min(best[first], key), min(best[second], key)
            kept += first != second
        count = kept
        for turn in range(nodes):
            node = alive[turn]
            if size[node] < least_size and best[node] >> _INDEX_BITS <= heaviest[node]:
                link = best[node] & (2**_INDEX_BITS - 1)
                _join(parent, links[link, 0], links[link, 1])
