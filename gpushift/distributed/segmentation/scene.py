"""The `Scene` of an image in tiles."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from gpushift.backend.arrays import cast, namespace, working_float
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.distributed.arguments import make_meta, move_channels_last
from gpushift.distributed.graph import collect, map_blocks
from gpushift.distributed.segmentation.basins import find_tile_basins, measure_tile_blobs, stitch_basins
from gpushift.distributed.segmentation.blocks import describe_layout, read_block
from gpushift.distributed.segmentation.region_graph import find_tile_fragments, stitch_graphs
from gpushift.distributed.segmentation.stats import measure_tiles
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.segmentation.despeckle import MEDIAN_PASSES, ImpulseParams, remove_impulses
from gpushift.segmentation.features import compute_halo
from gpushift.segmentation.hierarchy import Relabel
from gpushift.segmentation.objects import height
from gpushift.segmentation.objects.basins import BasinGraph
from gpushift.segmentation.objects.gray import GrayParams
from gpushift.segmentation.objects.scale import Level
from gpushift.segmentation.params import SegmentParams
from gpushift.segmentation.planes import from_planes
from gpushift.segmentation.region_graph import RegionGraph
from gpushift.segmentation.scene import relabel_fragments
from gpushift.segmentation.stats import ImageStats


def split_batch(array: da.Array, layout: Layout) -> list[da.Array]:
    """Each image, as (*spatial, channels)."""
    array = move_channels_last(array, layout)
    return [array[index] for index in np.ndindex(layout.pixel_shape[: -len(layout.spatial_axes)])]


class TiledScene:
    """It takes (*spatial, channels) Dask arrays, and gives lazy labels of the spatial shape."""

    def __init__(self, image: da.Array, mask: da.Array | None, markers: da.Array | None = None) -> None:
        self.dtype, self._image, self._mask, self._markers = image.dtype.name, image, mask, markers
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
    def oversegment(cls, jobs: Sequence[tuple[Self, SegmentParams]]) -> Iterator[tuple[RegionGraph, Relabel]]:
        tilings = [scene._plan_tiles(params) for scene, params in jobs]
        lazy = (
            scene._map_tiles(partial(find_tile_fragments, params), tiling, scene._markers)
            for (scene, params), tiling in zip(jobs, tilings, strict=True)
        )
        # The filter is most of the work, so the fragments are kept for the labels to be looked up from.
        persisted = list(dask.persist(*lazy))
        for (scene, _), tiling in zip(jobs, tilings, strict=True):
            # Popping lets go of the tiles' graphs.
            yield scene._stitch(partial(stitch_graphs, tiling=tiling), tiling, *persisted.pop(0))

    def measure_blobs(self, gray: GrayParams, levels: Sequence[Level]) -> np.ndarray:
        self._gray = gray
        return measure_tile_blobs(self._image, self._mask, gray, levels)

    def find_basins(self, params: height.HeightParams) -> tuple[BasinGraph, Relabel]:
        """Tiles and their halos begin on the coarse grid, and the ascent reads one pixel more."""
        grid = [2**halvings for halvings in params.halvings[-params.axes :]]
        halo = [
            (reach // step + 1) * step
            for reach, step in zip(height.compute_halo(params)[-params.axes :], grid, strict=True)
        ]
        tiling = Tiling.plan(self._image, self._layout, halo, grid=grid)
        lazy = self._map_tiles(partial(find_tile_basins, self._gray, params), tiling)
        return self._stitch(stitch_basins, tiling, *dask.persist(*lazy))

    def label_all_missing(self) -> da.Array:
        shape, chunks = self._image.shape[:-1], self._image.chunks[:-1]
        return da.full(shape, -1, dtype=np.int32, chunks=chunks, meta=self._labels_meta)

    def _plan_tiles(self, params: SegmentParams) -> Tiling:
        """Tiles of whole cells, so that no fragment crosses a seam."""
        halo, cell = compute_halo(params)[-params.axes :], params.labeling.cell[-params.axes :]
        return Tiling.plan(self._image, self._layout, halo, grid=cell)

    def _map_tiles(self, find: Callable[..., Any], tiling: Tiling, *more: da.Array | None) -> list[da.Array]:
        """Each tile's fragments, and each tile's graph."""
        blocks = map(tiling.split, (self._image, self._mask, *more))
        both = map_blocks(partial(find, self._layout.spatial_shape), *blocks, each=tiling.tiles)
        return [map_blocks(itemgetter(part), both) for part in (0, 1)]

    def _stitch(
        self, stitch: Callable[..., Any], tiling: Tiling, fragments: da.Array, graphs: da.Array
    ) -> tuple[Any, Relabel]:
        graph, indices = stitch(collect(graphs).compute())

        def relabel(table: np.ndarray) -> da.Array:
            narrow = table.astype(np.min_scalar_type(-1 - int(table.max(initial=0))))  # The tasks hold these.
            tables, chunks = [narrow[own] for own in indices], tiling.pixel_chunks
            return map_blocks(
                relabel_fragments, fragments, each=tables, chunks=chunks, meta=self._labels_meta
            )

        return graph, relabel


def _despeckle_tile(impulses: ImpulseParams, tile: Tile, block: Array, mask: Array | None) -> Array:
    """In floats, so that NaN can carry a masked block's mask."""
    planes, present = read_block(block, mask)
    cleaned = cast(remove_impulses(planes, present, impulses), working_float(planes))
    cleaned = cleaned if present is None else namespace(planes).where(present, cleaned, math.nan)
    return from_planes(cleaned[None, ...], describe_layout(block))[tile.core]
