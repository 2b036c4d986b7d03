"""The tracker in Numba: a thread takes each of its targets through the whole frame."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import inline, jit
from gpushift.backend.threads import parallel
from gpushift.ops.track.cpu_patches import (
    PLANE,
    ROW,
    SIDE,
    Frame,
    Scratch,
    at,
    back_correlate,
    correlate,
    describe,
    new_scratch,
    sample,
    step,
)
from gpushift.ops.track.recipe import (
    APART,
    BINS,
    CELL,
    CHANNELS,
    FILTER,
    FIRST_ASPECT,
    GAIN,
    GRID,
    HEIGHT,
    LOW,
    PIXEL_TYPES,
    POOL,
    SCAN_ROUNDING,
    SEEN_X,
    SEEN_Y,
    SHIFTS,
    STANDING,
    SURVEY,
    SURVEY_PER_BOX,
    THUMBNAIL,
    TINY,
    TRIALS,
    USUAL,
    VX,
    VY,
    WIDTH,
    State,
    Tables,
    Tuning,
    X,
    Y,
)

_NANOSECONDS_A_TARGET = 200_000
_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(PIXEL_TYPES)}
_MIDDLE = (SHIFTS - 1) / 2
_TILE = SIDE - THUMBNAIL + 1
Pair = tuple[float, float]
Box = tuple[float, float, float, float]


class _Target(NamedTuple):
    """One target's rows of the state."""

    row: int
    motion: np.ndarray
    filter: np.ndarray
    first_filter: np.ndarray
    colours: np.ndarray
    thumbnail: np.ndarray
    levels: tuple[float, float, float]


def start(pixels: np.ndarray, state: State, tables: Tables, tuning: Tuning) -> State:
    frame, flat, count = _frame(pixels), _flat(state), len(state.motion)
    parallel(
        lambda first, stop: _start(frame, new_scratch(), flat, tables, tuning, first, stop),
        count,
        2 * count * _NANOSECONDS_A_TARGET,
    )
    return state


def advance(
    pixels: np.ndarray, state: State, tables: Tables, tuning: Tuning
) -> tuple[State, np.ndarray, np.ndarray, np.ndarray]:
    frame, flat, count, before = _frame(pixels), _flat(state), len(state.motion), state.motion.copy()
    boxes, scores = np.empty((count, 4), np.float32), np.empty(count, np.float32)

    def task(first: int, stop: int) -> None:
        _advance(frame, new_scratch(), flat, tables, tuning, before, boxes, scores, first, stop)

    parallel(task, count, count * _NANOSECONDS_A_TARGET, pieces_per_worker=4)
    return state, boxes, scores, state.motion[:, STANDING] < 0


def _frame(pixels: np.ndarray) -> Frame:
    return Frame(pixels.ctypes.data, _TYPE_CODES[pixels.dtype], *pixels.shape, *pixels.strides)


def _flat(state: State) -> State:
    return state._replace(filters=state.filters.reshape(-1, 2, FILTER * ROW))


