"""What the Numba kernels that walk a tree share. Each step handles a whole leaf or node as one vector."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpushift.backend import simd
from gpushift.backend.jit import inline
from gpushift.ops.cloud.portable import FAN, Tree

STACK = 8 * FAN  # Enough for 32⁸ points.

_turn_16, _turn_8, _turn_4, _turn_2, _turn_1 = (
    simd.shuffler([lane ^ step for lane in range(FAN)]) for step in (16, 8, 4, 2, 1)
)


@inline
def row(blocks: np.ndarray, block: int, column: int) -> Any:
    return simd.load(blocks, (block * blocks.shape[1] + column) * FAN, FAN)


@inline
def least(values: Any) -> float:
    values = simd.minimum(values, _turn_16(values, values))
    values = simd.minimum(values, _turn_8(values, values))
    values = simd.minimum(values, _turn_4(values, values))
    values = simd.minimum(values, _turn_2(values, values))
    return simd.lane(simd.minimum(values, _turn_1(values, values)), 0)


@inline
def most(values: Any) -> float:
    return -least(0.0 - values)


@inline
def lanes_of(mask: Any) -> int:
    """A mask as the bits of a number."""
    return np.int64(simd.lane(simd.reinterpret(mask, np.uint32), 0))  # type: ignore[return-value]


@inline
def first_lane(lanes: int) -> int:
    return trailing_zeros(lanes)


@inline
def push_children(tree: Tree, node: int, lanes: int, stack: np.ndarray, top: int) -> int:
    """Put the children in `lanes` on the stack, leaves as ~leaf, and return its new height."""
    first = tree.firsts[node]
    while lanes:
        stack[top] = first + first_lane(lanes) if first >= 0 else first - first_lane(lanes)
        top += 1
        lanes &= lanes - 1
    return top


@inline
def leaf_distances(tree: Tree, leaf: int, queries: np.ndarray, query: int, curvature: int) -> Any:
    """Squared distances, summed without fused operations so that ties fall as they do in array code."""
    squared, last = simd.splat(0.0, FAN), queries.shape[1] - 1
    for axis in range(last + 1):
        gap = row(tree.leaves, leaf, axis) - queries[query, axis]
        squared = squared - gap * gap if curvature < 0 and axis == last else squared + gap * gap
    return squared


@inline
def box_distances(tree: Tree, node: int, queries: np.ndarray, query: int, curvature: int) -> tuple[Any, Any]:
    """Bounds on the squared distances to the points of each child. Unused children get inf or NaN."""
    near = far = simd.splat(0.0, FAN)
    last = queries.shape[1] - 1
    for axis in range(last + 1):
        below = row(tree.lows, node, axis) - queries[query, axis]
        above = queries[query, axis] - row(tree.highs, node, axis)
        inner, outer = simd.maximum(0.0, simd.maximum(below, above)), simd.minimum(below, above)
        if curvature < 0 and axis == last:
            near, far = near - outer * outer, far - inner * inner
        else:
            near, far = near + inner * inner, far + outer * outer
    return near, far
