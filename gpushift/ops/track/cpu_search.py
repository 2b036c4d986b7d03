"""One target's best peak in a window, and its best place in a scanned area, in Numba."""

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import fused_subroutine, inline
from gpushift.ops.cpu_scalars import larger
from gpushift.ops.track import policy
from gpushift.ops.track.config import (
    COLOR,
    MATCHED,
    MIN_VARIANCE,
    RECENT,
    REFERENCE,
    RESPONSE,
    SCAN_PITCH,
    SCAN_ROUNDING,
    SHIFTS,
    SIDE,
    TEMPLATE,
    TINY,
)
from gpushift.ops.track.cpu_features import MAP, PLANE, TargetContext, at, correlate, sample
from gpushift.ops.track.cpu_pairs import Pair, integers, pair, read
from gpushift.ops.track.cpu_response import compute_pattern, correlate_pattern, find_span

_TILE = SIDE - TEMPLATE + 1


@inline
def _from_middle(index: int, shape: Pair) -> Pair:
    columns, _ = integers(shape)
    return pair(index % columns, index // columns) - (shape - 1) / 2


@fused_subroutine
def find_peak(target: TargetContext, before: np.ndarray, row: int, center: Pair, pitch: Pair) -> Pair:
    """The best peak's shift in cells. Fills in its `cues`, which are 0 if there is none."""
    work, fused, ranks, shape = target.work, target.work.fused, target.work.ranks, pair(SHIFTS, SHIFTS)
    for i in range(MAP):
        response = work.response[at(i)]
        fused[at(i)] = response + target.params.color_weight * (work.blurred[at(i)] - response)
        ranks[at(i)] = -np.inf
    weights = MAP * (target.search.verdict == MATCHED)
    for i in range(SHIFTS, MAP - SHIFTS):
        own, weight = fused[at(i)], target.tables.peak_weights[at(weights + i)]
        around = larger(
            larger(fused[at(i - 1)], fused[at(i + 1)]), larger(fused[at(i - SHIFTS)], fused[at(i + SHIFTS)])
        )
        if (weight > 0) & (own >= around):
            ranks[at(i)] = own * weight
    peak, rank = _find_best_allowed(target, before, row, center, pitch, shape)
    if rank == -np.inf:
        simd.store(work.cues, 0, simd.splat(np.float32(0), 4))
        return pair(0, 0)
    across = policy.fit_parabola(fused[peak - 1], fused[peak], fused[peak + 1], TINY)
    down = policy.fit_parabola(fused[peak - SHIFTS], fused[peak], fused[peak + SHIFTS], TINY)
    shift = _from_middle(peak, shape) + pair(across, down)
    compute_pattern(target, shift)
    work.cues[RESPONSE], work.cues[COLOR] = work.response[peak], work.blurred[peak]
    work.cues[REFERENCE] = correlate_pattern(work.small[:], target.model.reference[:])
    work.cues[RECENT] = correlate_pattern(work.small[:], target.model.recent[:])
    return shift


@fused_subroutine
def _find_best_allowed(
    target: TargetContext, before: np.ndarray, row: int, center: Pair, pitch: Pair, shape: Pair
) -> tuple[int, float]:
    """The index and value of the highest of `ranks`, a map around `center`, that no neighbour excludes."""
    own, params, ranks, (columns, rows) = before[row], target.params, target.work.ranks, integers(shape)
    predicted, size, all_flags = read(own.center) + read(own.velocity), read(own.size), 0
    horizon = simd.absolute(center - predicted) + shape * pitch / 2 + size
    for index in range(len(before)):
        other = before[at(index)]
        place = read(other.center) + read(other.velocity)
        if simd.total(simd.absolute(place - predicted) > horizon) | (index == row):
            continue
        flags = policy.relate_neighbor(own, other, row < index, params)
        all_flags |= flags
        if policy.is_excluded(target.search, flags):
            (left, top), (right, bottom) = find_span(
                place - center, params.exclusion_radius * size, pitch, shape
            )
            for y in range(top, bottom):
                for x in range(left, right):
                    ranks[at(y * columns + x)] = -np.inf
    policy.note_neighbors(target.motion, all_flags)
    best, highest = 0, ranks[0]
    for i in range(rows * columns):
        if ranks[at(i)] > highest:
            best, highest = i, ranks[at(i)]
    return best, highest


@inline
def _fill_scan_kernel(target: TargetContext) -> float:
    """Fill `small` with the weights that rank a scan's places. Gives the template's variance."""
    kernel, variance = target.work.small, MIN_VARIANCE
    for channel in range(3):
        mean = 0.0
        for i in range(TEMPLATE * TEMPLATE):
            weight, value = target.tables.scan_weights[at(i)], target.model.scan_template[at(3 * i + channel)]
            kernel[at(4 * i + channel)], kernel[at(4 * i + 3)] = 2 * weight * value, weight
            mean, variance = mean + weight * value, variance + weight * value * value
        variance -= mean * mean
    return variance


@fused_subroutine
def scan(target: TargetContext, before: np.ndarray, row: int) -> Pair:
    """The place in this attempt's area that looks most like the template, and has most of its colours."""
    work, pitch = target.work, read(target.search.size) * SCAN_PITCH
    center, extent = read(target.search.window), read(target.search.extent)
    color_weight = np.float32(target.params.scan_color_weight * _fill_scan_kernel(target))
    shape, scanned = simd.floor(extent / pitch + SCAN_ROUNDING), work.scanned[:]
    (columns, rows), best, highest = integers(shape), center, -np.inf
    for top in range(0, rows, _TILE):
        for left in range(0, columns, _TILE):
            tile = simd.minimum(shape - pair(left, top), _TILE)
            middle, sampled = center + (pair(left, top) + (tile - shape) / 2) * pitch, tile + (TEMPLATE - 1)
            sample(target, middle, pitch, sampled)
            wide, tall = integers(sampled)
            for i in range(wide * tall):
                rest = color_weight * work.color_odds[work.bins[at(i)]]
                for channel in range(3):
                    value = work.planes[at(channel * PLANE + i)]
                    scanned[at(4 * i + channel)] = value
                    rest -= value * value
                scanned[at(4 * i + 3)] = rest
            correlate(scanned, work.small[:], work.ranks[:], np.int64(TEMPLATE), np.int64(4), tile)
            peak, rank = _find_best_allowed(target, before, row, middle, pitch, tile)
            if rank > highest:
                best, highest = middle + _from_middle(peak, tile) * pitch, rank
    return best
