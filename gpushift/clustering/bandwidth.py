"""The default bandwidth: the finest at which a sample's clusters stay the same over a range of scales."""

import math
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.clustering.groups import rows_of
from gpushift.clustering.modes import FLAT, find_modes
from gpushift.ops.cells import cell_keys, distinct
from gpushift.ops.cloud import make_cloud
from gpushift.ops.cloud.portable import Cloud, middle, spread_rows, squared_norms
from gpushift.ops.neighbors import radius_holding
from gpushift.ops.shift.portable import Rule

RUNG = 2**0.25
_MOST_RUNGS = 400
_LONG_RUN, _SHORT_RUN = 5, 2  # In rungs.
_EVIDENCE_ON_A_LINE = 14
_FEW_VALUES = 12
_MOST_TRIAL_SEEDS = 2_500


class _Rung(NamedTuple):
    radius: float
    clusters: int  # Those that are not small beside the others.
    members: float  # How many points the cluster of a typical point has.
    covered: float  # Their share of the weight.
    loose: float  # The share in clusters of one or two points.
    spread: float  # The typical distance from a point to its mode, in the widest of them.


def choose_radius(cloud: Cloud, weights: Array | None) -> float:
    """The radius of a flat window that finds the plain clusters in this sample.

    `weights` are the points' own, where the cloud's also hold the effect of their bandwidths.
    """
    gap, values = typical_gap(cloud.points, cloud.curvature)
    if values == 1 or values <= min(_FEW_VALUES, cloud.points.shape[0] / 4):  # Levels of a factor, say.
        return gap / 2
    rungs = _climb_ladder(cloud, weights, gap * 1.05)
    axes = cloud.points.shape[1]
    evidence = _EVIDENCE_ON_A_LINE / axes**0.75  # More axes leave fewer gaps by chance.
    # Failing that, clusters among clutter.
    run = _stable_run(rungs, 0.9, evidence) or _stable_run(rungs, 0.5, 4 * evidence)
    # A window a little wider than the distance between two points of a cluster reaches into its tails.
    wanted = (math.sqrt(2) + 0.3 / math.sqrt(axes)) * (run[len(run) // 2] if run else rungs[-1]).spread
    widest = run[-1 - len(run) // 4].radius if run else math.inf
    run = run or [rung for rung in rungs if rung.clusters == 1] or rungs[-1:]
    wanted = max(wanted, next(rung.radius for rung in run if rung.loose <= run[-1].loose + 0.01))
    return _with_fewest_modes(cloud, min(wanted, widest), min(1.5 * wanted, widest), run[0].clusters)


def _with_fewest_modes(cloud: Cloud, radius: float, widest: float, clusters: int) -> float:
    """Widen the window a little, if that gathers in stragglers or frees seeds that stall on a slope."""
    seeds, tried = spread_rows(cloud.points, _MOST_TRIAL_SEEDS), []
    while radius <= widest:
        modes = find_modes(seeds, cloud, Rule(FLAT, radius)).positions.shape[0]
        tried.append((max(modes, clusters), radius))
        if modes <= clusters:
            break
        radius *= RUNG**0.75
    return min(tried)[1]


def typical_gap(points: Array, curvature: int = 0) -> tuple[float, int]:
    """The median distance from a place to the next, and the number of places. One place has a gap of 1."""
    xp = namespace(points)
    offsets = xp.max(xp.abs(points - middle(points)), axis=1)
    offsets = offsets[offsets > 0]  # synchronize
    if not offsets.shape[0]:
        return 1.0, 1
    rounding = max(1e-9 * float(middle(offsets[:, None])[0]), 1e-14 if curvature else 1e-100)
    places = rows_of(points, distinct(cell_keys(points, rounding))[0])
    if places.shape[0] == 1:
        return 1.0, 1
    probes = spread_rows(places, 200)
    squared = radius_holding(probes, make_cloud(places, curvature=curvature, queries=200), 2)
    gaps = np.sort(to_host(squared))  # synchronize
    return max(math.sqrt(gaps[0 if len(gaps) <= _FEW_VALUES else len(gaps) // 2]), rounding), places.shape[0]


def _climb_ladder(cloud: Cloud, weights: Array | None, radius: float) -> list[_Rung]:
    """Cluster at ever wider windows, each seeded by the last one's modes, until one cluster remains."""
    points = cloud.points
    seeds, labels = points, None
    rungs: list[_Rung] = []
    while len(rungs) < _MOST_RUNGS:
        modes = find_modes(seeds, cloud, Rule(FLAT, radius, tolerance=0.01))
        seeds, labels = modes.positions, modes.of_seed if labels is None else rows_of(modes.of_seed, labels)
        squared = squared_norms(points - rows_of(seeds, labels), cloud.curvature)
        if cloud.sharpness is not None:
            squared *= cloud.sharpness
        rungs.append(_describe(radius, to_host(labels), to_host(squared), weights))  # synchronize
        if rungs[-1].clusters == 1 and rungs[-1].covered > 0.9 and radius > 2 * rungs[-1].spread:
            break
        radius *= RUNG
    return rungs


def _describe(radius: float, labels: np.ndarray, squared: np.ndarray, weights: Array | None) -> _Rung:
    members = np.bincount(labels)
    each = np.ones(len(labels)) if weights is None else to_host(weights)
    shares = np.bincount(labels, each) / each.sum()
    loose, large = loose_and_large(members, shares)
    variances = np.bincount(labels, each * squared)[large] / (shares[large] * each.sum())
    spread = math.sqrt(max(np.quantile(variances, 0.9, method="higher"), 0)) if large.any() else 0.0
    return _Rung(radius, int(large.sum()), shares @ members, shares[large].sum(), shares[loose].sum(), spread)


def loose_and_large(members: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which clusters are only a point or two, and which are not small beside that of a typical point."""
    loose = members < min(3, max(2, members.sum() // 5))
    return loose, ~loose & (shares >= 0.03 * (shares @ shares))


def _stable_run(rungs: list[_Rung], covered: float, evidence: float) -> list[_Rung]:
    """The first long run of rungs with the same clusters, else the longest, else none."""
    best: list[_Rung] = []
    for start, first in enumerate(rungs):
        if first.clusters < 2 or first.covered < covered:
            continue
        stop = start + 1
        while stop < len(rungs) and abs(rungs[stop].clusters - first.clusters) <= 0.05 * first.clusters:
            stop += 1
        run = rungs[start:stop]
        # Bumps of noise merge while the window is still narrower than they are.
        if len(run) < _SHORT_RUN or run[-1].radius < (1.3 if len(run) < _LONG_RUN else 1) * run[-1].spread:
            continue
        # A gap among few points is likely to be chance, unless it is very wide.
        if first.members * (RUNG ** len(run) - 1) < evidence:
            continue
        if len(run) >= _LONG_RUN:
            return run
        best = max(best, run, key=len)
    return best
