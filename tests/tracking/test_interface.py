"""Frames, boxes and ids, which all the trackers share."""

import copy

import numpy as np
import pytest

import gpushift as gs
from tests.backends import on
from tests.tracking.scenes import BLUE, RED, follow, overlap, path, scene

KINDS = pytest.mark.parametrize("kind", [gs.Tracker, gs.KernelTracker, gs.CamShiftTracker])
REDS, BLUES = path((30, 20, 24, 30), (3, 1), 6), path((140, 70, 30, 24), (-3, 0), 6)
FRAMES = np.stack([scene((RED, red), (BLUE, blue)) for red, blue in zip(REDS, BLUES, strict=True)])


def boxes_in(frames, **options):
    return follow(gs.Tracker(frames[0], REDS[0], **options), frames[1:]).boxes[:, 0]


FORMS = {
    "BGR view": FRAMES[..., ::-1],
    "channels first": np.moveaxis(FRAMES, -1, 1).copy(),
    "RGBA": np.concatenate([FRAMES, np.full_like(FRAMES[..., :1], 255)], axis=-1),
    "bottom-up rows": FRAMES[:, ::-1].copy()[:, ::-1],
    "16-bit": FRAMES.astype(np.uint16) * 257,
    "12-bit with an offset": FRAMES.astype(np.uint16) * 4 + 2000,
    "big-endian": FRAMES.astype(">u2"),
    "signed": FRAMES.astype(np.int16) - 128,
    "float 0 to 1": FRAMES.astype(np.float32) / 255,
    "float64, tiny": FRAMES * 1e-12,
    "float16": FRAMES.astype(np.float16),
    "read-only": np.broadcast_to(FRAMES, FRAMES.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_frame_does_not_matter(form):
    np.testing.assert_allclose(boxes_in(FORMS[form]), boxes_in(FRAMES), atol=0.1)


def test_grey_frames_match_grey_stored_as_colour():
    grey = boxes_in(FRAMES[..., 0])
    np.testing.assert_allclose(grey, boxes_in(FRAMES[..., [0, 0, 0]]), atol=0.01)
    np.testing.assert_allclose(grey, boxes_in(FRAMES[:, None, :, :, 0], channel_axis=0), atol=0.01)
    assert overlap(grey, REDS[1:]).min() > 0.85


@KINDS
@pytest.mark.parametrize("bad", [np.nan, np.inf, -3.4e38])
def test_missing_values_do_no_harm(kind, bad):
    frames = FRAMES.astype(np.float32)
    frames[:, ::15, ::15] = bad
    tracks = follow(kind(frames[0], REDS[0]), [*frames[1:3], np.full_like(frames[0], bad), frames[3]])
    assert tracks.lost[:, 0].tolist() == [False, False, True, False]
    assert overlap(tracks.boxes[-1, 0], REDS[3]) > 0.6


@KINDS
@pytest.mark.parametrize("black", [np.uint8(0), np.uint8(16), np.float32(0), np.float32(np.nan)], ids=repr)
def test_a_target_started_on_black_waits_for_the_picture(kind, black):
    blank, frames = np.full(FRAMES[0].shape, black), FRAMES.astype(black.dtype)
    tracks = follow(kind(blank, REDS[0]), [blank] * 20 + list(frames))
    np.testing.assert_allclose(tracks.boxes[19, 0], REDS[0], atol=0.01)
    assert tracks.lost[:20].all() or kind is not gs.Tracker
    assert not tracks.lost[20:].any()
    assert overlap(tracks.boxes[20:, 0], REDS).min() > 0.6


@KINDS
@pytest.mark.parametrize("blank_frames", [0, 3])
def test_a_target_started_on_a_sensors_noise_is_lost_at_its_box(kind, blank_frames):
    dark = np.random.default_rng(0).integers(0, 6, (100, *FRAMES[0].shape), np.uint8)
    dark[:blank_frames] = 0
    tracks = follow(kind(dark[0], REDS[0]), [*dark[1:], *FRAMES])
    np.testing.assert_allclose(tracks.boxes[:99, 0], np.tile(REDS[0], (99, 1)), atol=0.01)
    assert tracks.lost[:, 0].tolist() == [True] * 99 + [False] * len(FRAMES)
    assert overlap(tracks.boxes[99:, 0], REDS).min() > 0.6


@KINDS
@on("numpy", "torch", "strict")
def test_ids_are_stable(backend, kind):
    frames = [backend.array(frame) for frame in FRAMES]
    tracker = kind(frames[0])
    assert backend.host(tracker.update(frames[0]).boxes).shape == (0, 4)
    assert backend.host(tracker.add(frames[0], [REDS[0], (5, 90, 20, 20)])).tolist() == [0, 1]
    assert backend.host(tracker.add(frames[0], backend.array(BLUES[0]))).tolist() == [2]
    first = tracker.update(frames[1])
    tracker.remove(first.ids[1:2])
    ids, boxes, scores, lost = map(backend.host, tracker.update(frames[2]))
    assert (len(tracker), ids.tolist(), backend.host(first.ids).tolist()) == (2, [0, 2], [0, 1, 2])
    assert (boxes.dtype, scores.dtype, lost.dtype) == (np.float32, np.float32, bool)
    assert overlap(boxes, [REDS[2], BLUES[2]]).min() > 0.6
    tracker.remove({0, 2})
    assert backend.host(tracker.add(frames[2], REDS[2])).tolist() == [3]


@KINDS
def test_reset_moves_an_id_to_a_new_box(kind):
    tracker = kind(FRAMES[0], [REDS[0], BLUES[0]])
    tracker.reset(FRAMES[1], [1, 0], [REDS[1], BLUES[1]])
    tracks = tracker.update(FRAMES[2])
    assert tracks.ids.tolist() == [0, 1]
    assert overlap(tracks.boxes, [BLUES[2], REDS[2]]).min() > 0.6


def test_results_and_inputs_are_the_callers_own():
    frames, boxes = FRAMES.copy(), REDS[:1].astype(np.float32)
    tracker = gs.Tracker(frames[0], boxes)
    twin = copy.deepcopy(tracker)
    for array in tracker.update(frames[1]):
        array[...] = 1
    twin.update(frames[1])
    for ours, theirs in zip(tracker.update(frames[2]), twin.update(frames[2]), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert (frames == FRAMES).all()
    assert (boxes == REDS[:1]).all()


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([REDS[0], (200, 10, 5, 5)], r"box 1, \(200, 10, 5, 5\), lies outside the 200x120 frame"),
        ((-9, 10, 9, 5), "outside"),
        ((10, 10, 0, 5), "has no area"),
        ((10, 10, 5, -5), "has no area"),
        ((10, np.nan, 5, 5), "not finite"),
        ((0, 0, 1e30, 5), "times the 200x120 frame"),
        ((1, 2, 3), r"shape \(n, 4\)"),
        (np.ones((20_001, 4)), "at most 20,000 targets"),
    ],
)
def test_bad_boxes(boxes, message):
    with pytest.raises(ValueError, match=message):
        gs.Tracker(FRAMES[0], boxes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda t: t.update(FRAMES[0, :100]),
            "this frame is 200x100 colour uint8, but the first was 200x120",
        ),
        (lambda t: t.update(FRAMES[0, ..., 0]), "grey uint8, but the first was 200x120 colour"),
        (lambda t: t.update(FRAMES[0] / 255), "float64, but the first was 200x120 colour uint8"),
        (lambda t: t.update(FRAMES), "one grey or colour image"),
        (lambda t: t.update(np.zeros((120, 200, 7))), "1 to 4 channels"),
        (lambda t: t.update(None), "not NoneType"),
        (lambda t: t.add(FRAMES[0, :100], BLUES[0]), "this frame is"),
        (lambda t: t.remove([0, 7]), "no target has id 7"),
        (lambda t: t.remove([False]), "not a mask"),
        (lambda t: t.reset(FRAMES[0], [0, 0], REDS[:2]), "each id once"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(call, message):
    tracker = gs.Tracker(FRAMES[0], REDS[0])
    with pytest.raises((ValueError, TypeError), match=message):
        call(tracker)
    np.testing.assert_array_equal(follow(tracker, FRAMES[1:]).boxes[:, 0], boxes_in(FRAMES))
