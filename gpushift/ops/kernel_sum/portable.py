"""Kernel sums in array code, by tiles of distances."""

import math

from gpushift.backend.arrays import detach, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.profiles import KernelProfile

_PAIRS_PER_TILE = 1 << 19
_MIN_QUERIES_PER_TILE = 16
_MAX_LOOPED_AXES = 8  # With more, distances by a matrix product are faster.


def log_kernel_sum(
    queries: Array,
    points: Array,
    weights: Array,
    inv_sq_factor: Array,
    profile: KernelProfile,
    single: bool = False,
) -> Array:
    """log Σᵢ weights[i] · profile(inv_sq_factor[i] · |query − points[i]|²) for each query.

    Queries are (m, d) and points (n, d), neither empty. All have the device's widest float. `single` says
    that the result will be rounded to float32, so that a twin may work at that precision.
    """
    xp, count = namespace(queries), points.shape[0]
    columns = min(count, _PAIRS_PER_TILE // _MIN_QUERIES_PER_TILE)
    rows, log_weights, results = chunk_size(_PAIRS_PER_TILE, queries) // columns, safe_log(weights), []
    for block in iter_slices(queries.shape[0], rows):
        parts = []
        for some in iter_slices(count, columns):
            squared = _squared_distances(queries[block, :], points[some, :]) * inv_sq_factor[some]
            parts.append(log_sum_exp(profile.log_profile(squared) + log_weights[some]))
        results.append(log_sum_exp(xp.stack(parts, axis=1)))
    return xp.concat(results)


def _squared_distances(queries: Array, points: Array) -> Array:
    xp, dimensions = namespace(queries), queries.shape[1]
    if dimensions <= _MAX_LOOPED_AXES:
        return sum((queries[:, axis, None] - points[:, axis]) ** 2 for axis in range(dimensions))
    lengths = xp.sum(queries**2, axis=1)[:, None] + xp.sum(points**2, axis=1)
    return xp.clip(lengths - 2 * (queries @ points.T), 0.0, None)


def safe_log(values: Array) -> Array:
    """The logarithm, which is −inf from 0 down, with no warning and no NaN in its gradient."""
    xp, positive = namespace(values), values > 0
    logs = xp.log(xp.where(positive, values, xp.ones_like(values)))
    return xp.where(positive, logs, xp.full_like(values, -math.inf))


def log_sum_exp(terms: Array) -> Array:
    """log Σ exp along the last axis."""
    xp = namespace(terms)
    top = xp.max(detach(terms), axis=-1)
    top = xp.where(xp.isfinite(top), top, xp.zeros_like(top))
    return top + safe_log(xp.sum(xp.exp(terms - top[..., None]), axis=-1))
