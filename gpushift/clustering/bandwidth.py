"""The default bandwidth: the finest at which a sample's clusters stay the same over a range of scales."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from gpushift.backend.arrays import arange, move_like, namespace, take_rows, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import weights_or_ones
from gpushift.clustering.ladder import RUNG, Rung, climb_ladder
from gpushift.clustering.modes import FLAT, find_modes
from gpushift.clustering.valleys import Valleys, valleys_between
from gpushift.ops.cells import cell_keys, unique_keys
from gpushift.ops.mean_shift import ShiftParams
from gpushift.ops.neighbors import kth_neighbor_sq_distance, nearest_neighbor
from gpushift.ops.spatial_index import SpatialIndex, approximate_median, build_index, take_evenly

_LONG_RUN, _SHORT_RUN = 5, 2  # In rungs.
_EVIDENCE_ON_PER_LINE = 14
_FEW_VALUES, _PROBES = 12, 200
_MAX_TRIAL_SEEDS = 2_500
_DEEP_VALLEY, _SHALLOW_VALLEY = 0.5, 0.75


def choose_radius(cloud: SpatialIndex, weights: Array | None) -> float:
    """The radius of a flat window that finds the plain clusters in this sample.

    `weights` are the points' own, where the cloud's also hold the effect of their bandwidths.
    """
    gap, values = typical_gap(cloud.points, cloud.curvature)
    if values == 1 or values <= min(_FEW_VALUES, cloud.points.shape[0] / 4):  # Levels of a factor, say.
        return gap / 2
    ladder, again = itertools.tee(climb_ladder(cloud, weights, gap * 1.05))
    axes = cloud.points.shape[1]
    evidence = _EVIDENCE_ON_PER_LINE / axes**0.75  # More axes leave fewer gaps by chance.
    each = to_host(weights_or_ones(weights, cloud.points))  # synchronize
    size = float(each.sum() ** 2 / (each @ each))

    def valleys(rung: Rung) -> Valleys | None:
        return valleys_between(rung.modes, cloud, rung.radius, size, values)

    run = _stable_run(ladder, evidence, valleys)
    rungs = run or list(again)  # The ladder is climbed only as far as it is read.
    run = run or _run_of_peaks(rungs, valleys)
    # A window a little wider than the distance between two points of a cluster reaches into its tails.
    wanted = (math.sqrt(2) + 0.3 / math.sqrt(axes)) * (run[len(run) // 2] if run else rungs[-1]).spread
    widest = run[-1 - len(run) // 4].radius if run else math.inf
    run = run or [rung for rung in rungs if rung.clusters == 1] or rungs[-1:]
    wanted = max(wanted, next(rung.radius for rung in run if rung.loose <= run[-1].loose + 0.01))
    return _with_fewest_modes(cloud, min(wanted, widest), min(1.5 * wanted, widest), run[0])


def _with_fewest_modes(cloud: SpatialIndex, radius: float, widest: float, first: Rung) -> float:
    """Widen the window a little, if that gathers in stragglers or frees seeds that stall on a slope.

    Narrow it instead if seeds between two of the `first` rung's clusters would join them.
    """
    known, stragglers = (move_like(part, cloud.points) for part in (first.modes, first.stragglers))
    seeds = namespace(known).concat([known, stragglers, take_evenly(cloud.points, _MAX_TRIAL_SEEDS)])
    tried: list[tuple[int, float]] = []
    while radius <= widest:
        modes, reached = find_modes(seeds, cloud, ShiftParams(FLAT, radius))[:2]
        kept = len(np.unique(to_host(reached)[: first.clusters]))  # synchronize
        if kept >= 0.95 * first.clusters or radius <= first.radius:
            tried.append((max(modes.shape[0], first.clusters), radius))
            if modes.shape[0] <= first.clusters:
                break
            radius *= RUNG**0.75
        elif tried:
            break
        else:
            radius = widest = radius / RUNG
    return min(tried)[1]


def typical_gap(points: Array, curvature: int = 0) -> tuple[float, int]:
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
    gaps = np.sort(to_host(_squared_gaps(places, curvature)))  # synchronize
    return max(math.sqrt(gaps[0 if len(gaps) <= _FEW_VALUES else len(gaps) // 2]), rounding), places.shape[0]


def _squared_gaps(places: Array, curvature: int) -> Array:
    """From each of a few probes to the nearest other place, which is another probe or one of the rest."""
    xp, step = namespace(places), -(-places.shape[0] // _PROBES)
    probes, rest = places[::step, :], places[arange(places.shape[0], places) % step > 0]  # synchronize
    squared = kth_neighbor_sq_distance(probes, build_index(probes, curvature=curvature, n_queries=0), 2)
    if not rest.shape[0]:
        return squared
    return xp.minimum(
        squared, nearest_neighbor(probes, build_index(rest, curvature=curvature, n_queries=_PROBES))[1]
    )


def _stable_run(
    ladder: Iterator[Rung], evidence: float, valleys: Callable[[Rung], Valleys | None]
) -> list[Rung]:
    """The first run of rungs with the same clusters that is long or has deep valleys, else the longest."""
    best: list[Rung] = []
    while (first := next(ladder, None)) is not None:
        if first.clusters < 2 or first.covered < 0.9:
            continue
        (ladder, above), run, following = itertools.tee(ladder), [first], first
        for following in above:
            if abs(following.clusters - first.clusters) > 0.05 * first.clusters:
                break
            run.append(following)
        if len(run) < _SHORT_RUN:
            continue
        if (between := valleys(first)) is not None:
            if _ends_by_merging(run[-1], following) and between.certain(_DEEP_VALLEY).all():
                return max(best, run, key=len)
            if not between.plausible:
                continue
        # Bumps of noise merge while the window is still narrower than they are.
        if run[-1].radius < (1.3 if len(run) < _LONG_RUN else 1) * run[-1].spread:
            continue
        # A gap among few points is likely to be chance, unless it is very wide.
        if first.members * (RUNG ** len(run) - 1) < evidence:
            continue
        if len(run) >= _LONG_RUN:
            return run
        best = max(best, run, key=len)
    return best


def _ends_by_merging(last: Rung, following: Rung) -> bool:
    """Whether whole clusters join at the next rung, rather than one being counted as small from there on."""
    return following.clusters < last.clusters and 0.99 <= last.covered <= following.covered + 1e-9


def _run_of_peaks(rungs: list[Rung], valleys: Callable[[Rung], Valleys | None]) -> list[Rung]:
    """For clutter and odd shapes: the longest run with the same certain peaks, where those hold the most."""
    trimmed = []
    for rung in rungs:
        between = valleys(rung)
        certain = np.flatnonzero(between is not None and between.certain(_SHALLOW_VALLEY))
        trimmed.append(rung._replace(modes=rung.modes[certain], shares=rung.shares[certain]))
    least = 0.75 * max((rung.covered for rung in trimmed if rung.clusters > 1), default=0)
    runs = itertools.groupby(trimmed, lambda rung: rung.clusters if rung.covered >= least else 0)
    return max((list(run) for clusters, run in runs if clusters > 1), key=len, default=[])
