"""From the four fields of sums between quadrants to ranklets, by the formulas in portable.py."""

from functools import cache
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline

BESIDE, UNDER, FALLING, RISING = range(4)  # AB or CD, AC or BD, AD, BC
FIELDS = 4
FLOATS = 8


def padded_length(length: int) -> int:
    """A row's length in whole vectors of 32, an odd number of them so that rows spread over the cache."""
    return (-(-length // 32) | 1) * 32


@cache
def holding(largest: int) -> np.dtype:
    """The narrowest signed type for sums of that many signs."""
    return np.min_scalar_type(-largest - 1)


@inline
def write_row(
    fields: Any, top: int, middle: int, half: int, stride: int, sums: Any, out: Any, target: int, width: int
) -> None:
    """`top` and `middle` are where those rows of the windows start in `fields`. `sums` gives a type."""
    pairs = np.float32(4 * half**4)
    for start in range(0, width, FLOATS):
        x = max(0, min(start, width - FLOATS))  # The last vector overlaps the one before.
        ab, cd = _widened(fields, top + x, sums), _widened(fields, middle + x, sums)
        at = top + UNDER * stride + x
        ac, bd = _widened(fields, at, sums), _widened(fields, at + half, sums)
        ad, bc = (
            _widened(fields, top + FALLING * stride + x, sums),
            _widened(fields, top + RISING * stride + x, sums),
        )
        _put(out[0], target + x, ab + cd + ad - bc, pairs, width)
        _put(out[1], target + x, ac + bd + ad + bc, pairs, width)
        _put(out[2], target + x, ab - cd + ac - bd, pairs, width)


@inline
def _widened(fields: Any, index: int, sums: Any) -> Any:
    return simd.convert(simd.load(fields, index, FLOATS), sums.dtype)


@inline
def _put(out: Any, index: int, signs: Any, pairs: float, width: int) -> None:
    ranklets = simd.convert(signs, np.float32) / pairs
    if width >= FLOATS:
        simd.store(out, index, ranklets)
    else:
        for lane in range(width):
            out[index + lane] = simd.lane(ranklets, lane)
