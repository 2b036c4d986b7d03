"""The default bandwidth: the finest at which a sample's clusters stay the same over a range of scales.

The sample is clustered at ever wider flat windows, each level seeded by the modes of the last. A run of
levels counts if it is long, or if the saddles between its modes are significant.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, move_like, namespace, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import max_exact_points
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.modes import FLAT, find_modes, suppress_by_local_bandwidth
from gpushift.core.points import weights_or_ones
from gpushift.core.source import PointSource
from gpushift.ops.cells import cell_keys, unique_keys
from gpushift.ops.mean_shift import ShiftParams, shift_to_convergence, window_sums
from gpushift.ops.neighbors import kth_neighbor_sq_distance, nearest_neighbor
from gpushift.ops.spatial_index import (
    SpatialIndex,
    approximate_median,
    build_index,
    project_to_manifold,
    squared_norms,
    take_evenly,
)

LEVEL_RATIO = 2**0.25
_MAX_LEVELS = 400
_MAX_SMALL_MODES = 200
_MIN_CLUSTER_SIZE = 10  # Points. A cluster of fewer has no significant peak.
_MAX_AXES_TO_SKIP = 4
_LONG_RUN, _SHORT_RUN = 5, 2  # In levels.
_EVIDENCE_IN_1D = 14
_FEW_VALUES, _PROBES = 12, 200
_MAX_TRIAL_SEEDS = 2_500
_DEEP_SADDLE, _SHALLOW_SADDLE = 0.5, 0.75  # As fractions of a peak's height.
_MAX_TESTED_MODES = 300
_PATHS = 3
_STOPS = np.linspace(0, 1, 9)[1:-1]


class ScaleLevel(NamedTuple):
    radius: float
    modes: np.ndarray  # Of the clusters that are not small beside the others.
    fractions: np.ndarray  # Of the weight, in each of those.
    small_modes: np.ndarray  # The modes of some of the rest.
    members: float  # How many points the cluster of a typical point has.
    tiny: float  # The fraction in clusters of one or two points.
    spread: float  # The typical distance from a point to its mode, in the widest of them.

    @property
    def clusters(self) -> int:
        return len(self.modes)

    @property
    def covered(self) -> float:
        return self.fractions.sum()


class _ClusterMoments(NamedTuple):
    """Running totals on the host, so that a level costs as much as it has seeds, not points."""

    modes: np.ndarray
    members: np.ndarray
    fractions: np.ndarray
    # With p = fraction × inv_sq_factor for each point: Σ p, the mean under p, and Σ p·|point − mean|².
    precisions: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @classmethod
    def from_points(cls, index: SpatialIndex, weights: Array | None) -> "_ClusterMoments":
        points, each = (
            to_host(part).astype(float) for part in (index.points, weights_or_ones(weights, index.points))
        )
        fractions = np.maximum(each / each.sum(), 1e-200)
        precisions = fractions if index.inv_sq_factor is None else fractions * to_host(index.inv_sq_factor)
        return cls(points, np.ones(len(points)), fractions, precisions, points, np.zeros(len(points)))

    def merge(self, modes: np.ndarray, owners: np.ndarray, curvature: int) -> "_ClusterMoments":
        added = partial(np.bincount, owners, minlength=len(modes))
        precisions = added(self.precisions)
        means = sum_by_group(owners, len(modes), self.means * (self.precisions / precisions[owners])[:, None])
        apart = squared_norms(self.means - means.take(owners, axis=0), curvature)
        scatters = added(self.scatters + self.precisions * apart)
        return _ClusterMoments(modes, added(self.members), added(self.fractions), precisions, means, scatters)

    def to_level(self, radius: float, curvature: int) -> ScaleLevel:
        tiny, large = classify_sizes(self.members, self.fractions)
        squares = self.scatters + self.precisions * squared_norms(self.means - self.modes, curvature)
        fractions, variances = self.fractions[large], np.sort((squares / self.fractions)[large])
        spread = (
            math.sqrt(max(variances[math.ceil(0.9 * (len(fractions) - 1))], 0)) if len(fractions) else 0.0
        )
        kept, rest = (self.modes.compress(which, axis=0) for which in (large, ~large))
        small_modes, typical = rest[:_MAX_SMALL_MODES].copy(), self.fractions @ self.members
        return ScaleLevel(radius, kept, fractions, small_modes, typical, self.fractions @ tiny, spread)


def sweep_bandwidths(index: SpatialIndex, weights: Array | None, radius: float) -> Iterator[ScaleLevel]:
    """The levels from this radius up, until one cluster remains. `weights` are the points' own."""
    seeds, clusters = index.points, _ClusterMoments.from_points(index, weights)  # synchronize
    for _ in range(_MAX_LEVELS):
        params = ShiftParams(FLAT, radius, tolerance=0.01)
        ends = shift_to_convergence(seeds, index, params)
        seeds, owners = suppress_by_local_bandwidth(ends.positions, ends.mass, index, radius)
        clusters = clusters.merge(to_host(seeds), to_host(owners), index.curvature)  # synchronize
        yield (level := clusters.to_level(radius, index.curvature))
        if level.clusters == 1 and level.covered > 0.9 and radius > 2 * level.spread:
            return
        # In few dimensions, many levels pass before tiny clusters merge, so skip every other one.
        is_fragmented = (
            level.members < _MIN_CLUSTER_SIZE and level.covered < 0.8 and seeds.shape[1] <= _MAX_AXES_TO_SKIP
        )
        radius *= LEVEL_RATIO**2 if is_fragmented else LEVEL_RATIO


