"""The one rule for a table of points and its weights."""

import math
from typing import Any

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    detach,
    dtype_name,
    is_floating,
    move_like,
    namespace,
    needs_gradient,
    to_host,
    widen,
    working_float,
)
from gpushift.backend.libraries import Array, is_tensor, library
from gpushift.core.values import as_array, as_array_like, get_mask

_TINY_WEIGHT = 1e-20  # Beside a larger one, a denormal counts for less than 1e-18.


def as_points(
    points: Any, weights: Any = None, *, name: str = "points", dimensions: int | None = None
) -> tuple[Array, Array | None]:
    """Finite float32 or float64 points of shape (n, d), and weights of their type or None.

    Masked rows keep their place, as copies of an unmasked row with no weight. `dimensions` marks
    queries against points of that many dimensions: there may be none, and shape (d,) is one.
    """
    points, weights = as_table(points, weights, name=name, dimensions=dimensions)
    points = cast(points, working_float(points))
    check_values(points, weights, name)
    if weights is None:
        return points, None
    if weights.dtype != points.dtype:  # Only their ratios matter, and those fit any float.
        weights = cast(weights, working_float(weights))
        largest = float(namespace(weights).max(detach(weights)))  # synchronize
        weights = cast(weights if 1e-20 < largest < 1e20 else weights / largest, points.dtype)
    return points, weights


def as_table(
    points: Any, weights: Any = None, *, name: str = "points", dimensions: int | None = None
) -> tuple[Array, Array | None]:
    """`as_points` without reading or converting the values: `check_values` is left to the caller."""
    table = cast_wide_unsigned(as_array(points, name))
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
    masks = [mask for mask in map(get_mask, (points, weights)) if mask is not None and mask.any()]
    if weights is not None:
        weights = cast_wide_unsigned(as_array_like(weights, "weights", table))
        if tuple(weights.shape) not in ((table.shape[0],), (table.shape[0], 1)):
            raise ValueError(
                f"weights must be one number for each of the {table.shape[0]:,} rows of {name}, "
                f"not shape {tuple(weights.shape)}"
            )
        weights = _keep_tiny(xp.reshape(weights, (-1,)))
    return _without_masked(table, weights, masks, name) if masks else (table, weights)


def _keep_tiny(weights: Array) -> Array:
    """Weights so small that their denormals matter, as likelihoods can be, in a type that keeps those."""
    if not (library(weights).flushes_denormals(weights) and weights.shape[0]):
        return weights
    return widen(weights) if float(namespace(weights).max(weights)) < _TINY_WEIGHT else weights  # synchronize


def cast_wide_unsigned(array: Array) -> Array:
    """torch can store the wider unsigned types, but can do little else with them on a GPU."""
    is_limited = is_tensor(array) and dtype_name(array) in ("uint16", "uint32", "uint64")
    return cast(array, working_float(array)) if is_limited else array


def _without_masked(
    table: Array, weights: Array | None, masks: list[np.ndarray], name: str
) -> tuple[Array, Array]:
    masked = np.any([mask.reshape(table.shape[0], -1).any(axis=1) for mask in masks], axis=0)
    if masked.all():
        raise ValueError(f"every row of {name} is masked")
    xp, first = namespace(table), int(np.argmin(masked))
    hidden = as_array_like(masked, "mask", table)
    if weights is None:
        weights = xp.ones_like(hidden, dtype=xp.float32)
    return (
        xp.where(hidden[:, None], table[first, :], table),
        xp.where(hidden, xp.zeros_like(weights), weights),
    )


def check_values(
    points: Array, weights: Array | None = None, name: str = "points", first_row: int = 0
) -> None:
    """Raise for the first row with a coordinate that is not finite, or with an unusable weight."""
    xp, points = namespace(points), detach(points)
    if is_floating(points) and points.shape[0]:
        with np.errstate(all="ignore"):  # One pass and no memory. Only a suspect sum needs the search.
            suspect = not math.isfinite(float(xp.sum(points)))  # synchronize
        if suspect and (row := _first(~xp.all(xp.isfinite(points), axis=1))) is not None:
            values = np.array2string(to_host(points[row, :]), separator=", ", threshold=8)
            row += first_row
            raise ValueError(f"{name} must be finite, but row {row} is {values}: drop or fill such rows")
    if weights is not None and weights.shape[0]:
        weight_range(weights, first_row)


def weight_range(weights: Array, first_row: int = 0) -> tuple[float, float]:
    """The least and the greatest of usable weights. Raises for the first row that is not usable."""
    xp, weights = (
        namespace(weights),
        detach(weights if is_floating(weights) else cast(weights, working_float(weights))),
    )
    least, most = float(xp.min(weights)), float(xp.max(weights))  # synchronize
    if not 0 <= least <= most < math.inf:
        row = _first(~xp.isfinite(weights) | (weights < 0)) or 0
        found = f"row {first_row + row} has {float(weights[row])}"
        raise ValueError(f"weights must be finite and not negative, but {found}")
    if most == 0:
        raise ValueError("weights are all zero, from row 0 on: at least one point must count")
    return least, most


def _first(flags: Array) -> int | None:
    found = np.flatnonzero(to_host(flags))  # synchronize
    return int(found[0]) if found.size else None
