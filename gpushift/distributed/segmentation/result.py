"""What `segment` and `segment_objects` return for a Dask array."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from gpushift.backend.arrays import move_like, to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout, image_layout
from gpushift.core.values import as_array
from gpushift.distributed.arguments import make_meta, move_channels_last
from gpushift.distributed.graph import collect, map_blocks, store
from gpushift.distributed.segmentation.blocks import describe_layout
from gpushift.distributed.segmentation.scene import split_batch
from gpushift.distributed.segmentation.stats import measure_tiles
from gpushift.distributed.segmentation.table import (
    combine_measures,
    compact_labels,
    find_tile_borders,
    measure_tile_regions,
    trace_tile,
)
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.segmentation.display import choose_line_width, draw_borders, paint_regions, parse_color
from gpushift.segmentation.planes import pad_to_zyx
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.stats import ImageStats
from gpushift.segmentation.table import Borders, Measures
from gpushift.storage.state import State

_MAX_STORED_BYTES = 2**32  # Storing and loading both hold the labels, the fragments and the image in memory.


class LazySegmentation(Segmentation):
    """A `Segmentation` whose labels, mean image and overlay are Dask arrays. It is stored as a plain one."""

    def mean_image(self) -> da.Array:
        each = []
        for (tiling, image, labels), (measures, regions) in zip(self._tiles, self._tables, strict=True):
            colors, meta = [measures.means[3:].T[own] for own in regions], make_meta(image)
            blocks = image, tiling.split(labels)
            each.append(
                map_blocks(
                    _paint_tile,
                    *blocks,
                    each=list(zip(tiling.tiles, colors, strict=True)),
                    chunks=tiling.chunks,
                    meta=meta,
                )
            )
        return self._layout.from_stack(da.stack(each)).rechunk(self._image.chunks)

    def overlay(self, color: Sequence[int] = (255, 255, 0)) -> da.Array:
        color = parse_color(color)
        image, labels = move_channels_last(self._image, self._layout), self.labels[..., None]
        measured = None if self._has_background and not self._counts.any() else labels >= 0
        stats = None if image.dtype == np.uint8 else measure_tiles(image, measured).compute()[0]
        axes, width = len(self._layout.spatial_axes), choose_line_width(self._layout.spatial_shape)
        tiling = Tiling.plan(image, image_layout(image.shape, axes, -1), [width] * axes)
        return map_blocks(
            partial(_draw_tile_borders, width, color, self._has_background, stats),
            *map(tiling.split, (image, labels)),
            each=tiling.tiles,
            chunks=(*tiling.pixel_chunks, (3,)),
            meta=make_meta(image, np.uint8),
        )

    def _to_state(self) -> tuple[State, Array]:
        size = self.labels.nbytes * (1 + any(self._hierarchies)) + self._image.nbytes
        if size > _MAX_STORED_BYTES:
            raise ValueError(
                f"the labels and the image take {size:,} bytes, and at most {_MAX_STORED_BYTES:,} can be "
                "saved or pickled: write them with labels.to_zarr(), and the regions with table()"
            )
        state = self._list_state()
        state["labels"], state["image"] = _gather(self.labels), _gather(self._image)
        shape = pad_to_zyx(self._layout.spatial_shape, 1)
        for own in filter(None, state["hierarchies"]):
            own["fragments"] = _gather(own["fragments"]).reshape(shape)
        return state, make_meta(self.labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Segmentation._from_state(*self._to_state()).__reduce__()

    def __copy__(self) -> Self:
        """A copy stays lazy."""
        counts, parameters = self._counts.tolist(), dict(self.parameters)
        return type(self)(
            self.labels.copy(),
            counts,
            parameters,
            self._image,
            self._layout,
            self._hierarchies,
            self._markers,
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    @staticmethod
    def _stack(each: Sequence[Array], image: da.Array, layout: Layout) -> da.Array:
        chunks = tuple(sizes for axis, sizes in enumerate(image.chunks) if axis != layout.channel_axis)
        return da.stack(each).reshape(layout.pixel_shape).rechunk(chunks)

    def _get_labels(self, index: int) -> da.Array:
        return self._tiles[index][2][..., 0]

    @property
    def _measures(self) -> list[Measures]:
        return [measures for measures, _ in self._tables]

    def _find_borders(self) -> list[Borders]:
        return [
            Borders(*map(np.concatenate, zip(*parts, strict=True)))
            for parts in self._map_labels(find_tile_borders)
        ]

    def _trace_pieces(self) -> list[list[Any]]:
        return self._map_labels(trace_tile)

    def _map_labels(self, function: Callable[[Tile, Array], Any]) -> list[list[Any]]:
        passes = (
            map_blocks(function, tiling.split(labels), each=tiling.tiles) for tiling, _, labels in self._tiles
        )
        return list(dask.compute(*map(collect, passes)))

    @cached_property
    def _tiles(self) -> list[tuple[Tiling, da.Array, da.Array]]:
        """For each image of the batch: a tiling with a halo of 1, the pixels in its cores, and the labels."""
        channels = self._layout.channel_axis
        labels = self.labels if channels is None else da.expand_dims(self.labels, channels)
        tiles = []
        for image, own in zip(
            *(split_batch(array, self._layout) for array in (self._image, labels)), strict=True
        ):
            tiling = Tiling.plan(image, describe_layout(image), [1] * (image.ndim - 1))
            tiles.append((tiling, image.rechunk(tiling.chunks), own))
        return tiles

    @cached_property
    def _tables(self) -> list[tuple[Measures, list[np.ndarray]]]:
        """Each image's measures, and the regions in each of its tiles."""
        passes = [
            collect(map_blocks(measure_tile_regions, image, tiling.split(labels), each=tiling.tiles))
            for tiling, image, labels in self._tiles
        ]
        return [
            (combine_measures(parts, count), [regions for regions, _ in parts])
            for parts, count in zip(dask.compute(*passes), self._counts, strict=True)
        ]


def _paint_tile(item: tuple[Tile, np.ndarray], block: Array, labels: Array) -> Array:
    """The means are those of the regions that `measure_tile_regions` found in the tile."""
    (tile, means), block = item, as_array(block, "image")
    rows = compact_labels(labels[tuple(slice(part.start, None) for part in tile.core)])[1]
    rows = rows[(*map(slice, block.shape[:-1]), 0)]
    return paint_regions(block, rows, move_like(means, block), describe_layout(block))


def _draw_tile_borders(
    width: int,
    color: Sequence[int],
    has_background: bool,
    stats: ImageStats | None,
    tile: Tile,
    block: Array,
    labels: Array,
) -> Array:
    drawn = draw_borders(
        as_array(block, "image"), labels[..., 0], len(tile.core), width, color, has_background, stats
    )
    return drawn[(..., *tile.core, slice(None))]


def _gather(array: da.Array) -> np.ndarray:
    """On the host, block by block. `compute` would hold it twice, and on the blocks' device."""
    whole = np.empty(array.shape, array.dtype.newbyteorder("="))

    def write(index: tuple[slice, ...], block: Array) -> None:
        whole[index] = to_host(block)  # synchronize

    store(array, write)
    return whole
