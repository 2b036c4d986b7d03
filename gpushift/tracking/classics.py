"""The two classic colour trackers, on the default tracker's patches and histograms."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import cast, move_like, namespace
from gpushift.backend.chunks import chunk_size, iter_slices
from gpushift.backend.libraries import Array
from gpushift.ops.cam_shift import fit_ellipse
from gpushift.ops.track import patches
from gpushift.tracking.base import BaseTracker

_TARGETS_PER_BATCH = 32  # Their patches fit a CPU's cache.
_SAMPLES_PER_BOX = 20
_SIDE = 48  # Samples along a patch, so that a box can move by 0.7 of its side in a frame.
_MAX_ITER = 20  # As in Comaniciu et al. 2003.
_TOLERANCE = 0.005  # In boxes: a tenth of a sample.
_MIN_SCORE = 0.35  # Below this the target is lost.
_WINDOW_SCALE = 1.2  # CamShift's window, in boxes: it must see a little more than the target, to grow.
_MIN_SIDE = 2.0  # In pixels.
_SIDE_PER_SIGMA = 4  # A filled ellipse is four standard deviations long.


class _ColorTargets(NamedTuple):
    center: Array
    size: Array
    ellipse: Array  # The oriented box's short side, long side and angle.
    low: Array
    gain: Array
    color_model: Array  # (n, BINS)


class _ColorPatch:
    """The colours around each box. Offsets and shifts count in boxes from the patch's middle."""

    def __init__(self, pixels: Array, centers: Array, sizes: Array, low: Array, gain: Array) -> None:
        pitches = sizes / _SAMPLES_PER_BOX
        self.xp, self.zero_shifts = namespace(pixels), centers * 0
        self.bins = patches.bin_colors(
            patches.normalize(patches.sample(pixels, centers, pitches, (_SIDE, _SIDE)), low, gain, 0.0)
        )
        self.in_frame = patches.mask_in_frame(pixels, centers, pitches, _SIDE)

    def get_offsets(self, shifts: Array) -> tuple[Array, Array]:
        """x and y of each sample, from the shifted box's centre."""
        along = patches.centered_range(_SIDE, shifts) / _SAMPLES_PER_BOX - shifts[..., None]
        return along[:, 0, None, :], along[:, 1, :, None]

    def epanechnikov(self, shifts: Array) -> Array:
        x, y = self.get_offsets(shifts)
        return self.xp.clip(1 - 4 * (x * x + y * y), 0.0, None) * self.in_frame

    def window(self, shifts: Array, size: float) -> Array:
        """1 inside a box of this size, fading over one sample at its edge."""
        x, y = (
            self.xp.clip((size / 2 - abs(along)) * _SAMPLES_PER_BOX + 0.5, 0.0, 1.0)
            for along in self.get_offsets(shifts)
        )
        return x * y * self.in_frame

    def mean(self, values: Array, weights: Array) -> Array:
        return self.xp.sum(values * weights, axis=(1, 2)) / (self.xp.sum(weights, axis=(1, 2)) + patches.TINY)

    def run_mean_shift(self, weights_at: Callable[[Array], Array]) -> Array:
        """Mean shift: move each box to the centroid of its weights until it settles."""
        xp, shifts = self.xp, self.zero_shifts
        moving = xp.ones_like(shifts[:, :1])
        for _ in range(_MAX_ITER):
            weights = weights_at(shifts)
            steps = (
                xp.stack([self.mean(along, weights) for along in self.get_offsets(shifts)], axis=1) * moving
            )
            shifts = shifts + steps
            moving = cast(xp.any(abs(steps) > _TOLERANCE, axis=1, keepdims=True), xp.float32)
            if not xp.any(moving > 0):  # synchronize
                break
        return shifts


def _iter_patches(pixels: Array, *by_target: Array) -> Iterator[tuple[slice, _ColorPatch]]:
    """A batch of targets at a time, which bounds the memory."""
    for rows in iter_slices(by_target[0].shape[0], chunk_size(_TARGETS_PER_BATCH, pixels)):
        yield rows, _ColorPatch(pixels, *(array[rows, ...] for array in by_target))


class _ColorTracker(BaseTracker):
    def _start(self, pixels: Array, centers: Array, sizes: Array, low: Array, gain: Array) -> _ColorTargets:
        xx, yy = ((sizes[:, axis] / _SIDE_PER_SIGMA) ** 2 for axis in (0, 1))
        xp = namespace(pixels)
        shapes = xp.stack(fit_ellipse(xp, xx, 0 * xx, yy), axis=1)
        models = [self._learn_colors(patch) for _, patch in _iter_patches(pixels, centers, sizes, low, gain)]
        return _ColorTargets(centers, sizes, shapes, low, gain, xp.concat(models))

    def _split_targets(self) -> dict[str, Array]:
        return self._targets._asdict()

    def _join_targets(self, fields: dict[str, np.ndarray]) -> _ColorTargets:
        return _ColorTargets(**{name: move_like(array, self._state_like) for name, array in fields.items()})

    def _advance(
        self, pixels: Array, targets: _ColorTargets, assigned: None
    ) -> tuple[_ColorTargets, Array, Array, Array]:
        xp = namespace(pixels)
        batches = (
            self._follow(patch, _ColorTargets._make(array[rows, ...] for array in targets))
            for rows, patch in _iter_patches(pixels, targets.center, targets.size, targets.low, targets.gain)
        )
        *moved, scores = map(xp.concat, zip(*batches, strict=True))
        lost = scores < _MIN_SCORE
        kept = (xp.where(lost[:, None], old, new) for old, new in zip(targets[:3], moved, strict=True))
        targets = _ColorTargets._make((*kept, *targets[3:]))
        return (
            targets,
            xp.concat([targets.center - targets.size / 2, targets.size], axis=1),
            xp.clip(scores, 0.0, 1.0),
            lost,
        )

    @abstractmethod
    def _learn_colors(self, patch: _ColorPatch) -> Array:
        """A value for each colour."""

    @abstractmethod
    def _follow(self, patch: _ColorPatch, targets: _ColorTargets) -> tuple[Array, Array, Array, Array]:
        """The new centres, sizes and shapes, and the scores."""


