"""Annotated videos, and the clips that are cut from them to measure and tune the tracker."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

SEEN, COVERED, ALLOWED = 30, 15, 10  # The frames of a covered clip.
BEFORE_EXIT, AFTER_EXIT = 40, 60
_OCCLUDED_FRAMES = 100
_JITTER = 0.015  # Of a box's sides: about how well people repeat a box.


class Clip(NamedTuple):
    frames: list[np.ndarray]
    truth: np.ndarray  # A box a frame, which is NaN while the target is away.
    first_box: np.ndarray


class Crowd(NamedTuple):
    frames: np.ndarray
    truth: np.ndarray  # MOTChallenge rows.
    detections: np.ndarray

    def reverse(self) -> "Crowd":
        tables = (np.column_stack([len(self.frames) + 1 - rows[:, 0], rows[:, 1:]]) for rows in self[1:])
        return Crowd(self.frames[::-1], *tables)

    def cut(self, first: int, count: int) -> "Crowd":
        tables = (np.column_stack([rows[:, 0] - first, rows[:, 1:]]) for rows in self[1:])
        kept = (rows[(rows[:, 0] > 0) & (rows[:, 0] <= count)] for rows in tables)
        return Crowd(self.frames[first : first + count], *kept)


def read_frames(folder: Path, cache: Path | None = None) -> np.ndarray:
    """The folder's video.mp4. With a `cache` folder, it is decoded once and then mapped."""
    import av

    if cache is None or not (saved := cache / f"{folder.name}.npy").exists():
        with av.open(str(folder / "video.mp4")) as video:
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
        if cache is None:
            return frames
        np.save(saved, frames)
    return np.asarray(np.load(saved, mmap_mode="r"))


def read_sequence(folder: Path, cache: Path | None = None) -> Clip:
    truth = np.loadtxt(folder / "groundtruth.txt", delimiter=",")
    return Clip(list(read_frames(folder, cache)), truth, truth[0])


def read_crowd(folder: Path, cache: Path | None = None) -> Crowd:
    return Crowd(
        read_frames(folder, cache),
        *(np.loadtxt(folder / name, delimiter=",") for name in ("gt.txt", "det.txt")),
    )


def cut(clip: Clip, frames: slice) -> Clip:
    return Clip(clip.frames[frames], clip.truth[frames], clip.truth[frames][0])


def jitter(clip: Clip, rng: np.random.Generator) -> Clip:
    move, growth = rng.normal(0, _JITTER, (2, 2)) * clip.first_box[2:]
    return clip._replace(first_box=clip.first_box + np.r_[move - growth / 2, growth])


def make_gray(clip: Clip) -> Clip:
    return clip._replace(frames=[frame[..., 1] for frame in clip.frames])


def vary(clip: Clip, rng: np.random.Generator) -> Clip:
    """At most 300 frames from a random start, maybe backwards, at double speed or in grey."""
    clip = cut(clip, np.s_[:: rng.choice([-1, 1])])
    clip = cut(clip, np.s_[int(rng.uniform(0, 0.4) * len(clip.frames)) :: rng.choice([1, 1, 2])])
    clip = jitter(cut(clip, np.s_[:300]), rng)
    return make_gray(clip) if rng.random() < 0.15 else clip


def cover(clip: Clip, rng: np.random.Generator) -> Clip:
    """The target is covered, by flat colour or by other scenery, and returns at a random place."""
    back, size = SEEN + COVERED, np.array(clip.frames[0].shape[1::-1])
    first, is_flat = rng.integers(len(clip.frames) - back - ALLOWED + 1), rng.random() < 0.5
    frames, truth = (
        clip.frames[first : first + back + ALLOWED],
        clip.truth[first : first + back + ALLOWED].copy(),
    )
    for index, (x, y, width, height) in enumerate(truth[SEEN:back], SEEN):
        left, top = max(int(x - width / 5), 0), max(int(y - height / 5), 0)
        area = np.s_[top : int(y + 1.2 * height) + 1, left : int(x + 1.2 * width) + 1]
        frame = frames[index] = frames[index].copy()
        frame[area] = (
            frame[::8, ::8].mean(axis=(0, 1)) if is_flat else np.roll(frame, size[::-1] // 2, (0, 1))[area]
        )
    jump = (rng.uniform(0.15, 0.85, 2) * size - truth[back, :2] - truth[back, 2:] / 2).astype(int)
    frames[back:] = [np.roll(frame, jump[::-1], axis=(0, 1)) for frame in frames[back:]]
    truth[back:, :2] += jump
    truth[SEEN:back] = np.nan
    return Clip(frames, truth, truth[0])


def occlude(clip: Clip, rng: np.random.Generator) -> Clip:
    """A patch of other scenery, about as wide as the target and taller, slides across it."""
    first = rng.integers(max(len(clip.frames) - _OCCLUDED_FRAMES, 1))
    clip = cut(clip, np.s_[first : first + _OCCLUDED_FRAMES])
    frames, limit = list(clip.frames), np.array(clip.frames[0].shape[1::-1])
    size = (
        np.minimum(clip.first_box[2:] * rng.uniform((0.7, 1.2), (1.4, 2)), limit // (2, 1) - 1).astype(int)
        + 1
    )
    corner = (clip.first_box[:2] + limit / 2).astype(int)  # Half a frame from the target.
    patch = np.roll(frames[0], -corner[::-1], axis=(0, 1))[: size[1], : size[0]]
    speed = rng.choice([-1, 1]) * rng.uniform(0.06, 0.16)  # In widths a frame.
    for index, box in enumerate(clip.truth):
        offset = (index - _OCCLUDED_FRAMES // 3) * speed
        start = (box[:2] + box[2:] * (0.5 + offset, 0.5) - size / 2).astype(int)
        (left, top), (right, bottom) = np.clip([start, start + size], 0, limit)
        if index and abs(offset) < 2 and left < right and top < bottom:
            frames[index] = frames[index].copy()
            shown = patch[top - start[1] : bottom - start[1], left - start[0] : right - start[0]]
            frames[index][top:bottom, left:right] = shown
    return clip._replace(frames=frames)


def list_exits(crowd: Crowd) -> list[Clip]:
    """A clip around each person's leaving, and each entry played backwards."""
    (frames, truth, _), clips = crowd, []
    for person in np.unique(truth[:, 1]):
        rows, boxes = truth[truth[:, 1] == person], np.full((len(frames), 4), np.nan)
        boxes[rows[:, 0].astype(int) - 1] = rows[:, 2:6]
        for step in 1, -1:
            seen = np.flatnonzero(np.isfinite(boxes[::step, 0]))[-BEFORE_EXIT:]
            if seen[-1] + AFTER_EXIT < len(frames):
                whole = Clip(list(frames[::step]), boxes[::step], boxes[0])
                clips.append(cut(whole, np.s_[seen[0] : seen[-1] + AFTER_EXIT]))
    return clips
