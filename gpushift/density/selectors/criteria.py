"""The data-driven selectors, as functions of the spectrum. Bandwidths are a Gaussian's.

The roughness R_s(t) = Σ power · |ω|²ˢ exp(−t |ω|²) is the integral of the squared s-th derivative of the
data smoothed by a Gaussian of variance t, which Botev et al. call the time.
"""

import math
from typing import NamedTuple

import numpy as np

from gpushift.density.selectors.spectrum import Spectrum, exp_negative

_STAGES = 7  # The highest derivative in the improved Sheather-Jones rule, as in the paper.
# It is solved at so many starting times, on roughnesses tabulated at this step in log t, with these margins.
_STARTS, _TABLE_STEP, _TABLE_MARGINS = 64, 0.4, (1, 3)
_MAX_SHAPE_ROUNDS, _SHAPE_TOLERANCE = 10, 1.15  # Its pilot is reshaped until the axes agree to this ratio.
_MIN_LOG_RANGE = 0.1  # Of any search.
# The iteration for the best matrix stops when the eigenvalues of the bias agree to the tolerance.
_MAX_MATRIX_STEPS, _MATRIX_TOLERANCE, _MIN_EIGENVALUE_RATIO = 40, 0.99, 1e-3
# R's bw.SJ: the factors of its pilots for the second and third derivatives, of their ratio, and of its start.
_SJ_PILOTS, _SJ_RATIO, _SJ_START = (1.24, 1.23), 1.357, 1.144
_MAX_SJ_STEPS, _SJ_TOLERANCE, _MAX_SJ_WIDTH = 1000, 1e-6, 100
_SJ_OVERSHOOT = 4  # R widens its search past the oversmoothed bandwidth, and so does this.
_LSCV_CANDIDATES = 160


class SearchRange(NamedTuple):
    """Bandwidths for each axis: a first guess, and the bounds of the search."""

    guess: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    has_ties: bool


def normal_reference(size: float, dimensions: int) -> float:
    """The best bandwidth for normal data of unit variance."""
    return (4 / (dimensions + 2) / size) ** (1 / (dimensions + 4))


def _log_point_roughness(order: int, dimensions: int) -> float:
    """log R_order(1) for a single point. At other times it scales as t^−(order + d/2)."""
    half = dimensions / 2
    return math.lgamma(order + half) - math.lgamma(half) - half * math.log(4 * math.pi)


def _roughness(squared: np.ndarray, power: np.ndarray, order: int, time: float) -> float:
    return float(np.sum(power * squared**order * exp_negative(time * squared))) + 1e-300


def _log_pilot_time(
    log_rougher: np.ndarray | float, order: int, dimensions: int, size: float, gain: float = 1
) -> np.ndarray:
    """The time at which the two biases of R_order cancel, given log R_(order + 1)."""
    return np.asarray(math.log(gain / size) + _log_point_roughness(order, dimensions) - log_rougher) / (
        order + dimensions / 2 + 1
    )


def _botev_gain(order: int, dimensions: int) -> float:
    """The gain at which two estimates of R_order have the same error, rather than one having no bias."""
    return 2 / 3 * (2 ** (order + dimensions / 2) + 1)


def minimize_amise(moments: np.ndarray, size: float, diagonal: bool) -> np.ndarray:
    """The H of least asymptotic mean integrated squared error, given the spectrum's fourth moments."""
    dimensions = len(moments)
    root = np.eye(dimensions)
    for _ in range(_MAX_MATRIX_STEPS):
        # At the optimum, this matrix is a multiple of the identity in the kernel's whitened coordinates.
        bias_matrix = root.T @ np.einsum("ijkl,kl->ij", moments, root @ root.T) @ root
        eigenvalues, eigenvectors = (
            (np.diag(bias_matrix), np.eye(dimensions)) if diagonal else np.linalg.eigh(bias_matrix)
        )
        eigenvalues = np.maximum(eigenvalues / (eigenvalues.max() + 1e-300), _MIN_EIGENVALUE_RATIO)
        root = root @ eigenvectors * eigenvalues ** (-1 / 3)
        if eigenvalues.min() > _MATRIX_TOLERANCE:
            break
    shape = root @ root.T / abs(np.linalg.det(root)) ** (2 / dimensions)
    bias = np.einsum("ijkl,ij,kl", moments, shape, shape) + 1e-300
    return shape * (dimensions * (4 * math.pi) ** (-dimensions / 2) / (size * bias)) ** (2 / (dimensions + 4))


