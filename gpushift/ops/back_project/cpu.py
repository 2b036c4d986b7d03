import numpy as np

from gpushift.backend.jit import inline, jit, read_only
from gpushift.backend.threads import parallel


def back_project(
    pixels: np.ndarray, low: np.ndarray, scale: np.ndarray, bins: int, table: np.ndarray
) -> np.ndarray:
    out, values = np.empty(len(pixels), np.float32), read_only(pixels).reshape(-1)
    strides = tuple(bins**channel for channel in range(pixels.shape[1]))  # A tuple's length is compiled in.
    parallel(
        lambda first, stop: _look_up(values, low, scale, bins, strides, table, out, first, stop),
        len(pixels),
        pixels.size / 2,
    )
    return out


@inline
def _offset(level: float, bins: int, stride: int, outside: int) -> int:
    return min(int(level), bins - 1) * stride if 0 <= level <= bins else outside


@jit
def _look_up(
    values: np.ndarray,
    low: np.ndarray,
    scale: np.ndarray,
    bins: int,
    strides: tuple[int, ...],
    table: np.ndarray,
    out: np.ndarray,
    first: int,
    stop: int,
) -> None:
    channels, outside = len(strides), len(table) - 1
    offsets = np.empty((channels, 256), np.int64)
    is_bytes = isinstance(values[0], np.uint8)
    for channel in range(channels):
        for byte in range(256):
            level = (np.float32(byte) - low[channel]) * scale[channel]
            offsets[channel, byte] = _offset(level, bins, strides[channel], outside)
    for pixel in range(first, stop):
        index = 0
        for channel in range(channels):
            value = values[np.uint64(pixel * channels + channel)]
            if is_bytes:
                index += offsets[channel, np.uint8(value)]
            else:
                index += _offset((value - low[channel]) * scale[channel], bins, strides[channel], outside)
        out[np.uint64(pixel)] = table[np.uint64(min(index, outside))]
