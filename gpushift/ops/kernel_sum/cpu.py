"""Points come in tiles with bounding boxes, and a query skips the tiles that cannot change its sum."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.kernel_sum.portable import NATIVE, Profile

_GAUSSIAN, _EXPONENTIAL, _TRIANGULAR, _COSINE, _UNIFORM = range(5)
_LANES = 16
_TILE = 256
_NEGLIGIBLE = 36.0  # The logarithm of a ratio that float64 cannot hold.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1))


def log_kernel_sum(
    queries: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    sharpness: np.ndarray,
    profile: Profile,
    single: bool = False,
) -> Any:
    if profile.name not in NATIVE:
        return NotImplemented
    dimensions, order = points.shape[1], np.flatnonzero(weights)
    out = np.full(len(queries), -np.inf)
    if not order.size:
        return out
    if len(queries) > 256 and order.size > 4 * _TILE and dimensions <= 6:  # Then sorting pays.
        from scipy.spatial import cKDTree

        order = order[cKDTree(points[order], _TILE // 4, balanced_tree=False, compact_nodes=False).indices]
    tile = min(_TILE, order.size + -order.size % _LANES)
    spare = -order.size % tile
    order = np.concatenate([order, np.full(spare, order[-1])])
    # For each tile, a row for each axis, and then the sharpness and the weights.
    tiles = np.stack([row[order].reshape(-1, tile) for row in (*points.T, sharpness, weights)], axis=1)
    tiles[-1, -1, tile - spare :] = 0
    low, high = tiles[:, :-1].min(axis=2).T.copy(), tiles[:, :-2].max(axis=2).T.copy()
    arguments = (
        as_read_only(queries),
        tiles,
        low,
        high,
        np.log(tiles[:, -1].sum(axis=1)),
        NATIVE.index(profile.name),
    )
    cost = len(queries) * order.size * (1 + dimensions / 8)
    parallel(
        lambda start, stop: _sums(*arguments, out, start, stop), len(queries), cost, pieces_per_worker=16
    )
    return out


@inline
def _polynomial(x: Any, coefficients: Any) -> Any:
    total = simd.splat(0.0, _LANES)
    for coefficient in coefficients:
        total = simd.multiply_add(total, x, coefficient)
    return total


@inline
def _exp(x: Any) -> Any:
    """exp of numbers up to 0, flushed to 0 near the end of float64's range."""
    octaves = simd.rint(x * (1 / math.log(2)))
    # Adding 2⁵² leaves a whole number in the low bits, from where it is shifted into the exponent.
    power = simd.reinterpret(simd.reinterpret(octaves + (2.0**52 + 1023), np.int64) << 52, np.float64)
    return simd.where(x > -700.0, _polynomial(x - octaves * math.log(2), _EXP_SERIES) * power, 0.0)


@inline
def _compact(squared: Any, kind: int) -> Any:
    if kind >= _UNIFORM:
        height = simd.splat(1.0, _LANES)
        for _ in range(kind - _UNIFORM):
            height = height * (1.0 - squared)
    else:
        height = 1.0 - simd.sqrt(squared)
        if kind == _COSINE:
            angle = height * (math.pi / 2)
            height = angle * _polynomial(angle * angle, _SINE_SERIES)
    return simd.where(squared <= 1.0, height, 0.0)


@inline
def _tile_sum(query: Any, tile: Any, kind: int, scratch: Any) -> tuple[float, float]:
    """The tile's sum as (s, e), meaning s · exp(−e)."""
    dimensions, size = query.size, tile.shape[1]
    nearest, total = simd.splat(np.inf, _LANES), simd.splat(0.0, _LANES)
    for at in range(0, size, _LANES):
        squared = simd.splat(0.0, _LANES)
        for axis in range(dimensions):
            offset = simd.load(tile, axis * size + at, _LANES) - query[axis]
            squared = simd.multiply_add(offset, offset, squared)
        squared = squared * simd.load(tile, dimensions * size + at, _LANES)
        if kind > _EXPONENTIAL:
            total = total + _compact(squared, kind) * simd.load(tile, (dimensions + 1) * size + at, _LANES)
        else:
            exponent = squared * 0.5 if kind == _GAUSSIAN else simd.sqrt(squared)
            nearest = simd.minimum(exponent, nearest)
            simd.store(scratch, at, exponent)
    if kind > _EXPONENTIAL:
        return simd.total(total), 0.0
    least = np.inf
    for lane in range(_LANES):
        least = min(least, simd.lane(nearest, lane))
    for at in range(0, size, _LANES):
        heights = _exp(least - simd.load(scratch, at, _LANES))
        total = simd.multiply_add(heights, simd.load(tile, (dimensions + 1) * size + at, _LANES), total)
    return simd.total(total), least


@jit
def _sums(
    queries: Any, tiles: Any, low: Any, high: Any, log_mass: Any, kind: int, out: Any, start: int, stop: int
) -> None:
    count, dimensions = len(tiles), queries.shape[1]
    most, scratch = np.empty(count), np.empty(tiles.shape[2])
    for row in range(start, stop):
        for tile in range(count):
            most[tile] = 0
        for axis in range(dimensions):
            x = queries[row, axis]
            for tile in range(count):
                most[tile] += max(low[axis, tile] - x, x - high[axis, tile], 0.0) ** 2
        best = 0
        for tile in range(count):  # The logarithm of the most that each tile can add.
            squared = most[tile] * low[dimensions, tile]
            if kind > _EXPONENTIAL:
                most[tile] = log_mass[tile] if squared <= 1 else -np.inf
            else:
                most[tile] = log_mass[tile] - (squared * 0.5 if kind == _GAUSSIAN else math.sqrt(squared))
            best = tile if most[tile] > most[best] else best
        total, exponent, floor = 0.0, np.inf, -np.inf
        for turn in range(count):
            tile = best if turn == 0 else 0 if turn == best else turn
            if most[tile] <= floor:
                continue
            part, least = _tile_sum(queries[row], tiles[tile], kind, scratch)
            if part > 0:
                if least < exponent:
                    total, exponent = total * math.exp(least - exponent) + part, least
                else:
                    total += part * math.exp(exponent - least)
                out[row] = math.log(total) - exponent
                floor = out[row] - _NEGLIGIBLE
