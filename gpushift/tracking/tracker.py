"""The default tracker."""

from functools import cached_property

import numpy as np

from gpushift.backend.arrays import move_like, namespace, zeros
from gpushift.backend.libraries import Array
from gpushift.ops import track
from gpushift.ops.track import MODEL, MOTION, TrackerParams, TrackerState, split_fields
from gpushift.tracking.base import BaseTracker


class Tracker(BaseTracker):
    """Follow many targets through a video, as they move, change size, hide and return.

    Each target is known by its colours against those around it, as in mean-shift tracking, and by a small
    correlation filter on its edges. Both are learnt from the video alone.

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
    """

    _params = TrackerParams()

    @cached_property
    def _tables(self) -> Array:
        return move_like(track.make_tables(self._params), self._state_like)

    def _start(self, pixels: Array, centers: Array, sizes: Array, low: Array, gain: Array) -> TrackerState:
        xp, count = namespace(pixels), centers.shape[0]
        blank = TrackerState(
            *(zeros((count, track.record_length(layout)), xp.float32, pixels) for layout in (MOTION, MODEL))
        )
        motion = split_fields(blank.motion, MOTION)
        motion.center[...], motion.last_seen[...], motion.size[...] = centers, centers, sizes
        motion.first_aspect[...] = sizes[:, 0] / sizes[:, 1]
        motion.low[...], motion.gain[...] = low, gain
        return track.start(pixels, blank, self._tables, self._params)

    def _advance(self, pixels: Array, targets: TrackerState) -> tuple[TrackerState, Array, Array, Array]:
        return track.advance(pixels, targets, self._tables, self._params)

    def _split_targets(self) -> dict[str, Array]:
        motion, model = self._targets
        return vars(split_fields(motion, MOTION)) | vars(split_fields(model, MODEL))

    def _join_targets(self, fields: dict[str, np.ndarray]) -> TrackerState:
        rows = (track.join_fields(fields, layout) for layout in (MOTION, MODEL))
        return TrackerState._make(move_like(array, self._state_like) for array in rows)
