"""The two classic colour trackers, on the default tracker's patches and histograms."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpushift.backend.arrays import cast, move_like, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.cam_shift.geometry import ellipse
from gpushift.ops.track.portable_patches import (
    colour_bins,
    histograms,
    in_frame,
    looked_up,
    normalised,
    offsets,
    sample,
)
from gpushift.tracking.base import BaseTracker

_TARGETS_AT_ONCE = 32
_SAMPLES_PER_BOX = 20
_SIDE = 48
_MAX_STEPS = 20
_SETTLED = 0.005  # In boxes.
_LOST_BELOW = 0.35
_GROWTH = 1.2  # CamShift's window, in boxes: it must see a little more than the target, to grow.
_SMALLEST_SIDE = 2.0


class _State(NamedTuple):
    centres: Array
    sizes: Array
    shapes: Array  # The oriented box's short side, long side and angle.
    low: Array
    gain: Array
    models: Array  # (n, BINS)


class _Patch:
    """The colours around each box. Places count in boxes from the patch's middle, and so do shifts."""

    def __init__(self, pixels: Array, centres: Array, sizes: Array, low: Array, gain: Array) -> None:
        pitches = sizes / _SAMPLES_PER_BOX
        self.xp, self.unmoved = namespace(pixels), centres * 0
        self.bins = colour_bins(normalised(sample(pixels, centres, pitches, (_SIDE, _SIDE)), low, gain, 0.0))
        self.in_frame = in_frame(pixels, centres, pitches, _SIDE)

    def places(self, shifts: Array) -> tuple[Array, Array]:
        """x and y of each sample, from the shifted box's centre."""
        along = offsets(_SIDE, shifts) / _SAMPLES_PER_BOX - shifts[..., None]
        return along[:, 0, None, :], along[:, 1, :, None]

    def epanechnikov(self, shifts: Array) -> Array:
        x, y = self.places(shifts)
        return self.xp.clip(1 - 4 * (x * x + y * y), 0.0, None) * self.in_frame

    def window(self, shifts: Array, size: float) -> Array:
        """1 inside a box of this size, fading over one sample at its edge."""
        x, y = (
            self.xp.clip((size / 2 - abs(along)) * _SAMPLES_PER_BOX + 0.5, 0.0, 1.0)
            for along in self.places(shifts)
        )
        return x * y * self.in_frame

    def mean(self, values: Array, weights: Array) -> Array:
        return self.xp.sum(values * weights, axis=(1, 2)) / (self.xp.sum(weights, axis=(1, 2)) + 1e-12)

    def climb(self, weights_at: Callable[[Array], Array]) -> Array:
        """Mean shift: move each box to the centroid of its weights until it settles."""
        xp, shifts = self.xp, self.unmoved
        moving = xp.ones_like(shifts[:, :1])
        for _ in range(_MAX_STEPS):
            weights = weights_at(shifts)
            steps = xp.stack([self.mean(along, weights) for along in self.places(shifts)], axis=1) * moving
            shifts = shifts + steps
            moving = cast(xp.any(abs(steps) > _SETTLED, axis=1, keepdims=True), xp.float32)
            if not xp.any(moving > 0):  # synchronize
                break
        return shifts


def _patches(pixels: Array, *by_target: Array) -> Iterator[tuple[slice, _Patch]]:
    """A batch of targets at a time, which bounds the memory."""
    for rows in iter_slices(by_target[0].shape[0], chunk_size(_TARGETS_AT_ONCE, pixels)):
        yield rows, _Patch(pixels, *(array[rows, ...] for array in by_target))


class _ColourTracker(BaseTracker):
    def _start(self, pixels: Array, centres: Array, sizes: Array, low: Array, gain: Array) -> _State:
        xx, yy = ((sizes[:, axis] / 4) ** 2 for axis in (0, 1))
        xp = namespace(pixels)
        shapes = xp.stack(ellipse(xp, xx, 0 * xx, yy), axis=1)
        models = [self._model(patch) for _, patch in _patches(pixels, centres, sizes, low, gain)]
        return _State(centres, sizes, shapes, low, gain, xp.concat(models))

    def _levels(self, state: _State) -> tuple[Array, Array]:
        return state.low, state.gain

    def _advance(self, pixels: Array, state: _State) -> tuple[_State, Array, Array, Array]:
        xp = namespace(pixels)
        batches = (
            self._follow(patch, _State._make(array[rows, ...] for array in state))
            for rows, patch in _patches(pixels, state.centres, state.sizes, state.low, state.gain)
        )
        *moved, scores = map(xp.concat, zip(*batches, strict=True))
        lost = scores < _LOST_BELOW
        kept = (xp.where(lost[:, None], old, new) for old, new in zip(state[:3], moved, strict=True))
        state = _State._make((*kept, *state[3:]))
        return (
            state,
            xp.concat([state.centres - state.sizes / 2, state.sizes], axis=1),
            xp.clip(scores, 0.0, 1.0),
            lost,
        )

    @abstractmethod
    def _model(self, patch: _Patch) -> Array:
        """A value for each colour."""

    @abstractmethod
    def _follow(self, patch: _Patch, state: _State) -> tuple[Array, Array, Array, Array]:
        """The new centres, sizes and shapes, and the scores."""


