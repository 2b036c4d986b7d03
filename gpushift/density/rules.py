"""The rules of thumb, from the exact standard deviation and quartiles, in time linear in the points."""

import operator
from functools import partial

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detached,
    moved_like,
    namespace,
    scatter,
    to_host,
    widest_float,
    zeros,
)
from gpushift.backend.libraries import Array
from gpushift.density.source import Source
from gpushift.density.survey import LEAST_SIZE_FOR_QUARTILES, weighted_quantile

RULES = {"silverman": 0.9, "scott": 1.06}
_CELLS = 4096


def rule_of_thumb(name: str, deviation: Array, interquartile: Array, size: Array, dimensions: int) -> Array:
    """R's bw.nrd0 and bw.nrd, at the rate that suits the dimension."""
    xp = namespace(deviation)
    is_usable = (interquartile > 0) & (size > LEAST_SIZE_FOR_QUARTILES)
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


def _column(points: Array, weights: Array | None, axis: int) -> tuple[Array, Array]:
    values = cast(detached(points[:, axis]), widest_float(points))
    return values, namespace(values).ones_like(values) if weights is None else cast(
        detached(weights), values.dtype
    )


def _moments(points: Array, weights: Array | None, centre: np.ndarray) -> np.ndarray:
    xp, sums = namespace(points), []
    for axis, middle in enumerate(centre.tolist()):
        values, masses = _column(points, weights, axis)
        pulls = masses * (values - middle)
        sums.append(xp.stack([xp.sum(pulls), xp.sum(pulls * (values - middle))]))
    return to_host(xp.stack(sums, axis=1))  # synchronize


def _quartiles(source: Source, axis: int) -> list[float]:
    """A histogram finds the cells that hold each quartile, and only the values in those are sorted."""
    survey = source.survey
    low, high = survey.quantiles([0.15, 0.85])[:, axis].tolist()
    scale = (_CELLS - 3) / (high - low) if high > low else 1e30

    def cells_of(values: Array) -> Array:
        xp = namespace(values)
        return cast(xp.clip((values - low) * scale + 1.5, 0.0, _CELLS - 1.0), xp.int64)

    def histogram(points: Array, weights: Array | None) -> np.ndarray:
        values, masses = _column(points, weights, axis)
        counts = scatter(zeros((_CELLS,), values.dtype, values), cells_of(values), masses)
        return to_host(counts)  # synchronize

    running = np.r_[0, source.fold(histogram, operator.add, small=True).cumsum()] / survey.total
    wanted, firsts = np.zeros((2, _CELLS), bool), []
    for chosen, share in zip(wanted, (0.25, 0.75), strict=True):
        first, last = np.searchsorted(
            running[1:-1], ((survey.size - 1) * share + np.array([0, 1])) / survey.size
        )
        chosen[first : last + 1] = True
        firsts.append(first)

    def collect(points: Array, weights: Array | None) -> list[np.ndarray]:
        xp, (values, masses) = namespace(points), _column(points, weights, axis)
        kept = xp.take(moved_like(wanted.any(axis=0), values), cells_of(values))
        return [np.stack([to_host(values[kept]), to_host(masses[kept])]).astype(np.float64)]  # synchronize

    found = np.concatenate(source.fold(collect, operator.add, small=True), axis=1)
    quartiles = []
    for chosen, first, share in zip(wanted, firsts, (0.25, 0.75), strict=True):
        values, masses = found[:, chosen[cells_of(found[0])]]
        order = np.argsort(values)
        below = running[first] + masses[order].cumsum() / survey.total
        quartiles.append(float(weighted_quantile(values[order], below, share, survey.size)))
    return quartiles
