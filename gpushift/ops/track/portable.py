"""The tracker on the array API, a batch of targets at a time."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, namespace, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.track import recipe
from gpushift.ops.track.portable_patches import (
    colour_bins,
    correlate,
    describe,
    histograms,
    in_frame,
    looked_up,
    normalised,
    offsets,
    pooled,
    sample,
)
from gpushift.ops.track.recipe import (
    APART,
    CELL,
    CROSSING,
    FILTER,
    GRID,
    NEAR,
    OTHER_SIZES,
    PARTS_A_FRAME,
    POOL,
    RESIZED,
    SHIFTS,
    STANDING,
    SURVEY,
    SURVEY_PER_BOX,
    THUMBNAIL,
    TINY,
    USUAL,
    State,
    Tables,
    Tuning,
)

_TARGETS_AT_ONCE = 32
_PLACE, _SIZE, _VELOCITY, _SEEN = (
    (slice(None), slice(column, column + 2)) for column in (recipe.X, recipe.WIDTH, recipe.VX, recipe.SEEN_X)
)


def start(pixels: Array, state: State, tables: Tables, tuning: Tuning) -> State:
    """Learn new targets from a (height, width, 1 or 3) frame, into a state that is 0 but for `motion`."""
    for batch in _batches(pixels, state, tables, tuning):
        batch.start()
    return state


def advance(pixels: Array, state: State, tables: Tables, tuning: Tuning) -> tuple[State, Array, Array, Array]:
    """Update the state in place. Gives it, and new arrays of the boxes, the scores and who is lost."""
    xp, motion = namespace(pixels), state.motion
    before, scores = xp.asarray(motion, copy=True), zeros(state.unsure.shape, xp.float32, pixels)
    for batch in _batches(pixels, state, tables, tuning):
        scores[batch.rows] = xp.clip(batch.advance(before), None, 1.0)
    boxes = xp.concat([motion[_SEEN] - motion[_SIZE] / 2, motion[_SIZE]], axis=1)
    return state, boxes, scores, motion[:, STANDING] < 0


def _batches(pixels: Array, state: State, tables: Tables, tuning: Tuning) -> list["_Batch"]:
    count = state.motion.shape[0]
    spans = (
        slice(first, min(first + _TARGETS_AT_ONCE, count)) for first in range(0, count, _TARGETS_AT_ONCE)
    )
    return [_Batch(pixels, state, tables, tuning, rows) for rows in spans]


class _View(NamedTuple):
    cells: Array
    response: Array
    blurred: Array  # The back-projection.


class _Sighting(NamedTuple):
    cells: Array
    response: Array
    shift: Array  # In cells.
    place: Array
    score: Array


class _Batch:
    """Neighbouring targets, with views of their rows of the state."""

    def __init__(self, pixels: Array, state: State, tables: Tables, tuning: Tuning, rows: slice) -> None:
        self.pixels, self.state, self.tables, self.tuning, self.rows = pixels, state, tables, tuning, rows
        self.motion, self.unsure, self.filters, self.colours, self.thumbnails = (a[rows, ...] for a in state)
        self.xp = namespace(pixels)

    def start(self) -> None:
        xp, tuning, middle = self.xp, self.tuning, SHIFTS // 2
        self._survey(1.0, 1.0, 1.0, xp.ones_like(self.motion[:, 0]))
        cells, response, blurred = self._look(self.motion[_PLACE])
        for _ in range(int(tuning.first_steps)):
            step, change = self._descent(cells, response, xp.zeros_like(self.motion[_PLACE]))
            self.filters[:, 0, ...] += tuning.first_rate * step
            response = response + tuning.first_rate * change
        self.filters[:, 1, ...] = self.filters[:, 0, ...]
        match = self._match(response[:, middle, middle], blurred[:, middle, middle])
        self.motion[:, USUAL] = xp.clip(tuning.first_usual * match, tuning.least_usual, None)

    def advance(self, before: Array) -> Array:
        """Gives the scores. `before` is every target's motion, as the last frame left it."""
        xp, tuning, motion = self.xp, self.tuning, self.motion
        best, found, sure = self._search(before)
        self._move(best.place, found)
        rate = (
            cast(sure, xp.float32) * tuning.usual_rate + cast(found & ~sure, xp.float32) * tuning.unsure_rate
        )
        motion[:, USUAL] = xp.clip(motion[:, USUAL] * (1 + rate * (best.score - 1)), tuning.least_usual, None)
        motion[:, STANDING] = xp.where(found, best.score, -1.0)
        self.unsure[...] = xp.where(sure, 0, self.unsure + 1)
        resizes, learns = (which & (motion[:, CROSSING] == 0) for which in (found, sure))
        motion[_SIZE] = xp.where(resizes[:, None], self._resized(), motion[_SIZE])
        fitted = self.filters[:, 0, ...] + tuning.filter_rate * self._descent(*best[:3])[0]
        fitted += tuning.filter_pull * (self.filters[:, 1, ...] - fitted)
        self.filters[:, 0, ...] = xp.where(learns[:, None, None, None], fitted, self.filters[:, 0, ...])
        self._survey(
            tuning.target_rate, tuning.surroundings_rate, tuning.thumbnail_rate, cast(learns, xp.float32)
        )
        return best.score

    def _search(self, before: Array) -> tuple[_Sighting, Array, Array]:
        """The best sighting of each target, which are found, and which of those are sure."""
        tuning, seen = self.tuning, self.motion[:, STANDING] >= 0
        best = self._locate(before, self.motion[_PLACE] + self.motion[_VELOCITY])
        found = self.xp.where(seen, best.score >= tuning.keep_score, best.score >= tuning.regain_score)
        sure = found & ((best.score >= tuning.confirm_score) | (self.unsure == 0))
        for row in np.flatnonzero(~to_host(sure)).tolist():  # synchronize
            rows = slice(self.rows.start + row, self.rows.start + row + 1)
            alone = _Batch(self.pixels, self.state, self.tables, tuning, rows)
            for attempt in range(NEAR, RESIZED + 1):
                needed = max(tuning.jump_score, float(best.score[row]) * tuning.jump_margin)  # synchronize
                if attempt == RESIZED and not found[row]:
                    turn, needed = int(self.unsure[row]) % OTHER_SIZES, tuning.confirm_score
                    alone.motion[_SIZE] *= tuning.other_size ** ((turn // 2 + 1) * (turn % 2 * 2 - 1))
                elif attempt == RESIZED or sure[row]:
                    break
                centre = alone._scan(before, attempt)
                room = self.xp.minimum(centre, self._frame_size() - centre)
                if attempt == RESIZED and self.xp.any(2 * room < alone.motion[_SIZE]):
                    break  # What the frame's edge cuts off could be of any size.
                other = alone._locate(before, centre)
                if (score := float(other.score[0])) >= needed:
                    for whole, part in zip(best, other, strict=True):
                        whole[row, ...] = part[0, ...]
                    found[row], sure[row] = True, score >= tuning.confirm_score
        self.motion[_SIZE] = self.xp.where(found[:, None], self.motion[_SIZE], before[self.rows, :][_SIZE])
        return best, found, sure

    def _move(self, place: Array, found: Array) -> None:
        xp, tuning, motion = self.xp, self.tuning, self.motion
        heading, velocity, crossing = (
            motion[_PLACE] + motion[_VELOCITY],
            motion[_VELOCITY],
            motion[:, CROSSING, None] > 0,
        )
        surprise = xp.where(found[:, None], place - heading, 0.0)
        steady = (found & (motion[:, STANDING] >= 0))[:, None] & (
            xp.abs(surprise) < tuning.near_reach * motion[_SIZE]
        )
        trust = xp.where(steady & crossing, tuning.crossing_trust, xp.ones_like(surprise))
        margin = tuning.overhang * motion[_SIZE]
        motion[_PLACE] = xp.minimum(
            xp.maximum(heading + trust * surprise, -margin), self._frame_size() + margin
        )
        coasted = xp.where(crossing, velocity, velocity * tuning.coasting)
        motion[_VELOCITY] = xp.where(steady, velocity + tuning.velocity_rate * trust**2 * surprise, coasted)
        motion[_SEEN] = xp.where(found[:, None], motion[_PLACE], motion[_SEEN])

    def _pair(self, x: float, y: float) -> Array:
        pair = zeros((1, 2), self.xp.float32, self.pixels)
        pair[0, 0], pair[0, 1] = float(x), float(y)
        return pair

    def _frame_size(self) -> Array:
        return self._pair(self.pixels.shape[1], self.pixels.shape[0])

    def _patches(self, centres: Array, pitches: Array, shape: tuple[int, int]) -> Array:
        low, gain = self.motion[:, recipe.LOW], self.motion[:, recipe.GAIN]
        return normalised(sample(self.pixels, centres, pitches, shape), low, gain, self.tuning.headroom)

    def _likeness(self, patches: Array) -> Array:
        own, around = self.colours[..., 0], self.colours[..., 1]
        return looked_up(own / (own + around + self.tuning.rare_colour), colour_bins(patches))

    def _cell_size(self, sizes: Array) -> Array:
        margin = self.tuning.context * self.xp.sqrt(sizes[:, :1] * sizes[:, 1:]) + self.tuning.padding
        return (sizes + margin) / FILTER

    def _match(self, response: Array, blurred: Array) -> Array:
        weight = self.tuning.filter_weight
        return self.xp.clip(response, 0.0, None) ** weight * blurred ** (1 - weight)

    def _look(self, centres: Array) -> _View:
        xp, window = self.xp, self.tables.window
        patches = self._patches(centres, self._cell_size(self.motion[_SIZE]) / CELL, (GRID * CELL + 2,) * 2)
        cells = describe(patches, self.tables, self.tuning)
        cells -= xp.mean(cells, axis=(1, 2), keepdims=True)
        blurred = pooled(self._likeness(patches[:, 1:-1, 1:-1, :]), CELL)
        for _ in range(2):
            blurred = sum(window[i] * blurred[:, i : i + SHIFTS, :] for i in range(FILTER))
            blurred = xp.matrix_transpose(blurred)
        return _View(cells, xp.sum(correlate(cells, self.filters[:, 0, ...]), axis=-1), blurred)

    def _locate(self, before: Array, centres: Array) -> _Sighting:
        xp, tuning, pitches = self.xp, self.tuning, self._cell_size(self.motion[_SIZE])
        cells, response, blurred = self._look(centres)
        fused = response + tuning.colour_share * (blurred - response)
        inner = (slice(None), slice(1, -1), slice(1, -1))
        left, right, up, down = (
            fused[:, 1:-1, :-2],
            fused[:, 1:-1, 2:],
            fused[:, :-2, 1:-1],
            fused[:, 2:, 1:-1],
        )
        peaks = fused[inner] >= xp.maximum(xp.maximum(left, right), xp.maximum(up, down))
        squares = (offsets(SHIFTS - 2, cells) / (SHIFTS // 2)) ** 2
        ranks = fused[inner] * (1 - tuning.move_penalty * (squares + squares[:, None]))
        shift, chosen = self._best_unclaimed(before, xp.where(peaks, ranks, -math.inf), centres, pitches)

        def at_peak(values: Array) -> Array:
            return xp.sum(xp.where(chosen, values, 0.0), axis=(1, 2))

        top = at_peak(fused[inner])
        vertices = [
            _vertex(at_peak(low), top, at_peak(high), TINY) for low, high in ((left, right), (up, down))
        ]
        shift += xp.stack(vertices, axis=1)
        score = self._match(at_peak(response[inner]), at_peak(blurred[inner])) / self.motion[:, USUAL]
        return _Sighting(cells, response, shift, centres + shift * pitches, score)

    def _best_unclaimed(
        self, before: Array, ranks: Array, centres: Array, pitches: Array
    ) -> tuple[Array, Array]:
        """Each map's best place that no rival claims: its offset from the middle, and a mask of it alone."""
        xp, tuning, (count, rows, columns) = self.xp, self.tuning, ranks.shape
        own, others, everyone = before[self.rows, :], before[None, ...], arange(before.shape[0], before)
        headings, sizes = before[_PLACE] + before[_VELOCITY], own[_SIZE][:, None, :]
        ratios, order, reach = (
            before[_SIZE] / sizes,
            everyone - everyone[self.rows, None],
            tuning.claim * sizes,
        )
        alike = xp.all(xp.maximum(ratios, 1 / ratios) <= tuning.rival_size, axis=-1) & (order != 0)
        gap, speed = (
            xp.max(xp.abs(pairs - pairs[self.rows, None, :]) / sizes, axis=-1)
            for pairs in (headings, before[_VELOCITY])
        )
        rivals, lead = (
            alike & (own[:, APART, None] * others[..., APART] > 0),
            others[..., STANDING] - own[:, STANDING, None],
        )
        outranks = (lead > 0) | ((lead == 0) & (order < 0))
        claims = rivals & (others[..., STANDING] >= 0) & (outranks | (gap >= tuning.claim))
        crossing = rivals & (gap < tuning.crossing_reach) & (speed > tuning.crossing_speed)
        self.motion[:, CROSSING] = cast(xp.any(crossing, axis=1), xp.float32)
        self.motion[:, APART] = xp.where(xp.any(alike & (gap < tuning.claim), axis=1), own[:, APART], 1.0)

        def covered(axis: int, length: int) -> Array:
            places = centres[:, axis, None] + offsets(length, ranks) * pitches[:, axis, None]
            near = xp.abs(places[..., None] - headings[:, axis]) <= reach[..., axis, None]
            return cast(near & claims[:, None, :], xp.float32)

        ranks = xp.where(covered(1, rows) @ xp.matrix_transpose(covered(0, columns)) > 0, -math.inf, ranks)
        best = xp.argmax(xp.reshape(ranks, (count, -1)), axis=1)
        chosen = xp.reshape(arange(rows * columns, ranks) == best[:, None], ranks.shape) & (ranks > -math.inf)
        place = cast(xp.stack([best % columns, best // columns], axis=1), xp.float32)
        return place - self._pair(columns - 1, rows - 1) / 2, chosen

    def _scan(self, before: Array, attempt: int) -> Array:
        """For a batch of one: the place in this attempt's area that looks most like it."""
        xp, tuning, weights = self.xp, self.tuning, self.tables.thumbnail[..., None]
        unsure, size = int(self.unsure[0]), to_host(self.motion[_SIZE])[0].astype(float)  # synchronize
        pitch = size * POOL / SURVEY_PER_BOX
        if attempt == NEAR:
            centre = self.motion[_PLACE] + self.motion[_VELOCITY]
            extent = 2 * size * min(tuning.near_reach + tuning.near_growth * unsure, tuning.near_limit)
        else:
            frame = np.array(self.pixels.shape[1::-1])
            part, least = unsure * PARTS_A_FRAME + attempt - NEAR - 1, tuning.frame_parts
            if attempt == RESIZED:
                part, least = unsure // OTHER_SIZES, tuning.resized_parts
            parts = np.ceil(np.maximum(least, frame / (tuning.scan_limit * pitch)))
            extent = frame / parts
            centre = self._pair(*(np.array([part, part // parts[0]]) % parts + 0.5) * extent)
        columns, rows = (int(count + recipe.SCAN_ROUNDING) + THUMBNAIL - 1 for count in extent / pitch)
        pitches, weighted = self._pair(*pitch), weights * self.thumbnails
        patches = self._patches(centre, pitches, (columns, rows))
        variance = xp.sum(weighted * self.thumbnails) - xp.sum(xp.sum(weighted, axis=(1, 2)) ** 2)
        rest = tuning.scan_colour_weight * (variance + tuning.least_variance) * self._likeness(patches)
        planes = xp.concat([patches, (rest - xp.sum(patches * patches, axis=-1))[..., None]], axis=-1)
        ranks = xp.sum(correlate(planes, xp.concat([2 * weighted, weights[None, ...]], axis=-1)), axis=-1)
        return centre + self._best_unclaimed(before, ranks, centre, pitches)[0] * pitches

    def _resized(self) -> Array:
        xp, tuning, old = self.xp, self.tuning, self.motion[_SIZE]
        pattern, tried = self.filters[:, 0, ...], []
        pattern = pattern - xp.mean(pattern, axis=(1, 2), keepdims=True)
        for steps in recipe.TRIALS:
            pitches = self._cell_size(old * xp.exp(self._pair(*steps) * tuning.size_step)) / CELL
            cells = describe(
                self._patches(self.motion[_PLACE], pitches, (FILTER * CELL + 2,) * 2), self.tables, tuning
            )
            tried.append(xp.sum(cells * pattern, axis=(1, 2, 3)))
        scale = (
            tuning.scale_rate * tuning.size_step * _vertex(tried[1], tried[0], tried[2], tuning.size_damping)
        )
        aspect = (
            tuning.aspect_rate * tuning.size_step * _vertex(tried[3], tried[0], tried[4], tuning.size_damping)
        )
        aspect -= tuning.aspect_pull * xp.log(old[:, 0] / old[:, 1] / self.motion[:, recipe.FIRST_ASPECT])
        new = old * xp.exp(xp.stack([scale + aspect, scale - aspect], axis=1))
        new = xp.maximum(new, xp.clip(old, None, tuning.smallest_side))
        return xp.minimum(new, xp.maximum(old, self._frame_size()))

    def _descent(self, cells: Array, response: Array, shift: Array) -> tuple[Array, Array]:
        """The best step of the filter towards a response that peaks at `shift`, and its effect."""
        xp, tuning = self.xp, self.tuning
        bells = xp.exp(-(((offsets(SHIFTS, cells) - shift[..., None]) / tuning.peak_width) ** 2) / 2)
        gradient = correlate(cells, (bells[:, 0, None, :] * bells[:, 1, :, None] - response)[..., None])
        direction = gradient * self.tables.focus[..., None]
        change = xp.sum(correlate(cells, direction), axis=-1)
        slope = xp.sum(gradient * direction, axis=(1, 2, 3))
        length = slope / (xp.sum(change * change, axis=(1, 2)) + tuning.damping * slope + TINY)
        return length[:, None, None, None] * direction, length[:, None, None] * change

    def _survey(
        self, target_rate: float, surroundings_rate: float, thumbnail_rate: float, learning: Array
    ) -> None:
        xp, centres, pitches = self.xp, self.motion[_PLACE], self.motion[_SIZE] / SURVEY_PER_BOX
        patches = self._patches(centres, pitches, (SURVEY, SURVEY))
        bins, counted = colour_bins(patches), in_frame(self.pixels, centres, pitches, SURVEY)
        for zone, rate in enumerate((target_rate, surroundings_rate)):
            shares = histograms(bins, counted * cast(self.tables.zones[..., zone], xp.float32))
            self.colours[..., zone] += rate * learning[:, None] * (shares + TINY - self.colours[..., zone])
        middle = slice((SURVEY - THUMBNAIL * POOL) // 2, (SURVEY + THUMBNAIL * POOL) // 2)
        change = pooled(patches[:, middle, middle, :], POOL) - self.thumbnails
        self.thumbnails += thumbnail_rate * learning[:, None, None, None] * change


def _vertex(before: Array, middle: Array, after: Array, damping: float) -> Array:
    """Where the parabola through three values peaks, from -1 to 1."""
    xp = namespace(middle)
    return xp.clip(
        (after - before) / (2 * (xp.clip(2 * middle - before - after, 0.0, None) + damping)), -1.0, 1.0
    )
