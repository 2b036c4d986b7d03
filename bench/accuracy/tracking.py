"""How well the trackers follow real targets: `python -m bench.accuracy.tracking DATA_FOLDER [--peers]`.

Under the folder lies one folder a sequence, with video.mp4 and groundtruth.txt (x,y,w,h a frame).
`--peers` adds the classic trackers and OpenCV's CSRT, which take minutes. Without it their saved rows stay.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpushift as gs
from bench import results

# Left out of the searches for settings.
LEFT_OUT = ("bicycle", "crossing", "dragonbaby", "human3", "skiing", "woman")
ABLATIONS = {
    "fixed size": {"scale_rate": 0.0, "aspect_rate": 0.0},
    "no back-projection in locating": {"color_weight": 0.0},
    "no filter updates": {"filter_rate": 0.0},
    "never lost": {"keep_score": 0.0},
}
PEERS = ("KernelTracker", "CamShiftTracker", "OpenCV CSRT", "OpenCV CSRT in grey")
SEEN, COVERED, ALLOWED = 30, 15, 10  # Frames of a recovery trial.

Follower = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def follower(kind: type) -> Follower:
    def follow(frames: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tracker = kind(frames[0], box)
        tracks = [tracker.update(frame) for frame in frames[1:]]
        return np.array([box, *(t.boxes[0] for t in tracks)]), np.array([False, *(t.lost[0] for t in tracks)])

    return follow


def retuned(**changes: float) -> Follower:
    return follower(type("Retuned", (gs.Tracker,), {"_params": gs.Tracker._params._replace(**changes)}))


def csrt(frames: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import cv2

    tracker, boxes, lost = cv2.TrackerCSRT.create(), [box], [False]
    to_bgr = cv2.COLOR_RGB2BGR if frames[0].ndim == 3 else cv2.COLOR_GRAY2BGR
    tracker.init(cv2.cvtColor(frames[0], to_bgr), [round(value) for value in box])
    for frame in frames[1:]:
        found, box = tracker.update(cv2.cvtColor(frame, to_bgr))
        boxes.append(box if found else boxes[-1])
        lost.append(not found)
    return np.array(boxes), np.array(lost)


def overlaps(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    ends = np.minimum(boxes[:, :2] + boxes[:, 2:], truth[:, :2] + truth[:, 2:])
    shared = np.clip(ends - np.maximum(boxes[:, :2], truth[:, :2]), 0, None).prod(axis=1)
    return shared / (boxes[:, 2:].prod(axis=1) + truth[:, 2:].prod(axis=1) - shared)


def scores(follow: Follower, frames: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    boxes, lost = follow(frames, truth[0])
    errors = boxes - truth
    return {
        "auc": (overlaps(boxes, truth)[:, None] > np.linspace(0, 1, 21)).mean(),
        "within_20_px": (np.hypot(*(errors[:, :2] + errors[:, 2:] / 2).T) <= 20).mean(),
        "lost": lost.mean(),
    }


def covered_clips(frames: np.ndarray, truth: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clips whose target is covered, by flat colour or by other scenery, and returns at a random place."""
    rng, size = np.random.default_rng(0), np.array(frames.shape[2:0:-1])
    back, length = SEEN + COVERED, SEEN + COVERED + ALLOWED
    for trial in range(4):
        first = (len(frames) - length) * trial // 4
        clip, boxes = frames[first : first + length].copy(), truth[first : first + length].copy()
        for frame, (x, y, width, height) in zip(clip[SEEN:back], boxes[SEEN:back], strict=True):
            left, top = max(int(x - width / 5), 0), max(int(y - height / 5), 0)
            area = np.s_[top : int(y + 1.2 * height) + 1, left : int(x + 1.2 * width) + 1]
            scenery = np.roll(frame, size[::-1] // 2, axis=(0, 1))[area]
            frame[area] = scenery if trial % 2 else frame[::8, ::8].mean(axis=(0, 1))
        jump = (rng.uniform(0.15, 0.85, 2) * size - boxes[back, :2] - boxes[back, 2:] / 2).astype(int)
        clip[back:] = np.roll(clip[back:], jump[::-1], axis=(1, 2))
        boxes[back:, :2] += jump
        yield clip, boxes


def recovery(follow: Follower, frames: np.ndarray, truth: np.ndarray) -> list[tuple[float, bool]]:
    """For each clip that was tracked until the cover: the share of it reported lost, and if it was found."""
    trials = []
    for clip, wanted in covered_clips(frames, truth):
        boxes, lost = follow(clip, wanted[0])
        on_target = (overlaps(boxes, wanted) > 0.3) & ~lost
        if on_target[SEEN - 1]:
            trials.append((lost[SEEN : SEEN + COVERED].mean(), on_target[-ALLOWED:].any()))
    return trials


def summary(by_sequence: dict[str, dict[str, float]]) -> dict[str, Any]:
    rows = list(by_sequence.values())
    means = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
    if left_out := [by_sequence[name]["auc"] for name in LEFT_OUT if name in by_sequence]:
        means["auc_left_out"] = np.mean(left_out)
    return {key: round(float(value), 3) for key, value in means.items()}


def main() -> None:
    import av
    import cv2

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", action="store_true")
    arguments = parser.parse_args()
    if not (videos := sorted(arguments.data.glob("**/groundtruth.txt"))):
        parser.error(f"{arguments.data} holds no sequence with a groundtruth.txt")
    ours = follower(gs.Tracker)
    others = {name: retuned(**changes) for name, changes in ABLATIONS.items()}
    if arguments.peers:
        others |= {name: follower(getattr(gs, name)) for name in ("KernelTracker", "CamShiftTracker")}
        others["OpenCV CSRT"] = csrt
    table: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    trials = []
    for path in videos:
        name, truth = path.parent.name, np.loadtxt(path, delimiter=",")
        with av.open(str(path.with_name("video.mp4"))) as video:
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
        grey = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames])
        table["Tracker"][name] = scores(ours, frames, truth)
        table["in grey"][name] = scores(ours, grey, truth)
        table["every third frame"][name] = scores(ours, frames[::3], truth[::3])
        table["backwards"][name] = scores(ours, frames[::-1], truth[::-1])
        if arguments.peers:
            table["OpenCV CSRT in grey"][name] = scores(csrt, grey, truth)
        for label, follow in others.items():
            table[label][name] = scores(follow, frames, truth)
        trials += recovery(ours, frames, truth)
        print(f"{name:20}", *(f"{rows[name]['auc']:.2f}" for rows in table.values()), flush=True)
    figures = {label: summary(rows) for label, rows in table.items()}
    noticed, found = np.mean(trials, axis=0).round(3).tolist()
    figures["covered"] = {"trials": len(trials), "reported_lost": noticed, "found_within_ten_frames": found}
    for key in ("auc", "lost"):
        figures[f"{key}_by_sequence"] = {
            name: round(float(row[key]), 3) for name, row in table["Tracker"].items()
        }
    for label, row in figures.items():
        print(f"{label:32}{row}")
    saved = results.FOLDER / "tracking-accuracy.json"
    earlier = json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {}
    results.save(saved.stem, {label: earlier[label] for label in PEERS if label in earlier} | figures)


if __name__ == "__main__":
    main()
