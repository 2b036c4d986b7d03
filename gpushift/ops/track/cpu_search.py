"""Finding one target in a frame in Numba: where it was heading, then nearby, then anywhere."""

import math

import numpy as np

from gpushift.backend.jit import bare_fused, bare_inline
from gpushift.ops.track.cpu_looking import (
    MIDDLE,
    Pair,
    Target,
    heading_of,
    look,
    match,
    pair_at,
    share_colours,
    span,
    vertex,
)
from gpushift.ops.track.cpu_patches import (
    PLANE,
    SIDE,
    Frame,
    Scratch,
    at,
    correlate,
    sample,
)
from gpushift.ops.track.recipe import (
    APART,
    CROSSING,
    HEIGHT,
    NEAR,
    OTHER_SIZES,
    PARTS_A_FRAME,
    POOL,
    RESIZED,
    SCAN_ROUNDING,
    SHIFTS,
    STANDING,
    SURVEY_PER_BOX,
    THUMBNAIL,
    TINY,
    USUAL,
    VX,
    VY,
    WIDTH,
    Tables,
    Tuning,
)

_TILE = SIDE - THUMBNAIL + 1


@bare_inline
def search(
    frame: Frame,
    work: Scratch,
    target: Target,
    tables: Tables,
    tuning: Tuning,
    before: np.ndarray,
    unsure: int,
) -> tuple[Pair, Pair, float, bool, bool]:
    """The target's place, its shift in the last look, its score, and whether it is found, and surely."""
    motion, heading, seen = target.motion, heading_of(target.motion), target.motion[STANDING] >= 0
    share_colours(work, target, tuning)
    place, score, found, sure = heading, 0.0, False, False
    width, height = pair_at(motion, WIDTH)
    for attempt in range(RESIZED + 1):
        centre, needed = heading, tuning.keep_score if seen else tuning.regain_score
        if attempt:
            needed = max(tuning.jump_score, score * tuning.jump_margin)
            if attempt == RESIZED:
                if found:
                    break
                turn, needed = unsure % OTHER_SIZES, tuning.confirm_score
                factor = tuning.other_size ** float((turn // 2 + 1) * (turn % 2 * 2 - 1))
                motion[WIDTH], motion[HEIGHT] = width * factor, height * factor
            centre, reach = _scan_area(frame, motion, tuning, unsure, attempt)
            centre = _scan(frame, work, target, tables, tuning, before, centre, reach)
            room = min(centre[0], frame.width - centre[0]), min(centre[1], frame.height - centre[1])
            if attempt == RESIZED and (2 * room[0] < motion[WIDTH] or 2 * room[1] < motion[HEIGHT]):
                break  # What the frame's edge cuts off could be of any size.
        pitch = look(frame, work, target, tables, tuning, centre)
        shift, rating = _locate(work, target, tuning, before, centre, pitch)
        if rating >= needed or not attempt:
            score = rating
        if rating >= needed:
            place, found = (centre[0] + shift[0] * pitch[0], centre[1] + shift[1] * pitch[1]), True
            sure = rating >= tuning.confirm_score or not (attempt or unsure)
        if sure:
            break
    if not found:
        motion[WIDTH], motion[HEIGHT] = width, height
    return place, shift, score, found, sure


@bare_fused
def _locate(
    work: Scratch, target: Target, tuning: Tuning, before: np.ndarray, centre: Pair, pitch: Pair
) -> tuple[Pair, float]:
    """The best peak's shift in cells, and its score."""
    fused = work.fused
    for i in range(SHIFTS**2):
        fused[i] = work.response[i] + tuning.colour_share * (work.blurred[i] - work.response[i])
        work.ranks[i] = -np.inf
    for y in range(1, SHIFTS - 1):
        for x in range(1, SHIFTS - 1):
            i = y * SHIFTS + x
            if fused[i] >= max(fused[i - 1], fused[i + 1], fused[i - SHIFTS], fused[i + SHIFTS]):
                distance = ((x - MIDDLE) ** 2 + (y - MIDDLE) ** 2) / MIDDLE**2
                work.ranks[i] = fused[i] * (1 - tuning.move_penalty * distance)
    peak = _best_unclaimed(work, target, tuning, before, centre, pitch, (np.int64(SHIFTS), np.int64(SHIFTS)))
    if work.ranks[peak] == -np.inf:
        return (0.0, 0.0), 0.0
    across = peak % SHIFTS - MIDDLE + vertex(fused[peak - 1], fused[peak], fused[peak + 1], TINY)
    down = peak // SHIFTS - MIDDLE + vertex(fused[peak - SHIFTS], fused[peak], fused[peak + SHIFTS], TINY)
    return (across, down), match(work, tuning, peak) / target.motion[USUAL]


@bare_fused
def _best_unclaimed(
    work: Scratch,
    target: Target,
    tuning: Tuning,
    before: np.ndarray,
    centre: Pair,
    pitch: Pair,
    shape: tuple[int, int],
) -> int:
    """Strike rivals' claims out of `ranks`, a map around `centre`, and give the best place that is left."""
    own, (columns, rows), clear = before[target.row], shape, True
    (own_x, own_y), (width, height) = heading_of(own), pair_at(own, WIDTH)
    horizon = abs(centre[0] - own_x) + columns * pitch[0] + width
    target.motion[CROSSING] = 0
    for row in range(len(before)):
        x, y = heading_of(before[row])
        if abs(x - own_x) > horizon or row == target.row:
            continue
        other = before[row]
        wider, taller = other[WIDTH] / width, other[HEIGHT] / height
        if max(wider, taller, 1 / min(wider, taller)) > tuning.rival_size:
            continue
        gap = max(abs(x - own_x) / width, abs(y - own_y) / height)
        clear = clear and gap >= tuning.claim
        if not (own[APART] and other[APART]):
            continue
        speed = max(abs(other[VX] - own[VX]) / width, abs(other[VY] - own[VY]) / height)
        if gap < tuning.crossing_reach and speed > tuning.crossing_speed:
            target.motion[CROSSING] = 1
        outranks = other[STANDING] > own[STANDING] or (other[STANDING] == own[STANDING] and row < target.row)
        if other[STANDING] >= 0 and (outranks or gap >= tuning.claim):
            left, right = span(x - centre[0], tuning.claim * width, pitch[0], columns)
            top, bottom = span(y - centre[1], tuning.claim * height, pitch[1], rows)
            for j in range(top, bottom):
                for i in range(left, right):
                    work.ranks[j * columns + i] = -np.inf
    if clear:
        target.motion[APART] = 1
    best, highest = 0, work.ranks[0]
    for i in range(rows * columns):
        if work.ranks[i] > highest:
            best, highest = i, work.ranks[i]
    return best


@bare_fused
def _scan_area(
    frame: Frame, motion: np.ndarray, tuning: Tuning, unsure: int, attempt: int
) -> tuple[Pair, Pair]:
    """The centre of the area to scan, and half its size."""
    width, height = pair_at(motion, WIDTH)
    if attempt == NEAR:
        reach = min(tuning.near_reach + tuning.near_growth * unsure, tuning.near_limit)
        return heading_of(motion), (reach * width, reach * height)
    part, parts = unsure * PARTS_A_FRAME + attempt - NEAR - 1, tuning.frame_parts
    if attempt == RESIZED:
        part, parts = unsure // OTHER_SIZES, tuning.resized_parts
    boxes = tuning.scan_limit * POOL / SURVEY_PER_BOX
    columns = math.ceil(max(parts, frame.width / (boxes * width)))
    rows = math.ceil(max(parts, frame.height / (boxes * height)))
    across, down = frame.width / columns, frame.height / rows
    centre = (part % columns + 0.5) * across, (part // columns % rows + 0.5) * down
    return centre, (across / 2, down / 2)


@bare_fused
def _scan(
    frame: Frame,
    work: Scratch,
    target: Target,
    tables: Tables,
    tuning: Tuning,
    before: np.ndarray,
    centre: Pair,
    reach: Pair,
) -> Pair:
    """The place in the area that looks most like the target's thumbnail, and has the most of its colours."""
    kernel, variance = work.small, tuning.least_variance
    for channel in range(3):
        mean = 0.0
        for i in range(THUMBNAIL**2):
            weight = tables.thumbnail[i // THUMBNAIL, i % THUMBNAIL]
            value = target.thumbnail[i // THUMBNAIL, i % THUMBNAIL, channel]
            kernel[4 * i + channel], kernel[4 * i + 3] = 2 * weight * value, weight
            mean, variance = mean + weight * value, variance + weight * value * value
        variance -= mean * mean
    colour_weight = np.float32(tuning.scan_colour_weight * variance)
    width, height = pair_at(target.motion, WIDTH)
    pitch = width * POOL / SURVEY_PER_BOX, height * POOL / SURVEY_PER_BOX
    columns, rows = int(2 * reach[0] / pitch[0] + SCAN_ROUNDING), int(2 * reach[1] / pitch[1] + SCAN_ROUNDING)
    best, highest = centre, -np.inf
    for top in range(0, rows, _TILE):
        for left in range(0, columns, _TILE):
            across, down = min(_TILE, columns - left), min(_TILE, rows - top)
            x = centre[0] + (left + (across - columns) / 2) * pitch[0]
            y = centre[1] + (top + (down - rows) / 2) * pitch[1]
            shape = across + THUMBNAIL - 1, down + THUMBNAIL - 1
            sample(frame, work, target.levels, (x, y), pitch, shape)
            for i in range(shape[0] * shape[1]):
                rest = colour_weight * work.shares[work.bins[at(i)]]
                for channel in range(3):
                    value = work.planes[at(channel * PLANE + i)]
                    work.scanned[at(4 * i + channel)] = value
                    rest -= value * value
                work.scanned[at(4 * i + 3)] = rest
            correlate(
                work.scanned[:], kernel[:], work.ranks[:], np.int64(THUMBNAIL), np.int64(4), (across, down)
            )
            peak = _best_unclaimed(work, target, tuning, before, (x, y), pitch, (across, down))
            if work.ranks[peak] > highest:
                highest = work.ranks[peak]
                x += (peak % across - (across - 1) / 2) * pitch[0]
                best = x, y + (peak // across - (down - 1) / 2) * pitch[1]
    return best
