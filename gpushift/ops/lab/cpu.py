"""The conversion to Lab on the CPU."""

from functools import cache, partial

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import as_read_only, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.lab.portable import LAB_GAIN, build_lab_steps

_Step = tuple[np.ndarray, np.ndarray, int]  # The table, the matrix's columns as vectors of 4, and the shift.

_GAIN = np.uint32(LAB_GAIN)  # Unsigned division compiles to a multiplication.


def convert_to_lab(rgb: np.ndarray) -> np.ndarray:
    lab, steps = np.empty(rgb.shape, np.int16), _arrange_steps()
    parallel(partial(_convert, as_read_only(rgb), *steps, lab), rgb.shape[1], rgb.size)
    return lab


@cache
def _arrange_steps() -> list[_Step]:
    (tables, matrices, shifts), columns = build_lab_steps(), np.zeros((2, 4, 4), np.int32)
    columns[..., :3] = matrices.swapaxes(1, 2)
    return list(zip(tables, columns, shifts, strict=True))


@inline
def _apply_step(first: np.uint32, second: np.uint32, third: np.uint32, step: _Step) -> tuple[np.uint32, ...]:
    table, columns, shift = step
    color = simd.load(columns, 0, 4) * table[first] + simd.load(columns, 4, 4) * table[second]
    color = color + simd.load(columns, 8, 4) * table[third] + simd.load(columns, 12, 4) >> shift
    return np.uint32(simd.lane(color, 0)), np.uint32(simd.lane(color, 1)), np.uint32(simd.lane(color, 2))


@jit
def _convert(rgb: np.ndarray, to_xyz: _Step, to_lab: _Step, lab: np.ndarray, start: int, stop: int) -> None:
    for k in range(np.uintp(start), np.uintp(stop)):
        x, y, z = _apply_step(np.uint32(rgb[0, k]), np.uint32(rgb[1, k]), np.uint32(rgb[2, k]), to_xyz)
        lightness, a, b = _apply_step(x, y, z, to_lab)
        lab[0, k], lab[1, k], lab[2, k] = lightness // _GAIN, a // _GAIN, b // _GAIN