@jit(_nrt=False)
def _start(
    frame: Frame, work: Scratch, state: State, tables: Tables, tuning: Tuning, first: int, stop: int
) -> None:
    for row in range(first, stop):
        target = _target(state, tuning, row)
        _survey(frame, work, target, tables, (1.0, 1.0, 1.0))
        _share_colours(work, target, tuning)
        _look(frame, work, target, tables, tuning, _pair(target.motion, X))
        for _ in range(int(tuning.first_steps)):
            _fit(work, target, tables, tuning, (0.0, 0.0), tuning.first_rate)
        for i in range(FILTER * ROW):
            target.first_filter[i] = target.filter[i]
        target.motion[USUAL] = max(
            tuning.first_usual * _match(work, tuning, SHIFTS**2 // 2), tuning.least_usual
        )


@jit(_nrt=False)
def _advance(
    frame: Frame,
    work: Scratch,
    state: State,
    tables: Tables,
    tuning: Tuning,
    before: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    first: int,
    stop: int,
) -> None:
    for row in range(first, stop):
        target, unsure = _target(state, tuning, row), state.unsure[row]
        motion, heading, seen = target.motion, _heading(before[row]), before[row, STANDING] >= 0
        _share_colours(work, target, tuning)
        place, score, found, sure = heading, 0.0, False, False
        for attempt in range(3):
            centre, needed = heading, tuning.keep_score if seen else tuning.regain_score
            if attempt:
                centre, reach = _scan_area(frame, motion, tuning, heading, unsure, attempt == 1)
                centre = _scan(frame, work, target, tables, tuning, before, centre, reach)
                needed = max(tuning.jump_score, score * tuning.jump_margin)
            pitch = _look(frame, work, target, tables, tuning, centre)
            shift, rating = _locate(work, target, tuning, before, centre, pitch)
            if rating >= needed or not attempt:
                score = rating
            if rating >= needed:
                place, found = (centre[0] + shift[0] * pitch[0], centre[1] + shift[1] * pitch[1]), True
                sure = rating >= tuning.confirm_score or not (attempt or unsure)
            if sure:
                break
        for axis, length in enumerate((frame.width, frame.height)):
            motion[X + axis] = min(max(place[axis], 0), length)
            surprise = motion[X + axis] - heading[axis]
            if found and seen and abs(surprise) < tuning.near_reach * motion[WIDTH + axis]:
                motion[VX + axis] += tuning.velocity_rate * surprise
            else:
                motion[VX + axis] *= tuning.coasting
        if found:
            motion[SEEN_X], motion[SEEN_Y] = motion[X], motion[Y]
            rate = tuning.usual_rate if sure else tuning.unsure_rate
            motion[USUAL] = max(motion[USUAL] * (1 + rate * (score - 1)), tuning.least_usual)
        if sure:
            _resize(frame, work, target, tables, tuning)
            _fit(work, target, tables, tuning, shift, tuning.filter_rate)
            pull = np.float32(tuning.filter_pull)
            for i in range(FILTER * ROW):
                target.filter[i] += pull * (target.first_filter[i] - target.filter[i])
            rates = tuning.target_rate, tuning.surroundings_rate, tuning.thumbnail_rate
            _survey(frame, work, target, tables, rates)
        motion[STANDING] = score if found else -1
        state.unsure[row], scores[row] = 0 if sure else unsure + 1, min(score, 1)
        for axis in range(2):
            size = motion[WIDTH + axis]
            boxes[row, axis], boxes[row, 2 + axis] = motion[SEEN_X + axis] - size / 2, size


@inline
def _target(state: State, tuning: Tuning, row: int) -> _Target:
    motion, filters = state.motion[row], state.filters[row]
    levels = np.float64(motion[LOW]), np.float64(motion[GAIN]), tuning.headroom
    return _Target(row, motion, filters[0], filters[1], state.colours[row], state.thumbnails[row], levels)


@inline
def _pair(motion: np.ndarray, column: int) -> Pair:
    return np.float64(motion[column]), np.float64(motion[column + 1])


@inline
def _heading(motion: np.ndarray) -> Pair:
    return np.float64(motion[X] + motion[VX]), np.float64(motion[Y] + motion[VY])


@inline
def _vertex(before: float, middle: float, after: float) -> float:
    """Where the parabola through three values peaks, from -1 to 1."""
    return min(max((after - before) / (2 * max(2 * middle - before - after, 1e-6)), -1.0), 1.0)


@inline
def _match(work: Scratch, tuning: Tuning, peak: int) -> float:
    return max(work.response[peak], 0.0) ** tuning.filter_weight * work.blurred[peak] ** (
        1 - tuning.filter_weight
    )


@step
def _share_colours(work: Scratch, target: _Target, tuning: Tuning) -> None:
    for i in range(BINS):
        own = target.colours[i, 0]
        work.shares[i] = own / (own + target.colours[i, 1] + np.float32(tuning.rare_colour))


@step
def _cells_of(
    frame: Frame, work: Scratch, target: _Target, tables: Tables, tuning: Tuning, box: Box, count: int
) -> Pair:
    """Describe the grid, into `cells`, or the filter's share of it, into `small`. Gives a cell's size."""
    x, y, width, height = box
    margin = tuning.context * math.sqrt(width * height) + tuning.padding
    across, down, side = (width + margin) / FILTER, (height + margin) / FILTER, count * CELL + 2
    sample(frame, work, target.levels, (x, y), (across / CELL, down / CELL), (side, side))
    describe(work, tables, tuning, count, work.cells if count == GRID else work.small)
    return across, down


@step
def _look(frame: Frame, work: Scratch, target: _Target, tables: Tables, tuning: Tuning, centre: Pair) -> Pair:
    """Fill in the filter's `response` and the `blurred` back-projection. Gives a cell's size."""
    pitch = _cells_of(
        frame, work, target, tables, tuning, centre + _pair(target.motion, WIDTH), np.int64(GRID)
    )
    mean = simd.splat(np.float32(0), CHANNELS)
    for i in range(0, GRID * GRID * CHANNELS, CHANNELS):
        mean += simd.load(work.cells, i, CHANNELS)
    mean *= 1 / GRID**2
    for i in range(0, GRID * GRID * CHANNELS, CHANNELS):
        simd.store(work.cells, i, simd.load(work.cells, i, CHANNELS) - mean)
    _respond(work, target.filter, work.response)
    for y in range(SHIFTS):
        blurred = simd.splat(np.float32(0), SHIFTS)
        for j in range(FILTER):
            for i in range(FILTER):
                weight = tables.window[j] * tables.window[i]
                blurred += simd.load(work.likeness, (y + j) * GRID + i, SHIFTS) * weight
        simd.store(work.blurred, y * SHIFTS, blurred)
    return pitch


@inline
def _respond(work: Scratch, kernel: np.ndarray, out: np.ndarray) -> None:
    correlate(
        work.cells, kernel, out, np.int64(FILTER), np.int64(CHANNELS), (np.int64(SHIFTS), np.int64(SHIFTS))
    )


@step
def _locate(
    work: Scratch, target: _Target, tuning: Tuning, before: np.ndarray, centre: Pair, pitch: Pair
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
                distance = ((x - _MIDDLE) ** 2 + (y - _MIDDLE) ** 2) / _MIDDLE**2
                work.ranks[i] = fused[i] * (1 - tuning.move_penalty * distance)
    peak = _best_unclaimed(work, target, tuning, before, centre, pitch, (np.int64(SHIFTS), np.int64(SHIFTS)))
    if work.ranks[peak] == -np.inf:
        return (0.0, 0.0), 0.0
    across = peak % SHIFTS - _MIDDLE + _vertex(fused[peak - 1], fused[peak], fused[peak + 1])
    down = peak // SHIFTS - _MIDDLE + _vertex(fused[peak - SHIFTS], fused[peak], fused[peak + SHIFTS])
    return (across, down), _match(work, tuning, peak) / target.motion[USUAL]


@step
def _best_unclaimed(
    work: Scratch,
    target: _Target,
    tuning: Tuning,
    before: np.ndarray,
    centre: Pair,
    pitch: Pair,
    shape: tuple[int, int],
) -> int:
    """Strike rivals' claims out of `ranks`, a map around `centre`, and give the best place that is left."""
    own, (columns, rows), clear = before[target.row], shape, True
    own_x, own_y = _heading(own)
    reach_x, reach_y = tuning.claim * own[WIDTH], tuning.claim * own[HEIGHT]
    for row in range(len(before)):
        other = before[row]
        ratio_x, ratio_y = other[WIDTH] / own[WIDTH], other[HEIGHT] / own[HEIGHT]
        if row == target.row or max(ratio_x, ratio_y, 1 / min(ratio_x, ratio_y)) > tuning.rival_size:
            continue
        x, y = _heading(other)
        close = abs(x - own_x) < reach_x and abs(y - own_y) < reach_y
        clear = clear and not close
        outranks = other[STANDING] > own[STANDING] or (other[STANDING] == own[STANDING] and row < target.row)
        if own[APART] and other[APART] and other[STANDING] >= 0 and (outranks or not close):
            left, right = _span(x - centre[0], reach_x, pitch[0], columns)
            top, bottom = _span(y - centre[1], reach_y, pitch[1], rows)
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


@inline
def _span(offset: float, reach: float, pitch: float, count: int) -> tuple[int, int]:
    """The places along a side of a map that lie within `reach` of `offset` from its middle."""
    middle = offset / pitch + (count - 1) / 2
    return max(math.ceil(middle - reach / pitch), 0), min(math.floor(middle + reach / pitch) + 1, count)


@step
def _scan_area(
    frame: Frame, motion: np.ndarray, tuning: Tuning, heading: Pair, unsure: int, near: bool
) -> tuple[Pair, Pair]:
    """The centre of the area to scan, and half its size."""
    width, height = _pair(motion, WIDTH)
    if near:
        reach = min(tuning.near_reach + tuning.near_growth * unsure, tuning.near_limit)
        return heading, (reach * width, reach * height)
    boxes = tuning.scan_limit * POOL / SURVEY_PER_BOX
    columns = math.ceil(max(tuning.frame_parts, frame.width / (boxes * width)))
    rows = math.ceil(max(tuning.frame_parts, frame.height / (boxes * height)))
    across, down = frame.width / columns, frame.height / rows
    return ((unsure % columns + 0.5) * across, (unsure // columns % rows + 0.5) * down), (
        across / 2,
        down / 2,
    )


@step
def _scan(
    frame: Frame,
    work: Scratch,
    target: _Target,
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
    width, height = _pair(target.motion, WIDTH)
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
            correlate(work.scanned, kernel, work.ranks, np.int64(THUMBNAIL), np.int64(4), (across, down))
            peak = _best_unclaimed(work, target, tuning, before, (x, y), pitch, (across, down))
            if work.ranks[peak] > highest:
                highest = work.ranks[peak]
                x += (peak % across - (across - 1) / 2) * pitch[0]
                best = x, y + (peak // across - (down - 1) / 2) * pitch[1]
    return best


@step
def _resize(frame: Frame, work: Scratch, target: _Target, tables: Tables, tuning: Tuning) -> None:
    motion, tried, (width, height) = target.motion, work.fused, _pair(target.motion, WIDTH)
    for trial, (wider, taller) in enumerate(TRIALS):
        size = width * math.exp(wider * tuning.size_step), height * math.exp(taller * tuning.size_step)
        _cells_of(frame, work, target, tables, tuning, _pair(motion, X) + size, np.int64(FILTER))
        total = simd.splat(np.float32(0), 8)
        for i in range(0, FILTER * ROW, 8):
            total += simd.load(work.small, i, 8) * simd.load(target.filter, i, 8)
        tried[trial] = simd.total(total)
    scale = tuning.scale_rate * tuning.size_step * _vertex(tried[1], tried[0], tried[2])
    aspect = tuning.aspect_rate * tuning.size_step * _vertex(tried[3], tried[0], tried[4])
    aspect -= tuning.aspect_pull * math.log(width / height / motion[FIRST_ASPECT])
    for axis, length in enumerate((frame.width, frame.height)):
        old = motion[WIDTH + axis]
        new = old * math.exp(scale - aspect if axis else scale + aspect)
        motion[WIDTH + axis] = min(max(new, min(old, tuning.smallest_side)), max(old, length))


@step
def _fit(work: Scratch, target: _Target, tables: Tables, tuning: Tuning, shift: Pair, rate: float) -> None:
    """Move the filter towards a response that peaks at `shift` and is 0 elsewhere."""
    errors, change, direction = work.fused, work.ranks, work.small
    for i in range(2 * SHIFTS):
        change[i] = math.exp(-(((i % SHIFTS - _MIDDLE - shift[i // SHIFTS]) / tuning.peak_width) ** 2) / 2)
    for i in range(SHIFTS**2):
        errors[i] = np.float64(change[i % SHIFTS]) * change[SHIFTS + i // SHIFTS] - work.response[i]
    back_correlate(work.cells, errors, direction)
    slope = curvature = 0.0
    for cell in range(FILTER**2):
        gradient = simd.load(direction, cell * CHANNELS, CHANNELS)
        focused = gradient * tables.focus[cell // FILTER, cell % FILTER]
        simd.store(direction, cell * CHANNELS, focused)
        slope += simd.total(gradient * focused)
    _respond(work, direction, change)
    for i in range(SHIFTS**2):
        curvature += change[i] ** 2
    length = np.float32(rate * slope / (curvature + tuning.damping * slope + TINY))
    for i in range(FILTER * ROW):
        target.filter[i] += length * direction[i]
    for i in range(SHIFTS**2):
        work.response[i] += length * change[i]


@step
def _survey(
    frame: Frame, work: Scratch, target: _Target, tables: Tables, rates: tuple[float, float, float]
) -> None:
    """Blend what is in and around the box into the two histograms and the thumbnail."""
    (x, y), (width, height) = _pair(target.motion, X), _pair(target.motion, WIDTH)
    pitch = width / SURVEY_PER_BOX, height / SURVEY_PER_BOX
    sample(frame, work, target.levels, (x, y), pitch, (np.int64(SURVEY), np.int64(SURVEY)))
    left, right = _span(frame.width / 2 - x, frame.width / 2, pitch[0], SURVEY)
    top, bottom = _span(frame.height / 2 - y, frame.height / 2, pitch[1], SURVEY)
    for zone in range(2):
        for i in range(BINS):
            work.votes[i] = 0
        total = 0
        for j in range(top, bottom):
            for i in range(left, right):
                votes = tables.zones[at(j), at(i), zone]
                if votes:
                    work.votes[work.bins[at(j * SURVEY + i)]] += np.float32(votes)
                    total += votes
        rate, share = np.float32(rates[zone]), np.float32(1 / max(total, 1))
        for i in range(BINS):
            target.colours[i, zone] += rate * (
                work.votes[i] * share + np.float32(TINY) - target.colours[i, zone]
            )
    corner = (SURVEY - THUMBNAIL * POOL) // 2 * (SURVEY + 1)
    for j in range(THUMBNAIL):
        for i in range(THUMBNAIL):
            for channel in range(3):
                pooled = simd.splat(np.float32(0), POOL)
                for row in range(j * POOL, (j + 1) * POOL):
                    pooled += simd.load(work.planes, channel * PLANE + corner + row * SURVEY + i * POOL, POOL)
                old = target.thumbnail[j, i, channel]
                target.thumbnail[j, i, channel] += rates[2] * (simd.total(pooled) / POOL**2 - old)
