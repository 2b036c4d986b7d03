"""A batch of targets' view of a frame on the array API."""

from typing import Any, NamedTuple

from gpushift.backend.arrays import namespace, zeros
from gpushift.backend.libraries import Array
from gpushift.ops.track.portable_patches import (
    colour_bins,
    correlate,
    describe,
    looked_up,
    normalised,
    pooled,
    sample,
    spectra,
)
from gpushift.ops.track.recipe import CELL, FILTER, GRID, MODEL, MOTION, SIDE, State, Tuning
from gpushift.ops.track.records import fields

WINDOW = (GRID, GRID)


class View(NamedTuple):
    cells: Array  # As spectra.
    response: Array
    blurred: Array  # The back-projection.


class Batch:
    """Neighbouring targets, with views of their rows of the state. Channels come first in all of them."""

    def __init__(self, pixels: Array, state: State, tables: Any, tuning: Tuning, rows: slice) -> None:
        self.pixels, self.state, self.tables, self.tuning, self.rows = pixels, state, tables, tuning, rows
        self.xp, model = namespace(pixels), fields(state.model[rows, :], MODEL)
        self.motion, self.colours = fields(state.motion[rows, :], MOTION), model.colours
        self.filter, self.first_filter, self.thumbnail = (
            self.xp.permute_dims(array, (0, 3, 1, 2))
            for array in (model.filter, model.first_filter, model.thumbnail)
        )
        self.frame_size = self.pair(pixels.shape[1], pixels.shape[0])

    def alone(self, row: int) -> "Batch":
        first = self.rows.start + row
        return Batch(self.pixels, self.state, self.tables, self.tuning, slice(first, first + 1))

    def pair(self, x: float, y: float) -> Array:
        pair = zeros((1, 2), self.xp.float32, self.pixels)
        pair[0, 0], pair[0, 1] = float(x), float(y)
        return pair

    def patches(self, centres: Array, pitches: Array, shape: tuple[int, int]) -> Array:
        """There may be several a target, which then follow each other."""
        patches, count = sample(self.pixels, centres, pitches, shape), self.motion.low.shape[0]
        by_target = self.xp.reshape(patches, (count, -1, *patches.shape[2:]))
        scaled = normalised(by_target, self.motion.low, self.motion.gain, self.tuning.headroom)
        return self.xp.reshape(scaled, patches.shape)

    def likeness(self, patches: Array) -> Array:
        own, around = self.colours[..., 0], self.colours[..., 1]
        return looked_up(own / (own + around + self.tuning.rare_colour), colour_bins(patches))

    def cell_size(self, sizes: Array) -> Array:
        margin = self.tuning.context * self.xp.sqrt(sizes[:, :1] * sizes[:, 1:]) + self.tuning.padding
        return (sizes + margin) / FILTER

    def match(self, response: Array, blurred: Array) -> Array:
        weight = self.tuning.filter_weight
        return self.xp.clip(response, 0.0, None) ** weight * blurred ** (1 - weight)

    def look(self, centres: Array, pitches: Array) -> View:
        xp, window, patches = self.xp, self.tables.window, self.patches(centres, pitches / CELL, (SIDE, SIDE))
        cells = spectra(describe(patches, self.tables, self.tuning), WINDOW)
        cells[..., 0, 0] = 0j  # Takes out each channel's mean.
        blurred = window @ pooled(self.likeness(patches)[:, 1:-1, 1:-1], CELL) @ xp.matrix_transpose(window)
        return View(cells, correlate(cells, WINDOW, self.filter), blurred)


def vertex(before: Array, middle: Array, after: Array, damping: float) -> Array:
    """Where the parabola through three values peaks, from -1 to 1."""
    xp = namespace(middle)
    curvature = xp.clip(2 * middle - before - after, 0.0, None) + damping
    return xp.clip((after - before) / (2 * curvature), -1.0, 1.0)
