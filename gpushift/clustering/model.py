"""What a fit leaves: the modes, a coreset in place of the points, and the rule that labels any point."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, scatter, take_rows, to_host, widest_float
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import find_cells
from gpushift.clustering.default.labeler import NeighborLabeler
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.modes import order_by_weight, shift_in_rounds
from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.kernels import KERNELS
from gpushift.core.source import ArraySource
from gpushift.ops.cells import cell_keys
from gpushift.ops.mean_shift import ShiftParams
from gpushift.ops.neighbors import nearest_neighbor
from gpushift.ops.spatial_index import SpatialIndex, build_index
from gpushift.storage.state import State

_MAX_RANKED_ON_HOST = 1 << 14  # Numbers. Ties take a sort for each axis, which is many launches.
_MIN_LABELS_PER_CHUNK, _MAX_LABEL_CHUNKS = 1 << 17, 64  # Temporaries stay small beside the labels.


@dataclass(frozen=True)
class Labeler:
    """Gives a point the label of its cell's anchor, or else that of the anchor nearest to where it climbs."""

    anchors: SpatialIndex
    anchor_labels: Array
    keys: Array | None = None  # Each anchor's cell.
    cell_side: float = 0.0
    climb: ShiftParams | None = None  # None leaves a point where it is.

    def __call__(self, coordinates: Array) -> Array:
        if self.keys is None:
            return take_rows(self.anchor_labels, nearest_neighbor(coordinates, self.anchors)[0])
        xp, anchors = namespace(coordinates), find_cells(cell_keys(coordinates, self.cell_side), self.keys)
        unknown = xp.nonzero(anchors >= self.keys.shape[0])[0]  # synchronize
        if unknown.shape[0]:
            places = take_rows(coordinates, unknown)
            if self.climb is not None:
                ends, reached = shift_in_rounds(places, self.anchors, self.climb, exact=True)
                places = take_rows(ends.positions, reached)
            nearest = nearest_neighbor(places, self.anchors)[0]
            anchors = scatter(anchors, unknown, nearest - take_rows(anchors, unknown))
        return take_rows(self.anchor_labels, anchors)


class Persistence(NamedTuple):
    """How far modes stand above their saddles, in log density."""

    of_modes: Array
    of_merged: np.ndarray  # Of the modes that did not become clusters, falling.
    threshold: float


