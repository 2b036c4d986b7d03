"""Adapting a batch of targets' sizes, filters, colours and thumbnails on the array API."""

from gpushift.backend.libraries import Array
from gpushift.ops.track.portable_looking import WINDOW, Batch, vertex
from gpushift.ops.track.portable_patches import (
    colour_bins,
    correlate,
    describe,
    histograms,
    in_frame,
    offsets,
    pooled,
)
from gpushift.ops.track.recipe import (
    CELL,
    FILTER,
    LARGER,
    POOL,
    SAME,
    SHIFTS,
    SMALLER,
    SURVEY,
    SURVEY_PER_BOX,
    TALLER,
    THUMBNAIL_MARGIN,
    TINY,
    TRIALS,
    WIDER,
)


def resized(batch: Batch) -> Array:
    xp, tuning, motion, old = batch.xp, batch.tuning, batch.motion, batch.motion.size
    pitches = batch.cell_size(xp.reshape(old[:, None, :] * batch.tables.trials, (-1, 2))) / CELL
    centres = xp.reshape(xp.tile(motion.place, (1, TRIALS)), (-1, 2))
    cells = describe(batch.patches(centres, pitches, (FILTER * CELL + 2,) * 2), batch.tables, tuning)
    pattern = batch.filter - xp.mean(batch.filter, axis=(2, 3), keepdims=True)
    tried = xp.sum(xp.reshape(cells, (-1, TRIALS, *cells.shape[1:])) * pattern[:, None, ...], axis=(2, 3, 4))
    less, more = (xp.stack([tried[:, a], tried[:, b]]) for a, b in ((SMALLER, TALLER), (LARGER, WIDER)))
    steps = vertex(less, tried[:, SAME], more, tuning.size_damping) * tuning.size_step
    scale, aspect = tuning.scale_rate * steps[0, :], tuning.aspect_rate * steps[1, :]
    aspect -= tuning.aspect_pull * xp.log(old[:, 0] / old[:, 1] / motion.first_aspect)
    new = old * xp.exp(xp.stack([scale + aspect, scale - aspect], axis=1))
    new = xp.maximum(new, xp.clip(old, None, tuning.smallest_side))
    return xp.minimum(new, xp.maximum(old, batch.frame_size))


def descent(batch: Batch, cells: Array, response: Array, shift: Array) -> tuple[Array, Array]:
    """The best step of the filter towards a response that peaks at `shift`, and its effect."""
    xp, tuning = batch.xp, batch.tuning
    bells = xp.exp((offsets(SHIFTS, shift) - shift[..., None]) ** 2 / (-2 * tuning.peak_width**2))
    gradient = correlate(
        cells, WINDOW, (bells[:, 0, None, :] * bells[:, 1, :, None] - response)[:, None, ...]
    )
    direction = gradient * batch.tables.focus
    change = correlate(cells, WINDOW, direction)
    slope = xp.sum(gradient * direction, axis=(1, 2, 3))
    length = slope / (xp.sum(change * change, axis=(1, 2)) + tuning.damping * slope + TINY)
    return length[:, None, None, None] * direction, length[:, None, None] * change


def survey(batch: Batch, colour_rates: tuple[float, float], thumbnail_rate: float, learning: Array) -> None:
    """Blend what is in and around the boxes into the histograms and thumbnails, where `learning` is 1."""
    centres, pitches = batch.motion.place, batch.motion.size / SURVEY_PER_BOX
    patches = batch.patches(centres, pitches, (SURVEY, SURVEY))
    bins, counted = colour_bins(patches), in_frame(batch.pixels, centres, pitches, SURVEY)
    for zone, rate in enumerate(colour_rates):
        shares, old = histograms(bins, counted * batch.tables.zones[..., zone]), batch.colours[..., zone]
        old += rate * learning[:, None] * (shares + TINY - old)
    middle = slice(THUMBNAIL_MARGIN, -THUMBNAIL_MARGIN)
    change = pooled(patches[..., middle, middle], POOL) - batch.thumbnail
    batch.thumbnail += thumbnail_rate * learning[:, None, None, None] * change
