"""What a fit leaves: the modes, a coreset in place of the points, and the rule that labels any point."""

from dataclasses import dataclass, replace

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, scatter, take_rows, widest_float
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import find_cells
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.modes import order_by_weight
from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.source import ArraySource
from gpushift.ops.cells import cell_keys
from gpushift.ops.neighbors import nearest_neighbor
from gpushift.ops.spatial_index import SpatialIndex, build_index
from gpushift.storage.state import State

_MIN_LABELS_PER_CHUNK, _MAX_LABEL_CHUNKS = 1 << 17, 64  # Temporaries stay small beside the labels.


@dataclass(frozen=True)
class Labeler:
    """Gives a point the label of its cell's anchor, or else that of the nearest anchor."""

    anchors: SpatialIndex
    anchor_labels: Array
    keys: Array | None = None  # Each anchor's cell.
    cell_side: float = 0.0

    def __call__(self, coordinates: Array) -> Array:
        if self.keys is None:
            return take_rows(self.anchor_labels, nearest_neighbor(coordinates, self.anchors)[0])
        xp, anchors = namespace(coordinates), find_cells(cell_keys(coordinates, self.cell_side), self.keys)
        unknown = xp.nonzero(anchors >= self.keys.shape[0])[0]  # synchronize
        if unknown.shape[0]:
            nearest = nearest_neighbor(take_rows(coordinates, unknown), self.anchors)[0]
            anchors = scatter(anchors, unknown, nearest - take_rows(anchors, unknown))
        return take_rows(self.anchor_labels, anchors)


@dataclass(frozen=True)
class ClusterModel:
    """Its arrays hold coordinates of `space`, in the widest float."""

    space: MetricSpace
    radius: float  # The bandwidth in `space`.
    bandwidth: float | np.ndarray  # In the user's terms.
    kernel: str
    modes: Array
    coreset: SpatialIndex
    labeler: Labeler  # Its anchors are the coreset, or for the nearest mode all those that were found.
    n_iter: int
    unconverged: int

    def label(self, source: ArraySource) -> Array:
        # Each chunk hashes the cells afresh, so it should have at least as many rows as there are cells.
        min_rows = 0 if self.labeler.keys is None else self.labeler.keys.shape[0]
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
        xp, order = namespace(sizes), order_by_weight(self.modes, masses, self.radius)
        is_kept = take_rows(sizes, order) >= max(min_size, 1)
        numbers = xp.where(is_kept, xp.cumulative_sum(cast(is_kept, xp.int64)) - 1, xp.full_like(order, -1))
        new_labels, kept = take_rows(numbers, xp.argsort(order)), order[is_kept]  # synchronize
        labeler = replace(self.labeler, anchor_labels=take_rows(new_labels, self.labeler.anchor_labels))
        model = replace(self, modes=take_rows(self.modes, kept), labeler=labeler)
        return model, take_rows(sizes, kept), new_labels

    def to_state(self) -> State:
        space, coreset, labeler = self.space, self.coreset, self.labeler
        return {
            "metric": space.metric,
            "dimensions": space.dimensions,
            "origin": space.origin,
            "unit": space.unit,
            "radius": self.radius,
            "bandwidth": self.bandwidth,
            "kernel": self.kernel,
            "modes": self.modes,
            "points": coreset.points,
            "weights": coreset.weights,
            "inv_sq_factors": coreset.inv_sq_factor,
            "float32_distances": coreset.lifted is not None
            and coreset.lifted.keys.dtype != coreset.points.dtype,
            "anchors": None if labeler.anchors is coreset else labeler.anchors.points,
            "anchor_labels": labeler.anchor_labels,
            "cell_keys": labeler.keys,
            "cell_side": labeler.cell_side,
            "n_iter": self.n_iter,
            "unconverged": self.unconverged,
        }

    @classmethod
    def from_state(cls, state: State, like: Array) -> "ClusterModel":
        """With its arrays where `like` is, and its indexes built for that device."""

        def place(name: str, dtype: object = widest_float(like)) -> Array:
            return None if state[name] is None else cast(move_like(state[name], like), dtype)

        bandwidth, radius, int64 = state["bandwidth"], state["radius"], namespace(like).int64
        whitening = (
            as_bandwidth(bandwidth, state["dimensions"]) if isinstance(bandwidth, np.ndarray) else None
        )
        space = MetricSpace(state["metric"], state["dimensions"], state["origin"], state["unit"], whitening)
        anchors = coreset = build_index(
            place("points"),
            place("weights"),
            scale=radius if state["inv_sq_factors"] is None else None,
            curvature=space.curvature,
            inv_sq_factor=place("inv_sq_factors"),
            approximate=state["float32_distances"],
        )
        if state["anchors"] is not None:
            anchors = build_index(place("anchors"), scale=radius, curvature=space.curvature)
        labeler = Labeler(
            anchors, place("anchor_labels", int64), place("cell_keys", int64), state["cell_side"]
        )
        counts = state["n_iter"], state["unconverged"]
        return cls(space, radius, bandwidth, state["kernel"], place("modes"), coreset, labeler, *counts)


def split_labels(labels: Array, n_modes: int) -> list[slice]:
    count = labels.shape[0]
    return list(iter_slices(count, max(_MIN_LABELS_PER_CHUNK, n_modes, count // _MAX_LABEL_CHUNKS)))
