"""Choosing the coordinates of an estimate: each axis's transform, and a shear where the data is tilted."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpushift.density.dataset import Dataset
from gpushift.density.domain import Domain
from gpushift.density.grid import MAX_GRID_AXES
from gpushift.density.selectors.axis import AxisChoice, choose_axis_transform
from gpushift.density.selectors.criteria import normal_reference
from gpushift.density.selectors.select import MAX_DATA_DRIVEN_AXES, check_scale
from gpushift.density.transform import IDENTITY, LOG, AxisTransform, Transform, split_columns
from gpushift.ops.transform import Shear

_ROWS, _PROBES = 1024, 128  # For the joint likelihood: the rows that predict, and those that are predicted.
_MIN_ROWS_PER_AXIS = 10  # For a usable covariance.
# An axis is sheared if a regression on those before it leaves less than the first fraction of its
# deviation. With less than the second the tilt is strong, and its edges are mostly those of the others.
_MAX_RESIDUAL, _STRONG_RESIDUAL = 0.7, 0.3
_MIN_RESIDUAL = 1e-6  # Less is a line, across which there is no density to estimate.
_MIN_GAIN = 0.03  # In nats a point, for a shear to be used.
_STANDARD_ERRORS = 2.0  # For a shear to be clearly worse.
_MAX_HALVINGS = 16  # Of the kernel's variance.
_MAX_EXPONENT = 30.0  # Keeps float32 above its denormal numbers, which are slow.


def choose_transform(
    data: Dataset, domain: Domain, requests: list[AxisTransform | str], may_shear: bool
) -> tuple[Transform, float | None]:
    """Fit what the requests leave open, for data that lies within the domain's boundaries.

    On a line with many ties it also gives the bandwidth, since ties mislead the selectors.
    """
    subsample, (low, high) = data.subsample, data.span
    if not np.isfinite([low, high]).all():
        data.source.check()
    is_data_driven = data.dimensions <= MAX_DATA_DRIVEN_AXES
    choices = []
    for axis, (request, condition) in enumerate(zip(requests, domain.conditions, strict=True)):
        if request == "auto" and (condition == "periodic" or not is_data_driven or low[axis] == high[axis]):
            request = IDENTITY
        if isinstance(request, str):
            check_scale(
                subsample.deviation[axis : axis + 1] + (not subsample.deviation[axis]), "the data's range"
            )
            # In many dimensions, each edge would double the cost of every sum.
            finds_edges = request == "auto" and not condition and data.dimensions <= MAX_GRID_AXES
            span = float(low[axis]), float(high[axis])
            choice = choose_axis_transform(
                subsample, axis, span, finds_edges=finds_edges, needs_asinh=request == "asinh"
            )
        else:
            choice = AxisChoice(_check_fit(request, axis, low[axis], high[axis], condition), [])
        choices.append(choice if request == "auto" else choice._replace(candidates=[choice.best]))
    if may_shear and is_data_driven and data.dimensions > 1:
        return _choose_shear(data, choices, domain), None
    is_free_line = data.dimensions == 1 and not domain.has_boundary
    return Transform(tuple(choice.best for choice in choices)), choices[0].bandwidth if is_free_line else None


def _check_fit(
    given: AxisTransform, axis: int, low: float, high: float, condition: str | None
) -> AxisTransform:
    if given == LOG and low <= 0:
        raise ValueError(f"transform='log' needs values above 0, but axis {axis} has {low:g}: use 'asinh'")
    if given.name and condition == "periodic":
        raise ValueError(f"axis {axis} is periodic, so it cannot be transformed")
    # The edges of another sample's transform hold only where these points keep to them.
    keeps_low, keeps_high = (not condition and holds for holds in (low >= given.low, high <= given.high))
    return replace(
        given, low=given.low if keeps_low else -math.inf, high=given.high if keeps_high else math.inf
    )


def _choose_shear(data: Dataset, choices: list[AxisChoice], domain: Domain) -> Transform:
    """The axes' own transforms, unless a shear of those or of straighter ones predicts better."""
    plain = Transform(tuple(choice.best for choice in choices))
    rows = data.subsample.inliers.draw_rows(_ROWS)
    if len(rows) < _MIN_ROWS_PER_AXIS * len(choices) or not np.ptp(rows, axis=0).all():
        return plain
    ranks = np.argsort(np.argsort(rows[:_PROBES], axis=0), axis=0)
    least = np.linalg.eigvalsh(np.corrcoef(ranks.T))[0]
    if least > 1 - math.sqrt(1 - _MAX_RESIDUAL**2):
        return plain
    options = dict.fromkeys([plain.axes, _straighten(rows, choices, data.span[0])])
    sheared = [found for axes in options if (found := _fit_shear(rows, axes, domain)).shear]
    if not sheared:
        return plain
    base = _score_rows(rows, plain)
    gains = [_score_rows(rows, option) - base for option in sheared]
    best = int(np.argmax([gain.mean() for gain in gains]))
    # Where the tilt is strong, a narrow round kernel scores almost as well, but makes a poor estimate.
    is_strong = least < 1 - math.sqrt(1 - _STRONG_RESIDUAL**2)
    needed = -_STANDARD_ERRORS * gains[best].std() / math.sqrt(len(base)) if is_strong else _MIN_GAIN
    return sheared[best] if gains[best].mean() > needed else plain


