"""The user's bounds and boundary conditions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal, get_args

import numpy as np

from gpushift.backend.arrays import cast, namespace, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.core.values import as_choice, as_number, per_axis

Box = tuple[np.ndarray, np.ndarray]  # The low and the high corner.
BoundaryCondition = Literal["reflect", "periodic"]
BoundaryLike = BoundaryCondition | Sequence[BoundaryCondition | None] | None
# One (low, high) for all axes, or one for each. None is an end, or an axis, that is fitted to the data.
BoundsLike = Sequence[float | None] | Sequence[Sequence[float | None] | None] | Array | None

_CONDITIONS = get_args(BoundaryCondition)


@dataclass(frozen=True)
class Domain:
    """On an axis with a condition, each finite bound is a boundary. Infinite ones are fitted to the data."""

    low: np.ndarray
    high: np.ndarray
    conditions: tuple[str | None, ...]

    @classmethod
    @cache
    def unbounded(cls, dimensions: int) -> "Domain":
        return cls(np.full(dimensions, -np.inf), np.full(dimensions, np.inf), (None,) * dimensions)

    @property
    def has_boundary(self) -> bool:
        return any(self.conditions)

    @cached_property
    def is_bounded(self) -> bool:
        return all(np.isfinite(self.high - self.low))

    def boundaries(self, axis: int) -> tuple[float, float]:
        """The two boundaries of an axis, infinite where it has none."""
        if not self.conditions[axis]:
            return -math.inf, math.inf
        return float(self.low[axis]), float(self.high[axis])

    @cached_property
    def support(self) -> "Domain":
        """Where the density can be above 0: the domain without the bounds that are no boundaries."""
        low, high = np.array([self.boundaries(axis) for axis in range(len(self.low))]).T
        return replace(self, low=low, high=high)

    def fit_around(self, first: np.ndarray, last: np.ndarray, margin: np.ndarray) -> Box:
        """The bounds, with each infinite one replaced by an end of the data and a margin."""
        low, high = np.minimum(first, self.high) - margin, np.maximum(last, self.low) + margin
        return finite_or(self.low, low), finite_or(self.high, high)

    def marginal(self, axes: list[int]) -> "Domain":
        return Domain(self.low[axes], self.high[axes], tuple(self.conditions[axis] for axis in axes))

    def map_inside(self, points: Array, conditions: tuple[str, ...] = _CONDITIONS) -> Array:
        """Mirror or wrap the points that lie beyond a boundary, on the axes with one of these conditions."""
        if not set(conditions) & set(self.conditions):
            return points
        xp, columns = namespace(points), []
        for axis, condition in enumerate(self.conditions):
            x, (low, high) = cast(points[:, axis], widest_float(points)), self.boundaries(axis)
            if condition in conditions and math.isfinite(span := high - low):
                phase = xp.remainder(x - low, span if condition == "periodic" else 2 * span)
                x = xp.where((x >= low) & (x <= high), x, low + xp.minimum(phase, 2 * span - phase))
            elif condition in conditions and math.isfinite(low):
                x = xp.maximum(x, 2 * low - x)
            elif condition in conditions and math.isfinite(high):
                x = xp.minimum(x, 2 * high - x)
            columns.append(x)
        return xp.stack(columns, axis=1)

    def images(self, reach: np.ndarray) -> list[list[tuple[float, float]]]:
        """The method of images: for each axis, the (sign, shift) of every copy of the data within reach."""
        found = []
        for axis, condition in enumerate(self.conditions):
            low, high = self.boundaries(axis)
            if not math.isfinite(span := high - low):
                found.append([(1.0, 0.0)] + [(-1.0, 2 * end) for end in (low, high) if math.isfinite(end)])
                continue
            farthest = math.ceil(reach[axis] / span)
            turns = itertools.chain(range(farthest + 1), range(-farthest, 0))
            mirrored = condition == "reflect"
            found.append(
                [(-1.0, low + high + k * span) if mirrored and k % 2 else (1.0, k * span) for k in turns]
            )
        return found


def finite_or(ends: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(ends), ends, others)


def as_domain(bounds: BoundsLike, boundary: Any, dimensions: int) -> Domain:
    if bounds is None and boundary is None:
        return Domain.unbounded(dimensions)
    conditions = tuple(
        None if name is None else as_choice(name, "boundary", _CONDITIONS)
        for name in per_axis(boundary, "boundary", dimensions)
    )
    low, high = np.array([_as_interval(pair) for pair in _as_pairs(bounds, dimensions)]).T
    for axis, name in enumerate(conditions):
        if name == "periodic" and not np.isfinite(high[axis] - low[axis]):
            raise ValueError(f"axis {axis} is periodic, so bounds must give its period, such as (0, 360)")
    return Domain(low, high, conditions)


def _as_pairs(bounds: Any, dimensions: int) -> list[Any]:
    if hasattr(bounds, "device"):
        bounds = to_host(bounds).tolist()  # synchronize
    if bounds is None or not hasattr(bounds, "__len__"):
        return [bounds] * dimensions
    one_pair = len(bounds) == 2 and not any(
        isinstance(end, list | tuple) or getattr(end, "ndim", 0) for end in bounds
    )
    return [bounds] * dimensions if one_pair else per_axis(list(bounds), "bounds", dimensions)


def _as_interval(pair: Any) -> tuple[float, float]:
    if pair is None:
        return -math.inf, math.inf
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"bounds must be one (low, high) for each axis, but it has {pair!r}")
    low, high = (
        far if end is None or end == far else as_number(end, "each bound")
        for end, far in zip(pair, (-math.inf, math.inf), strict=True)
    )
    if low >= high:
        raise ValueError(f"bounds must have low below high, not ({low}, {high})")
    return low, high
