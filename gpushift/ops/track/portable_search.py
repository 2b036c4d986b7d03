"""The best peaks in a batch's windows, and a target's best place in a scanned area, on the array API."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.ops.track import policy
from gpushift.ops.track.config import (
    MATCHED,
    MIN_VARIANCE,
    MOTION,
    REFERENCE,
    SCAN_PITCH,
    SCAN_ROUNDING,
    SHIFTS,
    TEMPLATE,
    TINY,
    TrackerParams,
)
from gpushift.ops.track.patches import correlate, transform
from gpushift.ops.track.portable_response import TargetBatch, WindowResponse, scale_to_unit
from gpushift.ops.track.records import read_records, split_fields


class NeighborIndex:
    """Every target's motion as the last frame left it, on the host."""

    def __init__(self, rows: np.ndarray, params: TrackerParams) -> None:
        self.rows, self._params = rows.copy(), params
        self._motions, fields = read_records(self.rows, MOTION), split_fields(self.rows, MOTION)
        self._predicted, self._sizes = fields.center + fields.velocity, fields.size

    def find_best_allowed(
        self, row: int, search: Any, motion: Any, ranks: np.ndarray, pitch: np.ndarray
    ) -> tuple[int, int]:
        """The place of the highest of `ranks`, a map around the window, that no neighbour excludes."""
        center = search.window
        shape, size, all_flags = np.array(ranks.shape[::-1]), self._sizes[row], 0
        horizon = abs(center - self._predicted[row]) + shape * pitch / 2 + size
        for index in np.flatnonzero((abs(self._predicted - self._predicted[row]) <= horizon).all(1)).tolist():
            if index == row:
                continue
            flags = policy.relate_neighbor(
                self._motions[row], self._motions[index], row < index, self._params
            )
            all_flags |= flags
            if policy.is_excluded(search, flags):
                middle = (self._predicted[index] - center) / pitch + (shape - 1) / 2
                radius = self._params.exclusion_radius * size / pitch
                ends = np.maximum([np.ceil(middle - radius), np.floor(middle + radius) + 1], 0)
                (left, top), (right, bottom) = ends.astype(int)
                ranks[top:bottom, left:right] = -np.inf
        policy.note_neighbors(motion, all_flags)
        return divmod(int(ranks.argmax()), ranks.shape[1])[::-1]


def find_peaks(
    batch: TargetBatch, neighbors: NeighborIndex, searches: list[Any], motions: list[Any]
) -> tuple[WindowResponse, list[list[float]]]:
    """Set each search's `peak`. Gives the windows, and the peaks' cues, which are 0 where there is none."""
    centers, sizes = (batch.upload([getattr(one, name) for one in searches]) for name in ("window", "size"))
    pitches = batch.cell_size(sizes)
    windows = batch.compute_response(centers, pitches)
    response, color, pitch, weights = map(
        to_host, (windows.response, windows.blurred, pitches, batch.tables.peak_weights)
    )  # synchronize
    weights = weights[[int(search.verdict == MATCHED) for search in searches]]
    fused = response + batch.params.color_weight * (color - response)
    around = np.max([np.roll(fused, step, axis) for step in (-1, 1) for axis in (1, 2)], axis=0)
    ranks = np.where((fused >= around) & (weights > 0), fused * weights, -np.inf)
    shifts, cues, has_peak = (
        np.zeros((len(searches), 2)),
        np.zeros((len(searches), 4)),
        np.zeros(len(searches), bool),
    )
    for i, (search, motion) in enumerate(zip(searches, motions, strict=True)):
        x, y = neighbors.find_best_allowed(batch.rows.start + i, search, motion, ranks[i], pitch[i])
        has_peak[i] = ranks[i, y, x] > -np.inf
        if has_peak[i]:
            lines = (x, fused[i, y, x - 1 : x + 2].tolist()), (y, fused[i, y - 1 : y + 2, x].tolist())
            shifts[i] = [at - SHIFTS // 2 + policy.fit_parabola(a, b, c, TINY) for at, (a, b, c) in lines]
            cues[i, :REFERENCE] = response[i, y, x], color[i, y, x]
        search.peak = (search.window + shifts[i] * pitch[i]).tolist()
    xp, patterns = batch.xp, batch.compute_patterns(windows.cells, batch.upload(shifts))
    products = [
        xp.sum(patterns * scale_to_unit(each), axis=(1, 2, 3)) for each in (batch.reference, batch.recent)
    ]
    cues[has_peak, REFERENCE:] = to_host(xp.stack(products, axis=1))[has_peak]  # synchronize
    return windows, cues.tolist()


def scan(batch: TargetBatch, neighbors: NeighborIndex, search: Any, motion: Any) -> list[float]:
    """For a batch of one: the place in the search's area that best matches its template and colours."""
    xp, params, weights = batch.xp, batch.params, batch.tables.scan_weights
    pitch, weighted = np.array(search.size) * SCAN_PITCH, weights * batch.template
    columns, rows = (int(count + SCAN_ROUNDING) + TEMPLATE - 1 for count in search.extent / pitch)
    patches = batch.sample(batch.upload([search.window]), batch.upload([pitch]), (columns, rows))
    variance = xp.sum(weighted * batch.template) - xp.sum(xp.sum(weighted, axis=(2, 3)) ** 2)
    rest = params.scan_color_weight * (variance + MIN_VARIANCE) * batch.back_project(patches)
    planes = xp.concat([patches, (rest - xp.sum(patches * patches, axis=1))[:, None, ...]], axis=1)
    kernel = xp.concat([2 * weighted, weights[None, None, ...]], axis=1)
    ranks = to_host(correlate(transform(planes, (rows, columns)), (rows, columns), kernel))[0]  # synchronize
    best = neighbors.find_best_allowed(batch.rows.start, search, motion, ranks, pitch)
    return (search.window + (best - (np.array(ranks.shape[::-1]) - 1) / 2) * pitch).tolist()
