"""Trackers and their results are stored whole, and those of version 0 carry on."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs
from tests.backends import CUDA, on
from tests.tracking.scenes import BLUE, RED, follow, path, scene

DATA = Path(__file__).with_name("data")
EXPECTED = dict(np.load(DATA / "expected_tracking.npz"))  # What gpushift 0.1.0 gave.
KINDS = pytest.mark.parametrize("kind", [gs.Tracker, gs.KernelTracker, gs.CamShiftTracker])
REDS, BLUES = path((30, 20, 24, 30), (3, 1), 5), path((140, 70, 30, 24), (-3, 0), 5)
FRAMES = np.stack([scene((RED, red), (BLUE, blue)) for red, blue in zip(REDS, BLUES, strict=True)])


def reopen(value, folder, **options):
    gs.save(value, folder / "stored.npz")
    return gs.load(folder / "stored.npz", **options)


@KINDS
@on("numpy", "torch")
@pytest.mark.parametrize("light", [(1, 1, 1, 1, 1), (0, 0, 0.05, 0.5, 1)], ids=["lit", "fading in"])
def test_a_stored_tracker_carries_on_as_the_original_does(backend, kind, light, tmp_path):
    frames = [backend.array(frame * gain, np.uint8) for frame, gain in zip(FRAMES, light, strict=True)]
    tracker = kind(frames[0], [(5, 90, 20, 20), REDS[0], BLUES[0]])
    tracker.remove(0)
    tracker.update(frames[1])
    twins = [reopen(tracker, tmp_path, like=backend.sample), pickle.loads(pickle.dumps(tracker))]
    twins += [copy.copy(tracker), copy.deepcopy(tracker)]
    wanted = follow(tracker, frames[2:])
    for twin in twins:
        assert type(twin) is kind
        for ours, theirs in zip(follow(twin, frames[2:]), wanted, strict=True):
            assert_array_equal(ours, theirs)
        assert backend.host(twin.add(frames[4], REDS[4])).tolist() == [3]
        twin.reset(frames[4], 1, BLUES[4])
        twin.remove(2)
        assert backend.host(twin.update(frames[4]).ids).tolist() == [1, 3]


@KINDS
@on("strict", *CUDA)
def test_a_tracker_moves_to_another_library_and_back(backend, kind, tmp_path):
    frames = np.moveaxis(FRAMES, -1, 1)
    tracker = kind(frames[0], REDS[0], channel_axis=0)
    moved = reopen(tracker, tmp_path, like=backend.sample)
    boxes = backend.host(moved.update(backend.array(frames[1])).boxes)
    assert_allclose(boxes, tracker.update(frames[1]).boxes, atol=0.05)
    assert_allclose(
        reopen(moved, tmp_path).update(frames[2]).boxes, tracker.update(frames[2]).boxes, atol=0.05
    )


@KINDS
def test_a_tracker_without_targets_is_stored(kind, tmp_path):
    again = reopen(kind(FRAMES[0]), tmp_path)
    assert (len(again), again.add(FRAMES[0], REDS[0]).tolist()) == (0, [0])


@on("numpy", "torch")
def test_tracks_are_stored(backend, tmp_path):
    tracks = gs.Tracker(backend.array(FRAMES[0]), REDS[0]).update(FRAMES[1])
    for again in reopen(tracks, tmp_path, like=backend.sample), pickle.loads(pickle.dumps(tracks)):
        assert type(again) is gs.Tracks
        for ours, theirs in zip(again, tracks, strict=True):
            assert_array_equal(backend.host(ours), backend.host(theirs), strict=True)


@pytest.mark.parametrize(
    "name", ["tracker", "tracker_lost", "tracker_in_the_dark", "kernel_tracker", "cam_shift_tracker_torch"]
)
def test_a_tracker_of_version_0_carries_on(name):
    """`Tracker` has a new method, so its boxes differ by a fraction of a pixel."""
    frames = EXPECTED["tracker_frames"][0 if name == "tracker" else -1 :]
    tracks = follow(gs.load(DATA / f"{name}.pickle"), frames)
    assert_array_equal(tracks.ids[-1], EXPECTED[f"{name}_ids"])
    assert_allclose(
        tracks.boxes[-1], EXPECTED[f"{name}_boxes"], atol=0.6 if name.startswith("tracker") else 0.01
    )
    assert not tracks.lost[-1].any()


def test_tracks_of_version_0_open():
    tracks = gs.load(DATA / "tracks.pickle")
    assert (tracks.ids.tolist(), tracks.lost.tolist()) == ([0, 1], [False, False])
    assert_allclose(tracks.boxes[1], (100, 70, 20, 25), atol=0.1)
