"""The default tracker."""

import math
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gpushift.backend.arrays import move_like, namespace, to_host, upload_like, zeros
from gpushift.backend.libraries import Array
from gpushift.core.images import ChannelAxis
from gpushift.core.values import as_integer, as_number
from gpushift.ops import track
from gpushift.ops.track import MODEL, MOTION, TrackerParams, TrackerState, policy, split_fields
from gpushift.ops.track.config import MATCHED, MAX_COUNT, MIN_CONFIDENCE, MISSED
from gpushift.storage.state import State
from gpushift.tracking.association import associate
from gpushift.tracking.base import BaseTracker
from gpushift.tracking.exposure import measure_exposure
from gpushift.tracking.inputs import as_detections, check_detections, check_target_count
from gpushift.tracking.tracks import Tracks


class Tracker(BaseTracker):
    """Follow many targets through a video, as they move, change size, hide and return.

    Each target is known by its colours against those around it, as in mean-shift tracking, and by a small
    correlation filter on its edges. Both are learnt from the video alone. With a detector's boxes, on every
    frame or on some, it also starts and retires targets.

    Parameters
    ----------
    frame : array
        The first frame: grey or colour in either channel order, of any real type and range.
    boxes : array_like, optional
        (n, 4) of x, y, width and height in pixels, or one such box. Their ids are 0 to n - 1.
    device : {"auto", "cpu", "cuda"}, optional
        Where the state and the results live: by default, with `frame`. NumPy frames can feed a tracker
        on ``"cuda"``. ``"auto"`` is a working GPU if there is one.
    channel_axis : int, None or "auto"
        By default the last axis, else the first, if its length is at most 4.
    min_confidence : float
        The least confidence at which a detection starts a target or brings back a lost one. Weaker
        detections, down to 0.1, only correct targets that are in sight.
    patience : int
        The frames for which a target is kept after its last detection or, if it has had none, after it
        was last in sight. Only a frame with `detections` retires targets.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> frame = np.zeros((120, 160), np.uint8)
    >>> frame[40:60, 30:50] = 255
    >>> tracker = gs.Tracker(frame, [[30, 40, 20, 20]])
    >>> tracks = tracker.update(np.roll(frame, 7, axis=1))
    >>> round(float(tracks.boxes[0, 0])), bool(tracks.lost[0])
    (37, False)
    >>> tracker.update(np.zeros_like(frame)).lost
    array([ True])
    >>> tracks = gs.Tracker(frame).update(frame, detections=[[90, 9, 9, 9, 0.2], [30, 40, 20, 20, 0.9]])
    >>> tracks.ids, tracks.detections
    (array([0]), array([1]))
    """

    _params = TrackerParams()

    def __init__(
        self,
        frame: Array,
        boxes: ArrayLike = (),
        *,
        device: Literal["auto", "cpu", "cuda"] | None = None,
        channel_axis: ChannelAxis = "auto",
        min_confidence: float = 0.6,
        patience: int = 30,
    ) -> None:
        self._min_confidence = as_number(min_confidence, "min_confidence", MIN_CONFIDENCE, 1)
        self._patience = as_integer(patience, "patience", 0, MAX_COUNT)
        super().__init__(frame, boxes, device=device, channel_axis=channel_axis)

    def update(self, frame: Array, detections: ArrayLike | None = None) -> Tracks:
        """Find every target in the next frame, and match any detections to them.

        Parameters
        ----------
        frame : array
            With the first frame's size, channels and kind of type.
        detections : array_like, optional
            (m, 5) of x, y, width, height and a confidence from 0 to 1, or (m, 4) for a confidence of 1,
            on any device. None means that no detector ran, and no rows that it saw nothing. A data frame's
            columns are found by their usual names, which may be those of corners, as ``xmin`` to ``ymax``.

        Returns
        -------
        Tracks
            A row for each target, in the order of their ids. New targets come last.

        Raises
        ------
        ValueError
            If a detection is malformed. The message names its row, and the tracker is unchanged.
        """
        if detections is None:
            return super().update(frame)
        pixels, xp = self._read_frame(frame), namespace(self._state_like)
        found, motion, candidates = self._compare(pixels, as_detections(detections))
        kept, taken, new = associate(
            split_fields(motion, MOTION),
            candidates,
            found[:, 4],
            self._params,
            self._min_confidence,
            self._patience,
        )
        check_target_count(kept.sum() + len(new))
        if not kept.all():
            self.remove(self._ids[~kept])
        taken = taken[kept]
        assigned = np.full((len(taken), 5), MISSED, np.float32)
        assigned[taken >= 0, :4], assigned[taken >= 0, 4] = found[taken[taken >= 0], :4], MATCHED
        columns = self._follow_targets(pixels, upload_like(assigned, pixels))
        if len(new):
            columns = list(
                map(xp.concat, zip(columns, self._add_detected(pixels, found[new, :4]), strict=True))
            )
        return self._make_tracks(*columns, upload_like(np.concatenate([taken, new]), pixels))

    def _compare(self, pixels: Array, detections: Array) -> tuple[np.ndarray, ...]:
        """On the host after one wait: the checked detections, the motions and each target's candidates."""
        xp, motion = namespace(pixels), self._targets.motion
        detections = upload_like(detections, pixels)
        parts = (
            detections,
            motion,
            track.compare(pixels, self._targets, self._tables, self._params, detections),
        )
        flat = to_host(xp.concat([xp.reshape(part, (-1,)) for part in parts]))  # synchronize
        ends = np.cumsum([math.prod(part.shape) for part in parts[:2]])
        on_host = tuple(
            piece.reshape(part.shape) for piece, part in zip(np.split(flat, ends), parts, strict=True)
        )
        check_detections(on_host[0], *self._shape[:2])
        return on_host

    def _add_detected(self, pixels: Array, boxes: np.ndarray) -> list[Array]:
        """Gives the new targets' boxes, scores and losses. A detector saw them, so none waits for a fade."""
        centers, sizes = self._upload_boxes(boxes)
        added = self._start(pixels, centers, sizes, *measure_exposure(pixels, centers, sizes)[:2], hits=1)
        self._add_targets(added)
        scores = np.full(
            len(boxes), policy.compute_score(self._params.first_evidence, self._params), np.float32
        )
        return [upload_like(array, pixels) for array in (boxes, scores, np.zeros(len(boxes), bool))]

    def _to_state(self) -> tuple[State, Array]:
        state, like = super()._to_state()
        return state | {"min_confidence": self._min_confidence, "patience": self._patience}, like

    @classmethod
    def _from_state(cls, state: State, like: Array) -> Self:
        self = super()._from_state(state, like)
        self._min_confidence, self._patience = state["min_confidence"], state["patience"]
        return self

    @cached_property
    def _tables(self) -> Array:
        return move_like(track.make_tables(self._params), self._state_like)

    def _start(
        self, pixels: Array, centers: Array, sizes: Array, low: Array, gain: Array, hits: int = 0
    ) -> TrackerState:
        xp, count = namespace(pixels), centers.shape[0]
        blank = TrackerState(
            *(zeros((count, track.record_length(layout)), xp.float32, pixels) for layout in (MOTION, MODEL))
        )
        motion = split_fields(blank.motion, MOTION)
        motion.center[...], motion.last_seen[...], motion.size[...] = centers, centers, sizes
        motion.low[...], motion.gain[...], motion.hits[...] = low, gain, hits
        return track.start(pixels, blank, self._tables, self._params)

    def _advance(
        self, pixels: Array, targets: TrackerState, assigned: Array
    ) -> tuple[TrackerState, Array, Array, Array]:
        return track.advance(pixels, targets, self._tables, self._params, assigned)

    def _split_targets(self) -> dict[str, Array]:
        motion, model = self._targets
        fields = vars(split_fields(motion, MOTION)) | vars(split_fields(model, MODEL))
        del fields["arrivals"]
        return fields

    def _join_targets(self, fields: dict[str, np.ndarray]) -> TrackerState:
        fields = fields | {"arrivals": np.zeros((len(fields["score"]), *MODEL["arrivals"]))}
        rows = (track.join_fields(fields, layout) for layout in (MOTION, MODEL))
        return TrackerState._make(move_like(array, self._state_like) for array in rows)
