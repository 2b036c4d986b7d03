"""Each image of a batch by itself, and the statistics of the whole of it."""

import math
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    contiguous,
    move_like,
    namespace,
    to_host,
    working_float,
)
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.distributed.arguments import channels_last, plain_meta
from gpushift.distributed.blocks import fold, map_blocks
from gpushift.distributed.tiles import Tile, Tiling
from gpushift.segmentation.planes import from_planes, present_pixels, read_image, to_planes
from gpushift.segmentation.speckle import PASSES, Impulses, despeckled
from gpushift.segmentation.survey import Survey, sample_pixels, survey


def layout_of(array: Array) -> Layout:
    """Every axis is space but the last."""
    return Layout(tuple(array.shape), tuple(range(array.ndim - 1)), array.ndim - 1)


class Scene(NamedTuple):
    """Both arrays are (*spatial, channels)."""

    image: da.Array
    mask: da.Array | None

    @property
    def layout(self) -> Layout:
        return layout_of(self.image)

    def survey(self) -> Delayed:
        """The survey that the image would have in memory, and how many pixels are present."""
        tiling, shape = Tiling.of(self.image, self.layout), self.layout.spatial_shape
        places = np.stack(np.unravel_index(sample_pixels(shape), shape))
        picks = []
        for tile in tiling.tiles:
            local = places - np.array(tile.origin)[:, None]
            sides = np.array([part.stop for part in tile.core])
            slots = np.flatnonzero(((local >= 0) & (local < sides[:, None])).all(axis=0))
            picks.append((slots, np.ravel_multi_index(local[:, slots], sides)))
        parts = map_blocks(_survey_tile, tiling.blocks(self.image), tiling.blocks(self.mask), each=picks)
        return fold(parts, partial(_whole_survey, shape), parts.npartitions)

    def despeckled(self, impulses: Impulses) -> "Scene":
        tiling = Tiling.of(self.image, self.layout, [PASSES] * len(self.layout.spatial_axes))
        blocks, meta = map(tiling.blocks, self), plain_meta(self.image, working_float(plain_meta(self.image)))
        clean = partial(_despeckle_tile, impulses)
        return Scene(
            map_blocks(clean, *blocks, each=tiling.tiles, chunks=tiling.chunks, meta=meta), self.mask
        )


def scenes_of(image: da.Array, mask: da.Array | None, layout: Layout) -> list[Scene]:
    image, mask = channels_last(image, layout), None if mask is None else channels_last(mask, layout)
    batch = np.ndindex(layout.pixel_shape[: -len(layout.spatial_axes)])
    return [Scene(image[index], None if mask is None else mask[index]) for index in batch]


def tile_planes(block: Array, mask: Array | None) -> tuple[Array, Array | None]:
    """A scene's block as (channels, z, y, x), and where it is present, or None for everywhere."""
    array, layout, valid = read_image(block, mask, block.ndim - 1, -1)
    planes = contiguous(to_planes(as_numpy_view(array), layout)[0, ...])
    present = present_pixels(planes, None if valid is None else valid[0, ...])
    return planes, None if present is None or namespace(planes).all(present) else present  # synchronize


def _despeckle_tile(impulses: Impulses, tile: Tile, block: Array, mask: Array | None) -> Array:
    """In floats, so that NaN can carry a masked block's mask."""
    planes, present = tile_planes(block, mask)
    cleaned = cast(despeckled(planes, present, impulses), working_float(planes))
    cleaned = cleaned if present is None else namespace(planes).where(present, cleaned, math.nan)
    return from_planes(cleaned[None, ...], layout_of(block))[tile.core]


class _TileSurvey(NamedTuple):
    pixels: int
    low: np.ndarray
    high: np.ndarray
    slots: np.ndarray  # The places in the sample that the tile holds and that are present,
    values: np.ndarray  # and their (channels, n) values.


def _survey_tile(
    picks: tuple[np.ndarray, np.ndarray], block: Array, mask: Array | None
) -> _TileSurvey | None:
    planes, present = tile_planes(
        *(part if part is None else part.reshape(-1, part.shape[-1]) for part in (block, mask))
    )
    xp, slots, index = namespace(planes), picks[0], move_like(picks[1], planes)
    flat = xp.reshape(planes, (planes.shape[0], -1))
    pixels = flat.shape[1] if present is None else int(xp.count_nonzero(present))  # synchronize
    if not pixels:
        return None
    values = to_host(xp.take(flat, index, axis=1))  # synchronize
    kept = slice(None) if present is None else to_host(xp.take(xp.reshape(present, (-1,)), index))
    own = survey(planes, present)
    return _TileSurvey(pixels, own.low, own.high, slots[kept], values[:, kept])


def _whole_survey(shape: tuple[int, ...], parts: list[_TileSurvey | None]) -> tuple[Survey | None, int]:
    if not any(parts):
        return None, 0
    pixels, low, high, slots, values = zip(*filter(None, parts), strict=True)
    sample = np.full((len(low[0]), len(sample_pixels(shape))), np.nan)
    sample[:, np.concatenate(slots)] = np.concatenate(values, axis=1)
    return Survey.of(shape, sample, np.min(low, axis=0), np.max(high, axis=0)), sum(pixels)