def classify_sizes(members: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which clusters are only a point or two, and which are not small beside that of a typical point."""
    tiny = members < min(3, max(2, members.sum() // 5))
    return tiny, ~tiny & (fractions >= 0.03 * (fractions @ fractions))


class SaddleTest(NamedTuple):
    """Counts of points in a window. A row is a width of window, and a column a mode."""

    peaks: np.ndarray
    saddle_heights: np.ndarray  # On the best straight path to a nearby higher mode. 0 for the highest.
    distinct: float  # The fraction of the points that are not copies, which may be no evidence.

    @property
    def z_scores(self) -> np.ndarray:
        return (self.peaks - self.saddle_heights) / np.sqrt(self.peaks + self.saddle_heights + 1e-9)

    def significant(self, max_ratio: float) -> np.ndarray:
        """Which modes stand, beyond chance, above a saddle of at most `max_ratio` of their height."""
        chance = 2.5 + math.sqrt(2 * math.log(self.peaks.shape[1]))  # More modes have more chances.
        return (
            (self.saddle_heights <= max_ratio * self.peaks) & (self.z_scores * self.distinct**0.5 > chance)
        ).any(axis=0)

    @property
    def plausible(self) -> bool:
        """Whether most modes have a saddle that is nearly empty, or else unlikely to be chance."""
        each = (self.saddle_heights[0] <= 0.2 * self.peaks[0]) | (self.z_scores > 2.5).any(axis=0)
        return bool(each.mean() > 0.5)


def measure_saddles(
    modes: np.ndarray, index: SpatialIndex, radius: float, size: float, places: int
) -> SaddleTest | None:
    """Count as if the index held `size` points at so many `places`.

    None for one mode, very many, or adaptive windows.
    """
    if not 2 <= len(modes) <= _MAX_TESTED_MODES or index.inv_sq_factor is not None:
        return None
    total = float(namespace(index.points).sum(weights_or_ones(index.weights, index.points)))  # synchronize

    def counts(stops: np.ndarray) -> np.ndarray:
        rows = move_like(np.reshape(stops, (-1, modes.shape[1])), index.points)
        rows = project_to_manifold(rows, index.curvature, rows)
        masses = [
            to_host(window_sums(rows, index, ShiftParams(FLAT, width)))[:, -1]
            for width in (radius, radius / 2)
        ]
        return np.reshape(masses, (2, *stops.shape[:-1])) * (size / total)

    peaks = counts(modes)
    order, saddle_heights = np.argsort(-peaks[0], kind="stable"), np.zeros_like(peaks)
    ranked = modes[order]
    higher = [
        np.resize(np.argsort(squared_norms(ranked[:at] - ranked[at], index.curvature))[:_PATHS], _PATHS)
        for at in range(1, len(modes))
    ]
    starts, ends = ranked[1:, None, None], ranked[np.array(higher)][:, :, None]
    saddle_heights[:, order[1:]] = counts(starts + (ends - starts) * _STOPS[:, None]).min(axis=3).max(axis=2)
    return SaddleTest(peaks, saddle_heights, min(places / size, 1))


def choose_default_radius(source: PointSource, space: MetricSpace) -> float:
    """The default radius of a flat window."""
    max_rows = max_exact_points(space.dimensions) // (1 if space.dimensions <= 3 else 3)
    points, weights = space.embed_source(source).sample(max_rows)
    return choose_radius(build_index(points, weights, curvature=space.curvature, approximate=True), weights)


def choose_radius(index: SpatialIndex, weights: Array | None) -> float:
    """The radius of a flat window that finds the plain clusters in this sample.

    `weights` are the points' own, where the index's also hold the effect of their bandwidths.
    """
    gap, values = measure_typical_gap(index.points, index.curvature)
    if values == 1 or values <= min(_FEW_VALUES, index.points.shape[0] / 4):  # Levels of a factor, say.
        return gap / 2
    sweep, again = itertools.tee(sweep_bandwidths(index, weights, gap * 1.05))
    axes = index.points.shape[1]
    evidence = _EVIDENCE_IN_1D / axes**0.75  # More axes leave fewer gaps by chance.
    each = to_host(weights_or_ones(weights, index.points))  # synchronize
    size = float(each.sum() ** 2 / (each @ each))

    def test_saddles(level: ScaleLevel) -> SaddleTest | None:
        return measure_saddles(level.modes, index, level.radius, size, values)

    run = _find_stable_run(sweep, evidence, test_saddles)
    levels = run or list(again)  # Levels are computed only as they are read.
    run = run or _find_run_of_peaks(levels, test_saddles)
    # A window a little wider than the distance between two points of a cluster reaches into its tails.
    wanted = (math.sqrt(2) + 0.3 / math.sqrt(axes)) * (run[len(run) // 2] if run else levels[-1]).spread
    widest = run[-1 - len(run) // 4].radius if run else math.inf
    run = run or [level for level in levels if level.clusters == 1] or levels[-1:]
    wanted = max(wanted, next(level.radius for level in run if level.tiny <= run[-1].tiny + 0.01))
    return _adjust_for_fewest_modes(index, min(wanted, widest), min(1.5 * wanted, widest), run[0])


def _adjust_for_fewest_modes(index: SpatialIndex, radius: float, widest: float, first: ScaleLevel) -> float:
    """Widen the window a little, if that absorbs small clusters or frees seeds that stall on a slope.

    Narrow it instead if seeds between two of the `first` level's clusters would join them.
    """
    known, small_modes = (move_like(part, index.points) for part in (first.modes, first.small_modes))
    seeds = namespace(known).concat([known, small_modes, take_evenly(index.points, _MAX_TRIAL_SEEDS)])
    tried: list[tuple[int, float]] = []
    while radius <= widest:
        modes, reached = find_modes(seeds, index, ShiftParams(FLAT, radius))[:2]
        kept = len(np.unique(to_host(reached)[: first.clusters]))  # synchronize
        if kept >= 0.95 * first.clusters or radius <= first.radius:
            tried.append((max(modes.shape[0], first.clusters), radius))
            if modes.shape[0] <= first.clusters:
                break
            radius *= LEVEL_RATIO**0.75
        elif tried:
            break
        else:
            radius = widest = radius / LEVEL_RATIO
    return min(tried)[1]


def measure_typical_gap(points: Array, curvature: int = 0) -> tuple[float, int]:
    """The median distance from a place to the next, and the number of places. One place has a gap of 1."""
    xp = namespace(points)
    offsets = xp.max(xp.abs(points - approximate_median(points)), axis=1)
    offsets = offsets[offsets > 0]  # synchronize
    if not offsets.shape[0]:
        return 1.0, 1
    rounding = max(1e-9 * float(approximate_median(offsets[:, None])[0]), 1e-14 if curvature else 1e-100)
    places = take_rows(points, unique_keys(cell_keys(points, rounding))[0])
    if places.shape[0] == 1:
        return 1.0, 1
    gaps = np.sort(to_host(_measure_sq_gaps(places, curvature)))  # synchronize
    return max(math.sqrt(gaps[0 if len(gaps) <= _FEW_VALUES else len(gaps) // 2]), rounding), places.shape[0]


def _measure_sq_gaps(places: Array, curvature: int) -> Array:
    """From each of a few probes to the nearest other place, which is another probe or one of the rest."""
    xp, step = namespace(places), -(-places.shape[0] // _PROBES)
    probes, rest = places[::step, :], places[arange(places.shape[0], places) % step > 0]  # synchronize
    squared = kth_neighbor_sq_distance(probes, build_index(probes, curvature=curvature, n_queries=0), 2)
    if not rest.shape[0]:
        return squared
    return xp.minimum(
        squared, nearest_neighbor(probes, build_index(rest, curvature=curvature, n_queries=_PROBES))[1]
    )


def _find_stable_run(
    sweep: Iterator[ScaleLevel], evidence: float, test_saddles: Callable[[ScaleLevel], SaddleTest | None]
) -> list[ScaleLevel]:
    """The first run of levels with the same clusters that is long or has deep saddles, else the longest."""
    best: list[ScaleLevel] = []
    while (first := next(sweep, None)) is not None:
        if first.clusters < 2 or first.covered < 0.9:
            continue
        (sweep, above), run, following = itertools.tee(sweep), [first], first
        for following in above:
            if abs(following.clusters - first.clusters) > 0.05 * first.clusters:
                break
            run.append(following)
        if len(run) < _SHORT_RUN:
            continue
        if (saddles := test_saddles(first)) is not None:
            if _ends_by_merging(run[-1], following) and saddles.significant(_DEEP_SADDLE).all():
                return max(best, run, key=len)
            if not saddles.plausible:
                continue
        # Modes of noise merge while the window is still narrower than they are.
        if run[-1].radius < (1.3 if len(run) < _LONG_RUN else 1) * run[-1].spread:
            continue
        # A gap among few points is likely to be chance, unless it is very wide.
        if first.members * (LEVEL_RATIO ** len(run) - 1) < evidence:
            continue
        if len(run) >= _LONG_RUN:
            return run
        best = max(best, run, key=len)
    return best


def _ends_by_merging(last: ScaleLevel, following: ScaleLevel) -> bool:
    """Whether whole clusters join at the next level, rather than one being counted as small from there on."""
    return following.clusters < last.clusters and 0.99 <= last.covered <= following.covered + 1e-9


def _find_run_of_peaks(
    levels: list[ScaleLevel], test_saddles: Callable[[ScaleLevel], SaddleTest | None]
) -> list[ScaleLevel]:
    """For clutter and odd shapes: the longest run with the same significant peaks, of high coverage."""
    trimmed = []
    for level in levels:
        saddles = test_saddles(level)
        significant = np.flatnonzero(saddles is not None and saddles.significant(_SHALLOW_SADDLE))
        trimmed.append(level._replace(modes=level.modes[significant], fractions=level.fractions[significant]))
    least = 0.75 * max((level.covered for level in trimmed if level.clusters > 1), default=0)
    runs = itertools.groupby(trimmed, lambda level: level.clusters if level.covered >= least else 0)
    return max((list(run) for clusters, run in runs if clusters > 1), key=len, default=[])
