"""Modes followed from fine bandwidths to coarse ones (Minnotte and Scott 1993)."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, detach, move_like, namespace, take_rows, to_host, working_float
from gpushift.backend.libraries import Array
from gpushift.clustering.fit import default_radius, fit
from gpushift.clustering.groups import totals
from gpushift.clustering.inputs import read
from gpushift.clustering.ladder import RUNG, loose_and_large
from gpushift.clustering.modes import (
    Modes,
    find_modes,
    flat_equivalent,
    heaviest_first,
    polished,
    warn_if_unsettled,
)
from gpushift.clustering.result import Clustering, clustering_of
from gpushift.clustering.settings import MAX_ITER, Settings, is_auto
from gpushift.clustering.space import MAX_HYPERBOLIC, Space
from gpushift.clustering.table import Table, computing
from gpushift.core.values import as_array, as_integer
from gpushift.ops.mean_shift import ShiftParams
from gpushift.ops.spatial_index import SpatialIndex

_MAX_LEVELS = 1_000
_MAX_AUTO_LEVELS = 80
_LEVELS_TO_THE_DEFAULT = 8
_MIN_LIFETIME = 1.6  # A ratio of bandwidths that bumps of noise seldom outlive.


@dataclass(frozen=True, eq=False)
class ModeTree:
    """Nested clusterings, from the finest level to the coarsest. Each level numbers its heaviest first.

    Attributes
    ----------
    bandwidths
        (levels,), rising, on the host.
    centers, sizes
        For each level, its modes (k, d) and their numbers of points (k,).
    parents
        For each level but the last, the mode of the next level that each of its modes climbs to.
    lifetimes
        For each mode of the finest level, the logarithm of the factor by which the bandwidth grows
        before a heavier mode absorbs it. That is inf for those that reach the last level.
    stable_level
        The middle of the longest stretch of bandwidths with the same large clusters.
    """

    bandwidths: np.ndarray
    centers: list[Array] = field(repr=False)
    sizes: list[Array] = field(repr=False)
    parents: list[Array] = field(repr=False)
    lifetimes: Array = field(repr=False)
    stable_level: int
    _finest_labels: Array = field(repr=False)

    @property
    def counts(self) -> list[int]:
        """The number of modes at each level."""
        return [level.shape[0] for level in self.sizes]

    def labels(self, level: int | None = None) -> Array:
        """Each point's cluster at a level, by default the most stable. Masked points get −1."""
        levels = len(self.sizes)
        level = (
            self.stable_level if level is None else as_integer(level, "level", -levels, levels - 1) % levels
        )
        ancestors = np.arange(self.counts[0])
        for above in self.parents[:level]:
            ancestors = to_host(above)[ancestors]  # synchronize
        return take_rows(move_like(np.r_[-1, ancestors], self.lifetimes), self._finest_labels + 1)

    def plot(self, ax: Any = None) -> Any:
        """Draw the modes merging as the bandwidth grows, and return the Matplotlib axes."""
        from gpushift.plotting.clusters import plot_mode_tree

        centers, parents = ([to_host(level) for level in part] for part in (self.centers, self.parents))
        return plot_mode_tree(self.bandwidths, centers, parents, self.stable_level, ax)


def mode_tree(
    points: Any,
    bandwidths: Any = "auto",
    *,
    kernel: str = "gaussian",
    weights: Any = None,
    metric: str = "euclidean",
    max_iter: int = MAX_ITER,
    tol: float = 1e-3,
) -> ModeTree:
    """Follow the modes of a density from fine bandwidths to coarse ones, each level seeded by the last.

    Parameters
    ----------
    points
        Shape (n, d), or (n,) in one dimension.
    bandwidths
        One number a level, in any order. ``"auto"`` runs from below `mean_shift`'s default
        up to where one cluster remains, at four levels an octave.
    kernel, weights, metric, max_iter, tol
        As in `mean_shift`. The kernel is Gaussian by default, since its modes move smoothly.

    Examples
    --------
    >>> import gpushift as gs
    >>> tree = gs.mode_tree([0, 0.5, 1, 10, 10.5, 11, 11.5], [0.1, 1, 2, 3, 20])
    >>> tree.counts, tree.labels()
    ([7, 2, 2, 2, 1], array([1, 1, 1, 0, 0, 0, 0]))
    """
    settings = Settings.checked(kernel, metric, max_iter=max_iter, tol=tol)
    given, automatic = read(points, weights, images=False), is_auto(bandwidths)
    with computing():
        table, space = given.table.placed(metric)
        ladder = _automatic(table, space, settings) if automatic else _checked(bandwidths)
        radii = [space.with_bandwidth(bandwidth)[1] for bandwidth in ladder]
        finest = clustering_of(fit(table, space, ladder[0], settings), given._replace(like=table.points), 1)
        levels, parents, unsettled = [_Level.of(finest, given.table.weights)], [], finest.unconverged
        for radius in radii[1:]:
            single = levels[-1].modes.shape[0] == 1 or levels[-1].large_clusters() == 1
            if automatic and single and len(levels) > _LEVELS_TO_THE_DEFAULT:
                break
            level, found = levels[-1].coarsened(finest.model.summary, settings.rule(radius))
            levels.append(level)
            parents.append(found.of_seed)
            unsettled += found.unsettled
    warn_if_unsettled(unsettled, settings.max_iter)
    ladder, dtype = ladder[: len(levels)], working_float(table.points)
    return ModeTree(
        ladder,
        [move_like(cast(space.restore(level.modes), dtype), given.like) for level in levels],
        [move_like(level.sizes, given.like) for level in levels],
        [move_like(above, given.like) for above in parents],
        move_like(_lifetimes(ladder, map(to_host, parents), finest.sizes.shape[0]), given.like),
        _stable_level(ladder, [level.large_clusters() for level in levels]),
        move_like(finest.labels, given.like),
    )


