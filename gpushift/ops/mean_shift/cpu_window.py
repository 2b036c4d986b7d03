"""Window sums with Numba, for one seed or for a group of seeds that lie close together.

A group walks the tree once, as a box. Whatever is inside all of its flat windows is summed once, and
only the borderline points, near their edge, are tested against each seed.
"""

from typing import Any, NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline
from gpushift.ops.cpu_profiles import (
    GAUSSIAN,
    LOG2_E,
    UNIFORM,
    decay_exponent,
    exp2_float32,
    polynomial_profile,
)
from gpushift.ops.spatial_index import BRANCHING, Tree
from gpushift.ops.spatial_index.cpu_walk import (
    first_lane,
    leaf_distances,
    load_row,
    mask_bits,
    max_box_distances,
    min_box_distances,
    push_children,
)

ZERO: Any = np.intp(0)  # Numba would compile helpers once more for a literal.


class WindowParams(NamedTuple):
    profile: int
    sq_radius: float
    inv_sq_bandwidth: float
    curvature: int


class WindowScratch(NamedTuple):
    run: np.ndarray  # (1, d, BRANCHING): the seeds that step together, laid out as a leaf.
    box: np.ndarray  # (2, d): the group's corners.
    shared: np.ndarray  # (1, summands + 1, BRANCHING): partial sums for the whole group.
    own: np.ndarray  # The same for one seed.
    borderline: np.ndarray  # Leaves of points that are inside only some of the group's windows.
    stack: np.ndarray


@inline
def sum_group(
    tree: Tree,
    window: WindowParams,
    seeds: np.ndarray,
    members: int,
    sums: np.ndarray,
    scratch: WindowScratch,
) -> None:
    """Fill the rows of `sums` whose bits are set in `members`."""
    box, shared, borderline, stack = scratch.box, scratch.shared, scratch.borderline, scratch.stack
    axes, summands, alone = seeds.shape[1], sums.shape[1] - 1, not members & (members - 1)
    _start_group(seeds, members, sums, box)
    _clear(shared)
    stack[0], top, n_borderline = len(tree.firsts) - 1, 1, ZERO
    while top:
        top -= 1
        node = stack[top]
        if node < 0 and alone:
            _add_leaf(shared, tree.leaves, ~node, window, seeds, first_lane(members))
        else:
            # A leaf is a node whose boxes are points.
            lows, highs = (tree.leaves, tree.leaves) if node < 0 else (tree.lows, tree.highs)
            source = tree.leaves if node < 0 else tree.sums
            block, factor_row = (~node, summands + 1) if node < 0 else (node, axes)
            near = min_box_distances(lows, highs, block, box, window.curvature)
            lanes = mask_bits(near * load_row(lows, block, factor_row) <= window.sq_radius)
            if window.profile == UNIFORM:
                far = max_box_distances(lows, highs, block, box, window.curvature)
                inside = far * load_row(highs, block, factor_row) <= window.sq_radius
                if mask_bits(inside):
                    masses = simd.where(inside, load_row(source, block, summands), 0.0)
                    _add(
                        shared,
                        source,
                        block,
                        masses if node < 0 else simd.where(inside, simd.splat(1.0, BRANCHING), 0.0),
                        masses,
                    )
                    lanes &= ~mask_bits(inside)
            if node < 0:
                n_borderline = _copy_borderline(source, block, lanes, borderline, n_borderline)
            else:
                top = push_children(tree, node, lanes, stack, top)
        if n_borderline > (len(borderline) - 1) * BRANCHING or (n_borderline and not top):
            _sum_borderline(window, seeds, members, sums, scratch, n_borderline)
            n_borderline = ZERO
    _add_to_members(shared, members, sums)


@inline
def _start_group(seeds: np.ndarray, members: int, sums: np.ndarray, box: np.ndarray) -> None:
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


@inline
def _copy_borderline(
    leaves: np.ndarray, leaf: int, lanes: int, borderline: np.ndarray, n_borderline: int
) -> int:
    while lanes:
        lane, lanes = np.uint64(first_lane(lanes)), lanes & (lanes - 1)
        block = np.uint64(n_borderline) // np.uint64(BRANCHING)
        place = np.uint64(n_borderline) % np.uint64(BRANCHING)
        for column in range(leaves.shape[1]):
            borderline[block, column, place] = leaves[np.uint64(leaf), column, lane]
        n_borderline += 1
    return n_borderline


@inline
def _sum_borderline(
    window: WindowParams,
    seeds: np.ndarray,
    members: int,
    sums: np.ndarray,
    scratch: WindowScratch,
    n_borderline: int,
) -> None:
    leaves = -(-n_borderline // BRANCHING)
    for place in range(n_borderline, leaves * BRANCHING):
        scratch.borderline[leaves - 1, -2, place % BRANCHING] = 0.0  # The padding's weight.
    while members:
        _clear(scratch.own)
        for leaf in range(leaves):
            _add_leaf(scratch.own, scratch.borderline, leaf, window, seeds, first_lane(members))
        _add_to_members(scratch.own, members & -members, sums)
        members &= members - 1


@inline
def _add_leaf(
    partial: np.ndarray, leaves: np.ndarray, leaf: int, window: WindowParams, seeds: np.ndarray, seed: int
) -> None:
    summands = partial.shape[1] - 1
    squared = leaf_distances(leaves, leaf, seeds, seed, window.curvature) * load_row(
        leaves, leaf, summands + 1
    )
    weights = simd.where(squared <= window.sq_radius, load_row(leaves, leaf, summands), 0.0)
    if window.profile == GAUSSIAN:  # In float32, whose vectors hold twice the lanes.
        exponent = decay_exponent(
            simd.minimum(squared, window.sq_radius) * window.inv_sq_bandwidth, window.profile
        )
        weights *= simd.convert(exp2_float32(simd.convert(exponent * -LOG2_E, np.float32)), np.float64)
    elif window.profile != UNIFORM:
        weights *= polynomial_profile(squared * window.inv_sq_bandwidth, window.profile)
    _add(partial, leaves, leaf, weights, weights)


@inline
def _add(partial: np.ndarray, source: np.ndarray, block: int, factors: Any, masses: Any) -> None:
    summands = partial.shape[1] - 1
    simd.store(partial, summands * BRANCHING, load_row(partial, 0, summands) + masses)
    for column in range(summands):
        total = simd.multiply_add(factors, load_row(source, block, column), load_row(partial, 0, column))
        simd.store(partial, column * BRANCHING, total)


@inline
def _clear(partial: np.ndarray) -> None:
    for column in range(partial.shape[1]):
        simd.store(partial, column * BRANCHING, simd.splat(0.0, BRANCHING))


@inline
def _add_to_members(partial: np.ndarray, members: int, sums: np.ndarray) -> None:
    for column in range(partial.shape[1]):
        total, left = simd.total(load_row(partial, 0, column)), members
        while left:
            sums[first_lane(left), column] += total
            left &= left - 1
