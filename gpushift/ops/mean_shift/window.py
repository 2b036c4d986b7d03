"""Window sums with Numba, for one seed or for a group of seeds that lie close together.

A group walks the tree once, as a box. Whatever is inside all of its flat windows is summed once, and
only the points near their edge are set aside and tried against each seed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline_no_alloc
from gpushift.ops.mean_shift.rule import SHAPES
from gpushift.ops.spatial_index.portable import FAN, Tree
from gpushift.ops.spatial_index.walk import (
    first_lane,
    lanes_of,
    leaf_distances,
    least_distances,
    most_distances,
    push_children,
    row,
)

FLAT, _LINEAR, _GAUSSIAN = map(SHAPES.index, ("uniform", "epanechnikov", "gaussian"))
NOTHING: Any = np.intp(0)  # Numba would compile helpers once more for a literal.


class Window(NamedTuple):
    shape: int
    limit: float
    inverse_square: float
    curvature: int


class Scratch(NamedTuple):
    run: np.ndarray  # (1, d, FAN): the seeds that step together, laid out as a leaf.
    box: np.ndarray  # (2, d): the group's corners.
    shared: np.ndarray  # (1, carried + 1, FAN): partial sums for the whole group.
    own: np.ndarray  # The same for one seed.
    doubtful: np.ndarray  # Leaves of the points set aside, few enough to stay in the first cache.
    stack: np.ndarray


@inline_no_alloc
def sum_group(
    tree: Tree, window: Window, seeds: np.ndarray, members: int, sums: np.ndarray, scratch: Scratch
) -> None:
    """Fill the rows of `sums` whose bits are set in `members`."""
    box, shared, doubtful, stack = scratch.box, scratch.shared, scratch.doubtful, scratch.stack
    axes, carried, alone = seeds.shape[1], sums.shape[1] - 1, not members & (members - 1)
    _begin(seeds, members, sums, box)
    _clear(shared)
    stack[0], top, waiting = len(tree.firsts) - 1, 1, NOTHING
    while top:
        top -= 1
        node = stack[top]
        if node < 0 and alone:
            _add_leaf(shared, tree.leaves, ~node, window, seeds, first_lane(members))
        else:
            # A leaf is a node whose boxes are points.
            lows, highs = (tree.leaves, tree.leaves) if node < 0 else (tree.lows, tree.highs)
            source = tree.leaves if node < 0 else tree.sums
            block, sharpness = (~node, carried + 1) if node < 0 else (node, axes)
            near = least_distances(lows, highs, block, box, window.curvature)
            lanes = lanes_of(near * row(lows, block, sharpness) <= window.limit)
            if window.shape == FLAT:
                far = most_distances(lows, highs, block, box, window.curvature)
                inside = far * row(highs, block, sharpness) <= window.limit
                if lanes_of(inside):
                    masses = simd.where(inside, row(source, block, carried), 0.0)
                    _add(
                        shared,
                        source,
                        block,
                        masses if node < 0 else simd.where(inside, simd.splat(1.0, FAN), 0.0),
                        masses,
                    )
                    lanes &= ~lanes_of(inside)
            if node < 0:
                waiting = _set_aside(source, block, lanes, doubtful, waiting)
            else:
                top = push_children(tree, node, lanes, stack, top)
        if waiting > (len(doubtful) - 1) * FAN or (waiting and not top):
            _try_each(window, seeds, members, sums, scratch, waiting)
            waiting = NOTHING
    _credit(shared, members, sums)


@inline_no_alloc
def _begin(seeds: np.ndarray, members: int, sums: np.ndarray, box: np.ndarray) -> None:
    for axis in range(seeds.shape[1]):
        box[0, axis], box[1, axis] = np.inf, -np.inf
    while members:
        seed, members = first_lane(members), members & (members - 1)
        for column in range(sums.shape[1]):
            sums[seed, column] = 0.0
        for axis in range(seeds.shape[1]):
            box[0, axis], box[1, axis] = (
                min(box[0, axis], seeds[seed, axis]),
                max(box[1, axis], seeds[seed, axis]),
            )


@inline_no_alloc
def _set_aside(leaves: np.ndarray, leaf: int, lanes: int, doubtful: np.ndarray, waiting: int) -> int:
    while lanes:
        lane, lanes = np.uint64(first_lane(lanes)), lanes & (lanes - 1)
        block, place = np.uint64(waiting) // np.uint64(FAN), np.uint64(waiting) % np.uint64(FAN)
        for column in range(leaves.shape[1]):
            doubtful[block, column, place] = leaves[np.uint64(leaf), column, lane]
        waiting += 1
    return waiting


@inline_no_alloc
def _try_each(
    window: Window, seeds: np.ndarray, members: int, sums: np.ndarray, scratch: Scratch, waiting: int
) -> None:
    leaves = -(-waiting // FAN)
    for place in range(waiting, leaves * FAN):
        scratch.doubtful[leaves - 1, -2, place % FAN] = 0.0  # Its weight.
    while members:
        _clear(scratch.own)
        for leaf in range(leaves):
            _add_leaf(scratch.own, scratch.doubtful, leaf, window, seeds, first_lane(members))
        _credit(scratch.own, members & -members, sums)
        members &= members - 1


@inline_no_alloc
def _add_leaf(
    partial: np.ndarray, leaves: np.ndarray, leaf: int, window: Window, seeds: np.ndarray, seed: int
) -> None:
    carried = partial.shape[1] - 1
    squared = leaf_distances(leaves, leaf, seeds, seed, window.curvature) * row(leaves, leaf, carried + 1)
    weights = simd.where(squared <= window.limit, row(leaves, leaf, carried), 0.0)
    if window.shape == _GAUSSIAN:
        weights *= _gaussian(simd.minimum(squared, window.limit) * window.inverse_square)
    elif window.shape != FLAT:
        slope = simd.maximum(1.0 - squared * window.inverse_square, 0.0)
        weights *= slope if window.shape == _LINEAR else slope * slope
    _add(partial, leaves, leaf, weights, weights)


@inline_no_alloc
def _add(partial: np.ndarray, source: np.ndarray, block: int, factors: Any, masses: Any) -> None:
    carried = partial.shape[1] - 1
    simd.store(partial, carried * FAN, row(partial, 0, carried) + masses)
    for column in range(carried):
        total = simd.multiply_add(factors, row(source, block, column), row(partial, 0, column))
        simd.store(partial, column * FAN, total)


@inline_no_alloc
def _clear(partial: np.ndarray) -> None:
    for column in range(partial.shape[1]):
        simd.store(partial, column * FAN, simd.splat(0.0, FAN))


@inline_no_alloc
def _credit(partial: np.ndarray, members: int, sums: np.ndarray) -> None:
    for column in range(partial.shape[1]):
        total, left = simd.total(row(partial, 0, column)), members
        while left:
            sums[first_lane(left), column] += total
            left &= left - 1


# Taylor's series of 2ˣ, from the highest power: within 1e-8 for |x| ≤ ½.
_POWERS_OF_TWO = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(7, -1, -1))


@inline_no_alloc
def _gaussian(squared: Any) -> Any:
    """exp(−squared / 2), to float32's precision."""
    exponent = simd.convert(squared * (-0.5 / math.log(2)), np.float32)
    whole = simd.rint(exponent)
    fraction, value = exponent - whole, simd.splat(_POWERS_OF_TWO[0], FAN)
    for coefficient in _POWERS_OF_TWO[1:]:
        value = simd.multiply_add(value, fraction, coefficient)
    scaled = simd.reinterpret(value, np.int32) + (simd.convert(whole, np.int32) << 23)
    return simd.convert(simd.reinterpret(scaled, np.float32), np.float64)
