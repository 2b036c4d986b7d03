"""One step of the tracker from each of a set of states that together reach every rule of its policy."""

from functools import cache
from typing import NamedTuple

import numpy as np

import gpushift as gs
from gpushift.backend.arrays import to_host
from tests import backends
from tests.tracking.scenes import BACKGROUND, BLUE, RED, scene

A, FAR = np.array([40.0, 40, 24, 30]), np.array([150.0, 70, 24, 30])


def moved(x, y=0, scale=1, box=A):
    size = box[2:] * scale
    return np.r_[box[:2] + (box[2:] - size) / 2 + (x, y), size]


class Step(NamedTuple):
    """Targets start on RED at `boxes`, their fields get the `edits`, and the next frame shows `shown`."""

    shown: list
    edits: dict = {}  # noqa: RUF012
    boxes: tuple = (A,)
    background: np.ndarray = BACKGROUND


LOST = {"score": -1, "frames_unconfirmed": 3}
STEPS = {
    "moves and grows": Step([(RED, moved(3, 2, (1.08, 1.0)))], {"velocity": (1, -1), "first_aspect": 2}),
    "weak": Step([(RED, A)], {"mean_match": 1.1}),
    "weak and unconfirmed": Step([(RED, A)], {"mean_match": 1.1, "frames_unconfirmed": 2}),
    "confirmed": Step([(RED, moved(2))], {"frames_unconfirmed": 2}),
    "too weak to regain": Step([(RED, A)], LOST | {"mean_match": 1.34}),
    "just kept": Step([(RED, A)], {"mean_match": 1.34}),
    "regained": Step([(RED, moved(3))], LOST | {"velocity": (1, 1)}),
    "gone": Step([], {"velocity": (3, 2), "mean_match": 0.9}),
    "long gone": Step([], {"score": -1, "frames_unconfirmed": 1 << 20, "mean_match": 0.9}),
    "coasts out": Step([], {"velocity": (-90, 150), "mean_match": 0.9}),
    "jumps near": Step([(RED, moved(35))]),
    "jumps weakly": Step([(RED, moved(35))], {"mean_match": 0.9}),
    "jumps too weakly": Step([(RED, moved(35))], {"mean_match": 1.1}),
    "near, later": Step([(RED, moved(90))], {"frames_unconfirmed": 9}),
    "beyond the near limit": Step(
        [(RED, (150, 100, 12, 12))], {"score": -1, "frames_unconfirmed": 72}, ((10, 10, 12, 12),)
    ),
    "in a far part": Step([(RED, FAR)], {"score": -1, "frames_unconfirmed": 6}),
    "a twin is no better": Step(
        [(RED, moved(1, 1)), (RED, moved(38.4))], {"mean_match": 0.9, "frames_unconfirmed": 2}
    ),
    "back, smaller": Step([(RED, moved(0, 0, 0.59, FAR))], {"score": -1, "frames_unconfirmed": 34}),
    "back, smaller and weak": Step(
        [(RED, moved(0, 0, 0.59, FAR))], {"score": -1, "frames_unconfirmed": 34, "mean_match": 0.78}
    ),
    "back, smaller, at the right edge": Step(
        [(RED, (189, 50, 14, 18))], {"frames_unconfirmed": 22, "mean_match": 0.41}
    ),
    "back, smaller, at the left edge": Step(
        [(RED, (-3, 50, 14, 18))], {"frames_unconfirmed": 14, "mean_match": 0.47}
    ),
    "weak, beside a smaller twin": Step(
        [(RED, moved(0, 0, 0.75)), (RED, moved(0, 0, 0.59, FAR))],
        {"mean_match": 0.55, "frames_unconfirmed": 34},
    ),
    "shrinks fast": Step([(RED, moved(0, 0, 0.85))]),
    "too small for nine frames": Step(
        [(RED, (3000, 12, 2, 2))],
        LOST | {"mean_match": 0.2},
        ((150, 9, 2, 2),),
        np.tile(BACKGROUND[:48], (1, 18, 1)),
    ),
    "blank": Step([], boxes=((0, 0, 3200, 1900),)),
    "stands alone": Step([(RED, A), (RED, moved(26))], {}, (A, moved(26))),
    "tiny": Step([(RED, (60, 60, 2.5, 2.5))], {"first_aspect": 30}, ((60, 60, 3, 2.5),)),
    "huge": Step([(RED, (-10, -8, 230, 140))], {"first_aspect": 30}, ((0, -2, 199, 124),)),
    "hardly matched": Step([(BLUE, A)], {"mean_match": 0.01}),
    "two boxes on one object": Step([(RED, moved(2))], {"is_distinct": (0, 1)}, (A, moved(2))),
    "a neighbour holds its place": Step([(RED, moved(26))], {"is_distinct": 1}, (A, moved(26))),
    "a lost neighbour does not": Step(
        [(RED, moved(26))], {"is_distinct": 1, "score": (1, -1)}, (A, moved(26))
    ),
    "nor one of another size": Step([(RED, moved(3))], {"is_distinct": 1}, (A, moved(0, 0, 1.7))),
    "nor a wider one": Step(
        [(RED, A)], {"is_distinct": 1, "size": ((24, 30), (40, 30)), "score": (0.8, 0.9)}, (A, A)
    ),
    "one box was never alone": Step([(RED, A)], {"is_distinct": (1, 0)}, (A, moved(2))),
    "the better score wins": Step([(RED, A)], {"is_distinct": 1, "score": (0.8, 0.9)}, (A, moved(2))),
    "the older wins a tie": Step([(RED, A)], {"is_distinct": 1}, (A, moved(2))),
    "crossing": Step(
        [(RED, moved(4)), (RED, moved(20, 3))],
        {"is_distinct": 1, "velocity": ((2, 0), (-2, 0))},
        (A, moved(24, 3)),
    ),
    "hidden while crossing": Step([], {"is_distinct": 1, "velocity": ((2, 0), (-2, 0))}, (A, moved(24, 3))),
    "side by side": Step([(RED, moved(1)), (RED, moved(21))], {"is_distinct": 1}, (A, moved(20))),
    "passing at a distance": Step(
        [(RED, A), (RED, moved(30))], {"is_distinct": 1, "velocity": ((2, 0), (-2, 0))}, (A, moved(30))
    ),
}


@cache
def _prepare(name):
    step = STEPS[name]
    first = scene(*((RED, box) for box in step.boxes), background=step.background)
    with backends.use("numpy"):
        state = gs.Tracker(first, np.array(step.boxes))._to_state()[0]
    for field, value in step.edits.items():
        state["targets"][field][...] = value
    return state, first, scene(*step.shown, background=step.background)


def take_step(name, backend):
    """The results and every field of the state after the step, on the host."""
    state, first, frame = _prepare(name)
    tracker = gs.storage.restore("Tracker", 1, state, backend.sample)
    found = tracker.update(backend.array(frame))._asdict() | tracker._split_targets()
    if name in ("blank", "stands alone"):
        started = gs.Tracker(backend.array(first), np.array(STEPS[name].boxes))
        found["mean_match at the start"] = started._split_targets()["mean_match"] / 10  # It takes 20 steps.
    return {field: to_host(array).astype(float) for field, array in found.items()}


@cache
def take_numba_step(name):
    with backends.use("numpy") as backend:
        return take_step(name, backend)


def find_differences(name, found):
    """The fields that differ from Numba's by more than rounding."""
    wanted = take_numba_step(name)
    return [field for field in wanted if not np.allclose(found[field], wanted[field], rtol=2e-4, atol=2e-3)]
