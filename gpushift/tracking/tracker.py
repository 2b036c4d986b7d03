"""The default tracker."""

from typing import NamedTuple

import numpy as np

from gpushift.backend.arrays import moved_like, to_host
from gpushift.backend.libraries import Array
from gpushift.tracking.base import BaseTracker


class _State(NamedTuple):
    boxes: Array
    models: Array


def _look(pixels: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 24)] * 2), -1).reshape(-1, 2)
    offsets = offsets[(offsets**2).sum(1) < 0.25]
    x, y = np.clip(box[:2] + (offsets + 0.5) * box[2:], 0, np.array(pixels.shape[1::-1]) - 1).astype(int).T
    top = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    levels = np.clip(np.nan_to_num(pixels[y, x] / top) * 16, 0, 15).astype(int)
    bins = levels @ 16 ** np.arange(pixels.shape[2])
    counts = np.bincount(bins, 0.25 - (offsets**2).sum(1), 4096)
    return offsets, bins, counts / counts.sum()


class Tracker(BaseTracker):
    """Follow many targets through a video.

    Parameters
    ----------
    frame
        The first frame: grey or colour, channels first or last.
    boxes
        (n, 4) of x, y, width and height. Their ids are 0 to n - 1.
    device
        Where the tracker lives: by default, with `frame`. NumPy frames can feed one on a GPU.
    """

    def _start(self, pixels: Array, boxes: Array) -> _State:
        models = np.array([_look(to_host(pixels), box)[2] for box in to_host(boxes)]).reshape(-1, 4096)
        return _State(boxes, moved_like(models, boxes))

    def _advance(self, pixels: Array, state: _State) -> tuple[_State, Array, Array, Array]:
        boxes, scores = to_host(state.boxes).copy(), np.zeros(state.boxes.shape[0], np.float32)
        for row, model in enumerate(to_host(state.models)):
            for _ in range(8):
                offsets, bins, seen = _look(to_host(pixels), boxes[row])
                weights = np.sqrt(model[bins] / seen[bins]) + 1e-9
                boxes[row, :2] += weights @ offsets / weights.sum() * boxes[row, 2:]
                scores[row] = min(np.sqrt(model * seen).sum(), 1)
        moved, rated = moved_like(boxes, pixels), moved_like(scores, pixels)
        return _State(moved, state.models), moved, rated, rated < 0.4