class KernelTracker(_ColorTracker):
    """The kernel tracker of Comaniciu, Ramesh and Meer (2003), with the interface of `Tracker`.

    Boxes keep their size, and the model is the first frame's. A score is the Bhattacharyya coefficient
    between the two histograms. A lost target is looked for only where it was last seen.

    Parameters
    ----------
    frame : array
        The first frame.
    boxes : array_like, optional
        (n, 4) of x, y, width and height in pixels, or one such box.
    device : {"auto", "cpu", "cuda"}, optional
        As for `Tracker`.
    channel_axis : int, None or "auto"
        As for `Tracker`.

    Examples
    --------
    >>> import numpy as np, gpushift as gs
    >>> frame = np.zeros((120, 160), np.uint8)
    >>> frame[40:60, 30:50] = 255
    >>> tracks = gs.KernelTracker(frame, [30, 40, 20, 20]).update(np.roll(frame, 7, axis=1))
    >>> tracks.boxes.round()
    array([[36., 40., 20., 20.]], dtype=float32)
    """

    def _learn_colors(self, patch: _ColorPatch) -> Array:
        return patches.compute_histograms(patch.bins, patch.epanechnikov(patch.zero_shifts))

    def _follow(self, patch: _ColorPatch, targets: _ColorTargets) -> tuple[Array, Array, Array, Array]:
        xp, wanted = patch.xp, patches.look_up(targets.color_model, patch.bins)

        def weights_at(shifts: Array) -> Array:
            kernel = patch.epanechnikov(shifts)
            seen = patches.look_up(patches.compute_histograms(patch.bins, kernel), patch.bins)
            return xp.where(kernel > 0, xp.sqrt(wanted / (seen + patches.TINY)), 0.0)

        shifts = patch.run_mean_shift(weights_at)
        scores = xp.sum(
            xp.sqrt(targets.color_model * patches.compute_histograms(patch.bins, patch.epanechnikov(shifts))),
            axis=1,
        )
        return targets.center + shifts * targets.size, targets.size, targets.ellipse, scores


class CamShiftTracker(_ColorTracker):
    """Bradski's CamShift (1998), with the interface of `Tracker` and an oriented box for each target.

    It follows the colours that were commoner in the first box than around it, so it suits targets that
    stand out. A score is the area of those colours over the last ellipse's. A lost target is looked for only
    where it was last seen.

    Parameters
    ----------
    frame : array
        The first frame.
    boxes : array_like, optional
        (n, 4) of x, y, width and height in pixels, or one such box.
    device : {"auto", "cpu", "cuda"}, optional
        As for `Tracker`.
    channel_axis : int, None or "auto"
        As for `Tracker`.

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
        boxes = namespace(self._state_like).concat([self._targets.center, self._targets.ellipse], axis=1)
        return move_like(boxes, self._results_like)

    def _learn_colors(self, patch: _ColorPatch) -> Array:
        own = patches.compute_histograms(patch.bins, patch.epanechnikov(patch.zero_shifts))
        around = patches.compute_histograms(patch.bins, patch.in_frame - patch.window(patch.zero_shifts, 1))
        return patch.xp.clip((own - around) / (own + around + patches.TINY), 0.0, None)

    def _follow(self, patch: _ColorPatch, targets: _ColorTargets) -> tuple[Array, Array, Array, Array]:
        xp, back_projection = patch.xp, patches.look_up(targets.color_model, patch.bins)
        shifts = patch.run_mean_shift(lambda shifts: back_projection * patch.window(shifts, _WINDOW_SCALE))
        weights = back_projection * patch.window(shifts, _WINDOW_SCALE)
        x, y = (
            along * targets.size[:, axis, None, None] for axis, along in enumerate(patch.get_offsets(shifts))
        )
        xx, xy, yy = (patch.mean(product, weights) for product in (x * x, x * y, y * y))
        sizes = xp.clip(_SIDE_PER_SIGMA * xp.sqrt(xp.stack([xx, yy], axis=1)), _MIN_SIDE, None)
        # A thin, slanted target fills little of its upright box, so the score is taken over the ellipse.
        shapes = xp.stack(fit_ellipse(xp, xx, xy, yy), axis=1)
        area = xp.sum(weights, axis=(1, 2)) * xp.prod(targets.size / _SAMPLES_PER_BOX, axis=1)
        scores = area / (math.pi / 4 * targets.ellipse[:, 0] * targets.ellipse[:, 1] + 1)
        return targets.center + shifts * targets.size, sizes, shapes, scores
