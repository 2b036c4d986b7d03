"""The data-driven selectors, as functions of the spectrum. Bandwidths are a Gaussian's.

The roughness R_s(t) = Σ power · |ω|²ˢ exp(−t |ω|²) is the integral of the squared s-th derivative of the
data smoothed by a Gaussian of variance t.
"""

import math
from typing import NamedTuple

import numpy as np

from gpushift.density.spectrum import Spectrum, fading

_STAGES = 7


class Search(NamedTuple):
    """Bandwidths for each axis: a first guess, and the least and the most worth trying."""

    guess: np.ndarray
    least: np.ndarray
    most: np.ndarray
    has_ties: bool


def normal_reference(size: float, dimensions: int) -> float:
    """The best bandwidth for normal data of unit variance."""
    return (4 / (dimensions + 2) / size) ** (1 / (dimensions + 4))


def _log_noise(order: int, dimensions: int) -> float:
    """log R_order(1) for a single point. At other times it scales as t^−(order + d/2)."""
    half = dimensions / 2
    return math.lgamma(order + half) - math.lgamma(half) - half * math.log(4 * math.pi)


def _roughness(squared: np.ndarray, power: np.ndarray, order: int, time: float) -> float:
    return float(np.sum(power * squared**order * fading(time * squared))) + 1e-300


def _log_pilot_time(
    log_rougher: np.ndarray | float, order: int, dimensions: int, size: float, gain: float = 1
) -> np.ndarray:
    """The time at which the two biases of R_order cancel, given log R_(order + 1)."""
    return np.asarray(math.log(gain / size) + _log_noise(order, dimensions) - log_rougher) / (
        order + dimensions / 2 + 1
    )


def _botev_gain(order: int, dimensions: int) -> float:
    """The gain at which two estimates of R_order have the same error, rather than one having no bias."""
    return 2 / 3 * (2 ** (order + dimensions / 2) + 1)


def best_matrix(moments: np.ndarray, size: float, diagonal: bool) -> np.ndarray:
    """The H with the least asymptotic error, given the fourth moments of the spectrum."""
    dimensions = len(moments)
    root = np.eye(dimensions)
    for _ in range(40):
        # At the optimum, the bias pulls equally in every direction of the kernel's own frame.
        pull = root.T @ np.einsum("ijkl,kl->ij", moments, root @ root.T) @ root
        strengths, frame = (np.diag(pull), np.eye(dimensions)) if diagonal else np.linalg.eigh(pull)
        strengths = np.maximum(strengths / (strengths.max() + 1e-300), 1e-3)
        root = root @ frame * strengths ** (-1 / 3)
        if strengths.min() > 0.99:
            break
    shape = root @ root.T / abs(np.linalg.det(root)) ** (2 / dimensions)
    bias = np.einsum("ijkl,ij,kl", moments, shape, shape) + 1e-300
    return shape * (dimensions * (4 * math.pi) ** (-dimensions / 2) / (size * bias)) ** (2 / (dimensions + 4))


def improved_sheather_jones(spectrum: Spectrum, search: Search) -> np.ndarray:
    """The fixed point of Botev, Grotowski and Kroese (2010), with a pilot shaped like the answer."""
    scales = search.guess
    for _ in range(10):
        time, pilot = _fixed_point(spectrum, scales, search)
        if len(scales) > 1:
            time = np.diag(best_matrix(spectrum.fourth_moments(scales, pilot), spectrum.size, diagonal=True))
        found = np.clip(scales * np.sqrt(time), search.least, search.most)
        change, scales = found / scales, found
        if change.max() < 1.15 * change.min():
            break
    return scales