def improved_sheather_jones(spectrum: Spectrum, search: SearchRange) -> np.ndarray:
    """The fixed point of Botev, Grotowski and Kroese (2010), with a pilot shaped like the answer."""
    scales = search.guess
    for _ in range(_MAX_SHAPE_ROUNDS):
        time, pilot = _solve_fixed_point(spectrum, scales, search)
        if len(scales) > 1:
            time = np.diag(
                minimize_amise(spectrum.fourth_moments(scales, pilot), spectrum.size, diagonal=True)
            )
        found = np.clip(scales * np.sqrt(time), search.lower, search.upper)
        change, scales = found / scales, found
        if change.max() < _SHAPE_TOLERANCE * change.min():
            break
    return scales


def _solve_fixed_point(spectrum: Spectrum, scales: np.ndarray, search: SearchRange) -> np.ndarray:
    """The t that solves t = ξγ(t), where γ chains the pilots of each stage, and the last of those pilots."""
    squared, power = spectrum.radial(scales)
    dimensions, size, half = len(scales), spectrum.size, len(scales) / 2
    lower, upper = 2 * math.log(np.min(search.lower / scales)), 2 * math.log(np.max(search.upper / scales))
    starts = np.linspace(lower, max(upper, lower + _MIN_LOG_RANGE), _STARTS)
    logs = np.arange(lower - _TABLE_MARGINS[0], starts[-1] + _TABLE_MARGINS[1], _TABLE_STEP)
    terms = np.cumprod([power] + [squared] * _STAGES, axis=0)
    tables = np.log(terms @ exp_negative(np.outer(squared, np.exp(logs))) + 1e-300)
    pilots = starts
    for order in range(_STAGES - 1, 1, -1):
        gain = _botev_gain(order, dimensions)
        pilots = _log_pilot_time(np.interp(pilots, logs, tables[order + 1]), order, dimensions, size, gain)
    ends = (
        math.log(dimensions / size) + _log_point_roughness(0, dimensions) - np.interp(pilots, logs, tables[2])
    ) / (half + 2)
    rise = ends - starts
    crossings = np.flatnonzero((rise[:-1] > 0) & (rise[1:] <= 0))
    # ξγ(t) ≤ t from the start means detail too fine for the lattice, unless it comes from ties.
    if rise[0] <= 0 and not (search.has_ties and (rise > 0).any()):
        return np.exp([ends[0], pilots[0]])
    if not crossings.size:
        return np.exp([ends[-1], pilots[-1]])
    pair = crossings[0] + np.array([1, 0])
    return np.exp([np.interp(0, rise[pair], times[pair]) for times in (ends, pilots)])


def sheather_jones(spectrum: Spectrum, search: SearchRange, deviation: float) -> np.ndarray:
    """The solve-the-equation rule of Sheather and Jones (1991) in one dimension, with R's constants."""
    squared, power = spectrum.radial(np.array([deviation]))
    size = spectrum.size

    def roughness(order: int, pilot: float) -> float:
        return _roughness(squared, power, order, pilot**2 / 2) * size / max(size - 1, 1)

    second = roughness(2, _SJ_PILOTS[0] * size ** (-1 / 7))
    third = roughness(3, _SJ_PILOTS[1] * size ** (-1 / 9))
    ratio = _SJ_RATIO * (second / third) ** (1 / 7)
    width, lower = _SJ_START * size ** (-1 / 5), search.lower[0] / deviation
    for _ in range(_MAX_SJ_STEPS):  # The map is increasing, so this closes in on the root from one side.
        last = width
        width = (2 * math.sqrt(math.pi) * size * roughness(2, ratio * width ** (5 / 7))) ** (-1 / 5)
        if abs(width / last - 1) < _SJ_TOLERANCE or not lower < width < _MAX_SJ_WIDTH:
            break
    return np.clip(width * deviation, search.lower, _SJ_OVERSHOOT * search.upper)


def cross_validation(spectrum: Spectrum, search: SearchRange) -> np.ndarray:
    """Least-squares cross-validation. In several dimensions it scales the shape that ISJ gives."""
    scales = search.guess if len(search.guess) == 1 else improved_sheather_jones(spectrum, search)
    squared, power = spectrum.radial(scales)
    lower = math.log(np.min(search.lower / scales))
    logs = np.linspace(
        lower, max(math.log(np.max(search.upper / scales)), lower + _MIN_LOG_RANGE), _LSCV_CANDIDATES
    )
    times = np.exp(2 * logs)
    bias = np.einsum("tk,k->t", (1 - exp_negative(np.outer(times / 2, squared))) ** 2, power)
    scores = bias + 2 / spectrum.size * (2 * math.pi * times) ** (-len(scales) / 2)
    minima = 1 + np.flatnonzero((scores[1:-1] < scores[:-2]) & (scores[1:-1] <= scores[2:]))
    at = int(minima[scores[minima].argmin()] if search.has_ties and minima.size else scores.argmin())
    best = logs[at]
    if at in minima:
        before, here, after = scores[at - 1 : at + 2]
        best += (logs[1] - logs[0]) * (before - after) / (before - 2 * here + after) / 2
    return np.clip(scales * math.exp(best), search.lower, search.upper)
