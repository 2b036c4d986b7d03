"""One step of the tracker from each of a set of states that together reach every rule of its policy."""

from functools import cache
from typing import NamedTuple

import numpy as np

import gpushift as gs
from gpushift.backend.arrays import to_host
from gpushift.tracking.inputs import as_detections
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
    settings: dict = {}  # noqa: RUF012
    detections: list | None = None


def lost(frames, **more):
    return {"score": -1, "frames_lost": frames, "evidence": 0.1} | more


SMALL, WORN, EDGE = moved(0, 0, 0.59, FAR), 0.6 * RED + 0.4 * RED[::-1], np.array([186.0, 50, 24, 30])
TWINS, BLACK = [(WORN, A), (RED, moved(38.4))], np.zeros_like(BACKGROUND)
MEETING = {"is_distinct": 1, "velocity": ((3, 0), (-3, 0))}
DETECTED = {"hits": 9, "misses": 1, "frames_unseen": 2, "frames_learned": 3, "evidence": 0.4}
STEPS = {
    "moves and grows": Step([(RED, moved(3, 2, (1.08, 1.0)))], {"velocity": (1, -1), "reference_aspect": 2}),
    "replays the first window, mirrored": Step([(WORN, moved(2))], {"frames_learned": 2, "frames_unseen": 4}),
    "replays the second": Step([(WORN, moved(2))], {"frames_learned": 7}),
    "has no reference": Step([(WORN, moved(2))], {"has_reference": 0, "reference": 0, "recent": 0}),
    "poor, and nothing better near": Step([(WORN, moved(2))], settings={"search_match": 1}),
    "poor, and a twin is better": Step(
        TWINS, background=BLACK, settings={"search_match": 1, "jump_margin": 0}
    ),
    "good, so no twin is sought": Step(TWINS, background=BLACK, settings={"jump_margin": 0}),
    "a twin is not enough better": Step(
        TWINS, background=BLACK, settings={"search_match": 1, "jump_margin": 0.5}
    ),
    "followed, but not believed": Step([(RED, moved(3))], settings={"min_evidence": 0.95}),
    "believed, but not followed": Step(
        [(RED, moved(3))], settings={"min_continuity": 1, "min_evidence": 0.5}
    ),
    "creeps back": Step([(RED, moved(3))], lost(3), settings={"jump_match": 1}),
    "is back": Step([(RED, moved(3))], lost(3, velocity=(1, 1))),
    "is not back without a sighting": Step([(RED, moved(3))], lost(3), settings={"min_continuity": 1}),
    "gone": Step([], {"velocity": (3, 2)}),
    "long gone": Step([], lost(1 << 20, evidence=0)),
    "coasts out": Step([], {"velocity": (-90, 150)}),
    "jumps near": Step([(RED, moved(35))], settings={"far_match": 1}),
    "jumps too weakly": Step([(RED, moved(35))], settings={"jump_match": 1}),
    "jumps further than it can move": Step([(RED, moved(52))]),
    "near, later": Step([(RED, moved(90))], lost(27)),
    "beyond the near limit": Step([(RED, (150, 100, 12, 12))], lost(144), ((10, 10, 12, 12),)),
    "in a far part": Step([(RED, FAR)], lost(8), settings={"jump_match": 1}),
    "not sought far at once": Step([(RED, (8, 4, 24, 30))], boxes=(FAR,)),
    "back, smaller": Step([(RED, SMALL)], lost(34)),
    "back, smaller, at the right edge": Step([(RED, (187.5, 50, 14, 18))], lost(22)),
    "back, smaller, at the left edge": Step([(RED, (-1.5, 50, 14, 18))], lost(14), (FAR,)),
    "has left": Step([(RED, A)], lost(3, last_seen=(195, 60)), settings={"return_match": 1}),
    "has left, and is back": Step([(RED, A)], lost(3, last_seen=(195, 60))),
    "has left, and is not followed": Step(
        [(RED, A)], lost(3, last_seen=(195, 60)), settings={"min_continuity": 1}
    ),
    "is mostly cut off": Step([(RED, moved(2, box=EDGE))], boxes=(EDGE,)),
    "is only cut off": Step(
        [(RED, moved(-7, box=EDGE))], boxes=(moved(-7, box=EDGE),), settings={"return_match": 1}
    ),
    "alone, long ago": Step([(RED, A)], lost(900), settings={"return_match": 1}),
    "in a crowd, long ago": Step([(RED, A)], lost(900, has_crossed=1), settings={"return_match": 1}),
    "in a crowd, lately": Step([(RED, A)], lost(2, has_crossed=1), settings={"return_match": 1}),
    "in a crowd, and not followed": Step([(RED, A)], {"has_crossed": 1}, settings={"min_continuity": 1}),
    "shrinks fast": Step([(RED, moved(0, 0, 0.85))]),
    "too small for nine frames": Step(
        [(RED, (1000, 12, 2, 2))], lost(1), ((150, 9, 2, 2),), np.tile(BACKGROUND[:48], (1, 18, 1))
    ),
    "blank": Step([], boxes=((0, 0, 3200, 1900),), background=BLACK),
    "detected": Step([(RED, moved(2))], DETECTED, detections=[moved(4, 1, (1.2, 1))]),
    "detected for the first time": Step([(RED, moved(2))], detections=[moved(4, 1, 1.1)]),
    "detected while lost": Step([(RED, moved(40))], DETECTED | lost(9), detections=[moved(41, 1, 1.1)]),
    "detected in disguise": Step(
        [(BLUE, A)], DETECTED, settings={"min_continuity": 1}, detections=[moved(1)]
    ),
    "detected under a pixel": Step(
        [(RED, (60, 60, 1, 1))], boxes=((60, 60, 1, 1),), detections=[(60, 60, 0.8, 0.8)]
    ),
    "detected on a neighbour": Step(
        [(RED, moved(22))], DETECTED | MEETING, (A, moved(24)), detections=[moved(17), moved(23)]
    ),
    "among many detections": Step(
        [(RED, moved(2))],
        detections=[[*moved(x), 0.05 if x == 1 else 0.5] for x in (60, 1, 30, -30, 3, 30, 100)],
    ),
    "missed": Step([(RED, moved(2))], DETECTED | {"evidence": 0.7}, detections=[]),
    "missed, but never detected": Step([(RED, moved(2))], detections=[]),
    "missed, so not sought": Step([(RED, moved(35))], DETECTED | lost(2)),
    "stands alone": Step([(RED, A), (RED, moved(26))], {}, (A, moved(26))),
    "tiny": Step([(RED, (60, 60, 2.5, 2.5))], {"reference_aspect": 30}, ((60, 60, 3, 2.5),)),
    "huge": Step([(RED, (-10, -8, 230, 140))], {"reference_aspect": 30}, ((0, -2, 199, 124),)),
    "in another colour": Step([(RED[..., ::-1], A)], settings={"min_continuity": -1}),
    "two boxes on one object": Step([(RED, moved(2))], {"is_distinct": (0, 1)}, (A, moved(2))),
    "a neighbour holds its place": Step([(RED, moved(26))], {"is_distinct": 1}, (A, moved(26))),
    "a lost neighbour does not": Step(
        [(RED, moved(26))], {"is_distinct": 1, "score": (1, -1)}, (A, moved(26))
    ),
    "nor one of another size": Step([(RED, moved(3))], {"is_distinct": 1}, (A, moved(0, 0, 2.3))),
    "nor a wider one": Step(
        [(RED, A)], {"is_distinct": 1, "size": ((24, 30), (54, 30)), "score": (0.8, 0.9)}, (A, A)
    ),
    "one box was never alone": Step([(RED, A)], {"is_distinct": (1, 0)}, (A, moved(2))),
    "the better score wins": Step([(RED, A)], {"is_distinct": 1, "score": (0.8, 0.9)}, (A, moved(2))),
    "the older wins a tie": Step([(RED, A)], {"is_distinct": 1}, (A, moved(2))),
    "crossing": Step(
        [(RED, moved(4)), (RED, moved(20, 3))],
        MEETING,
        (A, moved(24, 3)),
    ),
    "hidden while crossing": Step([], MEETING, (A, moved(24, 3))),
    "side by side": Step([(RED, moved(1)), (RED, moved(19))], {"is_distinct": 1}, (A, moved(18))),
    "passing at a distance": Step([(RED, A), (RED, moved(30))], MEETING, (A, moved(30))),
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
    step, frame, found = STEPS[name], backend.array(frame), {}
    tracker._params = tracker._params._replace(**step.settings)
    if step.detections:
        found["candidates"] = tracker._compare(tracker._read_frame(frame), as_detections(step.detections))[2]
    found |= tracker.update(frame, step.detections)._get_arrays() | tracker._split_targets()
    if name == "stands alone":
        started = gs.Tracker(backend.array(first), np.array(step.boxes))._split_targets()
        found |= {
            f"{field} at the start": array / (10 if field in ("filter", "histograms") else 1)
            for field, array in started.items()
        }
    return {field: to_host(array).astype(float) for field, array in found.items()}


@cache
def take_numba_step(name):
    with backends.use("numpy") as backend:
        return take_step(name, backend)


def find_differences(name, found):
    """The fields that differ from Numba's by more than rounding."""
    wanted = take_numba_step(name)
    return [
        field
        for field in wanted
        if found[field].shape != wanted[field].shape
        or not np.allclose(found[field], wanted[field], rtol=2e-4, atol=2e-3)
    ]
