"""The pickles of trackers and of their results."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpushift.storage.state import State
from gpushift.storage.version0.record import Record

# The columns of a Tracker's two float32 arrays, in their order.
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
_ADDED: _Shapes = dict.fromkeys(("frames_learned", "hits", "misses", "has_crossed", "has_reference"), ()) | {
    "reference_outline": (2,),
    "reference": (10, 10, 12),
    "recent": (10, 10, 12),
    "memory": (2, 26, 26, 12),
    "memory_shifts": (2, 2),
}
_OLD_CONTEXT, _NEW_CONTEXT = 0.2, 0.06  # The filter's margin in versions 0 and 1.
_EVIDENCE = 0.6  # Usual for a target in sight.


def _name_items(names: tuple[str, ...], old: Record) -> State:
    return dict(zip(names, old.items, strict=True))


def _split_columns(old: Record) -> State:
    fields = {}
    for rows, shapes in zip(old.items, (_MOTION, _MODEL), strict=True):
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        for (name, shape), columns in zip(shapes.items(), np.split(rows, ends[:-1], axis=1), strict=True):
            fields[name] = columns.reshape(len(rows), *shape)
    return fields


def _upgrade_targets(old: Record) -> State:
    """Version 0 had no templates or memory. The tracker fills them when it next sees each target."""
    fields = _split_columns(old)
    del fields["first_filter"], fields["mean_match"]
    zeros = partial(np.zeros, dtype=np.float32)
    count, is_lost, sizes = len(fields["score"]), fields["score"] < 0, fields["size"]
    # The filter now spans less of the box's surroundings, so each axis is resampled about its middle.
    mean_side, cells = np.sqrt(sizes.prod(axis=1, keepdims=True)), np.arange(10) - 4.5
    zoom = (sizes + _NEW_CONTEXT * mean_side + 1) / (sizes + _OLD_CONTEXT * mean_side + 1)
    blends = np.maximum(1 - abs((zoom[..., None] * cells)[..., None] - cells), 0)
    fields["filter"] = np.einsum(
        "nij,nkl,njlc->nikc", blends[:, 1], blends[:, 0], fields["filter"], optimize=True
    )
    fields["frames_lost"] = fields["frames_unseen"] = fields.pop("frames_unconfirmed") * is_lost
    fields["reference_aspect"], fields["evidence"] = (
        fields.pop("first_aspect"),
        np.where(is_lost, 0, _EVIDENCE),
    )
    return fields | {name: zeros((count, *shape)) for name, shape in _ADDED.items()}


def _convert_default_tracker(old: Record) -> State:
    return _convert_tracker(_upgrade_targets, old) | {"min_confidence": 0.6, "patience": 30}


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
    "gpushift.tracking.tracker.Tracker": _convert_default_tracker,
    "gpushift.tracking.classics.KernelTracker": _convert_classic,
    "gpushift.tracking.classics.CamShiftTracker": _convert_classic,
}
INNER_CLASSES: set[str] = {
    "gpushift.ops.track.recipe.State",
    "gpushift.tracking.classics._State",
    "gpushift.tracking.dawn.Dawn",
}
