"""Modes followed from fine bandwidths to coarse ones (Minnotte and Scott 1993)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from gpushift.backend.arrays import (
    cast,
    detach,
    move_like,
    namespace,
    take_rows,
    to_host,
    working_float,
    zeros,
)
from gpushift.backend.entry import entry_point
from gpushift.backend.libraries import Array
from gpushift.clustering.default.fit import fit_default_model
from gpushift.clustering.fit import fit_model
from gpushift.clustering.groups import sum_by_group
from gpushift.clustering.inputs import parse_points
from gpushift.clustering.metrics import MAX_HYPERBOLIC, Metric, MetricSpace, prepare_source
from gpushift.clustering.modes import (
    Modes,
    find_modes,
    order_by_weight,
    polish_modes,
    warn_if_unconverged,
)
from gpushift.clustering.options import MAX_ITER, MeanShiftOptions, is_auto
from gpushift.clustering.result import label_and_rank
from gpushift.core.kernels import ShiftKernelName
from gpushift.core.source import numeric_context
from gpushift.core.values import as_array, as_integer
from gpushift.ops.mean_shift import ShiftParams
from gpushift.ops.spatial_index import SpatialIndex
from gpushift.storage.state import State, Stored

if TYPE_CHECKING:
    from gpushift.plotting.clusters import Axes

_MAX_LEVELS = 1_000
_MAX_AUTO_LEVELS = 80
# Automatic levels start this many times below the default, or less far above so many dimensions, where every
# point is soon its own mode.
_START_BELOW, _START_BELOW_MANY_AXES, _MANY_AXES = 3.0, 1.5, 8
_MIN_AUTO_LEVELS = 8  # So that they pass the default.
_LEVEL_RATIO = 2**0.25
_SINGLE_FRACTION = 0.99


@dataclass(frozen=True, eq=False, repr=False)
class ModeTree(Stored):
    """Nested clusterings, from the finest level to the coarsest. Each level numbers its heaviest first.

    Attributes
    ----------
    bandwidths : numpy.ndarray of shape (levels,)
        Rising.
    centers, sizes : lists of arrays
        For each level, its modes (k, d) and their numbers of points (k,).
    parents : list of arrays
        For each level but the last, the mode of the next level that each of its modes converges to.
    lifetimes : array
        For each mode of the finest level, the logarithm of the factor by which the bandwidth grows
        before a heavier mode absorbs it. That is inf for those that reach the last level.
    stable_level : int
        The level that agrees best with the significant clusters, which `mean_shift` finds by default.
    """

    bandwidths: np.ndarray
    centers: list[Array]
    sizes: list[Array]
    parents: list[Array]
    lifetimes: Array
    stable_level: int
    _finest_labels: Array

    @property
    def counts(self) -> list[int]:
        """The number of modes at each level."""
        return [level.shape[0] for level in self.sizes]

    def __repr__(self) -> str:
        counts, widths, level = self.counts, self.bandwidths, self.stable_level
        return (
            f"<ModeTree: {counts[0]:,} to {counts[-1]:,} modes over {len(counts):,} bandwidths "
            f"from {widths[0]:.3g} to {widths[-1]:.3g}; "
            f"{counts[level]:,} at stable_level {level}, bandwidth {widths[level]:.3g}>"
        )

    def labels(self, level: int | None = None) -> Array:
        """Each point's cluster at a level.

        Parameters
        ----------
        level : int, optional
            From 0 for the finest, or from −1 for the coarsest. The default is `stable_level`.

        Returns
        -------
        array of shape (n,)
            −1 for masked points.
        """
        levels = len(self.sizes)
        level = (
            self.stable_level if level is None else as_integer(level, "level", -levels, levels - 1) % levels
        )
        ancestors = np.arange(self.counts[0])
        for above in self.parents[:level]:
            ancestors = to_host(above)[ancestors]  # synchronize
        return take_rows(move_like(np.r_[-1, ancestors], self.lifetimes), self._finest_labels + 1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the modes merging as the bandwidth grows.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib Axes
            Those that were drawn on.
        """
        from gpushift.plotting.clusters import plot_mode_tree

        centers, parents = ([to_host(level) for level in part] for part in (self.centers, self.parents))
        return plot_mode_tree(self.bandwidths, centers, parents, self.stable_level, ax)

    def _to_state(self) -> tuple[State, Array]:
        names = "bandwidths", "centers", "sizes", "parents", "lifetimes", "stable_level"
        state = {name: getattr(self, name) for name in names} | {"finest_labels": self._finest_labels}
        return state, zeros((0,), None, self.lifetimes)

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        centers, sizes, parents = (
            [move_like(level, like) for level in state[name]] for name in ("centers", "sizes", "parents")
        )
        lifetimes, labels = move_like(state["lifetimes"], like), move_like(state["finest_labels"], like)
        return cls(state["bandwidths"], centers, sizes, parents, lifetimes, state["stable_level"], labels)