class KernelTracker(_ColourTracker):
    """The kernel tracker of Comaniciu, Ramesh and Meer (2003), with the interface of `Tracker`.

    Boxes keep their size, and the model is the first frame's. A score is the Bhattacharyya coefficient
    between the two histograms. A lost target is looked for only where it was last seen.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> frame = np.zeros((120, 160), np.uint8)
    >>> frame[40:60, 30:50] = 255
    >>> tracks = gs.KernelTracker(frame, [30, 40, 20, 20]).update(np.roll(frame, 7, axis=1))
    >>> tracks.boxes.round()
    array([[36., 40., 20., 20.]], dtype=float32)
    """

    def _model(self, patch: _Patch) -> Array:
        return histograms(patch.bins, patch.epanechnikov(patch.unmoved))

    def _follow(self, patch: _Patch, state: _State) -> tuple[Array, Array, Array, Array]:
        xp, wanted = patch.xp, looked_up(state.models, patch.bins)

        def weights_at(shifts: Array) -> Array:
            kernel = patch.epanechnikov(shifts)
            seen = looked_up(histograms(patch.bins, kernel), patch.bins)
            return xp.where(kernel > 0, xp.sqrt(wanted / (seen + 1e-12)), 0.0)

        shifts = patch.climb(weights_at)
        scores = xp.sum(xp.sqrt(state.models * histograms(patch.bins, patch.epanechnikov(shifts))), axis=1)
        return state.centres + shifts * state.sizes, state.sizes, state.shapes, scores


class CamShiftTracker(_ColourTracker):
    """Bradski's CamShift (1998), with the interface of `Tracker` and an oriented box for each target.

    It follows the colours that were commoner in the first box than around it, so it suits targets that
    stand out. A score is the area of those colours over the last ellipse's. A lost target is looked for only
    where it was last seen.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> frame = np.zeros((120, 160), np.uint8)
    >>> frame[40:50, 30:70] = 255
    >>> tracker = gs.CamShiftTracker(frame, [30, 40, 40, 10])
    >>> _ = tracker.update(np.roll(frame, 4, axis=1))
    >>> tracker.oriented_boxes[0, [0, 1, 4]].round()
    array([54., 45., 90.], dtype=float32)
    """

    @property
    def oriented_boxes(self) -> Array:
        """(n, 5): the centre, the short side, the long side and the angle, as in `cam_shift`."""
        boxes = namespace(self._state_like).concat([self._state.centres, self._state.shapes], axis=1)
        return move_like(boxes, self._results_like)

    def _model(self, patch: _Patch) -> Array:
        own = histograms(patch.bins, patch.epanechnikov(patch.unmoved))
        around = histograms(patch.bins, patch.in_frame - patch.window(patch.unmoved, 1))
        return patch.xp.clip((own - around) / (own + around + 1e-12), 0.0, None)

    def _follow(self, patch: _Patch, state: _State) -> tuple[Array, Array, Array, Array]:
        xp, likeness = patch.xp, looked_up(state.models, patch.bins)
        shifts = patch.climb(lambda shifts: likeness * patch.window(shifts, _GROWTH))
        weights = likeness * patch.window(shifts, _GROWTH)
        x, y = (along * state.sizes[:, axis, None, None] for axis, along in enumerate(patch.places(shifts)))
        xx, xy, yy = (patch.mean(product, weights) for product in (x * x, x * y, y * y))
        sizes = xp.clip(4 * xp.sqrt(xp.stack([xx, yy], axis=1)), _SMALLEST_SIDE, None)
        # A thin, slanted target fills little of its upright box, so the score is taken over the ellipse.
        shapes = xp.stack(ellipse(xp, xx, xy, yy), axis=1)
        area = xp.sum(weights, axis=(1, 2)) * xp.prod(state.sizes / _SAMPLES_PER_BOX, axis=1)
        scores = area / (math.pi / 4 * state.shapes[:, 0] * state.shapes[:, 1] + 1)
        return state.centres + shifts * state.sizes, sizes, shapes, scores
