"""The contract of the bands' quantization, in array code."""

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, empty, move_like, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE

CHANNEL, STEP, RANGES = range(3)  # The columns of `bands`. From RANGES on they are pairs of low and high.


def quantize_bands(planes: Array, bands: np.ndarray) -> Array:
    """For each row of `bands`, an int16 plane from one of the (channels, ...) planes.

    A value becomes the length of the ranges that lies below it, in steps, rounded, and at most
    MAX_INT16_VALUE. NaN becomes 0. The arithmetic is in the planes' working float.
    """
    xp = namespace(planes)
    quantized = empty((len(bands), *planes.shape[1:]), xp.int16, planes)
    for row, band in enumerate(bands):
        plane = cast(planes[int(band[CHANNEL]), ...], working_float(planes))
        band = band.astype(dtype_name(plane))  # Rounded here, so that no library does it in a way of its own.
        length = sum(xp.clip(plane, low, high) - low for low, high in band[RANGES:].reshape(-1, 2).tolist())
        steps = xp.where(xp.isnan(plane), 0.0, length) / move_like(band[STEP : STEP + 1], plane)
        quantized[row, ...] = cast(xp.round(xp.clip(steps, 0, MAX_INT16_VALUE)), xp.int16)
    return quantized
