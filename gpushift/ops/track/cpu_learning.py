"""Adapting one target's size, filter, colours and thumbnail in Numba."""

import math

import numpy as np

from gpushift.backend import simd
from gpushift.backend.jit import bare_fused
from gpushift.ops.track.cpu_looking import (
    MIDDLE,
    Pair,
    Target,
    channel_means,
    describe_box,
    pair_at,
    respond,
    span,
    vertex,
)
from gpushift.ops.track.cpu_patches import (
    PLANE,
    ROW,
    Frame,
    Scratch,
    at,
    back_correlate,
    sample,
)
from gpushift.ops.track.recipe import (
    BINS,
    CHANNELS,
    FILTER,
    FIRST_ASPECT,
    POOL,
    SHIFTS,
    SURVEY,
    SURVEY_PER_BOX,
    THUMBNAIL,
    TINY,
    TRIALS,
    WIDTH,
    Tables,
    Tuning,
    X,
)


@bare_fused
def resize(frame: Frame, work: Scratch, target: Target, tables: Tables, tuning: Tuning) -> None:
    motion, tried, (width, height) = target.motion, work.fused, pair_at(target.motion, WIDTH)
    mean = channel_means(target.filter, np.int64(FILTER))  # Taken out, so that only the pattern counts.
    for trial, (wider, taller) in enumerate(TRIALS):
        size = width * math.exp(wider * tuning.size_step), height * math.exp(taller * tuning.size_step)
        describe_box(frame, work, target, tables, tuning, pair_at(motion, X) + size, np.int64(FILTER))
        total = simd.splat(np.float32(0), CHANNELS)
        for i in range(0, FILTER * ROW, CHANNELS):
            total += simd.load(work.small, i, CHANNELS) * (simd.load(target.filter, i, CHANNELS) - mean)
        tried[trial] = simd.total(total)
    scale = tuning.scale_rate * tuning.size_step * vertex(tried[1], tried[0], tried[2], tuning.size_damping)
    aspect = tuning.aspect_rate * tuning.size_step * vertex(tried[3], tried[0], tried[4], tuning.size_damping)
    aspect -= tuning.aspect_pull * math.log(width / height / motion[FIRST_ASPECT])
    for axis, length in enumerate((frame.width, frame.height)):
        old = motion[WIDTH + axis]
        new = old * math.exp(scale - aspect if axis else scale + aspect)
        motion[WIDTH + axis] = min(max(new, min(old, tuning.smallest_side)), max(old, length))


@bare_fused
def fit(work: Scratch, target: Target, tables: Tables, tuning: Tuning, shift: Pair, rate: float) -> None:
    """Move the filter towards a response that peaks at `shift` and is 0 elsewhere."""
    errors, change, direction = work.fused, work.ranks, work.small
    for i in range(2 * SHIFTS):
        change[i] = math.exp(-(((i % SHIFTS - MIDDLE - shift[i // SHIFTS]) / tuning.peak_width) ** 2) / 2)
    for i in range(SHIFTS**2):
        errors[i] = np.float64(change[i % SHIFTS]) * change[SHIFTS + i // SHIFTS] - work.response[i]
    back_correlate(work.cells, errors, direction)
    slope = curvature = 0.0
    for cell in range(FILTER**2):
        gradient = simd.load(direction, cell * CHANNELS, CHANNELS)
        focused = gradient * tables.focus[cell // FILTER, cell % FILTER]
        simd.store(direction, cell * CHANNELS, focused)
        slope += simd.total(gradient * focused)
    respond(work, direction[:], change[:])
    for i in range(SHIFTS**2):
        curvature += change[i] ** 2
    length = np.float32(rate * slope / (curvature + tuning.damping * slope + TINY))
    for i in range(FILTER * ROW):
        target.filter[i] += length * direction[i]
    for i in range(SHIFTS**2):
        work.response[i] += length * change[i]


@bare_fused
def survey(
    frame: Frame, work: Scratch, target: Target, tables: Tables, rates: tuple[float, float, float]
) -> None:
    """Blend what is in and around the box into the two histograms and the thumbnail."""
    (x, y), (width, height) = pair_at(target.motion, X), pair_at(target.motion, WIDTH)
    pitch = width / SURVEY_PER_BOX, height / SURVEY_PER_BOX
    sample(frame, work, target.levels, (x, y), pitch, (np.int64(SURVEY), np.int64(SURVEY)))
    left, right = span(frame.width / 2 - x, frame.width / 2, pitch[0], SURVEY)
    top, bottom = span(frame.height / 2 - y, frame.height / 2, pitch[1], SURVEY)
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
