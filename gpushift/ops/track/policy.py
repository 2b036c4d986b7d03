"""The tracker's decisions about one target: where to look, what to accept, how to move and when to learn.

Numba compiles these functions, the array code calls them on the host, and kernels/track_policy.cuh mirrors
them one for one. `motion`, `search` and `params` are records of MOTION, SEARCH and PARAMS, and `frame` is the
frame's width and height.
"""

import math
from typing import Any

from gpushift.ops.track.config import (
    CROSSES,
    EXCLUDES,
    LARGER,
    LOST,
    MAX_UNCONFIRMED,
    NEAR,
    OTHER_SIZES,
    OVERLAPS,
    PARTS_PER_FRAME,
    RESIZED,
    SAME,
    SCAN_PITCH,
    SMALLER,
    TALLER,
    WIDER,
)


def predict(motion: Any, axis: int) -> float:
    return motion.center[axis] + motion.velocity[axis]


def fit_parabola(before: float, middle: float, after: float, damping: float) -> float:
    """Where the parabola through values at -1, 0 and 1 peaks, kept within -1 and 1."""
    curvature = max(2 * middle - before - after, 0.0) + damping
    return min(max((after - before) / (2 * curvature), -1.0), 1.0)


def combine_cues(response: float, color: float, params: Any) -> float:
    """The weighted geometric mean of the filter's response and the back-projection."""
    return max(response, 0.0) ** params.filter_weight * color ** (1 - params.filter_weight)


def start_target(motion: Any, match: float, params: Any) -> None:
    motion.mean_match = max(params.first_match * match, params.min_match)


def relate_neighbor(own: Any, other: Any, is_older: bool, params: Any) -> int:
    """The flags OVERLAPS, CROSSES and EXCLUDES, from two targets' motions before this frame."""
    size_ratio = gap = speed = 0.0
    for axis in range(2):
        ratio = other.size[axis] / own.size[axis]
        size_ratio = max(size_ratio, max(ratio, 1 / ratio))
        gap = max(gap, abs(predict(other, axis) - predict(own, axis)) / own.size[axis])
        speed = max(speed, abs(other.velocity[axis] - own.velocity[axis]) / own.size[axis])
    if size_ratio > params.max_size_ratio:
        return 0
    overlaps = gap < params.exclusion_radius
    flags = OVERLAPS if overlaps else 0
    if not (own.is_distinct and other.is_distinct):
        return flags
    if gap < params.crossing_radius and speed > params.crossing_speed:
        flags |= CROSSES
    has_priority = other.score > own.score or (other.score == own.score and not is_older)
    if other.score != LOST and (has_priority or not overlaps):
        flags |= EXCLUDES
    return flags


def note_neighbors(motion: Any, flags: int) -> None:
    """Take in the union of every neighbour's flags."""
    if not flags & OVERLAPS:
        motion.is_distinct = 1
    motion.is_crossing = 1 if flags & CROSSES else 0


def begin_search(search: Any, motion: Any) -> None:
    """Plan attempt 0, which is at the predicted centre."""
    search.attempt = search.score = search.found = search.confirmed = 0
    for axis in range(2):
        search.window[axis] = search.center[axis] = predict(motion, axis)
        search.size[axis] = motion.size[axis]


def judge_attempt(search: Any, motion: Any, match: float, frame: Any, params: Any) -> bool:
    """Whether the peak at `search.peak`, whose cues combine to `match`, is the best sighting so far."""
    score = match / motion.mean_match
    if search.attempt == 0:
        search.score = score
        needed = params.regain_score if motion.score == LOST else params.keep_score
    else:
        needed = max(params.jump_score, search.score * params.jump_margin)
    if search.attempt == RESIZED:
        needed = params.confirm_score
        for axis in range(2):  # What the frame's edge cuts off could be of any size.
            if 2 * min(search.window[axis], frame[axis] - search.window[axis]) < search.size[axis]:
                return False
    if score < needed:
        return False
    search.score, search.found = score, 1
    search.confirmed = score >= params.confirm_score or (
        search.attempt == 0 and not motion.frames_unconfirmed
    )
    for axis in range(2):
        search.center[axis], motion.size[axis] = search.peak[axis], search.size[axis]
    return True


