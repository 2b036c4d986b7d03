import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpushift as gs
from tests.backends import ONE_PER_PATH, on
from tests.tracking.scenes import BACKGROUND, RED, follow, overlap, path, scene

FRAME = scene((RED, (40, 40, 24, 30)))
CROP = FRAME[40:70, 40:64]


def blob(x, y, long, short, degrees):
    rows, columns = np.indices((120, 200))
    turned = ((columns - x) + 1j * (rows - y)) * np.exp(-1j * np.radians(degrees))
    return (turned.real / long) ** 2 + (turned.imag / short) ** 2


@settings(max_examples=100)
@given(
    centre=st.tuples(st.floats(0, 199), st.floats(0, 119)),
    shape=st.tuples(st.floats(10, 30), st.floats(3, 8), st.floats(1, 179)),
    offset=st.tuples(st.integers(-20, 20), st.integers(-20, 20)),
    size=st.tuples(st.integers(5, 50), st.integers(5, 50)),
    steps=st.integers(1, 20),
    tolerance=st.sampled_from([0, 1, 2.5]),
)
def test_windows_match_opencv(centre, shape, offset, size, steps, tolerance):
    weights = (255 * np.exp(-blob(*centre, *shape))).astype(np.uint8)
    corner = np.clip(np.add(centre, offset) - np.divide(size, 2), -3, (195, 115)).astype(int)
    box, options = (*corner.tolist(), *size), {"max_iter": steps, "tolerance": tolerance}
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, tolerance)
    assert tuple(gs.shift_boxes(weights, box, **options)) == cv2.meanShift(weights, box, stop)[1]
    (middle, sides, angle), window = cv2.CamShift(weights, box, stop)
    found = gs.cam_shift(weights, box, **options)
    np.testing.assert_allclose(found.oriented[2:4], sides, atol=1e-3)
    if sides[1] > 1.01 * sides[0]:
        assert tuple(found.boxes) == window
        assert tuple(found.oriented[:2]) == middle
        assert abs((found.oriented[4] - angle + 90) % 180 - 90) < 0.01


def test_windows_on_every_backend_in_any_unit(backend):
    weights, boxes = np.exp(-blob(90, 50, 20, 6, 30)), [(60, 30, 30, 30), (95, 45, 20, 25)]
    spoilt = (weights * 1e-25).astype(np.float32)
    spoilt[32, 85], spoilt[33, 85], spoilt[34, 85] = np.nan, -1, np.inf
    moved, found = gs.shift_boxes(backend.array(spoilt), boxes), gs.cam_shift(backend.array(spoilt), boxes)
    np.testing.assert_allclose(
        backend.host(moved)[:, :2] + np.array(boxes)[:, 2:] / 2, [(90, 50)] * 2, atol=4
    )
    np.testing.assert_allclose(backend.host(found.oriented)[:, 4], 120, atol=3)


@on(*ONE_PER_PATH)
def test_many_windows_match_opencv(backend):
    weights = (255 * np.exp(-blob(90, 50, 40, 15, 30))).astype(np.uint8)
    boxes = [(60, 30, 45, 30), (95, 45, 20, 25), (-5, 20, 70, 9), (120, 80, 90, 50)]
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1)
    moved = backend.host(gs.shift_boxes(backend.array(weights), boxes))
    np.testing.assert_array_equal(moved, [cv2.meanShift(weights, box, stop)[1] for box in boxes])
    fitted = backend.host(gs.cam_shift(backend.array(weights), boxes).boxes)
    np.testing.assert_array_equal(fitted, [cv2.CamShift(weights, box, stop)[1] for box in boxes])
    assert backend.host(gs.cam_shift(backend.array(weights), []).boxes).shape == (0, 4)


def test_a_window_without_weight_stays():
    found = gs.cam_shift(np.zeros((20, 20)), (3, 4, 6, 8))
    assert (found.boxes.tolist(), found.oriented.tolist()) == ([3, 4, 6, 8], [6, 8, 0, 0, 0])
    assert gs.cam_shift(np.zeros((20, 20)), []).oriented.shape == (0, 5)
    with pytest.raises(ValueError, match="2-D map"):
        gs.shift_boxes(FRAME, (3, 4, 6, 8))