@entry_point
def mode_tree(
    points: Array,
    bandwidths: Sequence[float] | Array | Literal["auto"] = "auto",
    *,
    kernel: ShiftKernelName = "gaussian",
    weights: Array | None = None,
    metric: Metric = "euclidean",
    max_iter: int = MAX_ITER,
    tol: float = 1e-3,
) -> ModeTree:
    """Follow the modes of a density from fine bandwidths to coarse ones, each level seeded by the last.

    Parameters
    ----------
    points : array_like of shape (n, d) or (n,)
        On any device.
    bandwidths : sequence of float or "auto"
        One number a level, in any order. ``"auto"`` runs from below the `bandwidth` that `mean_shift` reports
        up to where one cluster remains, at four levels an octave.
    kernel : {"gaussian", "epanechnikov", "biweight"}
        Gaussian by default, since its modes move smoothly.
    weights : array_like of shape (n,), optional
        0 or more.
    metric : {"euclidean", "cosine", "haversine", "poincare"}
        As for `mean_shift`.
    max_iter : int
        As for `mean_shift`.
    tol : float
        As for `mean_shift`.

    Returns
    -------
    ModeTree
        On the points' device.

    Examples
    --------
    >>> import gpushift as gs
    >>> tree = gs.mode_tree([0, 0.5, 1, 10, 10.5, 11, 11.5], [0.1, 1, 2, 3, 20])
    >>> tree.counts, tree.labels()
    ([7, 2, 2, 2, 1], array([1, 1, 1, 0, 0, 0, 0]))
    """
    options = MeanShiftOptions.from_arguments(kernel, metric, max_iter=max_iter, tol=tol)
    parsed, automatic = parse_points(points, weights, images=False), is_auto(bandwidths)
    with numeric_context():
        source, space = prepare_source(parsed.source, metric)
        given = None if automatic else _as_bandwidths(bandwidths)
        default = fit_default_model(source, space, options, may_standardize=False)
        widths = _choose_bandwidths(default.radius, space) if given is None else given
        radii = [space.with_bandwidth(bandwidth)[1] for bandwidth in widths]
        model, labels, sizes = label_and_rank(fit_model(source, space, widths[0], options), parsed, 1)
        levels = [_Level.from_labels(model.modes, labels, sizes, parsed.source.rescale_weights().weights)]
        parents, unconverged = [], model.unconverged
        assert model.coreset is not None
        for radius in radii[1:]:
            if automatic and len(levels) > _MIN_AUTO_LEVELS and levels[-1].is_single:
                break
            level, found = levels[-1].coarsen(model.coreset, options.shift_params(radius))
            levels.append(level)
            parents.append(found.of_seed)
            unconverged += found.unconverged
        counted = parsed.source.drop_zero_weights()
        stable_level = _match_level(model.label(counted), parents, default.label(counted))
    warn_if_unconverged(unconverged, options.max_iter)
    widths, dtype, like = widths[: len(levels)], working_float(source.points), parsed.like
    return ModeTree(
        widths,
        [move_like(cast(space.restore(level.modes), dtype), like) for level in levels],
        [move_like(level.sizes, like) for level in levels],
        [move_like(above, like) for above in parents],
        move_like(_compute_lifetimes(widths, map(to_host, parents), sizes.shape[0]), like),
        stable_level,
        parsed.to_result(labels),
    )


