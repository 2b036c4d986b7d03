"""Ranklets in array calls.

A window of side 2h has quadrants A B over C D. With PQ the sum of sign(p - q) over two of them,

    vertical = AB + CD + AD - BC    horizontal = AC + BD + AD + BC    diagonal = AB - CD + AC - BD

divided by the 4h⁴ pairs. Each PQ is a sum over pairs of rows, so each sign is taken once for all its windows.
"""

import math

from gpushift.backend.arrays import cast, dtype_name, is_floating, namespace
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.borders import extend_axis

_TILE_SIDE = 512  # These two bound the temporaries.
_VALUES_PER_CHUNK = 1 << 20
# torch cannot order wide unsigned integers, and the array API standard cannot order booleans.
_COMPARABLE = {"bool": "uint8", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


def compute_ranklets(planes: Array, sizes: tuple[int, ...], mode: str) -> Array:
    """The ranklets of (count, height, width) planes, as float32 (len(sizes), 3, count, height, width).

    Each is an integer sum divided by 4h⁴, both rounded to float32. Windows that hold a NaN get NaN.
    """
    xp = namespace(planes)
    ranklets = xp.stack([_compute_size(planes, size // 2, mode) for size in sizes])
    return propagate_nan(ranklets, xp.isnan(planes), sizes, mode) if is_floating(planes) else ranklets


def propagate_nan(ranklets: Array, missing: Array, sizes: tuple[int, ...], mode: str) -> Array:
    """`ranklets` with NaN for the windows that hold a `missing` pixel."""
    xp = namespace(missing)
    has_missing = xp.stack([_dilate(missing, size, mode) for size in sizes])
    return xp.where(has_missing[:, None, ...], xp.full_like(ranklets[:1, :1, :1, :1, :1], math.nan), ranklets)


def as_comparable(values: Array) -> Array:
    """Values in the same order, of a type that every library can compare."""
    name = dtype_name(values)
    if name in _COMPARABLE:
        values = cast(values, getattr(namespace(values), _COMPARABLE[name]))
    return values ^ -(2**63) if name == "uint64" else values


def _dilate(flags: Array, size: int, mode: str) -> Array:
    """A binary dilation by the window, along each axis in log₂(size) steps."""
    xp = namespace(flags)
    for _ in range(2):
        flags = extend_axis(flags, 1, -size // 2, flags.shape[1] + size // 2 - 1, mode)
        covered = 1
        while step := min(covered, size - covered):
            flags = flags[:, step:, :] | flags[:, :-step, :]
            covered += step
        flags = xp.matrix_transpose(flags)
    return flags


def _compute_size(planes: Array, half: int, mode: str) -> Array:
    xp = namespace(planes)
    count, height, width = planes.shape
    side = max(_TILE_SIDE, 4 * half)
    per_chunk = max(1, side**2 // ((height + 2 * half) * (width + 2 * half)))

    def compute_band(group: Array, top: int) -> Array:
        rows = extend_axis(group, 1, top - half, min(top + side, height) + 3 * half - 2, mode)
        tiles = (
            extend_axis(rows, 2, left - 3 * half + 1, min(left + side, width) + 3 * half - 2, mode)
            for left in range(0, width, side)
        )
        return xp.concat([_compute_tile(as_comparable(tile), half) for tile in tiles], axis=3)

    groups = (planes[span, ...] for span in iter_slices(count, per_chunk))
    return xp.concat(
        [xp.concat([compute_band(group, top) for top in range(0, height, side)], axis=2) for group in groups],
        axis=1,
    )


def _compute_tile(tile: Array, half: int) -> Array:
    """Beyond its windows, `tile` has 2h - 1 extra columns on each side and as many rows below."""
    xp = namespace(tile)
    size = 2 * half
    rows = tile.shape[1] - size + 1
    height = rows - size + 1
    sum_dtype = xp.int32 if 4 * half**4 < 2**31 else xp.int64

    def sum_rows(values: Array, start: int, stop: int, count: int) -> Array:
        running = xp.cumulative_sum(values, axis=1, dtype=sum_dtype, include_initial=True)
        return running[:, stop : stop + count, :] - running[:, start : start + count, :]

    beside: Array = 0  # AB, which h rows lower is CD.
    under: Array = 0  # AC, which h columns further right is BD.
    ad: Array = 0
    bc: Array = 0
    per_chunk = max(1, _VALUES_PER_CHUNK // math.prod(tile.shape))
    for first in range(0, size, per_chunk):  # A lag is the distance between the two rows of a pair.
        lags = range(first, min(first + per_chunk, size))
        lower = xp.stack([tile[:, lag : lag + rows, :] for lag in lags])
        segments = _compare_rows(tile[:, :rows, :], lower, half)
        for lag, left, same, right in zip(lags, *map(xp.unstack, segments), strict=True):
            if lag < half:
                beside += sum_rows(right - left if lag else right, 0, half - lag, height + half)
            if lag:
                straddling = max(0, half - lag), min(half, size - lag), height
                under += sum_rows(same, *straddling)
                ad += sum_rows(right, *straddling)
                bc += sum_rows(left, *straddling)
    ab, cd, ac, bd = beside[:, :height, :], beside[:, half:, :], under[..., :-half], under[..., half:]
    sums = xp.stack([ab + cd + ad - bc, ac + bd + ad + bc, ab - cd + ac - bd])
    sums = cast(sums, xp.float32)
    # torch would multiply by a plain number's reciprocal, which rounds differently.
    return sums / xp.full_like(sums[:1, :1, :1, :1], 4 * half**4)


def _compare_rows(upper: Array, lower: Array, half: int) -> tuple[Array, Array, Array]:
    """Sums of signs between h pixels of one row and h of a lower one: to the left, under, to the right."""
    xp = namespace(upper)
    reach = 2 * half - 1
    columns = upper.shape[-1] - 2 * reach
    upper = upper[..., reach:-reach]
    pair_dtype = xp.int8 if 2 * half**2 < 2**7 else xp.int16 if 2 * half**2 < 2**15 else xp.int32
    # Running sums over the shift may wrap: only their differences, at most 2h², are used.
    running: Array = 0
    edges: list[Array] = [0] * 4
    for step in range(1, 4 * half):
        shifted = lower[..., step - 1 : step - 1 + columns]
        running += cast(upper > shifted, pair_dtype) - cast(upper < shifted, pair_dtype)
        edge, place = step // half, half - 1 - step % half
        edges[edge] += running[..., place : place + columns - half + 1]
    return (edges[1] - edges[0])[..., half:], edges[2] - edges[1], (edges[3] - edges[2])[..., :-half]