def opencv_projection(image, sample, mask, bins, ranges):
    channels = list(range(len(ranges) // 2))
    counts = cv2.calcHist([np.ascontiguousarray(sample)], channels, mask, [bins] * len(channels), ranges)
    table = cv2.Mat(counts / counts.max(), wrap_channels=False)
    return cv2.calcBackProject([image.astype(np.float32)], channels, table, ranges, 1)


def test_back_projection_matches_opencv(backend):
    found = backend.host(gs.back_project(backend.array(FRAME), backend.array(CROP)))
    np.testing.assert_allclose(found, opencv_projection(FRAME, CROP, None, 16, [0, 256] * 3), atol=1e-6)


@on(*ONE_PER_PATH)
def test_back_projection_with_a_mask_bounds_and_nan(backend):
    mask, bounds = CROP[..., 1] > 100, [(99.5, 227.5), (-0.5, 255.5), (-0.5, 127.5)]
    wanted = opencv_projection(FRAME, CROP, mask.astype(np.uint8), 8, np.ravel(bounds).tolist())
    image, sample = (np.moveaxis(array, -1, 0).astype(np.float32) for array in (FRAME, CROP))
    image[1, 50, 50], wanted[50, 50] = np.nan, 0
    found = gs.back_project(backend.array(image[None]), sample, 8, mask=mask, bounds=bounds)
    np.testing.assert_allclose(backend.host(found), wanted[None], atol=1e-6)


@on(*ONE_PER_PATH)
@pytest.mark.parametrize(("kind", "sample_kind"), [("u2", "u2"), ("f4", "f4"), ("f4", "f8")])
def test_back_projection_finds_the_brightest_pixel_and_those_on_a_bin_edge(backend, kind, sample_kind):
    for top, bins in itertools.product([21, 105, 1023, 4095], [7, 15, 32]):
        image = np.arange(top + 1, dtype=kind)[None]
        for value in top, top // 3, top // 7:
            found = gs.back_project(backend.array(image), backend.array([[value]], sample_kind), bins)
            assert backend.host(found)[0, value] == 1


def test_back_projection_ignores_offset_and_unit():
    image = FRAME.astype(np.float32)
    wanted = gs.back_project(image, image[40:70, 40:64], 7)
    assert wanted[40:70, 40:64].min() > 0 == wanted[80:].max()
    np.testing.assert_array_equal(gs.back_project(image / 256 - 3, image[40:70, 40:64] / 256 - 3, 7), wanted)


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (CROP[..., 0], {}, "the image has 3 channels"),
        (CROP + 300.0, {}, "no pixel of sample"),
        (CROP, {"bins": 257}, "use fewer"),
        (CROP, {"bounds": (5, 5)}, "bounds must be"),
    ],
)
def test_bad_back_projections(sample, options, message):
    with pytest.raises(ValueError, match=message):
        gs.back_project(FRAME, sample, **options)


@pytest.mark.parametrize("kind", [gs.KernelTracker, gs.CamShiftTracker])
@on(*ONE_PER_PATH)
def test_classic_trackers_follow_and_lose(backend, kind):
    truth = path((40, 40, 24, 30), (3, 2), 6)
    frames = [backend.array(frame) for frame in (*(scene((RED, box)) for box in truth), scene())]
    tracks = follow(kind(frames[0], truth[0]), frames[1:])
    assert overlap(tracks.boxes[:-1, 0], truth[1:]).min() > 0.7
    assert tracks.lost[:, 0].tolist() == [False] * 5 + [True]
    assert (tracks.boxes[-1] == tracks.boxes[-2]).all()


@pytest.mark.parametrize("kind", [gs.KernelTracker, gs.CamShiftTracker])
def test_many_classic_targets_match_each_alone(kind):
    boxes, later = path((5, 5, 24, 30), (4, 2), 40), np.roll(FRAME, 2, axis=1)
    together = kind(FRAME, boxes).update(later).boxes
    for row in (0, 39):
        np.testing.assert_allclose(kind(FRAME, boxes[row]).update(later).boxes[0], together[row], atol=1e-3)


def test_camshift_turns_and_grows_with_its_target():
    frames = [
        np.where(blob(100, 60, 20 + step / 2, 7, 4 * step)[..., None] < 1, (230, 40, 40), BACKGROUND)
        for step in range(16)
    ]
    tracker = gs.CamShiftTracker(frames[0], (80, 53, 41, 15))
    assert not follow(tracker, frames[1:]).lost.any()
    np.testing.assert_allclose(tracker.oriented_boxes[0], (100.5, 60.5, 14, 55, 150), atol=2)
