"""The tracker beside OpenCV's CSRT, one frame a call, on a photo that drifts to and fro."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
from skimage import data

import gpushift as gs
from bench.timing import Case, Setting

SIZES = {"360p": (640, 360), "1080p": (1920, 1080), "4K": (3840, 2160)}


def _clip(size: tuple[int, int]) -> list[np.ndarray]:
    photo = cv2.resize(np.hstack([data.astronaut(), data.immunohistochemistry()]), size)
    photo = cv2.add(photo, np.random.default_rng(0).integers(0, 8, photo.shape, np.uint8))
    return [np.roll(photo, (step, 2 * step), axis=(0, 1)) for step in range(4)]


def _to_and_fro(frames: list[Any]) -> Iterator[Any]:
    return itertools.cycle(frames[1:] + frames[-2::-1])


def _ours(frames: list[Any], boxes: Any, later: list[Any] | None = None) -> Callable[[], Any]:
    tracker, coming = gs.Tracker(frames[0], boxes), _to_and_fro(later or frames)
    return lambda: tracker.update(next(coming))


def _peers(
    setting: Setting, frames: list[np.ndarray], boxes: Any, count: int
) -> dict[str, Callable[[], Any]]:
    if setting.device == "cuda":
        import torch

        with gs.config(kernels="off"):
            step = _ours([torch.from_numpy(frame).cuda() for frame in frames], boxes)

        def without_kernels() -> Any:
            with gs.config(kernels="off"):
                return step()

        return {"the same method in torch": without_kernels}
    trackers, coming = [cv2.TrackerCSRT.create() for _ in range(count)], _to_and_fro(frames)
    for tracker, box in zip(trackers, boxes, strict=False):
        tracker.init(frames[0], [int(value) for value in box])

    def csrt() -> Any:
        frame = next(coming)
        return [tracker.update(frame) for tracker in trackers]

    return {"CSRT" if count == 1 else f"CSRT on {count} of them": csrt}


def cases(setting: Setting) -> Iterator[Case]:
    on_cpu, sizes = setting.device == "cpu", dict.fromkeys(SIZES, (320, 180)) if setting.quick else SIZES
    one_target = (30, None) if on_cpu else (2, 0.15)  # The ratio and the time to reach.
    clips = {name: _clip(size) for name, size in sizes.items()}
    clips["1080p grey"] = [np.ascontiguousarray(frame[..., 1]) for frame in clips["1080p"]]
    for name, frames in clips.items():
        height, width = frames[0].shape[:2]
        face = [(0.17 * width, 0.14 * height, 0.1 * width, 0.22 * height)]
        ours = _ours([setting.array(frame) for frame in frames], face)
        peers = _peers(setting, frames, face, 1)
        yield Case(f"track 1 target, {name}", ours, peers, *one_target)

    frames = clips["1080p"]
    height, width = frames[0].shape[:2]
    arrays, rng = [setting.array(frame) for frame in frames], np.random.default_rng(0)
    for count in (10, 20) if setting.quick else (100, 1000):
        corners = rng.uniform(0, 0.9, (count, 2)) * (width, height)
        boxes = np.hstack([corners, rng.uniform(30, 90, (count, 2))])
        ratio = 2 if not on_cpu else 1 if count == 100 else None
        peers = _peers(setting, frames, boxes, 2)
        target_ms = 1 if count == 1000 and not on_cpu else None
        yield Case(f"track {count} targets, 1080p", _ours(arrays, boxes), peers, ratio, target_ms)

    small = [(0.2 * width, 0.19 * height, 24, 24)]
    peers = _peers(setting, frames, small, 1)
    yield Case("track 1 target of 24 px, 1080p", _ours(arrays, small), peers, *one_target)
    blank = [setting.array(np.zeros_like(frames[0]))] * 2
    yield Case("search for 1 lost target of 24 px, 1080p", _ours(arrays, small, blank), peers)

    crop = np.ascontiguousarray(frames[0][height // 7 : height // 3, width // 6 : width // 4])
    sample = setting.array(crop)

    def opencv() -> np.ndarray:
        counts = cv2.calcHist([crop], [0, 1, 2], None, [16] * 3, [0, 256] * 3)
        return cv2.calcBackProject(
            [frames[0]], [0, 1, 2], cv2.Mat(counts, wrap_channels=False), [0, 256] * 3, 1
        )

    peers = {"cv2.calcBackProject": opencv} if on_cpu else {}
    yield Case(
        "back_project 1080p",
        lambda: gs.back_project(arrays[0], sample),
        peers,
        floor_bytes=7 * width * height,
    )
