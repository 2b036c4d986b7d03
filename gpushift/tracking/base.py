"""What every tracker shares: its device, its frames, the ids of its targets, and how it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Set
from dataclasses import asdict
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    dtype_name,
    move_like,
    namespace,
    to_host,
    upload_like,
    zeros,
)
from gpushift.backend.devices import to_device
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis
from gpushift.core.values import as_array
from gpushift.ops.track import PIXEL_TYPES
from gpushift.storage.state import State, Stored
from gpushift.tracking.exposure import measure_exposure
from gpushift.tracking.fade_in import FadeIns, FadeInState
from gpushift.tracking.inputs import as_boxes, as_image, as_pixels, check_target_count, find_rows
from gpushift.tracking.tracks import Tracks, make_tracks


class BaseTracker(Stored, ABC):
    """A subclass keeps its targets in a named tuple of arrays with a row a target."""

    def __init__(
        self,
        frame: Array,
        boxes: ArrayLike = (),
        *,
        device: Literal["auto", "cpu", "cuda"] | None = None,
        channel_axis: ChannelAxis = "auto",
    ) -> None:
        frame = as_array(frame, "frame")
        like = zeros((1,), namespace(frame).float32, frame)
        self._set_device(like if device is None else to_device(like, device))
        self._channel_axis = channel_axis
        self._shape, self._kind = tuple(as_pixels(frame, channel_axis).shape), _get_kind(dtype_name(frame))
        self._fade_ins = FadeIns()
        rows = self._check_boxes(boxes, 0)
        self._next_id = len(rows)
        self._set_ids(np.arange(len(rows), dtype=np.int64))
        self._targets = self._start_targets(self._read_frame(frame), self._ids, rows)

    def __len__(self) -> int:
        return len(self._ids)

    def update(self, frame: Array) -> Tracks:
        """Find every target in the next frame.

        Parameters
        ----------
        frame : array
            With the first frame's size, channels and kind of type.

        Returns
        -------
        Tracks
            A row for each target, in the order of their ids.
        """
        return self._make_tracks(*self._follow_targets(self._read_frame(frame)))

    def add(self, frame: Array, boxes: ArrayLike) -> Array:
        """Start to follow more targets.

        Parameters
        ----------
        frame : array
            The frame that the boxes are in.
        boxes : array_like
            (n, 4) of x, y, width and height in pixels, or one such box.

        Returns
        -------
        array
            Their n new ids.
        """
        rows = self._check_boxes(boxes, len(self))
        started = self._start_targets(self._read_frame(frame), self._get_next_ids(len(rows)), rows)
        return move_like(self._add_targets(started), self._results_like)

    def remove(self, ids: ArrayLike | Set[int]) -> None:
        """Stop following some targets. The others keep their ids.

        Parameters
        ----------
        ids : int, array_like or set of int
            The targets to drop.
        """
        kept = np.delete(np.arange(len(self)), find_rows(ids, self._ids))
        self._targets = self._take_targets(self._targets, kept)
        self._set_ids(self._ids[kept])
        self._fade_ins.by_id = {key: fade for key, fade in self._fade_ins.by_id.items() if key in self._ids}

    def reset(self, frame: Array, ids: ArrayLike, boxes: ArrayLike) -> None:
        """Learn some targets afresh from new boxes. They keep their ids.

        Parameters
        ----------
        frame : array
            The frame that the boxes are in.
        ids : int or array_like of int
            The targets, each once.
        boxes : array_like
            A box of x, y, width and height for each id.
        """
        rows, new = find_rows(ids, self._ids), self._check_boxes(boxes, 0)
        if len(rows) != len(new) or len(set(rows.tolist())) != len(rows):
            raise ValueError(f"give each id once, with one box: got {len(rows)} ids and {len(new)} boxes")
        self._restart(self._read_frame(frame), rows, new)

    @abstractmethod
    def _start(self, pixels: Array, centers: Array, sizes: Array, low: Array, gain: Array) -> Any:
        """New targets, for which a pixel counts as (value - low) * gain."""

    @abstractmethod
    def _advance(self, pixels: Array, targets: Any, assigned: Array) -> tuple[Any, Array, Array, Array]:
        """The targets after this frame, their boxes, their scores and which are lost.

        `assigned` has their detections, or is None if no detector ran.
        """

    @abstractmethod
    def _split_targets(self) -> dict[str, Array]:
        """Views of all that is known of the targets, by name. They include `low` and `gain`."""

    @abstractmethod
    def _join_targets(self, fields: dict[str, np.ndarray]) -> Any:
        """The inverse of `_split_targets`, from host arrays."""

    def _to_state(self) -> tuple[State, Array]:
        return {
            "frame_shape": self._shape,
            "frame_kind": self._kind,
            "channel_axis": self._channel_axis,
            "ids": self._ids,
            "next_id": self._next_id,
            "targets": self._split_targets(),
            "fade_ins": [{"id": key, **asdict(fade)} for key, fade in self._fade_ins.by_id.items()],
            "last_frame": self._fade_ins.last_frame,
        }, self._results_like

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        self = cls.__new__(cls)
        self._set_device(like)
        self._shape, self._kind = tuple(state["frame_shape"]), state["frame_kind"]
        self._channel_axis, self._next_id = state["channel_axis"], state["next_id"]
        self._set_ids(state["ids"])
        self._targets = self._join_targets(state["targets"])
        fades = {fade.pop("id"): FadeInState(**fade) for fade in state["fade_ins"]}
        self._fade_ins = FadeIns(fades, state["last_frame"])
        return self

    def _follow_targets(self, pixels: Array, assigned: Array = None) -> list[Array]:
        """The boxes, scores and losses in this frame."""
        if self._fade_ins.by_id:
            self._update_exposure(pixels)
        self._targets, *found = self._advance(pixels, self._targets, assigned)
        return self._mask_unseen(*found) if self._fade_ins.by_id else found

    def _make_tracks(self, *columns: Array) -> Tracks:
        found = namespace(self._state_like).asarray(self._ids_on_device, copy=True), *columns
        if self._results_like is self._state_like:
            return make_tracks(*found)
        return make_tracks(*[move_like(array, self._results_like) for array in found])

    def _add_targets(self, added: Any) -> np.ndarray:
        """Gives their ids."""
        ids = self._get_next_ids(added[0].shape[0])
        self._targets = self._append_targets(added)
        self._next_id += len(ids)
        self._set_ids(np.concatenate([self._ids, ids]))
        return ids

    def _get_next_ids(self, count: int) -> np.ndarray:
        return np.arange(self._next_id, self._next_id + count, dtype=np.int64)

    def _set_device(self, like: Array) -> None:
        self._results_like, self._state_like = like, as_numpy_view(like)

    def _set_ids(self, ids: np.ndarray) -> None:
        self._ids, self._ids_on_device = ids, upload_like(ids, self._state_like)

    def _read_frame(self, frame: Array) -> Array:
        """The frame as (height, width, 1 or 3) on the tracker's device, in a type that the op reads."""
        frame = upload_like(as_image(frame, "frame"), self._state_like)
        pixels, dtype = as_pixels(frame, self._channel_axis), dtype_name(frame)
        if pixels.shape != self._shape or _get_kind(dtype) != self._kind:
            raise ValueError(
                f"this frame is {_describe_frame(pixels.shape, dtype)}, but the first was "
                f"{_describe_frame(self._shape, self._kind)}: convert it, or start a new tracker"
            )
        return pixels if dtype in PIXEL_TYPES else cast(pixels, namespace(pixels).float32)

    def _check_boxes(self, boxes: ArrayLike, besides: int) -> np.ndarray:
        rows = as_boxes(boxes, *self._shape[:2])
        check_target_count(len(rows) + besides)
        return rows

    def _upload_boxes(self, boxes: np.ndarray) -> list[Array]:
        """Their centres and sizes. A side counts as at least one pixel."""
        pairs = boxes[:, :2] + boxes[:, 2:] / 2, np.maximum(boxes[:, 2:], 1)
        return [upload_like(pair.astype(np.float32), self._state_like) for pair in pairs]

    def _start_targets(self, pixels: Array, ids: np.ndarray, boxes: np.ndarray) -> Any:
        centers, sizes = self._upload_boxes(boxes)
        low, gain, ranges = measure_exposure(pixels, centers, sizes)
        self._fade_ins.start(pixels, ids, boxes, ranges, self._kind == "uint8")
        return self._start(pixels, centers, sizes, low, gain)

    def _append_targets(self, added: Any) -> Any:
        xp = namespace(self._state_like)
        return added._make(xp.concat(pair) for pair in zip(self._targets, added, strict=True))

    def _take_targets(self, targets: Any, rows: np.ndarray) -> Any:
        xp, index = namespace(self._state_like), upload_like(rows, self._state_like)
        return targets._make(xp.take(array, index, axis=0) for array in targets)

    def _restart(self, pixels: Array, rows: np.ndarray, boxes: np.ndarray) -> None:
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        started = self._start_targets(pixels, self._ids[rows], boxes)
        self._targets = self._take_targets(self._append_targets(started), order)

    def _update_exposure(self, pixels: Array) -> None:
        """During a fade: learn the targets that have only now appeared, and rescale the others."""
        fades = dict(self._fade_ins.by_id)
        rows, boxes = np.searchsorted(self._ids, list(fades)), np.array([fade.box for fade in fades.values()])
        low, gain, ranges = measure_exposure(pixels, *self._upload_boxes(boxes))
        actions, fields = self._fade_ins.choose_actions(pixels, ranges), self._split_targets()
        for i in np.flatnonzero(actions == "rescale").tolist():
            fields["low"][int(rows[i])], fields["gain"][int(rows[i])] = low[i], gain[i]
        if (appeared := actions == "restart").any():
            self._restart(pixels, rows[appeared], boxes[appeared])
        self._fade_ins.by_id = dict(compress(fades.items(), actions != "end"))

    def _mask_unseen(self, *found: Array) -> list[Array]:
        """The boxes, scores and losses, with the targets that have shown only noise lost at their boxes."""
        boxes, scores, lost = (to_host(array).copy() for array in found)  # synchronize
        for key, fade in self._fade_ins.by_id.items():
            row = np.searchsorted(self._ids, key)
            if fade.only_noise:
                boxes[row], scores[row], lost[row] = fade.box, 0, True
            else:
                fade.follow(boxes[row])
        return [move_like(array, self._state_like) for array in (boxes, scores, lost)]


def _get_kind(dtype: str) -> str:
    """Frames of one kind can share a range of values."""
    return "float" if "float" in dtype else dtype


def _describe_frame(shape: tuple[int, ...], kind: str) -> str:
    return f"{shape[1]}x{shape[0]} {'grey' if shape[2] == 1 else 'colour'} {kind}"
