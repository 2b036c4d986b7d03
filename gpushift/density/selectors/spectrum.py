"""The power spectrum of the binned data. Every integral that a selector needs is a weighted sum of it."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from gpushift.backend.arrays import (
    arange,
    cast,
    detach,
    matmul,
    move_like,
    namespace,
    scatter,
    to_host,
    zeros,
)
from gpushift.backend.libraries import Array, library
from gpushift.backend.threads import one_blas_thread
from gpushift.density.dataset import Bins
from gpushift.density.domain import Domain
from gpushift.density.padding import pad_bins
from gpushift.density.subsample import Subsample

# By dimension, frequencies within these ratios are pooled along each axis. They are also pooled in |ω|².
_POOL_RATIOS, _RINGS_PER_E_FOLD = {1: 1.03, 2: 1.08, 3: 1.12}, 12
_MAX_HOST_NODES = 1 << 13  # So few take less time to fetch than a device takes to start on them.
_MAX_NOISE_SAMPLES = 4096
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

    def moments(self, scales: np.ndarray, variance: float, order: int) -> np.ndarray:
        """Σ power · exp(−variance |ω|²) ωʳ by each axis's power in r, for the data divided by `scales`."""
        moments = self.power * np.prod(scales)
        for omega, scale in zip(self.frequencies, scales, strict=True):
            terms = np.vander(omega * scale, order + 1, increasing=True)
            moments = np.einsum("i...,ik->...k", moments, terms * exp_negative(variance * terms[:, 2:3]))
        return moments

    def fourth_moments(self, scales: np.ndarray, variance: float) -> np.ndarray:
        """Those of ωᵢ ωⱼ ωₖ ωₗ, as a tensor."""
        index = np.indices((len(scales),) * 4)
        return self.moments(scales, variance, 4)[
            tuple((index == axis).sum(axis=0) for axis in range(len(scales)))
        ]


def exp_negative(exponents: np.ndarray) -> np.ndarray:
    """exp(−x), kept above the denormal numbers, which are slow."""
    return np.exp(-np.minimum(exponents, _MAX_EXPONENT))


def compute_spectrum(
    bins: Bins, domain: Domain, subsample: Subsample, padding: np.ndarray, is_signed: bool = False
) -> Spectrum:
    """`padding` is the empty space that keeps one end of the data from wrapping round to the other.

    Unless `is_signed`, ω and −ω are pooled along each axis, which leaves only the even moments right.
    """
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
    counts = to_host(counts) if math.prod(counts.shape) <= _MAX_HOST_NODES else counts  # synchronize
    xp, (module, options) = namespace(counts), library(counts).get_fft()
    masses = counts * (1 / subsample.total_weight)
    if options and math.prod(counts.shape) <= _MIN_NODES_FOR_THREADS:
        options = {}
    waves = module.rfftn(
        masses if dimensions == 1 else cast(masses, xp.float32),
        s=lengths,
        axes=list(range(dimensions)),
        **options,
    )
    power = xp.square(xp.real(waves))
    power += xp.square(xp.imag(waves))
    size = (
        _count_independent_points(power, lengths, subsample, 2**mirrors)
        if subsample.tie_rate
        else subsample.effective_size
    )

    frequencies, gains = [], []
    for axis, (length, step) in enumerate(zip(lengths, steps, strict=True)):
        is_halved = axis == dimensions - 1
        pools, cycles = _pool_frequencies(length, is_halved, is_signed, _POOL_RATIOS[dimensions])
        power, omega = _sum_pools(power, axis, pools, len(cycles)), 2 * np.pi * cycles / step
        # Undo the binning, and drop the aliases that rounded values put above their own Nyquist frequency.
        gain = np.sinc(cycles) ** -4 * (abs(omega) * subsample.rounding_step[axis] <= np.pi) / (length * step)
        gain[1:] *= 1 + is_halved
        frequencies.append(omega)
        gains.append(gain)
    return Spectrum(
        to_host(power) * reduce(np.multiply.outer, gains) / 2**mirrors, frequencies, size
    )  # synchronize


def _sum_pools(power: Array, axis: int, pools: np.ndarray, count: int) -> Array:
    """It runs where the bins are, so that only the pools come to the host."""
    xp, index = namespace(power), move_like(pools, power)
    if power.ndim == 1:
        return scatter(zeros((count,), power.dtype, power), index, power)
    members = cast(arange(count, power)[:, None] == index, power.dtype)
    with one_blas_thread():
        if axis == power.ndim - 1:
            return matmul(power, members.T)
        lines = xp.reshape(power, (*power.shape[: axis + 1], -1))
        return xp.reshape(matmul(members, lines), (*power.shape[:axis], count, *power.shape[axis + 1 :]))


@lru_cache(64)
def _pool_frequencies(
    length: int, is_halved: bool, is_signed: bool, growth: float
) -> tuple[np.ndarray, np.ndarray]:
    """The pool of each of a transform's frequencies, and each pool's middle in cycles a node."""
    cycles = np.fft.rfftfreq(length) if is_halved else np.fft.fftfreq(length)
    cycles = cycles if is_signed else abs(cycles)
    rank = (1 + np.log(np.maximum(abs(cycles) * length, 1)) // math.log(growth)).astype(np.intp) * (
        cycles != 0
    )
    rank += (cycles < 0) * rank.max()
    pools = (np.cumsum(np.bincount(rank) > 0) - 1)[rank]
    return pools, np.bincount(pools, cycles) / np.bincount(pools)


def _count_independent_points(power: Array, lengths: list[int], subsample: Subsample, copies: int) -> float:
    """Repeated rows raise the floor of the spectrum above 1/n, and rounding does not."""
    band = tuple(slice(length // _NOISE_BAND[0], length // _NOISE_BAND[1] + 1) for length in lengths)
    gain = (_COMPLEX_MEDIAN if copies == 1 else _REAL_MEDIAN) * _NOISE_BAND_GAIN ** len(lengths) * copies
    noise = namespace(power).reshape(power[band], (-1,))
    floor = np.median(to_host(noise[:: noise.shape[0] // _MAX_NOISE_SAMPLES + 1])) / gain  # synchronize
    return (
        subsample.effective_size
        if floor < 2 / subsample.effective_size
        else 1 / min(floor, 1 / subsample.effective_size + subsample.tie_rate)
    )
