"""The power spectrum of the binned data. Every integral that a selector needs is a weighted sum of it."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from gpushift.backend.arrays import detach, to_host
from gpushift.backend.settings import worker_limit
from gpushift.density.domain import Domain
from gpushift.density.source import Bins
from gpushift.density.survey import Survey
from gpushift.density.walls import window


@dataclass(frozen=True)
class Spectrum:
    """Σ power · g(ω) stands for ∫ |φ(ω)|² g(ω) dω / (2π)ᵈ, for any smooth even g.

    φ is the data's characteristic function. Neighbouring frequencies are pooled, ever more widely.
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
        rings = (np.log(squared / squared.min()) * 12).astype(np.intp)
        pooled = np.bincount(rings, power)
        return np.bincount(rings, power * squared)[pooled > 0] / pooled[pooled > 0], pooled[pooled > 0]

    def fourth_moments(self, scales: np.ndarray, time: float) -> np.ndarray:
        """Σ power · exp(−time |ω|²) ωᵢ ωⱼ ωₖ ωₗ as a tensor, for the data divided by `scales`."""
        moments, dimensions = self.power * np.prod(scales), len(scales)
        for omega, scale in zip(self.frequencies, scales, strict=True):
            terms = (
                np.vander(omega * scale, 5, increasing=True) * fading(time * (omega * scale) ** 2)[:, None]
            )
            moments = np.einsum("i...,ik->...k", moments, terms)
        index = np.indices((dimensions,) * 4)
        return moments[tuple((index == axis).sum(axis=0) for axis in range(dimensions))]


def fading(exponents: np.ndarray) -> np.ndarray:
    """exp(−x), kept clear of the slow numbers near underflow."""
    return np.exp(-np.minimum(exponents, 200))


def spectrum_of(bins: Bins, domain: Domain, survey: Survey, room: np.ndarray) -> Spectrum:
    """`room` is the empty space that keeps one end of the data from wrapping round to the other."""
    from scipy import fft

    counts, steps = detach(bins.counts), np.array(bins.lattice.step)
    dimensions, lengths, mirrors = counts.ndim, [], 0
    gaps = np.minimum(room / steps, 3 * np.array(counts.shape))
    for axis, gap in enumerate(map(math.ceil, gaps)):
        walls = [
            round((w - bins.lattice.origin[axis]) / steps[axis])
            for w in domain.walls(axis)
            if math.isfinite(w)
        ]
        if not walls:
            lengths.append(fft.next_fast_len(counts.shape[axis] + gap, real=True))
            continue
        half = walls[1] - walls[0] if len(walls) == 2 else max(walls[0], counts.shape[axis] - walls[0]) + gap
        reflects = domain.boundaries[axis] == "reflect"
        mirrors += reflects
        lengths.append(2 * half if reflects else half)
        counts = window(counts, bins.lattice, domain, axis, walls[0] - half, walls[0] - half + lengths[-1])
    shares = np.empty(counts.shape, np.float64 if dimensions == 1 else np.float32)
    np.multiply(to_host(counts), 1 / survey.total, out=shares)  # synchronize
    waves = fft.rfftn(shares, lengths, workers=worker_limit() if shares.size > 1 << 19 else 1)
    power = np.square(waves.real)
    power += np.square(waves.imag)
    size = _independent_points(power, lengths, survey, 2**mirrors) if survey.tie_rate else survey.size

    frequencies = []
    for axis, (length, step) in enumerate(zip(lengths, steps, strict=True)):
        starts, cycles = _pools(length, axis == dimensions - 1, 1.03 if dimensions == 1 else 1.08)
        omega = 2 * np.pi * cycles / step
        # Undo the binning, and drop the echoes that rounded values put above their own Nyquist frequency.
        gain = np.sinc(cycles) ** -4 * (abs(omega) * survey.resolution[axis] <= np.pi) / (length * step)
        if axis == dimensions - 1:
            gain[1:] *= 2
        power = np.add.reduceat(power, starts, axis) * gain.reshape((-1,) + (1,) * (dimensions - 1 - axis))
        frequencies.append(omega)
    return Spectrum(power / 2**mirrors, frequencies, size)


@lru_cache(64)
def _pools(length: int, is_halved: bool, growth: float) -> tuple[np.ndarray, np.ndarray]:
    """Where each pool of a transform's frequencies starts, and its middle in cycles a node."""
    cycles = np.fft.rfftfreq(length) if is_halved else np.fft.fftfreq(length)
    rank = np.sign(cycles) * (1 + np.floor(np.log(np.maximum(abs(cycles) * length, 1)) / math.log(growth)))
    starts = np.flatnonzero(np.diff(rank, prepend=np.inf))
    return starts, np.add.reduceat(cycles, starts) / np.diff(starts, append=len(cycles))


def _independent_points(power: np.ndarray, lengths: list[int], survey: Survey, copies: int) -> float:
    """Repeated rows raise the floor of the spectrum above 1/n, and rounding does not."""
    band = tuple(slice(length // 16, length // 4 + 1) for length in lengths)
    # The median of noise is below its mean, and binning fades this band to about 0.85 an axis.
    floor = np.median(power[band]) / (math.log(2) if copies == 1 else 0.455) / 0.85 ** len(lengths) / copies
    return survey.size if floor < 2 / survey.size else 1 / min(floor, 1 / survey.size + survey.tie_rate)
