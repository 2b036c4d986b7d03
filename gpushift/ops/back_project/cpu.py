from typing import Any

import numpy as np

from gpushift.backend.jit import as_read_only, jit
from gpushift.backend.threads import parallel

_BLOCK = 1024  # Pixels whose entries are worked out together, which vectorises, before they are looked up.


def back_project(
    pixels: np.ndarray, low: np.ndarray, scale: np.ndarray, bins: int, table: np.ndarray
) -> np.ndarray:
    out = np.empty(len(pixels), np.float32)
    planar = not pixels.flags.c_contiguous and pixels.flags.f_contiguous
    values = as_read_only(pixels.T if planar else pixels).reshape(-1)
    # A tuple's length, and whether an argument is None, are compiled in: LLVM knows the step between pixels.
    axes, plane = tuple(zip(low, scale, strict=True)), len(pixels) if planar else None
    parallel(
        lambda first, stop: _look_up(values, plane, axes, low.dtype.type(bins), table, out, first, stop),
        len(pixels),
        pixels.size / 2,
    )
    return out


@jit
def _look_up(
    values: np.ndarray,
    plane: int | None,
    axes: tuple[tuple[float, float], ...],
    bins: Any,
    table: np.ndarray,
    out: np.ndarray,
    first: int,
    stop: int,
) -> None:
    entries, channels, one = np.empty(_BLOCK, np.uint32), len(axes), np.float32(1)
    for start in range(first, stop, _BLOCK):
        count = min(_BLOCK, stop - start)
        for i in range(count):
            entry, inside = bins - bins, True  # Floats count exactly as far as tables go.
            for channel in range(channels - 1, -1, -1):
                place = (start + i) * channels + channel if plane is None else channel * plane + start + i
                level = (type(bins)(values[np.uint64(place)]) - axes[channel][0]) * axes[channel][1]
                inside &= (level >= 0) & (level <= bins)
                entry = entry * bins + np.floor(level if level < bins else bins - one)
            entries[np.uint64(i)] = np.int32(entry + one) if inside else 0
        for i in range(count):
            out[np.uint64(start + i)] = table[entries[np.uint64(i)]]
