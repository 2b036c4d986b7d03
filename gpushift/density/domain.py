"""The user's bounds and boundaries: where the density may live, and what happens at the walls."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, namespace, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.core.values import as_choice, as_number, per_axis


@dataclass(frozen=True)
class Domain:
    """On an axis with a boundary, each finite bound is a wall. Infinite bounds are chosen from the data."""

    low: np.ndarray
    high: np.ndarray
    boundaries: tuple[str | None, ...]

    @classmethod
    @cache
    def open(cls, dimensions: int) -> "Domain":
        return cls(np.full(dimensions, -np.inf), np.full(dimensions, np.inf), (None,) * dimensions)

    @property
    def has_walls(self) -> bool:
        return any(self.boundaries)

    @cached_property
    def is_bounded(self) -> bool:
        return all(np.isfinite(self.high - self.low))

    def walls(self, axis: int) -> tuple[float, float]:
        """The walls of an axis, infinite where it has none."""
        return (
            (float(self.low[axis]), float(self.high[axis]))
            if self.boundaries[axis]
            else (-math.inf, math.inf)
        )

    @cached_property
    def walls_only(self) -> "Domain":
        low, high = np.array([self.walls(axis) for axis in range(len(self.low))]).T
        return replace(self, low=low, high=high)

    def fitted(self, least: np.ndarray, most: np.ndarray, room: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, with each open end put some room beyond the data's."""
        low, high = np.minimum(least, self.high) - room, np.maximum(most, self.low) + room
        return finite_or(self.low, low), finite_or(self.high, high)

    def along(self, axes: list[int]) -> "Domain":
        return Domain(self.low[axes], self.high[axes], tuple(self.boundaries[axis] for axis in axes))

    def folded(self, points: Array, boundaries: tuple[str, ...] = ("reflect", "periodic")) -> Array:
        """The points, with those beyond a wall mirrored or wrapped back inside."""
        if not set(boundaries) & set(self.boundaries):
            return points
        xp, columns = namespace(points), []
        for axis, boundary in enumerate(self.boundaries):
            x, (low, high) = cast(points[:, axis], widest_float(points)), self.walls(axis)
            if boundary in boundaries and math.isfinite(span := high - low):
                phase = xp.remainder(x - low, span if boundary == "periodic" else 2 * span)
                x = xp.where((x >= low) & (x <= high), x, low + xp.minimum(phase, 2 * span - phase))
            elif boundary in boundaries and math.isfinite(low):
                x = xp.maximum(x, 2 * low - x)
            elif boundary in boundaries and math.isfinite(high):
                x = xp.minimum(x, 2 * high - x)
            columns.append(x)
        return xp.stack(columns, axis=1)

    def images(self, reach: np.ndarray) -> list[list[tuple[float, float]]]:
        """For each axis, the (sign, shift) of every copy of the data that can come within reach."""
        found = []
        for axis, boundary in enumerate(self.boundaries):
            low, high = self.walls(axis)
            if not math.isfinite(span := high - low):
                found.append([(1.0, 0.0)] + [(-1.0, 2 * wall) for wall in (low, high) if math.isfinite(wall)])
                continue
            most = math.ceil(reach[axis] / span)
            turns = itertools.chain(range(most + 1), range(-most, 0))
            mirrored = boundary == "reflect"
            found.append(
                [(-1.0, low + high + k * span) if mirrored and k % 2 else (1.0, k * span) for k in turns]
            )
        return found


def finite_or(ends: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(ends), ends, others)


def as_domain(bounds: Any, boundary: Any, dimensions: int) -> Domain:
    if bounds is None and boundary is None:
        return Domain.open(dimensions)
    boundaries = tuple(
        None if name is None else as_choice(name, "boundary", ("reflect", "periodic"))
        for name in per_axis(boundary, "boundary", dimensions)
    )
    low, high = np.array([_as_interval(pair) for pair in _pairs(bounds, dimensions)]).T
    for axis, name in enumerate(boundaries):
        if name == "periodic" and not np.isfinite(high[axis] - low[axis]):
            raise ValueError(f"axis {axis} is periodic, so bounds must give its period, such as (0, 360)")
    return Domain(low, high, boundaries)


def _pairs(bounds: Any, dimensions: int) -> list[Any]:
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
