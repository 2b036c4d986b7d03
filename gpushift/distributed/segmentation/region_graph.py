"""A tile's fragments, and the graph of all the tiles' fragments, stitched across the seams."""

from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, contiguous, move_like, namespace, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.distributed.segmentation.blocks import narrow_labels, read_block
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.ops.components import NO_LINK
from gpushift.ops.region_sums import KEY, pack_keys, sum_borders, unpack_keys
from gpushift.segmentation.params import SegmentParams
from gpushift.segmentation.planes import pad_to_zyx
from gpushift.segmentation.quantize import quantize
from gpushift.segmentation.region_graph import RegionGraph, find_fragments, sort_borders


class TileGraph(NamedTuple):
    """What the merge needs of a tile, on the host."""

    graph: RegionGraph
    first_pixels: np.ndarray  # The flat index in the image of each fragment's first pixel.
    faces: list[np.ndarray]  # For each axis, the labels, edge strengths and weights at both ends: (3, 2, n).


def find_tile_fragments(
    params: SegmentParams,
    shape: tuple[int, ...],
    tile: Tile,
    block: Array,
    mask: Array | None,
    markers: Array | None,
) -> tuple[Array, TileGraph]:
    """The tile's fragments as `narrow_labels` gives them, and their graph."""
    planes, present = read_block(block, mask)
    xp, origin, core = namespace(planes), pad_to_zyx(tile.origin, 0), pad_to_zyx(tile.core, slice(None))
    kept = zeros(tuple(planes.shape[1:]), xp.bool, planes)
    kept[core] = True if present is None else present[core]
    quantized = contiguous(quantize(planes, present, params.quantizer))
    markers = None if markers is None else xp.reshape(move_like(markers, kept), tuple(kept.shape))
    features, labels, first, graph = find_fragments(quantized, present, params, origin, kept, markers)

    local = np.unravel_index(to_host(first), labels.shape)  # synchronize
    first_pixels = np.ravel_multi_index(np.add(local, np.array(origin)[:, None]), pad_to_zyx(shape, 1))
    faces = []
    for axis in range(-params.axes, 0):
        maps = labels, features.edge_strength, features.weights[axis, ...]
        ends = [cast(xp.moveaxis(m[core], axis, 0)[end, ...], xp.int32) for m in maps for end in (0, -1)]
        faces.append(to_host(xp.stack(ends)).reshape(3, 2, -1))  # synchronize
    return narrow_labels(labels[core], len(first_pixels), params.axes), TileGraph(graph, first_pixels, faces)


def stitch_graphs(tiles: list[TileGraph], tiling: Tiling) -> tuple[RegionGraph, list[np.ndarray]]:
    """The graph that the whole image has in memory, and for each tile its fragments' indices in that.

    Each tile's indices begin with -1, for no fragment.
    """
    order = np.argsort(np.concatenate([tile.first_pixels for tile in tiles]), kind="stable")
    count, rank = len(order), np.empty_like(order)
    rank[order] = np.arange(count)
    ends = np.cumsum([len(tile.first_pixels) for tile in tiles])
    indices = [np.r_[-1, own] for own in np.split(rank, ends[:-1])]

    seams = _sum_seams(tiles, indices, tiling, count)
    borders, start = np.concatenate([*(tile.graph.borders for tile in tiles), *seams]), 0
    for tile, own in zip(tiles, indices, strict=True):
        # Within a tile the order is the image's, so the lower fragment of a border stays the lower.
        low, high = unpack_keys(tile.graph.borders[:, KEY])
        borders[start : start + len(low), KEY] = pack_keys(own[low + 1], own[high + 1])
        start += len(low)
    sums = np.concatenate([tile.graph.sums for tile in tiles], axis=1)
    marked = [tile.graph.markers for tile in tiles if tile.graph.markers is not None]
    markers = np.concatenate(marked)[order] if marked else None
    return RegionGraph(sums.take(order, axis=1), sort_borders(borders), markers), indices


def _sum_seams(
    tiles: list[TileGraph], indices: list[np.ndarray], tiling: Tiling, count: int
) -> list[np.ndarray]:
    """The borders between tiles, from an image two pixels wide whose rows are the links across seams."""
    grid = np.arange(len(tiles)).reshape([len(sizes) for sizes in tiling.pixel_chunks])

    def read_face(tile: np.integer, axis: int, end: int) -> np.ndarray:
        labels, edge_strength, weights = tiles[tile].faces[axis][:, end]
        return np.stack([indices[tile][labels + 1], edge_strength, weights], dtype=np.int32)

    links = [
        np.stack([read_face(near, axis, 1), read_face(far, axis, 0)], axis=-1)
        for axis in range(grid.ndim)
        for near, far in zip(np.delete(grid, -1, axis).flat, np.delete(grid, 0, axis).flat, strict=True)
    ]
    if not links:
        return []
    labels, edge_strength, weights = np.concatenate(links, axis=1)[:, None]
    weights[..., 1] = NO_LINK
    return [sum_borders(labels, edge_strength, weights[None].astype(np.int16), count)]
