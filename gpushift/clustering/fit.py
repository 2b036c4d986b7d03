"""From any source of points to modes and a labeller.

The steps read the data only through `Source`: a sample sets the bandwidth, one pass summarises, the
summary's points climb, and the modes are refined on all the data by sums that add over chunks.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpushift.backend.arrays import arange, cast, move_like, namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.adaptive import adaptive_cloud
from gpushift.clustering.bandwidth import choose_radius
from gpushift.clustering.blurring import blurred_modes, grid_modes, grid_summary
from gpushift.clustering.labels import Labeller
from gpushift.clustering.modes import (
    Modes,
    climb_together,
    find_modes,
    flat_equivalent,
    heaviest_first,
    merged,
    nearest_of,
    polished,
    refined,
)
from gpushift.clustering.settings import Settings, is_auto
from gpushift.clustering.space import Space
from gpushift.clustering.summary import Summary, most_exact, summarise
from gpushift.clustering.table import Source, Table
from gpushift.core.bandwidth import as_bandwidth
from gpushift.ops.mean_shift import (
    ShiftParams,
    ShiftResult,
    iterate_shifts,
    shift_to_convergence,
    window_sums,
)
from gpushift.ops.spatial_index import SpatialIndex, build_index

_MAX_SEPARATE_SEEDS = 2_000
_WINDOWS_WORTH_A_TREE = 400


@dataclass(frozen=True)
class Model:
    """What a fit leaves. It can be pickled, and holds a summary of the points in place of them."""

    space: Space
    radius: float
    bandwidth: float | np.ndarray  # In the user's terms.
    kernel: str
    modes: Array
    labeller: Labeller
    summary: SpatialIndex
    steps: int
    unsettled: int

    def ranked(self, sizes: Array, weights: Array, min_size: int) -> tuple["Model", Array]:
        """Number the modes from the heaviest, without those of too few points.

        Returns the new model, and the new label of each old one, which is −1 for those dropped.
        """
        xp = namespace(sizes)
        order = heaviest_first(self.modes, weights, self.radius)
        large = take_rows(sizes, order) >= max(min_size, 1)
        numbers = xp.where(large, xp.cumulative_sum(cast(large, xp.int64)) - 1, xp.full_like(order, -1))
        renamed = take_rows(numbers, xp.argsort(order))
        labeller = replace(self.labeller, modes=take_rows(renamed, self.labeller.modes))
        return replace(self, modes=take_rows(self.modes, order[large]), labeller=labeller), renamed


def fit(source: Source, space: Space, bandwidth: Any, settings: Settings) -> Model:
    space, radius = (space, None) if is_auto(bandwidth) else space.with_bandwidth(bandwidth)
    if settings.adaptive:
        cloud, radius = adaptive_cloud(source, space, radius, settings)
        summary = Summary(cloud.points, cloud.weights, None, radius, exact=True)
    else:
        radius = radius or default_radius(source, space) / flat_equivalent(settings.kernel)
        summary, cloud = _summary_cloud(source, space, radius, settings)
    rule = settings.rule(radius)
    if settings.blurring:
        modes = (grid_modes if settings.blurring == "grid" else blurred_modes)(cloud, rule)
    else:
        modes = _summary_modes(cloud, space, rule, settings, summary.exact)
        on_all = partial(climb_over, source, space, rule)
        modes = polished(modes, cloud, rule) if summary.exact else refined(modes, on_all, cloud, rule)
    if settings.labels == "nearest":
        centres = build_index(modes.positions, scale=radius, curvature=space.curvature)
        labeller = Labeller(centres, arange(modes.positions.shape[0], modes.positions))
    else:
        labeller = Labeller(cloud, modes.of_seed, summary.keys, summary.side)
    stated = (
        space.bandwidth(radius) if is_auto(bandwidth) else as_bandwidth(bandwidth, space.dimensions).value
    )
    return Model(
        space,
        radius,
        stated,
        settings.kernel.name,
        modes.positions,
        labeller,
        cloud,
        modes.steps,
        modes.unsettled,
    )


def default_radius(source: Source, space: Space) -> float:
    """The default radius of a flat window."""
    most = most_exact(space.dimensions) // (1 if space.dimensions <= 3 else 3)
    points, weights = source.sample(space, most)
    return choose_radius(build_index(points, weights, curvature=space.curvature, approximate=True), weights)


def _summary_cloud(
    source: Source, space: Space, radius: float, settings: Settings
) -> tuple[Summary, SpatialIndex]:
    window = radius * flat_equivalent(settings.kernel)
    if settings.blurring == "grid":
        summary = grid_summary(source, space, window)
    else:
        summary = summarise(source, space, window, settings.uses_every_point)
    options: dict[str, Any] = {
        "scale": radius,
        "curvature": space.curvature,
        "approximate": not summary.exact,
    }
    return summary, build_index(summary.points, summary.weights, **options)


def _summary_modes(
    cloud: SpatialIndex, space: Space, rule: ShiftParams, settings: Settings, exact: bool
) -> Modes:
    """The modes, and which of them each of the cloud's points reaches."""
    flat, few = rule.is_flat, cloud.points.shape[0] <= _MAX_SEPARATE_SEEDS
    separate = exact and (flat or few or settings.uses_every_point)
    if isinstance(settings.seeds, str):
        return find_modes(cloud.points, cloud, rule, separate)
    xp, seeds = namespace(cloud.points), Table.read(settings.seeds, name="seeds", dimensions=space.dimensions)
    if not seeds.count:
        raise ValueError("seeds is empty")
    seeds.check(space, "seeds")
    ends, _ = climb_together(space.embed(move_like(seeds.points, cloud.points)), cloud, rule, exact=True)
    found = xp.nonzero(ends.mass > 0)[0]  # synchronize
    if not found.shape[0]:
        raise ValueError("no point is within the bandwidth of any seed: widen it, or use seeds='auto'")
    modes = merged(ends.take(found), arange(found.shape[0], found), cloud, rule)
    if settings.labels == "nearest":
        return modes
    ends, reached = climb_together(cloud.points, cloud, rule, separate)
    owners = nearest_of(ends.positions, modes.positions, rule.bandwidth, space.curvature)[0]
    return modes._replace(of_seed=take_rows(owners, reached))


def climb_over(source: Source, space: Space, rule: ShiftParams, seeds: Array) -> ShiftResult:
    """Climb on all the points, a pass over the chunks a step, until one tree of them all would pay."""

    def sums_at(positions: Array) -> Array:
        block = partial(chunk_sums, positions, space.curvature, rule)
        return source.fold(space, block, lambda parts: sum(parts))

    passes = _WINDOWS_WORTH_A_TREE // seeds.shape[0] if source.fits_in_memory else rule.max_steps
    if passes:
        ends = iterate_shifts(
            seeds, sums_at, space.curvature, rule._replace(max_steps=min(passes, rule.max_steps))
        )
        if passes >= rule.max_steps or bool(namespace(seeds).all(ends.converged)):  # synchronize
            return ends
        seeds = ends.positions
    everything = build_index(
        *source.sample(space, source.count), scale=rule.bandwidth, curvature=space.curvature
    )
    return shift_to_convergence(seeds, everything, rule)


def chunk_sums(
    positions: Array, curvature: int, rule: ShiftParams, coordinates: Array, weights: Array | None
) -> Array:
    options: dict[str, Any] = {
        "scale": rule.bandwidth,
        "curvature": curvature,
        "n_queries": positions.shape[0],
    }
    return window_sums(positions, build_index(coordinates, weights, **options), rule)
