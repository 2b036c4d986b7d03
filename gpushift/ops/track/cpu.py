"""The tracker in Numba: a thread takes each of its targets through the whole frame."""

import inspect
from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpushift.backend import simd
from gpushift.backend.jit import fused_subroutine, inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.track import policy
from gpushift.ops.track.config import (
    CANDIDATES,
    FIRST_RATE,
    FIRST_STEPS,
    LOST,
    MATCHED,
    MAX_DISTANCE,
    MODEL,
    MOTION,
    PIXEL_TYPES,
    SEARCH,
    TABLES,
    TrackerParams,
    TrackerState,
    pack_params,
)
from gpushift.ops.track.cpu_features import FRAME, SCRATCH, TargetContext, frame_size
from gpushift.ops.track.cpu_pairs import floats, pair, read, write
from gpushift.ops.track.cpu_response import compute_color_odds, compute_response, find_cell_size
from gpushift.ops.track.cpu_search import find_peak, scan
from gpushift.ops.track.cpu_update import (
    measure_outline,
    recall,
    remember,
    try_sizes,
    update_color_model,
    update_filter,
)
from gpushift.ops.track.records import record_type

for _, _decision in inspect.getmembers(policy, inspect.isfunction):
    register_jitable(error_model="numpy")(_decision)

_NANOSECONDS_PER_TARGET = 150_000
_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(PIXEL_TYPES)}
_MOTION, _MODEL, _SEARCH, _TABLES = map(record_type, (MOTION, MODEL, SEARCH, TABLES))
_START, _COMPARE, _ADVANCE = range(3)
_NO_ROWS = np.empty((0, 5), np.float32)


def start(pixels: np.ndarray, state: TrackerState, tables: np.ndarray, params: TrackerParams) -> TrackerState:
    _run(_START, pixels, state, tables, params, _NO_ROWS, _NO_ROWS)
    return state


def compare(
    pixels: np.ndarray, state: TrackerState, tables: np.ndarray, params: TrackerParams, detections: np.ndarray
) -> np.ndarray:
    found = np.empty((len(state.motion), 3 * CANDIDATES), np.float32)
    _run(_COMPARE, pixels, state._replace(motion=state.motion.copy()), tables, params, detections, found)
    return found.reshape(-1, CANDIDATES, 3)


def advance(
    pixels: np.ndarray,
    state: TrackerState,
    tables: np.ndarray,
    params: TrackerParams,
    assigned: np.ndarray | None = None,
) -> tuple[TrackerState, np.ndarray, np.ndarray, np.ndarray]:
    found = np.empty((len(state.motion), 5), np.float32)
    if assigned is None:
        assigned = np.zeros_like(found)  # Each verdict is NO_DETECTOR.
    _run(_ADVANCE, pixels, state, tables, params, assigned, found)
    return (
        state,
        found[:, :4].copy(),
        found[:, 4].copy(),
        np.frombuffer(state.motion, _MOTION)["score"] == LOST,
    )


def _run(
    job: int,
    pixels: np.ndarray,
    state: TrackerState,
    tables: np.ndarray,
    params: TrackerParams,
    detections: np.ndarray,
    found: np.ndarray,
) -> None:
    frame = np.array([(pixels.ctypes.data, _TYPE_CODES[pixels.dtype], *pixels.shape, *pixels.strides)], FRAME)
    motions, before = np.frombuffer(state.motion, _MOTION), np.frombuffer(state.motion.copy(), _MOTION)
    models, table = np.frombuffer(state.model, _MODEL), np.frombuffer(tables, _TABLES)
    records = frame, motions, models, table, pack_params(params, np.float64)

    def task(first: int, stop: int) -> None:
        scratch, search = np.empty(1, SCRATCH), np.zeros(1, _SEARCH)
        _run_targets(job, *records, scratch, search, before, detections, found, first, stop)

    parallel(task, len(motions), len(motions) * _NANOSECONDS_PER_TARGET, pieces_per_worker=4)


