"""Sums and orders over groups of rows."""

from gpushift.backend.arrays import arange, namespace, scatter, zeros
from gpushift.backend.libraries import Array


def rows_of(array: Array, index: Array) -> Array:
    return namespace(array).take(array, index, axis=0)


def weights_or_ones(weights: Array | None, points: Array) -> Array:
    return namespace(points).ones_like(points[:, 0]) if weights is None else weights


def totals(groups: Array, count: int, values: Array) -> Array:
    """The sum of the values, or rows of values, in each of `count` groups."""
    if values.ndim == 2 and values.shape[1] <= 16:  # NumPy scatters vectors far faster than rows.
        columns = [totals(groups, count, values[:, column]) for column in range(values.shape[1])]
        return namespace(values).stack(columns, axis=1)
    return scatter(zeros((count, *values.shape[1:]), values.dtype, values), groups, values)


def descending(first: Array, points: Array) -> Array:
    """The order of falling `first`, with ties broken by falling coordinates, from the first axis on."""
    xp, order = namespace(points), arange(points.shape[0], points)
    leading = xp.sort(points[:, 0], stable=False)
    axes = points.shape[1] if bool(xp.any(leading[1:] == leading[:-1])) else 1  # synchronize
    for key in [*(points[:, axis] for axis in reversed(range(axes))), first]:
        order = xp.take(order, xp.argsort(-xp.take(key, order), stable=True))
    return order
