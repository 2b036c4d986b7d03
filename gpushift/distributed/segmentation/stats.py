"""The `ImageStats` of a whole image, from its tiles."""

from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from gpushift.backend.arrays import move_like, namespace, to_host
from gpushift.backend.libraries import Array
from gpushift.distributed.graph import fold, map_blocks
from gpushift.distributed.segmentation.blocks import describe_layout, read_block
from gpushift.distributed.tiles import Tiling
from gpushift.segmentation.stats import ImageStats, choose_sample, measure_image


class _TileStats(NamedTuple):
    pixels: int
    low: np.ndarray
    high: np.ndarray
    slots: np.ndarray  # The indices in the image's sample of the pixels that are present in the tile,
    values: np.ndarray  # and their (channels, n) values.


def measure_tiles(image: da.Array, mask: da.Array | None) -> Delayed:
    """For (*spatial, channels) arrays: `measure_image`'s result or None, and the pixels that are present."""
    tiling, shape = Tiling.plan(image, describe_layout(image)), image.shape[:-1]
    coordinates = np.stack(np.unravel_index(choose_sample(shape), shape))
    samples = []
    for tile in tiling.tiles:
        local = coordinates - np.array(tile.origin)[:, None]
        sides = np.array([part.stop for part in tile.core])
        slots = np.flatnonzero(((local >= 0) & (local < sides[:, None])).all(axis=0))
        samples.append((slots, np.ravel_multi_index(local[:, slots], sides)))
    parts = map_blocks(_measure_tile, tiling.split(image), tiling.split(mask), each=samples)
    return fold(parts, partial(_combine_stats, shape), parts.npartitions)


def _measure_tile(
    sample: tuple[np.ndarray, np.ndarray], block: Array, mask: Array | None
) -> _TileStats | None:
    """`sample` has the tile's slots, and their flat indices in the tile."""
    planes, present = read_block(
        *(part if part is None else part.reshape(-1, part.shape[-1]) for part in (block, mask))
    )
    xp, slots, index = namespace(planes), sample[0], move_like(sample[1], planes)
    flat = xp.reshape(planes, (planes.shape[0], -1))
    pixels = flat.shape[1] if present is None else int(xp.count_nonzero(present))  # synchronize
    if not pixels:
        return None
    values = to_host(xp.take(flat, index, axis=1))  # synchronize
    kept = slice(None) if present is None else to_host(xp.take(xp.reshape(present, (-1,)), index))
    own = measure_image(planes, present)
    return _TileStats(pixels, own.low, own.high, slots[kept], values[:, kept])


def _combine_stats(shape: tuple[int, ...], parts: list[_TileStats | None]) -> tuple[ImageStats | None, int]:
    if not any(parts):
        return None, 0
    pixels, low, high, slots, values = zip(*filter(None, parts), strict=True)
    sample = np.full((len(low[0]), len(choose_sample(shape))), np.nan)
    sample[:, np.concatenate(slots)] = np.concatenate(values, axis=1)
    return ImageStats.from_sample(shape, sample, np.min(low, axis=0), np.max(high, axis=0)), sum(pixels)
