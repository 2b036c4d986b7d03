"""Labels and memberships of any point, from its nearest anchors."""

from dataclasses import dataclass
from typing import Self

from gpushift.backend.arrays import arange, cast, move_like, namespace, take_rows, widest_float
from gpushift.backend.libraries import Array
from gpushift.clustering.default.anchors import find_anchors
from gpushift.clustering.groups import sum_by_group
from gpushift.ops.inverted_file import MAX_NEIGHBORS, InvertedFile, build_inverted_file
from gpushift.storage.state import State


@dataclass(frozen=True)
class NeighborLabeler:
    """Gives a point the label of the nearest anchor."""

    anchors: InvertedFile
    anchor_labels: Array
    radii: Array  # Of each anchor's neighborhood.

    def __call__(self, coordinates: Array) -> Array:
        return take_rows(self.anchor_labels, find_anchors(coordinates, self.anchors)[0][:, 0])

    def without_unlabeled(self) -> "NeighborLabeler":
        rows = namespace(self.radii).nonzero(self.anchor_labels >= 0)[0]  # synchronize
        if rows.shape[0] == self.radii.shape[0]:
            return self
        index = build_inverted_file(take_rows(self.anchors.points, rows), self.anchors.curvature)
        return NeighborLabeler(index, take_rows(self.anchor_labels, rows), take_rows(self.radii, rows))

    def share_among_clusters(self, n_clusters: int, coordinates: Array) -> Array:
        """Each cluster's share of the nearest anchors, under a Gaussian of the first one's radius."""
        xp, count, wide = namespace(coordinates), coordinates.shape[0], widest_float(coordinates)
        nearest, squared = find_anchors(coordinates, self.anchors, min(MAX_NEIGHBORS, self.radii.shape[0]))
        radii = cast(take_rows(self.radii, nearest[:, 0]), wide)[:, None]
        votes = xp.exp(cast(squared[:, :1] - squared, wide) / radii / radii)
        labels = xp.reshape(take_rows(self.anchor_labels, xp.reshape(nearest, (-1,))), nearest.shape)
        places = xp.reshape(labels + n_clusters * arange(count, labels)[:, None], (-1,))
        shares = xp.reshape(votes / xp.sum(votes, axis=1, keepdims=True), (-1,))
        return xp.reshape(sum_by_group(places, count * n_clusters, shares), (count, n_clusters))

    def to_state(self) -> State:
        index = self.anchors
        return {
            "anchors": index.points,
            "centroids": index.centroids,
            "anchor_labels": self.anchor_labels,
            "radii": self.radii,
        }

    @classmethod
    def from_state(cls, state: State, curvature: int, like: Array) -> Self:
        points, centroids, labels, radii = (
            None if state[name] is None else move_like(state[name], like)
            for name in ("anchors", "centroids", "anchor_labels", "radii")
        )
        return cls(build_inverted_file(points, curvature, centroids), labels, radii)
