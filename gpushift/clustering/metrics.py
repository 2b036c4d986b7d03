"""From the user's points to the coordinates in which mean shift runs, under each metric, and back."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from gpushift.backend.arrays import cast, detach, move_like, namespace, take_rows, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.core.bandwidth import Bandwidth, as_bandwidth
from gpushift.core.longitudes import ANGLE_SLACK
from gpushift.core.source import ArraySource, PointSource, add_all
from gpushift.core.values import as_positive
from gpushift.ops.spatial_index import MEDIAN_ROWS, approximate_median, squared_norms, take_evenly

Metric = Literal["euclidean", "cosine", "haversine", "poincare"]
_Source = TypeVar("_Source", bound=PointSource)

CURVATURES = {"euclidean": 0, "cosine": 1, "haversine": 1, "poincare": -1}
MAX_HYPERBOLIC = 100  # More than the distance between any two points that floats can place in the ball.
_MAX_OFFSET = 1e3  # In spreads. Nearer data keeps its digits, so ties at a window's edge fall as written.
_MAX_UNSCALED_SPREAD = 1e6  # Within this factor of 1, squared distances fit float32.
MAX_RADIUS = 1e100  # Within this factor of 1, its square fits float64.
_MAX_COORDINATE_POWER = 0.8  # Of the largest float, so that sums of no-data values stay finite.


@dataclass(frozen=True)
class MetricSpace:
    """Distances between coordinates are Euclidean, or chords of the unit sphere or hyperboloid."""

    metric: str
    dimensions: int
    origin: np.ndarray | None = None
    unit: float = 1.0  # A power of two that keeps squares within range.
    whitening: Bandwidth | None = None  # A per-axis or matrix bandwidth, which becomes the unit ball.

    @classmethod
    def around(cls, points: Array) -> "MetricSpace":
        """The Euclidean space for these points, of which it reads a few."""
        few = to_host(take_evenly(points, MEDIAN_ROWS)).astype(np.float64)  # synchronize
        origin = approximate_median(few)
        spreads = approximate_median(abs(few - origin))
        spread = spreads.max() or abs(few - origin).max() or 1.0
        is_moderate = 1 / _MAX_UNSCALED_SPREAD < spread < _MAX_UNSCALED_SPREAD
        unit = 1.0 if is_moderate else 2.0 ** math.floor(math.log2(spread))
        far = abs(origin) > _MAX_OFFSET * np.where(spreads > 0, spreads, spread)
        return cls("euclidean", points.shape[1], origin * far if far.any() else None, unit)

    @property
    def curvature(self) -> int:
        return CURVATURES[self.metric]

    def with_bandwidth(self, bandwidth: Any) -> tuple["MetricSpace", float]:
        """The space in which the user's bandwidth is a plain radius, and that radius."""
        if self.curvature and getattr(bandwidth, "ndim", isinstance(bandwidth, list | tuple)):
            raise ValueError(f"under the {self.metric} metric the bandwidth is one number, a distance")
        checked = as_bandwidth(detach(bandwidth), self.dimensions)
        if isinstance(checked.value, np.ndarray):
            return replace(self, unit=1.0, whitening=checked), 1.0
        if self.curvature > 0 and checked.value > math.pi:
            raise ValueError(
                f"under the {self.metric} metric the bandwidth is an angle in radians, at most π, "
                f"not {checked.value:g}"
                + (": divide kilometres by 6,371" if self.metric == "haversine" else "")
            )
        if self.curvature < 0:
            return self, 2 * math.sinh(as_positive(checked.value, "bandwidth", MAX_HYPERBOLIC) / 2)
        radius = 2 * math.sin(checked.value / 2) if self.curvature else checked.value / self.unit
        return self, min(max(radius, 1 / MAX_RADIUS), MAX_RADIUS)

    def bandwidth(self, radius: float) -> float:
        """The bandwidth that has this radius, where the space has no `whitening`."""
        if self.curvature:
            return 2 * (math.asin(min(radius / 2, 1)) if self.curvature > 0 else math.asinh(radius / 2))
        return radius * self.unit

    def check(self, source: ArraySource, name: str = "points") -> None:
        """Raise for the first finite point that is not in the space."""
        for span in source.small_spans() if self.curvature else ():
            self._check_chunk(source.points[span, :], name, source.first_row + span.start)

    def _check_chunk(self, points: Array, name: str, first_row: int) -> None:
        xp, points = namespace(points), cast(points, widest_float(points))
        if self.metric == "cosine":
            bad = xp.all(points == 0, axis=1)
            why = "has no direction under the cosine metric: drop or mask it"
        elif self.metric == "haversine":
            bad = (xp.abs(points[:, 0]) > math.pi / 2 + ANGLE_SLACK) | (
                xp.abs(points[:, 1]) > 2 * math.pi + ANGLE_SLACK
            )
            why = "is not (latitude, longitude) in radians: convert degrees with numpy.radians"
        else:
            bad, why = squared_norms(points) >= 1, "is not inside the Poincaré ball: its norm must be below 1"
        if bool(xp.any(bad)):  # synchronize
            row = int(np.argmax(to_host(bad)))
            values = np.array2string(to_host(points[row, :]), separator=", ", threshold=8)
            raise ValueError(f"row {first_row + row} of {name}, {values}, {why}")

    def embed_source(self, source: _Source) -> _Source:
        """The source with coordinates for its points."""
        return source.transform(self.embed, self.dimensions + (self.metric in ("haversine", "poincare")))

    def embed(self, points: Array) -> Array:
        """Coordinates in the widest float. The Poincaré ball maps to the hyperboloid."""
        xp, is_widened = namespace(points), points.dtype != widest_float(points)
        points = cast(points, widest_float(points))
        if self.metric == "cosine":
            if not is_widened:  # Squares then fit any scale.
                points = points / xp.max(xp.abs(points), axis=-1, keepdims=True)
            return points / xp.sqrt(squared_norms(points))[..., None]
        if self.metric == "haversine":
            latitude, longitude = points[..., 0], points[..., 1]
            ring = xp.cos(latitude)
            return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=-1)
        if self.metric == "poincare":
            squared = squared_norms(points)[..., None]
            return xp.concat([2 * points, 1 + squared], axis=-1) / (1 - squared)
        if self.origin is not None:
            points = points - move_like(self.origin, points)
        if self.whitening is not None:
            points = self.whitening.whiten(points)
        elif self.unit != 1:
            points = points / self.unit
        farthest = float(xp.finfo(points.dtype).max) ** _MAX_COORDINATE_POWER
        return xp.clip(points, -farthest, farthest)

    def restore(self, coordinates: Array) -> Array:
        """The inverse of `embed`. Directions come back as unit vectors."""
        xp = namespace(coordinates)
        if self.metric == "haversine":
            x, y, z = (coordinates[..., axis] for axis in range(3))
            return xp.stack([xp.atan2(z, xp.hypot(x, y)), xp.atan2(y, x)], axis=-1)
        if self.metric == "poincare":
            return coordinates[..., :-1] / (1 + coordinates[..., -1:])
        points = coordinates * self.unit if self.whitening is None else self.whitening.unwhiten(coordinates)
        return points if self.origin is None else points + move_like(self.origin, points)


