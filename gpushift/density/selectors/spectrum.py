"""The power spectrum of the binned data. Every integral that a selector needs is a weighted sum of it."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from gpushift.backend.arrays import detach, to_host
from gpushift.backend.settings import worker_limit
from gpushift.density.dataset import Bins
from gpushift.density.domain import Domain
from gpushift.density.padding import pad_bins
from gpushift.density.subsample import Subsample

# Frequencies within these ratios are pooled: along the axis in 1-D, along each axis in more, and in |ω|².
_POOL_RATIO_1D, _POOL_RATIO, _RINGS_PER_E_FOLD = 1.03, 1.08, 12
_MAX_EXPONENT = 200
_MAX_PADDING = 3  # In lengths of the lattice.
_MIN_NODES_FOR_THREADS = 1 << 19
# The noise floor is read from 1/16 to 1/4 of a cycle a node, where binning leaves this much power an axis.
_NOISE_BAND, _NOISE_BAND_GAIN = (16, 4), 0.85
# The median over the mean of the power of noise: χ² with 2 degrees of freedom, or with 1 if it is mirrored.
_COMPLEX_MEDIAN, _REAL_MEDIAN = math.log(2), 0.455


@dataclass(frozen=True)
class Spectrum:
    """Σ power · g(ω) stands for ∫ |φ(ω)|² g(ω) dω / (2π)ᵈ, for any smooth even g.

    φ is the data's characteristic function. Neighboring frequencies are pooled, ever more widely.
    """

    power: np.ndarray
    frequencies: list[np.ndarray]  # Angular, in the data's units, one array an axis.
    size: float  # The number of independent points.

    def radial(self, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """|ω|² and the power there, for the data divided by `scales`."""
        parts = [(omega * scale) ** 2 for omega, scale in zip(self.frequencies, scales, strict=True)]
        squared, power = reduce(np.add.outer, parts).ravel()[1:], self.power.ravel()[1:] * np.prod(scales)
        if len(scales) == 1:
            return squared, power
        rings = (np.log(squared / squared.min()) * _RINGS_PER_E_FOLD).astype(np.intp)
        pooled = np.bincount(rings, power)
        return np.bincount(rings, power * squared)[pooled > 0] / pooled[pooled > 0], pooled[pooled > 0]

    def fourth_moments(self, scales: np.ndarray, variance: float) -> np.ndarray:
        """Σ power · exp(−variance |ω|²) ωᵢ ωⱼ ωₖ ωₗ as a tensor, for the data divided by `scales`."""
        moments, dimensions = self.power * np.prod(scales), len(scales)
        for omega, scale in zip(self.frequencies, scales, strict=True):
            terms = (
                np.vander(omega * scale, 5, increasing=True)
                * exp_negative(variance * (omega * scale) ** 2)[:, None]
            )
            moments = np.einsum("i...,ik->...k", moments, terms)
        index = np.indices((dimensions,) * 4)
        return moments[tuple((index == axis).sum(axis=0) for axis in range(dimensions))]


def exp_negative(exponents: np.ndarray) -> np.ndarray:
    """exp(−x), kept above the denormal numbers, which are slow."""
    return np.exp(-np.minimum(exponents, _MAX_EXPONENT))


def compute_spectrum(bins: Bins, domain: Domain, subsample: Subsample, padding: np.ndarray) -> Spectrum:
    """`padding` is the empty space that keeps one end of the data from wrapping round to the other."""
    from scipy import fft

    counts, steps = detach(bins.counts), np.array(bins.lattice.step)
    dimensions, lengths, mirrors = counts.ndim, [], 0
    gaps = np.minimum(padding / steps, _MAX_PADDING * np.array(counts.shape))
    for axis, gap in enumerate(map(math.ceil, gaps)):
        ends = [
            round((w - bins.lattice.origin[axis]) / steps[axis])
            for w in domain.boundaries(axis)
            if math.isfinite(w)
        ]
        if not ends:
            lengths.append(fft.next_fast_len(counts.shape[axis] + gap, real=True))
            continue
        half = ends[1] - ends[0] if len(ends) == 2 else max(ends[0], counts.shape[axis] - ends[0]) + gap
        reflects = domain.conditions[axis] == "reflect"
        mirrors += reflects
        lengths.append(2 * half if reflects else half)
        counts = pad_bins(counts, bins.lattice, domain, axis, ends[0] - half, ends[0] - half + lengths[-1])
    masses = np.empty(counts.shape, np.float64 if dimensions == 1 else np.float32)
    np.multiply(to_host(counts), 1 / subsample.total_weight, out=masses)  # synchronize
    waves = fft.rfftn(masses, lengths, workers=worker_limit() if masses.size > _MIN_NODES_FOR_THREADS else 1)
    power = np.square(waves.real)
    power += np.square(waves.imag)
    size = (
        _count_independent_points(power, lengths, subsample, 2**mirrors)
        if subsample.tie_rate
        else subsample.effective_size
    )

    frequencies = []
    for axis, (length, step) in enumerate(zip(lengths, steps, strict=True)):
        starts, cycles = _pool_frequencies(
            length, axis == dimensions - 1, _POOL_RATIO_1D if dimensions == 1 else _POOL_RATIO
        )
        omega = 2 * np.pi * cycles / step
        # Undo the binning, and drop the aliases that rounded values put above their own Nyquist frequency.
        gain = np.sinc(cycles) ** -4 * (abs(omega) * subsample.rounding_step[axis] <= np.pi) / (length * step)
        if axis == dimensions - 1:
            gain[1:] *= 2
        power = np.add.reduceat(power, starts, axis) * gain.reshape((-1,) + (1,) * (dimensions - 1 - axis))
        frequencies.append(omega)
    return Spectrum(power / 2**mirrors, frequencies, size)


@lru_cache(64)
def _pool_frequencies(length: int, is_halved: bool, growth: float) -> tuple[np.ndarray, np.ndarray]:
    """Where each pool of a transform's frequencies starts, and its middle in cycles a node."""
    cycles = np.fft.rfftfreq(length) if is_halved else np.fft.fftfreq(length)
    rank = np.sign(cycles) * (1 + np.floor(np.log(np.maximum(abs(cycles) * length, 1)) / math.log(growth)))
    starts = np.flatnonzero(np.diff(rank, prepend=np.inf))
    return starts, np.add.reduceat(cycles, starts) / np.diff(starts, append=len(cycles))


def _count_independent_points(
    power: np.ndarray, lengths: list[int], subsample: Subsample, copies: int
) -> float:
    """Repeated rows raise the floor of the spectrum above 1/n, and rounding does not."""
    band = tuple(slice(length // _NOISE_BAND[0], length // _NOISE_BAND[1] + 1) for length in lengths)
    gain = (_COMPLEX_MEDIAN if copies == 1 else _REAL_MEDIAN) * _NOISE_BAND_GAIN ** len(lengths) * copies
    floor = np.median(power[band]) / gain
    return (
        subsample.effective_size
        if floor < 2 / subsample.effective_size
        else 1 / min(floor, 1 / subsample.effective_size + subsample.tie_rate)
    )
