"""Labels and memberships of any point, from its nearest anchors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpushift.backend.arrays import arange, cast, move_like, namespace, take_rows, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.clustering.default.anchors import find_anchors, find_nearest_anchor
from gpushift.clustering.groups import sum_by_group
from gpushift.ops.inverted_file import MAX_NEIGHBORS, InvertedFile, build_inverted_file
from gpushift.storage.state import State

_MAX_VOTERS_PER_CLUSTER = 400  # With more, neighborhoods shrink and memberships become all or nothing.
_MAX_WIDTH_RANK, _VOTERS_PER_RANK = 8, 4  # The mean distance to so many voters, or fewer in small clusters.


@dataclass(frozen=True)
class NeighborLabeler:
    """Gives a point the label of the nearest anchor."""

    anchors: InvertedFile
    anchor_labels: Array

    def __call__(self, coordinates: Array) -> Array:
        return take_rows(self.anchor_labels, find_nearest_anchor(self.anchors, coordinates))

    def to_state(self) -> State:
        index = self.anchors
        return {
            "anchors": index.points,
            "centroids": index.centroids,
            "anchor_labels": self.anchor_labels,
        }

    @classmethod
    def from_state(cls, state: State, curvature: int, like: Array) -> Self:
        points, centroids, labels = (
            None if state[name] is None else move_like(state[name], like)
            for name in ("anchors", "centroids", "anchor_labels")
        )
        return cls(build_inverted_file(points, curvature, centroids), labels)


@dataclass(frozen=True)
class NeighborVote:
    """Memberships: each cluster's share of the nearest voters, under a Gaussian as wide as they are near."""

    voters: InvertedFile
    labels: Array
    log_weights: Array  # Of the number of anchors that each stands for.
    n_clusters: int

    @classmethod
    def from_labeler(cls, labeler: NeighborLabeler, n_clusters: int) -> Self:
        points, labels = labeler.anchors.points, to_host(labeler.anchor_labels)  # synchronize
        order = np.argsort(labels, kind="stable")
        ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        rows = np.sort(order[(ranks < _MAX_VOTERS_PER_CLUSTER) & (labels[order] >= 0)])
        weights = np.maximum(np.bincount(labels + 1)[labels[rows] + 1] / _MAX_VOTERS_PER_CLUSTER, 1)
        voters = build_inverted_file(take_rows(points, move_like(rows, points)), labeler.anchors.curvature)
        return cls(voters, move_like(labels[rows], points), move_like(np.log(weights), points), n_clusters)

    def __call__(self, coordinates: Array) -> Array:
        xp, count, voters = namespace(coordinates), coordinates.shape[0], self.labels.shape[0]
        nearest, squared = find_anchors(coordinates, self.voters, min(MAX_NEIGHBORS, voters))
        rank = min(max(voters // (_VOTERS_PER_RANK * self.n_clusters), 2), _MAX_WIDTH_RANK, voters)
        squared, shape = cast(squared, widest_float(coordinates)), nearest.shape
        sq_widths = xp.mean(xp.sqrt(squared[:, :rank]), axis=1, keepdims=True) ** 2
        sq_widths = xp.clip(sq_widths, float(xp.finfo(squared.dtype).smallest_normal), None)
        labels, log_weights = (
            xp.reshape(take_rows(part, xp.reshape(nearest, (-1,))), shape)
            for part in (self.labels, self.log_weights)
        )
        votes = xp.exp((squared[:, :1] - squared) / sq_widths + log_weights)
        places = xp.reshape(labels + self.n_clusters * arange(count, labels)[:, None], (-1,))
        shares = xp.reshape(votes / xp.sum(votes, axis=1, keepdims=True), (-1,))
        return xp.reshape(sum_by_group(places, count * self.n_clusters, shares), (count, self.n_clusters))
