"""The tracker in Numba: a thread takes each of its targets through the whole frame."""

import inspect

import numpy as np
from numba.extending import register_jitable

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_scalars import smaller
from gpushift.ops.track import policy
from gpushift.ops.track.config import (
    MODEL,
    MOTION,
    PIXEL_TYPES,
    SEARCH,
    TABLES,
    TrackerParams,
    TrackerState,
    pack_params,
)
from gpushift.ops.track.cpu_features import FRAME, MAP, SCRATCH, WEIGHTS, TargetContext, at, frame_size
from gpushift.ops.track.cpu_pairs import floats, pair, read, write
from gpushift.ops.track.cpu_response import compute_color_odds, compute_response
from gpushift.ops.track.cpu_search import find_peak, scan
from gpushift.ops.track.cpu_update import try_sizes, update_color_model, update_filter
from gpushift.ops.track.records import record_type

for _, _decision in inspect.getmembers(policy, inspect.isfunction):
    register_jitable(error_model="numpy")(_decision)

_NANOSECONDS_PER_TARGET = 150_000
_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(PIXEL_TYPES)}
_MOTION, _MODEL, _SEARCH, _TABLES = map(record_type, (MOTION, MODEL, SEARCH, TABLES))


def start(pixels: np.ndarray, state: TrackerState, tables: np.ndarray, params: TrackerParams) -> TrackerState:
    _run(pixels, state, tables, params, starting=True)
    return state


def advance(
    pixels: np.ndarray, state: TrackerState, tables: np.ndarray, params: TrackerParams
) -> tuple[TrackerState, np.ndarray, np.ndarray, np.ndarray]:
    return state, *_run(pixels, state, tables, params, starting=False)


def _run(
    pixels: np.ndarray, state: TrackerState, tables: np.ndarray, params: TrackerParams, starting: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    frame = np.array([(pixels.ctypes.data, _TYPE_CODES[pixels.dtype], *pixels.shape, *pixels.strides)], FRAME)
    count = len(state.motion)
    results = np.empty((count, 4), np.float32), np.empty(count, np.float32), np.empty(count, np.bool_)
    motions, before = np.frombuffer(state.motion, _MOTION), np.frombuffer(state.motion.copy(), _MOTION)
    models, table = np.frombuffer(state.model, _MODEL), np.frombuffer(tables, _TABLES)
    records = frame, motions, models, table, pack_params(params, np.float64)

    def task(first: int, stop: int) -> None:
        _run_targets(
            *records, np.empty(1, SCRATCH), np.empty(1, _SEARCH), before, *results, starting, first, stop
        )

    parallel(task, count, count * _NANOSECONDS_PER_TARGET, pieces_per_worker=4)
    return results


@jit
def _run_targets(
    frame: np.ndarray,
    motions: np.ndarray,
    models: np.ndarray,
    tables: np.ndarray,
    params: np.ndarray,
    scratch: np.ndarray,
    search: np.ndarray,
    before: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    lost: np.ndarray,
    starting: bool,
    first: int,
    stop: int,
) -> None:
    """One kernel starts and advances, so that what the two share is compiled once."""
    for row in range(first, stop):
        motion = motions[row]
        target = TargetContext(frame[0], scratch[0], motion, search[0], models[row], tables[0], params[0])
        if starting:
            _start(target)
            continue
        _advance(target, before, row)
        scores[row] = smaller(target.search.score, 1)
        lost[row], size = not target.search.found, simd.load(motion.size, 0, 2)
        simd.store(boxes, 4 * row, simd.load(motion.last_seen, 0, 2) - size / 2)
        simd.store(boxes, 4 * row + 2, size)


@inline
def _start(target: TargetContext) -> None:
    model, params = target.model, target.params
    update_color_model(target, pair(1, 1), 1.0)
    compute_color_odds(target)
    compute_response(target, read(target.motion.center), read(target.motion.size))
    for _ in range(np.int64(params.first_steps)):
        update_filter(target, pair(0, 0), params.first_rate)
    for i in range(WEIGHTS):
        model.first_filter[at(i)] = model.filter[at(i)]
    match = policy.combine_cues(target.work.response[MAP // 2], target.work.blurred[MAP // 2], params)
    policy.start_target(target.motion, match, params)


@inline
def _advance(target: TargetContext, before: np.ndarray, row: int) -> None:
    """`before` is every target's motion as the last frame left it, and `row` is this one's place there."""
    motion, search, model, params = target.motion, target.search, target.model, target.params
    frame = floats(frame_size(target))
    compute_color_odds(target)
    policy.begin_search(search, motion)
    while True:
        window = read(search.window)
        pitch = compute_response(target, window, read(search.size))
        shift, match = find_peak(target, before, row, window, pitch)
        write(search.peak, window + shift * pitch)
        policy.judge_attempt(search, motion, match, frame, params)
        if not policy.plan_scan(search, motion, frame, params):
            break
        write(search.window, scan(target, before, row))
    policy.end_search(search, motion, frame, params)
    if policy.should_resize(search, motion):
        try_sizes(target)
        policy.resize(motion, target.work.trials, frame, params)
    if policy.should_learn(search, motion):  # A confirmed attempt is the last, so its cells are at hand.
        update_filter(target, shift, params.filter_rate)
        pull = np.float32(params.filter_pull)
        for i in range(WEIGHTS):
            model.filter[at(i)] += pull * (model.first_filter[at(i)] - model.filter[at(i)])
        update_color_model(target, pair(params.target_rate, params.surroundings_rate), params.template_rate)
