"""Targets that start in the dark, as videos that fade in and cameras that warm up do."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

_DARK_BYTES = 24  # Bytes that span less are nearly black. Other types have no known scale.
# The factor by which the range must grow, and the frames without growth after which the watch ends.
_IN_THE_DARK, _IN_THE_LIGHT = (1.5, 90), (1.02, 15)
_LEAST_CORRELATION = 0.5


def is_one_picture(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether samples of two frames are alike. Those of a sensor's noise are not."""
    with np.errstate(all="ignore"):
        before, after = (np.ravel(frame - frame.mean(axis=(0, 1))) for frame in (before, after))
        return bool(before @ after > _LEAST_CORRELATION * np.linalg.norm(before) * np.linalg.norm(after))


@dataclass
class Dawn:
    """The watch on one such target, by the range of each frame's values."""

    box: np.ndarray
    in_bytes: bool
    spread: float
    calm: int = 0
    follows: bool = True  # Whether the box moves with the tracker's, which drifts while frames are noise.

    @property
    def is_dark(self) -> bool:
        return self.spread == 0 or (self.in_bytes and self.spread < _DARK_BYTES)

    def follow(self, found: np.ndarray) -> None:
        if self.follows:
            self.box = np.r_[found[:2] + (found[2:] - self.box[2:]) / 2, self.box[2:]]

    def next_step(self, spread: float, in_box: float) -> Literal["restart", "rescale", "wait", "end"]:
        """What a frame with this range calls for. Nothing that was learnt in the dark is worth keeping."""
        was_dark = self.is_dark
        growth, patience = _IN_THE_DARK if was_dark else _IN_THE_LIGHT
        # The dark may be the picture itself, and then a light elsewhere is no reason to start again.
        if (in_box if was_dark and self.spread else spread) > growth * self.spread:
            self.spread, self.calm, self.follows = spread, 0, self.follows or was_dark
            return "restart" if was_dark else "rescale"
        self.calm += self.spread > 0
        return "wait" if self.calm < patience else "end"
