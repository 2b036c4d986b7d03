"""Finding one target in a frame in Numba: where it was heading, then nearby, then anywhere."""

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import fused_no_alloc, inline_no_alloc
from gpushift.ops.cpu_scalars import larger, smaller
from gpushift.ops.track.cpu_looking import heading_of, look, match, share_colours, span, vertex
from gpushift.ops.track.cpu_pairs import Pair, floats, pair, read, wholes, write
from gpushift.ops.track.cpu_patches import MAP, PLANE, Target, at, correlate, frame_size, sample
from gpushift.ops.track.recipe import (
    NEAR,
    OTHER_SIZES,
    RESIZED,
    SCAN_PITCH,
    SCAN_ROUNDING,
    SHIFTS,
    SIDE,
    THUMBNAIL,
    TINY,
)

_TILE = SIDE - THUMBNAIL + 1


@inline_no_alloc
def search(target: Target, before: np.ndarray, row: int) -> tuple[Pair, Pair, float, bool, bool]:
    """The target's place, its shift in the last look, its score, and whether it is found, and surely.

    `before` is every target's motion, as the last frame left it, and `row` is this one's place there.
    """
    motion, tables, tuning, size = target.motion, target.tables, target.tuning, read(target.motion.size)
    share_colours(target)
    place = centre = shift = heading_of(motion)
    score, found, sure = 0.0, False, False
    for attempt in range(RESIZED + 1):
        if sure | (found & (attempt == RESIZED)):
            break
        if attempt == RESIZED:
            write(motion.size, size * tables.other_sizes[np.int64(motion.unsure) % OTHER_SIZES])
        needed = larger(tables.needed[attempt], score * tuning.jump_margin)
        if attempt:
            centre = _scan(target, before, row, attempt)
        elif motion.standing < 0:
            needed = tuning.regain_score
        room = simd.minimum(centre, frame_size(target) - centre)
        if (attempt == RESIZED) & simd.total(2 * room < read(motion.size)):
            break  # What the frame's edge cuts off could be of any size.
        pitch = look(target, centre)
        shift, rating = _locate(target, before, row, centre, pitch)
        if not attempt:
            score = rating
        if rating >= needed:
            place, score, found = centre + shift * pitch, rating, True
            sure = (rating >= tuning.confirm_score) | (attempt + motion.unsure == 0)
    if not found:
        write(motion.size, size)
    return place, shift, score, found, sure


@inline_no_alloc
def _largest(values: Pair) -> float:
    x, y = floats(simd.absolute(values))
    return larger(x, y)


