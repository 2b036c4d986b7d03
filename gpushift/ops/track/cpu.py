"""The tracker in Numba: a thread takes each of its targets through the whole frame."""

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline_no_alloc, jit
from gpushift.backend.threads import parallel
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.track.cpu_learning import fit, resize, survey
from gpushift.ops.track.cpu_looking import heading_of, look, match, share_colours
from gpushift.ops.track.cpu_pairs import Pair, pair, read, write
from gpushift.ops.track.cpu_patches import FRAME, MAP, SCRATCH, WEIGHTS, Target, at, frame_size
from gpushift.ops.track.cpu_search import search
from gpushift.ops.track.recipe import MAX_UNSURE, MODEL, MOTION, PIXEL_TYPES, TABLES, State, Tuning, packed
from gpushift.ops.track.records import record_type

_NANOSECONDS_PER_TARGET = 150_000
_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(PIXEL_TYPES)}
_MOTION, _MODEL, _TABLES = map(record_type, (MOTION, MODEL, TABLES))


def start(pixels: np.ndarray, state: State, tables: np.ndarray, tuning: Tuning) -> State:
    _run(pixels, state, tables, tuning, starting=True)
    return state


def advance(
    pixels: np.ndarray, state: State, tables: np.ndarray, tuning: Tuning
) -> tuple[State, np.ndarray, np.ndarray, np.ndarray]:
    return state, *_run(pixels, state, tables, tuning, starting=False)


def _run(
    pixels: np.ndarray, state: State, tables: np.ndarray, tuning: Tuning, starting: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    frame = np.array([(pixels.ctypes.data, _TYPE_CODES[pixels.dtype], *pixels.shape, *pixels.strides)], FRAME)
    count = len(state.motion)
    results = np.empty((count, 4), np.float32), np.empty(count, np.float32), np.empty(count, np.bool_)
    motions, before = np.frombuffer(state.motion, _MOTION), np.frombuffer(state.motion.copy(), _MOTION)
    models, table = np.frombuffer(state.model, _MODEL), np.frombuffer(tables, _TABLES)
    records = frame, motions, models, table, packed(tuning, np.float64)

    def task(first: int, stop: int) -> None:
        _each_target(*records, np.empty(1, SCRATCH), before, *results, starting, first, stop)

    parallel(task, count, count * _NANOSECONDS_PER_TARGET, pieces_per_worker=4)
    return results


@jit(_nrt=False)
def _each_target(
    frame: np.ndarray,
    motions: np.ndarray,
    models: np.ndarray,
    tables: np.ndarray,
    tuning: np.ndarray,
    scratch: np.ndarray,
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
        target = Target(frame[0], scratch[0], motion, models[row], tables[0], tuning[0])
        if starting:
            _start(target)
            continue
        scores[row] = smaller(_advance(target, before, row), 1)
        lost[row], size = motion.standing < 0, simd.load(motion.size, 0, 2)
        simd.store(boxes, 4 * row, simd.load(motion.seen, 0, 2) - size / 2)
        simd.store(boxes, 4 * row + 2, size)


@inline_no_alloc
def _start(target: Target) -> None:
    model, tuning = target.model, target.tuning
    survey(target, pair(1, 1), 1.0)
    share_colours(target)
    look(target, read(target.motion.place))
    for _ in range(np.int64(tuning.first_steps)):
        fit(target, pair(0, 0), tuning.first_rate)
    for i in range(WEIGHTS):
        model.first_filter[at(i)] = model.filter[at(i)]
    target.motion.usual = larger(tuning.first_usual * match(target, MAP // 2), tuning.least_usual)


@inline_no_alloc
def _advance(target: Target, before: np.ndarray, row: int) -> float:
    """Gives the score."""
    motion, model, tuning = target.motion, target.model, target.tuning
    place, shift, score, found, sure = search(target, before, row)
    _move(target, place, found)
    if found:
        write(motion.seen, read(motion.place))
        rate = tuning.usual_rate if sure else tuning.unsure_rate
        motion.usual = larger(motion.usual * (1 + rate * (score - 1)), tuning.least_usual)
    if found & (motion.crossing == 0):
        resize(target)
    if sure & (motion.crossing == 0):
        fit(target, shift, tuning.filter_rate)
        pull = np.float32(tuning.filter_pull)
        for i in range(WEIGHTS):
            model.filter[at(i)] += pull * (model.first_filter[at(i)] - model.filter[at(i)])
        survey(target, pair(tuning.target_rate, tuning.surroundings_rate), tuning.thumbnail_rate)
    motion.standing = score if found else -1.0
    motion.unsure = 0 if sure else np.int64(motion.unsure) % MAX_UNSURE + 1
    return score


@inline_no_alloc
def _move(target: Target, place: Pair, found: bool) -> None:
    motion, tuning, heading = target.motion, target.tuning, heading_of(target.motion)
    size, velocity, surprise = read(motion.size), read(motion.velocity), place - heading
    reach = tuning.near_reach if found & (motion.standing >= 0) else 0.0
    steady = simd.absolute(surprise) < reach * size
    trust, coasting = (tuning.crossing_trust, 1.0) if motion.crossing else (1.0, tuning.coasting)
    moved, margin = heading + simd.where(steady, trust * surprise, surprise), tuning.overhang * size
    write(motion.place, simd.minimum(simd.maximum(moved, 0 - margin), frame_size(target) + margin))
    learnt = velocity + tuning.velocity_rate * trust * trust * surprise
    write(motion.velocity, simd.where(steady, learnt, velocity * coasting))
