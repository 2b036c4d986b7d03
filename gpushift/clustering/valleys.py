"""Whether the density dips between modes by more than chance would make it."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import move_like, namespace, to_host
from gpushift.clustering.groups import weights_or_ones
from gpushift.clustering.modes import FLAT
from gpushift.ops.mean_shift import ShiftParams, window_sums
from gpushift.ops.spatial_index import SpatialIndex, project_to_manifold, squared_norms

_MAX_MODES = 300
_PATHS = 3
_STOPS = np.linspace(0, 1, 9)[1:-1]


class Valleys(NamedTuple):
    """Counts of points in a window. A row is a width of window, and a column a mode."""

    peaks: np.ndarray
    floors: np.ndarray  # On the best straight way to one of the nearest higher modes. 0 for the highest.
    distinct: float  # The share of the points that are not copies, which may be no evidence.

    @property
    def deviations(self) -> np.ndarray:
        return (self.peaks - self.floors) / np.sqrt(self.peaks + self.floors + 1e-9)

    def certain(self, level: float) -> np.ndarray:
        """Which modes stand, beyond chance, above a floor of at most `level` of their height."""
        chance = 2.5 + math.sqrt(2 * math.log(self.peaks.shape[1]))  # More modes have more chances.
        return ((self.floors <= level * self.peaks) & (self.deviations * self.distinct**0.5 > chance)).any(
            axis=0
        )

    @property
    def plausible(self) -> bool:
        """Whether most modes have a valley that is nearly empty, or else unlikely to be chance."""
        each = (self.floors[0] <= 0.2 * self.peaks[0]) | (self.deviations > 2.5).any(axis=0)
        return bool(each.mean() > 0.5)


def valleys_between(
    modes: np.ndarray, cloud: SpatialIndex, radius: float, size: float, places: int
) -> Valleys | None:
    """Count as if the cloud held `size` points at so many `places`.

    None for one mode, very many, or adaptive windows.
    """
    if not 2 <= len(modes) <= _MAX_MODES or cloud.inv_sq_factor is not None:
        return None
    total = float(namespace(cloud.points).sum(weights_or_ones(cloud.weights, cloud.points)))  # synchronize

    def counts(stops: np.ndarray) -> np.ndarray:
        rows = move_like(np.reshape(stops, (-1, modes.shape[1])), cloud.points)
        rows = project_to_manifold(rows, cloud.curvature, rows)
        masses = [
            to_host(window_sums(rows, cloud, ShiftParams(FLAT, width)))[:, -1]
            for width in (radius, radius / 2)
        ]
        return np.reshape(masses, (2, *stops.shape[:-1])) * (size / total)

    peaks = counts(modes)
    order, floors = np.argsort(-peaks[0], kind="stable"), np.zeros_like(peaks)
    ranked = modes[order]
    higher = [
        np.resize(np.argsort(squared_norms(ranked[:at] - ranked[at], cloud.curvature))[:_PATHS], _PATHS)
        for at in range(1, len(modes))
    ]
    starts, ends = ranked[1:, None, None], ranked[np.array(higher)][:, :, None]
    floors[:, order[1:]] = counts(starts + (ends - starts) * _STOPS[:, None]).min(axis=3).max(axis=2)
    return Valleys(peaks, floors, min(places / size, 1))
