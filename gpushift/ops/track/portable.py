"""The tracker on the array API: a batch of targets at a time, with the decisions made on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpushift.backend.arrays import namespace, to_host
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.track import policy
from gpushift.ops.track.config import LOST, MOTION, SEARCH, SHIFTS, TABLES, TrackerParams, TrackerState
from gpushift.ops.track.portable_response import TargetBatch
from gpushift.ops.track.portable_search import NeighborIndex, find_peaks, scan
from gpushift.ops.track.portable_update import compute_descent, try_sizes, update_color_model
from gpushift.ops.track.records import read_records, record_length, split_fields, write_records

_TARGETS_PER_BATCH = 32


def start(pixels: Array, state: TrackerState, tables: Array, params: TrackerParams) -> TrackerState:
    """Learn new targets from a (height, width, 1 or 3) frame, into a state whose model is 0."""
    for batch in _iter_batches(pixels, state, tables, params):
        _start(batch)
    return state


def advance(
    pixels: Array, state: TrackerState, tables: Array, params: TrackerParams
) -> tuple[TrackerState, Array, Array, Array]:
    """Update the state in place. Gives it, and new arrays of the boxes, the scores and who is lost."""
    xp, motion = namespace(pixels), split_fields(state.motion, MOTION)
    neighbors, scores = (
        NeighborIndex(to_host(state.motion), params),
        xp.zeros_like(motion.score),
    )  # synchronize
    for batch in _iter_batches(pixels, state, tables, params):
        scores[batch.rows] = batch.upload([min(search.score, 1) for search in _advance(batch, neighbors)])
    boxes = xp.concat([motion.last_seen - motion.size / 2, motion.size], axis=1)
    return state, boxes, scores, motion.score == LOST


def _iter_batches(
    pixels: Array, state: TrackerState, tables: Array, params: TrackerParams
) -> Iterator[TargetBatch]:
    if count := state.motion.shape[0]:
        named = split_fields(tables, TABLES)
        for rows in iter_slices(count, _TARGETS_PER_BATCH):
            yield TargetBatch(pixels, state, named, params, rows)


def _store(batch: TargetBatch, motions: list[Any]) -> None:
    batch.state.motion[batch.rows, :] = batch.upload(write_records(motions, MOTION))


def _start(batch: TargetBatch) -> None:
    xp, params, motion, middle = batch.xp, batch.params, batch.motion, SHIFTS // 2
    update_color_model(batch, (1.0, 1.0), 1.0, xp.ones_like(motion.score))
    cells, response, blurred = batch.compute_response(motion.center, batch.cell_size(motion.size))
    for _ in range(int(params.first_steps)):
        step, change = compute_descent(batch, cells, response, xp.zeros_like(motion.center))
        batch.filter += params.first_rate * step
        response = response + params.first_rate * change
    batch.first_filter[...] = batch.filter
    cues = to_host(xp.stack([response, blurred], axis=-1)[:, middle, middle, :]).tolist()  # synchronize
    motions = read_records(to_host(batch.state.motion[batch.rows, :]), MOTION)  # synchronize
    for one, (filter_cue, color_cue) in zip(motions, cues, strict=True):
        policy.start_target(one, policy.combine_cues(filter_cue, color_cue, params), params)
    _store(batch, motions)


def _advance(batch: TargetBatch, neighbors: NeighborIndex) -> list[Any]:
    """Gives each target's finished search."""
    params, frame = batch.params, tuple(batch.pixels.shape[1::-1])
    motions = read_records(neighbors.rows[batch.rows], MOTION)
    searches = read_records(np.full((len(motions), record_length(SEARCH)), np.nan), SEARCH)
    targets = list(zip(searches, motions, strict=True))
    for search, motion in targets:
        policy.begin_search(search, motion)
    best, matches = find_peaks(batch, neighbors, searches, motions)
    for index, (search, motion) in enumerate(targets):
        policy.judge_attempt(search, motion, matches[index], frame, params)
        while policy.plan_scan(search, motion, frame, params):
            alone = batch.select(index)
            search.window = scan(alone, neighbors, search, motion)
            other, [match] = find_peaks(alone, neighbors, [search], [motion])
            if policy.judge_attempt(search, motion, match, frame, params):
                for kept, found in zip(best, other, strict=True):
                    kept[index, ...] = found[0, ...]
        policy.end_search(search, motion, frame, params)
    _store(batch, motions)
    for (search, motion), responses in zip(
        targets, to_host(try_sizes(batch)).tolist(), strict=True
    ):  # synchronize
        if policy.should_resize(search, motion):
            policy.resize(motion, responses, frame, params)
    _store(batch, motions)
    learning = batch.upload([policy.should_learn(*target) for target in targets])
    batch.filter += params.filter_rate * learning[:, None, None, None] * compute_descent(batch, *best)[0]
    batch.filter += params.filter_pull * learning[:, None, None, None] * (batch.first_filter - batch.filter)
    update_color_model(batch, (params.target_rate, params.surroundings_rate), params.template_rate, learning)
    return searches
