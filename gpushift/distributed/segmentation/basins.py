"""The blobs and the basins of `segment_objects`, tile by tile."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from gpushift.backend.arrays import contiguous, to_host
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.distributed.arguments import make_meta
from gpushift.distributed.graph import collect, map_blocks
from gpushift.distributed.segmentation.blocks import describe_layout, narrow_labels, read_block
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.ops.pyramid import RING_RADIUS, halve, halve_shape, measure_blobs
from gpushift.ops.region_sums import KEY, pack_keys, unpack_keys
from gpushift.segmentation.objects.basins import BasinGraph, build_basins
from gpushift.segmentation.objects.gray import GrayParams, make_gray
from gpushift.segmentation.objects.height import HeightParams, compute_height
from gpushift.segmentation.objects.scale import Level
from gpushift.segmentation.planes import pad_to_zyx


class TileBasins(NamedTuple):
    """What the merge needs of a tile, on the host. Pixels are flat indices in the image.

    A path that climbs out of the tile ends at the first pixel beyond it, which counts as a mode until the
    tiles are stitched. That pixel is on the rim of another tile, where the path goes on.
    """

    graph: BasinGraph
    modes: np.ndarray  # Each basin's last pixel.
    rim: (
        np.ndarray
    )  # (2, n): the foreground's pixels on the tile's rim, and the last pixel of each one's basin.


def measure_tile_blobs(
    image: da.Array, mask: da.Array | None, gray: GrayParams, levels: Sequence[Level]
) -> np.ndarray:
    """`Scene.measure_blobs`. Each level is a (z, y, x) Dask array, whose tiles join as they shrink."""
    tiling = Tiling.plan(image, describe_layout(image))
    chunks, meta = pad_to_zyx(tiling.pixel_chunks, (1,)), make_meta(image, np.int16, 3)
    level_image = map_blocks(
        partial(_make_tile_gray, gray), *map(tiling.split, (image, mask)), chunks=chunks, meta=meta
    )
    passes = []
    for level in levels:
        tiling = _plan_level(
            level_image, [2 * flag for flag in level.halved], [1 + flag for flag in level.halved]
        )
        chunks = tuple(
            halve_shape(sizes, (flag,) * len(sizes))
            for sizes, flag in zip(tiling.chunks, level.halved, strict=True)
        )
        level_image = map_blocks(
            partial(_halve_tile, level.halved),
            tiling.split(level_image),
            each=tiling.tiles,
            chunks=chunks,
            meta=meta,
        )
        tiling = _plan_level(level_image, [RING_RADIUS * flag for flag in level.ring_axes], None)
        passes.append(
            collect(map_blocks(partial(_measure_tile, level), tiling.split(level_image), each=tiling.tiles))
        )
    return np.reshape([sum(parts) for parts in dask.compute(*passes)], (-1, 2, 2))


def _plan_level(image: da.Array, halo: list[int], grid: list[int] | None) -> Tiling:
    return Tiling.plan(image, Layout(image.shape, (0, 1, 2), None), halo, grid=grid)


def _make_tile_gray(gray: GrayParams, block: Array, mask: Array | None) -> Array:
    return make_gray(*read_block(block, mask), gray)


def _halve_tile(halved: tuple[bool, ...], tile: Tile, block: Array) -> Array:
    core = (
        slice(part.start >> flag, part.stop + flag >> flag)
        for part, flag in zip(tile.core, halved, strict=True)
    )
    return halve(block, halved)[tuple(core)]


def _measure_tile(level: Level, tile: Tile, block: Array) -> np.ndarray:
    return to_host(measure_blobs(block, level.ring_axes, level.margin, tile.core)).astype(
        float
    )  # synchronize


def find_tile_basins(
    gray: GrayParams,
    params: HeightParams,
    shape: tuple[int, ...],
    tile: Tile,
    block: Array,
    mask: Array | None,
) -> tuple[Array, TileBasins]:
    """The tile's basins as `narrow_labels` gives them, and their graph."""
    planes, present = read_block(block, mask)
    height, contrast = compute_height(make_gray(planes, present, gray), present, params)
    # Of the halo, only the pixels next to the core are kept.
    kept = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in tile.core)
    origin = np.add(tile.origin, [part.start for part in kept])
    inner = (
        slice(part.start - k.start, part.stop - k.start) for part, k in zip(tile.core, kept, strict=True)
    )
    core = pad_to_zyx(tuple(inner), slice(0, 1))
    labels, own_modes, graph = build_basins(contiguous(height[..., *kept]), contrast[..., *kept], core)

    def locate(local: tuple[np.ndarray, ...]) -> Any:
        return np.ravel_multi_index(np.add(local[-params.axes :], origin[:, None]), shape)

    modes = locate(np.unravel_index(to_host(own_modes), labels.shape))  # synchronize
    rim = []
    for axis in range(3 - params.axes, 3):
        for end in core[axis].start, core[axis].stop - 1:
            box = (*core[:axis], slice(end, end + 1), *core[axis + 1 :])
            face = to_host(labels[box])  # synchronize
            local = np.nonzero(face >= 0)
            rim.append(
                [
                    locate(tuple(at + part.start for at, part in zip(local, box, strict=True))),
                    modes[face[local]],
                ]
            )
    return narrow_labels(labels[core], len(modes), params.axes), TileBasins(graph, modes, np.hstack(rim))


def stitch_basins(tiles: list[TileBasins]) -> tuple[BasinGraph, list[np.ndarray]]:
    """The whole image's graph, and for each tile -1 and then its basins' indices in that."""
    pixels, first, nodes = np.unique(
        np.concatenate([tile.modes for tile in tiles]), return_index=True, return_inverse=True
    )
    rim = np.hstack([tile.rim for tile in tiles])
    rim, ends = rim[:, np.isin(rim[0], pixels)], np.arange(len(pixels))
    ends[pixels.searchsorted(rim[0])] = pixels.searchsorted(rim[1])
    while not np.array_equal(further := ends[ends], ends):
        ends = further
    modes, basins = np.unique(ends, return_inverse=True)
    basins = basins[nodes]
    indices = np.split(basins, np.cumsum([len(tile.modes) for tile in tiles])[:-1])

    peaks = np.concatenate([tile.graph.peaks for tile in tiles])[first[modes]]
    sums = [np.bincount(basins, row, len(modes)) for row in np.hstack([tile.graph.sums for tile in tiles])]
    saddles = []
    for tile, own in zip(tiles, indices, strict=True):
        low, high = np.sort(own[np.stack(unpack_keys(tile.graph.saddles[:, KEY]))], axis=0)
        saddles.append(np.stack([pack_keys(low, high), tile.graph.saddles[:, 1]], axis=1)[low != high])
    return BasinGraph(peaks, np.stack(sums), np.concatenate(saddles)), [np.r_[-1, own] for own in indices]
