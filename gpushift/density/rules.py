"""The rules of thumb, from the exact standard deviation and quartiles, in time linear in the points."""

import math
import operator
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
from gpushift.density.source import Source
from gpushift.density.survey import MIN_SIZE_FOR_QUARTILES, weighted_quantile
from gpushift.ops.binning import Lattice

RULES = {"silverman": 0.9, "scott": 1.06}
_CELLS = 4096


def rule_of_thumb(name: str, deviation: Array, interquartile: Array, size: Array, dimensions: int) -> Array:
    """R's bw.nrd0 and bw.nrd, at the rate that suits the dimension."""
    xp = namespace(deviation)
    is_usable = (interquartile > 0) & (size > MIN_SIZE_FOR_QUARTILES)
    spread = xp.where(is_usable, xp.minimum(deviation, interquartile / 1.34), deviation)
    return RULES[name] * spread * size ** (-1 / (dimensions + 4))


def apply_rule(name: str, source: Source) -> np.ndarray:
    source.check()
    survey = source.survey
    if survey.is_complete:
        offsets, shares = survey.rows - survey.rows[0], survey.weights / survey.total
        mean, squares = shares @ offsets, shares @ offsets**2
        low, high = survey.quantiles([0.25, 0.75])
    else:
        centre = survey.quantiles([0.5])[0]
        mean, squares = source.fold(partial(_moments, centre=centre), operator.add, small=True) / survey.total
        low, high = np.transpose([_quartiles(source, axis) for axis in range(source.dimensions)])
    deviation = np.sqrt(np.maximum(squares - mean**2, 0) / max(1 - 1 / survey.size, 1e-9))
    return rule_of_thumb(name, deviation, high - low, survey.size, source.dimensions)


def _moments(points: Array, weights: Array | None, centre: np.ndarray) -> np.ndarray:
    xp, sums = namespace(points), []
    for axis, middle in enumerate(centre.tolist()):
        offsets = cast(detach(points[:, axis]), widest_float(points)) - middle
        pulls = offsets if weights is None else offsets * cast(detach(weights), offsets.dtype)
        sums.append(xp.stack([xp.sum(pulls), xp.sum(pulls * offsets)]))
    return to_host(xp.stack(sums, axis=1))  # synchronize


def _quartiles(source: Source, axis: int) -> list[float]:
    """Bins bracket each quartile, and only the values within the brackets are sorted."""
    survey = source.survey
    low, high = survey.quantiles([0.15, 0.85])[:, axis].tolist()
    step = max((high - low) / _CELLS, 16 * math.ulp(abs(low) + abs(high)), 1e-300)
    lattice = Lattice((low - step,), (step,), (_CELLS + 4,))
    counts = source.mapped(partial(_clipped, axis=axis, low=low, high=high), 1).bins(lattice).counts
    # A running sum of the bins lies between the weight up to its node and the weight up to the next.
    running = to_host(counts).astype(np.float64).cumsum() / survey.total  # synchronize
    shares = np.array([0.25, 0.75])
    nodes = np.searchsorted(running, ((survey.size - 1) * shares[:, None] + [0, 1]) / survey.size)
    brackets = low + np.add(nodes, [-3, 1]) * step
    brackets = np.where(brackets <= low, -np.inf, np.where(brackets >= high, np.inf, brackets))
    collect = partial(_bracketed, axis=axis, brackets=brackets.tolist())
    parts, quartiles = source.fold(collect, operator.add, small=True), []
    for share, found in zip(shares, (parts[0::2], parts[1::2]), strict=True):
        before, values, masses = map(np.hstack, zip(*found, strict=True))
        order = np.argsort(values)
        below = (before.sum() + masses[order].cumsum()) / survey.total
        quartiles.append(float(weighted_quantile(values[order], below, share, survey.size)))
    return quartiles


def _clipped(points: Array, axis: int, low: float, high: float) -> Array:
    column = cast(detach(points[:, axis : axis + 1]), widest_float(points))
    return namespace(points).clip(column, low, high)


def _bracketed(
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