@dataclass(frozen=True)
class ClusterModel:
    """Its arrays hold coordinates of `space`, in the widest float."""

    space: MetricSpace
    radius: float  # The bandwidth in `space`.
    bandwidth: float | np.ndarray  # In the user's terms.
    kernel: str
    modes: Array
    coreset: SpatialIndex | None  # Only at a given bandwidth.
    labeler: Labeler | NeighborLabeler  # For the nearest mode, its anchors are all those that were found.
    n_iter: int
    unconverged: int
    persistence: Persistence | None = None  # Only without a given bandwidth.
    row_anchors: Array | None = (
        None  # Until `rank`, the anchor of each row that had weight, if the fit knows.
    )

    def label(self, source: ArraySource) -> Array:
        # Each chunk hashes the cells afresh, so it should have at least as many rows as there are cells.
        keys = self.labeler.keys if isinstance(self.labeler, Labeler) else None
        min_rows = 0 if keys is None else keys.shape[0]
        int64 = namespace(source.points).int64
        return self.space.embed_source(source).map_rows(self.labeler, (), int64, min_rows)

    def count_members(self, labels: Array, valid: Array | None, weights: Array | None) -> tuple[Array, Array]:
        """For each mode, the number of its valid points, and their weight."""
        xp, count, dtype = namespace(labels), self.modes.shape[0], self.modes.dtype
        sizes = masses = 0
        for span in split_labels(labels, count):
            counted = xp.ones_like(labels[span]) if valid is None else cast(valid[span], xp.int64)
            sizes = sizes + sum_by_group(labels[span], count, counted)
            if weights is not None:
                masses = masses + sum_by_group(labels[span], count, cast(weights[span], dtype))
        return sizes, cast(sizes, dtype) if weights is None else masses

    def rank(self, sizes: Array, masses: Array, min_size: int) -> tuple["ClusterModel", Array, Array]:
        """Number the modes from the heaviest, without those of too few points.

        Returns the new model, its sizes, and the new label of each old one, which is −1 for those dropped.
        """
        xp = namespace(sizes)
        if math.prod(self.modes.shape) <= _MAX_RANKED_ON_HOST:
            host = to_host(xp.concat([self.modes, masses[:, None]], axis=1))  # synchronize
            order = move_like(order_by_weight(host[:, :-1], host[:, -1], self.radius), sizes)
        else:
            order = order_by_weight(self.modes, masses, self.radius)
        is_kept = take_rows(sizes, order) >= max(min_size, 1)
        numbers = xp.where(is_kept, xp.cumulative_sum(cast(is_kept, xp.int64)) - 1, xp.full_like(order, -1))
        new_labels, kept = take_rows(numbers, xp.argsort(order)), order[is_kept]  # synchronize
        labeler = replace(self.labeler, anchor_labels=take_rows(new_labels, self.labeler.anchor_labels))
        persistence = self.persistence
        persistence = persistence and persistence._replace(of_modes=take_rows(persistence.of_modes, kept))
        model = replace(
            self,
            modes=take_rows(self.modes, kept),
            labeler=labeler,
            persistence=persistence,
            row_anchors=None,
        )
        return model, take_rows(sizes, kept), new_labels

    def to_state(self) -> State:
        space, labeler = self.space, self.labeler
        state = {
            "metric": space.metric,
            "dimensions": space.dimensions,
            "origin": space.origin,
            "unit": space.unit,
            "whitening": space.whitening and space.whitening.value,
            "radius": self.radius,
            "bandwidth": self.bandwidth,
            "kernel": self.kernel,
            "modes": self.modes,
            "n_iter": self.n_iter,
            "unconverged": self.unconverged,
            "persistence": self.persistence and self.persistence._asdict(),
        }
        if isinstance(labeler, NeighborLabeler):
            return state | labeler.to_state()
        coreset = self.coreset
        assert coreset is not None
        return state | {
            "points": coreset.points,
            "weights": coreset.weights,
            "inv_sq_factors": coreset.inv_sq_factor,
            "float32_distances": coreset.lifted is not None
            and coreset.lifted.keys.dtype != coreset.points.dtype,
            "anchors": None if labeler.anchors is coreset else labeler.anchors.points,
            "anchor_labels": labeler.anchor_labels,
            "cell_keys": labeler.keys,
            "cell_side": labeler.cell_side,
            "climb": labeler.climb and [labeler.climb.tolerance, labeler.climb.max_steps],
        }

    @classmethod
    def from_state(cls, state: State, like: Array) -> "ClusterModel":
        """With its arrays where `like` is, and its indexes built for that device."""
        whitening = (
            None if state["whitening"] is None else as_bandwidth(state["whitening"], state["dimensions"])
        )
        space = MetricSpace(state["metric"], state["dimensions"], state["origin"], state["unit"], whitening)
        labeler: Labeler | NeighborLabeler
        if state["persistence"] is None:
            persistence, (coreset, labeler) = None, _restore_coreset(state, space.curvature, like)
        else:
            coreset, labeler = None, NeighborLabeler.from_state(state, space.curvature, like)
            persistence = Persistence(**state["persistence"])
            persistence = persistence._replace(of_modes=move_like(persistence.of_modes, like))
        modes = cast(move_like(state["modes"], like), widest_float(like))
        chosen, counts = (
            (state["radius"], state["bandwidth"], state["kernel"]),
            (state["n_iter"], state["unconverged"]),
        )
        return cls(space, *chosen, modes, coreset, labeler, *counts, persistence)


def _restore_coreset(state: State, curvature: int, like: Array) -> tuple[SpatialIndex, Labeler]:
    def place(name: str, dtype: object = widest_float(like)) -> Array:
        return None if state[name] is None else cast(move_like(state[name], like), dtype)

    radius, int64 = state["radius"], namespace(like).int64
    anchors = coreset = build_index(
        place("points"),
        place("weights"),
        scale=radius if state["inv_sq_factors"] is None else None,
        curvature=curvature,
        inv_sq_factor=place("inv_sq_factors"),
        approximate=state["float32_distances"],
    )
    if state["anchors"] is not None:
        anchors = build_index(place("anchors"), scale=radius, curvature=curvature)
    climb = state["climb"] and ShiftParams(KERNELS[state["kernel"]], radius, *state["climb"])
    cells = place("cell_keys", int64), state["cell_side"]
    return coreset, Labeler(anchors, place("anchor_labels", int64), *cells, climb)


def split_labels(labels: Array, n_modes: int) -> list[slice]:
    count = labels.shape[0]
    return list(
        iter_slices(
            count, max(chunk_size(_MIN_LABELS_PER_CHUNK, labels), n_modes, count // _MAX_LABEL_CHUNKS)
        )
    )
