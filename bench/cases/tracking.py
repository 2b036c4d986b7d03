"""Tracking beside OpenCV, or plain torch, one frame a call, on a photo that drifts to and fro."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from skimage import data

import gpushift as gs
from bench.timing import Case, Setting

SIZES = {"360p": (640, 360), "1080p": (1920, 1080), "4K": (3840, 2160)}
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1)
_CHANNELS = [0, 1, 2]


def _clip(size: tuple[int, int]) -> list[np.ndarray]:
    photo = cv2.resize(np.hstack([data.astronaut(), data.immunohistochemistry()]), size)
    photo = cv2.add(photo, np.random.default_rng(0).integers(0, 8, photo.shape, np.uint8))
    return [np.roll(photo, (step, 2 * step), axis=(0, 1)) for step in range(4)]


def _boxes(frame: np.ndarray, count: int) -> np.ndarray:
    """The face, or many boxes at random."""
    size, rng = np.array(frame.shape[1::-1]), np.random.default_rng(0)
    if count == 1:
        return np.array([[0.17, 0.14, 0.1, 0.22]]) * np.tile(size, 2)
    return np.hstack([rng.uniform(0, 1, (count, 2)) * (size - 90), rng.uniform(30, 90, (count, 2))])


def _to_and_fro(frames: list[Any]) -> Iterator[Any]:
    return itertools.cycle(frames[1:] + frames[-2::-1])


def _following(kind: Any, frames: list[Any], boxes: Any, later: list[Any] | None = None) -> Callable[[], Any]:
    """Starts at its first call, so that the cases which are left out cost nothing."""

    def steps() -> Iterator[Any]:
        yield from map(kind(frames[0], boxes).update, _to_and_fro(later or frames))

    return partial(next, steps())


def _csrt(frames: list[np.ndarray], boxes: np.ndarray) -> dict[str, Callable[[], Any]]:
    trackers, coming = [cv2.TrackerCSRT.create() for _ in boxes], _to_and_fro(frames)
    for tracker, box in zip(trackers, boxes, strict=True):
        tracker.init(frames[0], [int(value) for value in box])

    def csrt() -> Any:
        frame = next(coming)
        return [tracker.update(frame) for tracker in trackers]

    return {"CSRT" if len(boxes) == 1 else f"CSRT on {len(boxes)} of them": csrt}


def _beside_torch(setting: Setting) -> bool:
    return setting.device == "cuda" or setting.library == "portable"


def _plain(setting: Setting) -> tuple[Any, Callable[[np.ndarray], Any]]:
    """The module of plain torch, and what makes its tensors."""
    from bench import plain_tracking

    return plain_tracking, replace(setting, library="torch").array


def _ratio(setting: Setting, over_opencv: float | None) -> float | None:
    return 1 if setting.library == "portable" else 2 if setting.device == "cuda" else over_opencv


def cases(setting: Setting) -> Iterator[Case]:
    clips = {name: _clip((320, 180) if setting.quick else size) for name, size in SIZES.items()}
    frames, few = clips["1080p"], setting.quick or setting.library == "portable"
    clips["1080p grey"] = [np.ascontiguousarray(frame[..., 1]) for frame in frames]
    for name, clip in clips.items():
        yield _tracking(setting, f"track 1 target, {name}", clip, _boxes(clip[0], 1), 30, 0.15)
    count = 10 if setting.quick else 100
    yield _tracking(setting, f"track {count} targets, 1080p", frames, _boxes(frames[0], count), 1)
    if not few:
        yield _tracking(setting, "track 1000 targets, 1080p", frames, _boxes(frames[0], 1000), None, 1)
    small = np.array([(0.2 * frames[0].shape[1], 0.19 * frames[0].shape[0], 24, 24)])
    yield (case := _tracking(setting, "track 1 target of 24 px, 1080p", frames, small, 30, 0.15))
    first, blank = setting.array(frames[0]), setting.array(np.zeros_like(frames[0]))
    searching = _following(gs.Tracker, [first], small, [blank, blank])
    yield Case("search for 1 lost target of 24 px, 1080p", searching, case.peers)
    planar = [setting.array(np.moveaxis(frame, -1, 0).astype(np.float32, order="C")) for frame in frames]
    case = _tracking(
        setting, "track 1 target, 1080p float32, channels first", frames, _boxes(frames[0], 1), 30
    )
    case.product = _following(gs.Tracker, planar, _boxes(frames[0], 1))
    yield case
    yield from _classics(setting, frames, 20 if few else 1000)


def _tracking(
    setting: Setting,
    name: str,
    frames: list[np.ndarray],
    boxes: np.ndarray,
    over_csrt: float | None,
    milliseconds: float | None = None,
) -> Case:
    if _beside_torch(setting):
        plain, tensor = _plain(setting)
        peers = {"plain torch": _following(plain.Tracker, list(map(tensor, frames)), boxes)}
    else:
        peers = _csrt(frames, boxes[:2])
    ours = _following(gs.Tracker, list(map(setting.array, frames)), boxes)
    return Case(
        name, ours, peers, _ratio(setting, over_csrt), milliseconds if setting.device == "cuda" else None
    )


def _projection(image: np.ndarray, sample: np.ndarray, top: float) -> Callable[[], np.ndarray]:
    """OpenCV's, with its histogram made beforehand."""
    counts = cv2.calcHist([sample], _CHANNELS, None, [16] * 3, [0, top] * 3)
    table = cv2.Mat(counts * (255 / counts.max()), wrap_channels=False)
    return partial(cv2.calcBackProject, [image], _CHANNELS, table, [0, top] * 3, 1)


