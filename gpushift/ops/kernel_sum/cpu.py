"""Points come in tiles with bounding boxes, and a query skips the tiles that cannot change its sum."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_profiles import (
    EXPONENTIAL,
    GAUSSIAN,
    LOG2_E,
    compact_profile,
    decay_exponent,
    exp2_float64,
)
from gpushift.ops.profiles import PROFILES, KernelProfile

_LANES = 16
_TILE = 256  # Points.
_NEGLIGIBLE = 36.0  # A term this far below the sum in logarithm is lost in float64's rounding.
_MIN_EXP2 = -1000.0  # Lower powers of two, near the end of float64's range, count as 0.
# Putting the points in k-d order pays for more queries and points than these, in up to so many axes.
_MIN_QUERIES_TO_SORT, _MIN_POINTS_TO_SORT, _MAX_AXES_TO_SORT = 256, 4 * _TILE, 6


def log_kernel_sum(
    queries: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    inv_sq_factor: np.ndarray,
    profile: KernelProfile,
    single: bool = False,
) -> Any:
    if profile.name not in PROFILES:
        return NotImplemented
    dimensions, order = points.shape[1], np.flatnonzero(weights)
    out = np.full(len(queries), -np.inf)
    if not order.size:
        return out
    if (
        len(queries) > _MIN_QUERIES_TO_SORT
        and order.size > _MIN_POINTS_TO_SORT
        and dimensions <= _MAX_AXES_TO_SORT
    ):
        from scipy.spatial import KDTree

        order = order[KDTree(points[order], _TILE // 4, balanced_tree=False, compact_nodes=False).indices]
    tile = min(_TILE, order.size + -order.size % _LANES)
    padding = -order.size % tile
    order = np.concatenate([order, np.full(padding, order[-1])])
    # For each tile, a row for each axis, then one of inv_sq_factor and one of weights.
    tiles = np.stack([row[order].reshape(-1, tile) for row in (*points.T, inv_sq_factor, weights)], axis=1)
    tiles[-1, -1, tile - padding :] = 0
    low, high = tiles[:, :-1].min(axis=2).T.copy(), tiles[:, :-2].max(axis=2).T.copy()
    arguments = (
        as_read_only(queries),
        tiles,
        low,
        high,
        np.log(tiles[:, -1].sum(axis=1)),
        PROFILES.index(profile.name),
    )
    cost = len(queries) * order.size * (1 + dimensions / 8)
    parallel(
        lambda start, stop: _log_sums(*arguments, out, start, stop), len(queries), cost, pieces_per_worker=16
    )
    return out


@inline
def _tile_sum(query: Any, tile: Any, profile: int, scratch: Any) -> tuple[float, float]:
    """The tile's sum as (s, e), meaning s · exp(−e)."""
    dimensions, size = query.size, tile.shape[1]
    nearest, total = simd.splat(np.inf, _LANES), simd.splat(0.0, _LANES)
    for at in range(0, size, _LANES):
        squared = simd.splat(0.0, _LANES)
        for axis in range(dimensions):
            offset = simd.load(tile, axis * size + at, _LANES) - query[axis]
            squared = simd.multiply_add(offset, offset, squared)
        squared = squared * simd.load(tile, dimensions * size + at, _LANES)
        if profile > EXPONENTIAL:
            total = total + compact_profile(squared, profile) * simd.load(
                tile, (dimensions + 1) * size + at, _LANES
            )
        else:
            exponent = decay_exponent(squared, profile)
            nearest = simd.minimum(exponent, nearest)
            simd.store(scratch, at, exponent)
    if profile > EXPONENTIAL:
        return simd.total(total), 0.0
    least = np.inf
    for lane in range(_LANES):
        least = min(least, simd.lane(nearest, lane))
    for at in range(0, size, _LANES):
        powers = (least - simd.load(scratch, at, _LANES)) * LOG2_E
        heights = simd.where(powers > _MIN_EXP2, exp2_float64(powers), 0.0)
        total = simd.multiply_add(heights, simd.load(tile, (dimensions + 1) * size + at, _LANES), total)
    return simd.total(total), least


@jit
def _log_sums(
    queries: Any,
    tiles: Any,
    low: Any,
    high: Any,
    log_mass: Any,
    profile: int,
    out: Any,
    start: int,
    stop: int,
) -> None:
    count, dimensions = len(tiles), queries.shape[1]
    bounds, scratch = np.empty(count), np.empty(tiles.shape[2])
    for row in range(start, stop):
        for tile in range(count):
            bounds[tile] = 0
        for axis in range(dimensions):
            x = queries[row, axis]
            for tile in range(count):
                bounds[tile] += max(low[axis, tile] - x, x - high[axis, tile], 0.0) ** 2
        best = 0
        for tile in range(count):  # An upper bound on the logarithm of each tile's sum.
            squared = bounds[tile] * low[dimensions, tile]
            if profile > EXPONENTIAL:
                bounds[tile] = log_mass[tile] if squared <= 1 else -np.inf
            else:
                bounds[tile] = log_mass[tile] - (squared * 0.5 if profile == GAUSSIAN else math.sqrt(squared))
            best = tile if bounds[tile] > bounds[best] else best
        total, exponent, floor = 0.0, np.inf, -np.inf
        for turn in range(count):
            tile = best if turn == 0 else 0 if turn == best else turn
            if bounds[tile] <= floor:
                continue
            part, least = _tile_sum(queries[row], tiles[tile], profile, scratch)
            if part > 0:
                if least < exponent:
                    total, exponent = total * math.exp(least - exponent) + part, least
                else:
                    total += part * math.exp(exponent - least)
                out[row] = math.log(total) - exponent
                floor = out[row] - _NEGLIGIBLE
