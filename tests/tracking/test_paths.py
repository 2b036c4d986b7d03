"""The CPU, CUDA and portable trackers agree."""

import numpy as np

import gpushift as gs
from tests import backends
from tests.backends import CUDA, ON_GPU, on
from tests.emulator.memory import Traffic
from tests.tracking.scenes import BLUE, RED, follow, overlap, path, scene

# Twins, of which the first hides, must not take the second, and returns far away. Then one over the edge.
HIDER, TWIN, EDGE, BACK = (10, 70, 22, 20), (45, 72, 22, 20), (180, -6, 30, 30), (90, 10, 22, 20)
FRAMES = [
    scene((RED, HIDER), (RED, TWIN), (BLUE, EDGE)),
    scene((RED, (13, 69, 22, 20)), (RED, (43.5, 72, 23, 21)), (BLUE, (178, -5, 30, 30))),
    scene((RED, (41, 72, 23, 21)), (BLUE, (177, -4, 30, 30))),
    scene((RED, (39, 72, 23, 21)), (BLUE, (176, -3, 30, 30)), (RED, BACK)),
    scene((RED, (37, 72, 23, 21)), (BLUE, (175, -2, 30, 30)), (RED, BACK)),
]


def assert_agree(backend, frames, boxes, feed):
    with backends.use("numpy"):
        wanted = follow(gs.Tracker(frames[0], boxes), frames[1:])
    found = follow(gs.Tracker(backend.array(frames[0]), boxes), map(feed, frames[1:]))
    np.testing.assert_array_equal(found.lost, wanted.lost)
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=0.5)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=0.02)
    return found


@on("torch", "strict", "torch-portable", *CUDA)
def test_agree_through_loss_and_recovery(backend):
    tracks = assert_agree(backend, FRAMES, [HIDER, TWIN, EDGE], backend.array)
    assert tracks.lost[:, 0].tolist() == [False, True, False, False]
    assert overlap(tracks.boxes[-1, 0], BACK) > 0.8


@on("strict", CUDA[0])
def test_agree_on_a_return_at_another_size(backend):
    frames = [scene((RED, (100, 70, 40, 40))), scene(), scene(), scene((RED, (20, 10, 23.5, 23.5)))]
    tracks = assert_agree(backend, frames, (100, 70, 40, 40), backend.array)
    assert tracks.lost[:, 0].tolist() == [True, True, False]
    assert overlap(tracks.boxes[-1, 0], (20, 10, 23.5, 23.5)) > 0.8


@on("strict", CUDA[1])
def test_agree_through_a_crossing(backend):
    truth = np.stack([path((60, 45, 22, 22), (5, 0), 10), path((112, 48, 22, 22), (-5, 0), 10)], axis=1)
    frames = [scene((RED, one), (RED, other)) for one, other in truth]
    assert overlap(assert_agree(backend, frames, truth[0], backend.array).boxes[-1], truth[-1]).min() > 0.7


@on("torch-portable", CUDA[1])
def test_agree_on_grey_host_frames_and_a_scan_of_many_tiles(backend):
    frames = [scene((RED, (x, 50, 7, 6)))[..., 0] for x in (100, 115)]
    frames.insert(1, scene()[..., 0])
    tracks = assert_agree(backend, frames, (100, 50, 7, 6), lambda frame: frame)
    assert tracks.lost[:, 0].tolist() == [True, False]


@on("strict", CUDA[0])
def test_agree_on_planar_floats_with_nan(backend):
    frames = [np.moveaxis(frame, -1, 0).astype(np.float64) for frame in FRAMES[:2]]
    frames[1][:, 75, 20] = np.nan
    assert not assert_agree(backend, frames, HIDER, backend.array).lost.any()


@on("torch-portable")
def test_the_portable_path_takes_uint16_and_more_targets_than_one_batch(backend, monkeypatch):
    monkeypatch.setattr("gpushift.ops.track.portable._TARGETS_PER_BATCH", 2)
    assert_agree(
        backend, [frame.astype(np.uint16) for frame in FRAMES[:3]], [TWIN, EDGE, HIDER], backend.array
    )


@on("strict", CUDA[1])
def test_agree_through_a_fade_from_black(backend):
    frames = [(frame * light).astype(np.uint8) for frame, light in zip(FRAMES, (0, 0.3, 1), strict=False)]
    assert not assert_agree(backend, frames, TWIN, backend.array).lost.any()


@on(CUDA[0])
def test_update_is_one_launch_that_never_waits(backend):
    frames = [backend.array(frame) for frame in FRAMES[:2]]
    tracker = gs.Tracker(frames[0], HIDER)
    if ON_GPU:
        tracker.update(frames[0])
        tracks, replay = backend.capture(lambda: tracker.update(frames[1]))
        replay()
    else:
        traffic = Traffic.waits, Traffic.uploads
        backend.driver.launches.clear()
        tracks = tracker.update(frames[1])
        assert (Traffic.waits, Traffic.uploads) == traffic
        assert len(backend.driver.launches) == 1
    assert overlap(backend.host(tracks.boxes)[0], (13, 69, 22, 20)) > 0.85
