from functools import lru_cache
from typing import Any

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.launcher import Kernel, blocks_for, c_type, limits
from gpushift.backend.libraries import Array
from gpushift.ops.borders import MODES
from gpushift.ops.box.portable import Arithmetic, Box, reach

_CHUNK = 15  # As in box.cu.
_MOST_THREADS = {"float32": 1024, "float64": 512}
_USUAL_THREADS = 256
_BANKS = 32


def box_lines(
    lines: Array, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool = False
) -> Array:
    launch = _launch(tuple(lines.shape), boxes, mode, arithmetic, limits(lines).shared_bytes)
    if launch is None:
        return NotImplemented
    grid, block, shared, job = launch
    out = empty(lines.shape, getattr(namespace(lines), arithmetic.result), lines)
    work = "float" if arithmetic.work == "float32" else "double"
    kernel = Kernel("box.cu", "box_lines", c_type(lines), c_type(out), work)
    kernel(grid, block, contiguous(lines), out, job, shared=shared)
    return out


@lru_cache(maxsize=64)
def _launch(
    shape: tuple[int, ...], boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, shared_limit: int
) -> tuple[int, tuple[int, int, int], int, Any] | None:
    """The grid, block, shared bytes and `Job` struct, or None if the halo would swamp a tile."""
    outer, length, inner = shape
    halo = 2 * reach(boxes)
    itemsize = np.dtype(arithmetic.work).itemsize

    def longest_tile(lanes: int) -> int:
        fitting = (shared_limit // itemsize // lanes - _CHUNK - _BANKS) // (_CHUNK + 2)
        return min(_MOST_THREADS[arithmetic.work] // lanes, fitting) * _CHUNK

    # Eight floats fill a memory sector. Fewer lanes leave room for a longer tile.
    lanes = min(inner, 8)
    while longest_tile(lanes) < halo + min(halo, length):
        if lanes == 1:
            return None
        lanes = (lanes + 1) // 2
    wanted = max(_USUAL_THREADS // lanes * _CHUNK, 6 * halo)
    tiles = blocks_for(length, min(wanted, longest_tile(lanes)) - halo)
    kept = blocks_for(length, tiles)
    chunks = blocks_for(kept + halo, _CHUNK)
    # Where lines are short, a block takes more of them.
    lines_a_block = min(_USUAL_THREADS // chunks, 32)
    lanes = max(lanes, min(inner, lines_a_block // 8 * 8))
    planes = max(1, min(outer, lines_a_block // lanes))
    strips = blocks_for(inner, lanes)
    # Lines start in banks spread evenly, so that a warp's accesses do not collide.
    pitch = chunks * (_CHUNK + 2) + _CHUNK
    pitch += (blocks_for(_BANKS, lanes) - pitch) % _BANKS

    box = [("repeats", "i4"), ("radius", "i4"), ("weight", "f8"), ("edge_weight", "f8")]
    fields = [(name, "i8") for name in ("outer", "length", "inner")]
    fields += [(name, "i4") for name in ("strips", "tiles", "kept", "reach", "pitch", "mode", "whole")]
    fields += [("scale_in", "f8"), ("scale_out", "f8")]
    values = (*shape, strips, tiles, kept, halo // 2, pitch, MODES.index(mode), arithmetic.whole)
    first, second = (*boxes, Box(0, 0, 0, 0))[:2]
    job = np.array(
        (*values, arithmetic.scale_in, arithmetic.scale_out, first, second),
        np.dtype([*fields, ("first", box), ("second", box)], align=True),
    )
    grid = strips * tiles * blocks_for(outer, planes)
    return grid, (lanes, chunks, planes), lanes * planes * pitch * itemsize, job[()]
