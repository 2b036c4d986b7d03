"""Sizes the tiles of kernels/stencil.cu."""

from functools import cache, lru_cache

import numpy as np

from gpushift.backend.arrays import contiguous, empty, namespace
from gpushift.backend.declarations import C_TYPES, Struct
from gpushift.backend.launcher import Launch, Module, c_type, ceil_div
from gpushift.backend.libraries import Array
from gpushift.ops.borders import BORDER_ENUM, MODES
from gpushift.ops.stencil.portable import MAX_REACH, Stencil

_THREADS = 256
_ROWS = 16  # That a thread holds. More would leave fewer blocks on a multiprocessor.
_MAX_CHANNELS = 4
_MAX_SIDE = 2**29  # The kernel counts rows, and bytes in a row, in 32 bits.


def apply_stencil(planes: Array, stencil: Stencil) -> Array:
    launch = _plan(tuple(planes.shape), c_type(planes), stencil)
    if launch is None:
        return NotImplemented
    out = empty(planes.shape, getattr(namespace(planes), stencil.result), planes)
    launch.kernel(launch.grid, launch.block, contiguous(planes), out, launch.params, shared=launch.shared)
    return out


@cache
def _declare(work: str) -> tuple[Module, Struct]:
    sizes = dict.fromkeys(("height", "width", "inner", "slices", "strips", "bands", "mode"), "i4")
    taps = f"({MAX_REACH + 1},){work}"
    params = Struct("StencilParams", **sizes, scale_in=work, scale_out=work, down=taps, across=taps)
    return Module("stencil.cu", BORDER_ENUM, params, THREADS=_THREADS), params


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], element: str, stencil: Stencil) -> Launch | None:
    outer, height, width, inner = shape
    if max(height, width * inner) >= _MAX_SIDE:
        return None
    above, beside = len(stencil.down) - 1, len(stencil.across) - 1
    channels, rows = min(inner, _MAX_CHANNELS), _ROWS if height > 1 else 1
    strips = ceil_div(width, _THREADS // channels - 2 * beside)
    slices, bands = ceil_div(inner, channels), ceil_div(height, rows)
    down, across = (np.pad(taps, (0, MAX_REACH + 1 - len(taps))) for taps in (stencil.down, stencil.across))
    module, params = _declare(stencil.work)
    return Launch(
        module.kernel("apply_stencil", element, C_TYPES[stencil.result], above, beside, channels, rows),
        outer * slices * strips * bands,
        (channels, ceil_div(width, strips) + 2 * beside),
        0,
        params(
            height=height,
            width=width,
            inner=inner,
            slices=slices,
            strips=strips,
            bands=bands,
            mode=MODES.index(stencil.mode),
            scale_in=stencil.scale,
            scale_out=1 / stencil.scale,
            down=down,
            across=across,
        ),
    )