@inline_no_alloc
def _from_middle(index: int, shape: Pair) -> Pair:
    columns, _ = wholes(shape)
    return pair(index % columns, index // columns) - (shape - 1) / 2


@fused_no_alloc
def _locate(target: Target, before: np.ndarray, row: int, centre: Pair, pitch: Pair) -> tuple[Pair, float]:
    """The best peak's shift in cells, and its score."""
    work, fused, ranks, shape = target.work, target.work.fused, target.work.ranks, pair(SHIFTS, SHIFTS)
    for i in range(MAP):
        response = work.response[at(i)]
        fused[at(i)] = response + target.tuning.colour_share * (work.blurred[at(i)] - response)
        ranks[at(i)] = -np.inf
    for i in range(SHIFTS, MAP - SHIFTS):
        own, weight = fused[at(i)], target.tables.peak_weights[at(i)]
        around = larger(
            larger(fused[at(i - 1)], fused[at(i + 1)]), larger(fused[at(i - SHIFTS)], fused[at(i + SHIFTS)])
        )
        if (weight > 0) & (own >= around):
            ranks[at(i)] = own * weight
    peak, rank = _best_unclaimed(target, before, row, centre, pitch, shape)
    if rank == -np.inf:
        return pair(0, 0), 0.0
    less, more = pair(fused[peak - 1], fused[peak - SHIFTS]), pair(fused[peak + 1], fused[peak + SHIFTS])
    shift = _from_middle(peak, shape) + vertex(less, fused[peak], more, TINY)
    return shift, match(target, peak) / target.motion.usual


@fused_no_alloc
def _best_unclaimed(
    target: Target, before: np.ndarray, row: int, centre: Pair, pitch: Pair, shape: Pair
) -> tuple[int, float]:
    """Strike rivals' claims out of `ranks`, a map around `centre`, and give the best place and rank left."""
    own, tuning, ranks, (columns, rows) = before[row], target.tuning, target.work.ranks, wholes(shape)
    heading, size, crowded, crossing = heading_of(own), read(own.size), False, False
    horizon = simd.absolute(centre - heading) + shape * pitch + size
    for index in range(len(before)):
        other = before[at(index)]
        place = heading_of(other)
        if simd.total(simd.absolute(place - heading) > horizon) | (index == row):
            continue
        ratio, gap = read(other.size) / size, _largest((place - heading) / size)
        alike = _largest(simd.maximum(ratio, 1 / ratio)) <= tuning.rival_size
        rival = alike & (own.apart * other.apart > 0)
        speed = (read(other.velocity) - read(own.velocity)) / size
        crowded |= alike & (gap < tuning.claim)
        crossing |= rival & (gap < tuning.crossing_reach) & (_largest(speed) > tuning.crossing_speed)
        lead = other.standing - own.standing
        outranks = (lead > 0) | ((lead == 0) & (index < row))
        if rival & (other.standing >= 0) & (outranks | (gap >= tuning.claim)):
            (left, top), (right, bottom) = span(place - centre, tuning.claim * size, pitch, shape)
            for y in range(top, bottom):
                for x in range(left, right):
                    ranks[at(y * columns + x)] = -np.inf
    target.motion.apart, target.motion.crossing = (own.apart > 0) | (not crowded), crossing
    best, highest = 0, ranks[0]
    for i in range(rows * columns):
        if ranks[at(i)] > highest:
            best, highest = i, ranks[at(i)]
    return best, highest


@inline_no_alloc
def _scan_area(target: Target, attempt: int, pitch: Pair) -> tuple[Pair, Pair]:
    """The centre and the size of the area to scan."""
    motion, tables, tuning = target.motion, target.tables, target.tuning
    if attempt == NEAR:
        reach = smaller(tuning.near_reach + tuning.near_growth * motion.unsure, tuning.near_limit)
        return heading_of(motion), 2 * reach * read(motion.size)
    parts = simd.maximum(
        0 - simd.floor(frame_size(target) / (-tuning.scan_limit * pitch)), tables.parts[attempt]
    )
    part = np.int64(tables.first_part[attempt] + tables.pace[attempt] * motion.unsure)
    (columns, rows), extent = wholes(parts), frame_size(target) / parts
    return (pair(part % columns, part // columns % rows) + 0.5) * extent, extent


@inline_no_alloc
def _scan_kernel(target: Target) -> float:
    """Fill `small` with the weights that rank a scan's places. Gives the thumbnail's variance."""
    kernel, variance = target.work.small, target.tuning.least_variance
    for channel in range(3):
        mean = 0.0
        for i in range(THUMBNAIL * THUMBNAIL):
            weight, value = target.tables.scan_weights[at(i)], target.model.thumbnail[at(3 * i + channel)]
            kernel[at(4 * i + channel)], kernel[at(4 * i + 3)] = 2 * weight * value, weight
            mean, variance = mean + weight * value, variance + weight * value * value
        variance -= mean * mean
    return variance


@fused_no_alloc
def _scan(target: Target, before: np.ndarray, row: int, attempt: int) -> Pair:
    """The place in this attempt's area that looks most like the thumbnail, and has most of its colours."""
    work, pitch = target.work, read(target.motion.size) * SCAN_PITCH
    centre, extent = _scan_area(target, attempt, pitch)
    colour_weight = np.float32(target.tuning.scan_colour_weight * _scan_kernel(target))
    shape, scanned = simd.floor(extent / pitch + SCAN_ROUNDING), work.scanned[:]
    (columns, rows), best, highest = wholes(shape), centre, -np.inf
    for top in range(0, rows, _TILE):
        for left in range(0, columns, _TILE):
            tile = simd.minimum(shape - pair(left, top), _TILE)
            middle, sampled = centre + (pair(left, top) + (tile - shape) / 2) * pitch, tile + (THUMBNAIL - 1)
            sample(target, middle, pitch, sampled)
            wide, tall = wholes(sampled)
            for i in range(wide * tall):
                rest = colour_weight * work.shares[work.bins[at(i)]]
                for channel in range(3):
                    value = work.planes[at(channel * PLANE + i)]
                    scanned[at(4 * i + channel)] = value
                    rest -= value * value
                scanned[at(4 * i + 3)] = rest
            correlate(scanned, work.small[:], work.ranks[:], np.int64(THUMBNAIL), np.int64(4), tile)
            peak, rank = _best_unclaimed(target, before, row, middle, pitch, tile)
            if rank > highest:
                best, highest = middle + _from_middle(peak, tile) * pitch, rank
    return best
