"""Masking and normalizing in array calls."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, dtype_name, is_floating, namespace
from gpushift.backend.libraries import Array

# Devices add in different orders. Rounding to 1/65536 first makes them all see an exact tie as one.
TIE_STEPS = 65536.0


def zero_masked(image: Array, valid: Array, work: str) -> Array:
    """The image as floats of type `work`, with 0 where `valid`, which broadcasts to it, is false."""
    xp = namespace(image)
    return xp.where(valid, cast(image, getattr(xp, work)), 0.0)


def divide_by_weights(sums: Array, weights: Array, image: Array) -> Array:
    """`sums / weights` as the image's type, and the image's own value where the weight is 0."""
    xp, has_weight = namespace(sums), weights > 0
    return restore_dtype(
        xp.where(has_weight, sums / xp.where(has_weight, weights, 1.0), cast(image, sums.dtype)), image
    )


def restore_dtype(values: Array, image: Array) -> Array:
    """Floats as the image's type. Those of a boolean image stay floats."""
    xp = namespace(image)
    if "int" not in dtype_name(image):
        return cast(values, image.dtype) if is_floating(image) else values
    rounded = xp.round(xp.round(values * TIE_STEPS) * (1 / TIE_STEPS))
    return xp.astype(xp.clip(rounded, *find_float_limits(dtype_name(image), dtype_name(values))), image.dtype)


def find_float_limits(integer: Any, work: Any) -> tuple[float, float]:
    """The range of an integer type that floats can hold. Its largest value may round up, out of it."""
    limits = np.iinfo(integer)
    highest = np.array(limits.max, work)
    inward = np.nextafter(highest, 0, dtype=work)
    return float(limits.min), float(inward if int(highest) > limits.max else highest)
