"""The kernel profiles of profiles.py on Numba vectors of squared distances, and a vector `exp`."""

import math
from typing import Any

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline
from gpushift.ops.profiles import PROFILES

GAUSSIAN, EXPONENTIAL, COSINE, UNIFORM, EPANECHNIKOV = map(
    PROFILES.index, ("gaussian", "exponential", "cosine", "uniform", "epanechnikov")
)
LOG2_E = 1 / math.log(2)
# Taylor's series of sin(x) / x in x², from the highest power: within 2e-16 for |x| ≤ π/2.
_SINC_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1))


@inline
def _horner(x: Any, coefficients: Any) -> Any:
    """A polynomial, from the coefficient of its highest power down."""
    total = simd.multiply_add(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = simd.multiply_add(total, x, coefficient)
    return total


def _make_exp2(real: Any, integer: Any, degree: int) -> Any:
    """2ˣ = 2ⁿ · 2ᶠ with n = round(x), and 2ᶠ from Taylor's series. 2ⁿ must be a normal number."""
    series = tuple(real(math.log(2) ** k / math.factorial(k)) for k in range(degree, -1, -1))
    mantissa_bits = int(np.finfo(real).nmant)
    # Adding 2^mantissa_bits leaves the biased n in the low bits, from where it is shifted to the exponent.
    offset = real(2**mantissa_bits + np.finfo(real).maxexp - 1)

    def exp2(x: Any) -> Any:
        n = simd.rint(x)
        power = simd.reinterpret(simd.reinterpret(n + offset, integer) << mantissa_bits, real)
        return _horner(x - n, series) * power

    return inline(exp2)


# Each degree is the lowest that reaches its type's precision for |f| ≤ ½.
exp2_float32, exp2_float64 = _make_exp2(np.float32, np.int32, 7), _make_exp2(np.float64, np.int64, 12)


@inline
def decay_exponent(squared: Any, profile: int) -> Any:
    """−log k of the Gaussian or the exponential profile."""
    return squared * 0.5 if profile == GAUSSIAN else simd.sqrt(squared)


@inline
def polynomial_profile(squared: Any, profile: int) -> Any:
    """The Epanechnikov, biweight or triweight profile."""
    height = base = simd.maximum(1.0 - squared, 0.0)
    for _ in range(profile - EPANECHNIKOV):
        height = height * base
    return height


@inline
def compact_profile(squared: Any, profile: int) -> Any:
    """Any profile that ends at 1."""
    if profile >= EPANECHNIKOV:
        return polynomial_profile(squared, profile)
    if profile == UNIFORM:
        return simd.convert(squared <= 1.0, np.float64)
    height = simd.maximum(1.0 - simd.sqrt(squared), 0.0)
    if profile == COSINE:
        angle = height * (math.pi / 2)
        height = angle * _horner(angle * angle, _SINC_SERIES)
    return height