def plan_scan(search: Any, motion: Any, frame: Any, params: Any) -> bool:
    """Set the `window`, `extent` and `size` of the next attempt's scan. False if there is none."""
    search.attempt += 1
    if search.confirmed or search.attempt > (RESIZED - 1 if search.found else RESIZED):
        return False
    age = int(motion.frames_unconfirmed)
    if search.attempt == NEAR:
        radius = min(params.near_radius + params.near_growth * age, params.max_near_radius)
        for axis in range(2):
            search.window[axis], search.extent[axis] = predict(motion, axis), 2 * radius * motion.size[axis]
        return True
    factor, min_parts, part = 1.0, params.frame_parts, PARTS_PER_FRAME * age + int(search.attempt) - NEAR - 1
    if search.attempt == RESIZED:
        turn = age % OTHER_SIZES  # The exponents are -1, 1, -2 and 2.
        factor = params.other_size ** ((turn // 2 + 1) * (turn % 2 * 2 - 1))
        min_parts, part = params.resized_parts, age // OTHER_SIZES
    for axis in range(2):
        search.size[axis] = motion.size[axis] * factor
        parts = math.ceil(max(min_parts, frame[axis] / (params.max_scan * SCAN_PITCH * search.size[axis])))
        search.extent[axis] = frame[axis] / parts
        search.window[axis] = (part % parts + 0.5) * search.extent[axis]
        part //= parts
    return True


def end_search(search: Any, motion: Any, frame: Any, params: Any) -> None:
    """Move the target by an alpha-beta filter, or let it coast, and record its score."""
    for axis in range(2):
        predicted, margin = predict(motion, axis), params.overhang * motion.size[axis]
        residual, trust = search.center[axis] - predicted, 1.0
        if search.found and motion.score != LOST and abs(residual) < params.near_radius * motion.size[axis]:
            trust = params.crossing_trust if motion.is_crossing else 1.0
            motion.velocity[axis] += params.velocity_rate * trust * trust * residual
        elif not motion.is_crossing:
            motion.velocity[axis] *= params.coasting
        motion.center[axis] = min(max(predicted + trust * residual, -margin), frame[axis] + margin)
        if search.found:
            motion.last_seen[axis] = motion.center[axis]
    if search.found:
        rate = params.match_rate if search.confirmed else params.unconfirmed_rate
        motion.mean_match = max(motion.mean_match * (1 + rate * (search.score - 1)), params.min_match)
    motion.score = search.score if search.found else LOST
    motion.frames_unconfirmed = 0 if search.confirmed else motion.frames_unconfirmed % MAX_UNCONFIRMED + 1


def should_resize(search: Any, motion: Any) -> bool:
    return search.found > 0 and not motion.is_crossing


def should_learn(search: Any, motion: Any) -> bool:
    return search.confirmed > 0 and not motion.is_crossing


def resize(motion: Any, responses: Any, frame: Any, params: Any) -> None:
    """Step the box's scale and aspect ratio towards the best of the TRIALS, whose responses these are."""
    scale = fit_parabola(responses[SMALLER], responses[SAME], responses[LARGER], params.size_damping)
    aspect = fit_parabola(responses[TALLER], responses[SAME], responses[WIDER], params.size_damping)
    scale *= params.scale_rate * params.size_step
    aspect *= params.aspect_rate * params.size_step
    aspect -= params.aspect_pull * math.log(motion.size[0] / motion.size[1] / motion.first_aspect)
    for axis in range(2):
        old = motion.size[axis]
        new = old * math.exp(scale - aspect if axis else scale + aspect)
        motion.size[axis] = min(max(new, min(old, params.min_side)), max(old, frame[axis]))
