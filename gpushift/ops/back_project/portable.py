import numpy as np

from gpushift.backend.arrays import arange, cast, dtype_name, empty, gather, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array

_PIXELS_PER_CHUNK = 1 << 17  # The temporaries fit a CPU's cache.


def back_project(pixels: Array, low: Array, scale: Array, bins: int, table: Array) -> Array:
    """Look up (n, channels) pixels in a float32 table. `low` and `scale` have a value a channel.

    A value's bin is (value - low) * scale, from 0 to `bins` inclusive. The table's first entry is for pixels
    with a value outside that range, or NaN. The bins follow, with the first channel's changing fastest.
    """
    xp, (count, channels) = namespace(pixels), pixels.shape

    def find_entries(values: Array, channel: int) -> Array:
        with np.errstate(all="ignore"):
            levels = (cast(values, low.dtype) - low[channel]) * scale[channel]
            inside = cast(xp.clip(levels, None, bins - 1.0), xp.int32) * bins**channel
        return xp.where((levels >= 0) & (levels <= bins), inside, -(bins**channels))

    is_uint8, out = dtype_name(pixels) == "uint8", empty((count,), xp.float32, pixels)
    by_byte = [find_entries(arange(256, pixels), channel) for channel in range(channels) if is_uint8]
    for rows in iter_slices(count, chunk_size(_PIXELS_PER_CHUNK, pixels)):
        index: Array = 1
        for channel in range(channels):
            values = pixels[rows, channel]
            index += (
                gather(by_byte[channel], cast(values, xp.int32))
                if is_uint8
                else find_entries(values, channel)
            )
        out[rows] = gather(table, xp.clip(index, 0, None))
    return out
