"""The tracker's decisions about one target: where to look, what to accept, how to move and when to learn.

Numba compiles these functions, the array code calls them on the host, and kernels/track_policy.cuh mirrors
them one for one. `motion`, `search` and `params` are records of MOTION, SEARCH and PARAMS, and `frame` is the
frame's width and height.
"""

import math
from typing import Any

from gpushift.ops.track.config import (
    COLOR,
    CROSSES,
    EXCLUDES,
    FAR,
    FRAME_PARTS,
    INSIDE,
    LARGER,
    LOST,
    MATCHED,
    MAX_COUNT,
    MAX_DISTANCE,
    MAX_NEAR_RADIUS,
    MAX_SCAN,
    MEMORY_INTERVAL,
    MIN_COLOR_CONTRAST,
    MIN_CONFIDENCE,
    MIN_SHOWN,
    MIN_SIDE,
    MISSED,
    NEAR,
    OTHER_SIZE_STEP,
    OTHER_SIZES,
    OUTSIDE,
    OVERHANG,
    OVERLAPS,
    RECENT,
    REFERENCE,
    RESIZED,
    RESPONSE,
    SAME,
    SCAN_PITCH,
    SIDES,
    SMALLER,
    TALLER,
    UNFOUND_EVIDENCE,
    WIDER,
)

_MAX_EXPONENT = 80.0  # Python's exp raises where it overflows.


def predict(motion: Any, axis: int) -> float:
    return motion.center[axis] + motion.velocity[axis]


def fit_parabola(before: float, middle: float, after: float, damping: float) -> float:
    """Where the parabola through values at -1, 0 and 1 peaks, kept within -1 and 1."""
    curvature = max(2 * middle - before - after, 0.0) + damping
    return min(max((after - before) / (2 * curvature), -1.0), 1.0)


def compute_score(evidence: float, params: Any) -> float:
    """A logistic function, which is a half where a target is lost."""
    return 1 / (1 + math.exp(min(params.score_slope * (params.min_evidence - evidence), _MAX_EXPONENT)))


def measure_distance(motion: Any, box: Any, params: Any) -> Any:
    """From the predicted box to a detection, whose five numbers may be arrays. Time lost shortens it."""
    total, doubt = 0.0, 1 + params.distance_growth * motion.frames_lost
    for axis in range(2):
        mean_side = (abs(box[2 + axis]) + motion.size[axis]) / 2
        offset = (box[axis] + box[2 + axis] / 2 - predict(motion, axis)) / doubt
        total += (offset**2 + (box[2 + axis] - motion.size[axis]) ** 2) / mean_side**2
    return total**0.5 + MAX_DISTANCE * (box[4] < MIN_CONFIDENCE)


def start_target(search: Any, motion: Any, params: Any) -> None:
    """Make the first window the reference."""
    motion.evidence = motion.score = params.first_evidence
    motion.has_reference, motion.reference_aspect = 1, motion.size[0] / motion.size[1]
    search.reference_rate, search.recent_rate, search.stored = 1.0, 1.0, 0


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
    motion.has_crossed = max(motion.has_crossed, motion.is_crossing)


def is_excluded(search: Any, flags: int) -> bool:
    """Whether the place of a neighbour with these flags is barred. A detection settles whose it is."""
    return flags & EXCLUDES != 0 and search.verdict != MATCHED


def weigh_detection(motion: Any, memory: float) -> float:
    """A detection's share in the box: a running mean, which is less sure the longer it has gone without."""
    gap = motion.frames_unseen + 1
    return 1.0 if motion.score == LOST else max(gap / (gap + memory), 1 / (motion.hits + 1))


def begin_search(search: Any, motion: Any, verdict: float, box: Any, params: Any) -> None:
    """Plan attempt 0: at the detection `box` if the verdict is MATCHED, else at the predicted centre."""
    search.verdict = verdict
    search.attempt = search.found = search.jumped = 0
    for axis in range(2):
        search.window[axis], search.size[axis] = predict(motion, axis), motion.size[axis]
        if verdict == MATCHED:
            search.window[axis] = box[axis] + box[2 + axis] / 2
            change = max(box[2 + axis], 1.0) - motion.size[axis]
            search.size[axis] += weigh_detection(motion, params.size_memory) * change
        search.center[axis] = search.window[axis]


def is_cut_off(center: Any, size: Any, frame: Any, shown: float) -> bool:
    """Whether an edge of the frame leaves less than this fraction of a box inside."""
    for axis in range(2):
        if min(center[axis], frame[axis] - center[axis]) < (shown - 0.5) * size[axis]:
            return True
    return False


