"""From a Dask array to the scenes that the pipelines take, and from their labels to the result."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpushift import segmentation
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis, Layout, image_layout
from gpushift.distributed.arguments import align_mask, as_lazy, with_signature_of
from gpushift.distributed.graph import map_blocks
from gpushift.distributed.segmentation.blocks import describe_layout
from gpushift.distributed.segmentation.result import LazySegmentation
from gpushift.distributed.segmentation.scene import TiledScene, split_batch
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.segmentation.markers import (
    choose_shift,
    draw_points,
    holds_points,
    number_markers,
    parse_points,
    summarize_markers,
)
from gpushift.segmentation.objects.pipeline import find_objects, parse_object_options
from gpushift.segmentation.options import parse_options
from gpushift.segmentation.pipeline import segment_scenes


@with_signature_of(segmentation.segment)
def segment(
    image: da.Array,
    mask: Array | None,
    markers: Array | None,
    ndim: int,
    channel_axis: ChannelAxis,
    **arguments: Any,
) -> LazySegmentation:
    image, layout = _read_image(image, ndim, channel_axis)
    options = parse_options(layout, has_markers=markers is not None, **arguments)
    images, masks = _split_images(image, mask, layout)
    each, shift = ([None] * len(images), 0) if markers is None else _split_markers(markers, images[0], layout)
    results = segment_scenes([*map(TiledScene, images, masks, each)], options, stacklevel=5)
    return LazySegmentation._from_scenes(results, image, layout, shift)


@with_signature_of(segmentation.segment_objects)
def segment_objects(
    image: da.Array, mask: Array | None, ndim: int, channel_axis: ChannelAxis, **arguments: Any
) -> LazySegmentation:
    image, layout = _read_image(image, ndim, channel_axis)
    options = parse_object_options(layout, **arguments)
    results = find_objects([*map(TiledScene, *_split_images(image, mask, layout))], options)
    return LazySegmentation._from_scenes(results, image, layout)


def _read_image(image: da.Array, ndim: int, channel_axis: ChannelAxis) -> tuple[da.Array, Layout]:
    image = as_lazy(image, "image").copy()  # Assigning to the caller's array would change its graph.
    return image, image_layout(image.shape, ndim, channel_axis)


def _split_images(image: da.Array, mask: Array | None, layout: Layout) -> tuple[list[da.Array], list[Any]]:
    images, mask = split_batch(image, layout), align_mask(mask, image, layout)
    return images, [None] * len(images) if mask is None else split_batch(mask, layout)


def _split_markers(given: Array, like: da.Array, layout: Layout) -> tuple[list[Any], int]:
    """Each image's as (*spatial, 1), numbered from 1, and what was added to their values."""
    markers, meta = as_lazy(given, "markers"), np.empty(0, np.int32)
    if holds_points(markers, layout):
        tiling, points = (
            Tiling.plan(like, describe_layout(like)),
            parse_points(markers.compute(), layout.spatial_shape),
        )
        blank = da.empty(layout.spatial_shape, dtype=bool, chunks=tiling.pixel_chunks)
        draw = partial(_draw_tile_points, points)
        markers, shift = map_blocks(draw, blank, each=tiling.tiles, chunks=blank.chunks, meta=meta), 1
    else:
        shift = choose_shift(*dask.compute(*summarize_markers(da, markers)))
        markers = map_blocks(partial(number_markers, shift), markers, chunks=markers.chunks, meta=meta)
    batch = da.broadcast_to(markers, layout.pixel_shape)
    return split_batch(batch, image_layout(batch.shape, len(layout.spatial_axes), None)), shift


def _draw_tile_points(points: np.ndarray, tile: Tile, blank: np.ndarray) -> np.ndarray:
    return draw_points(points, tile.origin, blank.shape)
