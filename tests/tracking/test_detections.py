"""`Tracker.update` with a detector's boxes."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpushift as gs
from gpushift.tracking import association, inputs
from tests.backends import CUDA, ON_GPU, on
from tests.emulator.memory import Traffic
from tests.tracking.scenes import BLUE, RED, overlap, path, scene

REDS, BLUES = path((20, 20, 24, 30), (3, 1), 30), path((160, 80, 24, 30), (-3, 0), 30)
FRAMES = [scene((RED, red), (BLUE, blue)) for red, blue in zip(REDS, BLUES, strict=True)]


def start(**options):
    tracker = gs.Tracker(FRAMES[0], **options)
    tracker.update(FRAMES[0], detections=[REDS[0], BLUES[0]])
    return tracker


@on("numpy", "torch", "strict", "torch-portable", *CUDA)
def test_targets_start_take_their_detections_and_retire(backend):
    frames = [backend.array(frame) for frame in FRAMES[:4]]
    tracker = gs.Tracker(frames[0], patience=1)
    given = [[REDS[0]], [BLUES[1], REDS[1]], [BLUES[2]], [BLUES[3]]]
    found = [
        tracker.update(frame, backend.array(np.array(rows)))
        for frame, rows in zip(frames, given, strict=True)
    ]
    assert [backend.host(tracks.ids).tolist() for tracks in found] == [[0], [0, 1], [0, 1], [1]]
    assert [backend.host(tracks.detections).tolist() for tracks in found] == [[0], [1, 0], [-1, 0], [0]]
    assert overlap(backend.host(found[2].boxes), [REDS[2], BLUES[2]]).min() > 0.85
    assert backend.host(tracker.update(frames[3]).detections).tolist() == [-1]
    assert [array.dtype for array in found[1].to_host()] == [np.int64, np.float32, np.float32, bool]


def test_targets_carry_on_between_noisy_detections_in_any_order():
    tracker, rng = start(), np.random.default_rng(0)
    for index in range(1, 30):
        truth, order = np.array([REDS[index], BLUES[index]]), rng.permutation(2)
        found = truth[order] + rng.normal(0, 1, (2, 4)) if index % 5 == 0 else None
        tracks = tracker.update(FRAMES[index], detections=found)
        assert tracks.ids.tolist() == [0, 1]
        assert tracks.detections.tolist() == ([-1, -1] if found is None else order.tolist())
        assert overlap(tracks.boxes, truth).min() > 0.75
        assert not tracks.lost.any()


def test_a_detection_corrects_a_box():
    tracker = gs.Tracker(FRAMES[0], REDS[0] + (-6, -4, 12, 14))
    assert overlap(tracker.update(FRAMES[1], REDS[1]).boxes[0], REDS[1]) > 0.95
    assert overlap(tracker.update(FRAMES[2]).boxes[0], REDS[2]) > 0.8


def test_appearance_tells_apart_targets_that_swap_places():
    left, right = (60, 40, 24, 30), (90, 40, 24, 30)
    tracker = gs.Tracker(first := scene((RED, left), (BLUE, right)))
    tracker.update(first, [left, right])
    tracks = tracker.update(scene((BLUE, left), (RED, right)), [left, right])
    assert (tracks.ids.tolist(), tracks.detections.tolist()) == ([0, 1], [1, 0])


def test_a_weak_detection_corrects_but_starts_nothing():
    tracks = start().update(FRAMES[1], [(*REDS[1], 0.3), (100, 5, 20, 20, 0.59), (*BLUES[1], 0.05)])
    assert (tracks.ids.tolist(), tracks.detections.tolist()) == ([0, 1], [0, -1])
    assert len(start(min_confidence=0.3).update(FRAMES[1], (100, 5, 20, 20, 0.3)).ids) == 3


def test_a_confident_detection_goes_before_a_weak_one():
    tracks = start().update(FRAMES[1], [(*REDS[1], 0.3), (*(REDS[1] + (2, 1, 0, 0)), 0.9)])
    assert tracks.detections.tolist() == [1, -1]


@pytest.mark.parametrize(("away", "ids"), [(8, [0, 1]), (14, [1, 2])])
def test_a_hidden_target_keeps_its_id_for_the_patience(away, ids):
    tracker = start(patience=10)
    for index in range(1, away):
        tracks = tracker.update(scene((BLUE, BLUES[index])), [BLUES[index]])
        assert tracks.lost.tolist() == ([True, False] if index <= 10 else [False])
    assert tracker.update(FRAMES[away], [REDS[away], BLUES[away]]).ids.tolist() == ids


def test_what_the_detector_stops_seeing_is_lost_and_then_retired():
    tracker = start(patience=20)
    found = [tracker.update(frame, np.empty((0, 5))) for frame in FRAMES[1:23]]
    assert not found[1].lost.any()
    assert found[10].lost.tolist() == [True, True]
    assert len(found[-1].ids) == len(tracker) == 0


def test_a_given_target_that_the_detector_does_not_know_stays_while_in_sight():
    tracker = gs.Tracker(FRAMES[0], REDS[0], patience=3)
    assert [tracker.update(frame, []).lost.tolist() for frame in FRAMES[1:12]] == [[False]] * 11
    assert [len(tracker.update(scene(), []).ids) for _ in range(4)] == [1, 1, 1, 0]


@on("numpy", "torch-portable", CUDA[0])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((20, np.nan, 24, 30, 1), "detection 1, .* is not finite"),
        ((1e39, 20, np.inf, 30, 1), "detection 1, .* is not finite"),
        ((20, 20, -24, 30, 1), "detection 1, .* has no area"),
        ((500, 20, 24, 30, 1), "detection 1, .* lies outside the 200x120 frame"),
        ((20, 20, 24, 30, 87), "detection 1, with confidence 87, needs one from 0 to 1"),
        ((20, 20, 24, 30, np.nan), "detection 1, with confidence nan"),
        ((20, 20, 24, 30, 1.0000001), "detection 1, with confidence 1.0000001,"),
    ],
)
def test_a_malformed_detection_is_named_and_changes_nothing(backend, row, message):
    tracker = gs.storage.restore("Tracker", 1, start()._to_state()[0], backend.sample)
    before = {name: backend.host(array).copy() for name, array in tracker._split_targets().items()}
    with pytest.raises(ValueError, match=message):
        tracker.update(backend.array(FRAMES[1]), backend.array(np.array([(100, 5, 20, 20, 1), row])))
    for name, array in tracker._split_targets().items():
        np.testing.assert_array_equal(backend.host(array), before[name])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(20, 20, 44, 50), (160, 80, 184, 110)], "detection 1, .* seems to be two corners"),
        ([(0.1, 0.2, 0.12, 0.25), (0.8, 0, 0.1, 1)], "detection 0, .* fractions of the frame"),
        ([(20, 20, 24, 30, 1), (20, 20, 24, 30)], "row 1 of detections has 4 numbers, but row 0 has 5"),
        ([(20, 20, 24, 30), (20, "far", 24, 30)], "row 1 of detections, .*far.* only numbers"),
        (pd.DataFrame([REDS[1], (1, None, 3, 4)], dtype="Float64"), "row 1 of detections"),
        (np.ma.masked_equal([REDS[1], (20, 7, 24, 30)], 7), "detection 1, .* is not finite"),
    ],
)
def test_rows_of_another_form_are_named(rows, message):
    with pytest.raises(ValueError, match=message):
        start().update(FRAMES[1], rows)


@pytest.mark.parametrize(
    "box", [(10, 5, 150, 110), (60, 40, 190, 115), (190, 110, 30, 40), (-20, -20, 30, 40)]
)
def test_large_and_overhanging_boxes_are_not_taken_for_corners(box):
    assert gs.Tracker(FRAMES[0]).update(FRAMES[0], box).boxes.tolist() == [list(box)]


@pytest.mark.parametrize(
    "columns",
    [
        {"Score": [0.3, 0.9], "h": 30, "w": 24, "y": [80, 20], "x": [160, 20], "name": "toy"},
        {"xmin": [160, 20], "ymin": [80, 20], "xmax": [184, 44], "ymax": [110, 50], "p": [0.3, 0.9]},
        {"a": [160, 20], "b": [80, 20], "c": 24, "d": 30, "e": [0.3, 0.9]},
    ],
)
def test_a_data_frames_columns_count_by_name_or_else_by_place(columns):
    tracks = gs.Tracker(FRAMES[0]).update(FRAMES[0], pd.DataFrame(columns))
    assert (tracks.boxes.tolist(), tracks.detections.tolist()) == ([[20, 20, 24, 30]], [1])


def test_a_data_frame_of_corners_starts_targets():
    tracker = gs.Tracker(FRAMES[0], pd.DataFrame({"x1": [20], "y1": 20, "x2": 44, "y2": 50, "score": 0.1}))
    assert overlap(tracker.update(FRAMES[1]).boxes[0], REDS[1]) > 0.85


@pytest.mark.parametrize("nothing", [pd.DataFrame(), np.empty((0, 6)), [[]]])
def test_no_rows_of_any_width_are_a_run_that_saw_nothing(nothing):
    assert not len(start(patience=0).update(FRAMES[1], nothing).ids)


def test_wrong_shapes_and_too_many_are_refused(monkeypatch):
    tracker = start()
    with pytest.raises(ValueError, match=r"shape \(m, 5\).* not \(2, 6\)"):
        tracker.update(FRAMES[1], np.ones((2, 6)))
    with pytest.raises(ValueError, match="at most 20,000 detections"):
        tracker.update(FRAMES[1], np.ones((20_001, 5)))
    monkeypatch.setattr(inputs, "MAX_TARGETS", 2)
    with pytest.raises(ValueError, match="at most 2 targets"):
        tracker.update(FRAMES[1], (150, 2, 5, 5))
    assert tracker.update(FRAMES[1]).ids.tolist() == [0, 1]


def test_options_and_taken_detections_are_stored():
    tracker = pickle.loads(pickle.dumps(start(min_confidence=0.2, patience=0)))
    tracks = pickle.loads(pickle.dumps(tracker.update(FRAMES[1], [(150, 2, 9, 9, 0.2), (*BLUES[1], 1)])))
    assert (tracks.ids.tolist(), tracks.to_host().detections.tolist()) == ([1, 2], [1, 0])


@pytest.mark.skipif(ON_GPU, reason="the emulator counts the waits")
@on(CUDA[0])
def test_matching_starting_and_retiring_wait_once(backend):
    tracker = gs.storage.restore("Tracker", 1, start(patience=0)._to_state()[0], backend.sample)
    frame, found = backend.array(FRAMES[1]), backend.array(np.array([BLUES[1], (150, 2, 9, 9)]))
    waits = Traffic.waits
    tracks = tracker.update(frame, found)
    assert Traffic.waits == waits + 1
    assert backend.host(tracks.ids).tolist() == [1, 2]


@given(st.integers(0, 2**32 - 1), st.integers(1, 4))
def test_the_assignment_is_the_best_of_all(seed, count):
    rng = np.random.default_rng(seed)
    rows, gains = np.array([rng.permutation(5)[:3] for _ in range(count)]), rng.uniform(-0.3, 1, (count, 3))
    options = [{-1: 0} | dict(zip(*pair, strict=True)) for pair in zip(rows.tolist(), gains, strict=True)]

    def total(choice):
        taken = [row for row in choice if row >= 0]
        return sum(map(dict.get, options, choice)) if len(set(taken)) == len(taken) else -1

    assert total(association._assign(rows, gains).tolist()) == pytest.approx(
        max(map(total, itertools.product(*options)))
    )
