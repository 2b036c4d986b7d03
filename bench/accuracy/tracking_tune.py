"""Search for the tracker's settings: `python -m bench.accuracy.tracking_tune DATA_FOLDER STATE.json`.

An evolution strategy tries a random change and its opposite on one clip at a time, and steps towards the
better. Each run goes on from STATE.json. `--fold` leaves half of the sequences out, and starts from settings
that are scrambled, since the defaults were chosen on all of them. `--crowd` searches for the settings of
neighbours and detections instead.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import gpushift as gs
from bench.accuracy import tracking_clips as clips
from bench.accuracy.tracking_metrics import (
    OFF_TARGET,
    ON_TARGET,
    compute_auc,
    compute_overlaps,
    follow,
    rate_exits,
    rate_tracks,
    track_detections,
)

# The logarithm of the factor by which each setting is varied.
SPREADS = {
    **dict.fromkeys(("min_continuity", "search_match", "jump_match", "far_match", "return_match"), 0.1),
    **dict.fromkeys(("color_weight", "move_penalty", "size_step", "peak_width", "filter_rate"), 0.2),
    **dict.fromkeys(("min_contrast", "jump_margin", "aspect_rate", "evidence_rate", "size_damping"), 0.4),
    **dict.fromkeys(("context", "scan_color_weight", "aspect_pull", "outline_rate", "damping"), 0.5),
    **dict.fromkeys(("target_rate", "surroundings_rate", "template_rate", "scan_rate"), 0.5),
    "min_evidence": 0.1,
}
CROWD_SPREADS = {
    **dict.fromkeys(("exclusion_radius", "max_size_ratio", "crossing_radius"), 0.2),
    **dict.fromkeys(("crossing_speed", "crossing_trust", "miss_penalty", "distance_cost"), 0.4),
    **dict.fromkeys(
        ("center_memory", "size_memory", "reference_rate", "distance_growth", "match_bonus"), 0.6
    ),
}
_CROWD_FRAMES = 100
_STEP = 0.04  # In spreads.
_DECISIVE = 0.15  # A larger difference in fitness is luck more than merit, so it counts no more.
_AVERAGED = 1500  # The result is a running mean over this many steps.


def retune(**changes: float) -> type:
    return type("Retuned", (gs.Tracker,), {"_params": gs.Tracker._params._replace(**changes)})


def make_settings(point: np.ndarray, spreads: dict[str, float]) -> dict[str, float]:
    factors = dict(zip(spreads, np.exp(point * list(spreads.values())).tolist(), strict=True))
    return {name: getattr(gs.Tracker._params, name) * factor for name, factor in factors.items()}


def rate_clip(clip: clips.Clip, kind: type) -> float:
    """The AUC, less a charge for each frame in which `lost` is wrong."""
    rows = follow(kind, clip.frames, clip.first_box)
    overlaps, lost = np.nan_to_num(compute_overlaps(rows, clip.truth)), rows[:, 5] > 0
    wrong = 0.2 * ((overlaps < OFF_TARGET) & ~lost) + 0.2 * ((overlaps > ON_TARGET) & lost)
    return compute_auc(overlaps) - (wrong + 0.3 * (np.isnan(clip.truth[:, 0]) & ~lost)).mean()


def choose_crowd_trial(crowd: clips.Crowd, rng: np.random.Generator) -> Callable[[type], float]:
    """A stretch of the crowd, with no detector, or one on every frame or on every fifth."""
    crowd = crowd.reverse() if rng.random() < 0.5 else crowd
    frames, truth, detections = crowd.cut(rng.integers(len(crowd.frames) - _CROWD_FRAMES), _CROWD_FRAMES)
    if not (every := rng.choice([0, 0, 1, 5])):
        return lambda kind: np.dot(list(rate_exits(kind, frames, truth).values()), (0.5, 1))
    return lambda kind: np.dot(
        list(rate_tracks(track_detections(kind, frames, detections, every), truth).values()), (1, 1, 0)
    )


def choose_clip(sequences: list[clips.Clip], exits: list[clips.Clip], rng: np.random.Generator) -> clips.Clip:
    sequence, draw = sequences[rng.integers(len(sequences))], rng.random()
    if draw < 0.12:
        return clips.jitter(exits[rng.integers(len(exits))], rng)
    if draw < 0.2 and len(sequence.frames) >= clips.SEEN + clips.COVERED + clips.ALLOWED:
        return clips.cover(sequence, rng)
    if draw > 0.85:
        return clips.occlude(sequence, rng)
    return clips.jitter(sequence, rng) if draw < 0.5 else clips.vary(sequence, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds tracking/ and crowd/")
    parser.add_argument("state", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder for decoded frames")
    parser.add_argument(
        "--fold", type=int, choices=(0, 1), help="leave out every second sequence from this one"
    )
    parser.add_argument("--crowd", action="store_true")
    parser.add_argument("--seconds", type=float, default=170)
    arguments = parser.parse_args()
    folders = sorted(path.parent for path in arguments.data.glob("tracking/*/groundtruth.txt"))
    spreads = CROWD_SPREADS if arguments.crowd else SPREADS
    point, steps = np.zeros(len(spreads)), 0
    if arguments.fold is not None:
        del folders[arguments.fold :: 2]
        point = np.random.default_rng(arguments.fold).normal(size=len(spreads))
    mean, crowd = point, clips.read_crowd(arguments.data / "crowd", arguments.cache)
    if arguments.state.exists():
        state = json.loads(arguments.state.read_text(encoding="utf-8"))
        point, mean, steps = np.array(state["point"]), np.array(state["mean"]), state["steps"]
    sequences = [clips.read_sequence(folder, arguments.cache) for folder in folders]
    exits, end = clips.list_exits(crowd), time.monotonic() + arguments.seconds
    while time.monotonic() < end:
        rng, steps = np.random.default_rng(steps), steps + 1
        rate = (
            choose_crowd_trial(crowd, rng)
            if arguments.crowd
            else partial(rate_clip, choose_clip(sequences, exits, rng))
        )
        change = rng.normal(size=len(point)) * (rng.random(len(point)) < 0.5)
        gain = rate(retune(**make_settings(point + change, spreads))) - rate(
            retune(**make_settings(point - change, spreads))
        )
        point = point + _STEP * np.tanh(gain / _DECISIVE) * change
        mean = mean + (point - mean) * max(1 / _AVERAGED, 2 / (steps + 1))
    state = {
        "steps": steps,
        "settings": make_settings(mean, spreads),
        "point": point.tolist(),
        "mean": mean.tolist(),
    }
    arguments.state.write_text(json.dumps(state), encoding="utf-8")
    print(steps, "steps:", *(f"{name}={value:.3g}" for name, value in state["settings"].items()))


if __name__ == "__main__":
    main()
