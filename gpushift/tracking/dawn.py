"""Targets that start in the dark, as videos that fade in and cameras that warm up do."""

from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np

_DARK_BYTES = 24  # Bytes that span less are nearly black. Other types have no known scale.
# The factor by which the range must grow, and the frames without growth after which the watch ends.
_IN_THE_DARK, _IN_THE_LIGHT = (1.5, 90), (1.02, 15)
_MIN_CORRELATION = 0.5
_PARTS, _MIN_STRUCTURE = 4, 0.05  # Along a side, and the share of the variance that lies between them.


def is_one_picture(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether samples of two frames are alike. Those of a sensor's noise are not."""
    with np.errstate(all="ignore"):
        before, after = (np.ravel(frame - frame.mean(axis=(0, 1))) for frame in (before, after))
        return bool(before @ after > _MIN_CORRELATION * np.linalg.norm(before) * np.linalg.norm(after))


def is_featureless(patch: np.ndarray) -> bool:
    """Whether a patch's parts differ in their means by no more than noise would make them."""
    down, across = (max(1, length // _PARTS) for length in patch.shape[:2])
    rows, columns = patch.shape[0] // down, patch.shape[1] // across
    parts = patch[: rows * down, : columns * across].reshape(rows, down, columns, across, -1)
    between, overall = parts.mean(axis=(1, 3)).var(axis=(0, 1)).sum(), parts.var(axis=(0, 1, 2, 3)).sum()
    return bool(between <= overall * max(_MIN_STRUCTURE, min(3 / (down * across), 0.9)))


@dataclass
class Dawn:
    """The watch on one such target, by the range of each frame's values."""

    box: np.ndarray
    in_bytes: bool
    spread: float
    calm: int = 0
    follows: bool = True  # Whether the box moves with the tracker's, which drifts while frames are noise.
    unseen: bool | None = None  # Whether every frame has been noise at the box. None before the first.

    @property
    def is_dark(self) -> bool:
        return self.spread == 0 or (self.in_bytes and self.spread < _DARK_BYTES)

    @property
    def surroundings(self) -> tuple[slice, ...]:
        x, y, width, height = self.box
        return tuple(
            slice(max(int(at - side / 2), 0), ceil(at + 1.5 * side)) for at, side in ((y, height), (x, width))
        )

    def may_be_noise(self, in_box: float) -> bool:
        return self.in_bytes and self.unseen is not False and in_box < _DARK_BYTES

    def follow(self, found: np.ndarray) -> None:
        if self.follows:
            self.box = np.r_[found[:2] + (found[2:] - self.box[2:]) / 2, self.box[2:]]

    def next_step(
        self, spread: float, in_box: float, is_noise: bool
    ) -> Literal["restart", "rescale", "wait", "end"]:
        """What a frame with this range calls for. Nothing that was learnt in the dark is worth keeping."""
        was_dark = self.is_dark
        was_unseen, self.unseen = self.unseen, is_noise
        if is_noise or was_unseen:
            self.spread, self.follows = spread, not is_noise
            return "wait" if is_noise else "restart"
        growth, patience = _IN_THE_DARK if was_dark else _IN_THE_LIGHT
        # The dark may be the picture itself, and then a light elsewhere is no reason to start again.
        if (in_box if was_dark and self.spread else spread) > growth * self.spread:
            self.spread, self.calm, self.follows = spread, 0, self.follows or was_dark
            return "restart" if was_dark else "rescale"
        self.calm += self.spread > 0
        return "wait" if self.calm < patience else "end"
