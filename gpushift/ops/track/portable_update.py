"""Adapting a batch of targets' sizes, filters, colours and templates on the array API."""

from gpushift.backend.libraries import Array
from gpushift.ops.track.config import (
    CELL,
    CONTEXT,
    CONTEXT_PER_BOX,
    FILTER,
    POOL,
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
)
from gpushift.ops.track.portable_response import WINDOW, TargetBatch, compute_features


def try_sizes(batch: TargetBatch) -> Array:
    """(n, TRIALS): the filter's response to the box at each trial size."""
    xp, params, motion, old = batch.xp, batch.params, batch.motion, batch.motion.size
    pitches = batch.cell_size(xp.reshape(old[:, None, :] * batch.tables.trials, (-1, 2))) / CELL
    centers = xp.reshape(xp.tile(motion.center, (1, TRIALS)), (-1, 2))
    cells = compute_features(batch.sample(centers, pitches, (FILTER * CELL + 2,) * 2), batch.tables, params)
    pattern = batch.filter - xp.mean(batch.filter, axis=(2, 3), keepdims=True)
    return xp.sum(xp.reshape(cells, (-1, TRIALS, *cells.shape[1:])) * pattern[:, None, ...], axis=(2, 3, 4))


def compute_descent(batch: TargetBatch, cells: Array, response: Array, shift: Array) -> tuple[Array, Array]:
    """The best step of the filter towards a response that peaks at `shift`, and its effect."""
    xp, params = batch.xp, batch.params
    bells = xp.exp((centered_range(SHIFTS, shift) - shift[..., None]) ** 2 / (-2 * params.peak_width**2))
    gradient = correlate(
        cells, WINDOW, (bells[:, 0, None, :] * bells[:, 1, :, None] - response)[:, None, ...]
    )
    direction = gradient * batch.tables.focus
    change = correlate(cells, WINDOW, direction)
    slope = xp.sum(gradient * direction, axis=(1, 2, 3))
    length = slope / (xp.sum(change * change, axis=(1, 2)) + params.damping * slope + TINY)
    return length[:, None, None, None] * direction, length[:, None, None] * change


def update_color_model(
    batch: TargetBatch, color_rates: tuple[float, float], template_rate: float, learning: Array
) -> None:
    """Blend what is in and around the boxes into the histograms and templates, where `learning` is 1."""
    centers, pitches = batch.motion.center, batch.motion.size / CONTEXT_PER_BOX
    patches = batch.sample(centers, pitches, (CONTEXT, CONTEXT))
    bins, counted = bin_colors(patches), mask_in_frame(batch.pixels, centers, pitches, CONTEXT)
    for zone, rate in enumerate(color_rates):
        fractions, old = (
            compute_histograms(bins, counted * batch.tables.zones[..., zone]),
            batch.histograms[..., zone],
        )
        old += rate * learning[:, None] * (fractions + TINY - old)
    middle = slice(TEMPLATE_MARGIN, -TEMPLATE_MARGIN)
    change = pool(patches[..., middle, middle], POOL) - batch.template
    batch.template += template_rate * learning[:, None, None, None] * change