class _Level(NamedTuple):
    modes: Array
    sizes: Array
    weights: Array

    @classmethod
    def from_labels(cls, modes: Array, labels: Array, sizes: Array, weights: Array | None) -> "_Level":
        if weights is None:
            return cls(modes, sizes, cast(sizes, modes.dtype))
        return cls(modes, sizes, sum_by_group(labels + 1, modes.shape[0] + 1, cast(weights, modes.dtype))[1:])

    def coarsen(self, index: SpatialIndex, params: ShiftParams) -> tuple["_Level", Modes]:
        """The next level, and which of its modes each of these reaches."""
        found = polish_modes(find_modes(self.modes, index, params, exact=True), index, params)
        sizes, weights = (sum_by_group(found.of_seed, found.positions.shape[0], part) for part in self[1:])
        order = order_by_weight(found.positions, weights, params.bandwidth)
        level = _Level(*(take_rows(part, order) for part in (found.positions, sizes, weights)))
        return level, found._replace(of_seed=take_rows(namespace(order).argsort(order), found.of_seed))

    @property
    def is_single(self) -> bool:
        """Whether one cluster has all the weight but that of a few outliers."""
        xp = namespace(self.weights)
        return float(xp.max(self.weights) / xp.sum(self.weights)) >= _SINGLE_FRACTION  # synchronize


def _choose_bandwidths(radius: float, space: MetricSpace) -> np.ndarray:
    finest = radius / (_START_BELOW if space.dimensions <= _MANY_AXES else _START_BELOW_MANY_AXES)
    widths = np.unique([space.bandwidth(finest * _LEVEL_RATIO**level) for level in range(_MAX_AUTO_LEVELS)])
    return widths[widths <= MAX_HYPERBOLIC] if space.curvature else widths


def _as_bandwidths(bandwidths: Any) -> np.ndarray:
    widths = to_host(detach(as_array(bandwidths, "bandwidths"))).astype(float)  # synchronize
    if widths.ndim != 1 or not 0 < len(widths) <= _MAX_LEVELS:
        raise ValueError(
            f"bandwidths must be a list of 1 to {_MAX_LEVELS:,} numbers, not shape {widths.shape}"
        )
    return np.unique(widths)


def _compute_lifetimes(widths: np.ndarray, parents: Iterable[np.ndarray], count: int) -> np.ndarray:
    lifetimes, origins = np.full(count, np.inf), np.arange(count)
    for bandwidth, above in zip(widths[1:], parents, strict=True):
        heaviest_children = np.unique(above, return_index=True)[
            1
        ]  # Each parent's first child is its heaviest.
        lifetimes[np.delete(origins, heaviest_children)] = np.log(bandwidth / widths[0])
        origins = origins[heaviest_children]
    return lifetimes


def _match_level(finest: Array, parents: list[Array], reference: Array) -> int:
    """The middle one of the levels whose labels disagree with `reference` on the fewest pairs of points."""
    xp, width = namespace(finest), int(namespace(finest).max(reference)) + 1
    keys, counts = map(to_host, xp.unique_counts(finest * width + reference))  # synchronize
    labels, wanted = np.divmod(keys, width)
    disagreements = []
    for above in [*map(to_host, parents), None]:
        cells = np.unique(labels * width + wanted, return_inverse=True)[1]
        # Pairs that one labeling joins and the other parts, less those of `reference`, which are constant.
        disagreements.append(
            (np.bincount(labels, counts) ** 2).sum() - 2 * (np.bincount(cells, counts) ** 2).sum()
        )
        labels = labels if above is None else above[labels]
    best = np.flatnonzero(disagreements == np.min(disagreements))
    return int(best[len(best) // 2])
