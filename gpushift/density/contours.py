"""Outlines without the islands and holes that sampling noise makes."""

import numpy as np

from gpushift.core.saddle_test import is_significant
from gpushift.density.saddles import RIPPLE

_MAX_MOVED_MASS = 0.02  # In islands, and in holes.
_CANDIDATES = 1000  # About how many kernels lie along an outline. Each might make an island.


def remove_chance_regions(
    values: np.ndarray, errors: np.ndarray, masses: np.ndarray, level: float, modes: np.ndarray
) -> np.ndarray:
    """The values with small islands and holes moved across the level, unless they differ clearly from it.

    `errors` are those of √values, and `masses` those of the cells. An island with one of the nodes `modes`
    stays, as does a hole that reaches the grid's border.
    """
    from scipy import ndimage

    original, values = values, values.copy()
    for is_island in (False, True):
        labels, count = ndimage.label((values >= level) == is_island, np.ones((3, 3)) if is_island else None)
        fixed = (
            labels[tuple(modes.T)]
            if is_island
            else np.r_[labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()]
        )
        is_free = np.isin(np.arange(count + 1), np.r_[0, fixed], invert=True)
        if not is_free.any():
            continue
        nodes = np.nonzero(is_free[labels])
        rises, error = abs(np.sqrt(original[nodes]) - np.sqrt(level)), errors[nodes]
        is_free[labels[nodes][is_significant(rises, 0, error, error, _CANDIDATES)]] = False
        sizes = np.where(is_free, np.bincount(labels[nodes], masses[nodes], count + 1), np.inf)
        order = np.argsort(sizes)
        is_moved = np.zeros(count + 1, bool)
        is_moved[order] = sizes[order].cumsum() < _MAX_MOVED_MASS
        values[is_moved[labels]] = level * (1 - RIPPLE if is_island else 1 + RIPPLE)
    return values
