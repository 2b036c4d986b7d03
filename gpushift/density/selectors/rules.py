"""The rules of thumb, from the exact standard deviation and quartiles, in time linear in the points."""

import math
from functools import partial

import numpy as np

from gpushift.backend.arrays import (
    cast,
    contiguous,
    detach,
    namespace,
    take_rows,
    to_host,
    widest_float,
)
from gpushift.backend.libraries import Array
from gpushift.core.source import add_all
from gpushift.density.dataset import Dataset
from gpushift.density.subsample import MIN_SIZE_FOR_QUARTILES, weighted_quantile
from gpushift.ops.binning import Lattice

RULES = {"silverman": 0.9, "scott": 1.06}  # The factors of R's bw.nrd0 and bw.nrd.
_IQR_PER_DEVIATION = 1.34  # As R rounds it.
_CELLS = 4096  # Between two quantiles of the subsample that surely enclose the quartiles.
_ENCLOSING_QUANTILES = [0.15, 0.85]


def rule_of_thumb(name: str, deviation: Array, interquartile: Array, size: Array, dimensions: int) -> Array:
    """R's bw.nrd0 and bw.nrd, at the rate that suits the dimension."""
    xp = namespace(deviation)
    is_usable = (interquartile > 0) & (size > MIN_SIZE_FOR_QUARTILES)
    spread = xp.where(is_usable, xp.minimum(deviation, interquartile / _IQR_PER_DEVIATION), deviation)
    return RULES[name] * spread * size ** (-1 / (dimensions + 4))


def apply_rule(name: str, data: Dataset) -> np.ndarray:
    data.source.check()
    subsample = data.subsample
    if subsample.is_complete:
        offsets, weights = subsample.rows - subsample.rows[0], subsample.weights / subsample.total_weight
        mean, squares = weights @ offsets, weights @ offsets**2
        low, high = subsample.quantiles([0.25, 0.75])
    else:
        center = subsample.median
        mean, squares = (
            data.source.fold(partial(_sum_moments, center=center), add_all, small=True)
            / subsample.total_weight
        )
        low, high = np.transpose([_find_quartiles(data, axis) for axis in range(data.dimensions)])
    deviation = np.sqrt(np.maximum(squares - mean**2, 0) / max(1 - 1 / subsample.effective_size, 1e-9))
    return rule_of_thumb(name, deviation, high - low, subsample.effective_size, data.dimensions)


def _sum_moments(points: Array, weights: Array | None, center: np.ndarray) -> np.ndarray:
    xp, sums = namespace(points), []
    for axis, origin in enumerate(center.tolist()):
        offsets = cast(detach(points[:, axis]), widest_float(points)) - origin
        weighted = offsets if weights is None else offsets * cast(detach(weights), offsets.dtype)
        sums.append(xp.stack([xp.sum(weighted), xp.sum(weighted * offsets)]))
    return to_host(xp.stack(sums, axis=1))  # synchronize


def _find_quartiles(data: Dataset, axis: int) -> list[float]:
    """Bins bracket each quartile, and only the values within the brackets are sorted."""
    subsample = data.subsample
    low, high = subsample.quantiles(_ENCLOSING_QUANTILES)[:, axis].tolist()
    step = max((high - low) / _CELLS, 16 * math.ulp(abs(low) + abs(high)), 1e-300)
    lattice = Lattice((low - step,), (step,), (_CELLS + 4,))
    counts = data.transform(partial(_clip_column, axis=axis, low=low, high=high), 1).bin(lattice).counts
    # A running sum of the bins lies between the weight up to its node and the weight up to the next.
    cumulative = to_host(counts).astype(np.float64).cumsum() / subsample.total_weight  # synchronize
    probabilities = np.array([0.25, 0.75])
    nodes = np.searchsorted(
        cumulative,
        ((subsample.effective_size - 1) * probabilities[:, None] + [0, 1]) / subsample.effective_size,
    )
    brackets = low + np.add(nodes, [-3, 1]) * step
    brackets = np.where(brackets <= low, -np.inf, np.where(brackets >= high, np.inf, brackets))
    collect = partial(_collect_brackets, axis=axis, brackets=brackets.tolist())
    parts, quartiles = data.source.fold(collect, add_all, small=True), []
    for probability, found in zip(probabilities, (parts[0::2], parts[1::2]), strict=True):
        before, values, masses = map(np.hstack, zip(*found, strict=True))
        order = np.argsort(values)
        below = (before.sum() + masses[order].cumsum()) / subsample.total_weight
        quartiles.append(
            float(weighted_quantile(values[order], below, probability, subsample.effective_size))
        )
    return quartiles


def _clip_column(points: Array, axis: int, low: float, high: float) -> Array:
    column = cast(detach(points[:, axis : axis + 1]), widest_float(points))
    return namespace(points).clip(column, low, high)


def _collect_brackets(
    points: Array, weights: Array | None, axis: int, brackets: list[list[float]]
) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """For each bracket, the weight before it, and the values within it with their weights."""
    xp, wide, found = namespace(points), widest_float(points), []
    values = contiguous(cast(detach(points[:, axis]), wide))
    masses = None if weights is None else cast(detach(weights), wide)
    for low, high in brackets:
        is_before = values < low
        within = xp.nonzero((values <= high) & ~is_before)[0]  # synchronize
        before = xp.count_nonzero(is_before) if masses is None else xp.sum(masses * cast(is_before, wide))
        kept = np.ones(within.shape[0]) if masses is None else to_host(take_rows(masses, within))
        found.append((float(before), to_host(take_rows(values, within)), kept.astype(np.float64)))
    return found