@jit
def _run_targets(
    job: int,
    frame: np.ndarray,
    motions: np.ndarray,
    models: np.ndarray,
    tables: np.ndarray,
    params: np.ndarray,
    scratch: np.ndarray,
    search: np.ndarray,
    before: np.ndarray,
    detections: np.ndarray,
    found: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """One kernel does all three jobs, so that what they share is compiled once."""
    for row in range(first, stop):
        motion = motions[row]
        target = TargetContext(frame[0], scratch[0], motion, search[0], models[row], tables[0], params[0])
        if job == _START:
            _start(target)
        elif job == _COMPARE:
            _compare(target, before, row, detections, found[row])
        else:
            _search(target, before, row, detections[row])
            if policy.should_learn(motion, floats(frame_size(target))):
                _learn(target)
            size = simd.load(motion.size, 0, 2)
            simd.store(found, 5 * row, simd.load(motion.last_seen, 0, 2) - size / 2)
            simd.store(found, 5 * row + 2, size)
            found[row, 4] = target.search.score


@inline
def _start(target: TargetContext) -> None:
    update_color_model(target, pair(1, 1), 1.0)
    compute_color_odds(target)
    compute_response(target, read(target.motion.center), read(target.motion.size))
    for _ in range(FIRST_STEPS):
        update_filter(target, pair(0, 0), FIRST_RATE)
    policy.start_target(target.search, target.motion, target.params)
    remember(target, pair(0, 0))


@fused_subroutine
def _attempt(target: TargetContext, before: np.ndarray, row: int) -> None:
    """Judge the search's window. `before` is every target's last motion, and `row` is this one's place."""
    search, window = target.search, read(target.search.window)
    pitch = compute_response(target, window, read(search.size))
    write(search.peak, window + find_peak(target, before, row, window, pitch) * pitch)
    policy.judge_attempt(search, target.motion, target.work.cues, floats(frame_size(target)), target.params)


@inline
def _compare(
    target: TargetContext, before: np.ndarray, row: int, detections: np.ndarray, out: np.ndarray
) -> None:
    compute_color_odds(target)
    last, last_distance = -1, -1.0
    verdict: Any = np.float32(MATCHED)  # In the type that `_search` passes, to compile once.
    for place in range(0, 3 * CANDIDATES, 3):
        nearest, least = -1, MAX_DISTANCE
        for index in range(len(detections)):
            distance = policy.measure_distance(target.motion, detections[index], target.params)
            if distance < least and (
                distance > last_distance or (distance == last_distance and index > last)
            ):
                nearest, least = index, distance
        last, last_distance = nearest, least
        out[place], out[place + 1], out[place + 2] = nearest, least, 0
        if nearest >= 0:
            policy.begin_search(target.search, target.motion, verdict, detections[nearest], target.params)
            _attempt(target, before, row)
            out[place + 2] = target.search.match


@inline
def _search(target: TargetContext, before: np.ndarray, row: int, assigned: np.ndarray) -> None:
    motion, search, params, frame = target.motion, target.search, target.params, floats(frame_size(target))
    compute_color_odds(target)
    policy.begin_search(search, motion, assigned[4], assigned, params)
    while True:
        _attempt(target, before, row)
        if not policy.plan_scan(search, motion, frame, params):
            break
        write(search.window, scan(target, before, row))
    policy.end_search(search, motion, frame, params)


@inline
def _learn(target: TargetContext) -> None:
    motion, search, params, frame = target.motion, target.search, target.params, floats(frame_size(target))
    window, size = read(search.window), read(search.size)
    shift = (read(motion.center) - window) / find_cell_size(target, size)
    if search.attempt > 0 and not search.jumped:  # A later attempt has overwritten the cells.
        compute_response(target, window, size)
    if policy.should_resize(search, motion, frame):
        try_sizes(target)
        policy.resize(motion, target.work.trials, target.work.trial_energies, frame, params)
    policy.plan_learning(search, motion, params)
    update_filter(target, shift, target.params.filter_rate)
    remember(target, shift)
    update_filter(target, recall(target), target.params.filter_rate)
    update_color_model(target, pair(params.target_rate, params.surroundings_rate), params.scan_rate)
    measure_outline(target)
    policy.follow_outline(search, motion, target.work.outline, frame, params)
