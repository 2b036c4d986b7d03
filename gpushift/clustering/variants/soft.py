"""Soft clustering by a random walk that the modes absorb (Chen, Genovese and Wasserman 2016)."""

from dataclasses import dataclass

from gpushift.backend.arrays import arange, cast, device, namespace, scatter, take_rows
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.model import ClusterModel
from gpushift.clustering.modes import GAUSSIAN, find_nearest, flat_equivalent
from gpushift.core.kernels import KERNELS
from gpushift.core.points import weights_or_ones
from gpushift.ops.mean_shift import ShiftParams, window_sums
from gpushift.ops.neighbors import nearest_neighbor, radius_nms
from gpushift.ops.spatial_index import (
    SpatialIndex,
    build_index,
    iter_distance_tiles,
    project_to_manifold,
    tile_shape,
)

# Up to the first number of points are the walk's states. More are merged until they are at most the second.
_MAX_EXACT_STATES, _MAX_STATES = 250, 1_000
_STATE_SPACING, _SPACING_GROWTH = 0.5, 1.3  # In widths of the Gaussian, at first and from round to round.
_MAX_MODES = 10_000  # The system of equations has a column for each.
_MAX_PAYLOAD_MODES = 32  # For more, window sums are slower than a matrix product.
_MIN_MASS = 1e-3  # In a window, below which the states beyond its reach may matter.
# A mode's weight as a fraction of its cluster's. With one point's weight, as in the paper, walks over large
# data would mix before they end, and all memberships would be equal.
_MODE_WEIGHT_FRACTION = 0.05
_LEAK = 1e-6  # The probability of a step straight to the nearest mode, which ends walks that are cut off.
_MAX_EXPONENT = 1e30  # Avoids overflow.
_MIN_LOG_PROBABILITY = -60.0  # Avoids denormal results, which are slow.
_TEMPORARY_TILES = 8  # A tile of distances is divided among about so many temporaries.


@dataclass(frozen=True)
class RandomWalk:
    """An absorbing Markov chain. A step goes to a state in proportion to its weight × Gaussian(distance)."""

    states: SpatialIndex  # Points that stand for the data, then the modes. Weights are logarithms.
    absorption: Array  # (points, modes): the probability that a walk from each point ends at each mode.
    payload_index: SpatialIndex | None  # The states with those as payload, where the modes are few.

    @classmethod
    def from_model(cls, model: ClusterModel) -> "RandomWalk":
        index, modes, xp = model.coreset, model.modes, namespace(model.modes)
        assert index is not None
        if modes.shape[0] > _MAX_MODES:
            raise ValueError(f"memberships take at most {_MAX_MODES:,} clusters, not {modes.shape[0]:,}")
        width = model.radius * flat_equivalent(KERNELS[model.kernel]) / flat_equivalent(GAUSSIAN)
        points = index.points
        weights = weights_or_ones(index.weights, index.points)
        spacing = _STATE_SPACING * width
        if index.inv_sq_factor is not None:
            weights, spacing = xp.ones_like(weights), spacing / float(xp.max(index.inv_sq_factor)) ** 0.5
        owners = model.labeler(points) + 1
        cluster_weights = sum_by_group(owners, modes.shape[0] + 1, weights)[1:]
        mode_weights = cluster_weights * _MODE_WEIGHT_FRACTION + xp.min(weights)
        points, weights = _merge_states(points, weights, spacing, index.curvature)
        places = xp.concat([points, modes])
        inv_sq_factor = xp.full_like(places[:, 0], width**-2)
        logs = xp.log(xp.concat([weights, mode_weights]))
        if index.inv_sq_factor is not None:
            own = take_rows(index.inv_sq_factor, nearest_neighbor(places, index)[0])
            inv_sq_factor, logs = inv_sq_factor * own, logs + model.space.dimensions / 2 * xp.log(own)
        states = build_index(
            places, logs, scale=width, curvature=index.curvature, inv_sq_factor=inv_sq_factor, n_queries=0
        )

        count, transitions = points.shape[0], (1 - _LEAK) * _transition_probabilities(points, states)
        closest = find_nearest(points, modes, width, index.curvature)[0]
        leaks = _LEAK * cast(closest[:, None] == arange(modes.shape[0], modes), transitions.dtype)
        # With Q the steps among points and R those to modes, the absorption probabilities are (I − Q)⁻¹ R.
        solved = xp.linalg.solve(_identity(points) - transitions[:, :count], transitions[:, count:] + leaks)
        absorption = xp.clip(solved, 0.0, None)
        if modes.shape[0] > _MAX_PAYLOAD_MODES:
            return cls(states, absorption, None)
        payload_index = build_index(
            places,
            xp.exp(logs - xp.max(logs)),
            scale=width,
            curvature=index.curvature,
            inv_sq_factor=inv_sq_factor,
            payload=xp.concat([absorption, _identity(modes)]),
        )
        return cls(states, absorption, payload_index)

    def __call__(self, coordinates: Array) -> Array:
        """The probabilities of absorption of a walk that starts with a step from each of these points."""
        xp = namespace(coordinates)
        if self.payload_index is None:
            memberships = self._step_to_every_state(coordinates)
        else:
            sums = window_sums(coordinates, self.payload_index, ShiftParams(GAUSSIAN, 1.0))
            far = xp.nonzero(sums[:, -1] < _MIN_MASS)[0]  # synchronize
            memberships = sums[:, coordinates.shape[1] : -1] * cast(sums[:, -1:] >= _MIN_MASS, sums.dtype)
            memberships = scatter(memberships, far, self._step_to_every_state(take_rows(coordinates, far)))
        return memberships / xp.sum(memberships, axis=1, keepdims=True)

    def _step_to_every_state(self, coordinates: Array) -> Array:
        count = self.absorption.shape[0]
        rows = tile_shape(coordinates, self.states, whole_rows=True)[0]
        parts = []
        for span in iter_slices(coordinates.shape[0], rows // _TEMPORARY_TILES + 1):
            transitions = _transition_probabilities(coordinates[span, :], self.states)
            parts.append(transitions[:, :count] @ self.absorption + transitions[:, count:])
        return namespace(coordinates).concat(parts)


def _merge_states(points: Array, weights: Array, spacing: float, curvature: int) -> tuple[Array, Array]:
    """The points if they are few, else the centroids of patches that are at least `spacing` apart."""
    max_states = _MAX_EXACT_STATES
    while points.shape[0] > max_states:
        kept, owners = radius_nms(points, spacing, curvature)
        sums, weights = (
            sum_by_group(owners, kept.shape[0], part) for part in (points * weights[:, None], weights)
        )
        points = project_to_manifold(sums / weights[:, None], curvature, take_rows(points, kept))
        spacing, max_states = _SPACING_GROWTH * spacing, _MAX_STATES
    return points, weights


def _identity(rows: Array) -> Array:
    return namespace(rows).eye(rows.shape[0], dtype=rows.dtype, device=device(rows))


def _transition_probabilities(queries: Array, states: SpatialIndex) -> Array:
    xp, ((_, logs),) = namespace(queries), iter_distance_tiles(queries, states, states.points.shape[0])
    assert states.inv_sq_factor is not None
    logs = xp.clip(logs, None, _MAX_EXPONENT / float(xp.max(states.inv_sq_factor)))  # synchronize
    logs *= -0.5 * states.inv_sq_factor
    logs += states.weights
    logs -= xp.max(logs, axis=1, keepdims=True)
    probabilities = xp.exp(xp.clip(logs, _MIN_LOG_PROBABILITY, None))
    probabilities /= xp.sum(probabilities, axis=1, keepdims=True)
    return probabilities
