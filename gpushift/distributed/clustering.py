"""`mean_shift`: the in-memory fit, on a source whose passes are Dask's, and lazy labels."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import dask.array as da
import numpy as np

from gpushift import clustering
from gpushift.backend.arrays import cast, move_like, namespace, take_rows, working_float, zeros
from gpushift.backend.libraries import Array
from gpushift.clustering.fit import Model, fit
from gpushift.clustering.groups import totals
from gpushift.clustering.inputs import pixel_layout
from gpushift.clustering.modes import warn_if_unsettled
from gpushift.clustering.result import Clustering, label
from gpushift.clustering.settings import Settings
from gpushift.clustering.table import computing
from gpushift.core.images import ChannelAxis
from gpushift.distributed.arguments import (
    align_mask,
    as_lazy,
    make_placeholder,
    move_channels_last,
    with_signature_of,
)
from gpushift.distributed.points import Chunk, Chunks
from gpushift.distributed.tables import ChunkedTable, read_chunk


@with_signature_of(clustering.mean_shift)
def mean_shift(
    points: da.Array, bandwidth: Any, weights: Any, mask: Any, channel_axis: Any, ndim: int, **options: Any
) -> Clustering:
    settings = Settings.checked(**options)
    chunks, shape = _read(points, weights, mask, channel_axis, ndim)
    try:
        found = _fitted(chunks, bandwidth, settings)
    except ValueError:
        if any(chunks.collect(attrgetter("has_rows"))):
            raise
        masked = zeros((1, chunks.like.shape[1]), chunks.like.dtype, chunks.like)
        found = LazyClustering(**vars(clustering.mean_shift(masked, bandwidth, mask=[False], **options)))
    warn_if_unsettled(found.unconverged, settings.max_iter, stacklevel=5)
    return replace(found, labels=_for_each_row(found, Clustering.predict, chunks, shape, np.int64(-1)))


def _fitted(chunks: Chunks, bandwidth: Any, settings: Settings) -> Clustering:
    with computing():
        source = ChunkedTable(chunks, settings.metric)
        model = fit(source, source.space, bandwidth, settings)
        sizes, masses = chunks.fold(partial(_tally, model), _added)
        model, renamed = model.ranked(sizes, masses, settings.min_size)
    sizes = take_rows(sizes, namespace(sizes).argsort(renamed))[len(sizes) - len(model.modes) :]
    return LazyClustering.of(model, None, sizes, working_float(chunks.like), chunks.like)


class LazyClustering(Clustering):
    """A `Clustering` whose labels are a Dask array, as are its answers for Dask arrays."""

    def predict(
        self, points: Any, *, mask: Any = None, channel_axis: ChannelAxis = "auto", ndim: int = 2
    ) -> Array:
        if not isinstance(points, da.Array):
            return super().predict(points, mask=mask, channel_axis=channel_axis, ndim=ndim)
        queries = _read(points, None, mask, channel_axis, ndim, self.model.space.dimensions)
        return _for_each_row(self, Clustering.predict, *queries, np.int64(-1))

    def memberships(
        self, points: Any, *, mask: Any = None, channel_axis: ChannelAxis = "auto", ndim: int = 2
    ) -> Array:
        if not isinstance(points, da.Array):
            return super().memberships(points, mask=mask, channel_axis=channel_axis, ndim=ndim)
        chunks, shape = _read(points, None, mask, channel_axis, ndim, self.model.space.dimensions)
        blank = np.zeros(len(self.centers), working_float(chunks.like))
        return _for_each_row(self, Clustering.memberships, chunks, shape, blank)


def _read(
    points: da.Array,
    weights: Any,
    mask: Any,
    channel_axis: ChannelAxis,
    ndim: int,
    dimensions: int | None = None,
) -> tuple[Chunks, tuple[int, ...]]:
    """The points or pixels as a table, and the shape of their labels."""
    points = as_lazy(points, "points")
    if points.ndim <= 2:
        return Chunks.of(points, weights, mask, dimensions), points.shape[:1]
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
    return Chunks.of(as_rows(points), weights, mask, dimensions), layout.pixel_shape


def _tally(model: Model, chunk: Chunk) -> tuple[Array, Array] | None:
    """How many points each mode has, and their weight."""
    if not chunk.has_rows:
        return None
    with computing():
        given, count = read_chunk(chunk._replace(weights=None)), len(model.modes)
        labels = label(model, given.table)
    xp = namespace(labels)
    sizes = totals(
        labels, count, xp.ones_like(labels) if given.valid is None else cast(given.valid, xp.int64)
    )
    if chunk.weights is None:
        return sizes, cast(sizes, model.modes.dtype)
    if not chunk.has_weight:
        return sizes, zeros((count,), model.modes.dtype, labels)
    return sizes, totals(labels, count, cast(read_chunk(chunk).table.weights, model.modes.dtype))


def _added(parts: list[tuple[Array, Array]]) -> tuple[Array, ...]:
    return tuple(map(sum, zip(*parts, strict=True)))


def _for_each_row(
    found: Clustering, method: Callable[..., Array], chunks: Chunks, shape: tuple[int, ...], blank: Any
) -> da.Array:
    """A method's answers for all the rows. `blank` has the shape and type of one answer."""
    step = partial(_answer, replace(found, labels=None), method)
    meta = move_like(np.empty((0, *blank.shape), blank.dtype), chunks.like)
    answers = chunks._replace(weights=None).map(
        step, chunks=(chunks.points.chunks[0], *zip(blank.shape)), meta=meta
    )
    return answers.reshape(*shape, *blank.shape)


def _answer(found: Clustering, method: Callable[..., Array], chunk: Chunk) -> Array:
    return method(found, chunk.points, mask=chunk.mask)
