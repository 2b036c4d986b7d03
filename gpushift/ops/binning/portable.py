"""Points are (n, d) of any real type and strides. Lattices hold the device's widest float."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    move_like,
    namespace,
    scatter,
    to_host,
    widest_float,
    zeros,
)
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array

_ROWS_PER_CHUNK = 1 << 18


class Lattice(NamedTuple):
    """Node i of an axis is at origin + i · step."""

    origin: tuple[float, ...]
    step: tuple[float, ...]
    shape: tuple[int, ...]


# From positions in steps and the axis's length, the first node and the coefficient of each node from it on.
Stencil = Callable[[Array, int], tuple[Array, list[Array]]]


def _first_node(position: Array, last: int) -> Array:
    xp = namespace(position)
    return xp.clip(xp.floor(detach(position)), 0.0, float(last))


def linear_stencil(position: Array, length: int) -> tuple[Array, list[Array]]:
    first = _first_node(position, length - 2)
    t = position - first
    return first, [1 - t, t]


def quadratic_stencil(position: Array, length: int) -> tuple[Array, list[Array]]:
    """The B-spline, which adds a variance of a quarter step² wherever the point lies."""
    first = _first_node(position - 0.5, length - 3)
    t = position - first - 1
    return first, [(0.5 - t) ** 2 / 2, 0.75 - t * t, (0.5 + t) ** 2 / 2]


def cubic_stencil(position: Array, length: int) -> tuple[Array, list[Array]]:
    """Lagrange's polynomial through four nodes, one-sided at the ends."""
    first = _first_node(position - 1, length - 4)
    a = position - first
    b, c, d = a - 1, a - 2, a - 3
    return first, [b * c * d / -6, a * c * d / 2, a * b * d / -2, a * b * c / 6]


def _iter_positions(points: Array, lattice: Lattice) -> Iterator[tuple[Array, Array]]:
    """For each axis, the coordinates in steps, and which of them are within the lattice."""
    for axis, (origin, step, length) in enumerate(zip(*lattice, strict=True)):
        position = (cast(points[:, axis], widest_float(points)) - origin) * (1 / step)
        yield position, (position >= 0) & (position < length - 1)


def covers(points: Array, lattice: Lattice) -> Array:
    """Which rows do not miss the lattice."""
    return reduce(operator.and_, (within for _, within in _iter_positions(points, lattice)))


def _corners(
    points: Array, lattice: Lattice, stencil: Stencil
) -> tuple[Array, Iterator[tuple[Array, Array]]]:
    """Which rows lie on the lattice, and for each node of the stencil its flat index and coefficient."""
    xp, inside, first, coefficients = namespace(points), None, 0, []
    for (position, within), length in zip(_iter_positions(points, lattice), lattice.shape, strict=True):
        inside = within if inside is None else inside & within
        node, coefficient = stencil(xp.where(within, position, xp.zeros_like(position)), length)
        first = first * length + cast(node, xp.int64)
        coefficients.append(coefficient)
    strides = [math.prod(lattice.shape[axis + 1 :]) for axis in range(len(coefficients))]

    def each() -> Iterator[tuple[Array, Array]]:
        for corner in itertools.product(range(len(coefficients[0])), repeat=len(coefficients)):
            factors = [coefficient[node] for coefficient, node in zip(coefficients, corner, strict=True)]
            offset = sum(node * stride for node, stride in zip(corner, strides, strict=True))
            yield first + offset, math.prod(factors[1:], start=factors[0])

    return inside, each()


def _iter_chunks(points: Array) -> Iterator[slice]:
    return iter_slices(points.shape[0], chunk_size(_ROWS_PER_CHUNK, points))


def scatter_to_lattice(
    points: Array, weights: Array | None, lattice: Lattice, stencil: Stencil
) -> tuple[Array, int]:
    xp, wide = namespace(points), widest_float(points)
    bins, kept = zeros((math.prod(lattice.shape),), wide, points), 0
    for rows in _iter_chunks(points):
        inside, corners = _corners(points[rows, :], lattice, stencil)
        mass = cast(inside, wide) if weights is None else cast(inside, wide) * cast(weights[rows], wide)
        for index, coefficient in corners:
            bins = scatter(bins, index, coefficient * mass)
        kept = kept + xp.count_nonzero(inside)
    return xp.reshape(bins, lattice.shape), points.shape[0] - int(kept)  # synchronize


def gather_from_lattice(points: Array, values: Array, lattice: Lattice, stencil: Stencil) -> Array:
    """The adjoint of `scatter_to_lattice`: the values interpolated at each point, and 0 off the lattice."""
    xp, flat, parts = namespace(points), namespace(points).reshape(values, (-1,)), []
    for rows in _iter_chunks(points):
        inside, corners = _corners(points[rows, :], lattice, stencil)
        total = sum(coefficient * xp.take(flat, index) for index, coefficient in corners)
        parts.append(xp.where(inside, total, xp.zeros_like(total)))
    return xp.concat(parts)


def bin_linear(points: Array, weights: Array | None, lattice: Lattice) -> tuple[Array, int]:
    """Divide each weight among the 2ᵈ nodes around its point, and count the rows that miss.

    A row misses if it is NaN, before an axis's first node, or on or after its last.
    """
    return scatter_to_lattice(points, weights, lattice, linear_stencil)


def bin_quadratic(points: Array, weights: Array | None, lattice: Lattice) -> tuple[Array, int]:
    """As `bin_linear`, among 3ᵈ nodes. Each axis needs three."""
    return scatter_to_lattice(points, weights, lattice, quadratic_stencil)


def interpolate_cubic(points: Array, values: Array, lattice: Lattice) -> Array:
    """The lattice's values at the points, and 0 at those that miss. Each axis needs four nodes."""
    return gather_from_lattice(points, values, lattice, cubic_stencil)


def extent(points: Array, low: list[float], high: list[float]) -> tuple[list[float], list[float]]:
    """For each axis, the least and the greatest coordinate from `low` to `high`.

    If there is none, the least is above the greatest.
    """
    xp, wide = namespace(points), widest_float(points)
    floor, ceiling, far = (move_like(np.array(value, float), points) for value in (low, high, math.inf))
    minima, maxima = [], []
    for rows in _iter_chunks(points):
        part = cast(detach(points[rows, :]), wide)
        within = (part >= floor) & (part <= ceiling)
        minima.append(xp.min(xp.where(within, part, far), axis=0))
        maxima.append(xp.max(xp.where(within, part, -far), axis=0))
    ends = to_host(xp.stack([xp.stack(minima), xp.stack(maxima)]))  # synchronize
    return ends[0].min(axis=0).tolist(), ends[1].max(axis=0).tolist()
