"""What a sample tells of the columns: their spreads, and the steps to which they were rounded."""

from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.default.anchors import Anchors
from gpushift.clustering.metrics import MetricSpace
from gpushift.ops.inverted_file import InvertedFile, build_inverted_file
from gpushift.ops.row_hash import uniform_offsets

_PROBE_ROWS = 512
_MAX_SPREAD_RATIO = 4  # Columns whose spreads differ by more may be in different units.
# A column is drowned if its spread is below this many times what near rows differ by in another column.
_MIN_SPREAD_IN_GAPS, _NEAR_RANK, _GAP_ROWS = 4, 10, 32
_TAIL = 10  # A spread leaves out one value in so many at each end.
_MIN_LEVELS = 5  # A column with fewer values holds categories, not a rounded measure.
_MIN_ROWS_PER_LEVEL = 4


class Columns(NamedTuple):
    spreads: np.ndarray  # 0 for a constant column.
    steps: np.ndarray  # 0 for a column that is not rounded.
    may_differ_in_unit: bool

    @classmethod
    def measure(cls, points: Array) -> "Columns":
        """From distinct rows in random order."""
        probe = to_host(points[: min(_PROBE_ROWS, points.shape[0]), :]).astype(np.float64)  # synchronize
        ordered, tail = np.sort(probe.T), (len(probe) - 1) // _TAIL
        spreads = ordered[:, -1 - tail] - ordered[:, tail]
        spreads = np.where(spreads > 0, spreads, ordered[:, -1] - ordered[:, 0])
        gaps, steps = np.diff(ordered), np.zeros(len(ordered))
        levels = np.count_nonzero(gaps, axis=1) + 1
        for column in np.flatnonzero(
            (levels >= _MIN_LEVELS) & (levels * _MIN_ROWS_PER_LEVEL <= gaps.shape[1])
        ):
            steps[column] = np.sort(gaps[column])[-(levels[column] // 2) - 1]  # The median of those above 0.
        return cls(spreads, steps, _has_drowned_column(probe, spreads))

    def standardize(self, space: MetricSpace) -> MetricSpace:
        return space.with_bandwidth(np.where(self.spreads > 0, self.spreads, self.spreads.max()))[0]

    def dither(self, anchors: Anchors, space: MetricSpace) -> InvertedFile:
        """The anchors, spread evenly over the steps of the rounded columns.

        Otherwise the rows that share a value, such as an age in years, would be each other's only neighbors.
        """
        if not self.steps.any():
            return anchors.places
        points = anchors.places.points
        steps = self.steps / space.unit if space.whitening is None else space.whitening.whiten(self.steps)
        offsets = uniform_offsets(anchors.hashes, len(steps)) * move_like(steps, points)
        return build_inverted_file(points + cast(offsets, points.dtype))


def _has_drowned_column(probe: np.ndarray, spreads: np.ndarray) -> bool:
    """Whether some column is too narrow to have a say in which rows are neighbors."""
    varying = spreads[spreads > 0]
    if len(varying) < 2 or not _MAX_SPREAD_RATIO * varying.min() < varying.max() < np.inf:
        return False
    probe, rank = probe / varying.max(), min(_NEAR_RANK, len(probe) // 2)
    squared = np.stack([np.square(probe - row).sum(axis=1) for row in probe[:_GAP_ROWS]])
    gaps = np.median(abs(probe[:_GAP_ROWS] - probe[np.argpartition(squared, rank)[:, rank]]), axis=0)
    return bool(varying.min() / varying.max() < _MIN_SPREAD_IN_GAPS * gaps.max())
