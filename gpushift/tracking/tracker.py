"""The default tracker."""

from functools import cached_property

from gpushift.backend.arrays import move_like, namespace, zeros
from gpushift.backend.libraries import Array
from gpushift.ops import track
from gpushift.ops.track import recipe
from gpushift.ops.track.records import fields, length
from gpushift.tracking.base import BaseTracker


class Tracker(BaseTracker):
    """Follow many targets through a video, as they move, change size, hide and return.

    Each target is known by its colours against those around it, as in mean-shift tracking, and by a small
    correlation filter on its edges. Both are learnt from the video alone.

    Parameters
    ----------
    frame
        The first frame: grey or colour in either channel order, of any real type and range.
    boxes
        (n, 4) of x, y, width and height in pixels, or one such box. Their ids are 0 to n - 1.
    device
        Where the state and the results live: by default, with `frame`. NumPy frames can feed a tracker
        on ``"cuda"``. ``"auto"`` is a working GPU if there is one.
    channel_axis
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

    _tuning = recipe.Tuning()

    @cached_property
    def _tables(self) -> Array:
        return move_like(recipe.host_tables(self._tuning), self._state_like)

    def _start(self, pixels: Array, centres: Array, sizes: Array, low: Array, gain: Array) -> recipe.State:
        xp, count = namespace(pixels), centres.shape[0]
        blank = recipe.State(
            *(zeros((count, length(layout)), xp.float32, pixels) for layout in (recipe.MOTION, recipe.MODEL))
        )
        motion = fields(blank.motion, recipe.MOTION)
        motion.place[...], motion.seen[...], motion.size[...] = centres, centres, sizes
        motion.first_aspect[...] = sizes[:, 0] / sizes[:, 1]
        motion.low[...], motion.gain[...] = low, gain
        return track.start(pixels, blank, self._tables, self._tuning)

    def _levels(self, state: recipe.State) -> tuple[Array, Array]:
        motion = fields(state.motion, recipe.MOTION)
        return motion.low, motion.gain

    def _advance(self, pixels: Array, state: recipe.State) -> tuple[recipe.State, Array, Array, Array]:
        return track.advance(pixels, state, self._tables, self._tuning)
