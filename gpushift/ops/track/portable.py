"""The tracker on the array API: a batch of targets at a time, with the decisions made on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpushift.backend.arrays import move_like, namespace, to_host
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.track import policy
from gpushift.ops.track.config import (
    CANDIDATES,
    FIRST_RATE,
    FIRST_STEPS,
    LOST,
    MATCHED,
    MAX_DISTANCE,
    MOTION,
    SEARCH,
    TABLES,
    TrackerParams,
    TrackerState,
)
from gpushift.ops.track.portable_response import TargetBatch, WindowResponse
from gpushift.ops.track.portable_search import NeighborIndex, find_peaks, scan
from gpushift.ops.track.portable_update import (
    compute_descent,
    recall,
    remember,
    try_sizes,
    update_color_model,
)
from gpushift.ops.track.records import read_records, record_length, split_fields, write_records

_TARGETS_PER_BATCH = 32


def start(pixels: Array, state: TrackerState, tables: Array, params: TrackerParams) -> TrackerState:
    """Learn new targets from a (height, width, 1 or 3) frame, into a state whose model is 0."""
    for batch in _iter_batches(pixels, state, tables, params):
        _start(batch)
    return state


def compare(
    pixels: Array, state: TrackerState, tables: Array, params: TrackerParams, detections: Array
) -> Array:
    """Compare each target with the nearest of the (m, 5) float32 detections, and change nothing.

    Gives (n, CANDIDATES, 3), nearest first: a detection's row, its distance and its match, or else -1,
    MAX_DISTANCE and 0. Any numbers are safe as detections, so that they can be checked afterwards.
    """
    neighbors, boxes = NeighborIndex(to_host(state.motion), params), to_host(detections)  # synchronize
    found = np.full((len(neighbors.rows), CANDIDATES, 3), (-1, MAX_DISTANCE, 0), np.float32)
    for batch in _iter_batches(pixels, state, tables, params):
        _compare(batch, neighbors, boxes, found[batch.rows])
    return move_like(found, pixels)


def advance(
    pixels: Array, state: TrackerState, tables: Array, params: TrackerParams, assigned: Array | None = None
) -> tuple[TrackerState, Array, Array, Array]:
    """Update the state in place. Gives it, and new arrays of the boxes, the scores and who is lost.

    `assigned` is (n, 5) float32, if a detector ran: each target's detection, and MATCHED or MISSED.
    """
    xp, motion = namespace(pixels), split_fields(state.motion, MOTION)
    neighbors, scores = (
        NeighborIndex(to_host(state.motion), params),
        xp.zeros_like(motion.score),
    )  # synchronize
    given = np.zeros((len(neighbors.rows), 5)) if assigned is None else to_host(assigned)  # synchronize
    for batch in _iter_batches(pixels, state, tables, params):
        motions, searches = _read_targets(neighbors.rows[batch.rows])
        windows = _search(batch, neighbors, searches, motions, given[batch.rows].tolist())
        _learn(batch, searches, motions, windows)
        scores[batch.rows] = batch.upload([search.score for search in searches])
    boxes = xp.concat([motion.last_seen - motion.size / 2, motion.size], axis=1)
    return state, boxes, scores, motion.score == LOST


def _iter_batches(
    pixels: Array, state: TrackerState, tables: Array, params: TrackerParams
) -> Iterator[TargetBatch]:
    if count := state.motion.shape[0]:
        named = split_fields(tables, TABLES)
        for rows in iter_slices(count, _TARGETS_PER_BATCH):
            yield TargetBatch(pixels, state, named, params, rows)


def _read_targets(rows: np.ndarray) -> tuple[list[Any], list[Any]]:
    """The records of these motions, and a blank search for each."""
    return read_records(rows, MOTION), read_records(np.zeros((len(rows), record_length(SEARCH))), SEARCH)


def _store(batch: TargetBatch, motions: list[Any]) -> None:
    batch.state.motion[batch.rows, :] = batch.upload(write_records(motions, MOTION))


def _start(batch: TargetBatch) -> None:
    xp, motion = batch.xp, batch.motion
    update_color_model(batch, (1.0, 1.0), 1.0, xp.ones_like(motion.score))
    cells, spectrum, response, _ = batch.compute_response(motion.center, batch.cell_size(motion.size))
    shifts = xp.zeros_like(motion.center)
    for _ in range(FIRST_STEPS):
        step, change = compute_descent(batch, spectrum, response, shifts, FIRST_RATE)
        batch.filter += step
        response = response + change
    motions, searches = _read_targets(to_host(batch.state.motion[batch.rows, :]))  # synchronize
    for search, one in zip(searches, motions, strict=True):
        policy.start_target(search, one, batch.params)
    remember(batch, searches, cells, shifts)
    _store(batch, motions)


def _compare(batch: TargetBatch, neighbors: NeighborIndex, boxes: np.ndarray, out: np.ndarray) -> None:
    (motions, searches), params = _read_targets(neighbors.rows[batch.rows]), batch.params
    for i, motion in enumerate(motions):
        with np.errstate(all="ignore"):
            distances = policy.measure_distance(motion, boxes.T.astype(float), params)
        near = np.flatnonzero(distances < MAX_DISTANCE)
        near = near[np.argsort(distances[near], kind="stable")[:CANDIDATES]]
        out[i, : len(near), 0], out[i, : len(near), 1] = near, distances[near]
    for candidates in out.swapaxes(0, 1):
        if not (has_one := candidates[:, 0] >= 0).any():
            break
        for search, motion, index in zip(searches, motions, candidates[:, 0].astype(int), strict=True):
            policy.begin_search(search, motion, MATCHED * (index >= 0), boxes[index].tolist(), params)
        for search, motion, cues in zip(
            searches, motions, find_peaks(batch, neighbors, searches, motions)[1], strict=True
        ):
            policy.judge_attempt(search, motion, cues, batch.frame_size, params)
        candidates[:, 2] = has_one * np.array([search.match for search in searches])


def _search(
    batch: TargetBatch, neighbors: NeighborIndex, searches: list[Any], motions: list[Any], assigned: list[Any]
) -> WindowResponse:
    """Gives each target's best window."""
    params, frame, targets = batch.params, batch.frame_size, list(zip(searches, motions, strict=True))
    for (search, motion), row in zip(targets, assigned, strict=True):
        policy.begin_search(search, motion, row[4], row, params)
    best, cues = find_peaks(batch, neighbors, searches, motions)
    for index, (search, motion) in enumerate(targets):
        policy.judge_attempt(search, motion, cues[index], frame, params)
        while policy.plan_scan(search, motion, frame, params):
            alone = batch.select(index)
            search.window = scan(alone, neighbors, search, motion)
            other, [other_cues] = find_peaks(alone, neighbors, [search], [motion])
            if policy.judge_attempt(search, motion, other_cues, frame, params):
                for kept, found in zip(best, other, strict=True):
                    kept[index, ...] = found[0, ...]
        policy.end_search(search, motion, frame, params)
    _store(batch, motions)
    return best