def prepare_source(source: _Source, metric: str = "euclidean") -> tuple[_Source, MetricSpace]:
    """The points that have weight, and their space, after one pass. It raises for a point outside that."""
    if metric == "haversine" and source.dimensions != 2:
        raise ValueError(f"haversine points are (latitude, longitude), not {source.dimensions} columns")
    space = MetricSpace(metric, source.dimensions)
    rows = source.fold_parts(partial(_check_and_pick_rows, space, source.count), add_all)
    source.is_checked = True
    if not space.curvature:
        space = MetricSpace.around(np.concatenate(rows))
    return source.rescale_weights().drop_zero_weights(), space


def _check_and_pick_rows(space: MetricSpace, total_rows: int, part: ArraySource) -> list[np.ndarray]:
    """For `MetricSpace.around`, this part's share of the rows at even steps among those with weight."""
    part.check()
    space.check(part)
    if space.curvature:
        return []
    rows = None
    if part.weights is not None and part.may_have_zero_weights:
        rows = namespace(part.points).nonzero(part.weights > 0)[0]  # synchronize
    count = part.count if rows is None else rows.shape[0]
    step = -(-count * total_rows // (part.count * MEDIAN_ROWS))
    picks = slice(-part.first_row % step % count, None, step)
    return [
        to_host(part.points[picks, :] if rows is None else take_rows(part.points, rows[picks]))
    ]  # synchronize
