"""Steepest ascent on a grid. Of two equal nodes, the first counts as the higher."""

from typing import Any

from gpushift.backend.jit import inline, jit


@inline
def _neighbor(place: Any, offsets: Any, row: int, shape: Any, wraps: Any) -> int:
    """The flat index of a node's neighbor, or −1."""
    node = 0
    for axis in range(3):
        at = place[axis] + offsets[row, axis]
        if not 0 <= at < shape[axis]:
            if not wraps[axis]:
                return -1
            at %= shape[axis]
        node = node * shape[axis] + at
    return node


@inline
def _place(node: int, shape: Any) -> tuple[int, int, int]:
    return node // (shape[1] * shape[2]), node // shape[2] % shape[1], node % shape[2]


@jit
def ascend(values: Any, shape: Any, wraps: Any, offsets: Any, floor: float, roots: Any) -> None:
    """Set each node's root to its peak."""
    for node in range(len(values)):
        if values[node] > floor:
            best, place = node, _place(node, shape)
            for row in range(len(offsets)):
                other = _neighbor(place, offsets, row, shape, wraps)
                if other >= 0 and (values[other], -other) > (values[best], -best):
                    best = other
            roots[node] = best
    for node in range(len(values)):
        peak = roots[node]
        while peak >= 0 and roots[peak] != peak:
            peak = roots[peak]
        at = node
        while peak >= 0 and roots[at] != peak:
            roots[at], at = peak, roots[at]


@jit
def list_meetings(values: Any, shape: Any, wraps: Any, offsets: Any, roots: Any, out: Any) -> int:
    """Count the neighbors in different basins, and list as many as `out` holds: two peaks and a node."""
    count = 0
    for node in range(len(values)):
        if roots[node] < 0:
            continue
        place, last = _place(node, shape), -1
        for row in range(len(offsets)):
            other = _neighbor(place, offsets, row, shape, wraps)
            if other < 0 or roots[other] < 0 or roots[other] == roots[node]:
                continue
            lower = node if values[node] < values[other] else other
            if roots[other] != last:
                count, last = count + 1, roots[other]
            elif count <= len(out) and values[lower] <= values[out[count - 1, 2]]:
                continue
            if count <= len(out):
                out[count - 1, 0], out[count - 1, 1], out[count - 1, 2] = roots[other], roots[node], lower
    return count
