"""A separable filter in Numba. A tile's rows are copied with their halo, and filtered while in L1 cache."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpushift.backend.jit import CACHE_LINE_BYTES, as_read_only, borrow, inline, jit
from gpushift.backend.simd import HAS_HALF, convert, load, prefetch, splat, store
from gpushift.backend.threads import parallel
from gpushift.ops.borders import tabulate_border
from gpushift.ops.cpu_buffers import find_aligned_start, look_up_source, store_converted, view_for_vectors
from gpushift.ops.stencil.portable import Stencil

_LANES = 64  # Enough independent sums to hide the latency of an add.
_COPY_LANES = 16
_ROW_BYTES = 2048  # The rows of one window then fit in the L1 cache,
_TILE_BYTES = 1 << 18  # and a tile in the L2 cache.
_MIN_COLUMNS_PER_TAP, _MIN_ROWS_PER_TAP = 8, 4  # They bound the fraction of a tile that is halo.
_MAX_TILE_CHANNELS = 32  # More are split among tiles.
_PREFETCH_ROWS = 2


def apply_stencil(planes: np.ndarray, stencil: Stencil) -> np.ndarray:
    if stencil.result == "float16" and not HAS_HALF:
        return NotImplemented
    out = np.empty(planes.shape, stencil.result)
    source, target = view_for_vectors(as_read_only(planes)), view_for_vectors(out)
    tiles, capacity, nanoseconds, tables = _plan_tiles(planes.shape, stencil)

    def run(first: int, last: int) -> None:
        _filter_tiles(source, target, np.empty(capacity, stencil.work), first, last, *tables)

    parallel(run, tiles, nanoseconds)
    return out


@lru_cache(maxsize=64)
def _plan_tiles(shape: tuple[int, ...], stencil: Stencil) -> tuple[int, int, float, tuple[Any, ...]]:
    """The number of tiles, the length of a thread's buffer, the rough cost, and the kernel's tables."""
    outer, height, width, inner = shape
    above, beside, itemsize = len(stencil.down) - 1, len(stencil.across) - 1, np.dtype(stencil.work).itemsize
    channels = min(inner, _MAX_TILE_CHANNELS)
    columns = _split_evenly(width, max(_ROW_BYTES // (itemsize * channels), _MIN_COLUMNS_PER_TAP * beside))
    pitch = -(-(columns + 2 * beside) * channels // _COPY_LANES) * _COPY_LANES
    rows = _split_evenly(height, max(_TILE_BYTES // (itemsize * pitch), _MIN_ROWS_PER_TAP * above, 1))
    step_rows = max(1, _ROW_BYTES // (itemsize * pitch))
    tiles = outer * -(-height // rows) * -(-width // columns) * -(-inner // channels)
    borders = tabulate_border(height, above, stencil.mode), tabulate_border(width, beside, stencil.mode)
    taps = np.array([stencil.scale, 1 / stencil.scale, *stencil.down, *stencil.across], stencil.work)
    sizes = np.array([rows, columns, channels, pitch, step_rows, above, beside, "int" in stencil.result])
    nanoseconds = np.prod(shape) * (6 + above + beside) * itemsize / 64  # Fitted to timings.
    return tiles, (step_rows + rows + 2 * above) * pitch + 3 * _LANES, nanoseconds, (sizes, taps, *borders)


def _split_evenly(length: int, limit: int) -> int:
    """The size of the fewest equal parts of at most `limit`."""
    return -(-length // -(-length // limit))


@jit
def _filter_tiles(
    source: np.ndarray,
    out: np.ndarray,
    buffer: np.ndarray,
    first: int,
    last: int,
    sizes: np.ndarray,
    taps: np.ndarray,
    row_border: np.ndarray,
    column_border: np.ndarray,
) -> None:
    """`taps` holds the scale, its inverse, the taps down and the taps across."""
    source, out, buffer, taps, row_border, column_border = borrow(
        (source, out, buffer, taps, row_border, column_border)
    )
    _, height, width, inner = source.shape
    rows, columns, channels, pitch, step_rows, above, beside, rounds = sizes
    # The buffer holds the output rows of one step, and then the tile.
    sums = find_aligned_start(buffer)
    tile = sums + step_rows * pitch + _LANES
    for job in range(first, last):
        rest, channel = divmod(job, -(-inner // channels))
        rest, left = divmod(rest, -(-width // columns))
        plane, top = divmod(rest, -(-height // rows))
        channel, left, top = channel * channels, left * columns, top * rows
        right, bottom = min(left + columns, width), min(top + rows, height)
        depth, loaded = min(channels, inner - channel), top - above
        row_values = (right - left) * inner * (depth == inner)  # That lie end to end in `out`.
        for upper in range(top, bottom, step_rows):
            lower = min(upper + step_rows, bottom)
            x = left - beside
            while x < right + beside:
                column = look_up_source(x, width, column_border)
                # Whole pixels inside the image lie end to end, and are copied in one run.
                run = min(right + beside, width) - x if depth == inner and column == x >= 0 else 1
                for y in range(loaded, lower + above):
                    row = look_up_source(y, height, row_border)
                    index = ((plane * height + row) * width + column) * inner + channel
                    offset = tile + (y - top + above) * pitch + (x - left + beside) * channels
                    if min(row, column) < 0:
                        for k in range(run * depth):
                            buffer[offset + k] = 0
                    else:
                        _copy(source, index, buffer, offset, run * depth, taps[0], False, source, index)
                x += run
            loaded, count = lower + above, (lower - upper) * pitch
            _correlate(buffer, tile + (upper - top) * pitch, sums, count, pitch, taps, 2, above)
            if row_values >= _LANES:  # Filter straight into `out`.
                for y in range(upper, lower):
                    index, offset = ((plane * height + y) * width + left) * inner, sums + (y - upper) * pitch
                    for block in range(0, row_values, _LANES):
                        k = min(block, row_values - _LANES)
                        _prefetch_below(out, index + k)
                        total = _apply_taps(buffer, offset + k, channels, taps, 3 + above, beside)
                        store_converted(out, index + k, total * taps[1], rounds > 0)
                continue
            _correlate(buffer, sums, sums, count - 2 * beside * channels, channels, taps, 3 + above, beside)
            run = right - left if depth == inner else 1
            for y in range(upper, lower):
                for x in range(left, right, run):
                    index = ((plane * height + y) * width + x) * inner + channel
                    offset = sums + (y - upper) * pitch + (x - left) * channels
                    _copy(buffer, offset, out, index, run * depth, taps[1], rounds > 0, out, index)


@inline
def _copy(
    source: np.ndarray,
    index: int,
    target: np.ndarray,
    offset: int,
    count: int,
    scale: Any,
    rounds: bool,
    image: np.ndarray,
    image_index: int,
) -> None:
    """Copy, convert and scale. `image` is `source` or `target`, whose rows below are prefetched."""
    like, ahead = splat(scale, 1), image_index + _PREFETCH_ROWS * image.shape[2] * image.shape[3]
    if count < _COPY_LANES:
        for k in range(count):
            store_converted(target, offset + k, convert(load(source, index + k, 1), like) * scale, rounds)
        return
    for block in range(0, count, _COPY_LANES):
        k = min(block, count - _COPY_LANES)
        prefetch(image, ahead + k)
        store_converted(
            target, offset + k, convert(load(source, index + k, _COPY_LANES), like) * scale, rounds
        )


@inline
def _correlate(
    buffer: np.ndarray,
    start: int,
    target: int,
    count: int,
    stride: int,
    taps: np.ndarray,
    tap: int,
    reach: int,
) -> None:
    """Filter along `stride` with the symmetric taps from `taps[tap]` on.

    An output goes where its window begins, which no later output reads, so `target` may be `start`.
    """
    for offset in range(0, count, _LANES):
        store(buffer, target + offset, _apply_taps(buffer, start + offset, stride, taps, tap, reach))


@inline
def _apply_taps(buffer: np.ndarray, start: int, stride: int, taps: np.ndarray, tap: int, reach: int) -> Any:
    """The outputs of the windows that begin at `start` and at the places that follow it."""
    before = after = start + reach * stride
    total = load(buffer, before, _LANES) * taps[np.uint64(tap)]
    for step in range(1, reach + 1):
        before, after = before - stride, after + stride
        pair = load(buffer, before, _LANES) + load(buffer, after, _LANES)
        total += pair * taps[np.uint64(tap + step)]
    return total


@inline
def _prefetch_below(image: np.ndarray, index: int) -> None:
    """Start loading a vector's worth of the image, some rows down."""
    ahead = index + _PREFETCH_ROWS * image.shape[2] * image.shape[3]
    for k in range(0, _LANES, CACHE_LINE_BYTES // image.itemsize):
        prefetch(image, ahead + k)
