"""Sums and orders over groups of rows."""

from gpushift.backend.arrays import namespace, scatter, take_rows, zeros
from gpushift.backend.libraries import Array, library

_MAX_SEPARATE_COLUMNS = 16  # NumPy scatters vectors far faster than short rows.


def sum_by_group(groups: Array, count: int, values: Array) -> Array:
    """The sum of the values, or rows of values, in each of `count` groups."""
    is_on_cpu = library(values).hardware(values) == "cpu"
    if is_on_cpu and values.ndim == 2 and values.shape[1] <= _MAX_SEPARATE_COLUMNS:
        columns = [sum_by_group(groups, count, values[:, column]) for column in range(values.shape[1])]
        return namespace(values).stack(columns, axis=1)
    return scatter(zeros((count, *values.shape[1:]), values.dtype, values), groups, values)


def order_descending(first: Array, points: Array) -> Array:
    """The order of falling `first`, with ties broken by falling coordinates, from the first axis on."""
    xp = namespace(points)

    def sort_by(key: Array, order: Array) -> Array:
        return xp.take(order, xp.argsort(-xp.take(key, order), stable=True))

    order = xp.argsort(-points[:, 0], stable=True)
    ranked = take_rows(points, order)
    differs = ranked[1:, :] != ranked[:-1, :]
    if bool(xp.any(differs & ~differs[:, :1])):  # synchronize
        for axis in reversed(range(points.shape[1])):
            order = sort_by(points[:, axis], order)
    return sort_by(first, order)
