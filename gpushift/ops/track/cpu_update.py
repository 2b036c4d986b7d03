"""Adapting one target's size, filter, colours and template in Numba."""

import math

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import fused_subroutine
from gpushift.ops.track.config import (
    BINS,
    CHANNELS,
    CONTEXT,
    CONTEXT_PER_BOX,
    DIRECTIONS,
    FILTER,
    GRID,
    MIN_VARIANCE,
    POOL,
    SHIFTS,
    TEMPLATE,
    TEMPLATE_MARGIN,
    TINY,
    TRIALS,
)
from gpushift.ops.track.cpu_features import (
    MAP,
    PLANE,
    WEIGHTS,
    WINDOW,
    TargetContext,
    at,
    back_correlate,
    frame_size,
    sample,
)
from gpushift.ops.track.cpu_pairs import Pair, floats, pair, read
from gpushift.ops.track.cpu_response import (
    MIDDLE,
    channel_means,
    compute_box_features,
    compute_pattern,
    find_span,
    respond,
)

_mirror_edges = simd.shuffler([(DIRECTIONS // 2 - k) % DIRECTIONS for k in range(DIRECTIONS)])


@fused_subroutine
def try_sizes(target: TargetContext) -> None:
    """Fill `trials` with the filter's response to the box at each trial size, and `trial_energies`."""
    motion, old = target.motion, read(target.motion.size)
    weights, cells, tried = target.model.filter[:], target.work.small[:], target.work.trials
    for trial in range(TRIALS):
        size = old * simd.convert(simd.load(target.tables.trials, 2 * trial, 2), np.float64)
        compute_box_features(target, read(motion.center), size, np.int64(FILTER), cells)
        total = energy = simd.splat(np.float32(0), CHANNELS)
        mean = channel_means(cells)  # Taken out, so that only the pattern counts.
        for cell in range(FILTER * FILTER):
            value = simd.load(cells, cell * CHANNELS, CHANNELS) - mean
            total += value * simd.load(weights, cell * CHANNELS, CHANNELS)
            energy += value * value * target.tables.focus[at(cell)]
        tried[at(trial)] = simd.total(total)
        target.work.trial_energies[at(trial)] = simd.total(energy) + MIN_VARIANCE


@fused_subroutine
def update_filter(target: TargetContext, shift: Pair, rate: float) -> None:
    """Move the filter towards a response that peaks at `shift` and is 0 elsewhere."""
    work, params = target.work, target.params
    response, change, direction = work.response, work.ranks[:], work.small[:]
    for i in range(SHIFTS):
        off = (i - MIDDLE - shift) / params.peak_width
        across, down = floats(off * off / -2)
        change[at(i)], change[at(SHIFTS + i)] = math.exp(across), math.exp(down)
    for y in range(SHIFTS):
        bell = simd.load(change, 0, SHIFTS) * change[at(SHIFTS + y)]
        simd.store(work.fused, y * SHIFTS, bell - simd.load(response, y * SHIFTS, SHIFTS))
    back_correlate(work)
    slope = curvature = 0.0
    for cell in range(FILTER * FILTER):
        gradient = simd.load(direction, cell * CHANNELS, CHANNELS)
        focused = gradient * target.tables.focus[at(cell)]
        simd.store(direction, cell * CHANNELS, focused)
        slope += simd.total(gradient * focused)
    respond(work.cells[:], direction, change)
    for i in range(MAP):
        curvature += change[at(i)] * change[at(i)]
    length = np.float32(rate * slope / (curvature + params.damping * slope + TINY))
    for i in range(WEIGHTS):
        target.model.filter[at(i)] += length * direction[at(i)]
    for i in range(MAP):
        response[at(i)] += length * change[at(i)]


@fused_subroutine
def remember(target: TargetContext, shift: Pair) -> None:
    """Blend the pattern at `shift` into the templates, and store the window, as the search plans."""
    work, model, search, slot = target.work, target.model, target.search, np.int64(target.search.stored)
    compute_pattern(target, shift)
    reference_rate, recent_rate = search.reference_rate, search.recent_rate
    for i in range(WEIGHTS):
        model.reference[at(i)] += reference_rate * (work.small[at(i)] - model.reference[at(i)])
        model.recent[at(i)] += recent_rate * (work.small[at(i)] - model.recent[at(i)])
    if slot >= 0:
        simd.store(model.memory_shifts, 2 * slot, simd.convert(shift, np.float32))
        for i in range(WINDOW):
            model.memory[at(slot * WINDOW + i)] = work.cells[at(i)]


@fused_subroutine
def recall(target: TargetContext) -> Pair:
    """Fill `cells` and `response` from the remembered window that the search plans. Gives its shift."""
    cells, model, mirrored = target.work.cells[:], target.model, target.search.mirrored > 0
    slot = np.int64(target.search.replayed)
    for y in range(GRID):
        for x in range(GRID):
            source = slot * WINDOW + (y * GRID + (GRID - 1 - x if mirrored else x)) * CHANNELS
            edges, place = simd.load(model.memory, source, DIRECTIONS), (y * GRID + x) * CHANNELS
            simd.store(cells, place, _mirror_edges(edges, edges) if mirrored else edges)
            simd.store(cells, place + DIRECTIONS, simd.load(model.memory, source + DIRECTIONS, 4))
    respond(cells, model.filter[:], target.work.response[:])
    across, down = model.memory_shifts[at(2 * slot)], model.memory_shifts[at(2 * slot + 1)]
    return pair(-across if mirrored else across, down)


@fused_subroutine
def measure_outline(target: TargetContext) -> None:
    """Fill `outline` with the means of the back-projection, after `update_color_model` has sampled."""
    work, total = target.work, simd.splat(np.float32(0), 4)
    for i in range(CONTEXT * CONTEXT):
        total += simd.load(target.tables.outline, 4 * i, 4) * work.color_odds[work.bins[at(i)]]
    simd.store(work.outline, 0, total)


@fused_subroutine
def update_color_model(target: TargetContext, color_rates: Pair, template_rate: float) -> None:
    """Blend what is in and around the box into the two histograms and the template."""
    work, model, votes, middle = target.work, target.model, target.work.votes, frame_size(target) / 2
    center = read(target.motion.center)
    pitch = read(target.motion.size) / CONTEXT_PER_BOX
    shape = pair(CONTEXT, CONTEXT)
    sample(target, center, pitch, shape)
    (left, top), (right, bottom) = find_span(middle - center, middle, pitch, shape)
    totals = simd.splat(np.float32(0), 2)
    for i in range(2 * BINS):
        votes[at(i)] = 0
    for y in range(top, bottom):
        for i in range(y * CONTEXT + left, y * CONTEXT + right):
            vote, place = simd.load(target.tables.zones, 2 * i, 2), 2 * work.bins[at(i)]
            simd.store(votes, place, simd.load(votes, place, 2) + vote)
            totals += vote
    rates, fraction = simd.convert(color_rates, np.float32), 1 / simd.maximum(totals, 1)
    for i in range(0, 2 * BINS, 2):
        old = simd.load(model.histograms, i, 2)
        simd.store(model.histograms, i, old + rates * (simd.load(votes, i, 2) * fraction + TINY - old))
    for i in range(TEMPLATE * TEMPLATE):
        corner = (i // TEMPLATE * CONTEXT + i % TEMPLATE) * POOL + TEMPLATE_MARGIN * (CONTEXT + 1)
        for channel in range(3):
            pool = simd.splat(np.float32(0), POOL)
            for y in range(POOL):
                pool += simd.load(work.planes, channel * PLANE + corner + y * CONTEXT, POOL)
            old_value = model.scan_template[at(3 * i + channel)]
            model.scan_template[at(3 * i + channel)] += template_rate * (
                simd.total(pool) / (POOL * POOL) - old_value
            )
