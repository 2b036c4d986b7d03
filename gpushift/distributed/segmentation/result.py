"""What `segment` returns for a Dask array."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from gpushift.backend.arrays import move_like, to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import image_layout
from gpushift.core.values import as_array
from gpushift.distributed.arguments import make_meta, move_channels_last
from gpushift.distributed.graph import collect, map_blocks, store
from gpushift.distributed.segmentation.blocks import describe_layout
from gpushift.distributed.segmentation.scene import split_batch
from gpushift.distributed.segmentation.stats import measure_tiles
from gpushift.distributed.segmentation.table import combine_tables, compact_labels, measure_tile_regions
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.segmentation.display import choose_line_width, draw_borders, paint_regions, parse_color
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.stats import ImageStats
from gpushift.segmentation.table import RegionTable, index_regions
from gpushift.storage.state import State

_MAX_STORED_BYTES = 2**32  # Storing and loading both hold the labels and the image in memory.


class LazySegmentation(Segmentation):
    """A `Segmentation` whose labels, mean image and overlay are Dask arrays. It is stored as a plain one."""

    def table(self) -> RegionTable:
        tables = [table for table, _ in self._tables]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        return index_regions(self._counts, self._layout) | columns

    def mean_image(self) -> da.Array:
        each = []
        for (tiling, image, labels), (table, regions) in zip(self._tiles, self._tables, strict=True):
            means = np.stack([table[f"mean_{k}"] for k in range(self._layout.channels)], axis=1)
            colors, meta = [means[own] for own in regions], make_meta(image)
            each.append(map_blocks(_paint_tile, image, labels, each=colors, chunks=tiling.chunks, meta=meta))
        return self._layout.from_stack(da.stack(each)).rechunk(self._image.chunks)

    def overlay(self, color: Sequence[int] = (255, 255, 0)) -> da.Array:
        color = parse_color(color)
        image, labels = move_channels_last(self._image, self._layout), self.labels[..., None]
        stats = None if image.dtype == np.uint8 else measure_tiles(image, labels >= 0).compute()[0]
        axes, width = len(self._layout.spatial_axes), choose_line_width(self._layout.spatial_shape)
        tiling = Tiling.plan(image, image_layout(image.shape, axes, -1), [width] * axes)
        return map_blocks(
            partial(_draw_tile_borders, width, color, stats),
            *map(tiling.split, (image, labels)),
            each=tiling.tiles,
            chunks=(*tiling.pixel_chunks, (3,)),
            meta=make_meta(image, np.uint8),
        )

    def _to_state(self) -> tuple[State, Array]:
        size = self.labels.nbytes + self._image.nbytes
        if size > _MAX_STORED_BYTES:
            raise ValueError(
                f"the labels and the image take {size:,} bytes, and at most {_MAX_STORED_BYTES:,} can be "
                "saved or pickled: write them with labels.to_zarr(), and the regions with table()"
            )
        labels, image = _gather(self.labels), _gather(self._image)
        plain = Segmentation(labels, self._counts.tolist(), self.parameters, image, self._layout)
        return plain._to_state()[0], make_meta(self.labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Segmentation._from_state(*self._to_state()).__reduce__()

    def __copy__(self) -> Self:
        """A copy stays lazy."""
        counts, parameters = self._counts.tolist(), dict(self.parameters)
        return type(self)(self.labels.copy(), counts, parameters, self._image, self._layout)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    @cached_property
    def _tiles(self) -> list[tuple[Tiling, da.Array, da.Array]]:
        """For each image of the batch: its tiling, and in those tiles its pixels and its labels."""
        channels = self._layout.channel_axis
        labels = self.labels if channels is None else da.expand_dims(self.labels, channels)
        tiles = []
        for image, own in zip(
            *(split_batch(array, self._layout) for array in (self._image, labels)), strict=True
        ):
            tiling = Tiling.plan(image, describe_layout(image))
            tiles.append((tiling, tiling.split(image), tiling.split(own)))
        return tiles

    @cached_property
    def _tables(self) -> list[tuple[RegionTable, list[np.ndarray]]]:
        """Each image's table, and the regions in each of its tiles."""
        passes = [
            collect(map_blocks(measure_tile_regions, image, labels, each=tiling.tiles))
            for tiling, image, labels in self._tiles
        ]
        return [
            (combine_tables(parts, count), [part["label"] for part in parts])
            for parts, count in zip(dask.compute(*passes), self._counts, strict=True)
        ]


def _paint_tile(means: np.ndarray, block: Array, labels: Array) -> Array:
    block = as_array(block, "image")
    return paint_regions(block, compact_labels(labels)[1], move_like(means, block), describe_layout(block))


def _draw_tile_borders(
    width: int, color: Sequence[int], stats: ImageStats | None, tile: Tile, block: Array, labels: Array
) -> Array:
    drawn = draw_borders(as_array(block, "image"), labels[..., 0], len(tile.core), width, color, stats)
    return drawn[(..., *tile.core, slice(None))]


def _gather(array: da.Array) -> np.ndarray:
    """On the host, block by block. `compute` would hold it twice, and on the blocks' device."""
    whole = np.empty(array.shape, array.dtype.newbyteorder("="))

    def write(index: tuple[slice, ...], block: Array) -> None:
        whole[index] = to_host(block)  # synchronize

    store(array, write)
    return whole
