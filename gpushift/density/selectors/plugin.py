"""The two-stage plug-in matrix for sphered data, with the pilots that `Hpi` in R's ks uses by default.

ψ_r = ∫ f⁽ʳ⁾ f for a multi-index r. Each stage estimates those of one order with one scalar pilot g, which is
chosen from those of the next order. The last come from a normal density.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from gpushift.density.selectors.criteria import minimize_amise
from gpushift.density.selectors.spectrum import Spectrum

_Functional = Callable[[tuple[int, ...]], float]
# In two dimensions ks reads these sixth-order functionals where Duong and Hazelton (2003) have the keys.
# Theirs would give a kernel up to 11% narrower than that of ks.
_READ_BY_KS: dict[tuple[int, ...], tuple[int, ...]] = {
    (6, 0): (6, 0),
    (4, 2): (5, 1),
    (2, 4): (5, 1),
    (0, 6): (4, 2),
}


def two_stage_plugin(spectrum: Spectrum) -> np.ndarray:
    dimensions, size = len(spectrum.frequencies), spectrum.size
    ones = np.ones(dimensions)

    def normal(index: tuple[int, ...]) -> float:
        return _kernel_derivative(index) / math.sqrt(2) ** (sum(index) + dimensions)

    first = (_summed_pilot if dimensions < 3 else _first_scalar_pilot)(normal, 6, dimensions, size)
    sixth = -spectrum.moments(ones, first**2 / 2, 6)
    if dimensions < 3:
        second = _summed_pilot(lambda index: sixth[_READ_BY_KS.get(index, index)], 4, dimensions, size)
    else:
        second = _second_scalar_pilot(lambda index: sixth[index], dimensions, size)
    return minimize_amise(spectrum.fourth_moments(ones, second**2 / 2), size, diagonal=False)


def _kernel_derivative(index: tuple[int, ...]) -> float:
    """Of the standard normal density, at 0."""
    factors = [0 if k % 2 else (-1) ** (k // 2) * math.prod(range(k - 1, 0, -2)) for k in index]
    return math.prod(factors) * (2 * math.pi) ** (-len(index) / 2)


def _list_indices(dimensions: int, order: int) -> list[tuple[int, ...]]:
    """The multi-index of every mixed derivative of this order, once for each order of its factors."""
    picks = itertools.product(range(dimensions), repeat=order)
    return [tuple(each.count(axis) for axis in range(dimensions)) for each in picks]


def _apply_laplacian(functional: _Functional, index: tuple[int, ...]) -> float:
    return sum(functional((*index[:axis], k + 2, *index[axis + 1 :])) for axis, k in enumerate(index))


def _solve_pilot(
    squares: float, products: float, biases: float, order: int, dimensions: int, size: float
) -> float:
    """The g that minimizes Σ (K / (n g^(order + d)) + g² B / 2)², given Σ K², Σ K B and Σ B²."""
    power = order + dimensions
    linear = (power - 2) * products
    return (4 * power * squares / (math.sqrt(linear**2 + 8 * power * squares * biases) - linear) / size) ** (
        1 / (power + 2)
    )


def _summed_pilot(functional: _Functional, order: int, dimensions: int, size: float) -> float:
    """The least sum of squared errors over the distinct even functionals (Duong and Hazelton 2003)."""
    indices = [tuple(2 * k for k in half) for half in sorted(set(_list_indices(dimensions, order // 2)))]
    kernels = np.array([_kernel_derivative(index) for index in indices])
    biases = np.array([_apply_laplacian(functional, index) for index in indices])
    return _solve_pilot(kernels @ kernels, kernels @ biases, biases @ biases, order, dimensions, size)


def _first_scalar_pilot(normal: _Functional, order: int, dimensions: int, size: float) -> float:
    """For the whole vector of derivatives (Chacón and Duong 2010), with the constants of ks."""
    unit = 15 * (2 * math.pi) ** -dimensions * math.prod(range(dimensions, dimensions + 8, 2))
    linear = (dimensions + 4) * 2 ** (2 - dimensions / 2) * unit
    biases = sum(_apply_laplacian(normal, index) ** 2 for index in _list_indices(dimensions, order))
    return (4 * unit / (linear + math.sqrt(linear**2 + 8 * unit * biases)) / size) ** (1 / (dimensions + 8))


def _second_scalar_pilot(sixth: _Functional, dimensions: int, size: float) -> float:
    cubed_laplacian = sum(sixth(tuple(2 * k for k in half)) for half in _list_indices(dimensions, 3))
    peak = (2 * math.pi) ** (-dimensions / 2)
    squares = 3 * peak**2 * dimensions * (dimensions + 2)
    return _solve_pilot(squares, 3 * peak * cubed_laplacian, cubed_laplacian**2, 4, dimensions, size)
