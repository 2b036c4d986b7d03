"""How well the trackers follow real targets: `python -m bench.accuracy.tracking DATA_FOLDER [PART ...]`.

Under tracking/ lies a folder a sequence, with video.mp4 and groundtruth.txt (x,y,w,h a frame). crowd/ has
video.mp4, and MOTChallenge's gt.txt and det.txt. The saved rows of the parts that are not run stay.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import gpushift as gs
from bench import results
from bench.accuracy import tracking_clips as clips
from bench.accuracy import tracking_metrics as metrics
from bench.accuracy.tracking_clips import ALLOWED, COVERED, SEEN, Clip
from bench.accuracy.tracking_tune import retune

# The sequences that were added after version 0.1.0 was tuned.
NEWER = (
    *("biker", "bolt2", "car4", "davis_bear", "davis_camel", "davis_rhino", "davis_swan", "fish", "girl"),
    *("man", "soccer", "surfer", "tiger1", "tir_birds", "tlp_bike", "tlp_motorcyclechase"),
)
FOLDS = Path(__file__).with_name("tracking_folds.json")  # The settings from `tracking_tune --fold` 0 and 1.
_STARTS = 5  # The true box, and jittered ones.

Row = dict[str, float]
Follower = Callable[[list[np.ndarray], np.ndarray], np.ndarray]


def follow_with_csrt(frames: list[np.ndarray], box: np.ndarray) -> np.ndarray:
    import cv2

    tracker, rows = cv2.TrackerCSRT.create(), [(*box, 1, 0)]
    tracker.init(cv2.cvtColor(frames[0], cv2.COLOR_RGB2BGR), [round(value) for value in box])
    for frame in frames[1:]:
        found, box = tracker.update(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        rows.append((*(box if found else rows[-1][:4]), found, not found))
    return np.array(rows, float)


def rate(runs: list[tuple[str, Follower, Clip]]) -> Row:
    rows = [follow(clip.frames, clip.first_box) for _, follow, clip in runs]
    overlaps = [
        metrics.compute_overlaps(found, clip.truth) for found, (*_, clip) in zip(rows, runs, strict=True)
    ]
    aucs, is_newer = np.array(list(map(metrics.compute_auc, overlaps))), [name in NEWER for name, *_ in runs]
    pooled = metrics.rate_scores(np.concatenate(rows), np.concatenate(overlaps))
    return {"auc": aucs.mean(), "auc_newer": aucs[is_newer].mean()} | pooled


def rate_recovery(sequences: dict[str, Clip]) -> Row:
    """Of the clips that were followed until the cover: the share of it that is lost, and if it is found."""
    trials, rng = [], np.random.default_rng(0)
    for clip in [clip for clip in sequences.values() if len(clip.frames) >= SEEN + COVERED + ALLOWED] * 4:
        frames, truth, box = clips.cover(clip, rng)
        rows = metrics.follow(gs.Tracker, frames, box)
        on_target = (metrics.compute_overlaps(rows, truth) > 0.3) & (rows[:, 5] == 0)
        if on_target[SEEN - 1]:
            trials.append((rows[SEEN : SEEN + COVERED, 5].mean(), on_target[-ALLOWED:].any()))
    return {"trials": len(trials), **dict(zip(("lost", "found_again"), np.mean(trials, axis=0), strict=True))}


def rate_tracker(sequences: dict[str, Clip]) -> Iterator[tuple[str, Row]]:
    follow = partial(metrics.follow, gs.Tracker)
    changes = {"Tracker": lambda clip: clip, "in grey": clips.make_gray}
    changes["backwards"] = partial(clips.cut, frames=np.s_[::-1])
    changes["every third frame"] = partial(clips.cut, frames=np.s_[::3])
    changes["occluded"] = partial(clips.occlude, rng=np.random.default_rng(0))
    for label, change in changes.items():
        yield label, rate([(name, follow, change(clip)) for name, clip in sequences.items()])
    yield "covered", rate_recovery(sequences)


def rate_folds(sequences: dict[str, Clip]) -> Iterator[tuple[str, Row]]:
    """Each sequence with the settings of the search that left it out, and with the defaults."""
    folds = [retune(**settings) for settings in json.loads(FOLDS.read_text(encoding="utf-8"))]
    for label, kinds in ("cross-validated", folds), ("jittered", [gs.Tracker] * 2):
        rng, runs = np.random.default_rng(0), []
        for index, (name, clip) in enumerate(sequences.items()):
            starts = [clip, *(clips.jitter(clip, rng) for _ in range(_STARTS - 1))]
            runs += [(name, partial(metrics.follow, kinds[index % 2]), start) for start in starts]
        yield label, rate(runs)


def rate_crowd(crowd: clips.Crowd) -> Iterator[tuple[str, Row]]:
    for label, (frames, truth, detections) in ("crowd", crowd), ("crowd backwards", crowd.reverse()):
        yield f"{label}, no detector", metrics.rate_exits(gs.Tracker, frames, truth)
        for every in 1, 5, 10:
            rows = metrics.track_detections(gs.Tracker, frames, detections, every)
            yield f"{label}, detector on 1 in {every}", metrics.rate_tracks(rows, truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "parts", nargs="*", default=["tracker", "folds", "crowd"], help="or classics, or csrt"
    )
    parser.add_argument(
        "--cache", type=Path, help="a folder for decoded frames, which else take 8 GB of memory"
    )
    arguments = parser.parse_args()
    if not (folders := sorted(path.parent for path in arguments.data.glob("tracking/*/groundtruth.txt"))):
        parser.error(f"{arguments.data} holds no tracking/*/groundtruth.txt")
    sequences = {folder.name: clips.read_sequence(folder, arguments.cache) for folder in folders}

    def rate_others(followers: dict[str, Follower]) -> Iterator[tuple[str, Row]]:
        for label, follow in followers.items():
            yield label, rate([(name, follow, clip) for name, clip in sequences.items()])

    classics = {
        kind.__name__: partial(metrics.follow, kind) for kind in (gs.KernelTracker, gs.CamShiftTracker)
    }
    parts = {
        "tracker": lambda: rate_tracker(sequences),
        "folds": lambda: rate_folds(sequences),
        "crowd": lambda: rate_crowd(clips.read_crowd(arguments.data / "crowd", arguments.cache)),
        "classics": lambda: rate_others(classics),
        "csrt": lambda: rate_others({"OpenCV CSRT": follow_with_csrt}),
    }
    saved = results.FOLDER / "tracking-accuracy.json"
    for part in arguments.parts:
        figures = {
            label: {key: round(float(value), 3) for key, value in row.items()} for label, row in parts[part]()
        }
        print(*(f"{label:40}{row}" for label, row in figures.items()), sep="\n", flush=True)
        earlier = json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {}
        results.save(saved.stem, earlier | figures)


if __name__ == "__main__":
    main()
