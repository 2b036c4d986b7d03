"""Sizes the tiles of kernels/box.cu."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.declarations import C_TYPES, Struct
from gpushift.backend.launcher import WARP, Launch, Module, c_type, ceil_div, limits
from gpushift.backend.libraries import Array
from gpushift.ops.borders import BORDER_ENUM, MODES
from gpushift.ops.box.portable import Arithmetic, Box, reach

# Values that a thread holds. Odd, so that chunks start in different banks of shared memory.
_MIN_CHUNK, _MAX_CHUNK = 15, 31
# By a value's bytes and the chunk. They leave each thread the registers that it needs.
_MAX_THREADS = {(4, _MIN_CHUNK): 1024, (4, _MAX_CHUNK): 640, (8, _MIN_CHUNK): 512}
_MAX_THREADS_BY_IMAGE = 512  # Boxes from a table take registers, where a kernel's arguments take none.
_USUAL_THREADS = 256
_LANES = 8  # Neighbouring lines in a block: eight floats fill a memory sector.
_HALOS_PER_TILE = 6  # Keeps the work on halos to a sixth, where a block can hold that much.
_MAX_INNER = 2**31 - 1
NO_BOX = Box(0, 0, 0, 0)


def box_lines(
    lines: Array, boxes: tuple[Box, ...], mode: str, arithmetic: Arithmetic, overwrite: bool = False
) -> Array:
    launch = _plan(tuple(lines.shape), c_type(lines), boxes, mode, arithmetic, limits(lines).shared_bytes)
    if launch is None:
        return NotImplemented
    out = empty(lines.shape, getattr(namespace(lines), arithmetic.result), lines)
    launch.kernel(launch.grid, launch.block, contiguous(lines), out, launch.params, shared=launch.shared)
    return out


@cache
def _declare(work: str, max_threads: int) -> tuple[Module, Struct]:
    box = Struct("Box", repeats="i4", radius="i4", weight=work, edge_weight=work)
    sizes = dict.fromkeys(("inner", "strips", "tiles", "kept", "reach", "pitch", "mode"), "i4")
    params = Struct(
        "BoxParams", outer="i8", length="i8", **sizes, scale_in=work, scale_out=work, first=box, second=box
    )
    module = Module("box.cu", BORDER_ENUM, box, params, MIN_CHUNK=_MIN_CHUNK, MAX_THREADS=max_threads)
    return module, params


@lru_cache(maxsize=64)
def _plan(
    shape: tuple[int, ...],
    element: str,
    boxes: tuple[Box, ...],
    mode: str,
    arithmetic: Arithmetic,
    shared_limit: int,
) -> Launch | None:
    return plan_launch("box_lines", shape, element, [boxes], mode, arithmetic, shared_limit)


def plan_launch(
    name: str,
    shape: tuple[int, ...],
    element: str,
    batch: Sequence[tuple[Box, ...]],
    mode: str,
    arithmetic: Arithmetic,
    shared_limit: int,
) -> Launch | None:
    """The launch for one image, in tiles that suit the boxes of all. None if a halo is too long for one."""
    outer, length, inner = shape
    if inner > _MAX_INNER:
        return None
    boxes = [box for own in batch for box in own]
    halo, itemsize = 2 * max(map(reach, batch)), np.dtype(arithmetic.work).itemsize
    is_wide = itemsize == 4 and 2 * min(box.radius for box in boxes) + 1 >= _MAX_CHUNK
    chunk = _MAX_CHUNK if is_wide else _MIN_CHUNK
    max_threads = _MAX_THREADS[itemsize, chunk]
    if len(batch) > 1:
        max_threads = min(max_threads, _MAX_THREADS_BY_IMAGE)

    def longest_tile(lanes: int) -> int:
        fitting = (shared_limit // itemsize // lanes - chunk - WARP) // (chunk + 2)
        return min(max_threads // lanes, fitting) * chunk

    lanes = min(inner, _LANES)
    while longest_tile(lanes) < halo + min(halo, length):  # Fewer lanes leave room for a longer tile.
        if lanes == 1:
            return None
        lanes = (lanes + 1) // 2
    wanted = max(_USUAL_THREADS // lanes * chunk, _HALOS_PER_TILE * halo)
    tiles = ceil_div(length, min(wanted, longest_tile(lanes)) - halo)
    kept = ceil_div(length, tiles)
    chunks = ceil_div(kept + halo, chunk)
    # Where lines are short, a block takes more of them.
    lines_per_block = min(_USUAL_THREADS // chunks, WARP)
    lanes = max(lanes, min(inner, lines_per_block // _LANES * _LANES))
    planes = max(1, min(outer, lines_per_block // lanes))
    strips = ceil_div(inner, lanes)
    # Lines start in banks spread evenly, so that a warp's accesses do not collide.
    pitch = chunks * (chunk + 2) + chunk
    pitch += (ceil_div(WARP, lanes) - pitch) % WARP

    module, params = _declare(arithmetic.work, max_threads)
    variant = chunk, any(box.edge_weight for box in boxes), arithmetic.whole, inner < _LANES
    first, second = (*batch[0], NO_BOX)[:2]
    return Launch(
        module.kernel(name, element, C_TYPES[arithmetic.result], *variant),
        strips * tiles * ceil_div(outer, planes),
        (lanes, chunks, planes),
        lanes * planes * pitch * itemsize,
        params(
            outer=outer,
            length=length,
            inner=inner,
            strips=strips,
            tiles=tiles,
            kept=kept,
            reach=halo // 2,
            pitch=pitch,
            mode=MODES.index(mode),
            scale_in=arithmetic.scale_in,
            scale_out=arithmetic.scale_out,
            first=first,
            second=second,
        ),
    )
