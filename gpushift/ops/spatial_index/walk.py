"""What the Numba kernels that walk a tree share. Each step handles a whole leaf or node as one vector."""

from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline_no_alloc
from gpushift.ops.spatial_index.portable import FAN, Tree

STACK = 8 * FAN  # Enough for 32⁸ points.

_turn_16, _turn_8, _turn_4, _turn_2, _turn_1 = (
    simd.shuffler([lane ^ step for lane in range(FAN)]) for step in (16, 8, 4, 2, 1)
)


@inline_no_alloc
def row(blocks: np.ndarray, block: int, column: int) -> Any:
    return simd.load(blocks, (block * blocks.shape[1] + column) * FAN, FAN)


@inline_no_alloc
def least(values: Any) -> float:
    values = simd.minimum(values, _turn_16(values, values))
    values = simd.minimum(values, _turn_8(values, values))
    values = simd.minimum(values, _turn_4(values, values))
    values = simd.minimum(values, _turn_2(values, values))
    return simd.lane(simd.minimum(values, _turn_1(values, values)), 0)


@inline_no_alloc
def most(values: Any) -> float:
    return -least(0.0 - values)


@inline_no_alloc
def lanes_of(mask: Any) -> int:
    """A mask as the bits of a number."""
    return np.int64(simd.lane(simd.reinterpret(mask, np.uint32), 0))  # type: ignore[return-value]


@inline_no_alloc
def first_lane(lanes: int) -> int:
    return simd.trailing_zeros(lanes)


@inline_no_alloc
def push_children(tree: Tree, node: int, lanes: int, stack: np.ndarray, top: int) -> int:
    """Put the children in `lanes` on the stack, leaves as ~leaf, and return its new height."""
    first = tree.firsts[node]
    while lanes:
        stack[top] = first + first_lane(lanes) if first >= 0 else first - first_lane(lanes)
        top += 1
        lanes &= lanes - 1
    return top


@inline_no_alloc
def leaf_distances(leaves: np.ndarray, leaf: int, queries: np.ndarray, query: int, curvature: int) -> Any:
    """Squared distances, summed without fused operations so that ties fall as they do in array code."""
    squared, spatial = simd.splat(0.0, FAN), queries.shape[1] - (curvature < 0)
    for axis in range(spatial):
        gap = row(leaves, leaf, axis) - queries[query, axis]
        squared += gap * gap
    if curvature < 0:
        gap = row(leaves, leaf, spatial) - queries[query, spatial]
        squared -= gap * gap
    return squared


@inline_no_alloc
def _inner(lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, axis: int) -> Any:
    below, above = row(lows, block, axis) - box[-1, axis], box[0, axis] - row(highs, block, axis)
    gap = simd.maximum(0.0, simd.maximum(below, above))
    return gap * gap


@inline_no_alloc
def _outer(lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, axis: int) -> Any:
    gap = simd.maximum(row(highs, block, axis) - box[0, axis], box[-1, axis] - row(lows, block, axis))
    return gap * gap


@inline_no_alloc
def least_distances(lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, curvature: int) -> Any:
    """Lower bounds on the squared distances to each box of a block. Unused children get inf or NaN.

    The rows of `box` are its two corners, or one point.
    """
    squared, spatial = simd.splat(0.0, FAN), box.shape[1] - (curvature < 0)
    for axis in range(spatial):
        squared += _inner(lows, highs, block, box, axis)
    return squared - _outer(lows, highs, block, box, spatial) if curvature < 0 else squared


@inline_no_alloc
def most_distances(lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, curvature: int) -> Any:
    squared, spatial = simd.splat(0.0, FAN), box.shape[1] - (curvature < 0)
    for axis in range(spatial):
        squared += _outer(lows, highs, block, box, axis)
    return squared - _inner(lows, highs, block, box, spatial) if curvature < 0 else squared