def _straighten(rows: np.ndarray, choices: list[AxisChoice], minima: np.ndarray) -> tuple[AxisTransform, ...]:
    """The transforms of greatest joint normal likelihood (Andrews, Gnanadesikan and Warner 1971)."""
    options, columns, slopes = [], [], []
    for x, minimum, (best, candidates, _) in zip(rows.T, minima, choices, strict=True):
        if len(candidates) > 1 and minimum > _MIN_RESIDUAL**2 * abs(x).max():  # This is close to log x.
            candidates = [*candidates, AxisTransform("asinh", 0.0, float(minimum))]
        options.append([replace(each, low=best.low, high=best.high) for each in candidates])
        for each in candidates:
            columns.append(u := each.forward(x))
            slopes.append(np.mean(each.log_slope(u)))
    offsets, correlation = np.cumsum([0] + [len(each) for each in options]), np.corrcoef(columns)
    own = np.array(slopes) - np.log(np.std(columns, axis=1))

    def score(picks: np.ndarray) -> np.ndarray:
        matrices = correlation[picks[:, :, None], picks[:, None, :]] + _MIN_RESIDUAL**2 * np.eye(len(choices))
        return own[picks].sum(axis=1) - np.linalg.slogdet(matrices)[1] / 2

    # Coordinate ascent, from x itself and from each axis's own choice.
    own_choices = [each.index(choice.best) for each, choice in zip(options, choices, strict=True)]
    starts = offsets[:-1] + np.outer([0, 1], own_choices)
    for picks in starts:
        for axis in [*range(len(choices))] * 2:
            tries = np.tile(picks, (len(options[axis]), 1))
            tries[:, axis] = np.arange(offsets[axis], offsets[axis + 1])
            picks[:] = tries[score(tries).argmax()]
    return tuple(
        each[at] for each, at in zip(options, starts[score(starts).argmax()] - offsets[:-1], strict=True)
    )


def _fit_shear(rows: np.ndarray, axes: tuple[AxisTransform, ...], domain: Domain) -> Transform:
    """Replace axes by their residuals from a regression on those before, of which bounded ones come first."""
    u, found = Transform(axes).forward(rows), list(axes)
    deviations, correlation = u.std(axis=0), np.corrcoef(u.T)
    free = [axis for axis, name in enumerate(domain.conditions) if name != "periodic"]
    order = sorted(free, key=lambda axis: (not domain.conditions[axis], not axes[axis].has_edge))
    slopes = np.zeros_like(correlation)
    for rank, axis in enumerate(order[1:], 1):
        before = order[:rank]
        fit = np.linalg.lstsq(correlation[np.ix_(before, before)], correlation[before, axis])[0]
        residual = math.sqrt(max(1 - fit @ correlation[before, axis], 0))
        limit = _STRONG_RESIDUAL if axes[axis].has_edge else _MAX_RESIDUAL
        if not domain.conditions[axis] and _MIN_RESIDUAL < residual < limit:
            slopes[axis, before] = -fit * deviations[axis] / deviations[before]
            found[axis] = replace(axes[axis], low=-math.inf, high=math.inf)
    shear = Shear(tuple(map(tuple, slopes.tolist())), tuple(u.mean(axis=0).tolist()))
    return Transform(tuple(found), shear if slopes.any() else None)


def _score_rows(rows: np.ndarray, transform: Transform) -> np.ndarray:
    """The first rows' leave-one-out log densities, at the best multiple of the axes' deviations."""
    t, (count, dimensions) = transform.forward(rows), rows.shape
    deviations = t.std(axis=0)
    columns = ((t - t.mean(axis=0)) / deviations).T.astype(np.float32, order="C")
    squared: Any = sum(np.square(column[:_PROBES, None] - column) for column in columns)
    squared[squared == 0] = np.inf  # A row's copies are left out with it.
    # As on a line, a row with no neighbor gets a little of a wide density: here the normal one.
    floor = count**-1.5 * np.exp(-np.sum(columns[:, :_PROBES].astype(np.float64) ** 2, axis=0) / 2) + 1e-300
    variance, best = 2 * normal_reference(count, dimensions) ** 2, np.full(len(floor), -np.inf)
    for _ in range(_MAX_HALVINGS):
        sums = np.exp(np.maximum(squared * np.float32(-0.5 / variance), -_MAX_EXPONENT)).sum(axis=1)
        logs = np.log(sums / (count * np.float64(variance) ** (dimensions / 2)) + floor)
        if logs.sum() < best.sum():
            break
        variance, best = variance / 2, logs
    return best - np.log(deviations).sum() + transform.log_jacobian(split_columns(t[:_PROBES]))
