"""The features and response maps of a batch of targets, on the array API."""

from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import move_like, namespace
from gpushift.backend.libraries import Array
from gpushift.ops.track.config import (
    CELL,
    EDGE_CUTOFF,
    EDGE_GAIN,
    FILTER,
    GRID,
    HEADROOM,
    INNER_TAP,
    MIN_VARIANCE,
    MODEL,
    MOTION,
    OUTER_TAP,
    RIM,
    SHIFTS,
    SIDE,
    TAPS,
    TrackerParams,
    TrackerState,
)
from gpushift.ops.track.patches import (
    bin_colors,
    centered_range,
    correlate,
    look_up,
    normalize,
    pool,
    sample,
    transform,
)
from gpushift.ops.track.records import split_fields

WINDOW = (GRID, GRID)


class WindowResponse(NamedTuple):
    cells: Array
    spectrum: Array  # Their Fourier transform.
    response: Array
    blurred: Array  # The back-projection.


class TargetBatch:
    """Neighbouring targets, with views of their rows of the state. Channels come first in all of them."""

    def __init__(
        self, pixels: Array, state: TrackerState, tables: Any, params: TrackerParams, rows: slice
    ) -> None:
        self.pixels, self.state, self.tables, self.params, self.rows = pixels, state, tables, params, rows
        self.frame_size = pixels.shape[1], pixels.shape[0]
        self.xp, model = namespace(pixels), split_fields(state.model[rows, :], MODEL)
        self.motion, self.histograms = split_fields(state.motion[rows, :], MOTION), model.histograms
        self.filter, self.reference, self.recent, self.template = (
            self.xp.permute_dims(array, (0, 3, 1, 2))
            for array in (model.filter, model.reference, model.recent, model.scan_template)
        )
        self.memory = self.xp.permute_dims(model.memory, (0, 1, 4, 2, 3))
        self.memory_shifts = model.memory_shifts

    def select(self, index: int) -> "TargetBatch":
        first = self.rows.start + index
        return TargetBatch(self.pixels, self.state, self.tables, self.params, slice(first, first + 1))

    def upload(self, values: Any) -> Array:
        return move_like(np.array(values, np.float32), self.pixels)

    def sample(self, centers: Array, pitches: Array, shape: tuple[int, int]) -> Array:
        """Normalized patches. A target may have several, in consecutive rows."""
        patches, count = sample(self.pixels, centers, pitches, shape), self.motion.low.shape[0]
        by_target = self.xp.reshape(patches, (count, -1, *patches.shape[2:]))
        scaled = normalize(by_target, self.motion.low, self.motion.gain, HEADROOM)
        return self.xp.reshape(scaled, patches.shape)

    def back_project(self, patches: Array) -> Array:
        own, around = self.histograms[..., 0], self.histograms[..., 1]
        return look_up(own / (own + around + self.params.min_color_mass), bin_colors(patches))

    def cell_size(self, sizes: Array) -> Array:
        margin = self.params.context * self.xp.sqrt(sizes[:, :1] * sizes[:, 1:]) + self.params.padding
        return (sizes + margin) / FILTER

    def compute_response(self, centers: Array, pitches: Array) -> WindowResponse:
        xp, window, patches = self.xp, self.tables.window, self.sample(centers, pitches / CELL, (SIDE, SIDE))
        cells = compute_features(patches, self.tables, self.params)
        cells -= xp.mean(cells, axis=(2, 3), keepdims=True)
        spectrum, colors = transform(cells, WINDOW), self.back_project(patches[..., RIM:-RIM, RIM:-RIM])
        blurred = window @ pool(colors, CELL) @ xp.matrix_transpose(window)
        return WindowResponse(cells, spectrum, correlate(spectrum, WINDOW, self.filter), blurred)

    def compute_patterns(self, cells: Array, shifts: Array) -> Array:
        """The cells under the filters at `shifts`, weighted, with mean 0 and length 1."""
        xp, weights = self.xp, self.tables.pattern_weights
        places = xp.clip(shifts, -(SHIFTS // 2), SHIFTS // 2)[..., None] + centered_range(FILTER, cells)
        blends = xp.clip(1 - abs(places[..., None] - centered_range(GRID, cells)), 0.0, None)  # Bilinear.
        patterns = blends[:, 1:, ...] @ cells @ xp.matrix_transpose(blends[:, :1, ...])
        patterns = (patterns - xp.sum(patterns * weights**2, axis=(2, 3), keepdims=True)) * weights
        return scale_to_unit(patterns)


def scale_to_unit(patterns: Array) -> Array:
    xp = namespace(patterns)
    return patterns / xp.sqrt(xp.sum(patterns * patterns, axis=(1, 2, 3), keepdims=True) + MIN_VARIANCE)


def compute_features(patches: Array, tables: Any, params: TrackerParams) -> Array:
    """Cells of edge strength by direction, over the contrast around them, and of colour."""
    xp = namespace(patches)
    brightness = xp.mean(patches, axis=1, keepdims=True)
    dx = brightness[..., 1:-1, 2:] - brightness[..., 1:-1, :-2]
    dy = brightness[..., 2:, 1:-1] - brightness[..., :-2, 1:-1]
    along = dx * tables.cosines[:, None, None]
    along += dy * tables.sines[:, None, None]
    along -= EDGE_CUTOFF * xp.sqrt(dx * dx + dy * dy)
    edges, end = xp.clip(along, 0.0, None), patches.shape[-1] - 2 * RIM
    for _ in range(2):
        a, b, c, d = (edges[..., first : first + end - 1 : CELL, :] for first in range(TAPS))
        edges = xp.matrix_transpose((a + d) * OUTER_TAP + (b + c) * INNER_TAP)
    edges = edges * EDGE_GAIN
    around = xp.sum(edges * edges, axis=1, keepdims=True)
    for _ in range(2):
        padded = xp.concat([around[..., :1, :], around, around[..., -1:, :]], axis=2)
        around = xp.matrix_transpose(padded[..., :-2, :] + 2 * around + padded[..., 2:, :])
    color = pool(patches[..., RIM:-RIM, RIM:-RIM], CELL)
    gray = xp.mean(color, axis=1, keepdims=True)
    edges /= xp.sqrt(around / 16 + params.min_contrast**2)
    return xp.concat([edges, (color - gray) * params.color_gain, gray * params.brightness_gain], axis=1)
