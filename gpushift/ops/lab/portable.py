"""The contract of the conversion to Lab, in fixed-point array code.

It takes two steps, each a lookup table and then an affine map. The first undoes sRGB's gamma and goes to
XYZ (IEC 61966-2-1, D65). The second applies CIELAB's cube root f, and goes to L, a and b.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace
from gpushift.backend.libraries import Array

SRGB_WHITE = 255 * 16  # The input has 12 bits, and 8-bit values scale to it exactly.
LAB_GAIN = 10  # The second map gives tenths, in which its coefficients are integers.

_TABLE_BITS, _XYZ_BITS = 16, 14  # Of fraction, in the tables and in the first matrix. Products fit int32.
_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
# From (f(X), f(Y), f(Z), 1) to 10 × (2.55 L, a + 128, b + 128) + 5. The 5 rounds the division by LAB_GAIN.
_TO_LAB = np.array([[0, 2958, 0, -403], [5000, -5000, 0, 1285], [0, 2000, -2000, 1285]])


class LabSteps(NamedTuple):
    """Each step's int32 table, its (3, 4) matrix whose last column is added, and the bits that it drops."""

    tables: tuple[np.ndarray, np.ndarray]
    matrices: np.ndarray
    shifts: tuple[int, int]


@cache
def build_lab_steps() -> LabSteps:
    one = 2**_TABLE_BITS
    srgb, xyz = np.arange(SRGB_WHITE + 1) / SRGB_WHITE, np.arange(one + 1) / one
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    root = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (29 / 6) ** 2 / 3 + 4 / 29)
    linear, root = (np.rint(table * one).astype(np.int32) for table in (linear, root))
    # Rows are divided by the white point, and rounded so that each adds up to exactly 1: gray has no hue.
    cumulative = np.cumsum(_TO_XYZ, axis=1) / _TO_XYZ.sum(axis=1, keepdims=True)
    to_xyz = np.diff(np.rint(cumulative * 2**_XYZ_BITS), prepend=0, append=2**_XYZ_BITS)
    matrices = np.array([to_xyz, _TO_LAB * [1, 1, 1, one]], np.int32)
    return LabSteps((linear, root), matrices, (_XYZ_BITS, _TABLE_BITS))


def convert_to_lab(rgb: Array) -> Array:
    """Int16 (3, pixels) of red, green and blue from 0 to SRGB_WHITE, as 2.55 L, a + 128 and b + 128."""
    xp = namespace(rgb)
    rows = xp.unstack(cast(rgb, xp.int32))
    for table, matrix, shift in zip(*build_lab_steps(), strict=True):
        table = move_like(table, rgb)
        first, second, third = (xp.take(table, row) for row in rows)
        rows = [(first * a + second * b + third * c + d) >> shift for a, b, c, d in matrix.tolist()]
    return cast(xp.stack(rows), xp.int16) // LAB_GAIN