def _fixed_point(spectrum: Spectrum, scales: np.ndarray, search: Search) -> np.ndarray:
    """The time that a chain of pilots returns when started from it, and the chain's last pilot."""
    squared, power = spectrum.radial(scales)
    dimensions, size, half = len(scales), spectrum.size, len(scales) / 2
    least, most = 2 * math.log(np.min(search.least / scales)), 2 * math.log(np.max(search.most / scales))
    starts = np.linspace(least, max(most, least + 0.1), 64)
    logs = np.arange(least - 1, starts[-1] + 3, 0.4)
    terms = np.cumprod([power] + [squared] * _STAGES, axis=0)
    tables = np.log(terms @ fading(np.outer(squared, np.exp(logs))) + 1e-300)
    pilots = starts
    for order in range(_STAGES - 1, 1, -1):
        gain = _botev_gain(order, dimensions)
        pilots = _log_pilot_time(np.interp(pilots, logs, tables[order + 1]), order, dimensions, size, gain)
    ends = (math.log(dimensions / size) + _log_noise(0, dimensions) - np.interp(pilots, logs, tables[2])) / (
        half + 2
    )
    rise = ends - starts
    crossings = np.flatnonzero((rise[:-1] > 0) & (rise[1:] <= 0))
    # A fall from the very start is detail too fine for the lattice, unless it comes from ties.
    if rise[0] <= 0 and not (search.has_ties and (rise > 0).any()):
        return np.exp([ends[0], pilots[0]])
    if not crossings.size:
        return np.exp([ends[-1], pilots[-1]])
    pair = crossings[0] + np.array([1, 0])
    return np.exp([np.interp(0, rise[pair], times[pair]) for times in (ends, pilots)])


def sheather_jones(spectrum: Spectrum, search: Search, spread: float) -> np.ndarray:
    """The solve-the-equation rule of Sheather and Jones (1991) in one dimension, with R's constants."""
    squared, power = spectrum.radial(np.array([spread]))
    size = spectrum.size

    def roughness(order: int, pilot: float) -> float:
        return _roughness(squared, power, order, pilot**2 / 2) * size / max(size - 1, 1)

    ratio = 1.357 * (roughness(2, 1.24 * size ** (-1 / 7)) / roughness(3, 1.23 * size ** (-1 / 9))) ** (1 / 7)
    width, least = 1.144 * size ** (-1 / 5), search.least[0] / spread
    for _ in range(1000):  # The map is increasing, so this closes in on the root from one side.
        last, width = (
            width,
            (2 * math.sqrt(math.pi) * size * roughness(2, ratio * width ** (5 / 7))) ** (-1 / 5),
        )
        if abs(width / last - 1) < 1e-6 or not least < width < 100:
            break
    return np.clip(width * spread, search.least, 4 * search.most)


def cross_validation(spectrum: Spectrum, search: Search) -> np.ndarray:
    """Least-squares cross-validation. In several dimensions it scales the shape that ISJ gives."""
    scales = search.guess if len(search.guess) == 1 else improved_sheather_jones(spectrum, search)
    squared, power = spectrum.radial(scales)
    least = math.log(np.min(search.least / scales))
    logs = np.linspace(least, max(math.log(np.max(search.most / scales)), least + 0.1), 160)
    times = np.exp(2 * logs)
    bias = np.einsum("tk,k->t", (1 - fading(np.outer(times / 2, squared))) ** 2, power)
    scores = bias + 2 / spectrum.size * (2 * math.pi * times) ** (-len(scales) / 2)
    dips = 1 + np.flatnonzero((scores[1:-1] < scores[:-2]) & (scores[1:-1] <= scores[2:]))
    at = int(dips[scores[dips].argmin()] if search.has_ties and dips.size else scores.argmin())
    best = logs[at]
    if at in dips:
        before, here, after = scores[at - 1 : at + 2]
        best += (logs[1] - logs[0]) * (before - after) / (before - 2 * here + after) / 2
    return np.clip(scales * math.exp(best), search.least, search.most)


def two_stage_plugin(spectrum: Spectrum) -> np.ndarray:
    """The plug-in matrix of Wand and Jones (1994) for sphered data, with one scalar pilot a stage."""
    dimensions = len(spectrum.frequencies)
    squared, power = spectrum.radial(np.ones(dimensions))
    rougher = _log_noise(4, dimensions)  # A standard normal is a single point smoothed for a time of 1.
    # In several dimensions Botev's wider first pilot brings the result closer to that of R's ks.
    gain = 1 if dimensions == 1 else _botev_gain(3, dimensions)
    time = math.exp(_log_pilot_time(rougher, 3, dimensions, spectrum.size, gain))
    time = math.exp(
        _log_pilot_time(math.log(_roughness(squared, power, 3, time)), 2, dimensions, spectrum.size)
    )
    return best_matrix(spectrum.fourth_moments(np.ones(dimensions), time), spectrum.size, diagonal=False)
