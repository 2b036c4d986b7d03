"""Adapting one target's size, filter, colours and thumbnail in Numba."""

import math

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import fused_no_alloc
from gpushift.ops.track.cpu_looking import MIDDLE, channel_means, describe_box, respond, span, vertex
from gpushift.ops.track.cpu_pairs import Pair, floats, pair, read, write
from gpushift.ops.track.cpu_patches import MAP, PLANE, WEIGHTS, Target, at, back_correlate, frame_size, sample
from gpushift.ops.track.recipe import (
    BINS,
    CHANNELS,
    FILTER,
    LARGER,
    POOL,
    SAME,
    SHIFTS,
    SMALLER,
    SURVEY,
    SURVEY_PER_BOX,
    TALLER,
    THUMBNAIL,
    THUMBNAIL_MARGIN,
    TINY,
    TRIALS,
    WIDER,
)


@fused_no_alloc
def resize(target: Target) -> None:
    motion, tuning, old = target.motion, target.tuning, read(target.motion.size)
    weights, cells, tried = target.model.filter[:], target.work.small[:], target.work.fused
    mean = channel_means(weights)  # Taken out, so that only the pattern counts.
    for trial in range(TRIALS):
        size = old * simd.convert(simd.load(target.tables.trials, 2 * trial, 2), np.float64)
        describe_box(target, read(motion.place), size, np.int64(FILTER), cells)
        total = simd.splat(np.float32(0), CHANNELS)
        for i in range(0, WEIGHTS, CHANNELS):
            total += simd.load(cells, i, CHANNELS) * (simd.load(weights, i, CHANNELS) - mean)
        tried[at(trial)] = simd.total(total)
    less, more = pair(tried[SMALLER], tried[TALLER]), pair(tried[LARGER], tried[WIDER])
    steps = vertex(less, tried[SAME], more, tuning.size_damping) * tuning.size_step
    scale, aspect = floats(steps * pair(tuning.scale_rate, tuning.aspect_rate))
    width, height = floats(old)
    aspect -= tuning.aspect_pull * math.log(width / height / motion.first_aspect)
    new = old * pair(math.exp(scale + aspect), math.exp(scale - aspect))
    least, most = simd.minimum(old, tuning.smallest_side), simd.maximum(old, frame_size(target))
    write(motion.size, simd.minimum(simd.maximum(new, least), most))


@fused_no_alloc
def fit(target: Target, shift: Pair, rate: float) -> None:
    """Move the filter towards a response that peaks at `shift` and is 0 elsewhere."""
    work, tuning = target.work, target.tuning
    response, change, direction = work.response, work.ranks[:], work.small[:]
    for i in range(SHIFTS):
        off = (i - MIDDLE - shift) / tuning.peak_width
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
    length = np.float32(rate * slope / (curvature + tuning.damping * slope + TINY))
    for i in range(WEIGHTS):
        target.model.filter[at(i)] += length * direction[at(i)]
    for i in range(MAP):
        response[at(i)] += length * change[at(i)]


@fused_no_alloc
def survey(target: Target, colour_rates: Pair, thumbnail_rate: float) -> None:
    """Blend what is in and around the box into the two histograms and the thumbnail."""
    work, model, votes, middle = target.work, target.model, target.work.votes, frame_size(target) / 2
    centre = read(target.motion.place)
    pitch = read(target.motion.size) / SURVEY_PER_BOX
    shape = pair(SURVEY, SURVEY)
    sample(target, centre, pitch, shape)
    (left, top), (right, bottom) = span(middle - centre, middle, pitch, shape)
    totals = simd.splat(np.float32(0), 2)
    for i in range(2 * BINS):
        votes[at(i)] = 0
    for y in range(top, bottom):
        for i in range(y * SURVEY + left, y * SURVEY + right):
            vote, place = simd.load(target.tables.zones, 2 * i, 2), 2 * work.bins[at(i)]
            simd.store(votes, place, simd.load(votes, place, 2) + vote)
            totals += vote
    rates, share = simd.convert(colour_rates, np.float32), 1 / simd.maximum(totals, 1)
    for i in range(0, 2 * BINS, 2):
        old = simd.load(model.colours, i, 2)
        simd.store(model.colours, i, old + rates * (simd.load(votes, i, 2) * share + TINY - old))
    for i in range(THUMBNAIL * THUMBNAIL):
        corner = (i // THUMBNAIL * SURVEY + i % THUMBNAIL) * POOL + THUMBNAIL_MARGIN * (SURVEY + 1)
        for channel in range(3):
            pooled = simd.splat(np.float32(0), POOL)
            for y in range(POOL):
                pooled += simd.load(work.planes, channel * PLANE + corner + y * SURVEY, POOL)
            old_value = model.thumbnail[at(3 * i + channel)]
            model.thumbnail[at(3 * i + channel)] += thumbnail_rate * (
                simd.total(pooled) / (POOL * POOL) - old_value
            )
