"""From a density on the graph of neighbors to clusters: ToMATo (Chazal, Guibas, Oudot and Skraba 2013)."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, scatter, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.default.density import NeighborDensity, measure_sampling_bias
from gpushift.clustering.groups import sum_by_group
from gpushift.core.saddle_test import critical_score
from gpushift.ops.inverted_file import MAX_NEIGHBORS, InvertedFile, build_inverted_file, k_nearest_neighbors
from gpushift.ops.knn_graph import climb_graph, measure_saddles
from gpushift.ops.persistence import build_merge_tree, merge_modes, sum_over_hills

# Peaks and saddles are extremes of noise, the more so the more points and the fewer ways around a gap. So the
# error of a persistence is that of two heights × 0.74 (1 + 1.5 / D) (n / 1000)^0.08, with n at least 1000.
# These were set so that about the promised share of samples with no structure have a second cluster.
_ERROR_FACTOR, _ERROR_IN_1D, _ERROR_POWER = 0.74, 1.5, 0.08
_MIN_SURE_OVERLAP = 7  # Where neighbors share fewer, as in many dimensions, the error grows in proportion.
_MAX_GAP_FALL, _MAX_GAP_RISE = 1.9, 1.5  # Factors by which the threshold may move to a gap.
_EVIDENCE_RANGE = (0.1, 1.0)  # In octaves above the threshold: for any cluster, and for one beyond doubt.
_MAX_OVERRULED = 10  # Significant modes that a gap may drop. More than a few are no accident.
_NEARLY_SIGNIFICANT = 0.7  # Of the threshold.
_MIN_SCORE = 0.1  # A level near 1 would give a threshold of 0 or less.
_CANDIDATES = 2048  # That the search among the peaks of isolated clusters sees.


class Basins(NamedTuple):
    """Every local maximum, and where their basins meet. All but `of_point` are on the host."""

    of_point: Array
    peaks: np.ndarray  # The point at each.
    heights: np.ndarray
    sizes: np.ndarray  # In points, where a heavy one counts as its multiple of the mean weight.
    pairs: np.ndarray
    saddles: np.ndarray
    steps: int  # The most that a point climbed.


class Clusters(NamedTuple):
    of_point: Array
    peaks: Array
    persistence: np.ndarray
    merged_persistence: np.ndarray  # Of the modes that were large enough to be clusters, and are not.
    threshold: float  # The persistence above which a mode is significant.
    evidence: float  # The number of clusters beyond the first, where a doubtful one counts as a fraction.
    plausible: int  # How many modes are significant or nearly so.
    steps: int


def find_clusters(
    index: InvertedFile,
    weights: Array,
    density: NeighborDensity,
    significance: float,
    n_clusters: int | None,
    rows_per_point: float,
) -> Clusters:
    """The significant modes of at least k / 2 points, or the `n_clusters` that persist the most.

    `rows_per_point` is above 1 where the points are a sample.
    """
    xp, graph = namespace(weights), density.graph
    reach = max(graph.k // 3, 1) + 1
    basins = _find_basins(density, weights, cast(~density.outweighs_neighbors, xp.int64) * reach)
    if n_clusters is not None and len(basins.peaks) < n_clusters:
        basins = _find_basins(density, weights, xp.zeros_like(weights, dtype=xp.int64))
    tree = build_merge_tree(basins.heights, basins.pairs, basins.saddles)
    persistence = np.maximum(tree.persistence, 0)
    is_large = (sum_over_hills(tree, basins.sizes) >= max(graph.k / 2, 2)) | (persistence == math.inf)
    candidates = max(len(basins.peaks), weights.shape[0] // graph.k)
    threshold = critical = max(critical_score(candidates, significance), _MIN_SCORE) * _estimate_error(
        density
    )
    doubtful = np.flatnonzero(
        is_large & (persistence > _NEARLY_SIGNIFICANT * critical) & (persistence < math.inf)
    )
    if rows_per_point > 1 and len(doubtful):
        biases = measure_sampling_bias(graph, weights, basins.peaks[doubtful], rows_per_point)
        persistence[doubtful] = np.maximum(persistence[doubtful] - biases, 0)
    if n_clusters is None:
        threshold = _move_to_gap(threshold, persistence[is_large])
        modes = merge_modes(tree, is_large & (persistence > threshold))
    else:
        keep = persistence == math.inf
        keep[np.lexsort((-persistence, ~is_large))[:n_clusters]] = True
        modes = _join_isolated(merge_modes(tree, keep), basins, index, n_clusters)
    kept, numbers = np.unique(modes, return_inverse=True)
    return Clusters(
        take_rows(move_like(numbers, weights), basins.of_point),
        move_like(basins.peaks[kept], weights),
        persistence[kept],
        -np.sort(-persistence[is_large & (modes != np.arange(len(modes)))]),
        threshold,
        float(np.log2(np.clip(persistence[kept] / critical, *np.exp2(_EVIDENCE_RANGE))).sum()) - 1,
        int(np.count_nonzero(is_large & (persistence > _NEARLY_SIGNIFICANT * critical))),
        basins.steps,
    )


def _estimate_error(density: NeighborDensity) -> float:
    """The standard error of a persistence."""
    graph = density.graph
    factor = (
        _ERROR_FACTOR
        * (1 + _ERROR_IN_1D / graph.dimension)
        * max(graph.heights.shape[0] / 1000, 1) ** _ERROR_POWER
    )
    return (
        math.sqrt(2) * density.noise * factor * max(min(_MIN_SURE_OVERLAP, graph.k) / graph.usual_overlap, 1)
    )


def _move_to_gap(threshold: float, persistence: np.ndarray) -> float:
    """If any mode is significant, the middle of the widest gap near the threshold, as the paper chooses.

    Real modes tend to persist alike, and so do those of noise, so a cut through either group is seldom right.
    """
    ranked = -np.sort(-persistence)[1:]  # The highest mode is always a cluster.
    if not (len(ranked) and ranked[0] > threshold):
        return threshold
    ranked = ranked[max(np.count_nonzero(ranked > threshold) - _MAX_OVERRULED - 1, 0) :]
    ranked = np.clip(np.r_[ranked, 0], threshold / _MAX_GAP_FALL, threshold * _MAX_GAP_RISE)
    widest = np.argmax(ranked[:-1] / ranked[1:])
    return math.sqrt(ranked[widest] * ranked[widest + 1])


def _find_basins(density: NeighborDensity, weights: Array, reaches: Array) -> Basins:
    graph = density.graph
    xp, links = namespace(weights), graph.neighbors.shape[1]
    ends, steps = climb_graph(graph.heights, graph.neighbors, reaches)
    peaks = xp.nonzero(steps == 0)[0]  # synchronize
    size, basins = peaks.shape[0], xp.searchsorted(peaks, ends)
    saddles = xp.reshape(measure_saddles(basins, graph), (-1,))
    crossing = xp.nonzero(saddles > -math.inf)[0]  # synchronize
    first = take_rows(basins, crossing // links)
    second = take_rows(basins, take_rows(xp.reshape(graph.neighbors, (-1,)), crossing))
    pairs, saddles = _keep_highest(
        xp.minimum(first, second) * size + xp.maximum(first, second), take_rows(saddles, crossing)
    )
    shares = xp.clip(weights / xp.mean(weights), 1.0, None)
    wide = [take_rows(graph.heights, peaks), sum_by_group(basins, size, shares), saddles]
    reals = to_host(xp.concat([cast(part, weights.dtype) for part in wide]))  # synchronize
    whole = to_host(xp.concat([peaks, pairs, xp.max(steps, keepdims=True)]))  # synchronize
    heights, sizes, saddles = np.split(reals, [size, 2 * size])
    pairs = np.stack(np.divmod(whole[size:-1], size), axis=1)
    return Basins(basins, whole[:size], heights, sizes, pairs, saddles, int(whole[-1]))


def _keep_highest(keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct keys, and the highest value of each."""
    xp = namespace(keys)
    if not keys.shape[0]:
        return keys, values
    order = xp.argsort(keys, stable=False)
    keys = take_rows(keys, order)
    is_first = xp.concat([keys[:1] == keys[:1], keys[1:] != keys[:-1]])
    distinct, groups = keys[is_first], xp.cumulative_sum(cast(is_first, xp.int64)) - 1  # synchronize
    lowest = xp.full_like(distinct, -math.inf, dtype=values.dtype)
    return distinct, scatter(lowest, groups, take_rows(values, order), "maximum")


def _join_isolated(modes: np.ndarray, basins: Basins, index: InvertedFile, n_clusters: int) -> np.ndarray:
    """Clusters with no saddle between them merge by single linkage of their peaks, until so many are left."""
    while len(kept := np.unique(modes)) > n_clusters:
        peaks = take_rows(index.points, move_like(basins.peaks[kept], index.points))
        k = min(len(kept), MAX_NEIGHBORS)
        found = k_nearest_neighbors(peaks, build_inverted_file(peaks, index.curvature), k, _CANDIDATES)
        others, squared = (to_host(part).ravel() for part in found)  # synchronize
        links = np.c_[np.arange(len(kept)).repeat(k), others]
        tree = build_merge_tree(basins.heights[kept], links, -squared)
        keep = tree.saddles == -math.inf
        keep[np.argsort(tree.saddles, kind="stable")[:n_clusters]] = True
        modes = kept[merge_modes(tree, keep)][np.searchsorted(kept, modes)]
    return modes
