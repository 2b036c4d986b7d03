"""Finding a batch of targets on the array API: where they were heading, then nearby, then anywhere."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, gather, to_host
from gpushift.backend.libraries import Array
from gpushift.ops.track.portable_looking import Batch, vertex
from gpushift.ops.track.portable_patches import correlate, offsets, spectra
from gpushift.ops.track.recipe import (
    NEAR,
    OTHER_SIZES,
    RESIZED,
    SCAN_PITCH,
    SCAN_ROUNDING,
    SHIFTS,
    TABLES,
    THUMBNAIL,
    TINY,
    host_tables,
)
from gpushift.ops.track.records import fields


class Sighting(NamedTuple):
    cells: Array
    response: Array
    shift: Array  # In cells.
    place: Array
    score: Array


def search(batch: Batch, before: Any) -> tuple[Sighting, Array, Array]:
    """The best sighting of each target, which are found, and which of those are sure.

    `before` is every target's motion, as the last frame left it.
    """
    xp, tuning, motion = batch.xp, batch.tuning, batch.motion
    best = _locate(batch, before, motion.place + motion.velocity)
    found = best.score >= xp.where(motion.standing < 0, tuning.regain_score, batch.tables.needed[0])
    sure = found & ((best.score >= tuning.confirm_score) | (motion.unsure == 0))
    for row in np.flatnonzero(~to_host(sure)).tolist():  # synchronize
        alone, plan = batch.alone(row), fields(host_tables(tuning), TABLES)
        for attempt in range(NEAR, RESIZED + 1):
            if sure[row] or (attempt == RESIZED and found[row]):  # synchronize
                break
            if attempt == RESIZED:
                alone.motion.size *= float(plan.other_sizes[int(motion.unsure[row]) % OTHER_SIZES])
            centre = _scan(alone, before, plan, attempt)
            room = xp.minimum(centre, batch.frame_size - centre)
            if attempt == RESIZED and xp.any(2 * room < alone.motion.size):
                break  # What the frame's edge cuts off could be of any size.
            other = _locate(alone, before, centre)
            score = float(other.score[0])
            if score >= max(plan.needed[attempt], float(best.score[row]) * tuning.jump_margin):
                for whole, part in zip(best, other, strict=True):
                    whole[row, ...] = part[0, ...]
                found[row], sure[row] = True, score >= tuning.confirm_score
        if not found[row]:
            alone.motion.size[...] = before.size[alone.rows, :]
    return best, found, sure


def _locate(batch: Batch, before: Any, centres: Array) -> Sighting:
    xp, pitches = batch.xp, batch.cell_size(batch.motion.size)
    cells, response, blurred = batch.look(centres, pitches)
    fused = response + batch.tuning.colour_share * (blurred - response)
    sides = fused[:, 1:-1, :-2], fused[:, :-2, 1:-1], fused[:, 1:-1, 2:], fused[:, 2:, 1:-1]
    inner = (..., slice(1, -1), slice(1, -1))
    maps = xp.stack([*sides, fused[inner], response[inner], blurred[inner]], axis=1)
    peaks = fused[inner] >= xp.max(maps[:, :4, ...], axis=1)
    ranks = xp.where(peaks, fused[inner] * batch.tables.peak_weights[inner], -math.inf)
    shift, best, any_left = _best_unclaimed(batch, before, ranks, centres, pitches)
    flat = xp.reshape(maps, (*maps.shape[:2], (SHIFTS - 2) ** 2))
    there = gather(flat, arange(flat.shape[0], flat)[:, None], arange(flat.shape[1], flat), best[:, None])
    shift += vertex(there[:, 0:2], there[:, 4:5], there[:, 2:4], TINY)
    score = xp.where(any_left, batch.match(there[:, 5], there[:, 6]) / batch.motion.usual, 0.0)
    return Sighting(cells, response, shift, centres + shift * pitches, score)


def _best_unclaimed(
    batch: Batch, before: Any, ranks: Array, centres: Array, pitches: Array
) -> tuple[Array, Array, Array]:
    """Each map's best place that no rival claims: its offset from the middle, its index, and if it exists."""
    xp, (count, rows, columns) = batch.xp, ranks.shape
    if before.size.shape[0] > 1:
        ranks = xp.where(_claimed(batch, before, ranks, centres, pitches), -math.inf, ranks)
    else:
        batch.motion.apart[...], batch.motion.crossing[...] = 1.0, 0.0
    ranks = xp.reshape(ranks, (count, -1))
    best = xp.argmax(ranks, axis=1)
    place = cast(xp.stack([best % columns, best // columns], axis=1), xp.float32)
    return place - batch.pair((columns - 1) / 2, (rows - 1) / 2), best, xp.max(ranks, axis=1) > -math.inf


def _claimed(batch: Batch, before: Any, ranks: Array, centres: Array, pitches: Array) -> Array:
    """Which places of each map are a rival's. It also notes who stands apart, and who is crossing."""
    xp, tuning, own = batch.xp, batch.tuning, batch.rows
    headings, sizes = before.place + before.velocity, before.size[own, None, :]
    everyone = arange(headings.shape[0], ranks)
    ratios, order = before.size / sizes, everyone - everyone[own, None]
    unlike, gap, speed = (
        xp.maximum(pairs[..., 0], pairs[..., 1])
        for pairs in (
            xp.maximum(ratios, 1 / ratios),
            xp.abs(headings - headings[own, None, :]) / sizes,
            xp.abs(before.velocity - before.velocity[own, None, :]) / sizes,
        )
    )
    alike, lead = (unlike <= tuning.rival_size) & (order != 0), before.standing - before.standing[own, None]
    rivals = alike & (before.apart * before.apart[own, None] > 0)
    outranks = (lead > 0) | ((lead == 0) & (order < 0))
    claims = rivals & (before.standing >= 0) & (outranks | (gap >= tuning.claim))
    crossing = rivals & (gap < tuning.crossing_reach) & (speed > tuning.crossing_speed)
    batch.motion.crossing[...] = cast(xp.any(crossing, axis=1), xp.float32)
    batch.motion.apart[...] = xp.where(xp.any(alike & (gap < tuning.claim), axis=1), before.apart[own], 1.0)

    def covered(axis: int) -> Array:
        places = centres[:, axis, None] + offsets(ranks.shape[2 - axis], ranks) * pitches[:, axis, None]
        near = xp.abs(places[..., None] - headings[:, axis]) <= tuning.claim * sizes[..., axis, None]
        return cast(near & claims[:, None, :], xp.float32)

    return covered(1) @ xp.matrix_transpose(covered(0)) > 0


def _scan(batch: Batch, before: Any, plan: Any, attempt: int) -> Array:
    """For a batch of one: the place in this attempt's area that looks most like it."""
    xp, tuning, motion, weights = batch.xp, batch.tuning, batch.motion, batch.tables.scan_weights
    unsure, size = int(motion.unsure[0]), to_host(motion.size)[0].astype(float)  # synchronize
    pitch, frame = size * SCAN_PITCH, np.array(batch.pixels.shape[1::-1])
    if attempt == NEAR:
        centre = motion.place + motion.velocity
        extent = 2 * size * min(tuning.near_reach + tuning.near_growth * unsure, tuning.near_limit)
    else:
        parts = np.ceil(np.maximum(plan.parts[attempt], frame / (tuning.scan_limit * pitch)))
        part, extent = int(plan.first_part[attempt] + plan.pace[attempt] * unsure), frame / parts
        centre = batch.pair(*(np.array([part, part // parts[0]]) % parts + 0.5) * extent)
    columns, rows = (int(count + SCAN_ROUNDING) + THUMBNAIL - 1 for count in extent / pitch)
    pitches, weighted = batch.pair(*pitch), weights * batch.thumbnail
    patches = batch.patches(centre, pitches, (columns, rows))
    variance = xp.sum(weighted * batch.thumbnail) - xp.sum(xp.sum(weighted, axis=(2, 3)) ** 2)
    rest = tuning.scan_colour_weight * (variance + tuning.least_variance) * batch.likeness(patches)
    planes = xp.concat([patches, (rest - xp.sum(patches * patches, axis=1))[:, None, ...]], axis=1)
    kernel = xp.concat([2 * weighted, weights[None, None, ...]], axis=1)
    ranks = correlate(spectra(planes, (rows, columns)), (rows, columns), kernel)
    return centre + _best_unclaimed(batch, before, ranks, centre, pitches)[0] * pitches
