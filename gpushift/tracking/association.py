"""Which target takes which detection, and which targets start and end. All of it is on the host."""

from typing import Any, NamedTuple

import numpy as np

from gpushift.ops.track import TrackerParams
from gpushift.ops.track.config import LOST


class Association(NamedTuple):
    kept: np.ndarray  # Whether each target stays.
    taken: np.ndarray  # Each target's row of the detections, or -1.
    new: np.ndarray  # The rows that start targets.


def associate(
    motion: Any,
    candidates: np.ndarray,
    confidences: np.ndarray,
    params: TrackerParams,
    min_confidence: float,
    patience: int,
) -> Association:
    """Match confident detections first, then weak ones to targets in sight (ByteTrack: Zhang et al. 2022).

    `motion` has the targets' fields as the last frame left them, and `candidates` is from the op `compare`.
    """
    rows, distances, matches = np.moveaxis(candidates, -1, 0)
    rows, is_confident = rows.astype(np.int64), confidences >= np.float32(min_confidence)
    gains = np.where(rows >= 0, matches - params.distance_cost * distances + params.match_bonus, 0)
    is_weak, in_sight = ~np.append(is_confident, False)[rows], motion.score != LOST
    taken = _assign(rows, gains * ~is_weak)
    weak = _assign(rows, gains * (is_weak & (in_sight & (taken < 0))[:, None]))
    taken = np.maximum(taken, weak)
    is_confident[taken[taken >= 0]] = False
    second_boxes = rows[(distances < params.duplicate_distance) & in_sight[:, None]]
    is_confident[second_boxes] = False
    return Association((taken >= 0) | (motion.frames_unseen < patience), taken, np.flatnonzero(is_confident))


def _assign(rows: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """For each target one of its `rows`, or -1, with no row given twice and the greatest sum of `gains`."""
    count, allowed = len(rows), gains > 0
    best = np.where(allowed.any(axis=1), rows[np.arange(count), gains.argmax(axis=1)], -1)
    if np.bincount(best + 1)[1:].max(initial=0) <= 1:  # No two want the same, as in most frames.
        return best
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    # Each target has a column of its own for taking none. A weight of 0 would mean no edge, so all gain 1.
    spare = rows.max() + 1
    columns = np.column_stack([rows, spare + np.arange(count)])
    edges, weights = np.column_stack([allowed, np.ones(count, bool)]), 1 + np.pad(gains, [(0, 0), (0, 1)])
    graph = csr_array(
        (weights[edges], (np.nonzero(edges)[0].astype(np.int32), columns[edges].astype(np.int32)))
    )
    chosen = min_weight_full_bipartite_matching(graph, maximize=True)[1]
    return np.where(chosen < spare, chosen, -1)
