"""The one rule for a table of points, its weights and its mask."""

import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    detach,
    is_floating,
    move_like,
    namespace,
    needs_gradient,
    to_host,
    widen,
    working_float,
)
from gpushift.backend.libraries import Array, library
from gpushift.core.values import as_array, as_array_like, get_mask

Chunk = tuple[Array, Array]  # Points of shape (n, d), and their weights of shape (n,) or None.

_TINY_WEIGHT = 1e-20  # Beside a larger weight, a float32 denormal counts for less than 1e-18.
# While the largest weight is within this factor of 1, sums of weights and of their squares fit float32.
_MAX_UNSCALED_WEIGHT = 2.0**32


def as_table(
    points: Any, weights: Any = None, mask: Any = None, *, name: str = "points", dimensions: int | None = None
) -> Chunk:
    """Points and weights in their own types, with unread values: see `check_finite` and `check_weights`.

    Masked rows keep their place, as copies of an unmasked row with no weight. `dimensions` marks queries
    against points of that many dimensions: there may be none, and shape (d,) is one.
    """
    table, row_weights = reshape_to_rows(points, weights, name=name, dimensions=dimensions)
    return fill_masked_rows(table, row_weights, find_valid_rows(table, mask, points, weights), name)


def reshape_to_rows(
    points: Any, weights: Any = None, *, name: str = "points", dimensions: int | None = None
) -> Chunk:
    """`as_table` without regard to masks."""
    table = _cast_wide_unsigned(as_array(points, name))
    table = move_like(table, weights) if needs_gradient(weights) else as_numpy_view(table)
    xp, shape = namespace(table), tuple(table.shape)
    if table.ndim == 1 or (table.ndim == 0 and dimensions == 1):
        table = xp.reshape(table, (1, dimensions) if shape == (dimensions,) else (math.prod(shape), 1))
    if table.ndim != 2 or table.shape[1] == 0:
        raise ValueError(f"{name} must have shape (n, d), or (n,) in one dimension, not {shape}")
    if dimensions is None and table.shape[0] == 0:
        raise ValueError(f"{name} is empty")
    if dimensions not in (None, table.shape[1]):
        raise ValueError(f"{name} must have shape (n, {dimensions}), like the data, not {shape}")
    if weights is None:
        return table, None
    weights = _cast_wide_unsigned(as_array_like(weights, "weights", table))
    if tuple(weights.shape) not in ((table.shape[0],), (table.shape[0], 1)):
        raise ValueError(
            f"weights must be one number for each of the {table.shape[0]:,} rows of {name}, "
            f"not shape {tuple(weights.shape)}"
        )
    return table, _keep_denormals(xp.reshape(weights, (-1,)))


def _keep_denormals(weights: Array) -> Array:
    """Widen weights so small that their denormals matter, as likelihoods can be, if the device drops them."""
    if not (library(weights).flushes_denormals(weights) and weights.shape[0]):
        return weights
    return widen(weights) if float(namespace(weights).max(weights)) < _TINY_WEIGHT else weights  # synchronize


def _cast_wide_unsigned(array: Array) -> Array:
    """torch can store the wider unsigned types, but can do little else with them on a GPU."""
    is_limited = not library(array).has_arithmetic(array.dtype)
    return cast(array, working_float(array)) if is_limited else array


def find_valid_rows(table: Array, mask: Any, *given: Any) -> Array | None:
    """The rows that `mask` marks True and that no masked array among `given` hides. None is all of them."""
    valid, shape = None, tuple(table.shape[:1])
    if mask is not None:
        valid = cast(as_array_like(mask, "mask", table), namespace(table).bool)
        if tuple(valid.shape) != shape:
            raise ValueError(f"mask must have shape {shape}, one a row, not {tuple(valid.shape)}")
    for hidden in map(get_mask, given):
        if hidden is not None and hidden.any():
            shown = move_like(~hidden.reshape(*shape, -1).any(axis=1), table)
            valid = shown if valid is None else valid & shown
    return valid


def fill_masked_rows(table: Array, weights: Array | None, valid: Array | None, name: str) -> Chunk:
    """Replace each row that is not valid by the first that is, with no weight."""
    if valid is None or not table.shape[0]:
        return table, weights
    xp = namespace(table)
    first = int(xp.argmax(cast(valid, xp.uint8)))  # synchronize
    if not first and not bool(valid[0]):  # synchronize
        raise ValueError(f"every row of {name} is masked")
    weights = cast(valid, xp.float32) if weights is None else xp.where(valid, weights, xp.zeros_like(weights))
    return xp.where(valid[:, None], table, table[first, :]), weights


def check_finite(points: Array, name: str = "points", first_row: int = 0) -> None:
    """Raise for the first row with a coordinate that is not finite."""
    if not (is_floating(points) and points.shape[0]):
        return
    xp, points = namespace(points), detach(points)
    with np.errstate(all="ignore"):  # A sum takes one pass and no memory. It may also just overflow.
        is_suspect = not math.isfinite(float(xp.sum(points)))  # synchronize
    if is_suspect and (row := _find_first(~xp.all(xp.isfinite(points), axis=1))) is not None:
        values = np.array2string(to_host(points[row, :]), separator=", ", threshold=8)
        raise ValueError(
            f"{name} must be finite, but row {first_row + row} is {values}: drop or fill such rows"
        )


def check_weights(weights: Array, first_row: int = 0) -> tuple[float, float]:
    """The smallest and the largest of floating weights. Raises for the first row that is not usable."""
    xp, weights = namespace(weights), detach(weights)
    smallest, largest = float(xp.min(weights)), float(xp.max(weights))  # synchronize
    if not 0 <= smallest <= largest < math.inf:
        row = _find_first(~xp.isfinite(weights) | (weights < 0)) or 0
        found = f"row {first_row + row} has {float(weights[row])}"
        raise ValueError(f"weights must be finite and not negative, but {found}")
    if largest == 0:
        raise ValueError("weights are all zero, from row 0 on: at least one point must count")
    return smallest, largest


def _find_first(flags: Array) -> int | None:
    found = np.flatnonzero(to_host(flags))  # synchronize
    return int(found[0]) if found.size else None


def choose_weight_unit(largest: float) -> float:
    """What to divide weights by so that their products fit: 1, or a power of two, which changes no ratio."""
    if 1 / _MAX_UNSCALED_WEIGHT <= largest <= _MAX_UNSCALED_WEIGHT:
        return 1.0
    return math.ldexp(0.5, math.frexp(largest)[1])


def divide_weights(weights: Array, unit: float) -> Array:
    """The weights in a unit from `choose_weight_unit`."""
    if unit == 1:
        return weights
    root = math.ldexp(1, math.frexp(unit)[1] // 2)  # In two steps, since a device may multiply by 1 / unit.
    return widen(weights) / root / (unit / root)


def weights_or_ones(weights: Array | None, points: Array) -> Array:
    return namespace(points).ones_like(points[:, 0]) if weights is None else weights
