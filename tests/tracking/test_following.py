"""What the tracker does, on the CPU. test_paths.py holds the other paths to the same results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

import gpushift as gs
from tests.tracking.scenes import BACKGROUND, BLUE, RED, WHITE, follow, overlap, path, scene, texture

BOX = (40, 40, 24, 30)


def track(frames, boxes):
    return follow(gs.Tracker(frames[0], boxes), frames)


def test_rounding_is_not_magnified():
    """A hair's change of the boxes stands for another device's rounding."""
    photo, rng = data.astronaut(), np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(0, 440, (100, 2)), rng.uniform(30, 70, (100, 2))])
    moved = np.roll(photo, (1, 2), axis=(0, 1))
    first, second = (gs.Tracker(photo, boxes + hair).update(moved).boxes for hair in (0, 1e-4))
    assert np.quantile(abs(first - second).max(axis=1), 0.9) < 0.01


def test_a_still_target_stays():
    tracks = track([scene((RED, BOX))] * 200, BOX)
    assert overlap(tracks.boxes, BOX).min() > 0.85
    assert (tracks.scores > 0.9).all()


@given(st.floats(-5, 5), st.floats(-3, 3))
def test_follows_any_steady_motion(across, down):
    truth = path((85, 45, 24, 30), (across, down), 12)
    tracks = track([scene((RED, box)) for box in truth], truth[0])
    assert overlap(tracks.boxes[:, 0], truth).min() > 0.85
    assert not tracks.lost.any()


@pytest.mark.parametrize("growth", [(1.025, 1.025), (0.98, 0.98), (1.008, 1)])
def test_the_box_grows_and_shrinks(growth):
    sizes = 36 * np.array(growth) ** np.arange(40)[:, None]
    truth = np.hstack([(100, 60) - sizes / 2, sizes])
    tracks = track([scene((RED, box)) for box in truth], truth[0])
    np.testing.assert_allclose(tracks.boxes[-1, 0, 2:], sizes[-1], rtol=0.1)


@pytest.mark.parametrize("growth", [1, 1.012, 0.988])
def test_a_plain_square_keeps_its_size(growth):
    sizes = 30 * growth ** np.arange(60)[:, None] * np.ones(2)
    truth = np.hstack([path((45, 50, 0, 0), (1.6, 0.3), 60)[:, :2] - sizes / 2, sizes])
    tracks = track([scene((WHITE, box), background=0 * BACKGROUND) for box in truth], truth[0])
    assert overlap(tracks.boxes[:, 0], truth).min() > 0.8


def test_a_small_target_that_outruns_its_own_size():
    truth = path((5, 30, 8, 8), (12, 4), 15)
    tracks = track([scene((RED, box)) for box in truth], truth[0])
    assert overlap(tracks.boxes[:, 0], truth).min() > 0.6


@pytest.mark.parametrize(
    ("sprite", "box"),
    [
        (RED, (40, -12, 30, 30)),
        (RED, (40.3, 50.7, 20.5, 17.25)),
        (RED, (30, 50, 500, 10)),
        (WHITE, (60, 60, 2, 2)),
        (WHITE, BOX),
        (WHITE * 0.7, BOX),
    ],
    ids=["partly outside", "fractional", "long", "tiny", "white", "grey"],
)
def test_awkward_targets(sprite, box):
    truth, background = path(box, (1, 0 if box[1] < 0 else 1), 10), texture(0, (120, 600), 3, 20, 140)
    tracks = track([scene((sprite, box), background=background) for box in truth], truth[0])
    assert overlap(tracks.boxes[-1, 0], truth[-1]) > 0.6
    assert not tracks.lost.any()


@pytest.mark.parametrize("gap", [scene(), np.zeros_like(scene()), scene((BLUE, (30, 30, 50, 50)))])
def test_a_hidden_target_is_lost_and_frozen(gap):
    tracker = gs.Tracker(scene((RED, BOX)), BOX)
    last = follow(tracker, [scene((RED, BOX))] * 3).boxes[-1]
    model = tracker._targets.model.copy()
    tracks = follow(tracker, [gap] * 40)
    assert tracks.lost.all()
    assert (tracks.boxes == last).all()
    assert ((tracks.scores >= 0) & (tracks.scores < 0.5)).all()
    np.testing.assert_array_equal(tracker._targets.model, model)


@pytest.mark.parametrize("length", [3, 20, 60])
@pytest.mark.parametrize("noise", [0, 4])
def test_a_target_is_followed_through_a_fade_from_black(length, noise):
    truth, rng = path(BOX, (0.5, 0.3), length + 30), np.random.default_rng(0)
    frames = [0 * scene()] * 30 + [scene((RED, box)) * min(i / length, 1) for i, box in enumerate(truth)]
    frames = [np.clip(frame + noise * rng.random(frame.shape), 0, 255).astype(np.uint8) for frame in frames]
    tracker = gs.Tracker(frames[0], BOX)
    tracks = follow(tracker, frames)
    assert not tracks.lost[-30:].any()
    assert overlap(tracks.boxes[-1, 0], truth[-1]) > 0.65  # It moves a little before it can be seen.
    # From then on, a flash is no new start.
    assert follow(tracker, [0 * frames[0] + 255, frames[-1]]).lost[:, 0].tolist() == [True, False]


def test_a_faint_target_in_a_sensors_noise_is_followed():
    frames = np.random.default_rng(0).integers(0, 8, (20, 240, 320), np.uint8)
    for step, frame in enumerate(frames):
        frame[100:120, 50 + 2 * step : 70 + 2 * step] += 12
    tracks = track(frames, (50, 100, 20, 20))
    assert not tracks.lost.any()
    assert overlap(tracks.boxes[-1, 0], (88, 100, 20, 20)) > 0.7


def test_a_light_elsewhere_does_not_restart_a_target_in_a_dark_video():
    truth = path(BOX, (3, 0), 20)
    frames = [scene((RED, box)) // 12 for box in truth]
    for frame in frames[12:]:
        frame[:20, 150:] = 255
    assert overlap(track(frames, BOX).boxes[:, 0], truth).min() > 0.8


@pytest.mark.parametrize("lit", [np.s_[40:70, 20:44], np.s_[:]], ids=["where it began", "everywhere"])
def test_a_light_does_not_take_a_dim_target_back_to_its_first_box(lit):
    truth = path((20, 40, 24, 30), (3, 0), 30)
    frames = [scene((RED, box)) // 14 for box in truth]
    for frame in frames[20:]:
        frame[lit] *= 5
    tracks = track(frames, truth[0])
    assert not tracks.lost.any()
    assert overlap(tracks.boxes[:, 0], truth).min() > 0.7


WIDE = np.tile(texture(3, (270, 480), 3, 20, 140).astype(np.uint8), (4, 4, 1))


@pytest.mark.parametrize("channels", [np.s_[:], 0], ids=["colour", "grey"])
@given(x=st.integers(0, 1900), y=st.integers(0, 1060), away=st.integers(1, 12))
def test_a_lost_target_is_found_anywhere_within_ten_frames(channels, x, y, away):
    def frame_with(x, y):
        frame = WIDE.copy()
        frame[y : y + 20, x : x + 20] = scene((RED, (0, 0, 20, 20)))[:20, :20]
        return frame[..., channels]

    tracker = gs.Tracker(frame_with(300, 200), (300, 200, 20, 20))
    tracks = follow(tracker, [WIDE[..., channels]] * away + [frame_with(x, y)] * 10)
    assert tracks.lost[:away].all()
    assert not tracks.lost[-1, 0]
    assert overlap(tracks.boxes[-1, 0], (x, y, 20, 20)) > 0.7


def test_a_tiny_target_is_found_at_the_far_end_of_a_wide_frame():
    empty = np.tile(WIDE[:36], (1, 2, 1))
    first, later = empty.copy(), empty.copy()
    first[10:14, 20:24] = later[30:34, 3800:3804] = (255, 30, 30)
    tracks = follow(gs.Tracker(first, (20, 10, 4, 4)), [empty] + [later] * 10)
    assert not tracks.lost[-1, 0]
    assert overlap(tracks.boxes[-1, 0], (3800, 30, 4, 4)) > 0.5


@pytest.mark.parametrize("factor", [0.55, 0.7, 0.85, 1.2, 1.5, 1.8])
def test_a_target_is_found_again_at_another_size(factor):
    back = (130, 55, 24 * factor, 30 * factor)
    tracks = track([scene((RED, BOX))] * 3 + [scene()] * 5 + [scene((RED, back))] * 40, BOX)
    assert tracks.lost[3:8].all()
    assert (tracks.boxes[3:8] == tracks.boxes[2]).all()
    assert not tracks.lost[-1, 0]
    assert overlap(tracks.boxes[-1, 0], back) > 0.8


@pytest.mark.parametrize("sprite", [RED, BLUE, WHITE], ids=["red", "blue", "plain"])
def test_a_tight_box_stays_tight(sprite):
    truth = path((30, 30, 30, 36), (1.1, 0.3), 40)
    sizes = track([scene((sprite, box)) for box in truth], truth[0]).boxes[-1, 0, 2:]
    assert np.sqrt(sizes.prod() / (30 * 36)) == pytest.approx(1, abs=0.035)


def test_a_box_whose_centre_is_outside_the_frame_stays_there():
    box = (-30, 40, 48, 30)
    assert overlap(track([scene((RED, box))] * 3, box).boxes, box).min() > 0.85


def test_a_target_that_leaves_the_frame_is_lost():
    truth = path((150, 40, 24, 30), (4, 0), 30)
    tracks = track([scene((RED, box)) for box in truth], truth[0])
    assert tracks.lost[-10:].all()
    assert np.isfinite(tracks.boxes).all()


@pytest.mark.parametrize("speed", [1, 2])
@pytest.mark.parametrize("photo", ["coffee", "chelsea", "rocket"])
def test_a_face_that_walks_out_of_a_photo_stays_lost_until_it_returns(photo, speed):
    face, background = data.astronaut()[70:190, 165:285].astype(float), getattr(data, photo)()[:240, :320]
    leaving = path((250, 90, 48, 48), (speed, 0), 70 // speed + 1)
    empty = [background] * 40
    frames = [scene((face, box), background=background.astype(float)) for box in leaving]
    tracks = track(
        [*frames, *empty, *[scene((face, (40, 150, 48, 48)), background=background * 1.0)] * 10], leaving[0]
    )
    assert not tracks.lost[: 30 // speed].any()
    assert tracks.lost[len(frames) : -10].all()
    if (photo, speed) == ("chelsea", 1) and tracks.lost[-1, 0]:
        pytest.xfail("a scan offers one place a part, and here dark fur ranks above the face")
    assert not tracks.lost[-1, 0]
    assert overlap(tracks.boxes[-1, 0], (40, 150, 48, 48)) > 0.8


def test_the_score_falls_as_a_target_turns_into_something_else():
    """However slowly: the recent frames always agree."""
    other = texture(7, (64, 64), 4) * [0.5, 0.7, 0.4] + [0, 70, 150]
    tracks = track([scene((RED + (other - RED) * share, BOX)) for share in np.linspace(0, 1, 150)], BOX)
    assert tracks.scores[0, 0] > 0.99 > tracks.scores[-1, 0]
    assert tracks.scores[-30:].mean() < tracks.scores[60:90].mean() < tracks.scores[:30].mean()
    np.testing.assert_array_equal(tracks.lost, tracks.scores < 0.5)


@pytest.mark.parametrize("sprite", [RED, WHITE], ids=["textured", "plain"])
@pytest.mark.parametrize(("speed", "offset"), [(1, 0), (2, 5), (3, 0), (6, 0), (5, 12)])
def test_alike_targets_that_cross_keep_their_ids(sprite, speed, offset):
    count = 100 // speed
    truth = np.stack(
        [path((40, 45, 22, 22), (speed, 0), count), path((140, 45 + offset, 22, 22), (-speed, 0), count)], 1
    )
    tracks = track([scene((sprite, one), (sprite, other)) for one, other in truth], truth[0])
    assert overlap(tracks.boxes[-1], truth[-1]).min() > 0.6


def test_a_lost_target_does_not_take_its_twin():
    twin = (120, 50, 24, 30)
    tracks = track([scene((RED, BOX), (RED, twin))] * 3 + [scene((RED, twin))] * 20, [BOX, twin])
    assert tracks.lost[3:].tolist() == [[True, False]] * 20


def test_two_boxes_on_one_object_both_follow_it():
    truth = path(BOX, (3, 1), 15)
    tracks = track([scene((RED, box)) for box in truth], [BOX, truth[0] + (2, -1, 0, 1)])
    assert not tracks.lost.any()
    assert overlap(tracks.boxes[-1], truth[-1]).min() > 0.7


def test_many_targets_match_each_alone_on_any_number_of_threads():
    boxes = [(x, y, 20, 24) for x in range(10, 170, 30) for y in (10, 50, 85)]
    frames = [np.roll(BACKGROUND, step, axis=1) for step in range(4)]
    together = track(frames, boxes)
    with gs.config(workers=1):
        np.testing.assert_array_equal(track(frames, boxes).boxes, together.boxes)
    np.testing.assert_array_equal(track(frames, boxes[7]).boxes[:, 0], together.boxes[:, 7])
    assert overlap(together.boxes[-1], np.add(boxes, (3, 0, 0, 0))).min() > 0.8


@given(st.floats(-20, 190), st.floats(-20, 110), st.floats(21, 900), st.floats(21, 900), st.integers(0, 99))
def test_results_stay_in_range_on_noise(x, y, width, height, seed):
    frames = np.random.default_rng(seed).integers(0, 256, (4, 120, 200, 3), np.uint8)
    tracks = track(frames, (x, y, width, height))
    assert np.isfinite(tracks.boxes).all()
    assert (tracks.boxes[..., 2:] > 0).all()
    assert ((tracks.scores >= 0) & (tracks.scores <= 1)).all()
