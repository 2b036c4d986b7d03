"""The contract of the conversion to Lab, in array code: two steps, each a table and then a matrix."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace
from gpushift.backend.libraries import Array

SHADES = 255 * 16  # Of sRGB, so that 8-bit values fall on whole shades.

_ONE = 2**16  # In the tables.
_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
# Tenths of 2.55 L, a + 128 and b + 128, from the cube roots of X, Y and Z, and 1. The odd 5 rounds them.
_TO_LAB = np.array([[0, 2958, 0, -403], [5000, -5000, 0, 1285], [0, 2000, -2000, 1285]])


class Recipe(NamedTuple):
    """Each step's int32 table, its (3, 4) matrix whose last column is added, and the bits that it drops."""

    tables: tuple[np.ndarray, np.ndarray]
    matrices: np.ndarray
    shifts: tuple[int, int]


@cache
def lab_recipe() -> Recipe:
    shade, light = np.arange(SHADES + 1) / SHADES, np.arange(_ONE + 1) / _ONE
    linear = np.where(shade <= 0.04045, shade / 12.92, ((shade + 0.055) / 1.055) ** 2.4)
    root = np.where(light > (6 / 29) ** 3, np.cbrt(light), light * (29 / 6) ** 2 / 3 + 4 / 29)
    linear, root = (np.rint(table * _ONE).astype(np.int32) for table in (linear, root))
    # Each row adds up to exactly 1, so that grey has no hue.
    shares = np.cumsum(_TO_XYZ, axis=1) / _TO_XYZ.sum(axis=1, keepdims=True)
    to_xyz = np.diff(np.rint(shares * 2**14), prepend=0, append=2**14)
    return Recipe((linear, root), np.array([to_xyz, _TO_LAB * [1, 1, 1, _ONE]], np.int32), (14, 16))


def lab_codes(shades: Array) -> Array:
    """Int16 (3, pixels) of red, green and blue from 0 to SHADES, as 2.55 L, a + 128 and b + 128."""
    xp = namespace(shades)
    rows = xp.unstack(cast(shades, xp.int32))
    for table, matrix, shift in zip(*lab_recipe(), strict=True):
        table = move_like(table, shades)
        first, second, third = (xp.take(table, row) for row in rows)
        rows = [(first * a + second * b + third * c + d) >> shift for a, b, c, d in matrix.tolist()]
    return cast(xp.stack(rows), xp.int16) // 10
