"""From sums of signs between quadrants to ranklets, by the formulas in portable.py.

For each row of windows, a method fills four fields, `stride` apart: AB, AC, AD and BC at every column.
CD is the AB of h rows lower, and BD the AC of h columns further right.
"""

from functools import cache
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline

AB, AC, AD, BC = range(4)
N_FIELDS = 4
_OUTPUT_LANES = 8  # One AVX2 vector of float32.


def pad_stride(length: int) -> int:
    """A row's length rounded up to an odd multiple of 32, so that rows fall in different cache sets."""
    return (-(-length // 32) | 1) * 32


@cache
def choose_sum_dtype(largest: int) -> np.dtype:
    """The narrowest signed type for sums of that many signs."""
    return np.min_scalar_type(-largest - 1)


@inline
def write_row(
    fields: Any, top: int, middle: int, half: int, stride: int, sums: Any, out: Any, target: int, width: int
) -> None:
    """`top` and `middle` index the fields of those rows of the windows. Only the type of `sums` is used."""
    n_pairs = np.float32(4 * half**4)
    for start in range(0, width, _OUTPUT_LANES):
        x = max(0, min(start, width - _OUTPUT_LANES))  # The last vector overlaps the one before.
        ab, cd = _load_wide(fields, top + x, sums), _load_wide(fields, middle + x, sums)
        at = top + AC * stride + x
        ac, bd = _load_wide(fields, at, sums), _load_wide(fields, at + half, sums)
        ad = _load_wide(fields, top + AD * stride + x, sums)
        bc = _load_wide(fields, top + BC * stride + x, sums)
        _store_ranklets(out[0], target + x, ab + cd + ad - bc, n_pairs, width)
        _store_ranklets(out[1], target + x, ac + bd + ad + bc, n_pairs, width)
        _store_ranklets(out[2], target + x, ab - cd + ac - bd, n_pairs, width)


@inline
def _load_wide(fields: Any, index: int, sums: Any) -> Any:
    return simd.convert(simd.load(fields, index, _OUTPUT_LANES), sums.dtype)


@inline
def _store_ranklets(out: Any, index: int, signs: Any, n_pairs: float, width: int) -> None:
    ranklets = simd.convert(signs, np.float32) / n_pairs
    if width >= _OUTPUT_LANES:
        simd.store(out, index, ranklets)
    else:
        for lane in range(width):
            out[index + lane] = simd.lane(ranklets, lane)
