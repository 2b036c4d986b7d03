"""The tracker on CUDA: one block takes a target through the whole frame."""

from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, empty, namespace
from gpushift.backend.launcher import Kernel, c_type
from gpushift.backend.libraries import Array
from gpushift.ops.track.recipe import State, Tables, Tuning, packed

_THREADS = 320
_SHARED_BYTES = 64 * 1024  # Holds `Shared` in kernels/track_patches.cuh, and fits every card.


def start(pixels: Array, state: State, tables: Tables, tuning: Tuning) -> State:
    _launch("start_targets", pixels, state, tables, tuning)
    return state


def advance(pixels: Array, state: State, tables: Tables, tuning: Tuning) -> tuple[State, Array, Array, Array]:
    xp, count = namespace(pixels), state.motion.shape[0]
    boxes, scores = empty((count, 4), xp.float32, pixels), empty((count,), xp.float32, pixels)
    lost, before = empty((count,), xp.bool, pixels), xp.asarray(state.motion, copy=True)
    _launch("advance_targets", pixels, state, tables, tuning, before, boxes, scores, lost)
    return state, boxes, scores, lost


def _launch(name: str, pixels: Array, state: State, tables: Tables, tuning: Tuning, *more: Any) -> None:
    if dtype_name(pixels) == "float64":  # Reading doubles would spill registers.
        pixels = cast(pixels, state.motion.dtype)
    arguments = (
        contiguous(pixels),
        *map(np.int32, pixels.shape),
        *state,
        *tables,
        packed(tuning, np.float32),
        *more,
    )
    Kernel("track.cu", name, c_type(pixels))(
        state.motion.shape[0], _THREADS, *arguments, shared=_SHARED_BYTES
    )
