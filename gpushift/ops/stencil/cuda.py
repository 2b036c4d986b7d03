import math
from functools import lru_cache
from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Kernel, blocks_for, c_type
from gpushift.backend.libraries import Array
from gpushift.ops.borders import MODES
from gpushift.ops.stencil.portable import LONGEST_REACH, Stencil

_THREADS = 256
_SHARED_BYTES = 48 * 1024  # Several blocks to a multiprocessor, on any card.
_MOST_CHANNELS = 4
_DEEPEST_BLOCK = 64


def apply_stencil(planes: Array, stencil: Stencil) -> Array:
    grid, block, shared, job = _launch(tuple(planes.shape), stencil)
    out = empty(planes.shape, getattr(namespace(planes), stencil.result), planes)
    work = "float" if stencil.work == "float32" else "double"
    kernel = Kernel("stencil.cu", "apply_stencil", c_type(planes), c_type(out), work, LONGEST_REACH)
    kernel(grid, block, contiguous(planes), out, job, shared=shared)
    return out


@lru_cache(maxsize=64)
def _launch(shape: tuple[int, ...], stencil: Stencil) -> tuple[int, tuple[int, int, int], int, Any]:
    """The grid, block, shared bytes and `Job` struct."""
    outer, height, width, inner = shape
    above, beside, itemsize = len(stencil.down) - 1, len(stencil.across) - 1, np.dtype(stencil.work).itemsize
    channels = min(inner, _MOST_CHANNELS)
    across = min(width + 2 * beside, (_THREADS if itemsize == 4 else _THREADS // 2) // max(channels, 2))
    down = min(_THREADS // (across * channels), height, _DEEPEST_BLOCK)
    row_bytes = across * channels * itemsize
    rows = min(height, _SHARED_BYTES // row_bytes // 2 - above)
    tiles = blocks_for(inner, channels), blocks_for(width, across - 2 * beside), blocks_for(height, rows)

    fields: list[tuple[str, Any]] = [(name, "i8") for name in ("height", "width", "inner")]
    fields += [(name, "i4") for name in ("slices", "strips", "bands", "rows", "above", "beside", "mode")]
    fields += [("scale", stencil.work), ("taps", (stencil.work, (2, LONGEST_REACH + 1)))]
    taps = [np.pad(each, (0, LONGEST_REACH + 1 - len(each))) for each in (stencil.down, stencil.across)]
    values = (*shape[1:], *tiles, rows, above, beside, MODES.index(stencil.mode), stencil.scale, taps)
    job = np.array(values, np.dtype(fields, align=True))
    return outer * math.prod(tiles), (channels, across, down), 2 * (rows + above) * row_bytes, job[()]
