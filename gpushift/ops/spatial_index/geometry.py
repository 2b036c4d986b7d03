"""Distances and centers in flat space (curvature 0), on the unit sphere (1) and on the hyperboloid (−1)."""

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array

MEDIAN_ROWS = 255  # The rows that `approximate_median` reads.
_MAX_UNROLLED_AXES = 4  # Libraries reduce shorter rows more slowly than they add columns.


def squared_norms(vectors: Array, curvature: int = 0) -> Array:
    """Along the last axis. On the hyperboloid the norm is Minkowski's: the last square is subtracted."""
    each, axes = vectors * vectors, vectors.shape[-1]
    if axes <= _MAX_UNROLLED_AXES:
        squares = sum((each[..., axis] for axis in range(1, axes)), each[..., 0])
    else:
        squares = namespace(vectors).sum(each, axis=-1)
    return squares - 2 * each[..., -1] if curvature < 0 else squares


def project_to_manifold(means: Array, curvature: int, fallback: Array) -> Array:
    """Scale means to unit norm, which minimizes the mean squared chord. A mean of 0 gives `fallback`."""
    if not curvature:
        return means
    xp, squared = namespace(means), curvature * squared_norms(means, curvature)[..., None]
    usable = squared > 0
    return xp.where(usable, means / xp.sqrt(xp.where(usable, squared, xp.ones_like(squared))), fallback)


def take_evenly(array: Array, max_rows: int) -> Array:
    """A view of at most `max_rows` rows, at even steps."""
    return array[:: -(-array.shape[0] // max_rows), ...]


def approximate_median(points: Array) -> Array:
    """Each column's median among a few rows. It is one of the values, so integers stay integers about it."""
    few = take_evenly(points, MEDIAN_ROWS)
    return namespace(points).sort(few, axis=0, stable=False)[few.shape[0] // 2, :]
