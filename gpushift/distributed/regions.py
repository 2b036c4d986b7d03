"""What `segment` returns for a Dask array."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from gpushift.backend.arrays import cast, moved_like, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.distributed.blocks import collect, map_blocks
from gpushift.distributed.scenes import Scene, scenes_of
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.inputs.images import Layout, image_layout
from gpushift.inputs.values import as_array, as_whole, per_axis
from gpushift.segmentation.display import line_width, outlined, painted
from gpushift.segmentation.result import Segmentation
from gpushift.segmentation.survey import Survey

Table = dict[str, np.ndarray]


class LazySegmentation(Segmentation):
    """A `Segmentation` whose labels, mean image and overlay are Dask arrays."""

    def table(self) -> Table:
        tables = [whole for whole, _ in self._tables]
        images = {"image": np.repeat(np.arange(len(tables)), self._counts)} if np.ndim(self.count) else {}
        return images | {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    def mean_image(self) -> da.Array:
        each = []
        for (scene, labels), (table, regions) in zip(self._scenes, self._tables, strict=True):
            tiling = Tiling.of(scene.image, scene.layout)
            means = np.stack([table[f"mean_{k}"] for k in range(scene.layout.channels)], axis=1)
            blocks, meta = map(tiling.blocks, (scene.image, labels)), self._meta(scene, scene.image.dtype)
            colors = [means[own] for own in regions]
            each.append(map_blocks(_paint_tile, *blocks, each=colors, chunks=tiling.chunks, meta=meta))
        return self._layout.unstacked(da.stack(each)).rechunk(self._image.chunks)

    def overlay(self, color: Sequence[int] = (255, 255, 0)) -> da.Array:
        ink = [as_whole(part, "color", 0, 255) for part in per_axis(color, "color", 3)]
        shape = self._layout.spatial_shape
        stretched = self._image.dtype != np.uint8
        surveys = [scene.survey() if stretched else (None, 0) for scene, _ in self._scenes]
        each = []
        for (scene, labels), (found, _) in zip(self._scenes, dask.compute(*surveys), strict=True):
            tiling = Tiling.of(scene.image, scene.layout, [line_width(shape)] * len(shape))
            draw = partial(_outline_tile, line_width(shape), ink, found)
            blocks, chunks = map(tiling.blocks, (scene.image, labels)), (*tiling.pixel_chunks, (3,))
            each.append(
                map_blocks(draw, *blocks, each=tiling.tiles, chunks=chunks, meta=self._meta(scene, np.uint8))
            )
        return da.stack(each).reshape(*self._layout.pixel_shape, 3)

    @staticmethod
    def _meta(scene: Scene, dtype: Any) -> Array:
        return as_array(meta_from_array(scene.image, dtype=dtype), "image")

    @cached_property
    def _scenes(self) -> list[tuple[Scene, da.Array]]:
        """Each image of the batch, and its labels with one channel."""
        channels = self._layout.channel_axis
        labels = self.labels if channels is None else da.expand_dims(self.labels, channels)
        scenes = scenes_of(self._image, labels, self._layout)
        return [(Scene(image, own >= 0), own) for image, own in scenes]  # type: ignore[operator]

    @cached_property
    def _tables(self) -> list[tuple[Table, list[np.ndarray]]]:
        """Each image's table, and the regions in each of its tiles."""
        passes = []
        for scene, labels in self._scenes:
            tiling = Tiling.of(scene.image, scene.layout)
            passes.append(
                collect(
                    map_blocks(_tile_table, *map(tiling.blocks, (scene.image, labels)), each=tiling.tiles)
                )
            )
        return [
            (_joined(parts, count), [part["label"] for part in parts])
            for parts, count in zip(dask.compute(*passes), self._counts, strict=True)
        ]


def _compacted(labels: Array) -> tuple[np.ndarray, Array]:
    """The regions in a tile, and each pixel's place among them or -1."""
    xp = namespace(labels)
    flat = xp.reshape(labels, (-1,))
    regions = xp.unique_values(
        xp.concat([xp.full_like(flat[:1], -1), flat[:1], flat[1:][flat[1:] != flat[:-1]]])
    )
    regions = xp.sort(regions)
    rows = cast(xp.searchsorted(regions, flat), xp.int32) - 1
    return to_host(regions)[1:], xp.reshape(rows, labels.shape[:-1])  # synchronize


def _layout_of(block: Array) -> Layout:
    return image_layout(block.shape, block.ndim - 1, -1)


def _tile_table(tile: Tile, block: Array, labels: Array) -> Table:
    regions, rows = _compacted(labels)
    table = Segmentation(rows, [len(regions)], {}, as_array(block, "image"), _layout_of(block)).table()
    for axis, start in zip("zyx"[-len(tile.origin) :], tile.origin, strict=True):
        for name in ("centroid", "min", "max"):
            table[f"{name}_{axis}"] = table[f"{name}_{axis}"] + start
    return table | {"label": regions}


def _joined(parts: list[Table], count: int) -> Table:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    labels, areas = columns.pop("label"), columns.pop("area")
    table = {"label": np.arange(count), "area": np.bincount(labels, areas, count).astype(np.int64)}
    for name, values in columns.items():
        if name.startswith(("min", "max")):
            table[name] = np.zeros(count, values.dtype)
            table[name][labels] = values
            (np.minimum if name.startswith("min") else np.maximum).at(table[name], labels, values)
        else:
            table[name] = np.bincount(labels, values * areas, count) / table["area"]
    return table


def _paint_tile(means: np.ndarray, block: Array, labels: Array) -> Array:
    block = as_array(block, "image")
    return painted(block, _compacted(labels)[1], moved_like(means, block), _layout_of(block))


def _outline_tile(
    width: int, ink: list[int], found: Survey | None, tile: Tile, block: Array, labels: Array
) -> Array:
    return outlined(as_array(block, "image"), labels[..., 0], len(tile.core), width, ink, found)[tile.core]
