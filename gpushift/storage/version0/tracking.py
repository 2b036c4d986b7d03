"""The pickles of trackers and of their results."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpushift.storage.state import State
from gpushift.storage.version0.record import Record

# The columns of a Tracker's two float32 arrays, in their order, under their names in version 1.
_Shapes = dict[str, tuple[int, ...]]
_MOTION: _Shapes = dict.fromkeys(("center", "size", "velocity", "last_seen"), (2,)) | dict.fromkeys(
    (
        "low",
        "gain",
        "mean_match",
        "score",
        "frames_unconfirmed",
        "is_distinct",
        "is_crossing",
        "first_aspect",
    ),
    (),
)
_MODEL: _Shapes = {
    "filter": (10, 10, 12),
    "first_filter": (10, 10, 12),
    "histograms": (1728, 2),
    "scan_template": (6, 6, 3),
}


def _name_items(names: tuple[str, ...], old: Record) -> State:
    return dict(zip(names, old.items, strict=True))


def _split_columns(old: Record) -> State:
    fields = {}
    for rows, shapes in zip(old.items, (_MOTION, _MODEL), strict=True):
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        for (name, shape), columns in zip(shapes.items(), np.split(rows, ends[:-1], axis=1), strict=True):
            fields[name] = columns.reshape(len(rows), *shape)
    return fields


def _convert_tracker(convert_targets: Callable[[Record], State], old: Record) -> State:
    return {
        "frame_shape": old._shape,
        "frame_kind": old._kind,
        "channel_axis": old._channel_axis,
        "ids": old._ids,
        "next_id": old._next_id,
        "targets": convert_targets(old._state),
        "fade_ins": [
            {
                "id": key,
                "box": fade.box,
                "is_uint8": fade.in_bytes,
                "value_range": fade.spread,
                "steady_frames": fade.calm,
                "follows_tracker": fade.follows,
                "only_noise": fade.unseen,
            }
            for key, fade in old._dawns.items()
        ],
        "last_frame": old._glimpse,
    }


_convert_classic = partial(
    _convert_tracker, partial(_name_items, ("center", "size", "ellipse", "low", "gain", "color_model"))
)

CONVERTERS: dict[str, Callable[[Record], State]] = {
    "gpushift.tracking.windows.CamShiftResult": partial(_name_items, ("boxes", "oriented")),
    "gpushift.tracking.base.Tracks": partial(_name_items, ("ids", "boxes", "scores", "lost")),
    "gpushift.tracking.tracker.Tracker": partial(_convert_tracker, _split_columns),
    "gpushift.tracking.classics.KernelTracker": _convert_classic,
    "gpushift.tracking.classics.CamShiftTracker": _convert_classic,
}
INNER_CLASSES: set[str] = {
    "gpushift.ops.track.recipe.State",
    "gpushift.tracking.classics._State",
    "gpushift.tracking.dawn.Dawn",
}