def _learn(batch: TargetBatch, searches: list[Any], motions: list[Any], windows: WindowResponse) -> None:
    params, frame, targets = batch.params, batch.frame_size, list(zip(searches, motions, strict=True))
    if not (learners := [i for i, motion in enumerate(motions) if policy.should_learn(motion, frame)]):
        return
    centers, sizes = (batch.upload([getattr(one, name) for one in searches]) for name in ("window", "size"))
    shifts, trials = (
        (batch.motion.center - centers) / batch.cell_size(sizes),
        to_host(try_sizes(batch)),
    )  # synchronize
    for (search, motion), (responses, energies) in zip(targets, trials.tolist(), strict=True):
        search.stored = -1
        if policy.should_resize(search, motion, frame):
            policy.resize(motion, responses, energies, frame, params)
    for i in learners:
        policy.plan_learning(*targets[i], params)
    _store(batch, motions)
    learning = batch.upload(np.isin(range(len(motions)), learners))
    mask = learning[:, None, None, None]
    rate = batch.params.filter_rate
    batch.filter += mask * compute_descent(batch, windows.spectrum, windows.response, shifts, rate)[0]
    remember(batch, searches, windows.cells, shifts)
    batch.filter += mask * compute_descent(batch, *recall(batch, searches), rate)[0]
    rates = params.target_rate, params.surroundings_rate
    outlines = to_host(update_color_model(batch, rates, params.scan_rate, learning)).tolist()  # synchronize
    for i in learners:
        policy.follow_outline(*targets[i], outlines[i], frame, params)
    _store(batch, motions)
