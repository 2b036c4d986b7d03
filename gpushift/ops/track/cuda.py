"""The tracker on CUDA: one block takes a target through the whole frame."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, empty, memory_order, namespace
from gpushift.backend.declarations import Struct
from gpushift.backend.launcher import Module, c_type
from gpushift.backend.libraries import Array
from gpushift.ops.track import config
from gpushift.ops.track.config import TrackerParams, TrackerState, pack_params
from gpushift.ops.track.records import declare_records

_THREADS = 320
_SHARED_BYTES = 64 * 1024  # Fits every card.
_RESIDENT_BLOCKS = 128  # About what a card runs at once. Those that targets leave free help to scan...
_MAX_BLOCKS_PER_TARGET = 16  # ...and a scan of a 1080p frame for 24 pixels has about this many tiles.
# The channels are interleaved, or lie in planes.
_SHAPE = Struct("Shape", height="i4", width="i4", channels="i4", pixel_step="i4", channel_step="i4")
_MODULE = Module(
    "track.cu", declare_records(vars(config)), _SHAPE, THREADS=_THREADS, SHARED_BYTES=_SHARED_BYTES
)


def start(pixels: Array, state: TrackerState, tables: Array, params: TrackerParams) -> TrackerState:
    _launch("start_targets", pixels, state, tables, params)
    return state


def compare(
    pixels: Array, state: TrackerState, tables: Array, params: TrackerParams, detections: Array
) -> Array:
    found = empty((state.motion.shape[0], config.CANDIDATES, 3), detections.dtype, pixels)
    _launch(
        "compare_targets", pixels, state, tables, params, detections, np.int32(detections.shape[0]), found
    )
    return found


def advance(
    pixels: Array, state: TrackerState, tables: Array, params: TrackerParams, assigned: Array = None
) -> tuple[TrackerState, Array, Array, Array]:
    xp, count = namespace(pixels), state.motion.shape[0]
    boxes, scores = empty((count, 4), xp.float32, pixels), empty((count,), xp.float32, pixels)
    lost = empty((count,), xp.bool, pixels)
    # Blocks read each other's motion while they write their own. One alone needs no copy.
    before = xp.asarray(state.motion, copy=True) if count > 1 else state.motion
    helpers = min(max(_RESIDENT_BLOCKS // max(count, 1), 1), _MAX_BLOCKS_PER_TARGET)
    places = empty((count, config.RESIZED - config.NEAR, helpers, 4), xp.float32, pixels)
    results = boxes, scores, lost
    _launch(
        "advance_targets", pixels, state, tables, params, before, assigned, places, *results, blocks=helpers
    )
    return state, boxes, scores, lost


def _launch(
    name: str,
    pixels: Array,
    state: TrackerState,
    tables: Array,
    params: TrackerParams,
    *more: Any,
    blocks: int = 1,
) -> None:
    if dtype_name(pixels) == "float64":  # Reading doubles would spill registers.
        pixels = cast(pixels, state.motion.dtype)
    planar = memory_order(pixels) == (2, 0, 1)
    stored = contiguous(namespace(pixels).permute_dims(pixels, (2, 0, 1)) if planar else pixels)
    shape, settings = _pack_arguments(*pixels.shape, planar, params)
    arguments = stored, shape, *state, tables, settings, *more
    _MODULE.kernel(name, c_type(pixels))(
        (state.motion.shape[0], blocks), _THREADS, *arguments, shared=_SHARED_BYTES
    )


@lru_cache(maxsize=16)
def _pack_arguments(
    height: int, width: int, channels: int, planar: bool, params: TrackerParams
) -> tuple[np.ndarray, ...]:
    pixel_step, channel_step = (1, height * width) if planar else (channels, 1)
    shape = _SHAPE(
        height=height, width=width, channels=channels, pixel_step=pixel_step, channel_step=channel_step
    )
    settings = pack_params(params, np.float32)
    return shape, settings.view(f"V{settings.nbytes}")
