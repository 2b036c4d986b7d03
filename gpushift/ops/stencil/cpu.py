"""A tile's rows are copied into a buffer with their halo, and filtered while they are in the first cache."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpushift.backend.jit import as_read_only, borrow, inline, jit
from gpushift.backend.simd import convert, load, prefetch, splat, store
from gpushift.backend.threads import parallel
from gpushift.ops.borders import beyond_ends
from gpushift.ops.cpu_buffers import first_aligned, put, source_at
from gpushift.ops.stencil.portable import Stencil

_LANES = 64  # Enough independent sums to hide the latency of an add.
_ROW_BYTES = 2048
_TILE_BYTES = 1 << 18
_MAX_CHANNELS = 32  # With more, a tile takes some of each pixel's.
_ROWS_AHEAD = 2


def apply_stencil(planes: np.ndarray, stencil: Stencil) -> np.ndarray:
    source, out = as_read_only(planes), np.empty(planes.shape, stencil.result)
    tiles, room, cost, tables = _plan(planes.shape, stencil)

    def run(first: int, last: int) -> None:
        _tiles(source, out, np.empty(room, stencil.work), first, last, *tables)

    parallel(run, tiles, cost)
    return out


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], stencil: Stencil) -> tuple[int, int, float, tuple[Any, ...]]:
    outer, height, width, inner = shape
    above, beside, itemsize = len(stencil.down) - 1, len(stencil.across) - 1, np.dtype(stencil.work).itemsize
    channels = min(inner, _MAX_CHANNELS)
    columns = _even_share(width, max(_ROW_BYTES // (itemsize * channels), 8 * beside))
    pitch = -(-(columns + 2 * beside) * channels // 8) * 8
    rows = _even_share(height, max(_TILE_BYTES // (itemsize * pitch), 4 * above, 1))
    together = max(1, _ROW_BYTES // (itemsize * pitch))
    tiles = outer * -(-height // rows) * -(-width // columns) * -(-inner // channels)
    ends = beyond_ends(height, above, stencil.mode), beyond_ends(width, beside, stencil.mode)
    taps = np.array([stencil.scale, 1 / stencil.scale, *stencil.down, *stencil.across], stencil.work)
    sizes = np.array([rows, columns, channels, pitch, together, above, beside, "int" in stencil.result])
    cost = np.prod(shape) * (6 + above + beside) * itemsize / 64
    return tiles, (together + rows + 2 * above) * pitch + 3 * _LANES, cost, (sizes, taps, *ends)


def _even_share(length: int, most: int) -> int:
    return -(-length // -(-length // most))


@jit
def _tiles(
    source: np.ndarray,
    out: np.ndarray,
    buffer: np.ndarray,
    first: int,
    last: int,
    sizes: np.ndarray,
    taps: np.ndarray,
    row_ends: np.ndarray,
    column_ends: np.ndarray,
) -> None:
    source, out, buffer, taps, row_ends, column_ends = borrow(
        (source, out, buffer, taps, row_ends, column_ends)
    )
    _, height, width, inner = source.shape
    rows, columns, channels, pitch, together, above, beside, rounds = sizes
    # The buffer holds the sums of the few rows that are filtered together, and then the tile.
    sums = first_aligned(buffer)
    tile = sums + together * pitch + _LANES
    for job in range(first, last):
        rest, channel = divmod(job, -(-inner // channels))
        rest, left = divmod(rest, -(-width // columns))
        plane, top = divmod(rest, -(-height // rows))
        channel, left, top = channel * channels, left * columns, top * rows
        right, bottom = min(left + columns, width), min(top + rows, height)
        depth, loaded = min(channels, inner - channel), top - above
        for upper in range(top, bottom, together):
            lower = min(upper + together, bottom)
            x = left - beside
            while x < right + beside:
                column = source_at(x, width, column_ends)
                # Whole pixels inside the image lie end to end, and are copied in one run.
                run = min(right + beside, width) - x if depth == inner and column == x >= 0 else 1
                for y in range(loaded, lower + above):
                    row = source_at(y, height, row_ends)
                    index = ((plane * height + row) * width + column) * inner + channel
                    place = tile + (y - top + above) * pitch + (x - left + beside) * channels
                    if min(row, column) < 0:
                        for k in range(run * depth):
                            buffer[place + k] = 0
                    else:
                        _copy(source, index, buffer, place, run * depth, taps[0], False, source, index)
                x += run
            loaded, count = lower + above, (lower - upper) * pitch
            _weigh(buffer, tile + (upper - top) * pitch, sums, count, pitch, taps, 2, above)
            _weigh(buffer, sums, sums, count - 2 * beside * channels, channels, taps, 3 + above, beside)
            run = right - left if depth == inner else 1
            for y in range(upper, lower):
                for x in range(left, right, run):
                    index = ((plane * height + y) * width + x) * inner + channel
                    place = sums + (y - upper) * pitch + (x - left) * channels
                    _copy(buffer, place, out, index, run * depth, taps[1], rounds > 0, out, index)


@inline
def _copy(
    source: np.ndarray,
    index: int,
    target: np.ndarray,
    place: int,
    count: int,
    scale: Any,
    rounds: bool,
    image: np.ndarray,
    in_image: int,
) -> None:
    """`image` is whichever of the two is not the buffer. Its later rows arrive while this one is filtered."""
    like, ahead = splat(scale, 1), in_image + _ROWS_AHEAD * image.shape[2] * image.shape[3]
    if count < 16:
        for k in range(count):
            put(target, place + k, convert(load(source, index + k, 1), like) * scale, rounds)
        return
    for block in range(0, count, 16):
        k = min(block, count - 16)
        prefetch(image, ahead + k)
        put(target, place + k, convert(load(source, index + k, 16), like) * scale, rounds)


@inline
def _weigh(
    buffer: np.ndarray,
    start: int,
    target: int,
    count: int,
    stride: int,
    taps: np.ndarray,
    tap: int,
    reach: int,
) -> None:
    """An output goes where its window begins, which no later output reads, so `target` may be `start`."""
    for place in range(0, count, _LANES):
        before = after = start + place + reach * stride
        total = load(buffer, before, _LANES) * taps[tap]
        for step in range(1, reach + 1):
            before, after = before - stride, after + stride
            total += (load(buffer, before, _LANES) + load(buffer, after, _LANES)) * taps[
                np.uint64(tap + step)
            ]
        store(buffer, target + place, total)
