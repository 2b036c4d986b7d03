"""The tracker on the array API, a batch of targets at a time."""

from collections.abc import Iterator
from typing import Any

from gpushift.backend.arrays import cast, namespace
from gpushift.backend.chunks import iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.track.portable_learning import descent, resized, survey
from gpushift.ops.track.portable_looking import Batch
from gpushift.ops.track.portable_search import search
from gpushift.ops.track.recipe import MAX_UNSURE, MOTION, SHIFTS, TABLES, State, Tuning
from gpushift.ops.track.records import fields

_TARGETS_AT_ONCE = 32


def start(pixels: Array, state: State, tables: Array, tuning: Tuning) -> State:
    """Learn new targets from a (height, width, 1 or 3) frame, into a state whose model is 0."""
    for batch in _batches(pixels, state, tables, tuning):
        _start(batch)
    return state


def advance(pixels: Array, state: State, tables: Array, tuning: Tuning) -> tuple[State, Array, Array, Array]:
    """Update the state in place. Gives it, and new arrays of the boxes, the scores and who is lost."""
    xp, motion = namespace(pixels), fields(state.motion, MOTION)
    before, scores = fields(xp.asarray(state.motion, copy=True), MOTION), xp.zeros_like(motion.usual)
    for batch in _batches(pixels, state, tables, tuning):
        scores[batch.rows] = xp.clip(_advance(batch, before), None, 1.0)
    return state, xp.concat([motion.seen - motion.size / 2, motion.size], axis=1), scores, motion.standing < 0


def _batches(pixels: Array, state: State, tables: Array, tuning: Tuning) -> Iterator[Batch]:
    if count := state.motion.shape[0]:
        named = fields(tables, TABLES)
        for rows in iter_slices(count, _TARGETS_AT_ONCE):
            yield Batch(pixels, state, named, tuning, rows)


def _start(batch: Batch) -> None:
    xp, tuning, motion, middle = batch.xp, batch.tuning, batch.motion, SHIFTS // 2
    survey(batch, (1.0, 1.0), 1.0, xp.ones_like(motion.usual))
    cells, response, blurred = batch.look(motion.place, batch.cell_size(motion.size))
    for _ in range(int(tuning.first_steps)):
        step, change = descent(batch, cells, response, xp.zeros_like(motion.place))
        batch.filter += tuning.first_rate * step
        response = response + tuning.first_rate * change
    batch.first_filter[...] = batch.filter
    match = batch.match(response[:, middle, middle], blurred[:, middle, middle])
    motion.usual[...] = xp.clip(tuning.first_usual * match, tuning.least_usual, None)


def _advance(batch: Batch, before: Any) -> Array:
    """Gives the scores."""
    xp, tuning, motion = batch.xp, batch.tuning, batch.motion
    best, found, sure = search(batch, before)
    _move(batch, best.place, found)
    rate = xp.where(sure, tuning.usual_rate, cast(found, xp.float32) * tuning.unsure_rate)
    motion.usual[...] = xp.clip(motion.usual * (1 + rate * (best.score - 1)), tuning.least_usual, None)
    motion.standing[...] = xp.where(found, best.score, -1.0)
    motion.unsure[...] = xp.where(sure, 0.0, motion.unsure % MAX_UNSURE + 1)
    clear = motion.crossing == 0
    motion.size[...] = xp.where((found & clear)[:, None], resized(batch), motion.size)
    learning = cast(sure & clear, xp.float32)
    batch.filter += tuning.filter_rate * learning[:, None, None, None] * descent(batch, *best[:3])[0]
    batch.filter += tuning.filter_pull * learning[:, None, None, None] * (batch.first_filter - batch.filter)
    survey(batch, (tuning.target_rate, tuning.surroundings_rate), tuning.thumbnail_rate, learning)
    return best.score


def _move(batch: Batch, place: Array, found: Array) -> None:
    xp, tuning, motion, velocity = batch.xp, batch.tuning, batch.motion, batch.motion.velocity
    heading = motion.place + velocity
    crossing = motion.crossing[:, None] > 0
    margin = tuning.overhang * motion.size
    surprise = xp.where(found[:, None], place - heading, 0.0)
    steady = (found & (motion.standing >= 0))[:, None] & (xp.abs(surprise) < tuning.near_reach * motion.size)
    trust = xp.where(steady & crossing, tuning.crossing_trust, xp.ones_like(surprise))
    motion.place[...] = xp.minimum(xp.maximum(heading + trust * surprise, -margin), batch.frame_size + margin)
    coasted = xp.where(crossing, velocity, velocity * tuning.coasting)
    velocity[...] = xp.where(steady, velocity + tuning.velocity_rate * trust**2 * surprise, coasted)
    motion.seen[...] = xp.where(found[:, None], motion.place, motion.seen)