def judge_attempt(search: Any, motion: Any, cues: Any, frame: Any, params: Any) -> bool:
    """Whether the peak at `search.peak`, with these cues, is the best sighting so far."""
    reference = cues[REFERENCE] if motion.has_reference else cues[RESPONSE]
    recent = cues[RECENT] if motion.has_reference else cues[RESPONSE]
    continuity = (cues[RESPONSE] + cues[COLOR] + reference + recent) / 4
    # Each cue counts by how slowly it learns: one that learns fast soon agrees with a wrong box.
    likeness = (3 * reference + 2 * cues[COLOR] + cues[RESPONSE]) / 6
    match = (continuity + likeness) / 2
    if search.attempt == 0:
        search.match, search.likeness, is_good = match, likeness, continuity >= params.min_continuity
    else:
        needed = params.jump_match if search.attempt == NEAR else params.far_match
        # Likeness decides, since the cues that learn fast favour the place in hand, even an occluder's.
        is_good = match >= needed and likeness >= search.likeness + params.jump_margin
    if motion.score == LOST and is_cut_off(motion.last_seen, motion.size, frame, 1.0):  # It has left.
        is_good = is_good and match >= params.return_match
    elif motion.has_crossed:  # It is among others like it, and with time more of them pass by.
        waited = motion.frames_lost / (motion.frames_lost + params.return_frames)
        is_good = is_good and match >= params.return_match * waited
    if search.attempt == RESIZED:  # A part of the target fits a smaller box, and a cut one has no known size.
        is_whole = not is_cut_off(search.peak, search.size, frame, 1.0)
        is_good = is_good and is_whole and match >= params.return_match
    if not is_good and search.verdict != MATCHED:
        return False
    search.match, search.likeness, search.found, search.jumped = match, likeness, 1, search.attempt > 0
    weight = weigh_detection(motion, params.center_memory) if search.verdict == MATCHED else 0.0
    for axis in range(2):
        search.center[axis] = search.peak[axis] + weight * (search.window[axis] - search.peak[axis])
    return True


