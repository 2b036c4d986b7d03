"""Soft clustering by a random walk that the modes absorb (Chen, Genovese and Wasserman 2016)."""

from dataclasses import dataclass
from typing import Any

from gpushift.backend.arrays import arange, cast, device, namespace, scatter, take_rows
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.clustering.fit import Model
from gpushift.clustering.groups import totals, weights_or_ones
from gpushift.clustering.modes import GAUSSIAN, flat_equivalent, nearest_of
from gpushift.core.kernels import KERNELS
from gpushift.ops.mean_shift import ShiftParams, window_sums
from gpushift.ops.neighbors import nearest_neighbor, radius_nms
from gpushift.ops.spatial_index import (
    SpatialIndex,
    build_index,
    iter_distance_tiles,
    project_to_manifold,
    tile_shape,
)

_FEW_STATES, _MAX_STATES = 250, 1_000
_SPACING = 0.5
_MAX_MODES = 10_000
_MAX_CARRIED = 32
_MIN_MASS = 1e-3  # In a window, below which the states beyond its reach may matter.
# A mode that counted as one point would, among many, let every walk forget where it began.
_MODE_SHARE = 0.05
_LEAK = 1e-6  # The chance a step of going straight to the nearest mode, which frees walks that are cut off.


@dataclass(frozen=True)
class Walk:
    """Steps go to a state in proportion to its weight and a Gaussian of its distance."""

    states: SpatialIndex  # Points that stand for the data, then the modes. Weights are logarithms.
    ends: Array  # (points, modes): the chance that a walk from each point ends at each mode.
    carrier: SpatialIndex | None  # The states with those chances as payload, where the modes are few.

    @classmethod
    def over(cls, model: Model) -> "Walk":
        cloud, modes, xp = model.summary, model.modes, namespace(model.modes)
        if modes.shape[0] > _MAX_MODES:
            raise ValueError(f"memberships take at most {_MAX_MODES:,} clusters, not {modes.shape[0]:,}")
        width = model.radius * flat_equivalent(KERNELS[model.kernel]) / flat_equivalent(GAUSSIAN)
        points, weights, spacing = (
            cloud.points,
            weights_or_ones(cloud.weights, cloud.points),
            _SPACING * width,
        )
        if cloud.inv_sq_factor is not None:
            weights, spacing = xp.ones_like(weights), spacing / float(xp.max(cloud.inv_sq_factor)) ** 0.5
        owners = model.labeller(points) + 1
        shares = totals(owners, modes.shape[0] + 1, weights)[1:] * _MODE_SHARE + xp.min(weights)
        points, weights = _states(points, weights, spacing, cloud.curvature)
        places = xp.concat([points, modes])
        inv_sq_factor = xp.full_like(places[:, 0], width**-2)
        logs = xp.log(xp.concat([weights, shares]))
        if cloud.inv_sq_factor is not None:
            own = take_rows(cloud.inv_sq_factor, nearest_neighbor(places, cloud)[0])
            inv_sq_factor, logs = inv_sq_factor * own, logs + model.space.dimensions / 2 * xp.log(own)
        states = build_index(
            places, logs, scale=width, curvature=cloud.curvature, inv_sq_factor=inv_sq_factor, n_queries=0
        )

        count, steps = points.shape[0], (1 - _LEAK) * _step_chances(points, states)
        closest = nearest_of(points, modes, width, cloud.curvature)[0]
        leaks = _LEAK * cast(closest[:, None] == arange(modes.shape[0], modes), steps.dtype)
        ends = xp.clip(
            xp.linalg.solve(_identity(points) - steps[:, :count], steps[:, count:] + leaks), 0.0, None
        )
        if modes.shape[0] > _MAX_CARRIED:
            return cls(states, ends, None)
        payload = xp.concat([ends, _identity(modes)])
        options: dict[str, Any] = {
            "curvature": cloud.curvature,
            "inv_sq_factor": inv_sq_factor,
            "payload": payload,
        }
        return cls(states, ends, build_index(places, xp.exp(logs - xp.max(logs)), scale=width, **options))

    def __call__(self, coordinates: Array) -> Array:
        xp = namespace(coordinates)
        if self.carrier is None:
            shares = self._from_every_state(coordinates)
        else:
            sums = window_sums(coordinates, self.carrier, ShiftParams(GAUSSIAN, 1.0))
            far = xp.nonzero(sums[:, -1] < _MIN_MASS)[0]  # synchronize
            shares = sums[:, coordinates.shape[1] : -1] * cast(sums[:, -1:] >= _MIN_MASS, sums.dtype)
            shares = scatter(shares, far, self._from_every_state(take_rows(coordinates, far)))
        return shares / xp.sum(shares, axis=1, keepdims=True)

    def _from_every_state(self, coordinates: Array) -> Array:
        count, rows, parts = self.ends.shape[0], tile_shape(coordinates, self.states, whole_rows=True)[0], []
        for span in iter_slices(coordinates.shape[0], rows // 8 + 1):
            steps = _step_chances(coordinates[span, :], self.states)
            parts.append(steps[:, :count] @ self.ends + steps[:, count:])
        return namespace(coordinates).concat(parts)


def _states(points: Array, weights: Array, spacing: float, curvature: int) -> tuple[Array, Array]:
    """The points if they are few, else the centroids of patches that are at least `spacing` apart."""
    most = _FEW_STATES
    while points.shape[0] > most:
        kept, owners = radius_nms(points, spacing, curvature)
        sums, weights = (totals(owners, kept.shape[0], part) for part in (points * weights[:, None], weights))
        points = project_to_manifold(sums / weights[:, None], curvature, take_rows(points, kept))
        spacing, most = 1.3 * spacing, _MAX_STATES
    return points, weights


def _identity(rows: Array) -> Array:
    return namespace(rows).eye(rows.shape[0], dtype=rows.dtype, device=device(rows))


def _step_chances(queries: Array, states: SpatialIndex) -> Array:
    xp, ((_, logs),) = namespace(queries), iter_distance_tiles(queries, states, states.points.shape[0])
    assert states.inv_sq_factor is not None
    logs = xp.clip(logs, None, 1e30 / float(xp.max(states.inv_sq_factor)))  # synchronize
    logs *= -0.5 * states.inv_sq_factor
    logs += states.weights
    logs -= xp.max(logs, axis=1, keepdims=True)
    chances = xp.exp(xp.clip(logs, -60.0, None))  # Denormal results are slow.
    chances /= xp.sum(chances, axis=1, keepdims=True)
    return chances
