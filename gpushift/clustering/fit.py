"""From any source of points to a `ClusterModel`.

At a given bandwidth, one pass builds a coreset, mean shift runs from the coreset's points, and its modes are
refined on all the data by window sums that add over chunks. Without one, `default/` does the work.
"""

from functools import partial
from typing import Any

from gpushift.backend.arrays import arange, move_like, namespace, take_rows
from gpushift.backend.libraries import Array
from gpushift.clustering.coreset import Coreset, build_coreset
from gpushift.clustering.default.fit import fit_default_model
from gpushift.clustering.inputs import parse_points
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.model import ClusterModel, Labeler
from gpushift.clustering.modes import (
    Modes,
    find_modes,
    find_nearest,
    flat_equivalent,
    merge_modes,
    polish_modes,
    refine_modes,
    shift_in_rounds,
)
from gpushift.clustering.options import MeanShiftOptions, is_auto
from gpushift.clustering.variants.adaptive import build_adaptive_index
from gpushift.clustering.variants.blurring import BLURRING, build_grid_coreset
from gpushift.core.bandwidth import as_bandwidth
from gpushift.core.saddle_test import SIGNIFICANCE
from gpushift.core.source import PointSource, add_all
from gpushift.ops.mean_shift import (
    ShiftParams,
    ShiftResult,
    iterate_shifts,
    shift_to_convergence,
    window_sums,
)
from gpushift.ops.spatial_index import SpatialIndex, build_index

_MAX_SEPARATE_SEEDS = 2_000  # So few are quick to follow one by one under a smooth kernel.
_WINDOWS_PER_TREE = (
    400  # A tree of all the points costs about as much as summing so many windows without one.
)


def fit_model(
    source: PointSource, space: MetricSpace, bandwidth: Any, options: MeanShiftOptions
) -> ClusterModel:
    """`source` and `space` come from `prepare_source`."""
    if options.uses_every_point:
        source.check_fits("seeds='all'")
    if is_auto(bandwidth) and not options.needs_bandwidth:
        return fit_default_model(source, space, options)
    if options.n_clusters is not None or options.significance != SIGNIFICANCE:
        raise ValueError(
            "n_clusters and significance choose among the modes in place of a bandwidth, so they go with no "
            "bandwidth, given seeds, blurring or adaptive='pilot'"
        )
    if is_auto(bandwidth):
        bandwidth = fit_default_model(source, space, options).bandwidth
    return _fit_at_bandwidth(source, space, bandwidth, options)


def _fit_at_bandwidth(
    source: PointSource, space: MetricSpace, bandwidth: Any, options: MeanShiftOptions
) -> ClusterModel:
    space, radius = space.with_bandwidth(bandwidth)
    if options.adaptive:
        index = build_adaptive_index(source, space, radius, options)
        coreset = Coreset(index.points, index.weights, None, radius, is_exact=True)
    else:
        coreset = _build_coreset(source, space, radius, options)
        index = build_index(
            coreset.points,
            coreset.weights,
            scale=radius,
            curvature=space.curvature,
            approximate=not coreset.is_exact,
        )
    params = options.shift_params(radius)
    if options.blurring:
        modes = BLURRING[options.blurring](index, params)
    elif coreset.is_exact:
        modes = polish_modes(_find_coreset_modes(index, space, params, options, True), index, params)
    else:
        on_all_points = partial(_shift_on_source, space.embed_source(source), space.curvature, params)
        modes = refine_modes(
            _find_coreset_modes(index, space, params, options, False), on_all_points, index, params
        )
    if options.labels == "nearest":
        centers = build_index(modes.positions, scale=radius, curvature=space.curvature)
        labeler = Labeler(centers, arange(modes.positions.shape[0], modes.positions))
    else:
        climb = None if options.blurring or coreset.keys is None else params
        labeler = Labeler(index, modes.of_seed, coreset.keys, coreset.cell_side, climb)
    return ClusterModel(
        space,
        radius,
        as_bandwidth(bandwidth, space.dimensions).value,
        options.kernel.name,
        modes.positions,
        index,
        labeler,
        modes.steps,
        modes.unconverged,
    )


def _build_coreset(
    source: PointSource, space: MetricSpace, radius: float, options: MeanShiftOptions
) -> Coreset:
    flat_radius = radius * flat_equivalent(options.kernel)
    if options.blurring == "grid":
        return build_grid_coreset(source, space, flat_radius)
    return build_coreset(source, space, flat_radius, exact=options.uses_every_point)


def _find_coreset_modes(
    index: SpatialIndex, space: MetricSpace, params: ShiftParams, options: MeanShiftOptions, is_exact: bool
) -> Modes:
    """The modes, and which of them each of the index's points reaches."""
    has_few_seeds = index.points.shape[0] <= _MAX_SEPARATE_SEEDS
    exact = is_exact and (params.is_flat or has_few_seeds or options.uses_every_point)
    if isinstance(options.seeds, str):
        return find_modes(index.points, index, params, exact)
    seeds = parse_points(options.seeds, dimensions=space.dimensions, images=False, name="seeds").source
    if not seeds.count:
        raise ValueError("seeds is empty")
    space.check(seeds, "seeds")
    ends, _ = shift_in_rounds(space.embed(move_like(seeds.points, index.points)), index, params, exact=True)
    found = namespace(ends.mass).nonzero(ends.mass > 0)[0]  # synchronize
    if not found.shape[0]:
        raise ValueError("no point is within the bandwidth of any seed: widen it, or use seeds='auto'")
    modes = merge_modes(ends.take(found), arange(found.shape[0], found), index, params)
    if options.labels == "nearest":
        return modes
    ends, reached = shift_in_rounds(index.points, index, params, exact)
    owners = find_nearest(ends.positions, modes.positions, params.bandwidth, space.curvature)[0]
    return modes._replace(of_seed=take_rows(owners, reached))


def _shift_on_source(source: PointSource, curvature: int, params: ShiftParams, seeds: Array) -> ShiftResult:
    """Mean shift on all the coordinates, with a pass for each step, until one tree of them would pay."""

    def sums_at(positions: Array) -> Array:
        return source.fold(partial(_sum_chunk_windows, positions, curvature, params), add_all, small=True)

    passes = _WINDOWS_PER_TREE // seeds.shape[0] if source.fits_in_memory else params.max_steps
    if passes:
        ends = iterate_shifts(
            seeds, sums_at, curvature, params._replace(max_steps=min(passes, params.max_steps))
        )
        if passes >= params.max_steps or bool(namespace(seeds).all(ends.converged)):  # synchronize
            return ends
        seeds = ends.positions
    index = build_index(*source.gather(), scale=params.bandwidth, curvature=curvature)
    return shift_to_convergence(seeds, index, params)


def _sum_chunk_windows(
    positions: Array, curvature: int, params: ShiftParams, coordinates: Array, weights: Array | None
) -> Array:
    index = build_index(
        coordinates, weights, scale=params.bandwidth, curvature=curvature, n_queries=positions.shape[0]
    )
    return window_sums(positions, index, params)
