"""A tile's fragments, and the graph of all the tiles' fragments, joined across the seams."""

from typing import Any, NamedTuple

import numpy as np

from gpushift.backend.arrays import arange, cast, contiguous, namespace, to_host, zeros
from gpushift.backend.libraries import Array
from gpushift.distributed.scenes import tile_planes
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.ops.components import NO_LINK, component_roots
from gpushift.ops.region_sums import border_ends, border_key, border_sums
from gpushift.segmentation.coding import encode
from gpushift.segmentation.cues import Plan, pixel_cues
from gpushift.segmentation.fragments import Graph, fragment_graph, in_order, label_fragments
from gpushift.segmentation.planes import as_volume


class Piece(NamedTuple):
    """What the merge needs of a tile, on the host."""

    graph: Graph
    firsts: np.ndarray  # The flat index in the image of each fragment's first pixel.
    faces: list[np.ndarray]  # For each axis, the labels, relief and link weights at its two ends: (3, 2, n).


def tile_fragments(
    plan: Plan, shape: tuple[int, ...], tile: Tile, block: Array, mask: Array | None
) -> tuple[Array, Piece]:
    """The tile's fragments, numbered from 1 with 0 for none in the narrowest type, and their graph."""
    planes, present = tile_planes(block, mask)
    xp, origin, core = namespace(planes), as_volume(tile.origin, 0), as_volume(tile.core, slice(None))
    cues = pixel_cues(contiguous(encode(planes, present, plan.coding)), present, plan, origin)
    roots = component_roots(cues.weights, plan.joining._replace(origin=origin))
    own = zeros(tuple(roots.shape), xp.bool, roots)
    own[core] = True if present is None else present[core]
    labels, count = label_fragments(roots, own)

    is_first = own & (roots == xp.reshape(arange(labels.size, labels), roots.shape))
    places = np.unravel_index(to_host(xp.nonzero(xp.reshape(is_first, (-1,)))[0]), roots.shape)  # synchronize
    firsts = np.ravel_multi_index(np.add(places, np.array(origin)[:, None]), as_volume(shape, 1))
    faces = []
    for axis in range(-plan.axes, 0):
        maps = [xp.moveaxis(part[core], axis, 0) for part in (labels, cues.relief, cues.weights[axis, ...])]
        ends = [cast(part[end, ...], xp.int32) for part in maps for end in (0, -1)]
        faces.append(to_host(xp.stack(ends)).reshape(3, 2, -1))  # synchronize
    kept = cast(labels[core] + 1, getattr(xp, np.min_scalar_type(count).name))
    piece = Piece(fragment_graph(labels, count, cues), firsts, faces)
    return xp.reshape(kept, kept.shape[-plan.axes :]), piece


def joined_graph(pieces: list[Piece], tiling: Tiling) -> tuple[Graph, list[np.ndarray]]:
    """The graph that the whole image has in memory, and there the number of each tile's fragments.

    Each tile's numbers begin with -1, for no fragment.
    """
    order = np.argsort(np.concatenate([piece.firsts for piece in pieces]), kind="stable")
    count, rank = len(order), np.empty_like(order)
    rank[order] = np.arange(count)
    ends = np.cumsum([len(piece.firsts) for piece in pieces])
    numbers = [np.r_[-1, own] for own in np.split(rank, ends[:-1])]

    borders = np.concatenate(
        [*(piece.graph.borders for piece in pieces), *_seams(pieces, numbers, tiling, count)]
    )
    start = 0
    for piece, own in zip(pieces, numbers, strict=True):
        # Within a tile the order is the image's, so the lower fragment of a border stays the lower.
        low, high = border_ends(piece.graph.borders[:, 0])
        borders[start : start + len(low), 0] = border_key(own[low + 1], own[high + 1])
        start += len(low)
    sums = np.concatenate([piece.graph.sums for piece in pieces], axis=1)
    return Graph(sums.take(order, axis=1), in_order(borders)), numbers


def _seams(pieces: list[Piece], numbers: list[np.ndarray], tiling: Tiling, count: int) -> list[np.ndarray]:
    """The borders between tiles, from an image two pixels wide whose rows are the links across seams."""
    grid = np.arange(len(pieces)).reshape([len(sizes) for sizes in tiling.pixel_chunks])

    def face(tile: Any, axis: int, end: int) -> np.ndarray:
        labels, *cues = pieces[tile].faces[axis][:, end]
        return np.stack([numbers[tile][labels + 1], *cues], dtype=np.int32)

    links = [
        np.stack([face(near, axis, 1), face(far, axis, 0)], axis=-1)
        for axis in range(grid.ndim)
        for near, far in zip(np.delete(grid, -1, axis).flat, np.delete(grid, 0, axis).flat, strict=True)
    ]
    if not links:
        return []
    labels, relief, weights = np.concatenate(links, axis=1)[:, None]
    weights[..., 1] = NO_LINK
    return [border_sums(labels, relief, weights[None].astype(np.int16), count)]
