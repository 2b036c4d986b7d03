"""Random shapes, types, strides and parameters on every path."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpushift as gs
from tests import backends
from tests.tracking.scenes import texture

EACH_PATH = pytest.mark.parametrize("name", ["numpy", "strict", "torch-portable", *backends.CUDA])
SEEDS = st.integers(0, 2**32 - 1)


def strided(backend, values, gap):
    """The values as a view, with `gap` spare elements after each row, and as many rows between rows."""
    padded = np.zeros((len(values) * (gap + 1), values.shape[1] + gap, *values.shape[2:]), values.dtype)
    view = np.s_[:: gap + 1, : values.shape[1], ...]
    padded[view] = values
    return backend.array(padded)[view]


def boxes_on(rng, shape, count, least):
    size = np.array(shape[1::-1])
    sides = rng.uniform(least, least + size, (count, 2))
    return np.hstack([rng.uniform(0, 1, (count, 2)) * (size - 1) - sides / 3, sides])


@EACH_PATH
@settings(max_examples=20)
@given(
    seed=SEEDS,
    shape=st.tuples(st.integers(1, 130), st.integers(1, 70)),
    dtype=st.sampled_from(["uint8", "float32", "int16"]),
    gap=st.integers(0, 2),
    steps=st.integers(1, 6),
)
def test_windows_match_opencv(name, seed, shape, dtype, gap, steps):
    rng = np.random.default_rng(seed)
    weights = (255 * rng.random(shape) ** 3 * np.linspace(0.1, 1, shape[1])).astype(np.uint8)
    boxes, stop = boxes_on(rng, shape, 3, 3).round().astype(int), (cv2.TERM_CRITERIA_COUNT, steps, 0)
    with backends.use(name) as backend:
        given = strided(backend, weights.astype(dtype), gap)
        moved = backend.host(gs.shift_boxes(given, boxes, max_iter=steps))
        sides = backend.host(gs.cam_shift(given, boxes, max_iter=steps).oriented)[:, 2:4]
    np.testing.assert_array_equal(moved, [cv2.meanShift(weights, box, stop)[1] for box in boxes.tolist()])
    wanted = [cv2.CamShift(weights, box, stop)[0][1] for box in boxes.tolist()]
    np.testing.assert_allclose(sides, wanted, atol=1e-3)


@EACH_PATH
@settings(max_examples=20)
@given(
    seed=SEEDS,
    shape=st.tuples(st.integers(1, 40), st.integers(1, 70)),
    kind=st.sampled_from([("uint8", 3), ("float32", 3), ("uint16", 1), ("float64", 5)]),
    bins=st.integers(1, 9),
    planar=st.booleans(),
    gap=st.integers(0, 1),
)
def test_back_projection_matches_a_histogram(name, seed, shape, kind, bins, planar, gap):
    rng, (dtype, channels) = np.random.default_rng(seed), kind
    image, bounds = rng.integers(0, 256, (*shape, channels)).astype(dtype), (10.25, 10.25 + 26 * bins)
    image[0, 0] = 11
    sample = image[: shape[0] // 2 + 1]
    counts, edges = np.histogramdd(sample.reshape(-1, channels), bins, [bounds] * channels)
    wanted = np.pad(counts / counts.max(), 1)[tuple(np.searchsorted(edges[0], np.moveaxis(image, -1, 0)))]
    with backends.use(name) as backend:
        given = (strided(backend, np.moveaxis(a, -1, 0) if planar else a, gap) for a in (image, sample))
        found = gs.back_project(*given, bins, bounds=bounds, channel_axis=0 if planar else -1)
        np.testing.assert_allclose(backend.host(found), wanted, atol=1e-6)


@pytest.mark.parametrize("name", ["torch-portable", backends.CUDA[0]])
@settings(max_examples=4)
@given(
    seed=SEEDS,
    shape=st.tuples(st.integers(30, 90), st.integers(30, 90), st.integers(1, 4)),
    dtype=st.sampled_from(["uint8", "float32", "float64"]),
    axis=st.integers(0, 2),
    gap=st.integers(0, 1),
)
def test_trackers_agree_and_follow_a_drift(name, seed, shape, dtype, axis, gap):
    rng, photo = np.random.default_rng(seed), texture(seed, shape[:2], 2)[..., [0, 1, 2, 0][: shape[2]]]
    frames = [np.moveaxis(np.roll(photo, step, axis=1), -1, axis).astype(dtype) for step in (0, 1)]
    box = np.array([*rng.uniform(2, 10, 2), *rng.uniform(12, 19, 2)])

    def tracked(name):
        with backends.use(name) as backend:
            first, second = (strided(backend, frame, gap) for frame in frames)
            return gs.Tracker(first, box, channel_axis=axis).update(second).to_host()

    found, wanted = tracked(name), tracked("numpy")
    np.testing.assert_allclose(wanted.boxes[0], box + np.array([1, 0, 0, 0]), atol=1)
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=0.25)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=0.02)


@pytest.mark.parametrize("kind", [gs.Tracker, gs.KernelTracker, gs.CamShiftTracker])
@pytest.mark.parametrize("name", ["numpy", "torch-portable"])
@settings(max_examples=8)
@given(seed=SEEDS, shape=st.tuples(st.integers(1, 9), st.integers(1, 60)), dtype=st.sampled_from("?BhHf"))
def test_slivers_of_noise_give_results_in_range(name, kind, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    with backends.use(name) as backend:
        first, second = map(backend.array, rng.integers(0, 200, (2, *shape)).astype(dtype))
        tracks = kind(first, boxes_on(rng, shape, 2, 0.5)).update(second).to_host()
    assert np.isfinite(tracks.boxes).all()
    assert (tracks.boxes[:, 2:] > 0).all()
    assert ((tracks.scores >= 0) & (tracks.scores <= 1)).all()
