"""Adapting a batch of targets' sizes, filters, colours and templates on the array API."""

from typing import Any

from gpushift.backend.libraries import Array
from gpushift.ops.track.config import (
    CELL,
    CONTEXT,
    CONTEXT_PER_BOX,
    DIRECTIONS,
    FILTER,
    MIN_VARIANCE,
    POOL,
    RIM,
    SHIFTS,
    TEMPLATE_MARGIN,
    TINY,
    TRIALS,
)
from gpushift.ops.track.patches import (
    bin_colors,
    centered_range,
    compute_histograms,
    correlate,
    mask_in_frame,
    pool,
    transform,
)
from gpushift.ops.track.portable_response import WINDOW, TargetBatch, compute_features


def try_sizes(batch: TargetBatch) -> Array:
    """(n, 2, TRIALS): the filter's response to the box at each trial size, and its cells' energy."""
    xp, params, motion, old = batch.xp, batch.params, batch.motion, batch.motion.size
    pitches = batch.cell_size(xp.reshape(old[:, None, :] * batch.tables.trials, (-1, 2))) / CELL
    centers = xp.reshape(xp.tile(motion.center, (1, TRIALS)), (-1, 2))
    cells = compute_features(
        batch.sample(centers, pitches, (FILTER * CELL + 2 * RIM,) * 2), batch.tables, params
    )
    cells = xp.reshape(cells - xp.mean(cells, axis=(2, 3), keepdims=True), (-1, TRIALS, *cells.shape[1:]))
    responses = xp.sum(cells * batch.filter[:, None, ...], axis=(2, 3, 4))
    energies = xp.sum(cells * cells * batch.tables.focus, axis=(2, 3, 4)) + MIN_VARIANCE
    return xp.stack([responses, energies], axis=1)


def compute_descent(
    batch: TargetBatch, spectrum: Array, response: Array, shift: Array, rate: float
) -> tuple[Array, Array]:
    """A step of the filter towards a response that peaks at `shift`, and its effect."""
    xp, params = batch.xp, batch.params
    bells = xp.exp((centered_range(SHIFTS, shift) - shift[..., None]) ** 2 / (-2 * params.peak_width**2))
    gradient = correlate(
        spectrum, WINDOW, (bells[:, 0, None, :] * bells[:, 1, :, None] - response)[:, None, ...]
    )
    direction = gradient * batch.tables.focus
    change = correlate(spectrum, WINDOW, direction)
    slope = xp.sum(gradient * direction, axis=(1, 2, 3))
    length = rate * slope / (xp.sum(change * change, axis=(1, 2)) + params.damping * slope + TINY)
    return length[:, None, None, None] * direction, length[:, None, None] * change


def remember(batch: TargetBatch, searches: list[Any], cells: Array, shifts: Array) -> None:
    """Blend the patterns at `shifts` into the templates, and store the windows, as the searches plan."""
    patterns = batch.compute_patterns(cells, shifts)
    rates = batch.upload([(search.reference_rate, search.recent_rate) for search in searches])
    for column, template in enumerate((batch.reference, batch.recent)):
        template += rates[:, column, None, None, None] * (patterns - template)
    for i, search in enumerate(searches):
        if (slot := int(search.stored)) >= 0:
            batch.memory[i, slot, ...], batch.memory_shifts[i, slot, :] = cells[i, ...], shifts[i, :]


def recall(batch: TargetBatch, searches: list[Any]) -> tuple[Array, Array, Array]:
    """The spectra, responses and shifts of the remembered windows that the searches plan to replay."""
    xp, slots = batch.xp, list(enumerate(int(search.replayed) for search in searches))
    cells, shifts = (
        xp.stack([kept[i, slot, ...] for i, slot in slots]) for kept in (batch.memory, batch.memory_shifts)
    )
    signs, flipped = (
        batch.upload([(1 - 2 * search.mirrored, 1) for search in searches]),
        xp.flip(cells, axis=3),
    )
    # Direction k becomes DIRECTIONS / 2 - k.
    edges = xp.roll(xp.flip(flipped[:, :DIRECTIONS, ...], axis=1), DIRECTIONS // 2 + 1, axis=1)
    flipped = xp.concat([edges, flipped[:, DIRECTIONS:, ...]], axis=1)
    spectrum = transform(xp.where(signs[:, 0, None, None, None] < 0, flipped, cells), WINDOW)
    return spectrum, correlate(spectrum, WINDOW, batch.filter), shifts * signs


def update_color_model(
    batch: TargetBatch, color_rates: tuple[float, float], template_rate: float, learning: Array
) -> Array:
    """Blend what is in and around the boxes into the histograms and templates, where `learning` is 1.

    Gives the (n, 4) means of the back-projection from before that, for the outline.
    """
    centers, pitches = batch.motion.center, batch.motion.size / CONTEXT_PER_BOX
    patches = batch.sample(centers, pitches, (CONTEXT, CONTEXT))
    bins, counted = bin_colors(patches), mask_in_frame(batch.pixels, centers, pitches, CONTEXT)
    means = batch.xp.tensordot(batch.back_project(patches), batch.tables.outline, axes=2)
    for zone, rate in enumerate(color_rates):
        fractions, old = (
            compute_histograms(bins, counted * batch.tables.zones[..., zone]),
            batch.histograms[..., zone],
        )
        old += rate * learning[:, None] * (fractions + TINY - old)
    middle = slice(TEMPLATE_MARGIN, -TEMPLATE_MARGIN)
    change = pool(patches[..., middle, middle], POOL) - batch.template
    batch.template += template_rate * learning[:, None, None, None] * change
    return means
