"""The `Scene` of an image in tiles."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Self

import dask
import dask.array as da
import numpy as np

from gpushift.backend.arrays import cast, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.distributed.arguments import make_meta, move_channels_last
from gpushift.distributed.graph import collect, map_blocks
from gpushift.distributed.segmentation.blocks import describe_layout, read_block
from gpushift.distributed.segmentation.region_graph import find_tile_fragments, stitch_graphs
from gpushift.distributed.segmentation.stats import measure_tiles
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.segmentation.despeckle import MEDIAN_PASSES, ImpulseParams, remove_impulses
from gpushift.segmentation.features import compute_halo
from gpushift.segmentation.params import SegmentParams
from gpushift.segmentation.pipeline import Oversegmentation
from gpushift.segmentation.planes import from_planes
from gpushift.segmentation.scene import relabel_fragments
from gpushift.segmentation.stats import ImageStats


def split_batch(array: da.Array, layout: Layout) -> list[da.Array]:
    """Each image, as (*spatial, channels)."""
    array = move_channels_last(array, layout)
    return [array[index] for index in np.ndindex(layout.pixel_shape[: -len(layout.spatial_axes)])]


class TiledScene:
    """It takes (*spatial, channels) Dask arrays, and gives lazy labels of the spatial shape."""

    def __init__(self, image: da.Array, mask: da.Array | None) -> None:
        self.dtype, self._image, self._mask = image.dtype.name, image, mask
        self._layout, self._labels_meta = describe_layout(image), make_meta(image, np.int32, image.ndim - 1)

    @classmethod
    def measure(cls, scenes: Sequence[Self]) -> Sequence[tuple[ImageStats | None, int]]:
        return dask.compute(*(measure_tiles(scene._image, scene._mask) for scene in scenes))

    def despeckle(self, impulses: ImpulseParams) -> None:
        tiling = Tiling.plan(self._image, self._layout, [MEDIAN_PASSES] * len(self._layout.spatial_axes))
        self._image = map_blocks(
            partial(_despeckle_tile, impulses),
            *map(tiling.split, (self._image, self._mask)),
            each=tiling.tiles,
            chunks=tiling.chunks,
            meta=make_meta(self._image, working_float(make_meta(self._image))),
        )

    @classmethod
    def oversegment(cls, jobs: Sequence[tuple[Self, SegmentParams]]) -> Iterator[Oversegmentation]:
        tilings = [scene._plan_tiles(params) for scene, params in jobs]
        lazy = (
            scene._map_tiles(params, tiling) for (scene, params), tiling in zip(jobs, tilings, strict=True)
        )
        # The filter is most of the work, so the fragments are kept for the labels to be looked up from.
        persisted = list(dask.persist(*lazy))
        for (scene, _), tiling in zip(jobs, tilings, strict=True):
            yield scene._stitch(tiling, *persisted.pop(0))  # Popping lets go of the tiles' graphs.

    def label_all_missing(self) -> da.Array:
        shape, chunks = self._image.shape[:-1], self._image.chunks[:-1]
        return da.full(shape, -1, dtype=np.int32, chunks=chunks, meta=self._labels_meta)

    def _plan_tiles(self, params: SegmentParams) -> Tiling:
        """Tiles of whole cells, so that no fragment crosses a seam."""
        halo, cell = compute_halo(params)[-params.axes :], params.labeling.cell[-params.axes :]
        return Tiling.plan(self._image, self._layout, halo, grid=cell)

    def _map_tiles(self, params: SegmentParams, tiling: Tiling) -> list[da.Array]:
        """Each tile's fragments, and each tile's graph."""
        find = partial(find_tile_fragments, params, self._layout.spatial_shape)
        both = map_blocks(find, *map(tiling.split, (self._image, self._mask)), each=tiling.tiles)
        return [map_blocks(itemgetter(part), both) for part in (0, 1)]

    def _stitch(self, tiling: Tiling, fragments: da.Array, graphs: da.Array) -> Oversegmentation:
        graph, indices = stitch_graphs(collect(graphs).compute(), tiling)

        def relabel(table: np.ndarray) -> da.Array:
            narrow = table.astype(np.min_scalar_type(-1 - int(table.max())))  # The tasks hold these.
            tables, chunks = [narrow[own] for own in indices], tiling.pixel_chunks
            return map_blocks(
                relabel_fragments, fragments, each=tables, chunks=chunks, meta=self._labels_meta
            )

        return Oversegmentation(graph, relabel)


def _despeckle_tile(impulses: ImpulseParams, tile: Tile, block: Array, mask: Array | None) -> Array:
    """In floats, so that NaN can carry a masked block's mask."""
    planes, present = read_block(block, mask)
    cleaned = cast(remove_impulses(planes, present, impulses), working_float(planes))
    cleaned = cleaned if present is None else namespace(planes).where(present, cleaned, math.nan)
    return from_planes(cleaned[None, ...], describe_layout(block))[tile.core]
