"""`mean_shift`: the in-memory fit on a `DaskSource`, and lazy labels and memberships."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from gpushift import clustering
from gpushift.backend.arrays import move_like, working_float, zeros
from gpushift.backend.libraries import Array
from gpushift.clustering import result
from gpushift.clustering.fit import fit_model
from gpushift.clustering.inputs import pixel_layout
from gpushift.clustering.metrics import prepare_source
from gpushift.clustering.model import ClusterModel
from gpushift.clustering.modes import warn_if_unconverged
from gpushift.clustering.options import MeanShiftOptions
from gpushift.clustering.result import Clustering, build_clustering
from gpushift.core.images import ChannelAxis
from gpushift.core.points import divide_weights, find_valid_rows
from gpushift.core.source import ArraySource, Transform, numeric_context
from gpushift.distributed.arguments import (
    align_mask,
    as_lazy,
    make_placeholder,
    move_channels_last,
    with_signature_of,
)
from gpushift.distributed.point_blocks import PointBlock, PointBlocks
from gpushift.distributed.source import DaskSource


@with_signature_of(clustering.mean_shift)
def mean_shift(
    points: da.Array, bandwidth: Any, weights: Any, mask: Any, channel_axis: Any, ndim: int, **others: Any
) -> Clustering:
    options = MeanShiftOptions.from_arguments(**others)
    blocks, shape = _parse_points(points, weights, mask, channel_axis, ndim)
    try:
        found = _fit(blocks, bandwidth, options)
    except ValueError:
        if blocks.fold(_has_valid_rows, any):
            raise
        masked = zeros((1, blocks.like.shape[1]), blocks.like.dtype, blocks.like)
        found = clustering.mean_shift(masked, bandwidth, mask=[False], **others)
    warn_if_unconverged(found.unconverged, options.max_iter, stacklevel=5)
    return replace(found, labels=_map_labels(blocks, shape, found._model))


def predict_labels(
    points: da.Array, mask: Any, channel_axis: ChannelAxis, ndim: int, model: ClusterModel
) -> da.Array:
    return _map_labels(*_parse_points(points, None, mask, channel_axis, ndim, model.space.dimensions), model)


def predict_memberships(
    points: da.Array,
    mask: Any,
    channel_axis: ChannelAxis,
    ndim: int,
    model: ClusterModel,
    share: Transform | None,
) -> da.Array:
    blocks, shape = _parse_points(points, None, mask, channel_axis, ndim, model.space.dimensions)
    blank = np.zeros(len(model.modes), working_float(blocks.like))
    return _map_rows(partial(result.predict_memberships, model=model, share=share), blocks, shape, blank)


def _fit(blocks: PointBlocks, bandwidth: Any, options: MeanShiftOptions) -> Clustering:
    """The result without its labels."""
    with numeric_context():
        source, space = prepare_source(DaskSource(blocks), options.metric)
        model = fit_model(source, space, bandwidth, options)
        sizes, masses = blocks.fold(partial(_count_members, model, source.weight_unit), _add_counts)
        model, sizes, _ = model.rank(sizes, masses, options.min_size)
    return build_clustering(model, None, sizes, blocks.like, blocks.like)


def _parse_points(
    points: da.Array,
    weights: Any,
    mask: Any,
    channel_axis: ChannelAxis,
    ndim: int,
    dimensions: int | None = None,
) -> tuple[PointBlocks, tuple[int, ...]]:
    """The points or pixels as a table, and the shape of their labels."""
    points = as_lazy(points, "points")
    if points.ndim <= 2:
        return PointBlocks.from_arrays(points, weights, mask, dimensions), points.shape[:1]
    mask = None if mask is None else as_lazy(mask, "mask")
    layout = pixel_layout(
        points.shape, ndim, channel_axis, mask if mask is None else make_placeholder(mask.shape), dimensions
    )

    def as_rows(image: da.Array) -> da.Array:
        return move_channels_last(image, layout).rechunk({-1: -1}).reshape(math.prod(layout.pixel_shape), -1)

    if (mask := align_mask(mask, points, layout)) is not None:
        mask = as_rows(mask).all(axis=1)
    if weights is not None and (weights := as_lazy(weights, "weights")).shape == layout.pixel_shape:
        weights = weights.reshape(-1)
    return PointBlocks.from_arrays(as_rows(points), weights, mask, dimensions), layout.pixel_shape


def _has_valid_rows(block: PointBlock) -> bool:
    return block.read() is not None


def _count_members(model: ClusterModel, weight_unit: float, block: PointBlock) -> tuple[Array, Array] | None:
    if (found := block.read()) is None:
        return None
    (points, weights), valid = found
    source = ArraySource(points, first_row=block.first_row)
    source.check()  # The fit skipped this block if it has no weight.
    with numeric_context():
        labels = model.label(source)
    return model.count_members(
        labels, valid, None if weights is None else divide_weights(weights, weight_unit)
    )


def _add_counts(parts: list[tuple[Array, Array]]) -> tuple[Array, ...]:
    return tuple(map(sum, zip(*parts, strict=True)))


def _map_labels(blocks: PointBlocks, shape: tuple[int, ...], model: ClusterModel) -> da.Array:
    return _map_rows(partial(result.predict_labels, model=model), blocks, shape, np.int64(-1))


def _map_rows(
    predict: Callable[..., Array], blocks: PointBlocks, shape: tuple[int, ...], blank: Any
) -> da.Array:
    """`predict`'s answers for all the rows. `blank` has the shape and type of one answer."""
    meta = move_like(np.empty((0, *blank.shape), blank.dtype), blocks.like)
    if blocks.weights is not None and not np.ma.isMA(blocks.weights._meta):  # Only their mask could matter.
        blocks = blocks._replace(weights=None)
    chunks = (blocks.points.chunks[0], *zip(blank.shape))
    return blocks.map(partial(_predict_block, predict), chunks=chunks, meta=meta).reshape(
        *shape, *blank.shape
    )


def _predict_block(predict: Callable[..., Array], block: PointBlock) -> Array:
    valid = find_valid_rows(block.points, block.mask, block.weights)
    return predict(block.points, valid, "auto", 2)
