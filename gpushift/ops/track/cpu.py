"""The tracker in Numba: a thread takes each of its targets through the whole frame."""

import numpy as np

from gpushift.backend.jit import bare_inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.track.cpu_learning import fit, resize, survey
from gpushift.ops.track.cpu_looking import (
    Pair,
    Target,
    heading_of,
    look,
    match,
    pair_at,
    share_colours,
    target_at,
)
from gpushift.ops.track.cpu_patches import (
    ROW,
    SCRATCH,
    Frame,
    Scratch,
)
from gpushift.ops.track.cpu_search import search
from gpushift.ops.track.recipe import (
    CROSSING,
    FILTER,
    PIXEL_TYPES,
    SEEN_X,
    SEEN_Y,
    SHIFTS,
    STANDING,
    USUAL,
    VX,
    WIDTH,
    State,
    Tables,
    Tuning,
    X,
    Y,
    packed,
)

_NANOSECONDS_A_TARGET = 150_000
_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(PIXEL_TYPES)}


def start(pixels: np.ndarray, state: State, tables: Tables, tuning: Tuning) -> State:
    _run(pixels, state, tables, tuning, starting=True)
    return state


def advance(
    pixels: np.ndarray, state: State, tables: Tables, tuning: Tuning
) -> tuple[State, np.ndarray, np.ndarray, np.ndarray]:
    boxes, scores = _run(pixels, state, tables, tuning, starting=False)
    return state, boxes, scores, state.motion[:, STANDING] < 0


def _run(
    pixels: np.ndarray, state: State, tables: Tables, tuning: Tuning, starting: bool
) -> tuple[np.ndarray, np.ndarray]:
    frame = Frame(pixels.ctypes.data, _TYPE_CODES[pixels.dtype], *pixels.shape, *pixels.strides)
    flat, count = state._replace(filters=state.filters.reshape(-1, 2, FILTER * ROW)), len(state.motion)
    boxes, scores = np.empty((count, 4), np.float32), np.empty(count, np.float32)
    shared = frame, flat, tables, packed(tuning, np.float64), state.motion.copy(), boxes, scores, starting

    def task(first: int, stop: int) -> None:
        _each_target(*shared, np.empty(1, SCRATCH), first, stop)

    parallel(task, count, count * _NANOSECONDS_A_TARGET, pieces_per_worker=4)
    return boxes, scores


@jit(_nrt=False, no_cfunc_wrapper=True)
def _each_target(
    frame: Frame,
    state: State,
    tables: Tables,
    tuning: Tuning,
    before: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    starting: bool,
    scratch: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """One kernel starts and advances, so that what the two share is compiled once."""
    for row in range(first, stop):
        target, unsure = target_at(state, tuning, row), state.unsure[row]
        if starting:
            _start(frame, scratch[0], target, tables, tuning)
            continue
        score, sure = _advance(frame, scratch[0], target, tables, tuning, before, unsure)
        state.unsure[row], scores[row] = 0 if sure else unsure + 1, min(score, 1)
        for axis in range(2):
            size = target.motion[WIDTH + axis]
            boxes[row, axis], boxes[row, 2 + axis] = target.motion[SEEN_X + axis] - size / 2, size


@bare_inline
def _start(frame: Frame, work: Scratch, target: Target, tables: Tables, tuning: Tuning) -> None:
    survey(frame, work, target, tables, (1.0, 1.0, 1.0))
    share_colours(work, target, tuning)
    look(frame, work, target, tables, tuning, pair_at(target.motion, X))
    for _ in range(int(tuning.first_steps)):
        fit(work, target, tables, tuning, (0.0, 0.0), tuning.first_rate)
    for i in range(FILTER * ROW):
        target.first_filter[i] = target.filter[i]
    first_match = match(work, tuning, np.int64(SHIFTS**2 // 2))
    target.motion[USUAL] = max(tuning.first_usual * first_match, tuning.least_usual)


@bare_inline
def _advance(
    frame: Frame,
    work: Scratch,
    target: Target,
    tables: Tables,
    tuning: Tuning,
    before: np.ndarray,
    unsure: int,
) -> tuple[float, bool]:
    """The score, and whether the tracker is sure of it."""
    motion = target.motion
    place, shift, score, found, sure = search(frame, work, target, tables, tuning, before, unsure)
    _move(frame, motion, tuning, place, found)
    if found:
        motion[SEEN_X], motion[SEEN_Y] = motion[X], motion[Y]
        rate = tuning.usual_rate if sure else tuning.unsure_rate
        motion[USUAL] = max(motion[USUAL] * (1 + rate * (score - 1)), tuning.least_usual)
    if found and not motion[CROSSING]:
        resize(frame, work, target, tables, tuning)
    if sure and not motion[CROSSING]:
        fit(work, target, tables, tuning, shift, tuning.filter_rate)
        pull = np.float32(tuning.filter_pull)
        for i in range(FILTER * ROW):
            target.filter[i] += pull * (target.first_filter[i] - target.filter[i])
        rates = tuning.target_rate, tuning.surroundings_rate, tuning.thumbnail_rate
        survey(frame, work, target, tables, rates)
    motion[STANDING] = score if found else -1
    return score, sure


@bare_inline
def _move(frame: Frame, motion: np.ndarray, tuning: Tuning, place: Pair, found: bool) -> None:
    heading, seen = heading_of(motion), motion[STANDING] >= 0
    for axis, length in enumerate((frame.width, frame.height)):
        surprise = place[axis] - heading[axis]
        steady = found and seen and abs(surprise) < tuning.near_reach * motion[WIDTH + axis]
        trust = tuning.crossing_trust if steady and motion[CROSSING] else 1.0
        margin = tuning.overhang * motion[WIDTH + axis]
        motion[X + axis] = min(max(heading[axis] + trust * surprise, -margin), length + margin)
        if steady:
            motion[VX + axis] += tuning.velocity_rate * trust**2 * surprise
        elif not motion[CROSSING]:
            motion[VX + axis] *= tuning.coasting
