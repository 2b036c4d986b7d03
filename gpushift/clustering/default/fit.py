"""The steps of the default, from any source of points to a `ClusterModel`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, move_like, namespace, to_host, widest_float
from gpushift.backend.libraries import Array
from gpushift.clustering.default.anchors import Anchors, Rows, add_sparse_rows, sample_rows, weigh_anchors
from gpushift.clustering.default.centers import locate_centers
from gpushift.clustering.default.columns import MIN_LEVELS, Columns
from gpushift.clustering.default.density import NeighborDensity, estimate_density
from gpushift.clustering.default.labeler import NeighborLabeler
from gpushift.clustering.default.merging import Clusters, find_clusters
from gpushift.clustering.metrics import MetricSpace
from gpushift.clustering.model import ClusterModel, Persistence
from gpushift.clustering.modes import flat_equivalent
from gpushift.clustering.options import MeanShiftOptions
from gpushift.core.source import PointSource
from gpushift.ops.inverted_file import build_inverted_file

# Larger data is sampled. The next size is tried while the clusters are too small for the sample to show them.
_SAMPLE_SIZES = (12_000, 120_000, 1_200_000)
_MIN_SAMPLING_GAIN = 1.25  # Data that is not this many times larger than a sample is used whole.
_MIN_NEIGHBORHOODS_PER_CLUSTER = 4
_STANDARDIZING_MARGIN = 0.5  # In clusters: by so much more must standardized columns show.
# So few distinct points, with so many copies on average, are categories, and each is a cluster.
_MAX_CATEGORIES, _MIN_COPIES = 12, 2


class _Trial(NamedTuple):
    space: MetricSpace
    anchors: Anchors
    density: NeighborDensity
    clusters: Clusters

    @property
    def needs_larger_sample(self) -> bool:
        neighborhoods = self.anchors.weights.shape[0] / self.density.graph.k
        count = max(self.clusters.plausible, len(self.clusters.persistence))
        return count * _MIN_NEIGHBORHOODS_PER_CLUSTER > neighborhoods or self.density.is_clumped


def fit_default_model(
    source: PointSource, space: MetricSpace, options: MeanShiftOptions, may_standardize: bool = True
) -> ClusterModel:
    """`source` and `space` come from `prepare_source`."""
    for size in (source.count,) if options.uses_every_point else _SAMPLE_SIZES:
        size = source.count if source.count < _MIN_SAMPLING_GAIN * size else size
        rows = sample_rows(source, space, size)
        count = rows.keys.shape[0]
        is_sample = count == size < source.count
        if not is_sample and (options.n_clusters or 1) > count:
            raise ValueError(
                f"n_clusters is {options.n_clusters:,}, but the number of distinct points is {count:,}"
            )
        if count == 1:
            return _fit_one_point(weigh_anchors(source, space, rows), space, options)
        n_clusters = options.n_clusters and min(options.n_clusters, count)
        if (
            n_clusters is None
            and count <= _MAX_CATEGORIES
            and _are_categories(weigh_anchors(source, space, rows))
        ):
            n_clusters = count
        columns = None if space.curvature else Columns.measure(rows.points)
        best = _try(source, space, rows, is_sample, columns, options, n_clusters)
        if may_standardize and columns is not None and columns.may_differ_in_unit:
            other = _try(source, columns.standardize(space), rows, is_sample, columns, options, n_clusters)
            margin = min(best.clusters.evidence / 2, _STANDARDIZING_MARGIN)
            best = other if other.clusters.evidence > best.clusters.evidence + margin else best
        if not (is_sample and best.needs_larger_sample):
            break
    return _build_model(best, options)


def _are_categories(anchors: Anchors) -> bool:
    """Whether a few points are repeated, and are not a run of evenly spaced values, as counts are."""
    counts, places = to_host(anchors.weights), to_host(anchors.places.points)  # synchronize
    gaps = np.linalg.norm(np.diff(np.unique(places, axis=0), axis=0), axis=1)
    is_run = len(gaps) >= MIN_LEVELS - 1 and np.ptp(places, axis=0).astype(bool).sum() == 1
    is_run = is_run and bool(np.isclose(np.median(gaps), gaps.min(), rtol=1e-3, atol=0))
    return bool((counts == counts.round()).all() and counts.mean() >= _MIN_COPIES) and not is_run


def _try(
    source: PointSource,
    space: MetricSpace,
    rows: Rows,
    is_sample: bool,
    columns: Columns | None,
    options: MeanShiftOptions,
    n_clusters: int | None,
) -> _Trial:
    anchors = weigh_anchors(source, space, add_sparse_rows(source, space, rows) if is_sample else rows)
    index = anchors.places if columns is None else columns.dither(anchors, space)
    density = estimate_density(index, anchors.weights)
    rows_per_anchor = source.count / anchors.weights.shape[0] if is_sample else 1.0
    clusters = find_clusters(
        index, anchors.weights, density, options.significance, n_clusters, rows_per_anchor
    )
    return _Trial(space, anchors, density, clusters)


def _build_model(trial: _Trial, options: MeanShiftOptions) -> ClusterModel:
    space, anchors, density, clusters = trial
    centers, windows, masses = locate_centers(anchors, clusters, density.graph)
    labeler = NeighborLabeler(anchors.places, clusters.of_point)
    row_anchors = anchors.of_rows
    if options.labels == "nearest":
        row_anchors = None
        index = build_inverted_file(cast(centers, anchors.places.points.dtype), space.curvature)
        labeler = NeighborLabeler(index, arange(centers.shape[0], centers))
    widths, weights = to_host(namespace(masses).stack([windows, masses]))  # synchronize
    window = float(np.quantile(widths, 0.5, weights=weights, method="inverted_cdf"))
    persistence = Persistence(
        move_like(clusters.persistence, centers), clusters.merged_persistence, clusters.threshold
    )
    model = _to_model(space, window, centers, labeler, clusters.steps, persistence, options)
    return replace(model, row_anchors=row_anchors)


def _fit_one_point(anchors: Anchors, space: MetricSpace, options: MeanShiftOptions) -> ClusterModel:
    xp, index = namespace(anchors.weights), anchors.places
    ones, centers = xp.ones_like(anchors.weights), cast(index.points, widest_float(index.points))
    labeler = NeighborLabeler(index, arange(1, ones))
    return _to_model(space, 1.0, centers, labeler, 0, Persistence(ones * np.inf, np.zeros(0), 0.0), options)


def _to_model(
    space: MetricSpace,
    window: float,
    centers: Array,
    labeler: NeighborLabeler,
    steps: int,
    persistence: Persistence,
    options: MeanShiftOptions,
) -> ClusterModel:
    radius = window / flat_equivalent(options.kernel)
    bandwidth = space.bandwidth(radius) if space.whitening is None else space.whitening.value * radius
    return ClusterModel(
        space, radius, bandwidth, options.kernel.name, centers, None, labeler, steps, 0, persistence
    )
