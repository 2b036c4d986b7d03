"""The filters on Dask arrays: each tile is filtered with a halo, and then cropped."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from gpushift import filters, segmentation
from gpushift.backend.arrays import move_like, to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout, image_layout
from gpushift.core.values import per_axis
from gpushift.distributed.arguments import align_mask, as_lazy, with_signature_of
from gpushift.distributed.graph import ChunkSizes, map_blocks
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.filters._blur import parse_radius, parse_sigma
from gpushift.filters.ranks import window_sizes
from gpushift.filters.sigmas import as_sigma_table
from gpushift.ops.box import reach
from gpushift.segmentation.filtering import parse_spatial_radius


@with_signature_of(filters.box_blur)
def box_blur(image: da.Array, mask: Any, **options: Any) -> da.Array:
    image, layout = read_image(image, options)
    boxes = parse_radius(layout, options["radius"], options["passes"])
    return _map_tiles(filters.box_blur, image, mask, layout, [*map(reach, boxes)], options)


@with_signature_of(filters.blur)
def blur(image: da.Array, mask: Any, **options: Any) -> da.Array:
    image, layout = read_image(image, options)
    table = to_host(as_sigma_table(options["sigma"], layout)).tolist()
    if len(table) > 1:  # Each image has a halo of its own.
        valid = align_mask(mask, image, layout)
        images = (
            filters.blur(
                image[k : k + 1], mask=None if valid is None else valid[k : k + 1], **options | {"sigma": row}
            )
            for k, row in enumerate(table)
        )
        return da.concatenate(list(images)).rechunk(image.chunks)
    options["sigma"] = table[0]
    boxes = parse_sigma(layout, options["sigma"], options["passes"], options["method"])
    return _map_tiles(filters.blur, image, mask, layout, [*map(reach, boxes)], options)


@with_signature_of(filters.ranklets)
def ranklets(image: da.Array, **options: Any) -> da.Array:
    image, layout = read_image(image, options)
    halo = [max(window_sizes(options["size"])) // 2] * len(layout.spatial_axes)
    return _map_tiles(filters.ranklets, image, None, layout, halo, options)


@with_signature_of(segmentation.mean_shift_filter)
def mean_shift_filter(image: da.Array, mask: Any, **options: Any) -> Any:
    image, layout = read_image(image, options)
    meta = segmentation.mean_shift_filter(meta_from_array(image), **options)
    # Each step moves a pixel by at most the radius, and the last one reads that much further.
    radii = parse_spatial_radius(options["spatial_radius"], layout.spatial_shape)[-len(layout.spatial_axes) :]
    tiling = Tiling.plan(image, layout, [int(options["max_iter"]) * max(pair) for pair in radii])
    blocks = tiling.split(image), tiling.split(align_mask(mask, image, layout))
    shifted = partial(map_blocks, partial(_shift_tile, layout, options), *blocks, each=tiling.tiles)
    if not options["return_positions"]:
        return shifted(chunks=tiling.chunks, meta=meta).rechunk(image.chunks)
    both, coordinates = shifted(), (len(layout.spatial_axes),)
    colors = map_blocks(itemgetter(0), both, chunks=tiling.chunks, meta=meta[0])
    positions = map_blocks(itemgetter(1), both, chunks=(*tiling.pixel_chunks, coordinates), meta=meta[1])
    return colors.rechunk(image.chunks), positions


def read_image(image: da.Array, options: dict[str, Any]) -> tuple[da.Array, Layout]:
    """Also fixes the axes in `options`, since "auto" could read a tile's shape differently."""
    image = as_lazy(image, "image")
    layout = image_layout(image.shape, options["ndim"], options["channel_axis"])
    options.update(ndim=len(layout.spatial_axes), channel_axis=layout.channel_axis)
    return image, layout


def _map_tiles(
    function: Callable[..., Array],
    image: da.Array,
    mask: Any,
    layout: Layout,
    halo: Sequence[int],
    options: dict[str, Any],
) -> da.Array:
    """`halo` is the filter's reach along each spatial axis. The result may have new leading axes."""
    function = partial(function, **options)
    meta = function(meta_from_array(image))  # An empty image: it checks the options, and gives the type.
    leading: ChunkSizes = tuple((n,) for n in meta.shape[: meta.ndim - image.ndim])
    tiling = Tiling.plan(image, layout, halo, wraps=options["mode"] == "wrap")
    result = map_blocks(
        partial(_filter_tile, function, layout),
        tiling.split(image),
        tiling.split(align_mask(mask, image, layout)),
        each=tiling.tiles,
        chunks=leading + tiling.chunks,
        meta=meta,
    )
    return result.rechunk(leading + image.chunks)


def _filter_tile(
    function: Callable[..., Array], layout: Layout, tile: Tile, block: Array, mask: Array
) -> Array:
    result = function(block) if mask is None else function(block, mask=mask)
    return result[(..., *tile.crop(layout.spatial_axes, block.ndim))]


def _shift_tile(layout: Layout, options: dict[str, Any], tile: Tile, block: Array, mask: Array) -> Any:
    origin = np.add(tile.origin, per_axis(options["origin"], "origin", len(tile.origin))).tolist()
    result = segmentation.mean_shift_filter(block, mask=mask, **options | {"origin": origin})
    core = tile.crop(layout.spatial_axes, block.ndim)
    if not options["return_positions"]:
        return result[core]
    colors, positions = result
    offset = move_like(np.array(tile.origin, np.int32), positions)
    return colors[core], positions[(..., *tile.core, slice(None))] + offset
