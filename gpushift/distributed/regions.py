"""What `segment` returns for a Dask array."""

from collections.abc import Sequence
from functools import cached_property, partial

import dask
import dask.array as da
import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import image_layout
from gpushift.core.values import as_array, as_integer, per_axis
from gpushift.distributed.arguments import channels_last, plain_meta
from gpushift.distributed.blocks import collect, map_blocks
from gpushift.distributed.scenes import Scene, layout_of, scenes_of
from gpushift.distributed.tiles import Tile, Tiling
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
            blocks, meta = map(tiling.blocks, (scene.image, labels)), plain_meta(scene.image)
            colors = [means[own] for own in regions]
            each.append(map_blocks(_paint_tile, *blocks, each=colors, chunks=tiling.chunks, meta=meta))
        return self._layout.unstacked(da.stack(each)).rechunk(self._image.chunks)

    def overlay(self, color: Sequence[int] = (255, 255, 0)) -> da.Array:
        ink = [as_integer(part, "color", 0, 255) for part in per_axis(color, "color", 3)]
        image, labels = channels_last(self._image, self._layout), self.labels[..., None]
        found = None if image.dtype == np.uint8 else Scene(image, labels >= 0).survey().compute()[0]
        axes, width = len(self._layout.spatial_axes), line_width(self._layout.spatial_shape)
        tiling = Tiling.of(image, image_layout(image.shape, axes, -1), [width] * axes)
        return map_blocks(
            partial(_outline_tile, width, ink, found),
            *map(tiling.blocks, (image, labels)),
            each=tiling.tiles,
            chunks=(*tiling.pixel_chunks, (3,)),
            meta=plain_meta(image, np.uint8),
        )

    @cached_property
    def _scenes(self) -> list[tuple[Scene, da.Array]]:
        """Each image of the batch, and its labels with one channel."""
        channels = self._layout.channel_axis
        labels = self.labels if channels is None else da.expand_dims(self.labels, channels)
        pairs = (scenes_of(array, None, self._layout) for array in (self._image, labels))
        return [(scene, own.image) for scene, own in zip(*pairs, strict=True)]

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


def _tile_table(tile: Tile, block: Array, labels: Array) -> Table:
    regions, rows = _compacted(labels)
    table = Segmentation(rows, [len(regions)], {}, as_array(block, "image"), layout_of(block)).table()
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
    return painted(block, _compacted(labels)[1], move_like(means, block), layout_of(block))


def _outline_tile(
    width: int, ink: list[int], found: Survey | None, tile: Tile, block: Array, labels: Array
) -> Array:
    drawn = outlined(as_array(block, "image"), labels[..., 0], len(tile.core), width, ink, found)
    return drawn[(..., *tile.core, slice(None))]