def plan_scan(search: Any, motion: Any, frame: Any, params: Any) -> bool:
    """Set the `window`, `extent` and `size` of the next attempt's scan. False if there is none."""
    if search.jumped or search.verdict == MATCHED or search.attempt == RESIZED:
        return False
    if motion.score == LOST:
        if motion.misses > 0:  # A detector has looked everywhere.
            return False
    elif search.attempt == NEAR or (search.found and search.match >= params.search_match):
        return False
    search.attempt += 1
    age = int(motion.frames_lost)
    if search.attempt == NEAR:
        radius = min(params.near_radius + params.near_growth * age, MAX_NEAR_RADIUS)
        side = 2 * radius * math.sqrt(motion.size[0] * motion.size[1])  # Thin targets move as far sideways.
        for axis in range(2):
            search.window[axis], search.extent[axis] = predict(motion, axis), side
        return True
    factor, part = 1.0, age
    if search.attempt != FAR:
        turn = age % OTHER_SIZES  # The exponents are -1, 1, -2 and 2.
        factor, part = OTHER_SIZE_STEP ** ((turn // 2 + 1) * (turn % 2 * 2 - 1)), age // OTHER_SIZES
    for axis in range(2):
        search.size[axis] = motion.size[axis] * factor
        span = max(frame[axis] - search.size[axis], 0.0)  # Further out, the repeated edge would win.
        parts = max(FRAME_PARTS, math.ceil(span / (MAX_SCAN * SCAN_PITCH * search.size[axis])))
        search.extent[axis] = span / parts
        search.window[axis] = (frame[axis] - span) / 2 + (part % parts + 0.5) * search.extent[axis]
        part //= parts
    return True


def weigh_evidence(search: Any, motion: Any, params: Any) -> bool:
    """Take in this frame's sighting and verdict, and set the score. Gives whether the target is in sight."""
    is_back = search.jumped or (motion.score == LOST and search.found and search.match >= params.jump_match)
    motion.evidence += (1.0 if is_back else params.evidence_rate) * (search.likeness - motion.evidence)
    if search.verdict == MATCHED:
        motion.evidence = max(motion.evidence, params.first_evidence)
        motion.hits, motion.misses = motion.hits + 1, 0
    elif search.verdict == MISSED and motion.hits:  # The detector may not know one that it never found.
        motion.misses += 1
    evidence = motion.evidence - params.miss_penalty * motion.misses
    if not search.found:
        evidence = min(min(evidence, search.likeness), UNFOUND_EVIDENCE * params.min_evidence)
    search.score = compute_score(evidence, params)
    return evidence >= params.min_evidence


def end_search(search: Any, motion: Any, frame: Any, params: Any) -> None:
    """Move the target by an alpha-beta filter, or let it coast. The search is left on its best window."""
    in_sight, was_lost = weigh_evidence(search, motion, params), motion.score == LOST
    for axis in range(2):
        predicted, margin = predict(motion, axis), OVERHANG * motion.size[axis]
        if search.attempt > 0 and not search.jumped:
            search.window[axis], search.size[axis] = predicted, motion.size[axis]
        residual, trust = search.center[axis] - predicted, 1.0
        if search.found and not was_lost and abs(residual) < params.near_radius * motion.size[axis]:
            trust = params.crossing_trust if motion.is_crossing and search.verdict != MATCHED else 1.0
            motion.velocity[axis] += params.velocity_rate * trust * trust * residual
        elif not motion.is_crossing:
            motion.velocity[axis] *= params.coasting
        motion.center[axis] = min(max(predicted + trust * residual, -margin), frame[axis] + margin)
        if in_sight:
            motion.last_seen[axis], motion.size[axis] = motion.center[axis], search.size[axis]
    motion.score = motion.evidence if in_sight else LOST
    motion.frames_lost = 0 if in_sight else motion.frames_lost % MAX_COUNT + 1
    is_seen = search.verdict == MATCHED or (in_sight and not motion.hits)
    motion.frames_unseen = 0 if is_seen else motion.frames_unseen + 1


def should_learn(motion: Any, frame: Any) -> bool:
    is_whole = not is_cut_off(motion.center, motion.size, frame, MIN_SHOWN)
    return motion.score != LOST and is_whole and not motion.is_crossing


def should_resize(search: Any, motion: Any, frame: Any) -> bool:
    return should_learn(motion, frame) and search.verdict != MATCHED


def scale_side(motion: Any, axis: int, step: float, frame: Any) -> None:
    """Multiply a side by exp(step), but take it no further below MIN_SIDE or beyond the frame's."""
    old = motion.size[axis]
    motion.size[axis] = min(max(old * math.exp(step), min(old, MIN_SIDE)), max(old, frame[axis]))


def fit_trials(responses: Any, energies: Any, before: int, after: int, params: Any) -> float:
    """Where the response peaks between two opposite trials, from -1 to 1.

    Raw responses favour a box that is a tenth too large, and normalized ones a tenth too small. This takes
    their geometric mean.
    """
    low = responses[before] * (energies[SAME] / energies[before]) ** 0.25
    high = responses[after] * (energies[SAME] / energies[after]) ** 0.25
    return fit_parabola(low, responses[SAME], high, params.size_damping)


def resize(motion: Any, responses: Any, energies: Any, frame: Any, params: Any) -> None:
    """Step the box's scale and aspect ratio towards the best of the TRIALS."""
    scale = params.size_step * fit_trials(responses, energies, SMALLER, LARGER, params)
    aspect = params.aspect_rate * params.size_step * fit_trials(responses, energies, TALLER, WIDER, params)
    aspect -= params.aspect_pull * math.log(motion.size[0] / motion.size[1] / motion.reference_aspect)
    scale_side(motion, 0, scale + aspect, frame)
    scale_side(motion, 1, scale - aspect, frame)


def plan_learning(search: Any, motion: Any, params: Any) -> None:
    """Choose the templates' rates, and which windows to store and to replay, as they were or mirrored."""
    turn = int(motion.frames_learned)
    search.replayed, search.mirrored = turn % 2, turn // 2 % 2
    search.reference_rate, search.recent_rate, search.stored = 0.0, params.template_rate, -1
    if search.verdict == MATCHED:
        search.reference_rate, search.stored = params.reference_rate, 0
        motion.reference_aspect = motion.size[0] / motion.size[1]
    if turn % MEMORY_INTERVAL == 0:
        search.stored = 1
    if not motion.has_reference:
        search.reference_rate, search.recent_rate, search.stored = 1.0, 1.0, 0
    motion.has_reference, motion.frames_learned = 1, turn % MAX_COUNT + 1


def follow_outline(search: Any, motion: Any, means: Any, frame: Any, params: Any) -> None:
    """Move a pair of edges out if more of the target's colours lie on them than did in the reference view."""
    contrast = max(means[INSIDE] - means[OUTSIDE], 0.0)
    for axis in range(2):
        share = (means[SIDES + axis] - means[OUTSIDE]) / (contrast + MIN_COLOR_CONTRAST)
        if motion.frames_learned == 1 or search.verdict == MATCHED:
            motion.reference_outline[axis] = share
        change = share - motion.reference_outline[axis]
        scale_side(motion, axis, params.outline_rate * contrast * contrast * change, frame)
