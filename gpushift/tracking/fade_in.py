"""Targets that start in the dark, as in a video that fades in or a camera that warms up.

Such a target is learnt again each time the range of values at its box grows, until the picture is no longer
dark. Its exposure then follows the range, until that has been steady for some frames.
"""

from dataclasses import dataclass, field
from math import ceil
from typing import Literal

import numpy as np

from gpushift.backend.arrays import to_host
from gpushift.backend.libraries import Array
from gpushift.tracking.exposure import subsample_frame

FadeInAction = Literal["restart", "rescale", "wait", "end"]

_MIN_UINT8_RANGE = 24  # A uint8 frame that spans less is nearly black. Other types have no known scale.
# The factor by which the range must grow, and the frames without growth that end the fade.
_DARK_GROWTH, _DARK_PATIENCE = 1.5, 90  # Noise alone changes a dark frame's range by tens of percent.
_LIT_GROWTH, _LIT_PATIENCE = 1.02, 15
_MIN_CORRELATION = 0.5  # Between two frames of one scene. Frames of noise have about 0.
_BLOCKS_ALONG_PATCH = 4
# A patch has structure if this fraction of its variance lies between its blocks. For noise in blocks of
# m pixels the fraction is 1 / m, so the threshold is _NOISE_MARGIN / m, kept within the two limits.
_NOISE_MARGIN, _MIN_STRUCTURE, _MAX_STRUCTURE = 3, 0.05, 0.9


@dataclass
class FadeInState:
    """The fade at one target."""

    box: np.ndarray  # Where to learn it again.
    is_uint8: bool
    value_range: float
    steady_frames: int = 0
    follows_tracker: bool = True  # Whether `box` moves with the tracker's, which drifts on frames of noise.
    only_noise: bool | None = None  # Whether every frame so far was noise at the box. None before the first.

    @property
    def is_dark(self) -> bool:
        return self.value_range == 0 or (self.is_uint8 and self.value_range < _MIN_UINT8_RANGE)

    def follow(self, found: np.ndarray) -> None:
        """Centre the box on the tracker's."""
        if self.follows_tracker:
            self.box = np.r_[found[:2] + (found[2:] - self.box[2:]) / 2, self.box[2:]]

    def shows_noise(self, pixels: Array, box_range: float) -> bool:
        """For a frame that does not resemble the last: whether the box and its surroundings are blank."""
        if not self.is_uint8 or self.only_noise is False or box_range >= _MIN_UINT8_RANGE:
            return False
        x, y, width, height = self.box
        rows, columns = (
            slice(max(int(at - side / 2), 0), ceil(at + 1.5 * side)) for at, side in ((y, height), (x, width))
        )
        return not _has_structure(to_host(pixels[rows, columns, ...]))  # synchronize

    def choose_action(self, value_range: float, box_range: float, is_noise: bool) -> FadeInAction:
        """What a frame with these ranges calls for. A model that was learnt in the dark is discarded."""
        was_dark = self.is_dark
        was_noise, self.only_noise = self.only_noise, is_noise
        if is_noise or was_noise:
            self.value_range, self.follows_tracker = value_range, not is_noise
            return "wait" if is_noise else "restart"
        growth, patience = (_DARK_GROWTH, _DARK_PATIENCE) if was_dark else (_LIT_GROWTH, _LIT_PATIENCE)
        # In a scene that is dim but not blank, only light at the box counts: a lamp elsewhere does not.
        if (box_range if was_dark and self.value_range else value_range) > growth * self.value_range:
            self.value_range, self.steady_frames = value_range, 0
            self.follows_tracker |= was_dark
            return "restart" if was_dark else "rescale"
        self.steady_frames += self.value_range > 0
        return "wait" if self.steady_frames < patience else "end"


@dataclass
class FadeIns:
    """The fades of a tracker's targets."""

    by_id: dict[int, FadeInState] = field(default_factory=dict)
    last_frame: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # Subsampled.

    def start(self, pixels: Array, ids: np.ndarray, boxes: np.ndarray, ranges: Array, is_uint8: bool) -> None:
        """Watch those of these new targets that start in the dark."""
        ranges = to_host(ranges[:, 0]).tolist()  # synchronize
        for key, box, value_range in zip(ids.tolist(), boxes, ranges, strict=True):
            self.by_id.pop(key, None)
            if (state := FadeInState(box, is_uint8, value_range)).is_dark:
                self.by_id[key] = state
        if self.by_id:
            self.last_frame = to_host(subsample_frame(pixels)).copy()  # synchronize

    def choose_actions(self, pixels: Array, ranges: Array) -> np.ndarray:
        """A FadeInAction for each watched target, from the `ranges` of the exposure at its box."""
        before, self.last_frame = self.last_frame, to_host(subsample_frame(pixels)).copy()  # synchronize
        flickers, actions = not _are_correlated(before, self.last_frame), []
        ranges = to_host(ranges).tolist()  # synchronize
        for state, (value_range, box_range) in zip(self.by_id.values(), ranges, strict=True):
            state.follows_tracker &= not flickers
            is_noise = flickers and state.shows_noise(pixels, box_range)
            actions.append(state.choose_action(value_range, box_range, is_noise))
        return np.array(actions)


def _are_correlated(before: np.ndarray, after: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        before, after = (np.ravel(frame - frame.mean(axis=(0, 1))) for frame in (before, after))
        return bool(before @ after > _MIN_CORRELATION * np.linalg.norm(before) * np.linalg.norm(after))


def _has_structure(patch: np.ndarray) -> bool:
    """Whether the means of a patch's blocks differ by more than noise would make them."""
    down, across = (max(1, length // _BLOCKS_ALONG_PATCH) for length in patch.shape[:2])
    rows, columns = patch.shape[0] // down, patch.shape[1] // across
    blocks = patch[: rows * down, : columns * across].reshape(rows, down, columns, across, -1)
    between, overall = blocks.mean(axis=(1, 3)).var(axis=(0, 1)).sum(), blocks.var(axis=(0, 1, 2, 3)).sum()
    return bool(between > overall * np.clip(_NOISE_MARGIN / (down * across), _MIN_STRUCTURE, _MAX_STRUCTURE))
