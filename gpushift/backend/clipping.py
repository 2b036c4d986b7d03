"""Clipping that suits every library."""

import numpy as np

from gpushift.backend.arrays import device, namespace
from gpushift.backend.libraries import Array


def clipped(array: Array, low: float | None, high: float | None) -> Array:
    """`clip`, which for CuPy array-api-compat does with boolean masks that wait for the device."""
    xp = namespace(array)
    if xp is np:
        return array.clip(low, high)
    for bound, keep in ((low, xp.maximum), (high, xp.minimum)):
        if bound is not None:
            array = keep(array, xp.full((), bound, dtype=array.dtype, device=device(array)))
    return array
