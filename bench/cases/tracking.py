"""The tracker beside OpenCV's CSRT, one frame a call, on a photo that drifts to and fro."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from skimage import data

import gpushift as gs
from bench.timing import Case, Setting

SIZES = {"360p": (640, 360), "1080p": (1920, 1080), "4K": (3840, 2160)}
_TORCH_TARGETS = 32  # One batch. A thousand would take seconds a frame.


def _clip(size: tuple[int, int]) -> list[np.ndarray]:
    photo = cv2.resize(np.hstack([data.astronaut(), data.immunohistochemistry()]), size)
    photo = cv2.add(photo, np.random.default_rng(0).integers(0, 8, photo.shape, np.uint8))
    return [np.roll(photo, (step, 2 * step), axis=(0, 1)) for step in range(4)]


def _to_and_fro(frames: list[Any]) -> Iterator[Any]:
    return itertools.cycle(frames[1:] + frames[-2::-1])


def _ours(
    frames: list[Any], boxes: Any, later: list[Any] | None = None, kind: type = gs.Tracker
) -> Callable[[], Any]:
    tracker, coming = kind(frames[0], boxes), _to_and_fro(later or frames)
    return lambda: tracker.update(next(coming))


def _peers(
    setting: Setting, frames: list[np.ndarray], boxes: Any, count: int
) -> dict[str, Callable[[], Any]]:
    if setting.device == "cuda":
        import torch

        with gs.config(kernels="off"):
            step = _ours([torch.from_numpy(frame).cuda() for frame in frames], boxes[:_TORCH_TARGETS])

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
        scale = {} if on_cpu else dict.fromkeys(peers, max(count / _TORCH_TARGETS, 1))
        ours = _ours(arrays, boxes)
        yield Case(f"track {count} targets, 1080p", ours, peers, ratio, target_ms, peer_scale=scale)

    small = [(0.2 * width, 0.19 * height, 24, 24)]
    peers = _peers(setting, frames, small, 1)
    yield Case("track 1 target of 24 px, 1080p", _ours(arrays, small), peers, *one_target)
    blank = [setting.array(np.zeros_like(frames[0]))] * 2
    yield Case("search for 1 lost target of 24 px, 1080p", _ours(arrays, small, blank), peers)

    yield from _classics(setting, frames)


def _classics(setting: Setting, frames: list[np.ndarray]) -> Iterator[Case]:
    height, width = frames[0].shape[:2]
    arrays, stop = (
        [setting.array(frame) for frame in frames],
        (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1),
    )
    face = x, y, wide, tall = width // 6, height // 7, width // 12, height // 5
    crop, bins, bounds = frames[0][y : y + tall, x : x + wide].copy(), [0, 1, 2], [0, 256] * 3
    counts = cv2.calcHist([crop], bins, None, [16] * 3, bounds)
    table, sample = cv2.Mat(counts * (255 / counts.max()), wrap_channels=False), setting.array(crop)

    def projected() -> np.ndarray:
        return cv2.calcBackProject([frames[0]], bins, table, bounds, 1)

    def case(name: str, ours: Callable[[], Any], label: str, peer: Callable[[], Any], **more: Any) -> Case:
        return Case(name, ours, {label: peer} if setting.device == "cpu" else {}, **more)

    ours: Callable[[], Any] = partial(gs.back_project, arrays[0], sample)
    yield case("back_project 1080p", ours, "cv2.calcBackProject", projected, floor_bytes=7 * width * height)
    weights, rng = projected(), np.random.default_rng(0)
    many = np.hstack([rng.uniform(0, 0.9, (1000, 2)) * (width, height), rng.uniform(30, 90, (1000, 2))])
    for function, kind, peer in (
        (gs.shift_boxes, gs.KernelTracker, cv2.meanShift),
        (gs.cam_shift, gs.CamShiftTracker, cv2.CamShift),
    ):
        label = f"cv2.{peer.__name__}"
        for name, boxes in (("1 box", np.array([face])), ("1000 boxes", many.astype(int))):
            ours, rows = partial(function, setting.array(weights), boxes), boxes.tolist()
            each = partial(_each_box, peer, weights, rows, stop)
            yield case(f"{function.__name__} {name}, 1080p", ours, label, each)
        yield case(
            f"{kind.__name__} 1 target, 1080p",
            _ours(arrays, face, kind=kind),
            f"cv2.calcBackProject, {label}",
            partial(lambda peer: peer(projected(), face, stop), peer),
        )


def _each_box(peer: Callable[..., Any], weights: np.ndarray, boxes: list[Any], stop: Any) -> list[Any]:
    return [peer(weights, box, stop) for box in boxes]
