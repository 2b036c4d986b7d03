"""Mean shift with Numba. Each seed walks the tree, and takes the sums of any node inside a flat window."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cloud.cpu import by_products, walkable
from gpushift.ops.cloud.portable import FAN, Cloud, Tree
from gpushift.ops.cloud.walk import STACK, box_distances, lanes_of, leaf_distances, push_children, row
from gpushift.ops.shift import portable
from gpushift.ops.shift.portable import SHAPES, Climbed, Rule

_FLAT, _LINEAR = SHAPES.index("uniform"), SHAPES.index("epanechnikov")


class _Plan(NamedTuple):
    shape: int
    limit: float
    inverse_square: float
    least_step: float
    max_steps: int
    fixed: int
    curvature: int


def window_sums(queries: np.ndarray, cloud: Cloud, rule: Rule) -> np.ndarray:
    if cloud.tree is None:
        return np.concatenate(
            by_products(lambda part: portable.window_sums(part, cloud, rule), queries, cloud)
        )
    return _run(queries, cloud.tree, cloud.curvature, rule._replace(max_steps=1))[1]


def climb(seeds: np.ndarray, cloud: Cloud, rule: Rule) -> Any:
    if cloud.tree is None or rule.ridge:
        return NotImplemented
    positions, sums, steps, settled = _run(seeds, cloud.tree, cloud.curvature, rule)
    return Climbed(positions, sums[:, -1], steps, settled)


def _run(seeds: np.ndarray, tree: Tree, curvature: int, rule: Rule) -> tuple[np.ndarray, ...]:
    tree, count, columns, width = walkable(tree), len(seeds), tree.sums.shape[1], float(rule.bandwidth)
    shape = SHAPES.index(rule.kernel.shadow_of)
    plan = _Plan(shape, rule.limit, width**-2, rule.least_step, rule.max_steps, rule.fixed, curvature)
    out = (
        np.array(seeds, order="C"),
        np.empty((count, columns)),
        np.empty(count, np.int64),
        np.empty(count, bool),
    )

    def task(start: int, stop: int) -> None:
        _climb(tree, plan, *(part[start:stop] for part in out), _aligned(columns), np.empty(STACK, np.int64))

    nanoseconds = count * min(rule.max_steps, 5) * (100 + len(tree.leaves) * columns)
    parallel(task, count, nanoseconds, pieces_per_worker=8)
    return out


def _aligned(columns: int) -> np.ndarray:
    """Room for a vector of partial sums a column. Stores across cache lines would cost double."""
    room = np.empty(columns * FAN + 8)
    return room[-room.ctypes.data % 64 // 8 :][: columns * FAN].reshape(1, columns, FAN)


@jit(_nrt=False)
def _climb(
    tree: Tree,
    plan: _Plan,
    positions: np.ndarray,
    sums: np.ndarray,
    steps: np.ndarray,
    settled: np.ndarray,
    partial: np.ndarray,
    stack: np.ndarray,
) -> None:
    for seed in range(len(positions)):
        steps[seed], settled[seed] = 0, False
        while steps[seed] < plan.max_steps and not settled[seed]:
            _sum_window(tree, plan, positions, seed, partial, stack)
            for column in range(sums.shape[1]):
                sums[seed, column] = simd.total(row(partial, 0, column))
            steps[seed] += 1
            settled[seed] = _move(plan, positions, sums, seed) <= plan.least_step


@inline
def _move(plan: _Plan, positions: np.ndarray, sums: np.ndarray, seed: int) -> float:
    """Step to the mean, and return the step's squared length."""
    axes, divisor = positions.shape[1], sums[seed, -1]
    if divisor > 0 and plan.curvature:
        squared = 0.0
        for axis in range(axes):
            squared += _sign(plan, axis, axes) * (sums[seed, axis] / divisor) ** 2
        divisor *= math.sqrt(max(plan.curvature * squared, 0.0))
    length = 0.0
    for axis in range(plan.fixed, axes if divisor > 0 else 0):
        mean = sums[seed, axis] / divisor
        length += _sign(plan, axis, axes) * (mean - positions[seed, axis]) ** 2
        positions[seed, axis] = mean
    return length


@inline
def _sign(plan: _Plan, axis: int, axes: int) -> float:
    return -1.0 if plan.curvature < 0 and axis == axes - 1 else 1.0


@inline
def _sum_window(
    tree: Tree, plan: _Plan, positions: np.ndarray, seed: int, partial: np.ndarray, stack: np.ndarray
) -> None:
    axes, carried, zero = positions.shape[1], partial.shape[1] - 1, simd.splat(0.0, FAN)
    for column in range(carried + 1):
        simd.store(partial, column * FAN, zero)
    stack[0], top = len(tree.firsts) - 1, 1
    while top:
        top -= 1
        node = stack[top]
        if node >= 0:
            near, far = box_distances(tree, node, positions, seed, plan.curvature)
            lanes = lanes_of(near * row(tree.lows, node, axes) <= plan.limit)
            if plan.shape == _FLAT:
                inside = far * row(tree.highs, node, axes) <= plan.limit
                if lanes & lanes_of(inside):
                    _add(partial, tree.sums, node, carried + 1, simd.where(inside, zero + 1.0, zero))
                    lanes &= ~lanes_of(inside)
            top = push_children(tree, node, lanes, stack, top)
            continue
        squared = leaf_distances(tree, ~node, positions, seed, plan.curvature)
        squared *= row(tree.leaves, ~node, carried + 1)
        inside = squared <= plan.limit
        if lanes_of(inside):
            weights = row(tree.leaves, ~node, carried)
            if plan.shape == _LINEAR:
                weights *= simd.maximum(1.0 - squared * plan.inverse_square, 0.0)
            elif plan.shape != _FLAT:
                weights *= _gaussian(simd.minimum(squared, plan.limit) * plan.inverse_square)
            weights = simd.where(inside, weights, zero)
            _add(partial, tree.leaves, ~node, carried, weights)
            simd.store(partial, carried * FAN, row(partial, 0, carried) + weights)


@inline
def _add(partial: np.ndarray, blocks: np.ndarray, block: int, columns: int, factors: Any) -> None:
    for column in range(columns):
        total = simd.multiply_add(factors, row(blocks, block, column), row(partial, 0, column))
        simd.store(partial, column * FAN, total)


# Taylor's series of 2ˣ, from the highest power: within 1e-8 for |x| ≤ ½.
_POWERS_OF_TWO = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(7, -1, -1))


@inline
def _gaussian(squared: Any) -> Any:
    """exp(−squared / 2), to float32's precision."""
    exponent = simd.convert(squared * (-0.5 / math.log(2)), np.float32)
    whole = simd.rint(exponent)
    fraction, value = exponent - whole, simd.splat(_POWERS_OF_TWO[0], FAN)
    for coefficient in _POWERS_OF_TWO[1:]:
        value = simd.multiply_add(value, fraction, coefficient)
    scaled = simd.reinterpret(value, np.int32) + (simd.convert(whole, np.int32) << 23)
    return simd.convert(simd.reinterpret(scaled, np.float32), np.float64)