class _Level(NamedTuple):
    modes: Array
    sizes: Array
    weights: Array

    @classmethod
    def of(cls, found: Clustering, weights: Array | None) -> "_Level":
        modes = found.model.modes
        if weights is None:
            return cls(modes, found.sizes, cast(found.sizes, modes.dtype))
        return cls(
            modes, found.sizes, totals(found.labels + 1, modes.shape[0] + 1, cast(weights, modes.dtype))[1:]
        )

    def coarsened(self, cloud: SpatialIndex, rule: ShiftParams) -> tuple["_Level", Modes]:
        """The next level, and which of its modes each of these reaches."""
        found = polished(find_modes(self.modes, cloud, rule, exact=True), cloud, rule)
        sizes, weights = (totals(found.of_seed, found.positions.shape[0], part) for part in self[1:])
        order = heaviest_first(found.positions, weights, rule.bandwidth)
        level = _Level(*(take_rows(part, order) for part in (found.positions, sizes, weights)))
        return level, found._replace(of_seed=take_rows(namespace(order).argsort(order), found.of_seed))

    def large_clusters(self) -> int:
        """How many clusters are large, or 0 if those leave out over a tenth of the weight."""
        shares = to_host(self.weights / namespace(self.weights).sum(self.weights))  # synchronize
        large = loose_and_large(to_host(self.sizes), shares)[1]
        return int(large.sum()) if shares[large].sum() >= 0.9 else 0


def _automatic(table: Table, space: Space, settings: Settings) -> np.ndarray:
    below = 3.0 if space.dimensions <= 8 else 1.5  # In many dimensions every point is soon its own mode.
    finest = default_radius(table, space) / flat_equivalent(settings.kernel) / below
    ladder = np.unique([space.bandwidth(finest * RUNG**rung) for rung in range(_MAX_AUTO_LEVELS)])
    return ladder[ladder <= MAX_HYPERBOLIC] if space.curvature else ladder


def _checked(bandwidths: Any) -> np.ndarray:
    ladder = to_host(detach(as_array(bandwidths, "bandwidths"))).astype(float)  # synchronize
    if ladder.ndim != 1 or not 0 < len(ladder) <= _MAX_LEVELS:
        raise ValueError(
            f"bandwidths must be a list of 1 to {_MAX_LEVELS:,} numbers, not shape {ladder.shape}"
        )
    return np.unique(ladder)


def _lifetimes(ladder: np.ndarray, parents: Iterable[np.ndarray], count: int) -> np.ndarray:
    lifetimes, founders = np.full(count, np.inf), np.arange(count)
    for bandwidth, above in zip(ladder[1:], parents, strict=True):
        heirs = np.unique(above, return_index=True)[1]  # Each parent's first child is its heaviest.
        lifetimes[np.delete(founders, heirs)] = np.log(bandwidth / ladder[0])
        founders = founders[heirs]
    return lifetimes


def _stable_level(ladder: np.ndarray, clusters: list[int]) -> int:
    logs = np.log(ladder)
    edges = np.r_[logs[0], (logs[1:] + logs[:-1]) / 2, logs[-1]]
    runs = []
    for count, run in itertools.groupby(range(len(clusters)), clusters.__getitem__):
        levels = list(run)
        # One cluster lasts for ever, so it wins only where nothing else lasts.
        lifetime = edges[levels[-1] + 1] - edges[levels[0]] if count > 1 else count * np.log(_MIN_LIFETIME)
        runs.append((round(lifetime, 9), levels[len(levels) // 2]))
    return max(runs)[1]
