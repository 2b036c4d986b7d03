"""The conversion to Lab on the CPU."""

from functools import partial

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, inline_no_alloc, jit
from gpushift.backend.threads import parallel
from gpushift.ops.lab.portable import lab_recipe

_TEN = np.uint32(10)  # Unsigned division is a multiplication.


def lab_codes(shades: np.ndarray) -> np.ndarray:
    codes, (tables, matrices, shifts) = np.empty(shades.shape, np.int16), lab_recipe()
    columns = np.zeros((2, 4, 4), np.int32)
    columns[..., :3] = matrices.swapaxes(1, 2)
    steps = zip(tables, columns, shifts, strict=True)
    parallel(partial(_convert, as_read_only(shades), *steps, codes), shades.shape[1], shades.size)
    return codes


@inline_no_alloc
def _step(first, second, third, step):  # type: ignore[no-untyped-def]
    table, columns, shift = step
    color = simd.load(columns, 0, 4) * table[first] + simd.load(columns, 4, 4) * table[second]
    color = color + simd.load(columns, 8, 4) * table[third] + simd.load(columns, 12, 4) >> shift
    return np.uint32(simd.lane(color, 0)), np.uint32(simd.lane(color, 1)), np.uint32(simd.lane(color, 2))


@jit(_nrt=False)
def _convert(shades, to_xyz, to_lab, codes, start, stop):  # type: ignore[no-untyped-def]
    for k in range(np.uintp(start), np.uintp(stop)):
        x, y, z = _step(np.uint32(shades[0, k]), np.uint32(shades[1, k]), np.uint32(shades[2, k]), to_xyz)
        lightness, a, b = _step(x, y, z, to_lab)
        codes[0, k], codes[1, k], codes[2, k] = lightness // _TEN, a // _TEN, b // _TEN