def _classics(setting: Setting, frames: list[np.ndarray], many: int) -> Iterator[Case]:
    frame, (height, width), ratio = frames[0], frames[0].shape[:2], _ratio(setting, 2)
    face = x, y, wide, tall = width // 6, height // 7, width // 12, height // 5
    crop = frame[y : y + tall, x : x + wide].copy()
    projected, images = _projection(frame, crop, 256), {"1080p": (frame, crop, 256)}
    plain, tensor = _plain(setting) if _beside_torch(setting) else (None, np.asarray)
    if not plain:
        images["1080p float32"] = (frame / np.float32(256), crop / np.float32(256), 1)
        images["1080p uint16"] = (frame * np.uint16(256), crop * np.uint16(256), 65536)
        images["321x239"] = (frame[:239, :321].copy(), crop[:40, :30].copy(), 256)
    for name, (image, sample, top) in images.items():
        ours = partial(gs.back_project, setting.array(image), setting.array(sample), bounds=(0, top))
        peers: dict[str, Callable[[], Any]] = {"cv2.calcBackProject": _projection(image, sample, top)}
        if plain:
            peers = {"plain torch": partial(plain.back_project, tensor(image), tensor(sample))}
        yield Case(
            f"back_project {name}", ours, peers, ratio, floor_bytes=image.nbytes + image[..., 0].size * 4
        )
    weights = projected()
    maps = {
        "1 box, 1080p": (weights, np.array([face])),
        "1 box of 24 px, 1080p": (weights, np.array([(x, y, 24, 24)])),
        "1 box, 1080p float32": (weights.astype(np.float32), np.array([face])),
        f"{many} boxes, 1080p": (weights, _boxes(frame, many).astype(int)),
    }
    for function, kind, opencv, in_torch in (
        (gs.shift_boxes, gs.KernelTracker, cv2.meanShift, "shift_box"),
        (gs.cam_shift, gs.CamShiftTracker, cv2.CamShift, "cam_shift"),
    ):
        label = "plain torch" if plain else f"cv2.{opencv.__name__}"
        peer = getattr(plain, in_torch) if plain else lambda *both, opencv=opencv: opencv(*both, _STOP)
        for name, (values, boxes) in maps.items():
            ours, each = partial(function, setting.array(values), boxes), partial(peer, tensor(values))
            peers = {label: partial(lambda each, rows: list(map(each, rows)), each, boxes.tolist())}
            yield Case(f"{function.__name__} {name}", ours, peers, ratio)
        peers = {f"cv2.calcBackProject, {label}": partial(lambda peer: peer(projected(), face), peer)}
        if plain and kind is gs.KernelTracker:
            peers = {label: _following(plain.KernelTracker, list(map(tensor, frames)), face)}
        elif plain:
            whole = partial(plain.back_project, tensor(frame), tensor(crop))
            peers = {label: partial(lambda whole: plain.cam_shift(whole(), face), whole)}
        following = _following(kind, list(map(setting.array, frames)), face)
        yield Case(f"{kind.__name__} 1 target, 1080p", following, peers, ratio)
