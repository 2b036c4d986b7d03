"""Cutting an image into tiles, each with the halo that makes its result exact."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da

from gpushift.core.images import Layout
from gpushift.distributed.graph import ChunkSizes

_MIN_HALOS_PER_TILE = 2  # Narrower chunks are joined, or nearly all the work would be on halos.


class Tile(NamedTuple):
    """Where a block lies. Each field has an item for each spatial axis."""

    origin: tuple[int, ...]  # Where the block starts in the image, halo included.
    core: tuple[slice, ...]  # The block without its halo.

    def crop(self, axes: Sequence[int], rank: int) -> tuple[slice, ...]:
        """The index of the core in an array that has its spatial axes at `axes`."""
        by_axis = dict(zip(axes, self.core, strict=True))
        return tuple(by_axis.get(axis, slice(None)) for axis in range(rank))


class Tiling(NamedTuple):
    """How an image is cut: `chunks` are the tiles' cores, and a halo is added on each inner side."""

    layout: Layout
    chunks: ChunkSizes
    halo: dict[int, int]  # For each spatial axis.
    wraps: bool  # Whether the image's own edges get a periodic halo too.

    @classmethod
    def plan(
        cls,
        image: da.Array,
        layout: Layout,
        halo: Sequence[int] | None = None,
        *,
        wraps: bool = False,
        grid: Sequence[int] | None = None,
    ) -> "Tiling":
        """Tiles near to the image's chunks, with every channel, whose seams are at multiples of `grid`."""
        chunks, depths = [_join_chunks(sizes, 1, 1) for sizes in image.chunks], {}
        for place, axis in enumerate(layout.spatial_axes):
            depth = halo[place] if halo else 0
            chunks[axis] = _join_chunks(
                chunks[axis], max(_MIN_HALOS_PER_TILE * depth, 1), grid[place] if grid else 1
            )
            depths[axis] = depth if len(chunks[axis]) > 1 else 0
        if layout.channel_axis is not None:
            chunks[layout.channel_axis] = (layout.channels,)
        return cls(layout, tuple(chunks), depths, wraps)

    @property
    def pixel_chunks(self) -> ChunkSizes:
        return tuple(sizes for axis, sizes in enumerate(self.chunks) if axis != self.layout.channel_axis)

    def split(self, array: da.Array | None) -> da.Array | None:
        """The image, or an array like it with other channels, as tiles with their halos.

        The image's own edges get none unless it wraps: a border mode applies at each pass, so only the
        op can apply it.
        """
        if array is None:
            return None
        channels = self.layout.channel_axis
        array = array.rechunk(tuple(-1 if axis == channels else n for axis, n in enumerate(self.chunks)))
        if not any(self.halo.values()):
            return array
        edges = {axis: "periodic" if self.wraps and depth else "none" for axis, depth in self.halo.items()}
        return da.overlap.overlap(array, self.halo, edges, allow_rechunk=False)

    @property
    def tiles(self) -> list[Tile]:
        """In the order of the blocks."""
        spans: list[list[tuple[int, slice]]] = []
        for axis, sizes in enumerate(self.chunks):
            spans.append([])
            for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False):
                before = self.halo.get(axis, 0) if start or self.wraps else 0
                spans[axis].append((start - before, slice(before, before + size)))
        return [
            Tile(*zip(*(block[axis] for axis in self.layout.spatial_axes), strict=True))
            for block in itertools.product(*spans)
        ]


def _join_chunks(sizes: tuple[int, ...], min_size: int, step: int) -> tuple[int, ...]:
    """Chunks of at min_size `min_size`, whose inner edges are multiples of `step`."""
    length, edges = sum(sizes), [0]
    for edge in itertools.accumulate(sizes[:-1]):
        edge = round(edge / step) * step
        if edges[-1] + min_size <= edge <= length - min_size:
            edges.append(edge)
    return tuple(stop - start for start, stop in itertools.pairwise([*edges, length]))
