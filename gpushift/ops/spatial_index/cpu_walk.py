"""What the Numba kernels that walk a tree share. Each step handles a whole leaf or node as one vector."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpushift.backend import simd
from gpushift.backend.jit import inline
from gpushift.ops.spatial_index.portable import BRANCHING, Tree

STACK_SIZE = 8 * BRANCHING  # Enough for 32⁸ points.

# The steps of a butterfly reduction across the lanes.
_swap_16, _swap_8, _swap_4, _swap_2, _swap_1 = (
    simd.shuffler([lane ^ step for lane in range(BRANCHING)]) for step in (16, 8, 4, 2, 1)
)


@inline
def load_row(blocks: np.ndarray, block: int, column: int) -> Any:
    return simd.load(blocks, (block * blocks.shape[1] + column) * BRANCHING, BRANCHING)


@inline
def min_lane(values: Any) -> float:
    values = simd.minimum(values, _swap_16(values, values))
    values = simd.minimum(values, _swap_8(values, values))
    values = simd.minimum(values, _swap_4(values, values))
    values = simd.minimum(values, _swap_2(values, values))
    return simd.lane(simd.minimum(values, _swap_1(values, values)), 0)


@inline
def max_lane(values: Any) -> float:
    return -min_lane(0.0 - values)


@inline
def mask_bits(mask: Any) -> int:
    """A mask as the bits of a number."""
    return np.int64(simd.lane(simd.reinterpret(mask, np.uint32), 0))  # type: ignore[return-value]


@intrinsic
def first_lane(typer: Any, lanes: Any) -> Any:
    """The lowest bit that is set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(types.int64), emit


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
def leaf_distances(leaves: np.ndarray, leaf: int, queries: np.ndarray, query: int, curvature: int) -> Any:
    """Squared distances, summed without fused operations so that ties fall as they do in array code."""
    squared, spatial = simd.splat(0.0, BRANCHING), queries.shape[1] - (curvature < 0)
    for axis in range(spatial):
        gap = load_row(leaves, leaf, axis) - queries[query, axis]
        squared += gap * gap
    if curvature < 0:
        gap = load_row(leaves, leaf, spatial) - queries[query, spatial]
        squared -= gap * gap
    return squared


@inline
def _sq_min_gaps(lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, axis: int) -> Any:
    below, above = load_row(lows, block, axis) - box[-1, axis], box[0, axis] - load_row(highs, block, axis)
    gap = simd.maximum(0.0, simd.maximum(below, above))
    return gap * gap


@inline
def _sq_max_gaps(lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, axis: int) -> Any:
    gap = simd.maximum(
        load_row(highs, block, axis) - box[0, axis], box[-1, axis] - load_row(lows, block, axis)
    )
    return gap * gap


@inline
def min_box_distances(
    lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, curvature: int
) -> Any:
    """Lower bounds on the squared distances to each box of a block. Unused children get inf or NaN.

    The rows of `box` are its two corners, or one point.
    """
    squared, spatial = simd.splat(0.0, BRANCHING), box.shape[1] - (curvature < 0)
    for axis in range(spatial):
        squared += _sq_min_gaps(lows, highs, block, box, axis)
    return squared - _sq_max_gaps(lows, highs, block, box, spatial) if curvature < 0 else squared


@inline
def max_box_distances(
    lows: np.ndarray, highs: np.ndarray, block: int, box: np.ndarray, curvature: int
) -> Any:
    squared, spatial = simd.splat(0.0, BRANCHING), box.shape[1] - (curvature < 0)
    for axis in range(spatial):
        squared += _sq_max_gaps(lows, highs, block, box, axis)
    return squared - _sq_min_gaps(lows, highs, block, box, spatial) if curvature < 0 else squared
