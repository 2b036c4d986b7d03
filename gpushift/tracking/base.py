"""What every tracker shares: its device, its frames, and the ids of its targets."""

from abc import ABC, abstractmethod
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np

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
from gpushift.ops.track.recipe import PIXEL_TYPES
from gpushift.tracking.dawn import Dawn, is_featureless, is_one_picture
from gpushift.tracking.inputs import MAX_TARGETS, as_boxes, as_image, as_pixels, rows_of
from gpushift.tracking.levels import glimpse, levels


class Tracks(NamedTuple):
    """Where the targets are in one frame, as arrays on the tracker's device with a row a target.

    Attributes
    ----------
    ids
        int64, rising. An id is never given twice.
    boxes
        (n, 4) float32 of x, y, width and height. A lost target keeps its last box.
    scores
        float32 from 0 to 1: how well each box matches its target.
    lost
        True while a target is not in sight.
    """

    ids: Array
    boxes: Array
    scores: Array
    lost: Array

    def to_host(self) -> "Tracks":
        """The same as NumPy arrays. On a GPU this waits for the device."""
        return Tracks(*map(to_host, self))  # synchronize


class BaseTracker(ABC):
    """A subclass keeps its state in a named tuple of arrays with a row a target."""

    def __init__(
        self,
        frame: Any,
        boxes: Any = (),
        *,
        device: Literal["auto", "cpu", "cuda"] | None = None,
        channel_axis: ChannelAxis = "auto",
    ) -> None:
        frame = as_array(frame, "frame")
        sample = zeros((1,), namespace(frame).float32, frame)
        self._results_like = sample if device is None else to_device(sample, device)
        self._state_like = as_numpy_view(self._results_like)
        self._channel_axis = channel_axis
        self._shape, self._kind = tuple(as_pixels(frame, channel_axis).shape), _kind(dtype_name(frame))
        self._dawns: dict[int, Dawn] = {}  # By id.
        self._glimpse = np.empty(0)  # Of the last frame, while there are any.
        boxes = self._checked(boxes, 0)
        self._next_id = len(boxes)
        self._set_ids(np.arange(len(boxes), dtype=np.int64))
        self._state = self._started(self._pixels(frame), self._ids, boxes)

    def __len__(self) -> int:
        return len(self._ids)

    def update(self, frame: Any) -> Tracks:
        """Find every target in the next frame, which has the first one's size, channels and type."""
        pixels = self._pixels(frame)
        if self._dawns:
            self._follow_the_light(pixels)
        self._state, boxes, scores, lost = self._advance(pixels, self._state)
        if self._dawns:
            boxes, scores, lost = self._in_the_dark(boxes, scores, lost)
        found = namespace(pixels).asarray(self._ids_on_device, copy=True), boxes, scores, lost
        if self._results_like is self._state_like:
            return Tracks(*found)
        return Tracks(*[move_like(array, self._results_like) for array in found])

    def add(self, frame: Any, boxes: Any) -> Array:
        """Start to follow these boxes of `frame`, and return their ids."""
        boxes = self._checked(boxes, len(self))
        ids = np.arange(self._next_id, self._next_id + len(boxes), dtype=np.int64)
        self._state = self._joined(self._started(self._pixels(frame), ids, boxes))
        self._next_id += len(ids)
        self._set_ids(np.concatenate([self._ids, ids]))
        return move_like(ids, self._results_like)

    def remove(self, ids: Any) -> None:
        """Stop following these targets. The others keep their ids."""
        kept = np.delete(np.arange(len(self)), rows_of(ids, self._ids))
        self._state = self._picked(self._state, kept)
        self._set_ids(self._ids[kept])
        self._dawns = {key: dawn for key, dawn in self._dawns.items() if key in self._ids}

    def reset(self, frame: Any, ids: Any, boxes: Any) -> None:
        """Start these targets afresh from boxes of `frame`, such as a detector's. They keep their ids."""
        rows, boxes = rows_of(ids, self._ids), self._checked(boxes, 0)
        if len(rows) != len(boxes) or len(set(rows.tolist())) != len(rows):
            raise ValueError(f"give each id once, with one box: got {len(rows)} ids and {len(boxes)} boxes")
        self._restart(self._pixels(frame), rows, boxes)

    @abstractmethod
    def _start(self, pixels: Array, centres: Array, sizes: Array, low: Array, gain: Array) -> Any:
        """The state of new targets, for whom a pixel counts as (value - low) * gain."""

    @abstractmethod
    def _levels(self, state: Any) -> tuple[Array, Array]:
        """Views of the state's `low` and `gain`."""

    @abstractmethod
    def _advance(self, pixels: Array, state: Any) -> tuple[Any, Array, Array, Array]:
        """The next state, the boxes, the scores and which targets are lost."""

    def _checked(self, boxes: Any, besides: int) -> np.ndarray:
        boxes = as_boxes(boxes, *self._shape[:2])
        if len(boxes) + besides > MAX_TARGETS:
            raise ValueError(f"a tracker holds at most {MAX_TARGETS:,} targets, not {len(boxes) + besides:,}")
        return boxes

    def _centres_and_sizes(self, boxes: np.ndarray) -> list[Array]:
        pairs = boxes[:, :2] + boxes[:, 2:] / 2, np.maximum(boxes[:, 2:], 1)
        return [move_like(pair.astype(np.float32), self._state_like) for pair in pairs]

    def _started(self, pixels: Array, ids: np.ndarray, boxes: np.ndarray) -> Any:
        centres, sizes = self._centres_and_sizes(boxes)
        low, gain, spreads = levels(pixels, centres, sizes)
        spreads = to_host(spreads[:, 0]).tolist()  # synchronize
        for key, box, spread in zip(ids.tolist(), boxes, spreads, strict=True):
            self._dawns.pop(key, None)
            if (dawn := Dawn(box, self._kind == "uint8", spread)).is_dark:
                self._dawns[key] = dawn
        if self._dawns:
            self._glimpse = to_host(glimpse(pixels)).copy()  # synchronize
        return self._start(pixels, centres, sizes, low, gain)

    def _restart(self, pixels: Array, rows: np.ndarray, boxes: np.ndarray) -> None:
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(rows))
        self._state = self._picked(self._joined(self._started(pixels, self._ids[rows], boxes)), order)

    def _follow_the_light(self, pixels: Array) -> None:
        """Learn the targets that have only now appeared, and keep the others' levels in step."""
        dawns, rows = dict(self._dawns), np.searchsorted(self._ids, list(self._dawns))
        boxes = np.array([dawn.box for dawn in dawns.values()])
        low, gain, spreads = levels(pixels, *self._centres_and_sizes(boxes))
        spreads = to_host(spreads).tolist()  # synchronize
        before, self._glimpse = self._glimpse, to_host(glimpse(pixels)).copy()  # synchronize
        flickers, steps = not is_one_picture(before, self._glimpse), np.empty(len(dawns), object)
        for i, (dawn, (spread, in_box)) in enumerate(zip(dawns.values(), spreads, strict=True)):
            dawn.follows &= not flickers
            is_noise = flickers and dawn.may_be_noise(in_box)
            is_noise = is_noise and is_featureless(to_host(pixels[(*dawn.surroundings, ...)]))  # synchronize
            steps[i] = dawn.next_step(spread, in_box, is_noise)
        old_low, old_gain = self._levels(self._state)
        for i in np.flatnonzero(steps == "rescale").tolist():
            old_low[int(rows[i])], old_gain[int(rows[i])] = low[i], gain[i]
        if (appeared := steps == "restart").any():
            self._restart(pixels, rows[appeared], boxes[appeared])
        self._dawns = dict(compress(dawns.items(), steps != "end"))

    def _in_the_dark(self, *found: Array) -> list[Array]:
        """The boxes, scores and losses, with the targets that have shown only noise lost at their boxes."""
        boxes, scores, lost = (to_host(array).copy() for array in found)  # synchronize
        for row, dawn in zip(
            np.searchsorted(self._ids, list(self._dawns)), self._dawns.values(), strict=True
        ):
            if dawn.unseen:
                boxes[row], scores[row], lost[row] = dawn.box, 0, True
            else:
                dawn.follow(boxes[row])
        return [move_like(array, self._state_like) for array in (boxes, scores, lost)]

    def _pixels(self, frame: Any) -> Array:
        frame = upload_like(as_image(frame, "frame"), self._state_like)
        pixels, dtype = as_pixels(frame, self._channel_axis), dtype_name(frame)
        if pixels.shape != self._shape or _kind(dtype) != self._kind:
            raise ValueError(
                f"this frame is {_described(pixels.shape, dtype)}, but the first was "
                f"{_described(self._shape, self._kind)}: convert it, or start a new tracker"
            )
        return pixels if dtype in PIXEL_TYPES else cast(pixels, namespace(pixels).float32)

    def _set_ids(self, ids: np.ndarray) -> None:
        self._ids, self._ids_on_device = ids, move_like(ids, self._state_like)

    def _joined(self, added: Any) -> Any:
        xp = namespace(self._state_like)
        return added._make(xp.concat(pair) for pair in zip(self._state, added, strict=True))

    def _picked(self, state: Any, rows: np.ndarray) -> Any:
        xp, index = namespace(self._state_like), move_like(rows, self._state_like)
        return state._make(xp.take(array, index, axis=0) for array in state)


def _kind(dtype: str) -> str:
    """Frames of one kind can share a range of values."""
    return "float" if "float" in dtype else dtype


def _described(shape: tuple[int, ...], kind: str) -> str:
    return f"{shape[1]}x{shape[0]} {'grey' if shape[2] == 1 else 'colour'} {kind}"
